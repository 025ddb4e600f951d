"""Writes FX nodes as MLIR text, each on its own, so that any set of them makes a region."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from fusec.torch_backend import cuda
from fusec.torch_backend.builder import ELEMENT_TYPES, Builder, Value
from fusec.torch_backend.fallbacks import BetterInPyTorch, Unsupported
from fusec.torch_backend.lowerings import (
    assignment,
    attention,
    elementwise,
    indexing,
    layout,
    losses,
    networks,
    ordering,
    quantization,
    quantized_matmuls,
    random,
    reductions,
    resampling,
    sampling,
)
from fusec.torch_backend.lowerings.registry import DECOMPOSED, LOWERINGS, VIEWS, arguments_of
from fusec.torch_backend.refusals import eager_refuses
from fusec.torch_backend.sizes import Symbols, shape_of, size_of

# Importing a family fills the table.
__all__ = [
    "assignment",
    "attention",
    "elementwise",
    "indexing",
    "layout",
    "losses",
    "networks",
    "ordering",
    "quantization",
    "quantized_matmuls",
    "random",
    "reductions",
    "resampling",
    "sampling",
]

_NUMBER_TYPES = {
    torch.SymBool: torch.bool,
    torch.SymInt: torch.int64,
    torch.SymFloat: torch.float64,
}


def traced(node: Node) -> Any:
    """The fake tensor, symbolic number or list of them that tracing gave."""
    return node.meta.get("val")


def check_tensors(values: Any) -> None:
    for value in tree_leaves(values):
        if isinstance(value, complex):
            raise Unsupported("fusec has no complex numbers")
        if not isinstance(value, torch.Tensor):
            continue
        if value.device.type != "cpu" and not cuda.is_nvidia(value.device):
            raise Unsupported(f"a tensor is on the device '{value.device}', which fusec lacks")
        if value.layout != torch.strided or value.is_nested:
            raise Unsupported("a tensor is sparse, nested or opaque")
        if value.dtype not in ELEMENT_TYPES:
            raise Unsupported(f"fusec has no type {value.dtype}")


@dataclass
class Lowered:
    builder: Builder
    is_view: bool


class GraphLowering:
    def __init__(self, symbols: Symbols, device: torch.device) -> None:
        self.symbols = symbols
        self.device = device
        self.nodes: dict[Node, Lowered] = {}
        self._results: dict[Node, Any] = {}

    def value(self, node: Node) -> Any:
        """What lowerings get in place of a node, whether it is compiled or not."""
        if node in self._results:
            return self._results[node]
        example = traced(node)
        if isinstance(example, torch.Tensor):
            return Value(f"%{node.name}", example.dtype, shape_of(example.shape), node)
        if isinstance(example, torch.SymInt) and not self.symbols.needs_stand_in(size_of(example)):
            return size_of(example)
        if type(example) in _NUMBER_TYPES:
            return Value(f"%{node.name}", _NUMBER_TYPES[type(example)], (), node)
        if isinstance(example, int | float):
            return example
        raise Unsupported(f"tracing gave no type for its operand '{node.name}'")

    def lower(self, node: Node) -> None:
        """Adds to `nodes`, or raises Unsupported."""
        b = Builder(node, self.symbols, self.value)
        if node.target is operator.getitem:
            source, position = node.all_input_nodes[0], node.args[1]
            if source not in self.nodes:
                raise Unsupported("its list comes from PyTorch")
            self._results[node] = self._conform(b, self._results[source][position], traced(node))
            self.nodes[node] = Lowered(b, self.nodes[source].is_view)
            return
        if self.device.type == "cuda":
            cuda.check_placement(node, self.device)
        if node.target in LOWERINGS or node.target in DECOMPOSED:
            operands = map_arg((node.args, node.kwargs), traced)
            check_tensors([traced(node), operands])
            if eager_refuses(node.target, *operands):
                raise BetterInPyTorch("PyTorch raises its own error")
        if node.target not in LOWERINGS:
            raise Unsupported("fusec has no lowering for it")
        if isinstance(traced(node), torch.Tensor) and 0 in b.shape and node.target not in VIEWS:
            result: Any = b.operand(0, b.dtype)
        else:
            args, keywords = arguments_of(node, self.value)
            result = LOWERINGS[node.target](b, *args, **keywords)
        is_single = isinstance(traced(node), torch.Tensor)
        self._results[node] = self._conform(b, result, traced(node)) if is_single else result
        self.nodes[node] = Lowered(b, node.target in VIEWS)

    def withdraw(self, nodes: Iterable[Node]) -> None:
        """Leaves nodes to PyTorch after all. Their values keep the names that others refer to."""
        for node in nodes:
            self.nodes.pop(node, None)

    @staticmethod
    def _conform(b: Builder, value: Value, example: torch.Tensor) -> Value:
        value = b.operand(value, example.dtype, shape_of(example.shape))
        # A value of its own lets the node be a region's result, and another's argument.
        return value if value.node is b.node else b.permute(value, range(value.rank))
