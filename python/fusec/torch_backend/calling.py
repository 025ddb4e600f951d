"""The functions through which PyTorch calls an assembled graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch._functorch._aot_autograd.descriptors import PlainAOTInput, PlainAOTOutput
from torch._guards import TracingContext
from torch.fx import Graph, GraphModule
from torch.fx.graph import _BoxedCodeGen

import fusec
from fusec.torch_backend import cuda, fallbacks, naming
from fusec.torch_backend.lowerings import traced
from fusec.torch_backend.partition import has_effects

Function: TypeAlias = Callable[..., Any]


def _function_of(module: GraphModule, assembled: Graph) -> Function:
    device = cuda.device_of(module.graph.nodes)
    return naming.shown_in_profiler(GraphModule(module, assembled).forward, device)


def _can_repeat(module: GraphModule) -> bool:
    return not any(map(has_effects, module.graph.nodes))


def _repeat(module: GraphModule, inputs: Sequence[Any], error: fusec.Error) -> Any:
    """Machine code is made on first use, and may fail only then.

    If the inputs are at fault instead, this raises eager's own exception.
    """
    # On a GPU, eager's answer to this is an assertion that leaves the process without CUDA.
    if cuda.device_of(module.graph.nodes).type == "cuda" and "is out of range" in str(error):
        raise IndexError(str(error)) from error
    with torch.no_grad(), torch._C._DisableAutocast():
        outputs = module(*inputs)
    fallbacks.report("a graph", str(error))
    return outputs


def boxed(module: GraphModule, assembled: Graph, *, is_backward: bool = False) -> Function:
    """For AOTAutograd: takes a list, and may empty it to free each input after its last use."""
    assembled.set_codegen(_BoxedCodeGen())
    compiled = _function_of(module, assembled)

    def run(inputs: list[Any]) -> Any:
        return compiled(inputs)

    def run_or_repeat(inputs: list[Any]) -> Any:
        try:
            return compiled(inputs.copy())
        except fusec.Error as error:
            return _repeat(module, inputs, error)

    # To repeat a backward graph, all saved tensors would have to outlive it.
    chosen = run_or_repeat if not is_backward and _can_repeat(module) else run
    vars(chosen)["_boxed_call"] = True
    return chosen


def _traced_facts() -> Any:
    context = TracingContext.try_get()
    return context and context.fw_metadata


def can_call_directly(module: GraphModule, dynamo_inputs: Sequence[Any]) -> bool:
    """Whether AOTAutograd's wrappers would only hand inputs and outputs on, in inference.

    They take a fifth of the time of a small call. They also turn autograd and autocast off, so the
    graph must have no op that runs in PyTorch.
    """
    facts = _traced_facts()
    inputs = [node.meta.get("desc") for node in module.graph.find_nodes(op="placeholder")]
    return (
        facts is not None
        and not any(isinstance(value, list | tuple | dict) for value in dynamo_inputs)
        and inputs == [*map(PlainAOTInput, range(len(dynamo_inputs)))]
        and module.graph.output_node().meta.get("desc")
        == [*map(PlainAOTOutput, range(facts.num_outputs))]
        and facts.num_outputs_aliased == 0
        and not facts.dynamic_outputs
        and facts.grad_enabled_mutation is None
    )


def direct(module: GraphModule, assembled: Graph) -> Function:
    """For Dynamo, where `can_call_directly`."""
    placeholders = assembled.find_nodes(op="placeholder")
    if mutated := _traced_facts().mutated_graph_handled_indices_seen_by_autograd:
        with assembled.inserting_after(placeholders[-1]):
            targets = [placeholders[position] for position in mutated]
            assembled.call_function(torch.autograd.graph.increment_version, (targets,))
    # Dynamo's guards keep it so.
    if not any(isinstance(x, torch.Tensor) and x.is_neg() for x in map(traced, module.graph.nodes)):
        for node in assembled.nodes:
            if isinstance(node.target, fusec.Program):
                node.target = functools.partial(node.target._call_unnegated)
                vars(node.target)["__name__"] = "region"
    compiled = _function_of(module, assembled)

    def run_or_repeat(*inputs: Any) -> Any:
        try:
            return compiled(*inputs)
        except fusec.Error as error:
            return _repeat(module, inputs, error)

    return run_or_repeat if _can_repeat(module) else compiled
