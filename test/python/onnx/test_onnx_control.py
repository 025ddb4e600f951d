"""If, Loop and Scan, and the sequences and optionals around them, against ONNX Runtime."""

import re

import fusec
import numpy as np
import onnx
import pytest
from artifact_support import export
from onnx import numpy_helper
from onnx_support import assert_same, parse, run_reference

# Unused ones are dropped.
CONSTANTS = """<bool on = {1}, int64 zero = {0}, int64 one = {1}, int64 two = {2},
    int64 last = {-1}, int64 endless = {9223372036854775807}, int64[1] first = {0},
    int64[1] second = {1}, float nought = {0}, float limit = {1000}>"""


def model(signature, nodes, opset=20):
    return parse(f"{signature} {CONSTANTS} {{ {nodes} }}", opset)


def counting(*sizes):
    return np.arange(np.prod(sizes), dtype=np.float32).reshape(sizes)


def branches(if_true, if_false, condition="c", result="y"):
    """Each of the two defines `r`."""
    return f"""{result} = If({condition}) <then_branch = a () => (r) {{ {if_true} }},
                                          else_branch = b () => (r) {{ {if_false} }}>"""


def body(state, results, nodes, more="more = Identity(go)"):
    return (
        f"<body = step (int64 i, bool go, {state}) => (bool more, {results}) {{ {nodes} {more} }}>"
    )


@pytest.fixture
def check(tmp_path):
    """Compares the results of each call, and that one compilation serves them all."""

    def run(proto, *calls, target="cpu", recompiles=False):
        program = fusec.compile(proto, target=target, save_graphs=tmp_path)
        (tmp_path / "0-imported.mlir").unlink()
        names = [port.name for port in program.inputs]
        for inputs in calls:
            feed = dict(zip(names, map(np.asarray, inputs), strict=True))
            assert_same(program(**feed), run_reference(proto, feed), rtol=1e-5, atol=1e-6)
        assert (tmp_path / "0-imported.mlir").exists() == recompiles
        return program

    return run


@pytest.fixture
def imported(tmp_path):
    def text(proto):
        fusec.compile(proto, save_graphs=tmp_path / "graphs")
        return (tmp_path / "graphs" / "0-imported.mlir").read_text()

    return text


on_each_target = pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
IS_POSITIVE = "total = ReduceSum(x) c = Greater(total, nought) "
DOUBLE_OR_NEGATE = branches("r = Concat<axis = 0>(x, x)", "r = Neg(x)")


# If


def test_branch_on_a_size_is_chosen_at_import(check, imported):
    proto = model("(float[n] x) => (y)", f"n = Size(x) c = Less(n, two) {DOUBLE_OR_NEGATE}")
    check(proto, *([counting(n)] for n in (5, 1, 2, 0)), recompiles=True)
    assert "fuse.if" not in imported(proto)


@on_each_target
def test_branch_on_a_flag(check, target):
    proto = model("(float[n] x, bool c) => (y)", DOUBLE_OR_NEGATE)
    check(proto, *([counting(n), c] for n in (7, 0) for c in (True, False)), target=target)


def test_branches_of_equal_sizes_keep_them(check):
    proto = model("(float[n] x) => (y)", IS_POSITIVE + branches("r = Sqrt(x)", "r = Neg(x)"))
    assert check(proto, [counting(100)], [-counting(100)]).outputs[0].shape == ("n",)


@on_each_target
@pytest.mark.parametrize(
    ("nodes", "error"),
    [
        ("i = Cast<to = 7>(x) j = Mul(i, two) r = Gather(x, j)", "node 'Gather_r'.*out of range"),
        ("r = Reshape(x, second)", r"node 'Reshape_r' \(Reshape\): cannot reshape"),
    ],
)
def test_branch_fails_only_if_it_is_taken(target, nodes, error):
    proto = model("(float[100] x) => (y)", IS_POSITIVE + branches(nodes, "r = Neg(x)"))
    program = fusec.compile(proto, target=target)
    assert_same(program(-counting(100)), [counting(100)])
    with pytest.raises(fusec.Error, match=error):
        program(counting(100))


def test_two_invalid_branches_are_refused():
    nodes = branches("r = Reshape(x, second)", "r = Squeeze(x, first)")
    with pytest.raises(fusec.Error, match=r"\(If\): node 'Reshape_r'"):
        fusec.compile(model("(float[100] x, bool c) => (y)", nodes))


def test_what_a_branch_assumes_stays_in_it(check):
    """The first takes the lengths to be equal, and the second has no such need."""
    nodes = branches("r = Add(x, z)", "r = Concat<axis = 0>(x, z)") + " m = Size(z) w = Neg(z)"
    proto = model("(float[a] x, float[b] z, bool c) => (y, m, w)", nodes)
    check(proto, [counting(5), counting(5), True], [counting(5), counting(7), False])
    program = check(proto, [counting(5), counting(1), True], recompiles=True)
    for _ in range(2):
        with pytest.raises(fusec.Error, match="do not broadcast"):
            program(counting(5), counting(7), True)
    assert_same(program(counting(1), counting(7), True)[:1], [counting(7)])


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
def test_reports_pass_over_a_compilation_that_a_branch_turns_down(target, tmp_path):
    nodes = "s = Softmax(x) " + branches("r = Add(s, z)", "r = Neg(s)")
    program = fusec.compile(model("(float[a] x, float[b] z, bool c) => (y)", nodes), target)
    inputs = [counting(5), counting(1), True]
    verified = program.verify(*inputs)
    assert verified["passed"]
    timed = program.bench(*inputs, trace=tmp_path / "trace.json")
    assert [k["name"] for k in timed["kernels"]] == [k["name"] for k in verified["kernels"]]


def test_branch_that_is_valid_only_in_an_unusual_case(check):
    squeezed = "s = Squeeze(x) r = Transpose<perm = [0]>(s)"
    proto = model("(float[n, 5] x, bool c) => (y)", branches(squeezed, "r = Gather(x, last)"))
    check(proto, [counting(1, 5), True], [counting(6, 5), False])


SQUEEZE_OR_NOT = IS_POSITIVE + branches("r = Squeeze(x, first)", "r = Neg(x)", result="either")


@on_each_target
def test_branches_that_differ_in_rank(check, target):
    nodes = SQUEEZE_OR_NOT + " e = Abs(either) s = Shape(e) y = ReduceSum<keepdims = 0>(e)"
    proto = model("(float[1, 100] x) => (s, y)", nodes)
    check(proto, [counting(1, 100)], [-counting(1, 100)], target=target)


def test_output_whose_rank_depends_on_data_has_the_declared_one():
    program = fusec.compile(model("(float[1, 100] x) => (float[?] either)", SQUEEZE_OR_NOT))
    assert_same(program(counting(1, 100)), [counting(100)])
    with pytest.raises(fusec.Error, match=r"'either' is f32\[1, 100\].*not its declared rank"):
        program(-counting(1, 100))


def test_output_whose_rank_depends_on_a_flag(check):
    proto = model(
        "(float[1, 100] x, bool c) => (float[?] y)", branches("r = Squeeze(x)", "r = Neg(x)")
    )
    check(proto, *([counting(1, 100), c] for c in (True, False)), recompiles=True)


def test_sizes_of_one_name_may_differ_as_in_a_merged_decoder(check):
    proto = model(
        "(float[batch, seq] x, float[batch, seq] past, bool[1] c) => (y)",
        branches("r = Concat<axis = 1>(past, x)", "r = Neg(x)"),
    )
    x = counting(2, 3)
    steps = [((0, 0), False), ((2, 3), True), ((1, 0), False), ((2, 5), True), ((2, 3), False)]
    program = check(proto, *([x, counting(*sizes), [c]] for sizes, c in steps), recompiles=True)
    with pytest.raises(fusec.Error, match=r"\(Concat\): an input has the sizes"):
        program(x, counting(3, 3), np.bool_([True]))


def with_weight(proto, weight):
    parsed = onnx.load_from_string(proto)
    parsed.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    return parsed.SerializeToString()


WEIGHT = np.float32(np.random.default_rng(0).normal(0, 0.2, (16, 16)))
DECODER = with_weight(
    model(
        "(float[1, seq, 16] x, float[1, past, 16] cache, bool[1] c) => (y, present)",
        """y, present = If(c) <then_branch = a () => (r, joined) {
            k = MatMul(x, w) joined = Concat<axis = 1>(cache, k)
            t = Transpose<perm = [0, 2, 1]>(joined)
            s = MatMul(x, t) p = Softmax(s) r = MatMul(p, joined)
        }, else_branch = b () => (r, k) {
            k = MatMul(x, w) t = Transpose<perm = [0, 2, 1]>(k)
            s = MatMul(x, t) p = Softmax(s) r = MatMul(p, k) }>""",
    ),
    WEIGHT,
)


def test_merged_decoder_is_one_program(check, imported):
    x, cache = counting(1, 5, 16) / 80, counting(1, 9, 16) / 140
    check(DECODER, [x, cache[:, :0], [False]], [x[:, :1], cache, [True]], [x, cache, [False]])
    assert imported(DECODER).count("fuse.parameter") == 1


def test_merged_decoder_is_one_artifact(tmp_path):
    program = fusec.load(export(DECODER, tmp_path / "decoder.o"))
    for length, past in [(5, 0), (1, 5)]:
        x, cache = counting(1, length, 16) / 80, counting(1, past, 16) / 80
        feed = {"x": x, "cache": cache, "c": np.bool_([past])}
        assert_same(program(**feed), run_reference(DECODER, feed), rtol=1e-5, atol=1e-6)


def test_merged_decoder_appends_in_place():
    program = fusec.compile(DECODER, tie={"present": "cache"})
    caches = [counting(1, 0, 16)]
    for step in range(4):
        feed = {"x": counting(1, 1, 16) / (9 + step), "cache": caches[-1], "c": np.bool_([step])}
        results = program(**feed)
        assert_same(results, run_reference(DECODER, feed), rtol=1e-5, atol=1e-6)
        caches.append(results[1])
    assert np.shares_memory(caches[-1], caches[-2])


# Loop


@on_each_target
def test_loop_over_a_size_with_a_nested_branch_and_a_scan_output(check, target):
    step = "row = Gather(x, i) odd = Mod(i, two) c = Cast<to = 9>(odd) "
    step += branches("r = Sub(sum, row)", "r = Add(sum, row)", result="next")
    proto = model(
        "(float[n, 3] x, float[3] start) => (y, steps)",
        "shape = Shape<end = 1>(x) count = Squeeze(shape) y, steps = Loop(count, , start) "
        + body("float[3] sum", "float[3] next, float[3] seen", step + " seen = Identity(next)"),
    )
    check(proto, *([counting(n, 3), counting(3)] for n in (4, 1, 0, 2000)), target=target)


def test_step_is_read_through_a_view_and_a_weight_is_held_once(check, imported):
    step = "row = Gather(x, i) p = MatMul(h, w) s = Add(p, row) next = Tanh(s)"
    nodes = "shape = Shape<end = 1>(x) count = Squeeze(shape) y = Loop(count, , start) "
    proto = model("(float[n, 16] x, float[16] start) => (y)", nodes + body("h", "next", step))
    proto = with_weight(proto, WEIGHT)
    check(proto, [np.sin(counting(30, 16)), counting(16) / 16])
    text = imported(proto)
    assert [text.count(f"fuse.{op} ") for op in ("loop", "parameter", "gather")] == [1, 1, 0]


def test_step_past_the_end_is_an_error():
    nodes = "y = Loop(count, , nought) " + body(
        "sum", "next", "e = Gather(x, i) next = Add(sum, e)"
    )
    program = fusec.compile(model("(float[n] x, int64 count) => (y)", nodes))
    assert_same(program(counting(5), np.array(5)), [np.float32(10)])
    with pytest.raises(fusec.Error, match="out of range"):
        program(counting(5), np.array(6))


@on_each_target
@pytest.mark.parametrize("count", ["count", "endless", '""'])
def test_loop_that_stops_on_data(check, target, count):
    step = "next = Add(v, v) top = ReduceMax<keepdims = 0>(next)"
    proto = model(
        "(float[100] x, int64 count, bool starts) => (y, tops)",
        f"y, tops = Loop({count}, starts, x) "
        + body("v", "next, float top", step, "more = Less(top, limit)"),
    )
    x = counting(100)
    calls = [(x / 8, 4, True), (x / 8, 2**63 - 1, True), (x * 100, 9, True), (x, 3, False)]
    check(proto, *calls, (x, -2, True), target=target)


@pytest.mark.parametrize("rank", ["", "[1]"])
def test_loop_counts_in_the_rank_that_its_body_declares(check, rank):
    text = f"""(int64 count) => (int64[] steps, bool[] flags) <bool{rank} on = {{1}}> {{
        steps, flags = Loop(count, on) <body = step (int64{rank} i, bool{rank} go)
                                       => (bool{rank} more, int64{rank} seen, bool{rank} went) {{
            more = Identity(go) seen = Identity(i) went = Not(go) }}> }}"""
    check(parse(text), [3])


@on_each_target
def test_state_that_grows(check, imported, target):
    step = """scaled = Mul(keys, values) sum = ReduceSum(scaled, first) key = Sin(sum)
        more_keys = Concat<axis = 0>(keys, key) more_values = Concat<axis = 0>(values, sum)"""
    proto = model(
        "(float[n, 5] x, int64 count) => (k, v)",
        "k, v = Loop(count, on, x, x) " + body("keys, values", "more_keys, more_values", step),
    )
    check(proto, *([counting(2, 5) / 50, count] for count in (0, 1, 6)), target=target)
    # Keys and values are known to be of one length.
    assert len(set(re.findall(r"carried\w*", imported(proto)))) == 1


def test_state_is_read_before_it_is_updated_in_place(check):
    step = """j = Sub(i, one) p = Gather(v, j) q = Sin(p)
        at = Unsqueeze(i, first) next = ScatterND(v, at, q)"""
    nodes = "shape = Shape<end = 1>(x) count = Squeeze(shape) y = Loop(count, on, x) "
    program = check(
        model("(float[n, 5] x) => (y)", nodes + body("v", "next", step)), [counting(9, 5)]
    )
    assert "could then not update in place" in str(program.explain())


def test_state_that_shrinks(check):
    step = "n = Shape(v) next = Slice(v, second, n)"
    proto = model(
        "(float[n] x, int64 count) => (y)", "y = Loop(count, on, x) " + body("v", "next", step)
    )
    check(proto, *([counting(5), count] for count in (0, 2, 5, 7)))


@pytest.mark.parametrize("start", ["nought", "row"])
@pytest.mark.parametrize("count", ["count", "size"])
def test_state_that_is_broadcast_in_the_first_step(check, start, count):
    nodes = f"""row = Unsqueeze(nought, first) size = Size(x) y = Loop({count}, on, {start}) """
    nodes += body("sum", "next", "next = Add(sum, x)")
    proto = model("(float[n] x, int64 count) => (float[?] y)", nodes)
    check(proto, [counting(100), 1], [counting(70), 5])


def test_change_of_size_passes_through_a_long_state(check):
    names = [f"v{k}" for k in range(12)]
    step = "n0 = Concat<axis = 0>(v0, x) "
    step += " ".join(f"n{k} = Identity(v{k - 1})" for k in range(1, 12))
    state = ", ".join(names)
    nodes = f"{state.replace('v', 'y')} = Loop(count, on{', x' * 12}) "
    proto = model(
        "(float[2] x, int64 count) => (y11)", nodes + body(state, state.replace("v", "n"), step)
    )
    check(proto, [counting(2), 3], [counting(2), 15])


def test_scan_output_whose_size_comes_from_data(check):
    step = "next = Abs(v) piece = Slice(x, first, next)"
    proto = model(
        "(float[9] x, int64[1] end) => (y)",
        "e, y = Loop(two, on, end) " + body("v", "next, piece", step),
    )
    check(proto, [counting(9), [4]], [counting(9), [-6]])


def test_loops_nest_deeply_with_growing_state(check):
    """Each level needs two imports of its body, which must not multiply."""
    depth = 20
    nodes = f"r{depth} = Concat<axis = 0>(v{depth}, x)"
    for k in reversed(range(depth)):
        nodes = f"""r{k} = Loop({"count" if k % 12 == 0 else "once"}, on, x)
            <body = step (int64 i{k}, bool go{k}, v{k + 1}) => (bool more{k}, n{k}) {{ {nodes}
                n{k} = Concat<axis = 0>(v{k + 1}, r{k + 1}) more{k} = Identity(go{k}) }}>"""
    proto = model("(float[1] x, int64 count, int64 once) => (r0)", nodes)
    (result,) = fusec.compile(proto)(np.float32([3]), np.array(2), np.array(1))
    length = 3
    for k in reversed(range(depth - 1)):
        length = 1 + length * (2 if k % 12 == 0 else 1)
    assert_same([result], [np.full(length, 3, np.float32)])


def test_body_need_not_suit_a_call_without_steps(check):
    nodes = "count = Size(steps) y = Loop(count, on, x) " + body("v", "next", "next = Add(v, z)")
    proto = model("(float[a] x, float[b] z, float[n] steps) => (y)", nodes)
    program = check(proto, [counting(5), counting(7), counting(0)], recompiles=True)
    with pytest.raises(fusec.Error, match="do not broadcast"):
        program(counting(5), counting(7), counting(1))


@pytest.mark.parametrize(
    "more", ["more = Identity(go)", "t = ReduceMax<keepdims = 0>(next) more = Less(t, limit)"]
)
def test_counter_may_be_an_axis(check, more):
    step = body("v", "next", "next = CumSum(v, i)", more)
    proto = model("(float[5, 6, 7] x, int64 count) => (y)", f"y = Loop(count, on, x) {step}")
    check(proto, *([counting(5, 6, 7), count] for count in (0, 3)), recompiles=True)


def test_endless_loop_that_has_no_one_body_is_refused():
    step = body("v", "next", "axis = Mod(i, two) next = CumSum(v, axis)")
    with pytest.raises(fusec.Error, match=r"\(CumSum\).*over 1024 steps"):
        fusec.compile(model("(float[2, 2] x) => (y)", f'y = Loop("", on, x) {step}'))


# Scan

SCAN_BODY = """body = step (float[2] sum, float[2] a, float[2] b) => (next, product, seen) {
    product = Mul(a, b) next = Add(sum, product) seen = Identity(next) }"""


@on_each_target
def test_scan_along_any_axis_in_either_direction(check, target):
    proto = model(
        "(float[2] start, float[n, 2] x, float[2, m] z) => (y, products, sums)",
        f"""y, products, sums = Scan(start, x, z) <num_scan_inputs = 2, scan_input_axes = [0, -1],
            scan_input_directions = [0, 1], scan_output_axes = [-1, 0],
            scan_output_directions = [0, 1], {SCAN_BODY}>""",
    )
    program = check(
        proto, *([counting(2), counting(n, 2), counting(2, n)] for n in (1, 5)), target=target
    )
    shapes = [y.shape for y in program(counting(2), counting(0, 2), counting(2, 0))]
    assert shapes == [(2,), (2, 0), (0, 2)]
    with pytest.raises(fusec.Error, match="its inputs have the lengths"):
        program(counting(2), counting(5, 2), counting(2, 6))


@pytest.mark.parametrize("lengths", ["lengths", '""'])
def test_scan_of_opset_8(check, lengths):
    proto = model(
        "(int64[3] lengths, float[3, 2] start, float[3, 5, 2] x) => (y, products, sums)",
        f"""y, products, sums = Scan({lengths}, start, x, x)
            <num_scan_inputs = 2, directions = [0, 1], {SCAN_BODY}>""",
        opset=8,
    )
    check(proto, [[5, 1, 3], counting(3, 2), counting(3, 5, 2)])


# Sequences and optionals

PIECES = {
    "equal": "f = Cast<to = 1>(i) piece = Add(x, f)",
    "rows": "n = Unsqueeze(i, first) piece = Slice(x, first, n)",
    "columns": "n = Unsqueeze(i, first) piece = Slice(x, first, n, second)",
    "both": "n = Unsqueeze(i, first) p = Slice(x, first, n) piece = Slice(p, first, n, second)",
}


def listing(piece, use, insert="next = SequenceInsert(sofar, piece)"):
    nodes = "none = SequenceEmpty() all = Loop(count, on, none) "
    nodes += body("seq(float[?, ?]) sofar", "next", f"{PIECES[piece]} {insert}")
    return model("(float[4, 3] x, int64 count, int64 at) => (y)", f"{nodes} {use}")


@pytest.mark.parametrize(
    ("piece", "use", "target"),
    [
        ("equal", "y = ConcatFromSequence<axis = 1>(all)", "cpu"),
        ("equal", "y = ConcatFromSequence<axis = -1, new_axis = 1>(all)", "cuda-sim"),
        ("equal", "most = SequenceErase(all, at) y = ConcatFromSequence<axis = 0>(most)", "cpu"),
        ("rows", "y = ConcatFromSequence<axis = 0>(all)", "cuda-sim"),
        ("columns", "m = SequenceInsert(all, x, at) y = ConcatFromSequence<axis = 1>(m)", "cpu"),
        ("both", "most = SequenceErase(all, zero) y = SequenceAt(most, at)", "cpu"),
        ("rows", "t = Transpose(x) m = SequenceInsert(all, t, one) y = SequenceAt(m, at)", "cpu"),
        ("both", "y = SequenceLength(all)", "cpu"),
    ],
)
def test_loop_that_builds_a_sequence(check, piece, use, target):
    calls = [(counting(4, 3), count, at) for count, at in ((3, 1), (7, -2))]
    check(listing(piece, use), *calls, target=target)


def test_sequence_that_is_appended_to_under_a_condition_and_read(check):
    insert = "odd = Mod(i, two) c = Cast<to = 9>(odd) " + branches(
        "e = SequenceAt(sofar, last) s = Mul(e, piece) r = SequenceInsert(sofar, s)",
        "r = SequenceInsert(sofar, piece, zero)",
        result="next",
    )
    proto = listing("equal", "y = ConcatFromSequence<axis = 0>(all)", insert)
    check(proto, *([counting(4, 3), count, 0] for count in (1, 6)))


def test_bad_use_of_a_sequence_is_reported():
    x = counting(4, 3)
    with pytest.raises(fusec.Error, match="position is out of range"):
        fusec.compile(listing("rows", "y = SequenceAt(all, at)"))(x, np.array(3), np.array(3))
    stacks = fusec.compile(listing("rows", "y = ConcatFromSequence<axis = 0, new_axis = 1>(all)"))
    assert stacks(x, np.array(1), np.array(0))[0].shape == (1, 0, 3)
    with pytest.raises(fusec.Error, match="ConcatFromSequence"):
        stacks(x, np.array(3), np.array(0))


@pytest.mark.parametrize(
    "split", ["<keepdims = 0>(x)", "<keepdims = 0>(x, one)", "(x)", "(x, two)", "(x, lengths)"]
)
def test_map_over_the_pieces_of_a_tensor(check, split):
    proto = model(
        "(float[n, 5] x, int64[k] lengths) => (y)",
        f"""pieces = SplitToSequence{split}
        sums = SequenceMap(pieces, limit) <body = each (float[] p, float s) => (float[] r) {{
            c = CumSum(p, zero) r = Add(c, s) }}>
        y = ConcatFromSequence<axis = 0>(sums)""",
    )
    check(proto, [counting(7, 5), [3, 4]], [counting(6, 5), [1, 2, 3]])


def test_list_of_several_sizes_is_indexed_by_the_counter(check):
    step = "e = SequenceAt(list, i) s = ReduceSum<keepdims = 0>(e) next = Add(sum, s)"
    nodes = "t = Transpose(x) list = SequenceConstruct(x, t, x) y = Loop(count, on, nought) "
    proto = model("(float[5, 7] x, int64 count) => (y)", nodes + body("sum", "next", step))
    check(proto, [counting(5, 7), 3], [counting(5, 7), 0])


@on_each_target
def test_optional_state(check, target):
    keep = branches("v = OptionalGetElement(best) r = Max(v, row)", "r = Identity(row)", "has", "m")
    step = f"row = Gather(x, i) has = OptionalHasElement(best) {keep} next = Optional(m)"
    nodes = "none = Optional<type = float[5]>() found = Loop(count, on, none) "
    nodes += body("optional(float[5]) best", "optional(float[5]) next", step)
    nodes += " c = OptionalHasElement(found) "
    nodes += branches("r = OptionalGetElement(found)", "r = Gather(x, last)")
    proto = model("(float[n, 5] x, int64 count) => (y)", nodes)
    check(proto, *([np.sin(counting(20, 5)), count] for count in (0, 1, 9)), target=target)
