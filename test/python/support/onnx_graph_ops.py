"""The steps of which random ONNX graphs are made. Each takes the graph and a value to go on from.

A step keeps to what ONNX defines. Where ONNX Runtime departs from that, it says so.
"""

import numpy as np
from onnx import helper
from onnx_graph_builder import BF16, BOOL, F16, F32, F64, I32, I64, Value, code, held, need

STEPS = []
INTEGERS = [I32, I64, *map(np.dtype, ("i1", "u1", "i2", "u2", "u4", "u8"))]
# Exponentials may flush their subnormal results.
UNDERFLOW = 1e-32


def step(weight=1):
    def register(function):
        STEPS.extend([function] * weight)
        return function

    return register


def is_finite(x):
    return x.everywhere(np.isfinite)


def has_no_nan(x):
    return x.everywhere(lambda a: ~np.isnan(a))


def has_no_zero(x):
    """The sign of a computed zero is often open, and a quotient would show it."""
    return x.everywhere(lambda a: a != 0)


def has_squares(x):
    """ONNX Runtime lets squares overflow and vanish."""
    return x.everywhere(lambda a: ~np.isfinite(a) | (a == 0) | ((abs(a) > 1e-15) & (abs(a) < 1e15)))


def is_filled(x):
    return all(min(dim) > 0 for dim in x.dims)


def size(dim):
    need(len(set(dim)) == 1)
    return dim[0]


def any_axis(g, x):
    need(x.rank > 0)
    return g.randrange(-x.rank if g.opset > 10 else 0, x.rank)


def some_axes(g, x):
    need(x.rank > 0)
    axes = g.sample(range(x.rank), g.randint(1, x.rank))
    return [axis - x.rank * (g.opset > 10 and g.chance(0.3)) for axis in axes]


def with_list(g, op, x, name, numbers, since, **settings):
    """For a list that is an attribute before opset `since`, and an input from then on."""
    if g.opset >= since:
        return g.add(op, x, g.constant(numbers), **settings)
    return g.add(op, x, **{name: numbers}, **settings)


def partner(g, x, dtype=None):
    """A value that broadcasts to `x`."""
    dims = x.dims
    if g.chance():
        dims = [dim if g.chance(0.7) else g.fixed(1)[0] for dim in dims[g.randint(0, x.rank) :]]
    return g.tensor(dims, dtype or x.dtype)


def indices(g, dims, limit, dtype=None, negative=True):
    need(min(limit) > 0)
    reach = int(negative and g.opset > 10)

    def make(call, shape):
        return g.numbers.integers(-limit[call] * reach, limit[call], shape)

    dtype = dtype or g.choice([I32, I64])
    if all(len(set(dim)) == 1 for dim in dims) and g.chance():
        return g.constant(make(limit.index(min(limit)), [dim[0] for dim in dims]), dtype)
    return g.input(dims, dtype, make)


def spreading_nan(sign=1):
    """ONNX Runtime's extremes keep or drop a NaN by its place. Ours keep it."""

    def reference(run, x, *rest):
        if x.dtype.kind != "f":
            return run([x, *rest])
        (marks,) = run([np.asarray(np.isnan(x) * sign, x.dtype), *rest])
        (y,) = run([np.where(np.isnan(x), 0, x), *rest])
        return [np.where(marks == sign, np.nan, y)]

    return reference


# Element by element

EXACT = "Abs Neg Relu Sqrt IsNaN Not BitwiseNot"
JUMPING = "Ceil Floor Round Sign"
ELEMENTARY = "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Log Sin Sinh Softsign Tan"
# These approximate, or cancel, to an absolute error.
SATURATING = "Celu Elu Erf Gelu HardSigmoid HardSwish Mish Selu Sigmoid Softplus Swish Tanh"


@step(4)
def exact_function(g, x):
    op = g.choice([*EXACT.split(), *JUMPING.split()])
    g.add(op, x, jumps=op in JUMPING)


@step(3)
def elementary_function(g, x):
    op = g.choice([*ELEMENTARY.split(), "Exp", "Exp", "Reciprocal"])
    need(op != "Reciprocal" or has_no_zero(x))
    g.add(op, x, floor=UNDERFLOW if op == "Exp" else 0)


@step(4)
def activation(g, x):
    op = g.choice([*SATURATING.split(), "LeakyRelu", "ThresholdedRelu", "Shrink"])
    settings = {}
    if op in ("Celu", "Elu", "HardSigmoid", "LeakyRelu", "Selu", "ThresholdedRelu") and g.chance():
        settings["alpha"] = g.choice([0.25, 0.7, 2.0])
    # ONNX Runtime has their constants, or all of Shrink, in f32.
    need(x.dtype != F64 or op not in ("Gelu", "HardSwish", "Shrink"))
    if op == "Gelu":
        settings["approximate"] = g.choice(["none", "tanh"])
    if op == "Shrink":
        need(x.is_float or x.everywhere(lambda v: abs(v * 1.0) < 2**24))
        settings = {"bias": 1.0, "lambd": 1.5}
    g.add(op, x, floor=1, **settings)


@step()
def is_infinite(g, x):
    need(x.is_float)
    flags = {"detect_negative": g.randint(0, 1), "detect_positive": g.randint(0, 1)}
    g.add("IsInf", x, reference=lambda run, a: run([a.astype(x.dtype).astype(a.dtype)]), **flags)


@step(8)
def arithmetic(g, x):
    op = g.choice(["Add", "Add", "Sub", "Mul", "Mul", "Div", "Max", "Min", "PRelu"])
    a, b = (x, partner(g, x))[:: 1 if op == "PRelu" else g.choice([1, -1])]
    need(op != "Div" or (has_no_zero(b) and (b.is_float or b.everywhere(lambda v: v != -1))))
    g.add(op, a, b)


@step()
def variadic(g, x):
    op = g.choice(["Sum", "Mean", "Max", "Min"])
    others = [partner(g, x) for _ in range(g.randint(0, 2))]
    g.add(op, x, *others, floor=0 if op in ("Sum", "Mean") else None)


@step(2)
def logic(g, x):
    ops = ["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"]
    if not x.is_float:
        ops += (
            ["And", "Or", "Xor"] if x.dtype == BOOL else ["BitwiseAnd", "BitwiseOr", "BitwiseXor"]
        )
    flags = g.add(g.choice(ops), x, partner(g, x))
    if flags.dtype == BOOL and g.chance(0.7):
        g.add("Where", flags, x, partner(g, x))


@step()
def shift(g, x):
    need(x.dtype in INTEGERS)
    counts = indices(g, x.dims[-1:], (8 * x.dtype.itemsize,) * g.call_count, x.dtype, False)
    g.add("BitShift", x, counts, direction=g.choice(["LEFT", "RIGHT"]))


@step()
def modulo(g, x):
    divisor = partner(g, x)
    need(has_no_zero(divisor) and (x.is_float or divisor.everywhere(lambda v: v != -1)))
    # ONNX Runtime takes the fmod of integers in f64.
    need(x.is_float or x.everywhere(lambda v: abs(v.astype(F64)) < 2**53))
    g.add("Mod", x, divisor, fmod=g.randint(0, 1))


@step(2)
def power(g, x):
    if not x.is_float:
        need(x.dtype in (I32, I64) and x.everywhere(lambda v: (v > -200) & (v < 200)))
        return g.add(
            "Pow", x, g.constant(g.randint(0, 4), g.choice([x.dtype, I64, F32])), dtype=F64
        )
    if g.chance():
        exponent = g.constant(g.choice([2, 2, 3, 0.5, -1, -0.5, 1.7, 0, 5]), x.dtype)
    else:
        exponent = partner(g, x, g.choice([x.dtype, I32, I64]))
    need(has_no_zero(x) or exponent.everywhere(lambda v: v >= 0))
    return g.add("Pow", x, exponent, floor=UNDERFLOW)


@step(2)
def clip(g, x):
    low, high = (g.choice([None, None, 0, 1, 6, -1 * x.is_float]) for _ in range(2))
    if g.opset < 11:
        bounds = {"min": low, "max": high}
        return g.add("Clip", x, **{k: float(v) for k, v in bounds.items() if v is not None})
    # The default bounds are those of the model's type, and not of the one that holds it.
    need(x.dtype == held(x.dtype) or None not in (low, high) or is_finite(x))
    return g.add("Clip", x, *(v if v is None else g.constant(v, x.dtype) for v in (low, high)))


@step(4)
def cast(g, x):
    dtype = g.choice([F32, F32, F16, F16, BF16, F64, BOOL, I32, I64, g.choice(INTEGERS)])
    need(dtype != x.dtype)
    if x.is_float and dtype in INTEGERS:
        limits = np.iinfo(dtype)
        need(x.everywhere(lambda v: (v >= limits.min) & (v < 0.99 * limits.max)))
    if dtype == held(dtype):
        return g.add("Cast", x, to=code(dtype), moves=True, dtype=dtype)
    # Through f32, a number from a wider type would round twice.
    need(x.everywhere(lambda v: (v.astype(F32).astype(v.dtype) == v) | np.isnan(v)))
    y = g.add(
        "Cast",
        x,
        to=code(dtype),
        moves=True,
        dtype=dtype,
        reference=lambda _, a: [a.astype(F32).astype(dtype).astype(F32)],
    )
    if dtype == F16:
        y.unrounded = Value(y.name, F16, [[run.astype(F32) for run in runs] for runs in x.calls])
    return y


# Along axes


@step(4)
def reduce_sum(g, x):
    op = g.choice(["Sum", "Sum", "Mean", "Mean", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"])
    if x.is_float:
        need(has_squares(x))
        # ONNX Runtime gives -inf for a row that is far below 0.
        need(op != "LogSumExp" or x.everywhere(lambda v: (v > -80) & (v < np.inf)))
    else:
        need(not op.startswith("Log") and x.everywhere(lambda v: (v > -1000) & (v < 1000)))
    need(op != "Mean" or is_filled(x))
    settings = {"keepdims": g.randint(0, 1), "floor": int(op.startswith("Log"))}
    if g.chance(0.15):
        return g.add("Reduce" + op, x, **settings)
    since = 13 if op == "Sum" else 18
    return with_list(g, "Reduce" + op, x, "axes", some_axes(g, x), since, **settings)


@step()
def reduce_product(g, x):
    axis = any_axis(g, x)
    need(max(x.dims[axis]) < 7)
    need(
        x.everywhere(
            lambda v: ~np.isfinite(v) | (v == 0) | ((abs(v * 1.0) > 1e-4) & (abs(v * 1.0) < 30))
        )
    )
    with_list(g, "ReduceProd", x, "axes", [axis], 18, keepdims=g.randint(0, 1), floor=0)


@step(2)
def reduce_extreme(g, x):
    op, sign = g.choice([("ReduceMax", 1), ("ReduceMin", -1)])
    settings = {"keepdims": g.randint(0, 1), "reference": spreading_nan(sign)}
    with_list(g, op, x, "axes", some_axes(g, x), 18, **settings)


@step(2)
def order(g, x):
    axis = any_axis(g, x)
    need(has_no_nan(x) and is_filled(x))
    op = g.choice(["ArgMax", "ArgMin", "TopK", "Hardmax"])
    if op == "Hardmax":
        return g.add(op, x, axis=axis, jumps=True)
    if op == "TopK":
        need(g.opset > 10)
        k = g.constant([g.randint(1, min(x.dims[axis]))])
        if g.chance():
            k = g.input(g.fixed(1), I64, lambda call, _: [g.randint(0, x.dims[axis][call])])
        return g.add(op, x, k, axis=axis, largest=g.randint(0, 1), outputs=2)
    last = {"select_last_index": g.randint(0, 1)} if g.opset > 11 else {}
    return g.add(op, x, axis=axis, keepdims=g.randint(0, 1), **last)


def is_sortable(g, x):
    """ONNX Runtime's order of NaN is open, and a rounding could decide a tie."""
    return g.opset > 10 and is_filled(x) and has_no_nan(x) and len(x.calls[0]) == 1


@step()
def unique(g, x):
    need(is_sortable(g, x) and x.rank > 0)
    axis = {"axis": any_axis(g, x)} if g.chance() else {}
    g.add("Unique", x, sorted=g.randint(0, 1), outputs=g.choice([1, 4]), moves=True, **axis)


@step()
def suppression(g, x):
    if x.rank != 3 or x.dtype != F32:
        x = g.input([g.dim(), g.dim(), g.dim()], F32)
    boxes = g.tensor([x.dims[0], x.dims[2], *g.fixed(4)], F32)
    need(is_sortable(g, x) and len(boxes.calls[0]) == 1)
    most = g.input(g.fixed(1), I64, lambda *_: [g.choice([0, 1, 3, 100, 2**40])])
    overlap = g.constant([g.choice([0, 0.1, 0.5, 1])], F32)
    settings = [most, overlap, g.constant([g.gauss()], F32)][: g.choice([1, 2, 3, 3])]
    g.add("NonMaxSuppression", boxes, x, *settings, center_point_box=g.randint(0, 1))


@step()
def cumulative(g, x):
    flags = {"exclusive": g.randint(0, 1), "reverse": g.randint(0, 1)}
    g.add("CumSum", x, g.constant(any_axis(g, x)), floor=0, **flags)


@step(2)
def softmax(g, x):
    op, floor = g.choice([("Softmax", UNDERFLOW), ("LogSoftmax", 1)])
    # A row with +inf has no probabilities, and which of its results are NaN is open.
    need(op == "Softmax" or x.everywhere(lambda v: v < np.inf))
    g.add(op, x, axis=any_axis(g, x), floor=floor)


def per_channel(g, x, positive=False):
    count = size(x.dims[1]) if x.rank > 1 else 1
    weights = g.data([count], x.dtype, plant=False)
    return g.constant(abs(weights) + 1 if positive else weights, x.dtype)


@step(4)
def normalize(g, x):
    need(x.is_float and x.rank > 0 and has_squares(x) and is_filled(x))
    axis = any_axis(g, x)
    kind = g.choice(["Layer", "Layer", "RMS", "Instance", "Batch", "Lp", "Group", "LRN"])
    op = kind + "Normalization"
    if kind in ("Layer", "RMS"):
        weights = [g.tensor(x.dims[axis:], x.dtype) for _ in range(1 + (kind == "Layer"))]
        g.add(op, x, *weights[: g.randint(1, 2)], axis=axis, floor=1)
    elif kind == "Instance":
        # ONNX Runtime scales before it subtracts, which no nudge of a lone element would show.
        need(all(max(shape[2:], default=1) > 1 for shape in x.shapes))
        g.add(op, x, per_channel(g, x), per_channel(g, x), floor=1)
    elif kind == "Batch":
        g.add(op, x, *(per_channel(g, x, positive=i == 3) for i in range(4)), floor=1)
    elif kind == "Lp":
        g.add(op, x, axis=axis, p=g.randint(1, 2), floor=0)
    elif kind == "Group":
        # ONNX Runtime runs ONNX's function, which takes the variance as a difference of squares.
        need(g.opset >= 21 and x.rank > 2 and x.everywhere(lambda v: abs(v) < 20))
        g.add(op, x, per_channel(g, x), per_channel(g, x), num_groups=g.randint(1, 2), epsilon=1.0,
              floor=4)  # fmt: skip
    else:
        # ONNX Runtime's window adds and subtracts, so an outlier spoils the later channels.
        need(x.everywhere(lambda v: abs(v) < 20))
        g.add(kind, x, size=g.choice([1, 3, 5]), alpha=0.01, floor=0)


@step()
def written_out_norm(g, x):
    need(x.is_float and x.rank > 0 and is_filled(x) and has_squares(x))
    squares = g.add("Pow", x, g.constant(2, x.dtype), floor=0)
    mean = with_list(g, "ReduceMean", squares, "axes", [x.rank - 1], 18, floor=0)
    g.add("Div", x, g.add("Sqrt", g.add("Add", mean, g.constant(1e-4, x.dtype))))


@step()
def loss(g, x):
    need(x.is_float and x.rank > 1 and is_filled(x))
    labels = indices(g, x.dims[:1] + x.dims[2:], x.dims[1], I64, negative=False)
    op = g.choice(["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
    need(is_finite(x))
    weights = [per_channel(g, x, positive=True)] if g.chance() else []
    ignored = {"ignore_index": 0} if g.chance() else {}
    g.add(op, x, labels, *weights, reduction=g.choice(["none", "sum", "mean"]), floor=1, **ignored)


# Products


@step(4)
def matmul(g, x):
    need(x.rank > 0 and has_squares(x))
    batch = x.dims[g.randint(0, x.rank) : -2] if g.chance(0.3) else []
    if g.chance(0.1):
        g.add("MatMul", x, g.tensor(x.dims[-1:], x.dtype), floor=0)
    elif g.chance(0.8) or x.rank < 2:
        g.add("MatMul", x, g.tensor([*batch, x.dims[-1], g.dim()], x.dtype), floor=0)
    else:
        g.add("MatMul", g.tensor([*batch, g.dim(), x.dims[-2]], x.dtype), x, floor=0)


@step(2)
def gemm(g, x):
    need(x.rank == 2 and x.is_float and has_squares(x))
    swaps = {"transA": g.randint(0, 1), "transB": g.randint(0, 1)}
    rows, depth = x.dims[:: -1 if swaps["transA"] else 1]
    columns = g.dim()
    weights = g.tensor([depth, columns][:: -1 if swaps["transB"] else 1], x.dtype)
    bias = g.tensor([rows, columns][g.randint(0, 2) :], x.dtype)
    factors = {"alpha": g.choice([1.0, 0.0625, -2.0]), "beta": g.choice([1.0, 0.0, 0.5])}
    g.add("Gemm", x, weights, bias, floor=0, **swaps, **factors)


@step()
def einsum(g, x):
    need(0 < x.rank < 5 and has_squares(x) and is_filled(x))
    dims = dict(zip("abcd", x.dims, strict=False))
    own = "".join(dims)
    dims["z"] = g.dim()
    other = "".join(g.sample(list(dims), g.randint(1, min(3, len(dims)))))
    y = g.tensor([dims[letter] for letter in other], x.dtype)
    # A sum before a product differs from one after it where infinities meet.
    need(is_finite(x) and is_finite(y))
    letters = sorted(set(own + other))
    result = "".join(g.sample(letters, g.randint(0, len(letters))))
    g.add("Einsum", x, y, equation=f"{own},{other}->{result}", floor=0)


@step(2)
def attention(g, x):
    need(g.opset >= 23 and x.rank == 4 and x.is_float and is_filled(x))
    # ONNX Runtime holds the scale in f32.
    need(x.dtype != F64)
    batch, heads, queries, features = x.dims
    shared, keys = g.choice([heads, *g.fixed(1)]), g.dim()
    key, value = (g.tensor([batch, shared, keys, last], x.dtype) for last in (features, g.dim()))
    # ONNX Runtime hides a key by adding a large number, and multiplies its value by 0.
    need(all(v.everywhere(lambda a: abs(a) < 100) for v in (x, key, value)))
    mask = [g.tensor([queries, keys], x.dtype)] if g.chance() else []
    need(all(map(is_finite, mask)))
    g.add("Attention", x, key, value, *mask, is_causal=g.randint(0, 1), floor=UNDERFLOW)


@step()
def rotary_embedding(g, x):
    need(g.opset >= 23 and x.rank == 4 and x.is_float and is_filled(x))
    batch, _, positions, features = x.dims
    need(size(features) % 2 == 0)
    tables = (g.tensor([batch, positions, *g.fixed(size(features) // 2)], x.dtype) for _ in "cs")
    g.add("RotaryEmbedding", x, *tables, interleaved=g.randint(0, 1), floor=0)


# Images


def as_image(g, x):
    """Something of rank 4 that is made from `x`."""
    need(x.rank < 4)
    dims = [g.dim(), g.fixed(g.choice([1, 3, 4, 8]))[0], g.dim(4), g.dim(4)][: 4 - x.rank]
    return g.add("Add", x, g.input(dims + x.dims, x.dtype))


def window(g, x):
    need(x.rank in (3, 4, 5) and is_filled(x))
    axes = range(x.rank - 2)
    kernel = [g.randint(1, 3) for _ in axes]
    settings = {"kernel_shape": kernel, "strides": [g.choice([1, 1, 2, 3]) for _ in axes]}
    if g.chance(0.2):
        # With a longer stride, ONNX Runtime crops.
        need(all(s <= k for s, k in zip(settings["strides"], kernel, strict=True)))
        return settings | {"auto_pad": g.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    if g.chance(0.3):
        settings["dilations"] = [g.randint(1, 2) for _ in axes]
    return settings | {"pads": [g.randrange(length) for length in kernel * 2]}


def fits(x, settings):
    """Whether the window fits the input, and so always has an element that is not padding."""
    dilations = settings.get("dilations", [1] * (x.rank - 2))
    spans = zip(x.dims[2:], settings["kernel_shape"], dilations, strict=True)
    return all((length - 1) * dilation < min(dim) for dim, length, dilation in spans)


@step(4)
def convolve(g, x):
    settings = window(g, x)
    need(x.is_float and has_squares(x))
    channels = size(x.dims[1])
    groups = g.choice([n for n in (1, 1, 2, channels) if channels % n == 0])
    each = g.choice([1, 2, 3, 17])
    if g.chance(0.7):
        need(fits(x, settings))
        op, shape = "Conv", [groups * each, channels // groups]
    else:
        op, shape = "ConvTranspose", [channels, each]
        if "pads" in settings:
            settings["output_padding"] = [g.randrange(stride) for stride in settings["strides"]]
    weights = g.tensor(g.fixed(*shape, *settings["kernel_shape"]), x.dtype)
    # Whether a zero, such as padding, meets an infinite weight is open.
    need(is_finite(weights) or (op == "ConvTranspose" and has_no_zero(x)))
    bias = [g.tensor(g.fixed(groups * each), x.dtype)] if g.chance() else []
    g.add(op, x, weights, *bias, group=groups, floor=0, **settings)


@step()
def convolve_many_channels(g, x):
    """Enough for Winograd's transforms, which err like a typical sum even where weights are 0."""
    need(x.is_float and x.dtype != F64 and g.chance(0.1))
    image = g.input(g.fixed(1, 32, g.randint(11, 14), g.randint(12, 15)), x.dtype)
    weights = g.data([32, 32, 3, 3], x.dtype, plant=False) * (g.numbers.random((3, 3)) < 0.8)
    g.add("Conv", image, g.constant(weights, x.dtype), pads=[1] * 4, floor=weights[0].size ** 0.5)


@step(3)
def pool(g, x):
    op = g.choice(["MaxPool", "MaxPool", "AveragePool", "AveragePool", "LpPool"])
    settings = window(g, x)
    need(fits(x, settings))
    if "pads" in settings and g.chance(0.3):
        settings["ceil_mode"] = 1
    if op == "MaxPool":
        # ONNX Runtime starts from the lowest finite number.
        need(x.everywhere(lambda v: v != -np.inf))
        if has_no_nan(x) and g.chance(0.3):
            return g.add(op, x, outputs=2, **settings)
        return g.add(op, x, reference=spreading_nan(), **settings)
    need(has_squares(x))
    if op == "LpPool":
        need(
            x.everywhere(lambda v: ~np.isfinite(v) | (v == 0) | ((abs(v) > 1e-9) & (abs(v) < 1e9)))
        )
        return g.add(op, x, p=g.randint(1, 3), floor=0, **settings)
    return g.add(op, x, count_include_pad=g.randint(0, 1), floor=0, **settings)


@step()
def global_pool(g, x):
    need(x.rank > 2 and is_filled(x) and has_squares(x))
    if g.chance(0.3):
        need(x.everywhere(lambda v: v != -np.inf))
        return g.add("GlobalMaxPool", x, reference=spreading_nan())
    return g.add(g.choice(["GlobalAveragePool", "GlobalLpPool"]), x, floor=0)


def skipping_zero_weights(run, x, *rest):
    """ONNX Runtime multiplies a neighbour without weight too. Marks show which have one."""
    (y,) = run([np.where(np.isfinite(x), x, 0), *rest])
    # Of unequal heights, so that weights of both signs do not cancel.
    heights = np.random.default_rng(0).uniform(1, 2, x.shape).astype(x.dtype)
    for special, places in (np.nan, np.isnan(x)), (np.inf, x == np.inf), (-np.inf, x == -np.inf):
        if places.any():
            (marks,) = run([heights * places, *rest])
            # A weight that is 0 but for a rounding may count or not.
            need(np.all((marks == 0) | (abs(marks) > 1e-5)))
            y = y + np.where(marks == 0, 0, special).astype(y.dtype)
    return [y]


@step(4)
def resize(g, x):
    need(g.opset > 12 and x.rank in (2, 4) and is_filled(x))
    mode = g.choice(["nearest", "linear", "linear", "cubic"])
    transform = g.choice(["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"])
    settings = {"mode": mode, "coordinate_transformation_mode": transform}
    if mode == "nearest":
        settings["nearest_mode"] = g.choice(
            ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
        )
    else:
        # The weights err by an ulp of the position, however small they are.
        need(x.is_float and x.everywhere(lambda v: ~np.isfinite(v) | (abs(v) < 100)))
        need(mode == "linear" or x.everywhere(lambda v: ~np.isinf(v)))
        peak = max(abs(runs[0][np.isfinite(runs[0])]).max(initial=0) for runs in x.calls)
        settings |= {"reference": skipping_zero_weights, "floor": float(peak)}
        if g.opset >= 18 and "half_pixel" in transform and g.chance(0.3):
            settings |= {"antialias": 1, "exclude_outside": 1}
    if transform != "align_corners" and g.chance():
        factors = g.choices([0.5, 0.7, 1, 1.5, 2, 3], k=2)
        # ONNX Runtime copies an axis that keeps its size, whatever its scale.
        pairs = zip(factors, x.dims[-2:], strict=True)
        need(all(f == 1 or 0 < int(n * f) != n for f, dim in pairs for n in dim))
        scales = g.constant([1] * (x.rank - 2) + factors, F32)
        return g.add("Resize", x, None, scales, dtype=x.dtype, **settings)
    area = g.constant([g.choice([dim[0], g.randint(1, 12)]) for dim in x.dims[-2:]])
    # The leading sizes come from another tensor, so that they only turn out to be the same.
    other = g.input(x.dims[:-2], BOOL) if g.chance() else x
    ends = g.constant([0]), g.constant([x.rank - 2])
    sizes = g.add("Concat", g.add("Slice", g.add("Shape", other), *ends), area, axis=0)
    return g.add("Resize", x, None, None, sizes, **settings)


@step()
def shuffle_blocks(g, x):
    if g.chance():
        return g.add("SpaceToDepth", x, blocksize=2, moves=True)
    return g.add("DepthToSpace", x, blocksize=2, mode=g.choice(["DCR", "CRD"]), moves=True)


# Layout


@step(3)
def transpose(g, x):
    need(x.rank > 1)
    g.add("Transpose", x, perm=g.sample(range(x.rank), x.rank), moves=True)


@step(3)
def reshape(g, x):
    kept = g.randint(0, x.rank)
    tail = g.choice([[-1], [-1, 2], [1, -1], [3, -1], [2, -1, 2], [-1, 1, 1]])
    need(kept + len(tail) < 6)
    if g.chance(0.3):
        return g.add("Flatten", x, axis=kept, moves=True)
    if g.opset < 10 or g.chance():
        return g.add("Reshape", x, g.constant([0] * kept + tail), moves=True)
    head = g.add("Slice", g.add("Shape", x), g.constant([0]), g.constant([kept]))
    return g.add("Reshape", x, g.add("Concat", head, g.constant(tail), axis=0), moves=True)


@step(2)
def change_rank(g, x):
    if g.chance(0.6):
        need(x.rank < 5)
        return with_list(g, "Unsqueeze", x, "axes", [g.randint(0, x.rank)], 13, moves=True)
    need(g.call_count == 1 or all(len(set(dim)) == 1 or 1 not in dim for dim in x.dims))
    return g.add("Squeeze", x, moves=True)


@step(3)
def cut(g, x):
    need(g.opset > 9)
    axes = some_axes(g, x)[:2]
    steps = [g.choice([1, 1, 1, 2, 3, -1, -2]) for _ in axes]
    starts = [g.choice([0, 1, 2, -3] if s > 0 else [-1, -2, 3, 99]) for s in steps]
    ends = [g.choice([-1, 3, 99, 2**63 - 1] if s > 0 else [0, -4, -99, -(2**63)]) for s in steps]
    g.add("Slice", x, *map(g.constant, (starts, ends, axes, steps)), moves=True)


@step()
def split(g, x):
    axis = any_axis(g, x)
    if g.chance():
        count = {"num_outputs": 2} if g.opset >= 18 else {}
        return g.add("Split", x, axis=axis, outputs=2, moves=True, **count)
    length = size(x.dims[axis])
    first = g.randint(0, length)
    lengths = [first, length - first]
    return with_list(g, "Split", x, "split", lengths, 13, axis=axis, outputs=2, moves=True)


@step(2)
def concat(g, x):
    axis = any_axis(g, x)
    parts = [x]
    for _ in range(g.randint(1, 2)):
        dims = x.dims
        dims[axis] = g.choice([dims[axis], g.dim(0)])
        parts.insert(g.randint(0, len(parts)), g.tensor(dims, x.dtype))
    g.add("Concat", *parts, axis=axis, moves=True)


@step(2)
def pad(g, x):
    need(x.rank > 0 and is_filled(x))
    mode = g.choice(["constant", "constant", "edge", "reflect", *["wrap"] * (g.opset >= 19)])
    amounts = [0, 0, 0, 1, 2, -1, *[-3, 4] * (mode == "constant")]
    pads = g.choices(amounts, k=2 * x.rank)
    if g.opset < 11:
        return g.add("Pad", x, pads=pads, mode=mode, moves=True)
    return g.add("Pad", x, g.constant(pads), g.tensor([], x.dtype), mode=mode, moves=True)


@step()
def crop_or_pad(g, x):
    axis = any_axis(g, x)
    g.add("CenterCropPad", x, g.constant([g.randint(1, 9)]), axes=[axis], moves=True)


@step()
def repeat(g, x):
    if g.chance():
        return g.add("Tile", x, g.constant(g.choices([1, 1, 2, 3], k=x.rank)), moves=True)
    need(x.rank < 5)
    dims = [g.dim(), *(g.dim() if set(dim) == {1} else dim for dim in x.dims)]
    return g.add("Expand", x, g.add("Shape", g.input(dims, BOOL)), moves=True)


@step()
def triangle(g, x):
    g.add("Trilu", x, g.constant(g.randint(-2, 2)), upper=g.randint(0, 1), moves=True)


# Indices


@step(3)
def gather(g, x):
    axis = any_axis(g, x)
    need(is_filled(x))
    kind = g.choice(["", "", "Elements", "ND"])
    if kind == "ND":
        places = indices(g, [g.dim(), *g.fixed(1)], x.dims[0], I64)
        return g.add("GatherND", x, places, moves=True)
    dims = [g.dim() for _ in range(g.randint(0, min(2, 6 - x.rank)))]
    if kind:
        dims = x.dims
        dims[axis] = g.dim()
    return g.add("Gather" + kind, x, indices(g, dims, x.dims[axis]), axis=axis, moves=True)


@step(2)
def scatter(g, x):
    need(x.rank > 0 and is_filled(x))
    reduction = g.choice(["none", "add", "add", "mul", "max", "min"]) if g.opset >= 18 else None
    op, axis = g.choice([("ScatterND", 0), ("ScatterElements", any_axis(g, x))])
    dims = x.dims
    dims[axis] = g.fixed(1 if reduction in (None, "none") else g.randint(1, 5))[0]
    updates = g.tensor(dims, x.dtype)
    need(reduction not in ("max", "min") or (has_no_nan(x) and has_no_nan(updates)))
    settings = {"reduction": reduction} if reduction else {}
    if reduction in ("add", "mul"):
        need(has_squares(x) and has_squares(updates))
        settings["floor"] = UNDERFLOW
    if op == "ScatterND":
        places = indices(g, [dims[0], *g.fixed(1)], x.dims[0], I64)
    else:
        places, settings["axis"] = indices(g, dims, x.dims[axis]), axis
    g.add(op, x, places, updates, moves=True, **settings)


@step()
def one_hot(g, x):
    need(x.dtype == I64 and x.rank < 4 and g.opset > 10)
    values = g.constant([-1, 2], F32)
    g.add("OneHot", x, g.constant(g.randint(1, 6)), values, axis=g.randint(-1, x.rank))


@step()
def reverse_sequences(g, x):
    need(x.rank > 1 and is_filled(x))
    batch = g.randint(0, 1)
    limit = tuple(length + 1 for length in x.dims[1 - batch])
    lengths = indices(g, [x.dims[batch]], limit, I64, negative=False)
    g.add("ReverseSequence", x, lengths, batch_axis=batch, time_axis=1 - batch, moves=True)


# Sizes and control flow


@step(3)
def computed_size(g, x):
    """Slices, counts or repeats by a size that went through arithmetic."""
    need(g.opset > 10)
    axis = any_axis(g, x)
    length = g.add("Gather", g.add("Shape", x), g.constant([axis]))
    if g.chance():
        op = g.choice(["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max"])
        length = g.add(op, length, g.constant([g.randint(1, 3)]))
    else:
        real = g.add("Cast", length, to=code(F32))
        op = g.choice(["Sqrt", "Pow", "Mul", "Div", "Min"])
        factor = 0.5 if op == "Pow" else g.choice([0.3, 0.5, 1.1, 3])
        real = g.add(op, real, *[g.constant(factor, F32)] * (op != "Sqrt"))
        length = g.add("Cast", g.add(g.choice(["Floor", "Ceil", "Round"]), real), to=code(I64))
    use = g.choice(["Slice", "Range", "ConstantOfShape"])
    if use == "Slice":
        g.add(use, x, g.constant([0]), length, g.constant([axis]), moves=True)
    elif use == "Range":
        g.add(
            use, g.constant(g.randint(-1, 1)), g.add("Squeeze", length), g.constant(g.randint(1, 2))
        )
    else:
        g.add(use, length)


def body(g, ops, operands, inputs=(), outputs=()):
    """A graph that applies `ops` to the operands by name, and gives `outputs` first."""
    names = [g.fresh_name() for _ in ops]
    nodes = [helper.make_node(op, operands, [name]) for op, name in zip(ops, names, strict=True)]
    ports = [*outputs, *map(helper.make_empty_tensor_value_info, names)]
    return helper.make_graph(nodes, g.fresh_name(), list(inputs), ports)


@step()
def branch(g, x):
    y = partner(g, x)
    if g.chance():
        flag = g.input(g.fixed(*[1] * g.randint(0, 1)), BOOL)
    else:
        need(x.is_float and is_filled(x))
        total = g.add("ReduceSum", x, keepdims=0, floor=0)
        flag = g.add("Less", total, g.constant(0.1, x.dtype))
    ops = g.sample(["Add", "Sub", "Mul"], 2)
    first, second = (body(g, [op], [x.name, y.name]) for op in ops)
    g.add("If", flag, captures=[x, y], then_branch=first, else_branch=second)


@step()
def loop(g, x):
    need(x.rank < 5 and g.opset > 10)
    y = partner(g, x)
    shape = [1] * g.randint(0, 1)
    counter, flag, carried, again, seen = (g.fresh_name() for _ in range(5))
    inputs = [
        helper.make_tensor_value_info(counter, code(I64), shape),
        helper.make_tensor_value_info(flag, code(BOOL), shape),
        helper.make_empty_tensor_value_info(carried),
    ]
    goes_on = helper.make_tensor_value_info(again, code(BOOL), shape)
    graph = body(g, [g.choice(["Add", "Sub"]), "Mul"], [carried, y.name], inputs, [goes_on])
    graph.node.extend(
        helper.make_node("Identity", [a], [b]) for a, b in ((flag, again), (counter, seen))
    )
    graph.output.append(helper.make_tensor_value_info(seen, code(I64), shape))
    count, on = g.constant(np.full(shape, g.randint(1, 3))), g.constant(np.ones(shape), BOOL)
    g.add("Loop", count, on, x, captures=[y], body=graph, outputs=3)
