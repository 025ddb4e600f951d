"""Models whose sizes, branches and trip counts depend on the values of their inputs."""

from concurrent.futures import ThreadPoolExecutor

import fusec
import numpy as np
import pytest
from onnx_support import assert_same, parse, run_reference

SUM = parse("(float[n, 2, 3] x, int64[2] axes) => (float[?, ?, ?] y) { y = ReduceSum(x, axes) }")
# The axis is the input's remainder, so any number of values can be given.
UNSQUEEZE = parse("""(int64[1] value) => (int64[?, ?] y) <int64[1] two = {2}> {
    axes = Mod(value, two) y = Unsqueeze(value, axes) }""")


def counting(count):
    return np.arange(count, dtype=np.float32)


def check(text, *calls):
    model = parse(text)
    program = fusec.compile(model)
    for inputs in calls:
        assert_same(program(**inputs), run_reference(model, inputs), rtol=1e-6)
    return program


def test_values_are_checked_at_each_call():
    program = fusec.compile(SUM)
    assert program.outputs == (fusec.Port("y", "float32", ("?", "?", "?")),)
    x, axes = counting(24).reshape(4, 2, 3), np.int64([0, 0])
    for wanted in [(0, 1), (1, 2), (0, 1), (2, 0)]:
        axes[:] = wanted
        for given in axes, axes[::-1], np.repeat(axes, 2)[::2]:
            assert_same(program(x, given), [x.sum(wanted, keepdims=True)])


def test_other_sizes_stay_symbolic():
    program = fusec.compile(SUM)
    first, second = (program.text("fused", np.ones((n, 2, 3), "f"), [1, 2]) for n in (4, 10))
    assert first == second


def test_bad_values_are_reported():
    program, x = fusec.compile(SUM), np.ones((4, 2, 3), "f")
    with pytest.raises(fusec.Error, match=r"axis 5 is out of range .* values of input 'axes'"):
        program(x, [1, 5])
    with pytest.raises(fusec.Error, match=r"'axes' must be i64\[2\]"):
        program(x, [1])
    with pytest.raises(fusec.Error, match="depend on the values of input 'axes'"):
        program.explain()


def test_length_of_a_shape_may_vary():
    text = "(float[12] x, int64[k] shape) => (float[?, ?] y) { y = Reshape(x, shape) }"
    shapes = [3, 4], [2, -1, 2], [6, 2]
    check(text, *({"x": counting(12), "shape": np.int64(shape)} for shape in shapes))


def test_length_of_a_deciding_input_may_vary():
    text = "(float[2, 3, 4] x, int64[k] axes) => (float[?, ?, ?] y) { y = ReduceSum(x, axes) }"
    x = counting(24).reshape(2, 3, 4)
    program = check(text, *({"x": x, "axes": np.int64(axes)} for axes in ([1], [0, 2], [], [2])))
    with pytest.raises(fusec.Error, match="over 64 elements"):
        program(x, np.zeros(65, np.int64))


def test_kept_compilations_are_bounded(tmp_path):
    program = fusec.compile(UNSQUEEZE, save_graphs=tmp_path)

    def compiles(size):
        marker = tmp_path / "0-imported.mlir"
        marker.unlink(missing_ok=True)
        assert program([size])[0].item() == size
        return marker.exists()

    assert all(compiles(size) for size in range(32))
    assert not any(compiles(size) for size in [*range(32), 16])
    assert compiles(32)
    assert [compiles(size) for size in (0, 16, 17)] == [False, False, True]


def test_threads_share_a_program_that_drops_compilations():
    program = fusec.compile(UNSQUEEZE)
    sizes = [size % 40 for size in range(0, 840, 7)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda size: program([size])[0].item(), sizes)) == sizes


def test_saved_graph_refuses_other_values(tmp_path):
    fusec.compile(UNSQUEEZE, save_graphs=tmp_path)([2])
    saved = fusec.compile(tmp_path / "0-imported.mlir")
    assert saved([2])[0].item() == 2
    with pytest.raises(fusec.Error, match="saved for other values"):
        saved([3])


def branches(if_true, if_false):
    return f"""y = If(c) <then_branch = a () => (float[?] r) {{ {if_true} }},
                          else_branch = b () => (float[?] r) {{ {if_false} }}>"""


DOUBLE_OR_NEGATE = branches("r = Concat<axis = 0>(x, x)", "r = Neg(x)")
IS_POSITIVE = "total = ReduceSum(x) zero = Constant<value_float = 0.0>() c = Greater(total, zero) "


def test_branch_on_a_size():
    test = "n = Size(x) three = Constant<value_int = 3>() c = Less(n, three) "
    text = f"(float[n] x) => (float[?] y) {{ {test} {DOUBLE_OR_NEGATE} }}"
    check(text, *({"x": counting(n)} for n in (5, 2, 3, 0)))


def test_branch_on_a_flag():
    text = f"(float[n] x, bool c) => (float[?] y) {{ {DOUBLE_OR_NEGATE} }}"
    check(text, *({"x": counting(3), "c": np.array(flag)} for flag in (True, False, True)))


def test_branch_on_data_is_a_select():
    text = (
        f"(float[n] x) => (float[?] y) {{ {IS_POSITIVE} {branches('r = Sqrt(x)', 'r = Neg(x)')} }}"
    )
    program = check(text, {"x": counting(100)}, {"x": -counting(100)})
    assert program.outputs[0].shape == ("n",)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("r = Concat<axis = 0>(x, x)", r"a result may be f32\[200\] or f32\[100\]"),
        ("i = Cast<to = 7>(x) r = Gather(x, i)", "node 'Gather_r' might fail"),
        ("r = MatMul(x, total)", "its then_branch cannot always run"),
    ],
)
def test_branch_on_data_is_refused_where_a_select_would_be_wrong(body, reason):
    text = f"(float[100] x) => (float[?] y) {{ {IS_POSITIVE} {branches(body, 'r = Neg(x)')} }}"
    with pytest.raises(fusec.Error, match=rf"\(If\): {reason}.*input 'x'"):
        fusec.compile(parse(text))


def test_loop_over_a_size_with_a_nested_branch_and_a_scan_output():
    text = """(float[n, 3] x, float[3] start) => (float[3] y, float[?, 3] steps) {
        shape = Shape<end = 1>(x) count = Squeeze(shape) two = Constant<value_int = 2>()
        y, steps = Loop(count, , start) <body = step (int64 i, bool go, float[3] sum)
                                                => (bool more, float[3] next, float[3] seen) {
            more = Identity(go) row = Gather(x, i) odd = Mod(i, two) c = Cast<to = 9>(odd)
            next = If(c) <then_branch = a () => (float[3] r) { r = Sub(sum, row) },
                          else_branch = b () => (float[3] r) { r = Add(sum, row) }>
            seen = Identity(next) }> }"""
    check(text, *({"x": counting(3 * n).reshape(n, 3), "start": counting(3)} for n in (4, 1, 0)))


def test_loop_that_builds_a_sequence():
    text = """(float[2] x, int64 count) => (float[?] y) {
        none = SequenceEmpty()
        all = Loop(count, , none) <body = step (int64 i, bool go, seq(float[2]) sofar)
                                          => (bool more, seq(float[2]) next) {
            more = Identity(go) f = Cast<to = 1>(i) e = Add(x, f) next = SequenceInsert(sofar, e) }>
        most = SequenceErase(all) y = ConcatFromSequence<axis = 0>(most) }"""
    check(text, *({"x": counting(2), "count": np.array(count)} for count in (2, 5)))


def doubling(count):
    return f"""(float[100] x) => (float[100] y) <int64 count = {{{count}}}, bool on = {{1}}> {{
        y = Loop(count, on, x) <body = step (int64 i, bool go, float[100] v)
                                       => (bool more, float[100] next) {{
            next = Add(v, v) top = ReduceMax<keepdims = 0>(next)
            limit = Constant<value_float = 1000.0>() more = Less(top, limit) }}> }}"""


def test_loop_that_stops_on_data():
    check(doubling(6), *({"x": counting(100) * scale} for scale in (0, 0.125, 1, 100)))
    with pytest.raises(fusec.Error, match=r"\(Loop\): it has no trip count of at most 1024"):
        fusec.compile(parse(doubling(2**62)))


def test_endless_loop_is_refused():
    text = """(float[1] x) => (float[1] y) <bool on = {1}> {
        y = Loop("", on, x) <body = step (int64 i, bool go, float[1] v)
                            => (bool more, float[1] next) {
            more = Identity(go) next = Neg(v) }> }"""
    with pytest.raises(fusec.Error, match="runs more than 1024 times"):
        fusec.compile(parse(text))


@pytest.mark.parametrize("rank", ["", "[1]"])
def test_loop_counts_in_the_rank_that_its_body_declares(rank):
    text = f"""(float[2] x, int64 count) => (int64[] steps, bool[] flags) <bool{rank} on = {{1}}> {{
        steps, flags = Loop(count, on) <body = step (int64{rank} i, bool{rank} go)
                                       => (bool{rank} more, int64{rank} seen, bool{rank} went) {{
            more = Identity(go) seen = Identity(i) went = Not(go) }}> }}"""
    check(text, {"x": counting(2), "count": np.array(3)})


def test_sizes_of_one_name_may_differ_as_in_a_merged_decoder():
    text = """(float[batch, seq] x, float[batch, seq] past, bool[1] c) => (float[?, ?] y) {
        y = If(c) <then_branch = a () => (float[?, ?] r) { r = Concat<axis = 1>(past, x) },
                   else_branch = b () => (float[?, ?] r) { r = Neg(x) }> }"""
    x = counting(6).reshape(2, 3)
    steps = [((0, 0), False), ((2, 3), True), ((1, 0), False), ((2, 5), True), ((2, 3), False)]
    program = check(
        text, *({"x": x, "past": np.ones(sizes, "f"), "c": np.bool_([c])} for sizes, c in steps)
    )
    with pytest.raises(fusec.Error, match=r"(?s)give axis 0 the size 2, which 'batch' has.*Concat"):
        program(x, np.ones((3, 3), "f"), np.bool_([True]))


def test_concat_ignores_the_other_sizes_of_an_empty_cache():
    text = """(float[batch, past, 2] cache, float[batch, seq, 2] x) => (float[?, ?, 2] y) {
        y = Concat<axis = 1>(cache, x) }"""
    x = counting(12).reshape(2, 3, 2)
    program = check(text, *({"cache": np.ones((n, 0, 2), "f"), "x": x} for n in (0, 1, 2)))
    with pytest.raises(fusec.Error, match="give axis 0 the size 1"):
        program(np.ones((1, 1, 2), "f"), x)
