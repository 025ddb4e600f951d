"""Sizes that come from data: one compilation gives what ONNX Runtime gives, for every value."""

import re

import fusec
import numpy as np
import pytest
from onnx_support import assert_same, parse, run_reference

RANDOM = np.random.default_rng(0)
MOST, LEAST = 2**63 - 1, -(2**63)


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape) + 1


def sparse(share, *shape):
    return np.float32(RANDOM.random(shape) < share) * counting(*shape)


def feeds(program, arguments):
    pairs = zip(program.inputs, arguments, strict=True)
    return {port.name: np.asarray(argument, port.dtype) for port, argument in pairs}


def check(folder, target, text, calls):
    model = parse(text)
    program = fusec.compile(model, target, save_graphs=folder)
    marker = folder / "0-imported.mlir"
    imported = marker.read_text()
    marker.unlink()
    for arguments in calls:
        inputs = feeds(program, arguments)
        assert_same(program(**inputs), run_reference(model, inputs), rtol=1e-5, atol=1e-5)
        assert not marker.exists(), f"it compiled again for {arguments}"
    return imported


def over(x, *lists):
    return [(x, *each) if isinstance(each, tuple) else (x, each) for each in lists]


def resize(operands, kind, settings=""):
    return f"""(float[1, 1, 5, 6] x, {kind}[2] given) => (float[?, ?, ?, ?] y)
        <{kind}[2] ones = {{1, 1}}> {{
        all = Concat<axis = 0>(ones, given) y = Resize<{settings}>(x, {operands}) }}"""


CASES = {
    "non_zero": (
        "(float[n] x) => (int64[1, ?] y) { y = NonZero(x) }",
        [(sparse(s, n),) for s in (0, 0.02, 0.5, 1) for n in (0, 1, 31, 32, 64, 333)]
        + [([np.nan, -0.0, 1e-45, 0, -np.inf],)],
    ),
    "non_zero_of_rank_3": (
        "(int32[a, 3, b] x) => (int64[3, ?] y) { y = NonZero(x) }",
        [(sparse(0.4, a, 3, b),) for a, b in [(2, 37), (1, 1), (0, 5), (4, 0)]],
    ),
    "compress": (
        "(float[3, n] x, bool[m] kept) => (float[3, ?] y) { y = Compress<axis = -1>(x, kept) }",
        over(counting(3, 40), *(sparse(s, m) for s in (0, 0.5) for m in (40, 7, 50, 0))),
    ),
    "compress_flat": (
        "(float[n, 5] x, bool[12] kept) => (float[?] y) { y = Compress(x, kept) }",
        [(counting(n, 5), sparse(0.6, 12)) for n in (3, 2)],
    ),
    "reshape": (
        "(float[n, 6] x, int64[3] shape) => (float[?, ?, ?] y) { y = Reshape(x, shape) }",
        over(counting(4, 6), [2, 3, 4], [0, 0, 1], [-1, 2, 2], [0, -1, 3], [1, 24, -1])
        + over(counting(0, 6), [0, 2, 3], [-1, 3, 1]),
    ),
    "reshape_with_zeros": (
        "(float[n, 2] x, int64[2] to) => (float[?, ?] y) { y = Reshape<allowzero = 1>(x, to) }",
        over(counting(0, 2), [5, 0], [0, 0]) + over(counting(3, 2), [1, -1]),
    ),
    "reshape_to_a_count": (
        """(float[n, 4] x, bool[n] kept) => (float[?, ?] y) <int64[1] rest = {-1}> {
            rows = Compress<axis = 0>(x, kept) k = Shape<end = 1>(rows) turned = Transpose(rows)
            shape = Concat<axis = 0>(k, rest) y = Reshape(turned, shape) }""",
        over(counting(3, 4), [1, 0, 1], [0, 0, 0], [0, 1, 0]),
    ),
    "slice": (
        """(float[2, n] x, int64[1] start, int64[1] end, int64[1] step) => (float[2, ?] y)
            <int64[1] axes = {1}> { y = Slice(x, start, end, axes, step) }""",
        [
            (counting(2, n), [start], [end], [step])
            for n in (0, 21)
            for start in (LEAST, -30, -2, 0, 3, 21, MOST)
            for end in (LEAST, -1, 0, 19, 30)
            for step in (-MOST, -2, 1, 3, MOST)
        ],
    ),
    "slice_of_a_selection": (
        """(float[n] x, bool[n] kept) => (float[?] y, float[?] z)
            <int64[1] back = {-3}, int64[1] two = {2}, int64[1] end = {5}> {
            some = Compress(x, kept) y = Slice(some, back, end) z = Slice(some, two, back) }""",
        over(counting(9), *(np.arange(9) < k for k in range(10))),
    ),
    "expand": (
        "(float[n, 1] x, int64[3] shape) => (float[?, ?, ?] y) { y = Expand(x, shape) }",
        over(counting(3, 1), [2, 3, 20], [1, 1, 1], [0, 1, 2])
        + over(counting(1, 1), [1, 4, 2], [1, 0, 2]),
    ),
    "tile": (
        "(float[2, n] x, int64[2] times) => (float[?, ?] y) { y = Tile(x, times) }",
        over(counting(2, 3), [1, 1], [2, 7], [0, 2]) + over(counting(2, 0), [2, 2]),
    ),
    "pad": (
        "(float[3, n] x, int64[4] pads) => (float[?, ?] y) { y = Pad(x, pads) }",
        over(counting(3, 5), [0, 0, 0, 0], [1, 20, 2, 1], [-1, 2, 1, -3], [0, -7, 0, 4])
        + over(counting(3, 5), [5, 0, -4, 0], [-3, 0, 0, 0]),
    ),
    "pad_by_reflection": (
        '(float[m, n] x, int64[4] pads) => (float[?, ?] y) { y = Pad<mode = "reflect">(x, pads) }',
        over(counting(3, 5), [0, 0, 0, 0], [1, 4, 2, 1], [-1, 2, 1, -1])
        + over(counting(0, 5), [0, 1, 0, 1]),
    ),
    "center_crop": (
        "(float[4, 5] x, int64[2] shape) => (float[?, ?] y) { y = CenterCropPad(x, shape) }",
        over(counting(4, 5), [1, 8], [7, 2], [4, 5]),
    ),
    "split": (
        """(float[n, 2] x, int64[3] lengths) => (float[?, 2] a, float[?, 2] b, float[?, 2] c) {
            a, b, c = Split(x, lengths) }""",
        over(counting(6, 2), [1, 2, 3], [0, 6, 0]),
    ),
    "split_of_a_selection": (
        """(float[n] x, bool[n] kept) => (float[?] a, float[?] b) {
            some = Compress(x, kept) a, b = Split<num_outputs = 2>(some) }""",
        over(counting(6), *(np.arange(6) < k for k in (2, 5, 6))),
    ),
    "range": (
        "(int32 start, int32 end, int32 step) => (int32[?] y) { y = Range(start, end, step) }",
        [(0, 40, 1), (3, 3, 1), (5, 1, 2), (5, -6, -2), (-7, 8, 5), (1, 5, -1)],
    ),
    "range_of_floats": (
        "(float start, float end, float step) => (float[?] y) { y = Range(start, end, step) }",
        [(0, 4, 0.25), (1, 0, 1), (2.5, -1, -0.7)],
    ),
    "constant_of_shape": (
        "(int64[2] shape) => (float[?, ?] y) { y = ConstantOfShape<value = float[1] {2}>(shape) }",
        [([2, 3],), ([0, 4],), ([70, 1],)],
    ),
    "one_hot": (
        """(int64[4] labels, float depth) => (float[4, ?] y) <float[2] values = {-1, 2}> {
            y = OneHot(labels, depth, values) }""",
        over([0, 2, -1, 5], 3, 1, 6.5),
    ),
    "resize_to_sizes": (
        resize(", , all", "int64", 'mode = "linear"'),
        over(counting(1, 1, 5, 6) ** 2, [5, 6], [3, 17], [1, 1]),
    ),
    "resize_by_scales": (
        resize(", all", "float", 'mode = "nearest"'),
        over(counting(1, 1, 5, 6), [1, 1], [2, 0.7], [0.5, 3.3]),
    ),
    "resize_with_antialias": (
        resize(", all", "float", 'mode = "linear", antialias = 1, exclude_outside = 1'),
        over(counting(1, 1, 5, 6), [0.4, 0.5], [2, 0.34]),
    ),
    "resize_in_proportion": (
        """(float[5, 8] x, int64[2] to) => (float[?, ?] y) {
            y = Resize<keep_aspect_ratio_policy = "not_larger">(x, , , to) }""",
        over(counting(5, 8), [10, 10], [3, 30]),
    ),
    "broadcast": (
        """(float[n] x, bool[n] one, bool[n] other) => (float[?] y) {
            a = Compress(x, one) b = Compress(x, other)
            c = Sub(a, b) d = Mul(c, a) y = Add(b, d) }""",
        [
            (counting(80), np.arange(80) < a, np.arange(80)[::-1] < b)
            for a, b in [(70, 70), (1, 70), (70, 1), (1, 1), (0, 1), (1, 0), (0, 0)]
        ],
    ),
    "broadcast_to_a_number": (
        """(float[n] x, bool[n] kept, float[2, 3] z) => (float[2, 3] y) {
            some = Compress(x, kept) y = Add(z, some) }""",
        [(counting(4), kept, counting(2, 3)) for kept in ([1, 1, 0, 1], [0, 0, 1, 0])],
    ),
}


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
@pytest.mark.parametrize("name", CASES)
def test_one_compilation_serves_every_value(name, target, tmp_path):
    text, calls = CASES[name]
    check(tmp_path, target, text, calls if target == "cpu" else calls[:: 1 + len(calls) // 12])


def test_long_masks():
    program = fusec.compile(parse(CASES["non_zero"][0]))
    for share in 0.0001, 0.5, 1:
        x = sparse(share, 1_000_003)
        assert_same(program(x), [np.int64(x.nonzero())])


def test_non_zero_of_a_scalar_has_no_coordinates():
    program = fusec.compile(parse("(float x) => (int64[0, ?] y) { y = NonZero(x) }"))
    assert [program(np.float32(x))[0].shape for x in (0, 2)] == [(0, 0), (0, 1)]


def test_known_entries_stay_known():
    text = """(float[n, 12] x, int64[1] k) => (float[?, ?, ?] y) <int64[1] four = {4}> {
        rows = Shape<end = 1>(x) shape = Concat<axis = 0>(rows, k, four)
        narrow = Cast<to = 6>(shape) wide = Cast<to = 7>(narrow) y = Reshape(x, wide) }"""
    assert fusec.compile(parse(text)).outputs[0].shape == ("n", 3, 4)


def test_a_value_that_is_read_twice_is_one_size(tmp_path):
    text = """(int64[9] x) => (int64[?] y, int64[?] z, int64[1, ?] p, int64[1, ?] q)
        <int64 zero = {0}, int64 one = {1}, int64[1] first = {0}> {
        a = ReduceMax<keepdims = 0>(x) b = ReduceMax<keepdims = 0>(x) list = Unsqueeze(b, first)
        y = Range(zero, a, one) z = Expand(one, list) p = NonZero(x) q = NonZero(x) }"""
    check(tmp_path, "cpu", text, [(np.arange(9),), (np.zeros(9),)])
    y, z, p, q = (port.shape for port in fusec.compile(parse(text)).outputs)
    assert y == z and p == q


def test_a_long_chain_of_cuts_keeps_its_sizes_short(tmp_path):
    cuts = " ".join(f"t{i + 1} = Slice(t{i}, start, end)" for i in range(24))
    text = f"""(float[n] x, bool[n] kept) => (float[?] t24)
        <int64[1] start = {{1}}, int64[1] end = {{-2}}> {{ t0 = Compress(x, kept) {cuts} }}"""
    check(tmp_path, "cpu", text, over(counting(90), np.ones(90), np.arange(90) < 9))


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("constant_of_shape", ([2, -3],), "ConstantOfShape_y.*-3"),
        ("constant_of_shape", ([2**40, 2**40],), "too large|64 bits|overflow"),
        ("constant_of_shape", ([2**25, 2**25],), "memory"),
        ("reshape", (counting(4, 6), [5, 5, 1]), "Reshape_y.*cannot reshape"),
        ("reshape", (counting(4, 6), [5, -1, 1]), "Reshape_y.*cannot reshape"),
        ("reshape", (counting(4, 6), [24, -1, -1]), "Reshape_y.*-1"),
        ("reshape", (counting(4, 6), [24, -2, 1]), "Reshape_y.*-2"),
        ("reshape", (counting(4, 6), [2**62 + 6, 4, 1]), "too large|64 bits|overflow"),
        ("slice", (counting(2, 3), [0], [1], [0]), "Slice_y.*its step is 0"),
        ("expand", (counting(3, 1), [1, 2, 1]), "Expand_y.*do not broadcast"),
        ("pad", (counting(3, 5), [-2, 0, -2, 0]), "Pad_y.*crops more"),
        ("pad", (counting(3, 5), [LEAST, 0, 0, 0]), "Pad_y|64 bits|overflow"),
        ("split", (counting(6, 2), [1, 2, 2]), "cannot split"),
        ("range", (0, 5, 0), "Range_y.*its step is 0"),
        ("range_of_floats", (0, np.nan, 1), "Range_y.*no end"),
        ("one_hot", ([0] * 4, 0), "OneHot_y.*depth"),
        ("resize_by_scales", (counting(1, 1, 5, 6), [1, np.nan]), "Resize_y.*a scale"),
        ("broadcast", (counting(3), [1, 1, 0], [1, 1, 1]), "Sub_c.*do not broadcast"),
    ],
)
def test_bad_values_are_reported(name, arguments, message):
    text, calls = CASES[name]
    program = fusec.compile(parse(text))
    with pytest.raises((fusec.Error, MemoryError)) as error:
        program(**feeds(program, arguments))
    assert re.search(message, str(error.value))
    inputs = feeds(program, calls[0])
    assert_same(program(**inputs), run_reference(parse(text), inputs), rtol=1e-5)


SQUEEZE = "(float[{}] x) => (int64[?] y) {{ places = NonZero(x) y = Squeeze(places) }}"


def test_a_rank_that_follows_from_a_small_input_is_compiled_for():
    program = fusec.compile(parse(SQUEEZE.format(3)))
    assert [program(np.float32(x))[0].shape for x in ([1, 0, 1], [0, 1, 0])] == [(2,), ()]


@pytest.mark.parametrize("output", ["int64[?] y", "y"])
def test_a_rank_that_follows_from_a_large_input_is_the_usual_one(output):
    program = fusec.compile(parse(SQUEEZE.format("n").replace("int64[?] y", output)))
    assert program(np.float32([1, 0, 1]))[0].tolist() == [0, 2]
    with pytest.raises(fusec.Error, match=r"output 'y' is i64\[\] on the path"):
        program(np.float32([0, 1, 0]))


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
def test_squeezing_a_size_from_data_drops_it_if_it_is_1(tmp_path, target):
    text = """(float[n] x) => (float[?] y, int64[?] shape) <int64[1] flat = {-1}> {
        places = NonZero(x) list = Squeeze(places) kept = Gather(x, list)
        shape = Shape(kept) y = Reshape(kept, flat) }"""
    check(tmp_path, target, text, [([0, 2, 3],), ([0, 2, 0],), ([0, 0, 0],)])


def test_squeezing_several_sizes_from_data(tmp_path):
    text = """(int64[3] sizes) => (int64[?] y) {
        zeros = ConstantOfShape(sizes) fewer = Squeeze(zeros) y = Shape(fewer) }"""
    check(tmp_path, "cpu", text, [([a, b, c],) for a in (1, 2) for b in (0, 1) for c in (1, 3)])


@pytest.mark.parametrize("product", ["MatMul(a, b)", 'Einsum<equation = "bij,bjk->bik">(a, b)'])
def test_products_broadcast_a_batch_from_data(tmp_path, product):
    text = f"""(float[3, 2, 4] x, float[3, 4, 5] w, int64[1] i, int64[1] j) => (float[?, ?, ?] y)
        <int64[1] first = {{0}}> {{
        a = Slice(x, first, i) b = Slice(w, first, j) y = {product} }}"""
    lengths = [(3, 1), (1, 2), (2, 2), (1, 1)]
    check(
        tmp_path,
        "cpu",
        text,
        [(counting(3, 2, 4), counting(3, 4, 5), [i], [j]) for i, j in lengths],
    )


def test_a_node_is_compiled_for_each_meaning_that_data_may_give_it(tmp_path):
    text = """(float[1, 4, 2] x, int64[1] parts) => (float[?, ?, ?] y)
        <int64[1] first = {0}, int64[1] last = {2}> {
        signal = Slice(x, first, parts, last) y = DFT(signal) }"""
    check(tmp_path, "cpu", text, over(counting(1, 4, 2), [1], [2]))


def test_repeat_interleave_as_pytorch_exports_it(tmp_path):
    text = """(float[n, 4] x, int64[n] repeats) => (float[?, 4] y)
        <bool on = {1}, int64[1] width = {4}> {
        steps = Size(repeats) length = Shape(repeats)
        ones = ConstantOfShape<value = int64[1] {1}>(length)
        rows = SplitToSequence(x, ones) counts = SplitToSequence(repeats, ones)
        none = SequenceEmpty()
        all = Loop(steps, on, none) <body = step (int64 i, bool go, done) => (bool more, longer) {
            row = SequenceAt(rows, i) count = SequenceAt(counts, i)
            shape = Concat<axis = 0>(count, width) many = Expand(row, shape)
            longer = SequenceInsert(done, many) more = Identity(go) }>
        y = ConcatFromSequence<axis = 0>(all) }"""
    check(tmp_path, "cpu", text, [(counting(n, 4), np.arange(n) % 3) for n in (3, 16, 200)])


def test_splitting_by_a_list_of_symbolic_length(tmp_path):
    text = """(float[n] x, float[m] z) => (float[?] y)
        <int64 zero = {0}, int64 one = {1}, int64 last = {-1}> {
        count = Size(x) lengths = Range(zero, count, one)
        parts = SplitToSequence(z, lengths) y = SequenceAt(parts, last) }"""
    check(tmp_path, "cpu", text, [(counting(n), counting(n * (n - 1) // 2)) for n in (3, 5)])


def test_a_condition_on_all_positions_fixes_no_size(tmp_path):
    text = """(float[n] x) => (float[?] y) <int64 zero = {0}, int64 one = {1}, int64 most = {7}> {
        count = Size(x) positions = Range(zero, count, one) last = ReduceMax(positions)
        long = Greater(last, most)
        y = If(long) <then_branch = a () => (r) { r = Neg(x) },
                      else_branch = b () => (r) { r = Sqrt(x) }> }"""
    check(tmp_path, "cpu", text, [(counting(n),) for n in (3, 8, 9, 16)])


def test_a_list_that_starts_empty_is_as_long_as_its_loop_ran(tmp_path):
    text = """(float[1] x) => (float[?] y)
        <bool on = {1}, int64 most = {10}, int64[1] first = {0}, float enough = {3}> {
        none = Slice(x, first, first)
        y = Loop(most, on, none) <body = step (int64 i, bool go, list) => (bool more, longer) {
            longer = Concat<axis = 0>(list, x) total = ReduceSum<keepdims = 0>(longer)
            more = Less(total, enough) }> }"""
    check(tmp_path, "cpu", text, [([1],), ([0.1],), ([5],)])
