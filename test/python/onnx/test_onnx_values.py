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


def test_concat_ignores_the_other_sizes_of_an_empty_cache():
    text = """(float[batch, past, 2] cache, float[batch, seq, 2] x) => (float[?, ?, 2] y) {
        y = Concat<axis = 1>(cache, x) }"""
    x = counting(12).reshape(2, 3, 2)
    program = check(text, *({"cache": np.ones((n, 0, 2), "f"), "x": x} for n in (0, 1, 2)))
    with pytest.raises(fusec.Error, match="give axis 0 the size 1"):
        program(np.ones((1, 1, 2), "f"), x)
