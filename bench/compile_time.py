#!/usr/bin/env python3
"""Time the way from an ONNX file to its first result, with an empty disk cache and a warm one.

The first result is the finish because machine code and packed weights are made on first use. The
models are the workloads at the size `small`, and all-MiniLM-L6-v2 on 7 tokens. Each timing has a
fresh process that has imported its package and nothing more, and the systems take turns. A figure
is the median of the rounds.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
MINILM = "MiniLM"
COLUMNS = ("fusec, cold", "fusec, warm", "ONNX Runtime")


def models(folder: Path, only: list[str]) -> Iterator[tuple[str, str, list[np.ndarray]]]:
    """The name, file and inputs of each."""
    import compare
    import minilm
    import ml_dtypes
    import torch
    from huggingface_hub import hf_hub_download

    def to_numpy(tensor: torch.Tensor) -> np.ndarray:
        if tensor.dtype == torch.bfloat16:
            return tensor.float().numpy().astype(ml_dtypes.bfloat16)
        return tensor.numpy()

    for name, make in compare.load_suite(str(HERE / "workloads.py")).items():
        if not only or name in only:
            work = make("small")
            model = compare.export_onnx(work, folder / f"{name}.onnx")
            yield name, model, [to_numpy(tensor) for tensor in work.inputs]
    if not only or MINILM in only:
        model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        yield MINILM, model, list(minilm.tokens((1, 7)).values())


def time_fusec(model: str, inputs: list[np.ndarray], cache: str) -> float:
    import fusec

    os.environ["FUSEC_CACHE_DIR"] = cache
    os.environ.pop("FUSEC_CACHE_MB", None)
    start = time.perf_counter()
    program = fusec.compile(model)
    program(*inputs)
    return time.perf_counter() - start


def time_onnxruntime(model: str, inputs: list[np.ndarray]) -> float:
    import onnxruntime

    start = time.perf_counter()
    session = onnxruntime.InferenceSession(model)
    session.run(None, {i.name: a for i, a in zip(session.get_inputs(), inputs, strict=True)})
    return time.perf_counter() - start


def measure(model: str, inputs: list[np.ndarray], with_peer: bool) -> list[float]:
    """Seconds by column."""
    spawn = multiprocessing.get_context("spawn")
    seconds = []
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(2):
            with ProcessPoolExecutor(1, spawn) as process:
                seconds.append(process.submit(time_fusec, model, inputs, cache).result())
    if with_peer:
        with ProcessPoolExecutor(1, spawn) as process:
            seconds.append(process.submit(time_onnxruntime, model, inputs).result())
    return seconds


def print_row(name: str, seconds: list[float]) -> None:
    cells = [f"{figure * 1e3:.1f}" for figure in seconds] + [""] * (len(COLUMNS) - len(seconds))
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def medians(rows: list[list[float]]) -> list[float]:
    return [statistics.median(column) for column in zip(*rows, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", default=[], metavar="NAME")
    args = parser.parse_args()

    workloads = []
    with tempfile.TemporaryDirectory() as folder:
        # All exports come first, so that their messages do not break up the table.
        exported = list(models(Path(folder), args.only))
        print(f"| milliseconds | {' | '.join(COLUMNS)} |\n|---|{'---:|' * len(COLUMNS)}")
        for name, model, inputs in exported:
            row = medians([measure(model, inputs, name == MINILM) for _ in range(args.rounds)])
            print_row(name, row)
            if name != MINILM:
                workloads.append(row)
    if workloads:
        print_row("the median workload", medians(workloads))


if __name__ == "__main__":
    main()
