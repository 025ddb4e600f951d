"""Matrix products of integers, and of floats with weights of 8 or 4 bits."""

from __future__ import annotations

import functools
from typing import NamedTuple

import torch

from fusec.torch_backend.builder import Builder, Value
from fusec.torch_backend.fallbacks import BetterInPyTorch, Unsupported
from fusec.torch_backend.lowerings.registry import aten, lowers
from fusec.torch_backend.refusals import outside_tracing
from fusec.torch_backend.sizes import Size


@lowers(aten._int_mm.default)
def integer_product(b: Builder, x: Value, y: Value) -> Value:
    return b.contract("mk,kn->mn", x, y, dtype=torch.int32)


@lowers(aten._weight_int8pack_mm.default)
def int8_product(b: Builder, x: Value, weights: Value, scales: Value) -> Value:
    if scales.dtype != x.dtype:
        raise BetterInPyTorch("PyTorch raises its own error")
    operands = [weights, b.broadcast(b.widen(scales), weights.shape[:1])]
    [real] = b.composite_all("dequantize", operands, [(torch.float32, weights.shape)], axis=0)
    return b.contract("mk,kn->mn", b.widen(x), b.permute(real, [1, 0]))


class _Packing(NamedTuple):
    """PyTorch packs 4-bit weights in blocks of columns, each as [depth, columns / 2] bytes."""

    columns: int
    in_halves: bool
    """Whether a byte has columns half a block apart. Else, and in a last part block, neighbours."""

    def pack(self, levels: torch.Tensor) -> torch.Tensor:
        parts = []
        for block in levels.split(self.columns):
            in_halves = self.in_halves and len(block) == self.columns
            low, high = block.chunk(2) if in_halves else (block[::2], block[1::2])
            parts.append((low + 16 * high).t().flatten())
        return torch.cat(parts).to(torch.uint8)


@functools.cache
def _packing() -> _Packing:
    """It depends on the CPU and on how PyTorch was built, so PyTorch is asked to pack a sample."""
    with outside_tracing():
        places = torch.arange(144 * 2, dtype=torch.int32, device="cpu").view(144, 2)
        levels = places * places % 61 % 16
        packed = aten._convert_weight_to_int4pack_for_cpu(levels, 1).flatten()
        for packing in (
            _Packing(n, in_halves) for n in (16, 32, 64) for in_halves in (False, True)
        ):
            if torch.equal(packing.pack(levels), packed):
                return packing
    raise Unsupported("this PyTorch packs 4-bit weights in a way that fusec does not know")


def _unpack(b: Builder, flat: Value, depth: int, first: int, count: int, block: _Packing) -> Value:
    """[depth, count], for the whole blocks from column `first` on."""
    half = block.columns // 2
    if block.in_halves:
        byte, nibble = f"d1 mod {half}", f"d1 floordiv {half} mod 2"
    else:
        byte, nibble = f"d1 floordiv 2 mod {half}", "d1 mod 2"
    start = f"{first // 2 * depth} + d1 floordiv {block.columns} * {half * depth}"
    shape = (depth, count)
    pairs = b.cast(b.view(flat, shape, [f"{start} + d0 * {half} + {byte}"]), torch.int32)
    shifts = b.cast(b.iota(shape, f"({nibble}) * 4"), torch.int32)
    return b.apply("arith.andi", b.apply("arith.shrui", pairs, shifts), 15)


@lowers(aten._weight_int4pack_mm_for_cpu.default)
def int4_product(b: Builder, x: Value, packed: Value, group: Size, scaling: Value) -> Value:
    """A weight is `(level - 8) * scale + offset`, and `scaling` has those two for each group."""
    if not all(isinstance(size, int) for size in (*packed.shape, *scaling.shape, group)):
        raise Unsupported("the sizes of its weights are symbolic")
    columns, depth = packed.shape[0], 2 * packed.shape[1]
    if (
        group not in (32, 64, 128, 256)
        or columns % 16
        or depth % group
        or b.symbols.example(x.shape[1]) != depth
        or (scaling.dtype, scaling.shape) != (x.dtype, (depth // group, columns, 2))
    ):
        raise BetterInPyTorch("PyTorch raises its own error")

    packing = _packing()
    flat = b.reshape(packed, (columns * depth // 2,))
    rest = columns % packing.columns
    runs = [(0, columns - rest, packing), (columns - rest, rest, _Packing(rest, False))]
    parts = [_unpack(b, flat, depth, *run) for run in runs if run[1]]
    levels = b.cast(b.concat(1, parts) if len(parts) > 1 else parts[0], torch.float32)
    scale, offset = (
        b.view(b.widen(scaling), levels.shape, [f"d0 floordiv {group}", "d1", which])
        for which in "01"
    )
    steps = b.apply("arith.subf", levels, 8)
    weights = b.apply("arith.addf", b.apply("arith.mulf", steps, scale), offset)
    return b.contract("mk,kn->mn", b.widen(x), weights)
