"""`grid_sample`. PyTorch's decomposition reads a corner's NaN for every place outside the image."""

from __future__ import annotations

from fusec.torch_backend.builder import Builder, Value
from fusec.torch_backend.lowerings.registry import aten, lowers

_MODES = ("linear", "nearest", "cubic")
_PADDINGS = ("zeros", "border", "reflection")
_FAR = 16


@lowers(aten.grid_sampler_2d.default, aten.grid_sampler_3d.default)
def grid_sample(b: Builder, x: Value, grid: Value, mode: int, padding: int, corners: bool) -> Value:
    if x.rank == 5 and _PADDINGS[padding] == "zeros":
        # For a volume, eager takes a place that is not finite to lie outside.
        grid = b.apply("arith.minnumf", b.apply("arith.maxnumf", b.widen(grid), -_FAR), _FAR)
    return b.composite_all(
        "grid_sample",
        [x, grid],
        [(x.dtype, b.shape)],
        mode=f'"{_MODES[mode]}"',
        padding=f'"{_PADDINGS[padding]}"',
        align_corners=bool(corners),
        # As eager's vector code, which there is only for two axes.
        round_once=x.rank == 4,
    )[0]
