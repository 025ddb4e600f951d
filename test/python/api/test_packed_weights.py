"""Weights that stay packed, in the forms that front ends write, against the interpreter."""

from collections.abc import Iterator
from dataclasses import dataclass

import fusec
import numpy as np
import onnx
import pytest

DEPTH, COLUMNS, BLOCK = 80, 37, 16


@dataclass(frozen=True)
class Form:
    """`weights` defines `%w`, [N, K], and `activations` `%a`, [m, K], from `graph`'s values."""

    weights: str
    activations: str = "%a = fuse.view %x (m, k) -> (m, k) : !x -> !x"
    bits: int = 8
    bytes_meet: bool = False
    element: str = "f32"


def graph(form: Form) -> str:
    def both(element: str) -> str:
        return f"tensor<{COLUMNS}x{DEPTH}x{element}>"

    def rows(length: int, element: str) -> str:
        return f"tensor<?x{length}x{element}, #fuse.sizes<m>>"

    def table(element: str) -> str:
        return f"tensor<{COLUMNS}x{DEPTH // BLOCK}x{element}>"

    block = f"(n, k) -> (n, k floordiv {BLOCK})"
    return f"""
        !x = {rows(DEPTH, "f32")}
        !xi8 = {rows(DEPTH, "i8")}
        !i8 = {both("i8")}
        !i32 = {both("i32")}
        !f32 = {both("f32")}
        !f16 = {both("f16")}
        !bf16 = {both("bf16")}
        !half = tensor<{COLUMNS}x{DEPTH // 2}xi8>
        func.func @main(%x: !x, %xq: !xi8, %q: !i8 {{fuse.frozen}},
                        %zeros: {table("i8")} {{fuse.frozen}},
                        %scales: {table("f32")} {{fuse.frozen}},
                        %narrow: {table("f16")} {{fuse.frozen}}) -> {rows(COLUMNS, form.element)} {{
          %z = fuse.view %zeros {block} : {table("i8")} -> !i8
          %s = fuse.view %scales {block} : {table("f32")} -> !f32
          %s16 = fuse.view %narrow {block} : {table("f16")} -> !f16
          %column = fuse.view %scales (n, k) -> (n, 0) : {table("f32")} -> !f32
          %half = fuse.view %q (n, k) -> (n, k) : !i8 -> !half
          %xs = fuse.view %x (m, k) -> (m, k floordiv 32) : !x -> !x
          %xz = fuse.view %xq (m, k) -> (m, 0) : !xi8 -> !xi8
          {form.weights}
          {form.activations}
          %y = fuse.contract "mk,nk->mn" %a, %w : {rows(DEPTH, form.element)}, !{form.element}
                 -> {rows(COLUMNS, form.element)}
          return %y : {rows(COLUMNS, form.element)}
        }}"""


SIGNED_NIBBLES = """
    %l = fuse.composite "unpack"(%half) {bits = 4} : (!half) -> !i8
    %f = arith.sitofp %l : !i8 to !f32
    %wide = arith.extf %s16 : !f16 to !f32
    %w = arith.mulf %wide, %f : !f32"""
FLOAT_DIFFERENCE = """
    %f = arith.sitofp %q : !i8 to !f32
    %zf = arith.sitofp %z : !i8 to !f32
    %d = arith.subf %f, %zf : !f32
    %w = arith.mulf %d, %s : !f32"""
FORMS = {
    "signed nibbles": Form(SIGNED_NIBBLES, bits=4),
    "float difference": Form(FLOAT_DIFFERENCE),
    "no scale": Form("%w = arith.uitofp %q : !i8 to !f32"),
    "scale for each column": Form("""
        %f = arith.sitofp %q : !i8 to !f32
        %w = arith.mulf %f, %column : !f32"""),
    "masked, with an offset": Form(
        """
        %mask = arith.constant dense<3> : !i8
        %l = arith.andi %q, %mask : !i8
        %f = arith.uitofp %l : !i8 to !f32
        %two = arith.constant dense<2.0> : !f32
        %d = arith.subf %f, %two : !f32
        %p = arith.mulf %d, %s : !f32
        %w = arith.addf %p, %column : !f32""",
        bits=2,
    ),
    "zero points wider than the levels": Form(
        """
        %l = fuse.composite "unpack"(%half) {bits = 4} : (!half) -> !i8
        %li = arith.extsi %l : !i8 to !i32
        %zi = arith.extsi %z : !i8 to !i32
        %d = arith.subi %li, %zi : !i32
        %f = arith.sitofp %d : !i32 to !f32
        %w = arith.mulf %f, %s : !f32""",
        bits=4,
    ),
    "difference that wraps": Form("""
        %d = arith.subi %q, %z : !i8
        %w = arith.sitofp %d : !i8 to !f32"""),
    "rounded to bf16": Form(
        """
        %f = arith.uitofp %q : !i8 to !bf16
        %zf = arith.sitofp %z : !i8 to !bf16
        %d = arith.subf %f, %zf : !bf16
        %sb = arith.truncf %s : !f32 to !bf16
        %w = arith.mulf %d, %sb : !bf16""",
        "%a = arith.truncf %x : !x to tensor<?x80xbf16, #fuse.sizes<m>>",
        element="bf16",
    ),
    "bytes with a scale": Form(
        SIGNED_NIBBLES,
        """
        %xf = arith.sitofp %xq : !xi8 to !x
        %a = arith.mulf %xf, %xs : !x""",
        bits=4,
        bytes_meet=True,
    ),
    "unsigned bytes with a zero point": Form(
        FLOAT_DIFFERENCE,
        """
        %xf = arith.uitofp %xq : !xi8 to !x
        %xzf = arith.uitofp %xz : !xi8 to !x
        %xd = arith.subf %xf, %xzf : !x
        %a = arith.mulf %xd, %xs : !x""",
        bytes_meet=True,
    ),
    "bare unsigned bytes": Form(
        """
        %f = arith.sitofp %q : !i8 to !f32
        %w = arith.mulf %f, %s : !f32""",
        "%a = arith.uitofp %xq : !xi8 to !x",
        bytes_meet=True,
    ),
}


def inputs(*counts: int) -> Iterator[list[np.ndarray]]:
    random = np.random.default_rng(0)
    table = (COLUMNS, DEPTH // BLOCK)
    weights = [random.integers(-128, 128, shape, np.int8) for shape in ((COLUMNS, DEPTH), table)]
    weights += [random.normal(size=table).astype(dtype) for dtype in (np.float32, np.float16)]
    for rows in counts:
        x = random.standard_normal((rows, DEPTH), np.float32)
        yield [x, random.integers(-128, 128, x.shape, np.int8), *weights]


@pytest.mark.parametrize("name", FORMS)
def test_form_stays_packed(name):
    form = FORMS[name]
    program = fusec.compile(graph(form))
    fused = program.text("fused")
    assert f'cpu_packed_matmul<micro = "{"bytes" if form.bytes_meet else "f32"}"' in fused
    assert f"x{96 * form.bits // 32}x" in fused.split('"pack_0"')[1].splitlines()[0]
    for given in inputs(1, 7, 31):
        assert program.verify(*given)["passed"]


@pytest.mark.parametrize("cpu", ["x86-64", "x86-64-v3", "x86-64-v4"])
@pytest.mark.parametrize("name", ["signed nibbles", "unsigned bytes with a zero point"])
def test_other_cpus(name, cpu):
    program = fusec.compile(graph(FORMS[name]), cpu=cpu)
    for given in inputs(1, 29):
        assert program.verify(*given)["passed"]


@pytest.mark.parametrize("name", ["signed nibbles", "bytes with a scale"])
def test_threads_change_no_bit(name):
    programs = [fusec.compile(graph(FORMS[name]), threads=threads) for threads in (1, 3)]
    for given in inputs(400, 1100):
        np.testing.assert_array_equal(*(program(*given) for program in programs))
        assert programs[1].verify(*given)["passed"]


@pytest.mark.parametrize("options", [{"target": "cuda-sim"}, {"fuse": False}, {"cpu": "x86-64"}])
def test_saved_kernels_run_under_any_schedule(options):
    saved = fusec.compile(graph(FORMS["bytes with a scale"])).text("fused")
    [given] = inputs(5)
    assert fusec.compile(saved, **options).verify(*given)["passed"]


def test_sums_of_extreme_bytes_are_exact():
    [[x, xq, q, *tables]] = inputs(29)
    xq[:], q[:] = -1, np.where(np.arange(COLUMNS) % 2, 127, -128)[:, None]
    tables[1][:] = 1
    program = fusec.compile(graph(FORMS["bare unsigned bytes"]))
    for rows in 1, 29:
        [y] = program(x[:rows], xq[:rows], q, *tables)
        np.testing.assert_array_equal(y, [255 * q.sum(1)] * rows)


@pytest.mark.parametrize(
    ("element", "sizes", "attributes", "scales", "product"),
    [
        ("int4", (64, 37), "axis = 0, block_size = 32", (2, 37), "MatMul(x, w)"),
        ("uint4", (38, 64), "axis = 1, block_size = 16", (38, 4), "Gemm<transB = 1>(x, w)"),
        ("uint2", (64, 40), "axis = 1", (40,), "MatMul(x, w)"),
        ("int8", (64, 130), "axis = 1", (), "MatMul(x, w)"),
        ("uint8", (3, 64, 20), "axis = 1, block_size = 8", (3, 8, 20), "MatMul(x, w)"),
    ],
)
def test_dequantize_linear_stays_packed(element, sizes, attributes, scales, product):
    batch = "".join(f"{size}, " for size in sizes[:-2])
    model = onnx.parser.parse_model(f"""
        <ir_version: 13, opset_import: ["": 25]> graph (float[{batch}m, 64] x) => (float[] y) {{
            w = DequantizeLinear<{attributes}>(levels, scales, zeros)
            y = {product} }}""")
    random = np.random.default_rng(0)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, element.upper()))
    levels, zeros = (random.integers(256, size=size).astype(dtype) for size in (sizes, scales))
    weights = {"levels": levels, "zeros": zeros, "scales": np.float32(random.normal(size=scales))}
    for name, value in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    program = fusec.compile(model.SerializeToString())
    fused = program.text("fused")
    assert "cpu_packed_matmul" in fused
    assert f"x{2 * int(element[-1])}x" in fused.split('"pack_0"')[1].splitlines()[0].split("->")[-1]
    for rows in 1, 15:
        x = random.standard_normal((*sizes[:-2], rows, 64), np.float32)
        assert program.verify(x)["passed"]
