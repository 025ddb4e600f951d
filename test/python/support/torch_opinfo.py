"""Runs PyTorch's own OpInfo samples through the backend.

As a script, it tries every entry in every type and writes the table of docs/pytorch-ops.md:

    build/env/bin/python test/python/support/torch_opinfo.py [ENTRY ...]

With entries named, only their rows are made anew. A wrong result is never just left out of the
table: the exit status is then 1.
"""

import argparse
import contextlib
import os
import random
import re
import sys
import warnings
from pathlib import Path

import fusec
import numpy as np
import torch
from fusec.torch_backend import backend
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten
from torch_support import layout, sharing, tensors

TABLE = Path(__file__).resolve().parents[3] / "docs" / "pytorch-ops.md"
ENTRIES = {entry.full_name: entry for entry in op_db}
TYPES = {
    "f32": torch.float32,
    "f64": torch.float64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "i64": torch.int64,
    "i32": torch.int32,
    "i16": torch.int16,
    "i8": torch.int8,
    "u8": torch.uint8,
    "bool": torch.bool,
}
BOUNDS = {
    torch.float64: {"rtol": 1e-7, "atol": 1e-7},
    torch.float32: {"rtol": 2e-5, "atol": 2e-5},
    torch.float16: {"rtol": 2e-3, "atol": 2e-3},
    torch.bfloat16: {"rtol": 1.6e-2, "atol": 1.6e-2},
}
# float32 gets every sample of an entry, and each other type this many, chosen by a seed.
SAMPLES = 8
# Their results are random or not initialised, so eager's are nothing to compare with.
UNDETERMINED = re.compile(r"empty|dropout|rand|bernoulli|normal$|normal\.|resize_|rrelu")

# Eager leaves it open which of two equal elements these pick, so their integers are made distinct.
OPEN_TIES = ("kthvalue", "topk")


class Untraceable(Exception):
    """PyTorch cannot make a graph of a sample, whatever the backend."""


class Calls(torch.nn.Module):
    """Several samples in one graph, which is far quicker than a graph for each."""

    def __init__(self, entry, samples):
        super().__init__()
        self.entry = entry
        # The backend looks for some calls in Dynamo's graph, which these samples skip.
        self.graph = torch.fx.Graph()
        self.leaves, self.structure = tree_flatten([(s.input, s.args, s.kwargs) for s in samples])

    def inputs(self):
        return [leaf for leaf in self.leaves if isinstance(leaf, torch.Tensor)]

    def forward(self, *inputs):
        given = iter(inputs)
        leaves = [next(given) if isinstance(x, torch.Tensor) else x for x in self.leaves]
        calls = tree_unflatten(leaves, self.structure)
        return tensors([self.entry.op(first, *args, **kwargs) for first, args, kwargs in calls])


def has_dropout(name, sample):
    if name == "nn.functional.multi_head_attention_forward":
        return sample.args[9] > 0
    return sample.kwargs.get("dropout_p", 0) > 0


def make_calls(name, dtype, device):
    """The same on every call, so that no run sees what another has mutated."""
    for seed in (
        torch.default_generator.manual_seed,
        torch.cuda.manual_seed,
        np.random.seed,
        random.seed,
    ):
        seed(0)
    entry = ENTRIES[name]
    # `sample_inputs` gives the same, but spends longer on walking the stack than we do on a test.
    samples = entry.sample_inputs_func(entry, device, dtype, False)
    samples = [sample for sample in samples if not has_dropout(name, sample)]
    if dtype != torch.float32 and len(samples) > SAMPLES:
        samples = random.Random(f"{name} {dtype}").sample(samples, SAMPLES)
    for sample in samples if name in OPEN_TIES and not dtype.is_floating_point else ():
        sample.input = torch.randperm(sample.input.numel()).view_as(sample.input).to(sample.input)
    return Calls(entry, samples)


def widened(tensor):
    return tensor.double() if tensor.is_floating_point() else tensor


def assert_close(got, want, exact):
    """Where eager's own rounding is larger than the bounds, the float64 result decides."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    bounds = BOUNDS.get(want.dtype, {"rtol": 0, "atol": 0}) | {"equal_nan": True}
    if not torch.allclose(got, want, **bounds) and want.is_floating_point():
        with contextlib.suppress(RuntimeError):
            want = torch.where(torch.isclose(got, want, **bounds), want, exact().to(want.dtype))
    torch.testing.assert_close(got, want, **bounds)


def check(name, dtype, device="cpu"):
    """Needs FUSEC_STRICT=1, under which a fallback raises fusec.Error."""
    calls = make_calls(name, dtype, device)
    with torch.no_grad():
        try:
            fast = backend(calls, calls.inputs())
        except fusec.Error:
            raise
        except Exception as error:
            raise Untraceable(repr(error)) from error
        got = [*calls.inputs(), *fast(*calls.inputs())]
        calls = make_calls(name, dtype, device)
        want = [*calls.inputs(), *calls(*calls.inputs())]
        if len(want) == len(calls.inputs()):
            raise Untraceable("it gives no tensor")

        def exact(position):
            inputs = tree_map_only(torch.Tensor, widened, make_calls(name, dtype, device).inputs())
            return [*inputs, *calls(*inputs)][position]

        for position, (ours, eager) in enumerate(zip(got, want, strict=True)):
            assert_close(ours, eager, lambda position=position: exact(position))
    assert [*map(layout, got)] == [*map(layout, want)], "the strides differ"
    assert sharing(got) == sharing(want), "the aliasing differs"


def read_table():
    rows = re.findall(r"^\| `([\w.-]+)` \| ([a-z\d ]+) \|$", TABLE.read_text(), re.MULTILINE)
    return {name: types.split() for name, types in rows}


def survey(name):
    """The types in which an entry compiles and is right, and those in which it is wrong."""
    supported = ENTRIES[name].supported_dtypes("cpu")
    right, wrong = [], []
    for short in (short for short, dtype in TYPES.items() if dtype in supported):
        try:
            check(name, TYPES[short])
            right.append(short)
        except Exception as error:
            is_refusal = isinstance(error, Untraceable) or "cannot be compiled" in str(error)
            print("left out" if is_refusal else "WRONG", name, short, *str(error).split()[:60])
            wrong += [] if is_refusal else [short]
            # What is refused in the usual type is refused in the others for the same reason.
            if is_refusal and short == "f32":
                break
    print("right", name, *right, flush=True)
    return right, wrong


def write_table(rows):
    introduction, rule, _ = TABLE.read_text().partition("| Entry | Types |\n|---|---|\n")
    lines = [f"| `{name}` | {' '.join(types)} |\n" for name, types in sorted(rows.items())]
    TABLE.write_text(introduction + rule + "".join(lines))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entries", nargs="*")
    arguments = parser.parse_args()
    os.environ["FUSEC_STRICT"] = "1"
    warnings.simplefilter("ignore")
    names = arguments.entries or [name for name in ENTRIES if not UNDETERMINED.search(name)]
    if unknown := set(names) - ENTRIES.keys():
        parser.error(f"OpInfo has no entry {min(unknown)}")
    rows = read_table() if arguments.entries else {}
    any_wrong = False
    for name in names:
        rows[name], wrong = survey(name)
        any_wrong |= bool(wrong)
        write_table({name: types for name, types in rows.items() if types})
    return any_wrong


if __name__ == "__main__":
    sys.exit(main())
