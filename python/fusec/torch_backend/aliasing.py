"""Keeps eager's results where tensors share memory.

AOTAutograd turns each update in place into a new value and a final copy. That is right only if no
other input sees the updated memory, and if no op reads memory by its position in a storage.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import TensorProperty, TensorPropertySource
from torch._functorch._aot_autograd import runtime_wrappers
from torch._functorch._aot_autograd.descriptors import (
    InputMutationAOTOutput,
    PlainAOTInput,
    PlainAOTOutput,
)
from torch._functorch._aot_autograd.schemas import OutputType
from torch._guards import TracingContext
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_symbols, guard_int
from torch.utils._pytree import tree_leaves

from fusec import _arrays, _native
from fusec.torch_backend.fallbacks import Unsupported
from fusec.torch_backend.lowerings import traced
from fusec.torch_backend.lowerings.registry import aten

# Each with the position of its argument `storage_offset`.
_STRIDED_OPS = {"as_strided": 3, "as_strided_": 3, "as_strided_copy": 3, "as_strided_scatter": 4}
# Bounds NumPy's search for a shared element.
_MOST_CANDIDATES = 10_000


def storages_of(values: Any) -> set[int]:
    tensors = (leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor))
    return {x.untyped_storage()._cdata for x in tensors if torch._C._has_storage(x)}


# Positions in a storage, in Dynamo's graph


def _example(argument: Any) -> Any:
    return argument.meta.get("example_value") if isinstance(argument, Node) else argument


def _strided_inputs(module: GraphModule) -> Iterator[tuple[Node, Any]]:
    """Each input that `as_strided` or its like reaches, with the offset that the op names."""
    for part in module.modules():
        for node in part.graph.nodes if isinstance(part, GraphModule) else ():
            name = str(getattr(node.target, "__name__", node.target)).partition(".")[0]
            if node.op not in ("call_function", "call_method") or name not in _STRIDED_OPS:
                continue
            offset = next(iter(node.args[_STRIDED_OPS[name] :]), node.kwargs.get("storage_offset"))
            reached = storages_of(_example(node.args[0] if node.args else node.kwargs["input"]))
            for source in module.graph.find_nodes(op="placeholder"):
                if reached & storages_of(_example(source)):
                    yield source, _example(offset)


def guard_storage_offsets(module: GraphModule) -> None:
    """Dynamo's own guards let the next call's input start anywhere in its storage."""
    for node, offset in _strided_inputs(module):
        start = _example(node).storage_offset()
        if offset is None or free_symbols(start) & free_symbols(offset):
            continue
        if not (source := getattr(node, "_dynamo_source", None)):
            raise Unsupported("as_strided names a position in the storage of an input")
        guard_int(start)
        offset_source = TensorPropertySource(source, TensorProperty.STORAGE_OFFSET)
        install_guard(offset_source.make_guard(GuardBuilder.EQUALS_MATCH))


def require_whole_storages(module: GraphModule) -> None:
    """For a graph that updates inputs, since a new value has nothing around it in memory."""
    for node, _ in _strided_inputs(module):
        x = _example(node)
        if x.storage_offset() != 0 or not (
            is_non_overlapping_and_dense_or_false(x)
            and x.numel() * x.itemsize == x.untyped_storage().nbytes()
        ):
            raise Unsupported("it updates an input, and applies as_strided to a part of a tensor")


# Updated inputs, in AOTAutograd's graph


def _outputs(graph: Graph) -> list[tuple[Any, Any]]:
    """Each with AOTAutograd's description of it."""
    output = graph.output_node()
    return list(zip(tree_leaves(output.args), output.meta.get("desc") or (), strict=False))


def updates_of(graph: Graph) -> dict[Node, Node]:
    """The new value of each input that is updated, in the graph or by AOTAutograd after it."""
    inputs = {node.meta.get("desc"): node for node in graph.find_nodes(op="placeholder")}
    updates = {
        inputs[kind.mutated_input]: value
        for value, kind in _outputs(graph)
        if isinstance(kind, InputMutationAOTOutput) and kind.mutated_input in inputs
    }
    for node in graph.find_nodes(op="call_function", target=aten.copy_.default):
        if node.args[0].op == "placeholder":
            updates[node.args[0]] = node.args[1]
    return updates


def return_views_of_inputs(graph: Graph, updates: dict[Node, Node]) -> None:
    """Makes each output that is a view of an updated input one of that input, not of its new value.

    AOTAutograd takes the offset and strides of the view that the user gets from that output.
    """
    context = TracingContext.try_get()
    if not context or not context.fw_metadata:
        return
    kinds = [output.output_type for output in context.fw_metadata.output_info]
    inputs = {value: source for source, value in updates.items()}

    def rebased(node: Any) -> Node | None:
        if node in inputs:
            return inputs[node]
        is_view = node.target is operator.getitem or getattr(node.target, "is_view", False)
        if not is_view or (base := rebased(node.args[0])) is None:
            return None
        return graph.node_copy(node, lambda operand: base if operand is node.args[0] else operand)

    output = graph.output_node()
    values = tree_leaves(output.args)
    with graph.inserting_before(output):
        for position, (value, kind) in enumerate(_outputs(graph)):
            if isinstance(kind, PlainAOTOutput) and kinds[kind.idx] == OutputType.alias_of_input:
                values[position] = rebased(value) or value
    output.args = (tuple(values),)


def leave_versions_as_eager(module: GraphModule, graph: Graph) -> None:
    """AOTAutograd would also count an update through `.data`, or of a running statistic.

    Dynamo has run `module` on fake inputs, whose versions show what eager counts.
    """
    context = TracingContext.try_get()
    sources = module.graph.find_nodes(op="placeholder")
    kinds = [node.meta.get("desc") for node in graph.find_nodes(op="placeholder")]
    if context and context.fw_metadata and kinds == [*map(PlainAOTInput, range(len(sources)))]:
        counted = context.fw_metadata.mutated_graph_handled_indices_seen_by_autograd
        examples = [_example(sources[position]) for position in counted]
        counted[:] = [
            position
            for position, x in zip(counted, examples, strict=True)
            if not isinstance(x, torch.Tensor) or x.is_inference() or x._version > 0
        ]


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
    if any(map(is_non_overlapping_and_dense_or_false, (a, b))):
        return False
    return not np.may_share_memory(_addresses(a), _addresses(b), max_work=_MOST_CANDIDATES)


def require_apart(updated_count: int, *inputs: torch.Tensor) -> None:
    """The inputs that are updated come first."""
    for first, second in _native.overlapping_pairs(updated_count, inputs):
        if not _interleave(inputs[first], inputs[second]):
            raise Unsupported("an input that it updates shares memory with another")


def check_overlap_first(assembled: Graph, graph: Graph, updates: dict[Node, Node]) -> None:
    placeholders = assembled.find_nodes(op="placeholder")
    copies = dict(zip(graph.find_nodes(op="placeholder"), placeholders, strict=True))
    others = [node for node in copies if node not in updates and storages_of(traced(node))]
    if len(updates) + len(others) > 1:
        # Lets the extension read tensors.
        _arrays.torch_kind()
        with assembled.inserting_after(placeholders[-1]):
            inputs = [copies[node] for node in (*updates, *others)]
            assembled.call_function(require_apart, (len(updates), *inputs))
