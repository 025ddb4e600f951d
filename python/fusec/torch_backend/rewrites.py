"""Rewrites the calls in Dynamo's graph that would be traced into something other than eager's."""

from __future__ import annotations

from typing import Any

import torch
from torch._prims_common import _is_non_overlapping_and_dense_or_false, is_contiguous_or_false
from torch.fx import GraphModule, Node

from fusec.torch_backend.builder import wide
from fusec.torch_backend.fallbacks import Unsupported

# Tracing takes the method without the underscore for each, whose result is contiguous.
_REORDERING = """
    addbmm_ addmm_ baddbmm_ cumprod_ cumsum_ index_add_ index_copy_ masked_fill_ masked_scatter_
    renorm_ scatter_ scatter_add_ scatter_reduce_ tril_ triu_
"""


def _widened(a: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return a.to(wide(torch.promote_types(a.dtype, x.dtype)))


def _add_scaled(x: torch.Tensor, a: torch.Tensor, value: Any) -> Any:
    return _widened(x, x) + _widened(a, x) * value


def _add_product(x: torch.Tensor, a: torch.Tensor, b: torch.Tensor, value: Any) -> Any:
    return _widened(x, x) + _widened(a, x) * value * _widened(b, x)


def _add_quotient(x: torch.Tensor, a: torch.Tensor, b: torch.Tensor, value: Any) -> Any:
    return _widened(x, x) + _widened(a, x) * value / _widened(b, x)


def _undo_fma(node: Any) -> None:
    """Dynamo turns `x.addcmul_(a, b, value=v)` into `fma(a * b, v, x)`, and its like.

    That rounds `a * b` to its type, where the square of a float16 gradient of 256 overflows.
    """
    term, value, x = node.args
    is_dynamos = (
        term is node.prev
        and term.target in (torch.mul, torch.div)
        and (len(term.users), term.kwargs) == (1, {})
        and all(isinstance(_example(factor), torch.Tensor) for factor in term.args)
    )
    if is_dynamos:
        node.target = _add_product if term.target is torch.mul else _add_quotient
        node.args = (x, *term.args, value)
        node.graph.erase_node(term)
    else:
        node.target, node.args = _add_scaled, (x, term, value)


def _update(name: str, x: torch.Tensor, *args: Any, **keywords: Any) -> torch.Tensor:
    return x.copy_(getattr(x, name)(*args, **keywords))


def _tiles(x: torch.Tensor, dimension: int, size: int, step: int) -> torch.Tensor:
    """`unfold` that is written to. Tracing would zero the elements that no window holds."""
    if size < step and torch._guards.detect_fake_mode():
        raise Unsupported("it updates a tensor that unfold sees with gaps")
    if size != step or x.ndim == 0:
        return x.unfold(dimension, size, step)
    axis = dimension % x.ndim
    count = x.shape[axis] // size
    return x.narrow(axis, 0, count * size).unflatten(axis, (count, size)).movedim(axis + 1, -1)


def _example(argument: Any) -> Any:
    return argument.meta.get("example_value") if isinstance(argument, Node) else None


def _rewrite(node: Node) -> bool:
    if str(node.target) == "prims.fma.default":
        _undo_fma(node)
        return True
    result = _example(node)
    if node.op != "call_method" or not isinstance(result, torch.Tensor):
        return False
    if node.target == "unfold" and (result.is_inference() or result._version > 0):
        node.op, node.target = "call_function", _tiles
    elif (
        node.target in _REORDERING.split()
        and result.layout == torch.strided
        and _is_non_overlapping_and_dense_or_false(result.shape, result.stride())
        and not is_contiguous_or_false(result)
    ):
        node.args = (str(node.target).removesuffix("_"), *node.args)
        node.op, node.target = "call_function", _update
    return node.op == "call_function"


def rewrite(module: GraphModule) -> None:
    """The graph gives the same results in eager as before."""
    for part in module.modules():
        if isinstance(part, GraphModule) and sum(map(_rewrite, [*part.graph.nodes])):
            part.recompile()
