"""Updates of memory that another input, or another operand, sees too."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch._functorch._aot_autograd import runtime_wrappers
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_aggregate, map_arg

from fusec import _arrays, _native
from fusec.torch_backend.aliasing import calls, example_of, has_gaps, storages_of
from fusec.torch_backend.fallbacks import Unsupported
from fusec.torch_backend.lowerings import traced

_IN_PLACE = re.compile(r"[a-z]\w*[a-z\d]_|setitem|i(add|sub|mul|truediv|floordiv|mod|pow|and|x?or)")
# Bounds NumPy's search for a shared element.
_MOST_CANDIDATES = 10_000


# Operands


def _is_static(values: Any) -> bool:
    numbers: list[Any] = []

    def note(x: Any) -> None:
        is_strided = isinstance(x, torch.Tensor) and x.layout == torch.strided
        numbers.extend([*x.shape, *x.stride(), x.storage_offset()] if is_strided else [x])

    map_aggregate(values, note)
    return not any(isinstance(number, torch.SymInt | torch.Tensor) for number in numbers)


def _overlap_in_part(a: torch.Tensor, b: torch.Tensor) -> bool:
    """As eager judges it, which lets tensors with gaps pass."""
    if storages_of(a) != storages_of(b) or has_gaps(a) or has_gaps(b):
        return False
    first, second = (
        range(start := int(x.storage_offset()) * x.itemsize, start + x.nbytes) for x in (a, b)
    )
    is_same = first == second and a.stride() == b.stride()
    return not is_same and max(first.start, second.start) < min(first.stop, second.stop)


def leave_overlapping_operands_to_eager(module: GraphModule) -> None:
    """Eager raises for `x[1:] += x[:-1]`, where tracing reads the operand as if from a copy."""
    for name, node in calls(module, _IN_PLACE):
        target, *operands = map_arg((*node.args, *node.kwargs.values()), example_of)
        if not storages_of(target) & storages_of(operands) or not _is_static([target, operands]):
            continue
        if name == "setitem":
            if storages_of(index := operands.pop(0)):
                continue
            target = target[index]
        # A number that fills is read before the first write.
        least_rank = 1 if name == "setitem" or name.endswith("fill_") else 0
        tensors = (x for x in operands if isinstance(x, torch.Tensor) and x.ndim >= least_rank)
        if any(_overlap_in_part(target, x) for x in tensors):
            raise Unsupported(f"an operand of '{node.name}' overlaps the tensor that it updates")


# Inputs


@contextlib.contextmanager
def inputs_taken_apart() -> Iterator[None]:
    """Has AOTAutograd trace as if no inputs overlapped, which each call then checks.

    Its own answer to an overlap holds only for the offsets of the first call, and is not guarded.
    """
    with mock.patch.object(runtime_wrappers, "compute_overlapping_inputs", return_value=set()):
        yield


def _addresses(x: torch.Tensor) -> Any:
    """An array that lies where `x` does. It cannot be read, since that may be on a device."""
    layout = {
        "version": 3,
        "data": (x.data_ptr(), True),
        "shape": tuple(x.shape),
        "strides": tuple(stride * x.itemsize for stride in x.stride()),
        "typestr": f"|V{x.itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=layout))


def _interleave(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether each lies in the gaps of the other. A region updates no tensor that has gaps."""
    if not (has_gaps(a) and has_gaps(b)):
        return False
    return not np.may_share_memory(_addresses(a), _addresses(b), max_work=_MOST_CANDIDATES)


def require_apart(updated_count: int, *inputs: torch.Tensor) -> None:
    """The inputs that are updated come first."""
    for first, second in _native.overlapping_pairs(updated_count, inputs):
        if not _interleave(inputs[first], inputs[second]):
            raise Unsupported("an input that it updates shares memory with another")


def check_first(assembled: Graph, graph: Graph, updates: dict[Node, Node]) -> None:
    """Makes each call of `assembled` begin with `require_apart`."""
    placeholders = assembled.find_nodes(op="placeholder")
    copies = dict(zip(graph.find_nodes(op="placeholder"), placeholders, strict=True))
    others = [node for node in copies if node not in updates and storages_of(traced(node))]
    if len(updates) + len(others) > 1:
        # Lets the extension read tensors.
        _arrays.torch_kind()
        with assembled.inserting_after(placeholders[-1]):
            inputs = [copies[node] for node in (*updates, *others)]
            assembled.call_function(require_apart, (len(updates), *inputs))
