"""Pack, Unpack and DequantizePacked, against ONNX's reference."""

import fusec
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_support import assert_same, parse
from suite import full_only

pytestmark = pytest.mark.skipif(not onnx.defs.has("Pack"), reason="this onnx is too old")
RANDOM = np.random.default_rng(0)
# The elements and the bytes of a block.
FORMATS = {
    "q1_0": (128, 18), "q2_0": (64, 18), "q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22),
    "q5_1": (32, 24), "q8_0": (32, 34), "q8_1": (32, 36), "q2_k": (256, 84), "q3_k": (256, 110),
    "q4_k": (256, 144), "q5_k": (256, 176), "q6_k": (256, 210), "q8_k": (256, 292),
    "iq4_nl": (32, 18), "iq4_xs": (256, 136), "tq1_0": (256, 54), "tq2_0": (256, 66),
    "mxfp4": (32, 17), "nvfp4": (64, 36),
}  # fmt: skip


@pytest.mark.parametrize(
    ("radix", "group", "word", "axis", "target"),
    [
        pytest.param(2, 1, 12, 1, "cpu", marks=full_only),
        (8, 1, 2, 1, "cuda-sim"),
        (32, 1, 12, 0, "cpu"),
        (256, 1, 2, 1, "cpu"),
        (3, 5, 2, 1, "cpu"),
        (5, 3, 12, 0, "cuda-sim"),
        pytest.param(256, 4, 12, 1, "cpu", marks=full_only),
        (234, 8, 2, 1, "cpu"),
        pytest.param(3, 39, 12, 1, "cpu", marks=full_only),
    ],
)
def test_pack_and_unpack(radix, group, word, axis, target):
    codes = (
        f"bits = {radix.bit_length() - 1}"
        if group == 1
        else f"radix = {radix}, group_size = {group}"
    )
    text = f"""(uint8[m, n] x) => (uint8[] words, uint8[] back) <int64 axis = {{{axis}}}> {{
        words = Pack<{codes}, axis = {axis}, output_type = {word}>(x)
        sizes = Shape(x) count = Gather(sizes, axis)
        back = Unpack<{codes}, axis = {axis}>(words, count) }}"""
    model = parse(text, 29)
    program = fusec.compile(model, target)
    for sizes in (37, 101), (1, 1), (0, 0):
        x = RANDOM.integers(0, radix, sizes, np.uint8)
        assert_same(program(x), [ReferenceEvaluator(model).run(None, {"x": x})[0], x])


@pytest.mark.parametrize(
    ("name", "target"), [*((name, "cpu") for name in FORMATS), ("q5_k", "cuda-sim")]
)
def test_gguf_formats_give_the_very_values(name, target):
    elements, size = FORMATS[name]
    text = f"""(uint8[n] x) => (float[] y) {{
        y = DequantizePacked<format = "gguf:{name}", shape = [20, {10 * elements}]>(x) }}"""
    model = parse(text, 29)
    x = RANDOM.integers(0, 256, 200 * size, np.uint8)
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(model).run(None, {"x": x})
        assert_same(fusec.compile(model, target)(x), expected)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Pack(x)", "either bits, or both"),
        ("Pack<bits = 9>(x)", "from 1 to 8"),
        ("Pack<radix = 2, group_size = 63>(x)", r"exceeds 2\^63"),
        ("Pack<bits = 2, output_type = 4>(x)", "must be u8 or u32"),
        ("Unpack<bits = 3>(x, count)", "5 codes do not fill its 18 words"),
        ('DequantizePacked<format = "gguf:q4_0", shape = [64]>(x)', r"where \[36\] are needed"),
        ('DequantizePacked<format = "gguf:q4_0", shape = [2, 16]>(x)', "multiple of 32"),
        ('DequantizePacked<format = "gguf:iq1_s", shape = [256]>(x)', "'gguf:iq1_s' is not supp"),
    ],
)
def test_bad_nodes(node, message):
    text = f"(uint8[18] x) => (float[] y) <int64 count = {{5}}> {{ y = {node} }}"
    with pytest.raises(fusec.Error, match=message):
        fusec.compile(parse(text, 29))
