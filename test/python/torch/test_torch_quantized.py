"""Quantised ops, and the layers that torchao makes of them."""

import math
import os
import re
import subprocess
import sys

import fusec
import pytest
import torch
from suite import FULL
from torch import nn, randint, randn
from torch_support import check, compiled, falling_back
from torchao import quantization as ao
from torchao.prototype.quantization.int4.inference_workflow import PrototypeInt4WeightOnlyConfig
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

aten = torch.ops.aten
quantized = torch.ops.quantized_decomposed
EXACT = {"rtol": 0, "atol": 0}
FLOATS = [torch.float32, torch.bfloat16, torch.float16]


def levels(*shape, dtype=torch.int8):
    limits = torch.iinfo(dtype)
    return randint(limits.min, limits.max + 1, shape, dtype=dtype)


def scales(*shape, dtype=torch.float32):
    return (torch.rand(shape) / 50 + 0.01).to(dtype)


def assert_near(got, want, share):
    """The difference is at most this share of the greatest value."""
    torch.testing.assert_close(got, want, rtol=0, atol=share * want.abs().max().item())


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8])
@pytest.mark.parametrize("dynamic", [False, True])
def test_int_mm_is_exact(dtype, dynamic):
    x, w = levels(19, 131, dtype=dtype), levels(70, 131).t()
    with falling_back():
        got = compiled(torch._int_mm, dynamic=dynamic)(x, w)
    # Without VNNI, eager's own sums may saturate.
    torch.testing.assert_close(got, x.int() @ w.int())


@pytest.mark.parametrize("dtype", FLOATS)
def test_int8_weights(dtype):
    x, w, s = randn(5, 64).to(dtype), levels(36, 64), scales(36, dtype=dtype)
    with falling_back():
        got = compiled(lambda *operands: aten._weight_int8pack_mm(*operands))(x, w, s)
    assert_near(got, aten._weight_int8pack_mm(x, w, s), max(1e-5, torch.finfo(dtype).eps))


def check_int4(dtype, columns, depth, group):
    x = randn(5, depth).to(dtype)
    packed = aten._convert_weight_to_int4pack_for_cpu(randint(16, (columns, depth)).int(), 1)
    operands = (x, packed, group, scales(depth // group, columns, 2, dtype=dtype))
    with falling_back():
        got = compiled(lambda *given: aten._weight_int4pack_mm_for_cpu(*given))(*operands)
    want = aten._weight_int4pack_mm_for_cpu(*operands)
    assert_near(got, want, max(1e-5, torch.finfo(dtype).eps))


@pytest.mark.parametrize(
    "case",
    [
        (torch.float32, 128, 128, 32),
        (torch.float32, 16, 192, 64),
        (torch.bfloat16, 112, 256, 128),
        (torch.float16, 80, 256, 256),
    ],
)
def test_int4_weights(case):
    check_int4(*case)


@pytest.mark.parametrize("capability", ["avx2", "default"] if FULL else ["default"])
def test_int4_weights_as_other_cpus_pack_them(capability):
    code = "from test_torch_quantized import *; check_int4(torch.float32, 112, 64, 32)"
    settings = {"ATEN_CPU_CAPABILITY": capability, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", code], env=os.environ | settings, check=True)


def test_int4_group_that_eager_refuses():
    operands = (randn(2, 64), levels(16, 32, dtype=torch.uint8), 16, scales(4, 16, 2))
    with falling_back(), pytest.raises(RuntimeError, match="qGroupSize"):
        compiled(lambda *given: aten._weight_int4pack_mm_for_cpu(*given))(*operands)


RANGES = [(-128, 127, torch.int8), (0, 255, torch.uint8), (-8, 7, torch.int8)]


@pytest.mark.parametrize("limits", RANGES)
def test_quantize(limits):
    def each_way(x, scale, point, per_row, row_points, per_group, group_points):
        per_token = per_row.float()[:, None], row_points[:, None]
        return [
            quantized.quantize_per_tensor(x, 0.02, 3, *limits),
            quantized.quantize_per_tensor(x.bfloat16(), 0.125, 0, *limits),
            quantized.quantize_per_tensor.tensor(x, scale, point, *limits),
            quantized.quantize_per_channel(x, per_row, row_points, 0, *limits),
            quantized.quantize_per_token(x, *per_token, *limits),
            quantized.quantize_per_channel_group(x, per_group, group_points, *limits, 16),
        ]

    def inputs():
        per_tensor = scales(1, dtype=torch.float64), randint(7, (1,))
        per_row = scales(9, dtype=torch.float64), randint(7, (9,))
        return 2 * randn(9, 64), *per_tensor, *per_row, scales(9, 4), randint(7, (9, 4))

    check(each_way, inputs, **EXACT)


@pytest.mark.parametrize("limits", RANGES[:2])
@pytest.mark.parametrize("dynamic", [False, True])
def test_dequantize(limits, dynamic):
    def each_way(x, scale, point, per_row, row_points, per_group, group_points):
        per_token = per_row[:, None], row_points[:, None]
        groups = x.view(-1, 64), per_group, group_points
        return [
            quantized.dequantize_per_tensor(x, 0.02, 3, *limits),
            quantized.dequantize_per_tensor(x, 0.02, 0, *limits, out_dtype=torch.bfloat16),
            quantized.dequantize_per_tensor.tensor(x, scale, point, *limits),
            quantized.dequantize_per_channel(x, per_row, row_points, 0, *limits),
            quantized.dequantize_per_channel(x.t(), per_row, None, 1, *limits),
            quantized.dequantize_per_token(x, *per_token, *limits, torch.float32),
            quantized.dequantize_per_channel_group(*groups, *limits, 16, torch.float32),
        ]

    def inputs():
        per_tensor = scales(1, dtype=torch.float64), randint(7, (1,))
        per_row = scales(9, dtype=torch.float64), randint(7, (9,))
        x = levels(9, 64, dtype=limits[2])
        return x, *per_tensor, *per_row, scales(9, 4), randint(7, (9, 4)).float()

    check(each_way, inputs, dynamic=dynamic)


def test_a_zero_point_beyond_its_type_gives_no_wrong_number():
    def convert(x, scale, points):
        return quantized.dequantize_per_channel(x, scale, points, 0, *RANGES[0])

    with falling_back(), pytest.raises(fusec.Error, match="a zero point lies outside the range"):
        compiled(convert)(levels(2, 8), scales(2), torch.tensor([0, 300]))


@pytest.mark.parametrize("limits", RANGES[:2])
def test_choosing_scales(limits):
    def each_way(x):
        settings = (*limits[:2], 1e-6, limits[2])
        return [
            quantized.choose_qparams.tensor(x, *settings),
            quantized.choose_qparams.tensor(x * 0, *settings),
            quantized.choose_qparams_symmetric.tensor(x, *settings),
            quantized.choose_qparams_per_token(x, torch.int8),
            quantized.choose_qparams_per_token_asymmetric(x, torch.int8),
        ]

    check(each_way, lambda: [randn(9, 64) + 0.5], **EXACT)


def matmuls_of(call):
    return [kernel for kernel in call.program.explain()["kernels"] if kernel["kind"] == "matmul"]


def element_count(operand):
    return math.prod(map(int, re.findall(r"\d+", operand["type"].partition("[")[2])))


GROUPS = ao.PerGroup(32)
CONFIGS = {
    "int8 weights": ao.Int8WeightOnlyConfig(),
    "int8 dynamic": ao.Int8DynamicActivationInt8WeightConfig(),
    "int4 weights": PrototypeInt4WeightOnlyConfig(group_size=32),
    "intx weights": ao.IntxWeightOnlyConfig(weight_dtype=torch.int4, granularity=GROUPS),
    "intx dynamic": ao.Int8DynamicActivationIntxWeightConfig(torch.int4, GROUPS),
}


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize(
    ("dtype", "freeze"), [(torch.float32, False), (torch.float32, True), (torch.bfloat16, True)]
)
def test_torchao(name, dtype, freeze):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(128, 80), nn.ReLU()).to(dtype)
    ao.quantize_(model, CONFIGS[name])
    x = randn(2, 3, 128).to(dtype)
    with falling_back(), torch.no_grad(), fusec.record() as calls:
        got = compiled(model, options={"freeze": freeze})(x)
        assert_near(got, model(x), max(1e-5, 2 * torch.finfo(dtype).eps))
    [call] = calls
    if freeze:
        [matmul] = matmuls_of(call)
        # The weights are never stored as floats, and they are the largest operand.
        assert max(matmul["operands"], key=element_count)["type"].startswith(("i8", "i32"))
        assert matmul["variants"][0].startswith("tiled" if name == "int8 dynamic" else "packed")


def test_the_export_flow_of_torchao():
    torch.manual_seed(0)
    x = randn(2, 8, 6, 6)
    layers = nn.Conv2d(8, 16, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(576, 20)
    quantizer = x86.X86InductorQuantizer()
    quantizer.set_global(x86.get_default_x86_inductor_quantization_config())
    observed = prepare_pt2e(torch.export.export(nn.Sequential(*layers), (x,)).module(), quantizer)
    observed(x)
    model = convert_pt2e(observed)
    with falling_back(), torch.no_grad(), fusec.record() as calls:
        # Eager sums floats, so a level here and there may differ by one.
        assert_near(compiled(model, options={"freeze": True})(x), model(x), 5e-3)
    [call] = calls
    contractions = re.findall(r"fuse\.contract .*", call.program.text("fused"))
    assert [line.endswith("xi32>") for line in contractions] == [True, True]
