"""The ops that read an image at places that are data, and Col2Im, against ONNX Runtime."""

import itertools

import fusec
import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_support import assert_same, parse, run_reference
from suite import FULL

RANDOM = np.random.default_rng(0)
PADDINGS = list(itertools.product(["zeros", "border", "reflection"], [0, 1]))
if not FULL:
    PADDINGS = [*PADDINGS[:2], ("border", 1), ("reflection", 0)]
WILD = np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 2**31, -(2**31), 1e9, 0.5])
on_each_target = pytest.mark.parametrize("target", ["cpu", "cuda-sim"])


def normal(*sizes):
    return RANDOM.standard_normal(sizes, np.float32)


def by_onnx(model, inputs):
    return ReferenceEvaluator(model).run(None, inputs)


def check(text, *calls, target="cpu", opset=21, reference=run_reference):
    model = parse(text, opset)
    program = fusec.compile(model, target)
    for inputs in calls:
        assert_same(program(**inputs), reference(model, inputs), rtol=1e-4, atol=1e-4)


def sampled(inputs, mode, paddings=PADDINGS):
    outputs = ", ".join(f"float[] y{i}" for i in range(len(paddings)))
    nodes = " ".join(
        f'y{i} = GridSample<mode = "{mode}", padding_mode = "{p}", align_corners = {c}>(x, grid)'
        for i, (p, c) in enumerate(paddings)
    )
    return f"({inputs}) => ({outputs}) {{ {nodes} }}"


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize(("channels", "target"), [(3, "cpu"), (20, "cpu"), (20, "cuda-sim")])
def test_grid_sample(mode, channels, target):
    calls = [
        {"x": normal(n, channels, h, w), "grid": 2 * normal(n, p, q, 2)}
        for n, h, w, p, q in [(2, 7, 9, 5, 21), (1, 2, 2, 3, 3)]
    ]
    text = sampled(f"float[n, {channels}, h, w] x, float[n, p, q, 2] grid", mode)
    check(text, *calls, target=target)


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize("rank", [1, 3])
def test_grid_sample_of_other_ranks(mode, rank):
    inputs = {"x": normal(2, 2, *(5, 3, 4)[:rank]), "grid": normal(2, *(3, 1, 2)[:rank], rank)}
    ports = ", ".join(f"float{list(x.shape)} {name}" for name, x in inputs.items())
    check(sampled(ports, mode, [("zeros", 0), ("reflection", 1)]), inputs, reference=by_onnx)


def test_grid_sample_of_other_types_and_opsets():
    inputs = {"x": np.int32(100 * normal(1, 2, 4, 5)), "grid": np.float64(normal(1, 3, 3, 2))}
    text = """(int32[1, 2, 4, 5] x, double[1, 3, 3, 2] grid) => (int32[] y) {
        y = GridSample<%s>(x, grid) }"""
    check(text % 'mode = "nearest"', inputs, reference=by_onnx)
    (floats,) = by_onnx(parse(text % 'mode = "linear"'), inputs | {"x": np.float64(inputs["x"])})
    (whole,) = fusec.compile(parse(text % 'mode = "bilinear"', 16))(**inputs)
    assert_same([whole], [floats.astype(np.int32)])


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_wild_coordinates_stay_in_the_image(mode):
    grid = np.float32(list(itertools.product(WILD, WILD))).reshape(1, 9, 9, 2)
    text = sampled("float[1, 8, 3, 1] x, float[1, 9, 9, 2] grid", mode)
    zeros, _, *others = fusec.compile(parse(text))(np.ones((1, 8, 3, 1), np.float32), grid)
    assert not zeros[..., 5:8, 5:8].any()
    for y in others:
        np.testing.assert_allclose(y[..., 5:, 5:], 1, rtol=1e-5)
        assert np.allclose(y[~np.isnan(y)], 1)


def test_a_place_outside_reads_no_pixel():
    text = sampled("float[1, 1, 2, 2] x, float[1, 1, 2, 2] grid", "linear", [("zeros", 0)])
    x = np.float32([[[[np.nan, np.nan], [np.nan, 4]]]])
    (y,) = fusec.compile(parse(text))(x, np.float32([[[[-3, -3], [1, 1]]]]))
    assert y.ravel().tolist() == [0, 1]


@on_each_target
def test_a_spatial_transformer(target):
    text = """(float[n, c, h, w] x, float[n, 2, 3] theta) => (float[] y, float[] corners) {
        size = Shape(x) grid = AffineGrid(theta, size) y = GridSample(x, grid)
        corners = AffineGrid<align_corners = 1>(theta, size) }"""
    calls = [{"x": normal(n, 5, h, 6), "theta": normal(n, 2, 3)} for n, h in [(2, 9), (1, 2)]]
    check(text, *calls, target=target)


def regions(count, height, width):
    """Some reach beyond the image, and some end before they start."""
    starts = RANDOM.uniform(-0.3, 1, (count, 2))
    ends = starts + RANDOM.uniform(-0.1, 1, (count, 2)) ** 3
    return np.float32(np.hstack([starts, ends]) * ([2 * width, 2 * height] * 2))


def roi_align(attributes):
    return f"""(float[n, 9, h, w] x, float[r, 4] rois, int64[r] batch) => (float[] y) {{
        y = RoiAlign<output_height = 3, output_width = 2, spatial_scale = 0.5, {attributes}>
            (x, rois, batch) }}"""


@pytest.mark.parametrize(
    ("attributes", "target"),
    [
        ("sampling_ratio = 2", "cpu"),
        ("sampling_ratio = 0", "cpu"),
        ("sampling_ratio = 0", "cuda-sim"),
        ('sampling_ratio = 3, mode = "max"', "cuda-sim"),
        ('mode = "max", coordinate_transformation_mode = "output_half_pixel"', "cpu"),
    ],
)
def test_roi_align(attributes, target):
    calls = [
        {"x": normal(2, 9, h, w), "rois": regions(r, h, w), "batch": RANDOM.integers(0, 2, r)}
        for h, w, r in [(20, 13, 30), (1, 2, 5), (4, 4, 0)]
    ]
    # Far larger than the image, so that most samples are skipped.
    calls[1]["rois"][0] = [-301, -423, 250, 99]
    check(roi_align(attributes), *calls, target=target)


def test_roi_align_of_opset_10_has_no_shift():
    inputs = {"x": normal(1, 9, 8, 8), "rois": regions(6, 8, 8), "batch": np.zeros(6, np.int64)}
    check(roi_align("sampling_ratio = 1"), inputs, opset=10)


POOL = """(float[n, 9, h, w] x, float[r, 5] rois) => (float[] y) {
    y = MaxRoiPool<pooled_shape = [3, 2], spatial_scale = 0.5>(x, rois) }"""


@on_each_target
def test_max_roi_pool(target):
    rois = np.hstack([np.float32(RANDOM.integers(0, 2, (30, 1))), regions(30, 20, 13)])
    check(POOL, {"x": normal(2, 9, 20, 13), "rois": rois}, target=target)


def test_wild_regions_stay_in_the_image_and_take_no_longer_than_it():
    x = np.ones((1, 9, 5, 4), np.float32)
    boxes = RANDOM.choice(WILD, (200, 4))
    batch = np.zeros(200, np.int64)
    results = [fusec.compile(parse(POOL))(x, np.hstack([np.float32(batch[:, None]), boxes]))[0]]
    for attributes in "sampling_ratio = 0", "sampling_ratio = 2":
        program = fusec.compile(parse(roi_align(attributes)))
        results += program(x, boxes, batch)
        with pytest.raises(fusec.Error, match="index 1 is out of range for an axis of size 1"):
            program(x, boxes, batch + 1)
    assert all(y.min() >= 0 and y.max() <= 1.001 for y in results)


@on_each_target
@pytest.mark.parametrize(("channels", "groups", "offset_groups"), [(3, 1, 1), (24, 2, 3)])
def test_deform_conv(channels, groups, offset_groups, target):
    taps = 6 * offset_groups
    text = f"""(float[n, {channels}, h, w] x, float[10, {channels // groups}, 3, 2] k,
        float[n, {2 * taps}, p, q] offset, float[10] b, float[n, {taps}, p, q] mask) => (float[] y)
        {{ y = DeformConv<group = {groups}, offset_group = {offset_groups}, strides = [2, 1],
               dilations = [1, 2], pads = [1, 0, 1, 1]>(x, k, offset, b, mask) }}"""
    inputs = {
        "x": normal(2, channels, 7, 10),
        "k": normal(10, channels // groups, 3, 2),
        "offset": 2 * normal(2, 2 * taps, 4, 9),
        "b": normal(10),
        "mask": normal(2, taps, 4, 9),
    }
    check(text, inputs, target=target)


@pytest.mark.parametrize("rank", [1, 3])
def test_deform_conv_with_whole_offsets_is_a_conv(rank):
    x, k = normal(1, 8, *(6, 4, 5)[:rank]), normal(3, 8, *(3, 2, 2)[:rank])
    inputs = f"float{list(x.shape)} x, float{list(k.shape)} k"
    conv = f"({inputs}) => (float[] y) {{ y = Conv<pads = {[0] * rank + [1] * rank}>(x, k) }}"
    (expected,) = run_reference(parse(conv), {"x": x, "k": k})
    offset = np.ones((1, k[0, 0].size * rank, *expected.shape[2:]), np.float32)
    text = f"""({inputs}, float{list(offset.shape)} offset) => (float[] y) {{
        y = DeformConv<pads = {[1] * rank + [0] * rank}>(x, k, offset) }}"""
    assert_same(fusec.compile(parse(text))(x, k, offset), [expected], atol=1e-4)


@on_each_target
def test_col2im(target):
    text = """(float[n, 18, blocks] x, float[h, w] like) => (float[] y) <int64[2] block = {3, 2}> {
        size = Shape(like)
        y = Col2Im<strides = [2, 3], dilations = [2, 1], pads = [1, 0, 2, 1]>(x, size, block) }"""
    calls = [
        {"x": normal(2, 18, blocks), "like": normal(h, w)}
        for h, w, blocks in [(9, 30, 40), (2, 1, 1)]
    ]
    check(text, *calls, target=target)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ('GridSample<mode = "bilinear">(x, x)', "has the sizes|must be one of"),
        ("GridSample(x, rois)", "need the same, of 3 or more"),
        ("AffineGrid(x, pair)", "has 2 entries, not 4 or 5"),
        ("RoiAlign<output_height = 0>(x, rois, pair)", "positive height and width"),
        ("RoiAlign<sampling_ratio = -1>(x, rois, pair)", "sampling_ratio is -1"),
        ("MaxRoiPool<pooled_shape = [2, 2]>(x, rois)", r"where \[2, 5\] are needed"),
        ("DeformConv(x, x, x)", r"where \[1, 32, 1, 1\] are needed"),
        ("DeformConv<offset_group = 2>(x, x, x)", "offset_group does not divide"),
        ("Col2Im(x, pair, pair)", "needs an input of rank 3"),
    ],
)
def test_bad_nodes(node, message):
    text = f"""(float[1, 3, 4, 4] x, float[2, 4] rois) => (float[] y) <int64[2] pair = {{2, 2}}>
        {{ y = {node} }}"""
    with pytest.raises(fusec.Error, match=message):
        fusec.compile(parse(text, 22))
