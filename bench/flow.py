"""The `flow` rows of shipped.py: recurrence, and sizes and trip counts that depend on data."""

# mypy: allow-untyped-decorators

from __future__ import annotations

import json
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from making import cached, export, from_text, from_wheel, hub, normal, tokens
from serve import Feed, Row, reference, rms_error

KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
# "The birch canoe slid on the smooth planks." and "Glue the sheet.", as eSpeak transcribes them.
SENTENCES = (
    "ðə bˈɜːtʃ kənˈuː slˈɪd ɔnðə smˈuːð plˈæŋks.",  # noqa: RUF001
    "ɡlˈuː ðə ʃˈiːt.",  # noqa: RUF001
)


# Feeds


def kokoro_feeds(sentences: tuple[str, ...], seed: int) -> list[Feed]:
    """A random voice. Choose its seed with care: most give samples in the thousands, on which no
    two runtimes agree.
    """
    vocabulary = json.loads(hub(KOKORO, "tokenizer.json").read_bytes())["model"]["vocab"]
    voice = {"style": normal(seed, 1, 256, scale=0.25), "speed": np.float32([1])}
    return [
        {"input_ids": np.int64([[vocabulary[sign] for sign in f"${text}$"]])} | voice
        for text in sentences
    ]


def vad_feeds(model: Path, batch: int, rate: int) -> list[Feed]:
    """Chunks of a buzz like a vowel's, each with the state that those before it leave."""
    chunk = 576 * rate // 16000
    phase = 2 * np.pi * np.arange(6 * chunk) / rate * (120 + 30 * np.arange(batch))[:, None]
    sound = np.float32(sum(0.1 * np.sin(k * phase) / k for k in range(1, 20))) + normal(
        0, *phase.shape, scale=0.01
    )
    feeds, state = [], np.zeros((2, batch, 128), np.float32)
    for part in np.split(sound, 6, axis=1)[:3]:
        feeds.append({"input": part.copy(), "state": state, "sr": np.array(rate, np.int64)})
        state = reference(model, feeds[-1:])[0][1]
    return feeds[::-1]


def detections(seed: int, objects: int) -> Feed:
    """Each object is seen by 24 anchors, whose boxes and scores differ a little."""
    random = np.random.default_rng(seed)
    centres, logits = random.uniform(20, 300, (8400, 4)), random.normal(-8, 1, (8400, 80))
    for anchors in random.permutation(8400)[: 24 * objects].reshape(objects, 24):
        centres[anchors] = centres[anchors[0]] * random.normal(1, 0.06, (24, 4))
        logits[anchors, random.integers(80)] = random.normal(0, 1.5, 24)
    return {"centres": np.float32(centres), "logits": np.float32(logits)}


# Measures


def band_levels(sound: np.ndarray) -> np.ndarray:
    """Frames by 40 bands of rising width, in decibels, with what is 50 dB under the loudest counted
    as silence.
    """
    frames = np.lib.stride_tricks.sliding_window_view(sound.ravel(), 1024)[::256] * np.hanning(1024)
    edges = np.round(np.geomspace(40, 552, 41)[:-1] - 40).astype(int)
    power = np.add.reduceat(np.abs(np.fft.rfft(frames)) ** 2, edges, axis=1)
    return np.asarray(10 * np.log10(power + 1e-5 * power.max() + 1e-12))


def spectral_error(got: np.ndarray, want: np.ndarray) -> float:
    """The mean difference in decibels, for sound whose waveform is not reproducible."""
    return (
        float(np.abs(band_levels(got) - band_levels(want)).mean())
        if got.shape == want.shape
        else math.inf
    )


# Models


@cached
def kokoro_without_phases(path: Path) -> None:
    """The vocoder gets the imaginary part of each bin in place of its phase, and runtimes agree to
    0.005 dB.
    """
    model, scope = onnx.load(hub(KOKORO, "onnx/model.onnx")), "/decoder/decoder/generator"
    (features,) = (node for node in model.graph.node if f"{scope}/Concat_3_output_0" in node.output)
    features.input[1] = f"{scope}/Gather_5_output_0"
    onnx.save(model, path)


@cached
def silero_vad(path: Path) -> None:
    from_wheel(path, "silero-vad==6.3", "silero_vad/data/silero_vad.onnx")


@cached
def lstm_tagger(path: Path) -> None:
    import torch

    torch.manual_seed(0)
    embed, head = torch.nn.Embedding(12000, 128), torch.nn.Linear(512, 17)
    lstm = torch.nn.LSTM(128, 256, num_layers=2, bidirectional=True, batch_first=True)
    model, feed = torch.nn.ModuleList([embed, lstm, head]), {"input_ids": tokens(1, 9)["input_ids"]}
    axes = {name: {0: "batch_size", 1: "sequence_length"} for name in ("input_ids", "tags")}
    export(path, model, lambda ids: head(lstm(embed(ids))[0]).log_softmax(-1), feed, ["tags"], axes)


@cached
def detector_tail(path: Path) -> None:
    """What follows a YOLO head: a threshold, the best 300, and suppression within each class."""
    from_text(
        path,
        """
        tail (float[8400, 4] centres, float[8400, 80] logits)
            => (float[n, 4] boxes, float[n] scores, int64[n] labels)
        <float least = {0.25}, float half = {0.5}, float apart = {4096}, float[1] overlap = {0.45},
         int64[1] zero = {0}, int64[1] one = {1}, int64[2] both = {0, 1}, int64 two = {2},
         int64[1] candidates = {300}, int64[1] most = {100}> {
            odds = Sigmoid(logits)
            best = ReduceMax<axes = [1], keepdims = 0>(odds)
            kind = ArgMax<axis = 1, keepdims = 0>(logits)
            likely = Greater(best, least)
            found = NonZero(likely)
            places = Squeeze(found, zero)
            passed = Gather(best, places)
            count = Shape(passed)
            k = Min(count, candidates)
            top, order = TopK(passed, k)
            chosen = Gather(places, order)
            top_kind = Gather(kind, chosen)
            top_centres = Gather(centres, chosen)
            middle, size = Split<axis = 1>(top_centres)
            reach = Mul(size, half)
            low = Sub(middle, reach)
            high = Add(middle, reach)
            corners = Concat<axis = 1>(low, high)
            number = Cast<to = 1>(top_kind)
            column = Unsqueeze(number, one)
            offset = Mul(column, apart)
            spread = Add(corners, offset)
            batch_boxes = Unsqueeze(spread, zero)
            batch_scores = Unsqueeze(top, both)
            triples = NonMaxSuppression(batch_boxes, batch_scores, most, overlap)
            kept = Gather<axis = 1>(triples, two)
            boxes = Gather(corners, kept)
            scores = Gather(top, kept)
            labels = Gather(top_kind, kept)
        }""",
    )


@cached
def greedy_loop(path: Path) -> None:
    """A recurrent decoder with attention. Its end token, 0, grows likelier with each step, and
    stops the loop.
    """
    weights = {
        "table": normal(1, 4096, 256),
        "mix": normal(2, 768, 256, scale=0.04),
        "head": normal(3, 256, 4096, scale=0.0625),
        "urge": np.float32(np.arange(4096) == 0) * np.float32(0.05),
        "start": np.zeros((1, 256), np.float32),
    }
    from_text(
        path,
        """
        decode (float[frames, 256] memory, int64 max_length)
            => (int64[n, 1] tokens, float[1, 256] last)
        <bool go = {1}, int64[1] begin = {1}, int64[1] end = {0}, float scale = {0.25}> {
            keys = Transpose(memory)
            final, last, tokens = Loop(max_length, go, begin, start) <body = step (
                int64 index, bool going, int64[1] token, float[1, 256] state
            ) => (bool more, int64[1] next, float[1, 256] new_state, int64[1] emitted) {
                word = Gather(table, token)
                match = MatMul(state, keys)
                scaled = Mul(match, scale)
                focus = Softmax(scaled)
                context = MatMul(focus, memory)
                joined = Concat<axis = 1>(word, state, context)
                mixed = MatMul(joined, mix)
                new_state = Tanh(mixed)
                raw = MatMul(new_state, head)
                steps = Cast<to = 1>(index)
                bias = Mul(urge, steps)
                logits = Add(raw, bias)
                next = ArgMax<axis = 1, keepdims = 0>(logits)
                emitted = Identity(next)
                ended = Equal(next, end)
                stop = Squeeze(ended)
                more = Not(stop)
            }>
        }""",
        **weights,
    )


# Rows


def piper(voice: str, sentences: tuple[str, ...]) -> Row:
    """Both noise scales are 0, so the random ops run and leave no trace."""
    numbers = json.loads(hub("rhasspy/piper-voices", f"{voice}.onnx.json").read_bytes())[
        "phoneme_id_map"
    ]
    feeds = []
    for text in sentences:
        ids = [number for sign in "_".join(f"^{text}$") for number in numbers[sign]]
        feeds.append(
            {
                "input": np.int64([ids]),
                "input_lengths": np.int64([len(ids)]),
                "scales": np.float32([0, 1, 0]),
            }
        )
    return Row(hub("rhasspy/piper-voices", f"{voice}.onnx"), feeds, 2e-3, distance=rms_error)


def kokoro() -> Row:
    """Its vocoder reads the phases of bins that hold only rounding noise: an exact STFT moves the
    sound by 2.4 dB.
    """
    feeds = kokoro_feeds(SENTENCES, 14)
    witness = Row(kokoro_without_phases(), feeds[1:], 0.1, distance=spectral_error)
    return Row(hub(KOKORO, "onnx/model.onnx"), feeds, 3.5, distance=spectral_error, witness=witness)


def greedy() -> Row:
    memories = normal(4, 50, 256), normal(5, 50, 256), normal(6, 23, 256)
    return Row(
        greedy_loop(),
        [{"memory": memory, "max_length": np.array(256)} for memory in memories],
        1e-4,
    )


SUITE: dict[str, Callable[[], Row]] = {
    "flow/piper-ljspeech": partial(
        piper, "en/en_US/ljspeech/medium/en_US-ljspeech-medium", SENTENCES
    ),
    "flow/kokoro": kokoro,
    "flow/silero-vad": lambda: Row(silero_vad(), vad_feeds(silero_vad(), 1, 16000), 1e-4),
    "flow/lstm-tagger": lambda: Row(
        lstm_tagger(), [{"input_ids": tokens(1, n)["input_ids"]} for n in (64, 23)], 1e-4
    ),
    "flow/detector-tail": lambda: Row(
        detector_tail(), [detections(0, 30), detections(1, 5), detections(2, 0)], 1e-5
    ),
    "flow/greedy-loop": greedy,
}
