"""The element types that are only stored: integers of under 8 bits, and floats of 8 or fewer."""

import fusec
import ml_dtypes
import numpy as np
import onnx
import onnx_support
import pytest
from onnx import helper, numpy_helper
from onnx_graph_builder import FLOAT4, FLOAT8, POWERS, SMALL_INTEGERS, STORAGE_TYPES, code


def model_of(nodes, inputs=(), weights=(), outputs=("y",)):
    ports = [
        helper.make_tensor_value_info(k, code(v.dtype), v.shape) for k, v in dict(inputs).items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph(nodes, "graph", ports, results, list(weights))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 25)])


def run(nodes, weights=(), target="cpu", **inputs):
    model = model_of(nodes, inputs, weights).SerializeToString()
    return fusec.compile(model, target=target)(**inputs)[0]


def cast(x, dtype, target="cpu", **settings):
    node = helper.make_node("Cast", ["x"], ["y"], to=code(np.dtype(dtype)), **settings)
    return run([node], target=target, x=x)


def bits_of(dtype):
    return (ml_dtypes.iinfo if dtype in SMALL_INTEGERS else ml_dtypes.finfo)(dtype).bits


def every_value(dtype):
    return np.arange(2 ** bits_of(dtype), dtype=np.uint8).view(dtype)


def assert_same_numbers(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    got, want = got.astype(np.float64), want.astype(np.float64)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def near_every_rounding(dtype):
    """Each value and each tie, the floats beside them, and some far out of range."""
    values = every_value(dtype).astype(np.float32)
    values = np.unique(values[np.isfinite(values)]).astype(np.float64)
    step = values[-1] - values[-2]
    values = np.concatenate([values, [values[-1] + step], [values[0] - step]])
    values.sort()
    with np.errstate(over="ignore"):
        x = np.concatenate([values, (values[1:] + values[:-1]) / 2]).astype(np.float32)
    beside = [np.nextafter(x, np.float32(end)) for end in (-np.inf, np.inf)]
    return np.concatenate([x, *beside, np.float32([-0.0, 1e30, -1e30, np.inf, -np.inf, np.nan])])


@pytest.mark.parametrize("dtype", STORAGE_TYPES, ids=str)
def test_every_value_widens_exactly(dtype):
    x = every_value(dtype)
    assert_same_numbers(cast(x, np.float32), x.astype(np.float32))


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("dtype", [*FLOAT8, FLOAT4], ids=str)
def test_floats_round_to_even(dtype, saturate):
    x = near_every_rounding(dtype)
    want = numpy_helper.saturate_cast(x, dtype) if saturate else x.astype(dtype)
    assert_same_numbers(cast(x, dtype, saturate=saturate), want)


def test_f64_is_rounded_once():
    x = np.array([1.0625 + 2.0**-40, 1.0625, 1.1875 - 2.0**-40, 2.0**-10 + 2.0**-50])
    assert cast(x, FLOAT8[0]).astype(float).tolist() == [1.125, 1, 1.125, 2.0**-9]


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_powers_of_two_round_as_asked(mode):
    x = near_every_rounding(POWERS)
    x = x[np.isfinite(x) & (x >= 0)]
    want = numpy_helper.to_float8e8m0(x, round_mode=mode)
    assert_same_numbers(cast(x, POWERS, round_mode=mode), want)


def test_powers_of_two_out_of_range():
    x = np.float32([0, 2.0**-130, 3e38, np.inf, np.nan])
    assert cast(x, POWERS).view(np.uint8).tolist() == [0, 0, 254, 254, 255]
    assert cast(x, POWERS, saturate=0).view(np.uint8).tolist() == [255] * 5


@pytest.mark.parametrize("dtype", SMALL_INTEGERS, ids=str)
def test_integers_keep_their_low_bits(dtype):
    x = np.arange(-40, 40, dtype=np.int32)
    got = cast(x, dtype)
    assert got.dtype == dtype
    np.testing.assert_array_equal(got.view(np.uint8), x % 2 ** bits_of(dtype))
    noisy = (got.view(np.uint8) | 0xF0).view(dtype)
    np.testing.assert_array_equal(cast(noisy, np.int32), got.astype(np.int32))


def test_a_gpu_gives_the_same_bits():
    x = near_every_rounding(FLOAT8[2])
    assert_same_numbers(cast(x, FLOAT8[2], "cuda-sim", saturate=0), x.astype(FLOAT8[2]))


@pytest.mark.parametrize("shape", [(), (0, 3), (3, 3), (13, 7), (11, 12)], ids=str)
@pytest.mark.parametrize("dtype", [*SMALL_INTEGERS[::3], FLOAT4, FLOAT8[1]], ids=str)
def test_weights_in_each_field(tmp_path, dtype, shape):
    w = np.asarray(np.random.default_rng(0).choice(every_value(dtype)[:100], shape))
    weights = [numpy_helper.from_array(w, "raw"), numpy_helper.from_array(w, "external")]
    weights.append(helper.make_tensor("typed", code(dtype), shape, w.ravel()))
    assert not weights[-1].raw_data
    (tmp_path / "data").write_bytes(b"abc" + weights[1].raw_data)
    onnx.external_data_helper.set_external_data(weights[1], "data", offset=3)
    weights[1].ClearField("raw_data")
    names = [weight.name for weight in weights]
    path = tmp_path / "model.onnx"
    path.write_bytes(model_of([], weights=weights, outputs=names).SerializeToString())
    for got in fusec.compile(path)():
        assert_same_numbers(got, w)


@pytest.mark.parametrize("field", ["raw_data", "int32_data"])
def test_packed_data_that_is_too_short(field):
    weight = onnx.TensorProto(
        name="w", data_type=onnx.TensorProto.INT4, dims=[3, 3], **{field: bytes(4)}
    )
    with pytest.raises(fusec.Error, match=r"tensor 'w': has 4 \w+, but its sizes need 5"):
        run([helper.make_node("Identity", ["w"], ["y"])], [weight])


def test_elements_are_moved():
    x = every_value(SMALL_INTEGERS[0]).reshape(4, 4)
    nodes = [
        helper.make_node("Transpose", ["x"], ["t"]),
        helper.make_node("Concat", ["t", "x"], ["c"], axis=0),
        helper.make_node("Gather", ["c", "i"], ["y"]),
    ]
    assert_same_numbers(run(nodes, x=x, i=np.array([7, 1])), np.concatenate([x.T, x])[[7, 1]])


def test_nothing_is_computed_in_them():
    with pytest.raises(fusec.Error, match=r"\(Add\): .* element type i4, .* put a Cast in front"):
        run([helper.make_node("Add", ["x", "x"], ["y"])], x=every_value(SMALL_INTEGERS[0]))


def test_an_array_of_another_type_is_refused():
    x = every_value(FLOAT8[0])
    model = model_of([helper.make_node("Identity", ["x"], ["y"])], {"x": x})
    program = fusec.compile(model.SerializeToString())
    assert program.inputs[0].dtype == "float8_e4m3fn"
    for other in np.uint8, FLOAT8[2]:
        with pytest.raises(fusec.Error, match="f8e4m3fn"):
            program(x.view(other))


def test_the_command_reads_and_writes_their_bits(tmp_path):
    x = np.float32([-1.5, 448, 3]).astype(FLOAT8[0])
    node = helper.make_node("Cast", ["x"], ["y"], to=onnx.TensorProto.FLOAT4E2M1)
    path = tmp_path / "model.onnx"
    onnx.save(model_of([node], {"x": x}), path)
    (y,) = onnx_support.run(path, {"x": x.view(np.uint8)})
    assert y.view(FLOAT4).astype(float).tolist() == [-1.5, 6, 3]
    given = f"x={tmp_path}/x.npy"
    np.save(tmp_path / "x.npy", x.view(np.uint8))
    assert "-1.5" in onnx_support.fusec("run", path, "--input", given, "--print")
    onnx_support.fusec("verify", path, "--input", given)
    np.save(tmp_path / "x.npy", x.astype(np.float32))
    with pytest.raises(onnx_support.Refusal, match="takes the bits of f8e4m3fn as u8"):
        onnx_support.fusec("run", path, "--input", given)


def test_saved_ir_keeps_the_types_of_its_ports():
    x = every_value(SMALL_INTEGERS[0])
    model = model_of([helper.make_node("Identity", ["x"], ["y"])], {"x": x})
    text = fusec.compile(model.SerializeToString()).text("fused")
    assert_same_numbers(fusec.compile(text.encode())(x)[0], x)
    with pytest.raises(fusec.Error, match="must name a type such as"):
        fusec.compile(text.replace('"i4"', '"i3"').encode())


def test_pytorch_passes_floats_of_8_bits():
    torch = pytest.importorskip("torch")
    node = helper.make_node("Cast", ["x"], ["y"], to=onnx.TensorProto.FLOAT8E5M2)
    model = model_of([node], {"x": np.zeros(2, FLOAT8[0])})
    (y,) = fusec.compile(model.SerializeToString())(
        torch.tensor([-1.5, 448]).to(torch.float8_e4m3fn)
    )
    assert (y.dtype, y.float().tolist()) == (torch.float8_e5m2, [-1.5, 448])
