#!/usr/bin/env python3
"""Time an ONNX loop over 16 floats: its first call at 10 and 100,000 steps, and a step's cost."""

import os
import time
from collections.abc import Callable

# Before it is imported, or ONNX Runtime reports its use to its maker.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import fusec
import numpy as np
import onnx
import onnxruntime

STEPS = 100_000
ADVANCE = "scaled = Mul(state, decay) moved = Add(scaled, x) next = Tanh(moved)"
CASES = {
    "counted": f"""y = Loop(count, on, x) <body = step (int64 i, bool go, float[16] state)
        => (bool more, float[16] next) {{ more = Identity(go) {ADVANCE} }}>""",
    "ended by data": f"""y = Loop(count, on, x) <body = step (int64 i, bool go, float[16] state)
        => (bool more, float[16] next) {{
            {ADVANCE} top = ReduceMax<keepdims = 0>(next) more = Less(top, most) }}>""",
    "with a scan output": f"""last, y = Loop(count, on, x)
        <body = step (int64 i, bool go, float[16] state)
        => (bool more, float[16] next, float[16] seen) {{
            more = Identity(go) {ADVANCE} seen = Identity(next) }}>""",
    "appending to a sequence": f"""none = SequenceEmpty() last, all = Loop(count, on, x, none)
        <body = step (int64 i, bool go, float[16] state, seq(float[16]) sofar)
        => (bool more, float[16] next, seq(float[16]) longer) {{
            more = Identity(go) {ADVANCE} longer = SequenceInsert(sofar, next) }}>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(all)""",
}


def model(nodes: str, steps: int) -> bytes:
    text = f"""<ir_version: 10, opset_import: ["": 20]> loop (float[16] x) => (float[] y)
        <int64 count = {{{steps}}}, bool on = {{1}}, float decay = {{0.9}}, float most = {{2}}>
        {{ {nodes} }}"""
    return bytes(onnx.parser.parse_model(text).SerializeToString())


def best_seconds(work: Callable[[], object], rounds: int) -> float:
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(name: str, nodes: str) -> None:
    x = np.linspace(-1, 1, 16, dtype=np.float32)
    short, long = model(nodes, 10), model(nodes, STEPS)
    program = fusec.compile(long)
    ours = best_seconds(lambda: program(x), 9)
    # Code is made at the first call, so the time of a later one is taken off.
    first_short = best_seconds(lambda: fusec.compile(short, cache=False)(x), 5)
    first_long = best_seconds(lambda: fusec.compile(long, cache=False)(x), 5) - ours

    # ONNX Runtime copies a sequence in every step, so it gets fewer of them.
    steps = STEPS // 20 if "Sequence" in nodes else STEPS
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model(nodes, steps), options)
    theirs = best_seconds(lambda: session.run(None, {"x": x}), 3) / steps
    (wanted,) = session.run(None, {"x": x})
    np.testing.assert_allclose(program(x)[0][: len(wanted)], wanted, atol=1e-5)
    compiling = f"{first_short * 1e3:.0f} | {first_long * 1e3:.0f}"
    running = f"{ours / STEPS * 1e9:.0f} | {theirs * 1e9:.0f} | {theirs * STEPS / ours:.0f}"
    print(f"| {name} | {compiling} | {running} |", flush=True)


def main() -> None:
    print(
        f"| Loop | Compile 10 steps, ms | Compile {STEPS:,} steps, ms | fusec, ns a step "
        "| ONNX Runtime, ns a step | Speed-up |\n|---|---:|---:|---:|---:|---:|"
    )
    for name, nodes in CASES.items():
        measure(name, nodes)


if __name__ == "__main__":
    main()
