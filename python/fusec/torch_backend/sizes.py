"""PyTorch's symbolic sizes and strides, and their spelling in the IR.

Nothing here compares a SymInt: that would add a guard, and with it a recompilation.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._sympy import functions

from fusec.torch_backend.fallbacks import Unsupported

# An int, or a SymPy expression that is not a number.
Size: TypeAlias = Any
Shape: TypeAlias = tuple[Size, ...]

# Stands in for a size that depends on data, where only the order of strides matters.
_LARGE = 4099


def size_of(number: Any) -> Size:
    expression = number.node.expr if isinstance(number, torch.SymInt) else number
    return int(expression) if isinstance(expression, sympy.Integer) else expression


def shape_of(numbers: Sequence[Any]) -> Shape:
    return tuple(map(size_of, numbers))


def symbols_of(*sizes: Size) -> set[sympy.Symbol]:
    return {symbol for size in sizes if not isinstance(size, int) for symbol in size.free_symbols}


def at_least_zero(size: Size) -> Size:
    return max(size, 0) if isinstance(size, int) else size_of(functions.Max(size, sympy.S.Zero))


@functools.lru_cache(maxsize=4096)
def spell(size: Size) -> str:
    """The text is safe as an operand of any operator."""
    if isinstance(size, int | sympy.Integer):
        return str(size) if size >= 0 else f"({size})"
    if isinstance(size, sympy.Symbol) and size.is_integer:
        return str(size.name)
    if not isinstance(size, sympy.Expr):
        raise Unsupported("a size or an offset is only known at run time, and may be negative")
    parts = [spell(part) for part in size.args]
    if isinstance(size, sympy.Pow | functions.PowByNatural) and parts[1].isdigit():
        return f"({' * '.join([parts[0]] * int(parts[1]))})"
    if isinstance(size, sympy.Add | sympy.Mul):
        return f"({(' + ' if size.is_Add else ' * ').join(parts)})"
    if isinstance(size, sympy.Max | functions.Max | sympy.Min | functions.Min):
        name = type(size).__name__.lower()
        return functools.reduce(lambda a, b: f"{name}({a}, {b})", parts)
    if isinstance(size, functions.FloorDiv) and not size.args[1].is_negative:
        return f"({parts[0]} floordiv {parts[1]})"
    is_remainder = isinstance(size, sympy.Mod | functions.Mod | functions.PythonMod)
    if is_remainder and not size.args[1].is_negative:
        return f"({parts[0]} mod {parts[1]})"
    raise Unsupported(f"the size {size} is no polynomial with floor division")


def is_spellable(size: Size) -> bool:
    try:
        spell(size)
    except Unsupported:
        return False
    return True


class Symbols:
    """What tracing has learnt about the symbols of one graph."""

    def __init__(self, environment: ShapeEnv | None) -> None:
        self._environment = environment or ShapeEnv()
        # PyTorch 2.11 renames it, and warns of the old name.
        name = "backed_var_to_val"
        self._examples = getattr(
            self._environment, name if hasattr(self._environment, name) else "var_to_val"
        )

    def example(self, size: Size) -> int:
        """The value while tracing. It holds for later calls as far as PyTorch has guarded it."""
        if isinstance(size, int):
            return size
        return int(size.xreplace({s: self._examples.get(s, _LARGE) for s in size.free_symbols}))

    def is_negative(self, size: Size) -> bool:
        """For an index whose sign PyTorch had to know in order to trace the op."""
        if not symbols_of(size) <= self._examples.keys():
            if self._environment.bound_sympy(size).lower < 0:
                raise Unsupported("the sign of an index depends on data")
            return False
        return self.example(size) < 0

    def can_be_size(self, size: Size) -> bool:
        """The IR's symbols are never negative, unlike a Python int that Dynamo made dynamic."""
        ranges = self._environment.var_to_range
        return all(symbol in ranges and ranges[symbol].lower >= 0 for symbol in symbols_of(size))

    def declaration(self, symbol: sympy.Symbol) -> str:
        return f"{symbol} from {max(self._environment.var_to_range[symbol].lower, 0)}"

    def dense_order(self, tensor: torch.Tensor) -> list[int] | None:
        """The axes from slowest in memory to fastest, unless there are gaps or overlaps."""
        shape, strides = shape_of(tensor.shape), shape_of(tensor.stride())
        order = sorted(range(len(shape)), key=lambda axis: -self.example(strides[axis]))
        if 0 in shape:
            return order
        covered = 1
        for axis in reversed(order):
            size = self.example(shape[axis])
            if size != 1 and self.example(strides[axis]) != covered:
                return None
            if shape[axis] != 1 and not symbols_of(strides[axis]) <= symbols_of(*shape):
                return None
            covered *= max(size, 1)
        return order

    def dense_strides(self, tensor: torch.Tensor) -> Shape | None:
        """The tensor's strides as plain products of its sizes, if it is dense."""
        order = self.dense_order(tensor)
        if order is None:
            return None
        shape, strides = shape_of(tensor.shape), list(shape_of(tensor.stride()))
        covered: Size = 1
        for axis in reversed(order):
            # Any stride will do where nothing steps along the axis, and eager's is kept.
            is_free = shape[axis] == 1 or 0 in shape
            if not (is_free and symbols_of(strides[axis]) <= symbols_of(*shape)):
                strides[axis] = covered
            covered = covered * shape[axis]
        return tuple(strides)
