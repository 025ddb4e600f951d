"""The steps of random ONNX graphs that have quantised ops, or types that are only stored."""

import ml_dtypes
import numpy as np
from onnx_graph_builder import (
    BOOL,
    CONTRIB,
    F16,
    F32,
    FLOAT4,
    FLOAT8,
    I8,
    I32,
    POWERS,
    SMALL_INTEGERS,
    STORAGE_TYPES,
    U8,
    code,
    flipped,
    need,
)
from onnx_graph_ops import any_axis, fits, indices, is_filled, partner, size, window

STEPS = []
I16, U16 = np.dtype(np.int16), np.dtype(np.uint16)
# The opset from which QuantizeLinear has each type.
SINCE = {I8: 10, U8: 10, I16: 21, U16: 21, FLOAT4: 23, POWERS: 24}
SINCE |= dict(zip(SMALL_INTEGERS, (21, 21, 25, 25), strict=True)) | dict.fromkeys(FLOAT8, 19)


def step(function):
    STEPS.append(function)
    return function


def is_moderate(x):
    return x.dtype == F32 and x.everywhere(lambda v: abs(v) < 1e6)


def is_integer(dtype):
    return dtype.kind in "iu" or dtype in SMALL_INTEGERS


def any_level_type(g):
    need(g.opset >= 10)
    return g.choice([t for t, since in SINCE.items() if since <= g.opset and t != POWERS])


def draw_levels(g, shape, dtype):
    """From the whole range of the type."""
    if not is_integer(dtype):
        return g.numbers.uniform(-6, 6, shape).astype(F32).astype(dtype)
    limits = ml_dtypes.iinfo(dtype)
    return g.numbers.integers(int(limits.min), int(limits.max) + 1, shape).astype(dtype)


def levels(g, dims, dtype):
    """A weight or an input."""
    if all(len(set(dim)) == 1 for dim in dims) and g.chance(0.8):
        shape = [dim[0] for dim in dims]
        need(np.prod(shape) < 40_000)
        return g.constant(draw_levels(g, shape, dtype), dtype)
    return g.input(dims, dtype, lambda _, shape: draw_levels(g, shape, dtype))


def scales(g, shape=(), around=0.03, dtype=F32):
    return g.constant(around * g.numbers.uniform(0.5, 2, shape), dtype)


def zero_points(g, shape, dtype):
    if not is_integer(dtype) or g.chance(0.3):
        return g.constant(np.zeros(shape, F32), dtype)
    return g.constant(draw_levels(g, shape, dtype), dtype)


def granularity(g, dims, axis=None):
    """The sizes of the scales of a tensor, and the attributes that go with them."""
    if g.opset < 13 or not dims or g.chance(0.3):
        return [], {}
    axis = g.randrange(-len(dims), len(dims)) if axis is None else axis
    if g.opset < 21 or g.chance():
        return [size(dims[axis])], {"axis": axis}
    shape, block = [size(dim) for dim in dims], g.choice([2, 3, 16, 32])
    shape[axis] = -(-shape[axis] // block)
    need(np.prod(shape) > 1)
    return shape, {"axis": axis, "block_size": block}


def dequantized(g, q, axis=None, around=0.03):
    shape, settings = granularity(g, q.dims, axis)
    zero = [zero_points(g, shape, q.dtype)] if g.chance(0.7) else []
    scale = scales(g, shape, around)
    return g.add("DequantizeLinear", q, scale, *zero, by_onnx=q.dtype in STORAGE_TYPES, **settings)


def round_trip(g, x, dtype):
    """Per tensor, as around each op of a statically quantised model."""
    need(is_moderate(x))
    scale, zero = scales(g), zero_points(g, (), dtype)
    return g.add("DequantizeLinear", g.add("QuantizeLinear", x, scale, zero), scale, zero)


def as_bytes(g, x, dtype=None):
    """Levels of 8 bits with the sizes of `x`, and their scale and zero point."""
    need(g.opset >= 10)
    dtype = dtype or (x.dtype if x.dtype in (I8, U8) else g.choice([U8, U8, I8]))
    scale, zero = scales(g), zero_points(g, (), dtype)
    if x.dtype != dtype:
        x = g.add("QuantizeLinear", x, scale, zero) if is_moderate(x) else levels(g, x.dims, dtype)
    return x, scale, zero


def moved(g, q):
    """Perhaps after an op that moves elements."""
    op = g.choice(["", "", "Transpose", "Flatten", "Identity"])
    need(op != "Flatten" or (q.rank > 0 and is_filled(q)))
    return g.add(op, q, by_onnx=True, moves=True) if op else q


def with_channels_last(g, x):
    return g.add("Transpose", x, perm=[0, *range(2, x.rank), 1], moves=True)


# Between floats and levels


@step
@step
def quantize(g, x):
    need(is_moderate(x))
    dtype = any_level_type(g)
    shape, settings = granularity(g, x.dims)
    by_onnx = dtype in STORAGE_TYPES
    need(is_filled(x) or not by_onnx)
    scale = scales(g, shape, g.choice([0.01, 0.5]))
    if g.opset >= 21 and g.chance(0.3):
        zero, settings["output_dtype"] = None, code(dtype)
    else:
        zero = zero_points(g, shape, dtype)
    if dtype in FLOAT8:
        settings["saturate"] = g.randint(0, 1)
    q = g.add("QuantizeLinear", x, scale, zero, by_onnx=by_onnx, **settings)
    if g.chance(0.8):
        dequantized(g, moved(g, q))


@step
def contrib_quantize(g, x):
    need(is_moderate(x))
    axis = any_axis(g, x)
    shape, settings = g.choice([([], {}), ([size(x.dims[axis])], {"axis": axis})])
    given = scales(g, shape), zero_points(g, shape, g.choice([I8, U8, I16, U16]))
    q = g.add("QuantizeLinear", x, *given, domain=CONTRIB, **settings)
    g.add("DequantizeLinear", q, *given, domain=CONTRIB, **settings)


@step
def cast_to_storage(g, x):
    need(x.dtype in (F32, I32, I8, U8, BOOL) and is_filled(x))
    dtype = g.choice(STORAGE_TYPES)
    need(g.opset >= SINCE[dtype])
    settings = {}
    if dtype in SMALL_INTEGERS:
        limits = ml_dtypes.iinfo(dtype)
        bounds = (g.constant(int(limit), F32) for limit in (limits.min, limits.max))
        need(x.everywhere(np.isfinite))
        x = g.add("Clip", x, *bounds) if x.is_float else x
    elif dtype == POWERS:
        need(x.everywhere(lambda v: (v > 1e-30) & (v < 1e30)))
        settings["round_mode"] = g.choice(["up", "down", "nearest"])
    elif dtype in FLOAT8:
        settings["saturate"] = g.randint(0, 1)
    q = g.add("Cast", x, to=code(dtype), by_onnx=True, moves=True, **settings)
    if g.chance(0.8):
        g.add("Cast", moved(g, q), to=code(F32), by_onnx=True, moves=True)


@step
def gather_from_table(g, _):
    dims = g.fixed(g.choice([5, 70, 129]), g.choice([7, 48, 64]))
    table = dequantized(g, levels(g, dims, any_level_type(g)))
    axis = g.choice([0, 0, 1])
    g.add("Gather", table, indices(g, [g.dim(0)], dims[axis]), axis=axis, moves=True)


@step
def gather_block_quantized(g, _):
    need(g.opset >= 21)
    rows, length, block = g.choice([3, 130]), g.choice([16, 40, 96]), g.choice([16, 32, 128])
    dtype = g.choice([U8, U8, *SMALL_INTEGERS[:2]])
    bits = g.choice([2, 4, 8]) if dtype == U8 else 4
    axes = (0, 1) if dtype == U8 else (g.randint(0, 1), g.randint(0, 1))
    each = 8 // bits if dtype == U8 else 1
    blocks = [rows, length]
    blocks[axes[1]] = -(-blocks[axes[1]] // block)
    table = g.constant(draw_levels(g, [rows, length // each], dtype), dtype)
    zeros = [zero_points(g, [blocks[0], -(-blocks[1] // each)], dtype)] if g.chance() else []
    places = indices(g, [g.dim(), g.dim()][g.randint(0, 1) :], g.fixed(rows, length)[axes[0]])
    g.add("GatherBlockQuantized", table, places, scales(g, blocks, dtype=g.choice([F32, F16])),
          *zeros, domain=CONTRIB, bits=bits, block_size=block, gather_axis=axes[0],
          quantize_axis=axes[1])  # fmt: skip


# Float products of levels


@step
@step
def dequantized_matmul(g, x):
    need(x.rank > 0 and g.opset >= 10 and is_moderate(x) and is_filled(x))
    if g.chance():
        x = round_trip(g, x, g.choice([U8, I8]))
    dtype = g.choice([I8, I8, any_level_type(g)])
    weights = dequantized(g, levels(g, [x.dims[-1], g.dim()], dtype), g.choice([None, 0, 1]), 0.003)
    y = g.add("MatMul", x, weights, floor=0)
    if g.chance():
        round_trip(g, g.add("Relu", y) if g.chance() else y, g.choice([U8, I8]))


def filters(g, x):
    """The sizes of a convolution's weights, and its attributes."""
    settings = window(g, x)
    need(fits(x, settings))
    channels = size(x.dims[1])
    groups = g.choice([n for n in (1, 1, 2, channels) if channels % n == 0])
    count = groups * g.choice([1, 2, 3, 17])
    return g.fixed(count, channels // groups, *settings["kernel_shape"]), settings | {
        "group": groups
    }


@step
@step
def dequantized_convolution(g, x):
    need(g.opset >= 10)
    dims, settings = filters(g, x)
    x = round_trip(g, x, g.choice([U8, I8]))
    weights = dequantized(g, levels(g, dims, g.choice([I8, I8, U8])), 0, 0.003)
    bias = [g.tensor(dims[:1], F32)] if g.chance() else []
    y = g.add("Conv", x, weights, *bias, floor=0, **settings)
    if g.chance():
        y = round_trip(g, g.add("Relu", y) if g.chance() else y, g.choice([U8, I8]))
        pooling = window(g, y)
        if fits(y, pooling) and g.chance():
            g.add("MaxPool", y, **pooling)


@step
def matmul_of_few_bits(g, x):
    need(x.rank > 0 and is_moderate(x) and is_filled(x))
    depth, columns = size(x.dims[-1]), g.choice([1, 5, 16, 35, 70])
    bits, block = g.choice([2, 4, 4, 8]), g.choice([16, 32, 128])
    blocks = -(-depth // block)
    weights = g.constant(draw_levels(g, [columns, blocks, block * bits // 8], U8), U8)
    zeros = [zero_points(g, [columns, -(-blocks * bits // 8)], U8)] if g.chance() else []
    scale = scales(g, [columns, blocks])
    # Levels and zero points may be summed apart, and then cancel.
    reach = max(float(abs(runs[0]).sum(-1).max()) for runs in x.calls) * 0.03 * 2**bits / 16
    g.add("MatMulNBits", x, weights, scale, *zeros, domain=CONTRIB, K=depth, N=columns, bits=bits,
          block_size=block, floor=reach)  # fmt: skip


# Integer products


def weights_for(g, dims, count):
    """Levels, with one scale and zero point, or `count` of each."""
    dtype, shape = g.choice([I8, I8, U8]), g.choice([[], [size(count)]])
    return levels(g, dims, dtype), scales(g, shape, 0.003), zero_points(g, shape, dtype)


def requantizing(g, dtype):
    """The result's scale and zero point, and the settings for a result of that type."""
    settings = {"unsigned": True}
    if dtype == I8:
        settings["reference"] = lambda run, *arrays: [flipped(run(arrays)[0])]
    return (scales(g, (), 0.1), zero_points(g, (), dtype)), settings


@step
def integer_matmul(g, x):
    need(x.rank > 0 and is_filled(x))
    a, columns = as_bytes(g, x), g.dim()
    if g.chance(0.3):
        b = as_bytes(g, levels(g, [*x.dims[:-2], x.dims[-1], columns], g.choice([I8, U8])))
    else:
        b = weights_for(g, [x.dims[-1], columns], columns)
    kind = g.choice(["MatMulInteger", "QLinearMatMul", "MatMulIntegerToFloat", "bare"])
    if kind == "bare":
        g.add("MatMulInteger", a[0], b[0], by_onnx=True)
    elif kind == "MatMulInteger":
        g.add(kind, a[0], b[0], a[2], b[2], unsigned=True)
    elif kind == "QLinearMatMul":
        result, settings = requantizing(g, a[0].dtype)
        g.add(kind, *a, *b, *result, **settings)
    else:
        bias = [g.tensor([columns], F32)] if g.chance() else []
        g.add(kind, a[0], b[0], a[1], b[1], a[2], b[2], *bias, domain=CONTRIB, unsigned=True,
              floor=8)  # fmt: skip


@step
@step
def dynamic_matmul(g, x):
    need(g.opset >= 11 and is_moderate(x))
    if x.rank == 0 or not is_filled(x):
        return g.add("DynamicQuantizeLinear", x, outputs=3)
    columns = g.dim()
    weights, scale, zero = weights_for(g, [x.dims[-1], columns], columns)
    g.add("DynamicQuantizeLinear", x, outputs=3)
    q, own_scale, own_zero = g.values[-3:]
    if g.chance(0.3):
        return g.add("DynamicQuantizeMatMul", x, weights, scale, zero, domain=CONTRIB,
                     unsigned=True)  # fmt: skip
    sums = g.add("MatMulInteger", q, weights, own_zero, zero, unsigned=True)
    return g.add("Mul", g.add("Cast", sums, to=code(F32)), g.add("Mul", own_scale, scale))


@step
def quantized_gemm(g, x):
    need(x.rank == 2 and is_filled(x))
    swaps = {"transA": g.randint(0, 1), "transB": g.randint(0, 1)}
    depth, columns = x.dims[1 - swaps["transA"]], g.dim()
    a = as_bytes(g, x)
    b = weights_for(g, [depth, columns][:: -1 if swaps["transB"] else 1], columns)
    bias = g.tensor([columns], I32) if g.chance() else None
    result, settings = requantizing(g, a[0].dtype) if g.chance() else ((), {"unsigned": True})
    g.add("QGemm", *a, *b, bias, *result, domain=CONTRIB, alpha=g.choice([1.0, 0.3]), **swaps,
          **settings)  # fmt: skip


@step
@step
def integer_convolution(g, x):
    dims, settings = filters(g, x)
    a, b = as_bytes(g, x), weights_for(g, dims, dims[0])
    if g.chance(0.3):
        return g.add("ConvInteger", a[0], b[0], a[2], b[2], unsigned=True, **settings)
    bias = [g.tensor(dims[:1], I32)] if g.chance() else []
    result, more = requantizing(g, a[0].dtype)
    if g.chance(0.3):
        a = with_channels_last(g, a[0]), *a[1:]
        settings |= {"domain": CONTRIB, "channels_last": 1}
    return g.add("QLinearConv", *a, *b, *result, *bias, **settings, **more)


# The other QLinear ops


def add_qlinear(g, op, inputs, shaken=None, **settings):
    """ONNX Runtime rounds these in its own ways, so trials with other scales find the near ties."""
    need(all(map(is_filled, inputs)))
    shaken = shaken or [v for v in inputs if v.is_float]
    g.add("QLinear" + op, *inputs, domain=CONTRIB, floor=0, shaken=shaken, **settings)


@step
@step
def qlinear(g, x):
    a = as_bytes(g, x)
    dtype = a[0].dtype
    result = scales(g), zero_points(g, (), dtype)
    op = g.choice(["Add", "Mul", "Sigmoid", "LeakyRelu", "Softmax", "Concat", "Where"])
    if op in ("Add", "Mul", "Where"):
        flags = [g.tensor(x.dims, BOOL)] if op == "Where" else []
        add_qlinear(g, op, [*flags, *a, *as_bytes(g, partner(g, x), dtype), *result])
    elif op == "Concat":
        add_qlinear(g, op, [*result, *a, *as_bytes(g, x, dtype)], axis=any_axis(g, x))
    elif op == "Softmax":
        # ONNX Runtime serves only the scale and the zero point that its quantiser writes.
        result = g.constant(1 / 256, F32), g.constant(np.iinfo(dtype).min, dtype)
        add_qlinear(g, op, [*a, *result], [a[1]], axis=any_axis(g, x), opset=g.choice([11, 13]))
    else:
        add_qlinear(g, op, [*a, *result], **({"alpha": 0.2} if op == "LeakyRelu" else {}))


@step
def qlinear_pool(g, x):
    op, settings = "AveragePool", window(g, x) | {"count_include_pad": g.randint(0, 1)}
    need(fits(x, settings) and "dilations" not in settings)
    if g.chance(0.3):
        op, settings = "GlobalAveragePool", {}
    q, *given = as_bytes(g, x)
    if g.chance(0.3):
        q, settings["channels_last"] = with_channels_last(g, q), 1
    add_qlinear(g, op, [q, *given, scales(g), zero_points(g, (), q.dtype)], **settings)
