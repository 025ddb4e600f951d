"""Keeps tracing from replacing ops by formulas that differ from eager."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._C import DispatchKey
from torch._decomp.decompositions import dropout, upsample_compute_output_size
from torch._ops import OpOverload
from torch._prims_common import suggest_memory_format
from torch.fx import GraphModule

from fusec.torch_backend.builder import wide
from fusec.torch_backend.lowerings.registry import aten
from fusec.torch_backend.lowerings.resampling import RESAMPLINGS

_KEYS = (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd)


def _resample(op: OpOverload, x: torch.Tensor, size: Sequence[int] | None, *more: Any) -> Any:
    """What eager's own overload does, but without fixing the sizes."""
    *corners, scales = more
    return op(x, upsample_compute_output_size(x.shape, size, scales), *corners, *scales or ())


def _one_hot(labels: torch.Tensor, num_classes: int = -1) -> torch.Tensor:
    if num_classes == -1:
        num_classes = labels.max().item() + 1  # type: ignore[assignment]
    classes = torch.arange(num_classes, device=labels.device)
    # The gather refuses a label that is no class.
    return (classes.gather(0, labels.flatten()).view(*labels.shape, 1) == classes).long()


def _normalize(op: OpOverload, x: torch.Tensor, *args: Any) -> Any:
    """With float32 weights, eager saves float32 statistics, and tracing would round them."""
    is_mixed = any(getattr(arg, "dtype", None) == wide(x.dtype) != x.dtype for arg in args)
    is_widened = is_mixed and x.device.type == "cpu" and torch.is_grad_enabled()
    operand = x.float() if is_widened else x
    return op._op_dk(DispatchKey.CompositeImplicitAutograd, operand, *args).to(x.dtype)


def _batch_norm(x: torch.Tensor, *args: Any) -> Any:
    """Tracing would keep any order of axes, and eager keeps only channels-last."""
    layout = torch.contiguous_format if x.is_contiguous() else suggest_memory_format(x)
    y = _normalize(aten.batch_norm.default, x, *args)
    return y.contiguous(memory_format=layout) if x.device.type == "cpu" else y


def _dropout(x: torch.Tensor, p: float, train: bool) -> Any:
    """PyTorch 2.10 traces a copy where eager returns its very input."""
    return dropout(x, p, train) if train and p != 0 else x


# What runs above autograd while PyTorch traces. With None, the op stays whole.
_KERNELS: dict[OpOverload, Callable[..., Any] | None] = {
    aten.dropout.default: _dropout,
    aten.one_hot.default: _one_hot,
    aten.batch_norm.default: _batch_norm,
    aten.group_norm.default: functools.partial(_normalize, aten.group_norm.default),
    aten.layer_norm.default: functools.partial(_normalize, aten.layer_norm.default),
    **{op.default: None for op in RESAMPLINGS},
    **{op.vec: functools.partial(_resample, op.default) for op in RESAMPLINGS},
}


def _set_kernels(op: OpOverload, kernels: dict[DispatchKey, Callable[..., Any]]) -> None:
    op.py_kernels.clear()
    op.py_kernels.update(kernels)
    op._dispatch_cache.clear()


def _add_product(x: torch.Tensor, a: Any, b: Any, value: Any) -> Any:
    return x + _widened(a, x) * value * b


def _add_quotient(x: torch.Tensor, a: Any, b: Any, value: Any) -> Any:
    return x + _widened(a, x) * value / b


def _widened(a: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return a.to(wide(torch.promote_types(a.dtype, x.dtype)))


def _undo_fma(module: GraphModule) -> None:
    """Dynamo turns `x.addcmul_(a, b, value=v)` into `fma(a * b, v, x)`, and its like.

    That rounds `a * b` to its type, where the square of a float16 gradient of 256 overflows.
    """
    calls = [node for node in module.graph.nodes if str(node.target) == "prims.fma.default"]
    for node in calls:
        term, value, x = node.args
        node.target, node.args = _add_product, (x, term, 1, value)
        is_rewritten = term is node.prev and len(term.users) == 1 and not term.kwargs
        if is_rewritten and term.target in (torch.mul, torch.div):
            node.target = _add_product if term.target is torch.mul else _add_quotient
            node.args = (x, *term.args, value)
            module.graph.erase_node(term)
    if calls:
        module.recompile()


@contextlib.contextmanager
def applied(module: GraphModule) -> Iterator[None]:
    """For the time of AOTAutograd's tracing, during which Dynamo holds its lock."""
    for part in module.modules():
        if isinstance(part, GraphModule):
            _undo_fma(part)
    originals = {op: dict(op.py_kernels) for op in _KERNELS}
    try:
        for op, kernel in _KERNELS.items():
            others = {key: other for key, other in originals[op].items() if key not in _KEYS}
            _set_kernels(op, others | (dict.fromkeys(_KEYS, kernel) if kernel else {}))
        yield
    finally:
        for op, kernels in originals.items():
            _set_kernels(op, kernels)
