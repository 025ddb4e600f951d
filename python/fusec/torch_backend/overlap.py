"""Updates of memory that another input, or another operand, sees too."""

from __future__ import annotations

import contextlib
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from torch._functorch import config
from torch._functorch._aot_autograd import runtime_wrappers
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_aggregate, map_arg

from fusec import _arrays, _native
from fusec.torch_backend.aliasing import calls, example_of, has_gaps, storages_of
from fusec.torch_backend.fallbacks import Unsupported
from fusec.torch_backend.lowerings import traced

# Methods, and the functions of the module `operator`, whose `and_` and `or_` update nothing.
_IN_PLACE = re.compile(
    r"(?!and_|or_)[a-z]\w*[a-z\d]_|setitem|i(add|sub|mul|truediv|floordiv|mod|pow|and|x?or)"
)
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
        examples: Any = map_arg((*node.args, *node.kwargs.values()), example_of)
        target, *operands = examples or [None]
        is_shared = isinstance(target, torch.Tensor) and storages_of(target) & storages_of(operands)
        if not is_shared or not _is_static(examples):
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


@contextlib.contextmanager
def inputs_merged() -> Iterator[None]:
    """For AOTAutograd's own answer. It refuses some overlaps, and those calls go to eager."""
    # It would replay a returned view on the base, not on the input that it is a view of.
    with config.patch(view_replay_for_aliased_outputs=False), contextlib.suppress(AssertionError):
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


def _overlap(updated_count: int, inputs: Sequence[torch.Tensor]) -> bool:
    """The inputs that are updated come first."""
    pairs = _native.overlapping_pairs(updated_count, tuple(inputs))
    return bool(pairs) and not all(_interleave(inputs[a], inputs[b]) for a, b in pairs)


def require_apart(updated_count: int, *inputs: torch.Tensor) -> None:
    if _overlap(updated_count, inputs):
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


def _root(x: torch.Tensor) -> torch.Tensor:
    return x if x._base is None else x._base


def _layout(tensors: Sequence[torch.Tensor]) -> list[Any]:
    """All that AOTAutograd goes by when it takes them as views of their bases."""
    roots = [*map(_root, tensors)]
    names = [*map(id, roots)]
    places = [(x.shape, x.stride(), x.storage_offset()) for x in (*tensors, *roots)]
    return [*places, *map(names.index, names), *map(operator.is_, tensors, roots)]


class Sharing(NamedTuple):
    """How inputs overlap in the call that is traced."""

    positions: list[int]
    layout: list[Any]

    @classmethod
    def find(cls, inputs: Sequence[Any], updated: Sequence[int]) -> Sharing | None:
        """Nothing if they do not, or in a way that AOTAutograd gets wrong."""
        if not updated:
            return None
        storages = storages_of([inputs[position] for position in updated])
        others = (i for i, x in enumerate(inputs) if i not in updated and storages_of(x) & storages)
        positions = [*updated, *others]
        tensors = [inputs[position] for position in positions]
        roots = {*map(_root, tensors)}
        is_possible = (
            len(roots) == len(storages) < len(tensors)
            and not any(x.requires_grad for x in tensors)
            and all(x.is_contiguous() and x.nbytes == x.untyped_storage().nbytes() for x in roots)
            and _overlap(len(updated), tensors)
        )
        return cls(positions, _layout(tensors)) if is_possible else None

    def choosing(self, apart: Callable[..., Any], merged: Callable[..., Any]) -> Callable[..., Any]:
        """`merged` is traced with these inputs as views of one base, for this layout alone."""

        def run(*inputs: Any) -> Any:
            is_same = _layout([inputs[position] for position in self.positions]) == self.layout
            return merged(*inputs) if is_same else apart(*inputs)

        return run
