"""Models for the tests of hosts and of sizes. It imports nothing slow: fresh processes use it."""

import random
import subprocess
import sys
from pathlib import Path

ROWS = "tensor<?xf32, #fuse.sizes<n>>"

# Hours of work for inputs of a few megabytes: the sum of sin(x[i] * x[j]) over j.
ENDLESS = f"""
!square = tensor<?x?xf32, #fuse.sizes<n, n>>
func.func @main(%x: {ROWS}) -> {ROWS} {{
  %a = fuse.view %x (i, j) -> (i) : {ROWS} -> !square
  %b = fuse.view %x (i, j) -> (j) : {ROWS} -> !square
  %p = arith.mulf %a, %b : !square
  %s = math.sin %p : !square
  %y = fuse.reduce sum %s [1] : !square -> {ROWS}
  return %y : {ROWS}
}}"""


def onnx_model(text, **weights):
    import onnx
    from onnx_support import parse

    model = onnx.load_from_string(parse(text))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())
    return model.SerializeToString()


def stencil_model():
    import numpy as np

    text = "(float[1,1,h,w] x) => (float[] y) { p = Conv(x, k) q = Mul(p, p) y = Conv(q, k) }"
    return onnx_model(text, k=np.ones((1, 1, 3, 3), np.float32))


def function(lines, arguments=("%v0",), results=None):
    """MLIR text over vectors. By default the result is what the last line defines."""
    results = results or [lines[-1].split()[0]]
    types = ", ".join(["!t"] * len(results))
    return "\n".join(
        [
            f"!t = {ROWS}",
            f"func.func @main({', '.join(f'{name}: !t' for name in arguments)}) -> ({types}) {{",
            *lines,
            f"return {', '.join(results)} : {types}",
            "}",
        ]
    )


def chain(length):
    """Gives (length + 1) * x."""
    return function([f"%v{i + 1} = arith.addf %v{i}, %v0 : !t" for i in range(length)])


def varied_chain(length):
    """No stretch of it is like another, so that every kernel has to be compiled."""
    ops = random.Random(0).choices(["addf", "subf", "maximumf"], k=length)
    lines = [f"%v{i + 1} = arith.{op} %v{i}, %v0 : !t" for i, op in enumerate(ops)]
    return function(lines), ops


def status_field(name, process="self"):
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next(line.split()[1] for line in lines if line.startswith(f"{name}:"))


def in_fresh_process(case, *arguments, under=()):
    """Runs a function of host_cases.py, and gives what it prints. The limit is only for a hang."""
    command = [sys.executable, Path(__file__).with_name("host_cases.py"), case, *arguments]
    return subprocess.run(
        list(map(str, [*under, *command])),
        check=True,
        stdout=subprocess.PIPE,
        text=True,
        timeout=900,
    ).stdout
