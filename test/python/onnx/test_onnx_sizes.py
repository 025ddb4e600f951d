"""Ops whose meaning depends on a symbolic size, at sizes on both sides of each assumption."""

import itertools

import numpy as np
import onnx
import pytest
from onnx_support import Refusal, assert_matches_reference, fusec, run

LARGEST = 2**63 - 1


def save(folder, signature, body, opset=20):
    text = f'<ir_version: 9, opset_import: ["": {opset}]> graph {signature} {{ {body} }}'
    onnx.save(onnx.parser.parse_model(text), folder / "model.onnx")
    return folder / "model.onnx"


def ints(name, *values):
    return f"{name} = Constant<value_ints: ints = [{', '.join(map(str, values))}]>()\n"


def counting(*sizes):
    return np.arange(1, np.prod(sizes, dtype=int) + 1, dtype=np.float32).reshape(sizes)


@pytest.mark.parametrize("size", [0, 1, 2, 5, 301])
@pytest.mark.parametrize("step", [1, 3, -1, -2])
def test_slice_bounds_clamp(size, step, tmp_path):
    bounds = [0, 1, 4, 300, -1, -3, -300, -LARGEST]
    # ONNX Runtime reads the largest end as "to the front" when the step is negative.
    pairs = list(itertools.product([*bounds, LARGEST], [*bounds, LARGEST if step > 0 else 2]))
    body = ints("axes", 0) + ints("step", step)
    for i, (start, end) in enumerate(pairs):
        body += ints(f"s{i}", start) + ints(f"e{i}", end)
        body += f"y{i} = Slice(x, s{i}, e{i}, axes, step)\n"
    outputs = ", ".join(f"float[?] y{i}" for i in range(len(pairs)))
    model = save(tmp_path, f"(float[n] x) => ({outputs})", body)
    assert_matches_reference(model, {"x": counting(size)})


# Each has the inputs a[n] and b[m]. `n` and `m` are their shapes.
BODIES = {
    "slice_from_the_end": ints("end", LARGEST) + "start = Neg(m) y = Slice(a, start, end)",
    "slice_between_sizes": "start = Sub(n, m) y = Slice(a, start, m)",
    "range_between_sizes": """start = Squeeze(n) end = Squeeze(m) step = Constant<value_int = 2>()
        steps = Range(start, end, step) y = Cast<to = 1>(steps)""",
    "squeeze_without_axes": ints("one", 1)
    + """column = Unsqueeze(a, one) both = Add(column, b) plain = Squeeze(both)
        shape = Shape(plain) y = Cast<to = 1>(shape)""",
    "equal_sizes_choose_a_shape": """same = Equal(n, m) both = Add(n, m)
        shape = Where(same, n, both) y = ConstantOfShape(shape)""",
    "division_truncates": ints("two", 2)
    + "gap = Sub(n, m) half = Div(gap, two) shape = Add(half, m) y = ConstantOfShape(shape)",
    "size_through_floats": """real = Cast<to = 1>(n) three = Constant<value_float = 3.0>()
        scale = Constant<value_float = 2.5>() scaled = Mul(real, scale) third = Div(scaled, three)
        up = Ceil(third) shape = Cast<to = 7>(up) y = ConstantOfShape(shape)""",
    "size_through_a_power": """real = Cast<to = 1>(n) half = Constant<value_float = 0.5>()
        root = Pow(real, half) shape = Cast<to = 7>(root) y = ConstantOfShape(shape)""",
    "size_scaled_inexactly": """real = Cast<to = 1>(n) scale = Constant<value_float = 0.7>()
        scaled = Mul(real, scale) near = Round(scaled) shape = Cast<to = 7>(near)
        y = ConstantOfShape(shape)""",
    "pads_through_a_scatter": ints("none", 0, 0)
    + ints("at", 1)
    + "pads = ScatterElements(none, at, m) y = Pad(a, pads)",
    "fractional_range_up_to_a_size": """real = Cast<to = 1>(n) end = Squeeze(real)
        step = Constant<value_float = 0.75>() y = Range(step, end, step)""",
    "step_is_a_size": ints("zero", 0)
    + ints("one", 1)
    + "step = Add(m, one) y = Slice(a, zero, n, zero, step)",
    "size_as_data": "real = Cast<to = 1>(m) root = Sqrt(real) y = Mul(a, root)",
    "tile_by_a_size": "y = Tile(a, m)",
    "pad_by_a_size": "pads = Concat<axis = 0>(m, n) y = Pad(a, pads)",
}


@pytest.mark.parametrize(("n", "m"), [(5, 2), (2, 5), (3, 3), (1, 4), (4, 0), (0, 1)])
@pytest.mark.parametrize("name", BODIES)
def test_sizes_flow_through_ops(name, n, m, tmp_path):
    body = "n = Shape(a) m = Shape(b) " + BODIES[name]
    model = save(tmp_path, "(float[n] a, float[m] b) => (float[?] y)", body)
    assert_matches_reference(model, {"a": counting(n), "b": counting(m)})


@pytest.mark.parametrize(("n", "m"), [(3, 3), (1, 3), (3, 1), (1, 1), (0, 1), (1, 0)])
def test_symbolic_sizes_broadcast(n, m, tmp_path):
    signature = "(float[n] a, float[m] b) => (float[?] y, float[?] z)"
    model = save(tmp_path, signature, "y = Sub(a, b) z = Concat<axis = 0>(b, y, a)")
    assert_matches_reference(model, {"a": counting(n), "b": 10 * counting(m)})


@pytest.mark.parametrize("count", [0, 2, 3])
def test_reshape_entry_of_zero_copies_the_size(count, tmp_path):
    body = ints("rest", -1) + "m = Shape(b) shape = Concat<axis = 0>(m, rest) y = Reshape(a, shape)"
    model = save(tmp_path, "(float[n, 6] a, float[m] b) => (float[?, ?] y)", body)
    assert_matches_reference(model, {"a": counting(4, 6), "b": counting(count)})


@pytest.mark.parametrize("size", [4, 7, 9])
def test_split_may_be_uneven(size, tmp_path):
    signature = "(float[n] x) => (float[?] y, float[?] z)"
    model = save(tmp_path, signature, "y, z = Split<num_outputs = 2>(x)")
    assert_matches_reference(model, {"x": counting(size)})


def test_constant_index_past_a_symbolic_size_is_reported(tmp_path):
    model = save(tmp_path, "(float[n] x) => (float[2] y)", ints("at", 1, 3) + "y = Gather(x, at)")
    assert_matches_reference(model, {"x": counting(4)})
    with pytest.raises(Refusal, match=r"Gather_y.*index 3|index 3.*Gather_y"):
        run(model, {"x": counting(3)})


def test_model_that_is_valid_only_in_an_unusual_case(tmp_path):
    # Traced with a batch of 1, which the Squeeze drops.
    body = "row = Squeeze(x) y = Transpose<perm = [1, 0]>(row)"
    model = save(tmp_path, "(float[batch, seq, 3] x) => (float[?, ?] y)", body)
    assert_matches_reference(model, {"x": counting(1, 5, 3)})
    with pytest.raises(Refusal, match=r"Transpose_y.*batch = 2"):
        run(model, {"x": counting(2, 5, 3)})


def test_size_that_is_named_by_an_expression(tmp_path):
    body = "all = Concat<axis = 0>(cache, new) y = Mul(mask, all)"
    path = save(tmp_path, "(float[past] cache, float[1] new, float[n] mask) => (float[?] y)", body)
    model = onnx.load(path)
    model.graph.input[2].type.tensor_type.shape.dim[0].dim_param = "past + 1"
    onnx.save(model, path)
    assert_matches_reference(path, {"cache": counting(4), "new": counting(1), "mask": counting(5)})


@pytest.mark.parametrize("side", [2, 5])
def test_model_that_is_valid_only_at_some_sizes(side, tmp_path):
    """The patches that follow a class token must form a square."""
    body = ints("one", 1) + ints("end", LARGEST)
    body += """patches = Slice(x, one, end) count = Shape(patches) real = Cast<to = 1>(count)
        root = Sqrt(real) side = Cast<to = 7>(root) shape = Concat<axis = 0>(side, side)
        y = Reshape(patches, shape)"""
    model = save(tmp_path, "(float[n] x) => (float[?, ?] y)", body)
    assert_matches_reference(model, {"x": counting(1 + side * side)})
    with pytest.raises(Refusal, match=r"Reshape_y.*n = 4"):
        run(model, {"x": counting(4)})
    with pytest.raises(Refusal, match="give the sizes, as with --dim"):
        fusec("explain", model)
    assert "kernel" in fusec("explain", model, "--dim", "n=10")


@pytest.mark.parametrize("size", [1, 3, 4, 6])
@pytest.mark.parametrize("pads", [(-4, 3), (5, -4)])
def test_crop_may_pass_the_end_of_an_axis(pads, size, tmp_path):
    model = save(tmp_path, "(float[n] x) => (float[?] y)", ints("pads", *pads) + "y = Pad(x, pads)")
    assert_matches_reference(model, {"x": counting(size)})


def test_a_guard_names_its_node_once(tmp_path):
    model = save(tmp_path, "(float[n] a, float[m] b) => (float[?] y)", "y = Add(a, b)")
    assert "guard: node 'Add_y' was compiled for n == m\n" in fusec("explain", model)
