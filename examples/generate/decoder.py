"""The loop of generation, on a key/value cache that fusec appends to in place."""

from pathlib import Path
from typing import Any

import fusec
import numpy as np

# The logits of a long prompt would take much memory at once.
PROMPT_CHUNK = 256


class Decoder:
    """Predicts the token that follows `tokens`, a list that callers append to."""

    def __init__(self, network: Path, threads: int, temperature: float) -> None:
        self.program = fusec.compile(
            network, threads=threads, tie={"present.*": "past_key_values.*"}
        )
        self.temperature = temperature
        self.random = np.random.default_rng()
        self.inputs = {port.name for port in self.program.inputs}
        self.outputs = [port.name for port in self.program.outputs]
        self.ties = self.program.ties
        self.forget()
        # The first calls compile kernels, for a prompt and for a single token.
        for count in (32, 1):
            self.read([0] * count)
        self.forget()

    def forget(self) -> None:
        self.tokens: list[int] = []
        self.cache = {
            name: np.zeros((1, int(shape[1]), 0, int(shape[3])), dtype)
            for name, dtype, shape in self.program.inputs
            if name in self.ties.values()
        }

    def cached(self) -> int:
        """How many tokens the cache has seen."""
        return next(iter(self.cache.values())).shape[2]

    def read(self, tokens: list[int]) -> Any:
        """Adds tokens to the cache, and gives the logits after the last."""
        start, end = self.cached(), self.cached() + len(tokens)
        feed = {
            "input_ids": np.array([tokens], np.int64),
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(start, end)[None],
        }
        feed = {name: value for name, value in feed.items() if name in self.inputs}
        results = dict(zip(self.outputs, self.program(**feed, **self.cache), strict=True))
        # One assignment, so that Ctrl-C cannot leave some layers ahead of the others.
        self.cache = {past: results[present] for present, past in self.ties.items()}
        return results["logits"][0, -1]

    def predict(self) -> int:
        while True:
            logits = self.read(self.tokens[self.cached() :][:PROMPT_CHUNK])
            if self.cached() == len(self.tokens):
                break
        if self.temperature > 0:
            logits = logits + self.temperature * self.random.gumbel(size=logits.shape)
        return int(logits.argmax())
