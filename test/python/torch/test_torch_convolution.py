"""Convolutions, scans and frozen parameters."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn
from torch_support import check, compiled, falling_back

BOUNDS = {"rtol": 1e-4, "atol": 1e-4}


@pytest.mark.parametrize(
    ("image", "weight", "settings"),
    [
        ((2, 5, 37), (7, 5, 4), {"stride": 3, "padding": 2}),
        ((2, 32, 15, 18), (40, 32, 3, 3), {"padding": 1}),
        ((1, 3, 33, 30), (17, 3, 7, 7), {"stride": 2, "padding": 3}),
        ((2, 12, 9, 11), (18, 4, 3, 2), {"groups": 3, "dilation": (2, 1)}),
        ((2, 19, 9, 11), (38, 1, 5, 5), {"groups": 19, "padding": 2}),
        ((2, 1, 20, 33), (2, 1, 3, 3), {}),
        ((1, 9, 5, 6, 7), (4, 9, 2, 3, 1), {"padding": (1, 0, 2)}),
    ],
)
def test_convolution(image, weight, settings):
    convolve = {3: F.conv1d, 4: F.conv2d, 5: F.conv3d}[len(image)]

    def fn(x, w, bias):
        return convolve(x, w, bias, **settings).relu()

    check(fn, lambda: (randn(image), randn(weight), randn(weight[0])), **BOUNDS)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("image", "weight", "settings"),
    [
        ((2, 5, 37), (5, 7, 16), {"stride": 8, "padding": 4}),
        ((2, 12, 9, 11), (12, 20, 4, 4), {"stride": 2, "padding": 1}),
        ((2, 6, 9, 5), (6, 4, 3, 6), {"stride": 3, "padding": (4, 0), "output_padding": 2}),
        ((2, 6, 9, 5), (6, 2, 3, 2), {"stride": (1, 2), "dilation": (2, 1), "groups": 3}),
        ((1, 4, 3, 4, 5), (4, 3, 2, 2, 2), {"stride": 2}),
    ],
)
def test_transposed_convolution(image, weight, settings, dynamic):
    kind = {3: nn.ConvTranspose1d, 4: nn.ConvTranspose2d, 5: nn.ConvTranspose3d}[len(image)]
    layer = kind(weight[0], weight[1] * settings.get("groups", 1), weight[2:], **settings)
    layer.requires_grad_(False)
    check(lambda x: layer(x).relu(), lambda: [randn(image)], dynamic=dynamic, **BOUNDS)


def test_convolution_of_any_size_with_channels_last():
    def inputs():
        return randn(2, 9, 12, 8).permute(0, 3, 1, 2), randn(6, 8, 3, 3)

    check(lambda x, w: F.conv2d(x, w, stride=2, padding=1), inputs, dynamic=True, **BOUNDS)


def test_groups_with_weights_of_any_size():
    def inputs():
        return randn(2, 8, 9, 7), randn(6, 4, 3, 3)

    check(lambda x, w: F.conv2d(x, w, groups=2), inputs, dynamic=True, **BOUNDS)


def test_long_scans_are_as_exact_as_eager():
    def fn(x):
        return x.cumsum(1), (1 + x / 1000).cumprod(1), (x > 0).cumsum(0)

    check(fn, lambda: [randn(3, 100_003)], rtol=1e-6, atol=1e-6)


def small_network():
    layers = nn.Conv2d(32, 32, 3), nn.BatchNorm2d(32), nn.Flatten(), nn.Linear(32 * 14 * 15, 9)
    return nn.Sequential(*layers).eval()


def test_freezing_works_on_parameters_once(tmp_path):
    model, x = small_network(), randn(2, 32, 16, 17)
    with torch.no_grad(), falling_back():
        fast = compiled(model, options={"freeze": True, "save_graphs": tmp_path})
        for _ in range(2):
            torch.testing.assert_close(fast(x), model(x), **BOUNDS)
    (fused,) = tmp_path.glob("*/*-fused.mlir")
    assert "runs once" in fused.read_text()


def test_freezing_notices_other_parameters():
    first, second, x = small_network(), small_network(), randn(2, 32, 16, 17)
    with torch.no_grad(), falling_back():
        fast = compiled(lambda model, x: model(x), options={"freeze": True})
        for model in (first, second, first):
            torch.testing.assert_close(fast(model, x), model(x), **BOUNDS)
        first.load_state_dict(second.state_dict())
        torch.testing.assert_close(fast(first, x), second(x), **BOUNDS)


def test_freezing_notices_a_step_of_eager_training():
    model, x = small_network(), randn(2, 32, 16, 17)
    fast = compiled(model, options={"freeze": True})
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, fused=True)
    for _ in range(2):
        with torch.no_grad(), falling_back():
            torch.testing.assert_close(fast.eval()(x), model(x), **BOUNDS)
        model.train()(x).square().sum().backward()
        optimizer.step()
