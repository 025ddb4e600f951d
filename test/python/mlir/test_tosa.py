"""TOSA ops that upstream's lowering alone gets wrong."""

import fusec
import numpy as np
import pytest

NAMES = {"u": "ui", "i": "i", "f": "f"}
PIXELS = np.uint8([[0, 127, 128, 255]])
OTHERS = np.uint8([[200, 128, 127, 1]])


def type_of(array):
    kind = array.dtype.kind
    element = "i1" if kind == "b" else f"{NAMES[kind]}{8 * array.itemsize}"
    return f"tensor<{'x'.join(map(str, array.shape))}x{element}>"


def check(op, inputs, wanted, attributes="", constants=()):
    """The constants follow the inputs: a list is a shape, and an array a tensor."""
    names = [f"%x{i}" for i in range(len(inputs))]
    types = list(map(type_of, inputs))
    arguments = ", ".join(map("{}: {}".format, names, types))
    lines = ""
    for value in constants:
        names.append(f"%x{len(names)}")
        if isinstance(value, list):
            maker, kind = "const_shape", f"tensor<{len(value)}xindex>"
            types.append(f"!tosa.shape<{len(value)}>")
        else:
            maker, kind, value = "const", type_of(value), value.tolist()
            types.append(kind)
        lines += f'{names[-1]} = "tosa.{maker}"() {{values = dense<{value}> : {kind}}}'
        lines += f" : () -> {types[-1]}\n"
    text = f"""func.func @main({arguments}) -> {type_of(wanted)} {{
      {lines}
      %y = tosa.{op} {", ".join(names)} {attributes} : ({", ".join(types)}) -> {type_of(wanted)}
      return %y : {type_of(wanted)}
    }}"""
    np.testing.assert_array_equal(fusec.compile(text)(*inputs)[0], wanted, strict=True)


@pytest.mark.parametrize("source", [np.uint8, np.uint16, np.uint32])
@pytest.mark.parametrize("to", [bool, np.int8, np.uint16, np.int32, np.int64, np.float32])
def test_a_cast_from_unsigned(source, to):
    top = np.iinfo(source).max
    x = source([0, top // 2, top // 2 + 1, top])
    check("cast", [x], x.astype(to))


def test_a_cast_to_unsigned_saturates():
    check("cast", [np.float32([-3, 126.5, 200.2, 300])], np.uint8([0, 126, 200, 255]))


@pytest.mark.parametrize("op", ["maximum", "minimum", "greater", "greater_equal"])
def test_unsigned_order(op):
    check(op, [PIXELS, OTHERS], getattr(np, op)(PIXELS, OTHERS))


def test_unsigned_extremes():
    axis = "{axis = 1 : i32}"
    check("reduce_max", [PIXELS], np.uint8([[255]]), axis)
    check("reduce_min", [OTHERS], np.uint8([[1]]), axis)
    check("argmax", [PIXELS], np.int32([3]), axis)
    check("abs", [PIXELS], PIXELS)
    check("clamp", [PIXELS], PIXELS.clip(5, 200), "{min_val = 5 : ui8, max_val = 200 : ui8}")
    window = "{kernel = array<i64: 2, 2>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>}"
    check("max_pool2d", [PIXELS.reshape(1, 2, 2, 1)], np.uint8([[[[255]]]]), window)


def test_unsigned_arithmetic():
    check("add", [PIXELS, OTHERS], PIXELS + OTHERS)
    check("equal", [PIXELS, PIXELS], PIXELS == PIXELS)
    check("select", [PIXELS > 127, PIXELS, OTHERS], np.where(PIXELS > 127, PIXELS, OTHERS))
    check("bitwise_xor", [PIXELS, OTHERS], PIXELS ^ OTHERS)
    check("logical_right_shift", [PIXELS, OTHERS % 8], PIXELS >> OTHERS % 8)
    check("arithmetic_right_shift", [PIXELS, OTHERS % 8], PIXELS >> OTHERS % 8, "{round = false}")
    check("mul", [PIXELS, OTHERS, np.int8([0])], np.int32(PIXELS) * OTHERS)


def test_unsigned_layout_and_sums():
    axis = "{axis = 1 : i32}"
    check("concat", [PIXELS, OTHERS], np.hstack([PIXELS, OTHERS]), axis)
    check("slice", [PIXELS], PIXELS[:, 2:], constants=[[0, 2], [1, 2]])
    check("pad", [PIXELS], np.pad(PIXELS, 1), constants=[[1, 1, 1, 1], np.uint8([0])])
    check("tile", [PIXELS], np.tile(PIXELS, 2), constants=[[1, 2]])
    check("reshape", [PIXELS], PIXELS.reshape(2, 2), constants=[[2, 2]])
    check("reverse", [PIXELS], PIXELS[:, ::-1], axis)
    check("transpose", [PIXELS], PIXELS.T, "{perms = array<i32: 1, 0>}")
    check("bitwise_not", [PIXELS], ~PIXELS)
    check("reduce_sum", [PIXELS], PIXELS.sum(1, np.uint8, keepdims=True), axis)


def test_an_unsigned_matmul_is_refused():
    zero = np.uint8([0])
    with pytest.raises(fusec.Error, match=r"tosa\.matmul"):
        check("matmul", [PIXELS[None], PIXELS.T[None], zero, zero], np.int32([[[0]]]))


@pytest.mark.parametrize("mode", ["PROPAGATE", "IGNORE"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_extremes_start_from_an_infinity(dtype, mode):
    lowest = np.finfo(dtype).min
    x = dtype([[-np.inf, -np.inf], [-np.inf, lowest]])
    axis = f"{{axis = 1 : i32, nan_mode = {mode}}}"
    check("reduce_max", [x], dtype([[-np.inf], [lowest]]), axis)
    check("reduce_min", [-x], dtype([[np.inf], [-lowest]]), axis)
    check("argmax", [x], np.int32([0, 1]), axis)
    window = "kernel = array<i64: 1, 3>, pad = array<i64: 0, 0, 1, 0>, stride = array<i64: 1, 1>"
    wanted = dtype([-np.inf, lowest]).reshape(1, 2, 1, 1)
    check("max_pool2d", [x.reshape(1, 2, 2, 1)], wanted, f"{{{window}, nan_mode = {mode}}}")


def row(*values):
    return np.float32(values).reshape(1, 1, -1, 1)


def test_a_bilinear_resize_skips_pixels_of_weight_zero():
    x = np.concatenate([row(1, np.inf, 3, 5)] * 2, 1)
    wanted = np.concatenate([row(1, np.inf, np.inf, np.inf, 3, 4, 5)] * 3, 1)
    check("resize", [x], wanted, "{mode = BILINEAR}", [[2, 1, 2, 1], [0, 0], [0, 0]])


def test_a_transposed_convolution_keeps_an_infinity_in_its_window():
    settings = "{acc_type = f32, out_pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 2>}"
    wanted = row(1, 2, np.inf, np.inf, np.inf, 4, 6)
    inputs = [row(1, np.inf, 2), row(1, 2, 3)]
    check("transpose_conv2d", inputs, wanted, settings, [np.float32([0])] * 3)
