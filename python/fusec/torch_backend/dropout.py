"""Rewrites dropout and `bernoulli` as a seed from PyTorch's generator and a pure function of it.

Each op draws one seed, in the program's order. So the same state of the generator gives the same
masks however the graph is cut, with or without gradients, and the backward pass may recompute them.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch._ops import OpOverload

from fusec.torch_backend.fallbacks import Unsupported
from fusec.torch_backend.lowerings import check_tensors
from fusec.torch_backend.lowerings.random import SEED, UNIFORM
from fusec.torch_backend.lowerings.registry import aten

_draws = itertools.count()


def _can_compile(x: torch.Tensor, share: float) -> bool:
    try:
        check_tensors(x)
    except Unsupported:
        return False
    return 0 <= share <= 1


def _mask(x: torch.Tensor, share: float) -> Any:
    return UNIFORM(SEED(next(_draws), x.device), x.shape) < share


def _bernoulli(x: torch.Tensor, p: float = 0.5, *, generator: Any = None) -> Any:
    if generator is not None or not _can_compile(x, p):
        return NotImplemented
    return aten.copy(torch.empty_like(x), _mask(x, p))


def _dropout(x: torch.Tensor, p: float, train: bool | None) -> Any:
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    if not x.is_floating_point() or not _can_compile(x, p):
        return NotImplemented
    keep = _mask(x, 1 - p)
    # A product, as in eager: a dropped infinity or NaN gives NaN.
    return x * keep * (1 / (1 - p) if p < 1 else 0), keep


DECOMPOSITIONS: dict[OpOverload, Callable[..., Any]] = {
    aten.bernoulli.p: _bernoulli,
    aten.native_dropout.default: _dropout,
}
