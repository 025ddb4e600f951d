"""Compares random ONNX graphs with ONNX Runtime: `onnx_graphs.py FIRST COUNT`.

The graphs have narrow types and symbolic sizes, and NaN, infinities and outliers in single elements
of their inputs. onnx_graph_builder.py says what counts as equal.
"""

import contextlib
import os

# Before it is imported, or ONNX Runtime reports its use to its maker.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import fusec
import numpy as np
import onnx
import onnx_graph_contrib
import onnx_graph_control
import onnx_graph_quantized
import onnx_graph_recurrent
import onnx_graph_sizes
import seeds
from onnx_graph_builder import BF16, BOOL, F16, F32, F64, STORAGE_TYPES, Graph, Unfit
from onnx_graph_ops import INTEGERS, STEPS, as_image

ALL_STEPS = STEPS + onnx_graph_quantized.STEPS + onnx_graph_contrib.STEPS + onnx_graph_control.STEPS
ALL_STEPS += onnx_graph_sizes.STEPS + onnx_graph_recurrent.STEPS


def take_step(g, step, start):
    """Whether it fitted. It gets several tries, or the steps that always fit would prevail."""
    nodes, values = len(g.nodes), len(g.values)
    for attempt in range(10):
        usable = [v for v in g.values if v.dtype not in STORAGE_TYPES]
        x = g.choice(usable[-1:] * 6 + usable[-4:] + [start])
        try:
            step(g, x if attempt < 7 else as_image(g, x))
            return True
        except Unfit:
            del g.nodes[nodes:], g.values[values:]
    return False


def generate(seed):
    """The model, the inputs of each call, and the values that are its outputs."""
    g = Graph(seed)
    dtype = g.choice([*[F32] * 8, *[F16] * 4, BF16, BF16, F64, *g.sample(INTEGERS, 2), BOOL])
    start = None
    while not start:
        with contextlib.suppress(Unfit):
            start = g.input(
                [g.dim(0) for _ in range(g.choice([0, 1, 2, 2, 3, 3, 4, 4, 4, 4]))], dtype
            )
    wanted = g.randint(2, 7)
    while wanted:
        wanted -= take_step(g, g.choice(ALL_STEPS), start)
    return g.finish()


def describe(seed):
    with np.errstate(all="ignore"):
        model, calls, _ = generate(seed)
    sizes = "; ".join(str([x.shape for x in inputs]) for inputs in calls)
    text = "\n".join(line[:200] for line in onnx.printer.to_text(model).splitlines())
    return f"{text}\ncalled with {sizes}"


def difference(got, value, call):
    low, high = map(np.asarray, value.bounds(call))
    if (got.dtype, got.shape) != (low.dtype, low.shape):
        return f"is {got.dtype}{list(got.shape)}, not {low.dtype}{list(low.shape)}"
    if got.dtype in STORAGE_TYPES:
        got, low, high = (array.astype(F32) for array in (got, low, high))
    right = ((low <= got) & (got <= high)) | (np.isnan(got) & np.isnan(low))
    if right.all():
        return None
    at = tuple(map(int, np.argwhere(~right)[0]))
    return (
        f"differs in {(~right).sum()} of {right.size} elements: "
        f"{got[at]} at {list(at)} is not within [{low[at]}, {high[at]}]"
    )


@np.errstate(all="ignore")
def check(seed):
    model, calls, outputs = generate(seed)
    try:
        program = fusec.compile(model.SerializeToString(), threads=1, cache=False)
        results = [program(*inputs) for inputs in calls]
    except fusec.Error as error:
        raise AssertionError(f"{error}\n{describe(seed)}") from error
    for call, arrays in enumerate(results):
        for got, value in zip(arrays, outputs, strict=True):
            problem = difference(got, value, call)
            assert not problem, f"in call {call}, {value.name} {problem}\n{describe(seed)}"


if __name__ == "__main__":
    seeds.main(check, describe)
