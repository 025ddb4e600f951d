"""The two ops that dropout is traced into: one draws a seed, and one makes numbers of it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from fusec.torch_backend.builder import Builder, Value
from fusec.torch_backend.lowerings.registry import lowers
from fusec.torch_backend.sizes import size_of

_WORD = 2**32 - 1

_library = torch.library.Library("fusec", "FRAGMENT")
# Without a number of its own, one draw would pass for a common subexpression of another.
_library.define(
    "seed(int number, Device device) -> Tensor", tags=[torch.Tag.nondeterministic_seeded]
)
_library.define("uniform(Tensor seed, SymInt[] size) -> Tensor")
SEED: Any = torch.ops.fusec.seed.default
UNIFORM: Any = torch.ops.fusec.uniform.default


def _blank_seed(_number: int, device: torch.device) -> torch.Tensor:
    return torch.empty((), dtype=torch.int64, device=device)


def _philox(seed: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
    """The very numbers of the composite, for a pass that falls back while the other does not."""
    counters = torch.arange(math.prod(size), device=seed.device).view(size)
    block: list[Any] = [counters & _WORD, counters >> 32, 0, 0]
    key = [seed & _WORD, seed >> 32]
    for _ in range(10):
        first, second = block[0] * 0xD2511F53, block[2] * 0xCD9E8D57
        mixed = (second >> 32) ^ block[1] ^ key[0], second, (first >> 32) ^ block[3] ^ key[1], first
        block = [word & _WORD for word in mixed]
        key = [key[0] + 0x9E3779B9, key[1] + 0xBB67AE85]
    numbers: torch.Tensor = (block[0] >> 8).float() / 2**24
    return numbers


_library.impl("seed", lambda *args: _blank_seed(*args).random_(), "CompositeExplicitAutograd")
_library.impl("uniform", _philox, "CompositeExplicitAutograd")
torch.library.register_fake(SEED, _blank_seed, lib=_library)
torch.library.register_fake(
    UNIFORM, lambda seed, size: seed.new_empty(size, dtype=torch.float32), lib=_library
)


@lowers(UNIFORM)
def uniform(b: Builder, seed: Value, _size: Any) -> Value:
    counters = b.reshape(b.iota((size_of(math.prod(b.shape)),), "d0"), b.shape)
    return b.composite_all("random_uniform", [counters, seed], [(b.dtype, b.shape)])[0]
