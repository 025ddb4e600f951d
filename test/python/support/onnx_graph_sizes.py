"""Steps of random ONNX graphs whose results have sizes that come from data."""

import math

import numpy as np
from onnx import numpy_helper
from onnx_graph_builder import BOOL, F32, F64, I32, I64, need
from onnx_graph_ops import any_axis, is_filled, partner, some_axes

STEPS = []


def step(function):
    def checked(g, x):
        need(g.opset > 12)
        return function(g, x)

    STEPS.append(checked)
    return function


def each_call(g, choose):
    return [choose(call) for call in range(g.call_count)]


def computed(g, values, dtype=I64):
    """A value that is `values[call]` in each call: an input, or the greatest of many numbers."""
    shape = np.shape(values[0])
    if g.chance(0.7) or dtype not in (I32, I64) or np.min(values, initial=0) < -(2**20):
        return g.input(g.fixed(*shape), dtype, lambda call, _: values[call])
    lower = g.numbers.permutation(70).reshape(70, *[1] * len(shape))
    many = g.input(g.fixed(70, *shape), dtype, lambda call, _: np.asarray(values[call]) - lower)
    if g.opset < 18:
        return g.add("ReduceMax", many, axes=[0], keepdims=0)
    return g.add("ReduceMax", many, g.constant([0]), keepdims=0)


def listed(g, lists, dtype=I64):
    """The same for a list, of which the entries that never change may be constants."""
    if g.chance() or not lists[0]:
        return computed(g, lists, dtype)
    entries = [
        g.constant(column[:1], dtype)
        if len(set(column)) == 1 and g.chance(0.7)
        else computed(g, [[value] for value in column], dtype)
        for column in zip(*lists, strict=True)
    ]
    return g.add("Concat", *entries, axis=0)


def mask(g, dims):
    share = each_call(g, lambda _: g.choice([0, 0.05, 0.5, 0.5, 0.95, 1]))
    return g.input(dims, BOOL, lambda call, shape: g.numbers.random(shape) < share[call])


@step
def non_zero(g, x):
    need(x.rank > 0)
    places = g.add("NonZero", x if g.chance() else mask(g, x.dims))
    if g.chance():
        g.add("GatherND", x, g.add("Transpose", places, moves=True), moves=True)


@step
def compress(g, x):
    if g.chance(0.3):
        counts = tuple(map(math.prod, x.shapes))
        return g.add("Compress", x, mask(g, [g.choice([counts, g.dim(0)])]), moves=True)
    axis = any_axis(g, x)
    kept = mask(g, [g.choice([x.dims[axis], x.dims[axis], g.dim(0)])])
    return g.add("Compress", x, kept, axis=axis, moves=True)


@step
def reshape(g, x):
    rank = g.randint(1, 3)

    def shape(call):
        rest, sizes = math.prod(x.shapes[call]), []
        for _ in range(rank - 1):
            sizes.append(g.choice([d for d in range(1, 9) if rest % d == 0]))
            rest //= sizes[-1]
        sizes.append(rest)
        for axis, size in enumerate(x.shapes[call][:rank]):
            if size == sizes[axis] and g.chance():
                sizes[axis] = 0
        if g.chance():
            sizes[g.randrange(rank)] = -1
        return sizes

    g.add("Reshape", x, listed(g, each_call(g, shape)), moves=True)


@step
def cut(g, x):
    axes = some_axes(g, x)[:2]
    dtype = g.choice([I32, I64])
    steps = each_call(g, lambda _: g.choices([1, 1, 1, 1, 2, 3, -1, -2, 99], k=len(axes)))
    bounds = [0, 0, 1, 2, 3, 5, -1, -2, -4, 99, -99, int(np.iinfo(dtype).min)]
    starts = each_call(g, lambda _: g.choices(bounds, k=len(axes)))
    # With a negative step, ONNX Runtime takes the largest integer for the other end.
    ends = [[g.choice([*bounds, *[np.iinfo(dtype).max] * 4 * (s > 0)]) for s in r] for r in steps]
    starts, ends, steps = (listed(g, lists, dtype) for lists in (starts, ends, steps))
    g.add("Slice", x, starts, ends, g.constant(axes, dtype), steps, moves=True)


@step
def expand(g, x):
    extra = g.randint(0, 1)

    def shape(call):
        sizes = [1] * extra + list(x.shapes[call])
        return [g.choice([0, 1, 2, 5] if size == 1 else [1, size]) for size in sizes]

    g.add("Expand", x, listed(g, each_call(g, shape)), moves=True)


@step
def tile(g, x):
    need(x.rank > 0)
    repeats = each_call(g, lambda _: g.choices([0, 1, 1, 1, 1, 2, 3], k=x.rank))
    g.add("Tile", x, listed(g, repeats), moves=True)


@step
def pad(g, x):
    need(x.rank > 0 and is_filled(x))
    mode = g.choice(["constant", "constant", "edge", "reflect", *["wrap"] * (g.opset >= 19)])
    amounts = [0, 0, 0, 1, 2, -1, *[-3, 4] * (mode == "constant")]
    pads = each_call(g, lambda _: g.choices(amounts, k=2 * x.rank))
    g.add("Pad", x, listed(g, pads), g.tensor([], x.dtype), mode=mode, moves=True)


@step
def center_crop(g, x):
    need(is_filled(x))
    sizes = each_call(g, lambda _: [g.randint(1, 9)])
    g.add("CenterCropPad", x, listed(g, sizes), axes=[any_axis(g, x)], moves=True)


@step
def split(g, x):
    axis = any_axis(g, x)
    firsts = [g.randint(0, size) for size in x.dims[axis]]
    lengths = [[first, size - first] for first, size in zip(firsts, x.dims[axis], strict=True)]
    g.add("Split", x, listed(g, lengths), axis=axis, outputs=2, moves=True)


@step
def count_up(g, x):
    dtype = g.choice([I32, I64, I64, F32, F64])
    unit = g.choice([1, 0.25]) if dtype in (F32, F64) else 1
    choices = range(-5, 6), range(-9, 40), [1, 1, 1, 2, 7, -1, -3]
    bounds = [
        computed(g, each_call(g, lambda _, among=among: g.choice(among) * unit), dtype)
        if g.chance(0.7)
        else g.constant(g.choice(among) * unit, dtype)
        for among in choices
    ]
    g.add("Range", *bounds)


@step
def fill(g, x):
    rank = g.randint(1, 3)
    shape = listed(g, each_call(g, lambda _: g.choices([0, 1, 1, 2, 3, 17], k=rank)))
    g.add("ConstantOfShape", shape, value=numpy_helper.from_array(np.float32([g.randint(-3, 3)])))


@step
def one_hot(g, x):
    depth = computed(g, each_call(g, lambda _: g.randint(1, 9)))
    labels = g.input([g.dim()], I64, lambda _, shape: g.numbers.integers(-9, 9, shape))
    g.add("OneHot", labels, depth, g.constant([-1, 2], F32), axis=g.choice([-1, 0]))


@step
def resize(g, x):
    need(x.rank > 0 and is_filled(x))
    settings = {"dtype": x.dtype, "nearest_mode": g.choice(["floor", "ceil"])}
    settings["coordinate_transformation_mode"] = g.choice(["half_pixel", "asymmetric"])
    if g.chance():
        sizes = [[*shape[:-1], g.randint(1, 12)] for shape in x.shapes]
        return g.add("Resize", x, None, None, listed(g, sizes), **settings)
    factors = each_call(g, lambda _: g.choice([0.5, 0.7, 1, 1.5, 2, 3]))
    # ONNX Runtime copies an axis that keeps its size, whatever its scale.
    need(all(f == 1 or 0 < int(n * f) != n for f, n in zip(factors, x.dims[-1], strict=True)))
    scales = listed(g, [[1] * (x.rank - 1) + [factor] for factor in factors], F32)
    return g.add("Resize", x, None, scales, **settings)


@step
def broadcast(g, x):
    """Joins two cuts of one axis, of which either may have the length 1."""
    axis = any_axis(g, x)
    common = [g.randint(0, size) for size in x.dims[axis]]
    parts = []
    for source in x, partner(g, x):
        need(source.dims == x.dims)
        ends = [[g.choice([length, length, 1])] for length in common]
        start, axes = g.constant([0]), g.constant([axis])
        parts.append(g.add("Slice", source, start, computed(g, ends), axes, moves=True))
    g.add("Where", mask(g, parts[0].dims), *parts, moves=True)
