"""TopK with a computed k, Unique and NonMaxSuppression, whose sizes come from data."""

import fusec
import numpy as np
import pytest
from onnx_support import assert_same, parse, run_reference
from suite import FULL

TARGETS = ["cpu", "cuda-sim"]


def check(text, calls, target="cpu"):
    model = parse(text)
    program = fusec.compile(model, target)
    for inputs in calls:
        assert_same(program(**inputs), run_reference(model, inputs))
    return program


@pytest.mark.parametrize("target", TARGETS)
def test_top_k_of_as_many_as_are_positive(target):
    text = """(float[m, n] x) => (float[] y, int64[] i) <float zero = {0}, int64[1] axis = {1}> {
        positive = Greater(x, zero)
        ones = Cast<to = 7>(positive)
        counts = ReduceSum<keepdims = 0>(ones, axis)
        k = ReduceMin(counts)
        y, i = TopK(x, k) }"""
    x = np.random.default_rng(0).normal(size=(3, 400)).round(1).astype(np.float32)
    check(text, [{"x": x + np.float32(shift)} for shift in (0, -2, -9, 9)], target)


@pytest.mark.parametrize("k", [-1, 6])
def test_top_k_of_a_count_that_is_wrong(k):
    text = """(float[n] x, int64[9] counts) => (float[] y) {
        k = ReduceSum(counts)
        y, i = TopK(x, k) }"""
    with pytest.raises(fusec.Error, match="TopK"):
        fusec.compile(parse(text))(np.zeros(5, np.float32), np.int64([k, *[0] * 8]))


def unique(element, attributes):
    return f"""({element}[a, b, c] x) => ({element}[] y, int64[] i, int64[] j, int64[] k) {{
        y, i, j, k = Unique<{attributes}>(x) }}"""


@pytest.mark.parametrize(
    ("element", "dtype", "attributes", "target"),
    [
        ("float", "f4", "sorted = 1", "cpu"),
        ("int64", "i8", "sorted = 0", "cpu"),
        ("int8", "i1", "sorted = 1, axis = 1", "cpu"),
        ("float", "f4", "sorted = 0, axis = -1", "cpu"),
        ("float", "f4", "sorted = 0, axis = 1", "cuda-sim"),
    ],
)
def test_unique(element, dtype, attributes, target):
    random = np.random.default_rng(0)
    shapes = [(1, 1, 1), (2, 300, 2), (2, 2, 90), (1, 70, 1)]
    calls = [{"x": random.integers(-1, 2, shape).astype(dtype)} for shape in shapes]
    calls.append({"x": random.integers(-99, 99, (3, 9, 8)).astype(dtype)})
    check(unique(element, attributes), calls, target).verify(**calls[-1])


def test_unique_joins_zeros_and_nans_as_numpy_does():
    program = fusec.compile(parse(unique("float", "sorted = 1")))
    x = np.float32([np.nan, -0.0, 2, 0.0, -np.nan, -np.inf, 2, np.nan])
    for part in (x, x[:0]):
        expected = np.unique(part, return_index=True, return_inverse=True, return_counts=True)
        assert_same(program(part.reshape(1, 1, -1)), expected)


def suppression(inputs="most, overlap, least", centers=0):
    types = {"most": "int64[1]", "overlap": "float[1]", "least": "float"}
    ports = "".join(f", {kind} {name}" for name, kind in types.items() if name in inputs)
    operands = f"boxes, scores, {inputs}".strip(", ")
    return f"""(float[b, n, 4] boxes, float[b, c, n] scores{ports}) => (int64[] kept) {{
        kept = NonMaxSuppression<center_point_box = {centers}>({operands}) }}"""


def scene(batches, classes, count, most, overlap, least, extent=20):
    """On a grid, so that scores tie, and overlaps fall right on a threshold of a half or a quarter.
    Some boxes are flipped, empty or NaN."""
    random = np.random.default_rng(count)
    boxes = random.integers(-1, extent, (batches, count, 4)).astype(np.float32)
    boxes[:, 1::3] += random.random(boxes[:, 1::3].shape, np.float32)
    boxes[:, 50::97, 1] = np.nan
    scores = random.random((batches, classes, count), np.float32).round(2)
    scores *= np.linspace(1, 0.4, classes, dtype=np.float32)[:, None]
    settings = {"most": np.int64([most]), "overlap": np.float32([overlap])}
    return {"boxes": boxes, "scores": scores, **settings, "least": np.array(least, np.float32)}


SCENES = [
    (1, 1, 1, 5, 0.5, -1),
    (2, 3, 70, 2**63 - 1, 0.5, 0.5),
    (1, 2, 64, 3, 0.25, 0.1),
    (2, 2, 30, 0, 0.5, 0),
    (1, 2, 30, -4, 0.5, 0),
    (1, 2, 30, 9, 0.5, 2),
    (1, 2, 600, 500, 0, 0.01),
]


@pytest.mark.parametrize(("centers", "target"), [(0, "cpu"), (1, "cpu"), (0, "cuda-sim")])
def test_suppression(centers, target):
    calls = [scene(*settings) for settings in SCENES]
    if target == "cpu":
        calls += [scene(2, 5, 3000, 400, 0.45, 0.45), scene(1, 2, 2500, 2500, 1, -np.inf)]
        calls += [scene(2, 3, n, n // 3, n % 10 / 10, n % 7 / 7) for n in range(1, 900 * FULL, 7)]
    check(suppression(centers=centers), calls, target).verify(**calls[1])


@pytest.mark.parametrize("inputs", ["", "most", "most, overlap", 'most, "", least'])
def test_suppression_without_optional_inputs(inputs):
    given = scene(2, 2, 100, 20, 0.5, 0.3)
    check(suppression(inputs), [{k: v for k, v in given.items() if k in f"boxes scores {inputs}"}])


def test_suppression_of_a_row_in_which_each_box_hides_the_next():
    """A box is kept because the one that would suppress it is not, all along the row."""
    left = np.arange(200, dtype=np.float32)
    given = scene(1, 1, 200, 200, 0.3, -1000)
    given["boxes"] = np.stack([left, 0 * left, left + 2, 0 * left + 1], -1)[None]
    given["scores"] = -left[None, None]
    (kept,) = check(suppression(), [given])(**given)
    assert kept[:, 2].tolist() == [*range(0, 200, 2)]


@pytest.mark.parametrize("sizes", [(0, 2, 5), (2, 0, 5), (2, 2, 0)])
def test_suppression_of_nothing(sizes):
    (kept,) = fusec.compile(parse(suppression()))(**scene(*sizes, 5, 0.5, 0))
    assert kept.shape == (0, 3)


def test_suppression_of_each_image_in_a_loop():
    text = """(float[b, n, 4] boxes, float[b, c, n] scores) => (int64[] all)
        <int64[1] zero = {0}, int64[1] most = {7}, float[1] overlap = {0.5}, float[1] least = {0.6},
         int64[2] none = {0, 3}> {
        count = Shape<end = 1>(boxes)
        steps = Squeeze(count)
        start = ConstantOfShape<value = int64[1] {0}>(none)
        all = Loop<body = body (int64 i, bool go, int64[k, 3] some) => (bool on, int64[m, 3] more) {
            at = Unsqueeze(i, zero)
            own_boxes = Gather(boxes, at)
            own_scores = Gather(scores, at)
            kept = NonMaxSuppression(own_boxes, own_scores, most, overlap, least)
            more = Concat<axis = 0>(some, kept)
            on = Identity(go)
        }>(steps, "", start) }"""
    given = scene(3, 2, 40, 0, 0, 0)
    check(text, [{name: given[name] for name in ("boxes", "scores")}])


def test_a_size_from_the_unique_of_a_constant():
    text = """(float[9] x) => (float[] y) <int64[3] twice = {2, 1, 2}> {
        once = Unique(twice)
        k = ReduceSum(once)
        y, i = TopK(x, k) }"""
    check(text, [{"x": np.arange(9, dtype=np.float32)}])
