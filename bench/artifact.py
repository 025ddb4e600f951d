#!/usr/bin/env python3
"""Time all-MiniLM-L6-v2 as a shared library beside the JIT, through ctypes and from C."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import fusec
import numpy as np
from huggingface_hub import hf_hub_download
from minilm import SHAPES, tokens

ROOT = Path(__file__).resolve().parent.parent
LIBRARIES = ROOT / "build" / "lib"
ROUNDS = 21


def export(model: str | Path, library: Path) -> Path:
    command = ROOT / "build" / "bin" / "fusec"
    subprocess.run([command, "compile", model, "--emit=shared", "-o", library], check=True)
    return library


def time_call(call: Callable[..., object], inputs: list[np.ndarray]) -> float:
    """The second of two calls, after the other runtime's threads have stopped spinning."""
    time.sleep(0.001)
    call(*inputs)
    start = time.perf_counter()
    call(*inputs)
    return time.perf_counter() - start


def compare_in_python(model: str, library: Path) -> None:
    sys.path.append(str(ROOT))
    from examples.artifact.with_ctypes import Model

    calls: list[Callable[..., object]] = [fusec.compile(model), Model(str(library), "minilm")]
    for batch, length in SHAPES:
        inputs = list(tokens((batch, length)).values())
        rounds = [[time_call(call, inputs) for call in calls] for _ in range(ROUNDS)]
        jit, ahead = map(statistics.median, zip(*rounds, strict=True))
        times = f"{jit * 1e3:.2f} | {ahead * 1e3:.2f} | {ahead / jit:.2f}"
        print(f"| Python | {batch} x {length} | {times} |", flush=True)


def main() -> None:
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        minilm = export(model, folder / "minilm.so")
        tiny = export(ROOT / "examples" / "library" / "softmax.mlir", folder / "tiny.so")
        flags = [f"-I{folder}", f"-I{ROOT / 'include'}", f"-Wl,-rpath,{LIBRARIES}"]
        files = [Path(__file__).with_suffix(".c"), minilm, tiny, LIBRARIES / "libfusec.so"]
        subprocess.run(["cc", "-O2", *flags, *files, "-o", folder / "time"], check=True)

        print("| caller | batch x tokens | JIT, ms | shared library, ms | ratio |")
        print("|---|---|---:|---:|---:|")
        compare_in_python(model, minilm)
        subprocess.run([folder / "time", model], check=True)
        print(f"That softmax as a shared library: {tiny.stat().st_size / 1000:.0f} kB")


if __name__ == "__main__":
    main()
