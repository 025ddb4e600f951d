"""Makes a second derivative raise, where it would silently lack the terms of a compiled graph.

AOTAutograd hangs its error on the saved tensors, but of those only inputs and outputs have a
history. So one more is saved, the anchor: an empty tensor that depends on every input.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import torch
from torch._functorch._aot_autograd.descriptors import SavedForBackwardsAOTOutput
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import py_sym_types
from torch.utils._pytree import tree_leaves

from fusec.torch_backend.lowerings import traced


class _Anchor(torch.autograd.Function):
    @staticmethod
    def forward(_context: Any, *_inputs: torch.Tensor) -> torch.Tensor:
        return torch.empty(0, device="cpu")

    @staticmethod
    def backward(_context: Any, *_gradients: torch.Tensor) -> None:
        raise RuntimeError("torch.compile does not support double backward")


def make_anchor(*inputs: torch.Tensor) -> Any:
    with torch.enable_grad():
        return _Anchor.apply(*inputs)


def save_anchor(
    forward: GraphModule, backward: GraphModule, output_count: int, differentiable: Collection[Any]
) -> None:
    """It becomes the first saved tensor."""
    placeholders = forward.graph.find_nodes(op="placeholder")
    inputs = tuple(node for node in placeholders if node.meta.get("desc") in differentiable)
    if not inputs:
        return
    with traced(inputs[0]).fake_mode:
        example = torch.empty(0, device="cpu")

    output = forward.graph.output_node()
    with forward.graph.inserting_after(placeholders[-1]):
        anchor = forward.graph.call_function(make_anchor, inputs)
    values, kinds = tree_leaves(output.args), list(output.meta["desc"])
    values.insert(output_count, anchor)
    kinds.insert(output_count, SavedForBackwardsAOTOutput(len(values) - output_count - 1))
    output.args, output.meta["desc"] = (tuple(values),), kinds

    # Saved sizes come before saved tensors.
    after_sizes = next(
        node
        for node in backward.graph.nodes
        if node.op != "placeholder" or not isinstance(traced(node), py_sym_types)
    )
    with backward.graph.inserting_before(after_sizes):
        anchor.meta["val"] = backward.graph.placeholder("anchor").meta["val"] = example
    forward.recompile()
    backward.recompile()
