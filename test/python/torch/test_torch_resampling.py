"""`interpolate` and `grid_sample` take eager's pixels, and pass on a NaN only where eager does."""

import itertools
from math import inf, nan

import pytest
import torch
import torch.nn.functional as F
from suite import full_only
from torch_support import assert_same_call, check, compiled, falling_back

# Some leave a size as it is, or just double it, and still are not 1 or 2.
FACTORS = [(2.1, 1.05), (1.05, 1.05), (0.6, 3), (2, 2.05)]
BOUNDS = {"rtol": 1e-4, "atol": 1e-5}
SMOOTH = {
    "bilinear": {"mode": "bilinear"},
    "corners": {"mode": "bilinear", "align_corners": True},
    "bicubic": {"mode": "bicubic"},
    "bilinear-antialias": {"mode": "bilinear", "antialias": True},
    "bicubic-antialias": {"mode": "bicubic", "antialias": True},
}
if hasattr(torch.ops.aten, "_upsample_lanczos2d_aa"):
    SMOOTH["lanczos"] = {"mode": "lanczos", "antialias": True}
MODES = {"nearest": {"mode": "nearest"}, "exact": {"mode": "nearest-exact"}, **SMOOTH}
every_mode = pytest.mark.parametrize("settings", MODES.values(), ids=MODES)


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def spoilt(*shape):
    """With a NaN in the first corner of one channel, and an infinity inside another."""
    x = torch.randn(shape)
    x[0, 0].view(-1)[0] = nan
    x[0, 1].view(-1)[x[0, 1].numel() // 2 + 1] = inf
    return x


def resizing(settings, factors=FACTORS):
    return lambda *images: [
        F.interpolate(x, scale_factor=factor, **settings) for x in images for factor in factors
    ]


@every_mode
def test_images(settings):
    check(resizing(settings), lambda: [spoilt(1, 3, 7, 9)], **BOUNDS)


@full_only
@every_mode
@pytest.mark.parametrize("shape", [(2, 5, 7, 9), (1, 3, 8, 150)])
@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
def test_images_for_each_kernel_of_eager(settings, shape, arrange):
    check(resizing(settings), lambda: [arrange(spoilt(*shape))], **BOUNDS)


@pytest.mark.parametrize(
    "modes", [("nearest",) * 2, ("nearest-exact",) * 2, ("linear", "trilinear")]
)
def test_lines_and_volumes(modes):
    def fn(line, *volumes):
        lines = resizing({"mode": modes[0]}, [2.1, 1.05])(line)
        return lines, resizing({"mode": modes[1]}, [(1.1, 2.1, 0.7)])(*volumes)

    def inputs():
        return spoilt(2, 3, 9), spoilt(1, 2, 3, 4, 5), channels_last(spoilt(2, 4, 3, 4, 5))

    check(fn, inputs, **BOUNDS)


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_dynamic_sizes(mode):
    fn = resizing({"mode": mode}, FACTORS[:1])
    with falling_back():
        fast = compiled(fn, dynamic=True)
        for shape in [(2, 3, 7, 9), (4, 3, 11, 25)]:
            assert_same_call(fn, fast, lambda shape=shape: [spoilt(*shape)], **BOUNDS)


@pytest.mark.parametrize("settings", SMOOTH.values(), ids=SMOOTH)
def test_bytes(settings):
    fn = resizing(settings, [(0.6, 2.1)])
    check(fn, lambda: [torch.randint(256, (1, 3, 11, 9), dtype=torch.uint8)])


@pytest.mark.parametrize(
    ("mode", "dynamic"), [*((mode, False) for mode in MODES), ("bicubic", True), ("exact", True)]
)
def test_gradients(mode, dynamic):
    fn = resizing(MODES[mode], FACTORS[: 1 if dynamic else 3])

    def gradient_of(function):
        def run(x):
            results = function(x.requires_grad_())
            return torch.autograd.grad(results, x, [torch.randn(y.shape) for y in results])

        return run

    with falling_back():
        fast = gradient_of(compiled(fn, dynamic=dynamic))
        assert_same_call(gradient_of(fn), fast, lambda: [torch.randn(1, 2, 7, 9)], **BOUNDS)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_grid_sample_reads_nothing_for_a_place_outside(mode):
    def fn(x, grid):
        settings = itertools.product(["zeros", "border", "reflection"], [False, True])
        return [F.grid_sample(x, grid, mode, padding, corners) for padding, corners in settings]

    check(fn, lambda: [spoilt(1, 3, 7, 9), 1.5 * torch.randn(1, 5, 6, 2)], **BOUNDS)


@pytest.mark.parametrize("corners", [False, True])
def test_a_volume_is_zero_at_a_place_that_is_not_finite(corners):
    def make():
        grid = 1.5 * torch.randn(1, 2, 3, 5, 3)
        grid[0, 0, 0, :, 1] = torch.tensor([nan, inf, -inf, 3e38, 20])
        return [torch.randn(1, 2, 3, 2, 4), grid]

    check(lambda x, grid: F.grid_sample(x, grid, align_corners=corners), make, **BOUNDS)


def test_a_volume_stays_channels_last():
    def fn(x):
        pads = (F.pad(x, [1] * 6, mode) for mode in ("reflect", "replicate"))
        return *pads, x.roll(1, 2), x.roll(1), F.channel_shuffle(x, 2)

    check(fn, lambda: [channels_last(torch.randn(2, 4, 3, 4, 5))])


def test_an_empty_batch():
    check(lambda x: F.interpolate(x, scale_factor=2) + 1, lambda: [torch.randn(0, 2, 3, 4)])
