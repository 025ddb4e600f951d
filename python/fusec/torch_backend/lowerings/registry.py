"""The table of lowerings.

A lowering takes a Builder and the op's arguments, with a Value for each tensor, and gives a Value
for each result. Its caller converts and broadcasts those to what tracing found, and leaves out the
keywords that only say what the result is like.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import torch
from torch._ops import OpOverload
from torch.fx import Node
from torch.fx.node import map_arg

from fusec.torch_backend.builder import Value
from fusec.torch_backend.refusals import size_parameters
from fusec.torch_backend.sizes import size_of

aten: Any = torch.ops.aten
prims: Any = torch.ops.prims

Lowering: TypeAlias = Callable[..., Value | Sequence[Value]]
AnyLowering = TypeVar("AnyLowering", bound=Lowering)

LOWERINGS: dict[OpOverload, Lowering] = {}
VIEWS: set[OpOverload] = set()
"""The ops whose results share the memory of their first operand."""
DECOMPOSED: set[OpOverload] = set()
"""The ops that tracing leaves in a graph only for the sake of their operands."""

_RESULT_KEYWORDS = {"device", "dtype", "layout", "memory_format", "non_blocking", "pin_memory"}
_RESULT_KEYWORDS |= {"out_dtype", "output_dtype", "requires_grad"}


def overloads(op: Any) -> list[OpOverload]:
    """An overload itself, or all of an op's that write to none of their operands."""
    if isinstance(op, OpOverload):
        return [op]
    every = [getattr(op, name) for name in op.overloads()]
    return [overload for overload in every if not overload._schema.is_mutable]


def lowers(*ops: Any, view: bool = False) -> Callable[[AnyLowering], AnyLowering]:
    def register(lowering: AnyLowering) -> AnyLowering:
        for op in ops:
            LOWERINGS.update(dict.fromkeys(overloads(op), lowering))
            VIEWS.update(overloads(op) if view else ())
        return lowering

    return register


def arguments_of(node: Any, value_of: Callable[[Node], Any]) -> tuple[list[Any], dict[str, Any]]:
    """Where the op takes an int it gets a Size; where it takes any number, perhaps a Value."""
    names = [parameter.name for parameter in node.target._schema.arguments]

    def convert(name: str, given: Any) -> Any:
        is_size = name in size_parameters(node.target)
        return map_arg(given, (lambda n: size_of(n.meta["val"])) if is_size else value_of)

    keywords = {k: convert(k, v) for k, v in node.kwargs.items() if k not in _RESULT_KEYWORDS}
    return [*map(convert, names, node.args)], keywords


def axis_of(x: Value, dim: int) -> int:
    return dim % max(x.rank, 1)


def axes_of(x: Value, dim: int | Sequence[int] | None) -> list[int]:
    """None and the empty list mean every axis."""
    dims = [dim] if isinstance(dim, int) else dim or range(x.rank)
    return sorted(d % x.rank for d in dims) if x.rank else []
