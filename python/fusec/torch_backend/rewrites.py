"""Rewrites the calls in Dynamo's graph that would be traced into something other than eager's."""

from __future__ import annotations

import operator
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


def _assign(x: torch.Tensor, mask: torch.Tensor, value: Any) -> None:
    updated = x.clone()
    updated[mask] = value
    x.copy_(updated)


def _tiles(x: torch.Tensor, dimension: int, size: int, step: int) -> torch.Tensor:
    """`unfold` that is written to. Tracing would zero the elements that no window holds."""
    if size < step and torch._guards.detect_fake_mode():
        raise Unsupported("it updates a tensor that unfold sees with gaps")
    if size == step and x.ndim > 0:
        x = x.narrow(dimension, 0, x.shape[dimension] // size * size)
    return x.unfold(dimension, size, step)


def _example(argument: Any) -> Any:
    return argument.meta.get("example_value") if isinstance(argument, Node) else None


def _is_permuted(x: Any) -> bool:
    return (
        isinstance(x, torch.Tensor)
        and x.layout == torch.strided
        and not x.is_nested
        and _is_non_overlapping_and_dense_or_false(x.shape, x.stride())
        and not is_contiguous_or_false(x)
    )


def _rewrite(node: Node) -> bool:
    before, result = node.target, _example(node)
    method = str(node.target) if node.op == "call_method" else ""
    if str(node.target) == "prims.fma.default":
        _undo_fma(node)
    elif node.target is operator.setitem:
        x, index = map(_example, node.args[:2])
        if getattr(index, "dtype", None) == torch.bool and _is_permuted(x):
            node.target = _assign
    elif method == "unfold" and result is not None and (result.is_inference() or result._version):
        node.op, node.target = "call_function", _tiles
    elif method in _REORDERING.split() and _is_permuted(result):
        node.op, node.target = "call_function", _update
        node.args = (method.removesuffix("_"), *node.args)
    return node.target is not before


def rewrite(module: GraphModule) -> None:
    """The graph gives the same results in eager as before."""
    for part in module.modules():
        if isinstance(part, GraphModule) and sum(map(_rewrite, [*part.graph.nodes])):
            part.recompile()
