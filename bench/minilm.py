#!/usr/bin/env python3
"""Time the ONNX export of all-MiniLM-L6-v2 under fusec and ONNX Runtime, in one run.

Each system runs in a process of its own, so that neither's pool spins on the other's cores, and
they take turns. A figure is the best round's median.
"""

from __future__ import annotations

import argparse
import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from huggingface_hub import hf_hub_download

SHAPES = ((1, 7), (3, 33), (8, 128))
SYSTEMS = ("fusec", "ort")
VOCABULARY = 30522


class Timing(NamedTuple):
    seconds: float
    embeddings: np.ndarray


def load(system: str, model: str) -> Callable[[dict[str, np.ndarray]], Any]:
    if system == "fusec":
        import fusec

        program = fusec.compile(model)
        return lambda feed: program(**feed)[0]
    import onnxruntime

    session = onnxruntime.InferenceSession(model)
    return lambda feed: session.run(None, feed)[0]


def tokens(shape: tuple[int, int]) -> dict[str, np.ndarray]:
    ids = np.random.default_rng(0).integers(VOCABULARY, size=shape)
    mask = np.ones_like(ids)
    mask[-1, -3:] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def measure(system: str, model: str, budget: float) -> list[Timing]:
    call = load(system, model)
    timings = []
    for shape in SHAPES:
        feed = tokens(shape)
        embeddings = call(feed)
        samples: list[float] = []
        end = time.perf_counter() + budget
        while len(samples) < 7 or time.perf_counter() < end:
            start = time.perf_counter()
            call(feed)
            samples.append(time.perf_counter() - start)
        timings.append(Timing(statistics.median(samples), embeddings))
    return timings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.0, help="per shape and round")
    args = parser.parse_args()
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")

    rounds: dict[str, list[list[Timing]]] = {system: [] for system in SYSTEMS}
    for _ in range(args.rounds):
        for system in SYSTEMS:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                rounds[system].append(process.submit(measure, system, model, args.seconds).result())

    print("| batch x tokens | fusec, ms | ONNX Runtime, ms | speed-up | largest difference |")
    print("|---|---:|---:|---:|---:|")
    for i, (batch, length) in enumerate(SHAPES):
        ours, theirs = (min((r[i] for r in rounds[s]), key=lambda t: t.seconds) for s in SYSTEMS)
        np.testing.assert_allclose(ours.embeddings, theirs.embeddings, atol=1e-4, equal_nan=False)
        difference = np.abs(ours.embeddings - theirs.embeddings).max()
        print(
            f"| {batch} x {length} | {ours.seconds * 1e3:.2f} | {theirs.seconds * 1e3:.2f} "
            f"| {theirs.seconds / ours.seconds:.2f} | {difference:.1e} |"
        )


if __name__ == "__main__":
    main()
