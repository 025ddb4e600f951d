"""Keeps eager's results where tensors share memory.

AOTAutograd turns each update in place into a new value and a final copy. That loses where the
input lies in its storage, which `as_strided` and returned views depend on.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import TensorProperty, TensorPropertySource
from torch._functorch._aot_autograd.descriptors import (
    InputMutationAOTOutput,
    PlainAOTInput,
    PlainAOTOutput,
)
from torch._functorch._aot_autograd.schemas import OutputType
from torch._guards import TracingContext
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_symbols, guard_int, statically_known_true
from torch.utils._pytree import tree_leaves

from fusec.torch_backend.fallbacks import Unsupported
from fusec.torch_backend.lowerings import traced
from fusec.torch_backend.lowerings.registry import aten

_STRIDED_OPS = re.compile("as_strided(_|_copy|_scatter)?")
# What these update keeps its version in eager.
_UNCOUNTED_OPS = re.compile("_get_data_attr|batch_norm|instance_norm")


def storages_of(values: Any) -> set[int]:
    tensors = (leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor))
    return {x.untyped_storage()._cdata for x in tensors if torch._C._has_storage(x)}


def has_gaps(x: torch.Tensor) -> bool:
    last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return not statically_known_true(last + 1 == x.numel())


# Positions in a storage, in Dynamo's graph


def example_of(argument: Any) -> Any:
    return argument.meta.get("example_value") if isinstance(argument, Node) else argument


def calls(module: GraphModule, names: re.Pattern[str]) -> Iterator[tuple[str, Node]]:
    """Of functions, methods and ATen ops alike, also within checkpoints and branches."""
    for part in module.modules():
        for node in part.graph.nodes if isinstance(part, GraphModule) else ():
            name = str(getattr(node.target, "__name__", node.target)).partition(".")[0]
            if node.op in ("call_function", "call_method") and names.fullmatch(name):
                yield name, node


def _strided_inputs(module: GraphModule) -> Iterator[tuple[Node, Any]]:
    """Each input that `as_strided` or its like reaches, with the offset that the op names."""
    for name, node in calls(module, _STRIDED_OPS):
        position = 4 if name == "as_strided_scatter" else 3
        offset = next(iter(node.args[position:]), node.kwargs.get("storage_offset"))
        reached = storages_of(example_of(node.args[0] if node.args else node.kwargs["input"]))
        for source in module.graph.find_nodes(op="placeholder"):
            if reached & storages_of(example_of(source)):
                yield source, example_of(offset)


def guard_storage_offsets(module: GraphModule) -> None:
    """Dynamo's own guards let the next call's input start anywhere in its storage."""
    for node, offset in _strided_inputs(module):
        start = example_of(node).storage_offset()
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
        x = example_of(node)
        is_whole = x.numel() * x.itemsize == x.untyped_storage().nbytes()
        if has_gaps(x) or not statically_known_true(is_whole):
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


def require_views_of_one_width(graph: Graph, updates: dict[Node, Node]) -> None:
    """With symbolic sizes, AOTAutograd would return such a view at another place in memory."""
    inputs = [*map(traced, [*graph.find_nodes(op="placeholder"), *updates.values()])]
    for node in graph.find_nodes(op="call_function", target=aten.view.dtype):
        view, base = traced(node), traced(node.all_input_nodes[0])
        if view.itemsize == base.itemsize or not storages_of(view) & storages_of(inputs):
            continue
        for output in map(traced, graph.output_node().all_input_nodes):
            if storages_of(output) == storages_of(view) and free_symbols([output, base]):
                raise Unsupported("it returns a view of an input as a type of another width")


def leave_versions_as_eager(module: GraphModule, graph: Graph) -> None:
    """AOTAutograd would also count an update through `.data`, or of a running statistic.

    Dynamo has run `module` on fake inputs, whose versions show what eager counts.
    """
    context = TracingContext.try_get()
    sources = module.graph.find_nodes(op="placeholder")
    kinds = [node.meta.get("desc") for node in graph.find_nodes(op="placeholder")]
    if (
        not context
        or not context.fw_metadata
        or kinds != [*map(PlainAOTInput, range(len(sources)))]
    ):
        return
    operands = (x for _, node in calls(module, _UNCOUNTED_OPS) for x in node.all_input_nodes)
    reached = storages_of([*map(example_of, operands)])

    def is_counted(x: Any) -> bool:
        return not storages_of(x) & reached or x.is_inference() or x._version > 0

    counted = context.fw_metadata.mutated_graph_handled_indices_seen_by_autograd
    counted[:] = [position for position in counted if is_counted(example_of(sources[position]))]
