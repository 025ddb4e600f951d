"""LSTM, GRU and RNN against ONNX Runtime, beyond what ONNX's node tests cover."""

import functools

import fusec
import ml_dtypes
import numpy as np
import onnx_contrib
import pytest
from onnx_contrib import NUMBERS, normal
from onnx_support import assert_same, run_reference

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
WEIGHTS = (1, 2, 3)
BOTH = {"direction": "bidirectional"}
model_of = functools.partial(onnx_contrib.model_of, domain="")


def inputs_of(op, steps, batch, hidden, directions=1, lengths=None, peepholes=False):
    width, features = GATES[op] * hidden, 5
    weights = [normal(directions, width, size) / size**0.5 for size in (features, hidden)]
    states = [normal(directions, batch, hidden) for _ in range(2 if op == "LSTM" else 1)]
    lengths = None if lengths is None else np.int32(lengths)
    inputs = [normal(steps, batch, features), *weights, normal(directions, 2 * width), lengths]
    return inputs + states + [normal(directions, 3 * hidden)] * peepholes


def layer(op, inputs, constants=WEIGHTS, **settings):
    outputs = 3 if op == "LSTM" else 2
    settings = {"hidden_size": inputs[2].shape[2], "outputs": outputs} | settings
    return model_of(op, inputs, constants=constants, **settings)


def check(op, inputs, target="cpu", **settings):
    model, feed = layer(op, inputs, **settings)
    assert_same(fusec.compile(model, target)(**feed), run_reference(model, feed), 2e-5, 2e-5)


CELLS = [("LSTM", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("RNN", {})]


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
@pytest.mark.parametrize(("op", "settings"), CELLS)
def test_both_directions_with_lengths(op, settings, target):
    inputs = inputs_of(op, 6, 4, 19, 2, lengths=[6, 0, 3, 1], peepholes=op == "LSTM")
    inputs[0][3:, 2] = np.nan
    check(op, inputs, target, **settings, **BOTH)


@pytest.mark.parametrize(("op", "settings"), [CELLS[0], CELLS[2]])
def test_one_program_serves_every_length_and_batch(op, settings):
    """The directions are too large to share a loop."""
    inputs = inputs_of(op, 9, 7, 224, 2)[:4]
    model, feed = layer(op, inputs, symbolic=2, **settings, **BOTH)
    program = fusec.compile(model)
    for x in (feed["x0"], normal(1, 1, 5), normal(30, 1, 5)):
        assert_same(program(x), run_reference(model, {"x0": x}), 2e-5, 2e-5)
    assert program(normal(4, 0, 5))[0].shape == (4, 2, 0, 224)
    assert_same(program(normal(0, 2, 5))[1:2], [np.zeros((2, 2, 224), np.float32)])


@pytest.mark.parametrize(("op", "settings"), [CELLS[0], CELLS[2], CELLS[3]])
@pytest.mark.parametrize("hidden", [40, 256])
def test_a_step_is_one_kernel(op, settings, hidden):
    model, _ = layer(op, inputs_of(op, 9, 1, hidden), **settings)
    body = fusec.compile(model).text("fused").split("fuse.loop")[1].split("\n    }")[0]
    assert body.count("fuse.kernel") == 1


def test_one_step_needs_no_loop():
    inputs = inputs_of("LSTM", 1, 2, 8, 2)
    check("LSTM", inputs, **BOTH)
    assert "fuse.loop" not in fusec.compile(layer("LSTM", inputs, **BOTH)[0]).text("fused")


def test_weights_that_are_inputs_of_any_size():
    check("LSTM", inputs_of("LSTM", 3, 2, 6), constants=(), symbolic=3, direction="reverse")


def test_weights_that_are_inputs_are_packed_before_the_loop():
    model, _ = layer("LSTM", inputs_of("LSTM", 3, 2, 32)[:4], constants=(), symbolic=2)
    before, after = fusec.compile(model).text("fused").split("fuse.loop")
    assert "pack_" in before
    assert 'fuse.kernel "pack_' not in after


def test_clipping_and_coupled_gates():
    check("LSTM", inputs_of("LSTM", 4, 2, 16, peepholes=True), clip=0.7, input_forget=1)


@pytest.mark.parametrize(
    ("names", "alphas", "betas"),
    [
        ("HardSigmoid Elu Softsign Sigmoid ScaledTanh Affine", [0.3, 0.5, 1.5, 0.4], [0.4, 0.6, 1]),
        ("HardSigmoid LeakyRelu Softplus sigmoid Relu Tanh", [], []),
        ("Sigmoid ThresholdedRelu Tanh Sigmoid ThresholdedRelu Tanh", [0.25, 0.25], []),
    ],
)
def test_activations(names, alphas, betas):
    numbers = {"activation_alpha": alphas, "activation_beta": betas}
    numbers = {key: list(map(float, values)) for key, values in numbers.items() if values}
    check("LSTM", inputs_of("LSTM", 3, 2, 4, 2), activations=names.split(), **numbers, **BOTH)


def test_only_an_activation_that_needs_an_alpha_takes_one():
    settings = {"activation_alpha": [0.3, 0.6], **BOTH}
    check("RNN", inputs_of("RNN", 3, 2, 4, 2), activations=["Tanh", "LeakyRelu"], **settings)


def test_batch_first():
    """ONNX Runtime lacks this layout."""
    inputs = inputs_of("LSTM", 5, 3, 4, 2, lengths=[5, 2, 4])
    y, *last = run_reference(*layer("LSTM", inputs, **BOTH))
    swapped = [x.swapaxes(0, 1).copy() if i in (0, 5, 6) else x for i, x in enumerate(inputs)]
    model, feed = layer("LSTM", swapped, layout=1, **BOTH)
    expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in last)]
    assert_same(fusec.compile(model)(**feed), expected, 1e-5, 1e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 1e-3), (np.float64, 1e-13)])
def test_other_floats(dtype, tolerance):
    inputs = [None if x is None else x.astype(dtype) for x in inputs_of("GRU", 20, 2, 18)]
    x, w, r, bias, h = (array.astype(np.float64) for array in inputs if array is not None)
    h, ys = h[0], []
    for row in x:
        given = np.split(row @ w[0].T + bias[0, :54], 3, 1)
        held = np.split(h @ r[0].T + bias[0, 54:], 3, 1)
        keep, reset = (1 / (1 + np.exp(-given[i] - held[i])) for i in (0, 1))
        h = keep * h + (1 - keep) * np.tanh(given[2] + reset * held[2])
        ys.append([h])
    model, feed = layer("GRU", inputs, linear_before_reset=1)
    assert_same(fusec.compile(model)(**feed), [dtype(ys), dtype([h])], tolerance, tolerance)


def test_the_precision_option_rounds_both_matmuls():
    inputs = inputs_of("RNN", 2, 3, 32)
    x, w, r, bias, _, [h] = inputs

    def rounded(array):
        return np.float32(array).astype(ml_dtypes.bfloat16).astype(np.float64)

    for row in x:
        h = np.tanh(
            rounded(row) @ rounded(w[0].T) + rounded(h) @ rounded(r[0].T) + sum(bias.reshape(2, -1))
        )
    model, feed = layer("RNN", inputs)
    assert_same(fusec.compile(model, precision="bf16")(**feed)[1:], [np.float32([h])], 0, 1e-4)


@pytest.mark.parametrize(("dtype", "columns"), [(np.int8, (128,)), (np.uint8, ())])
@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
def test_quantised_lstm(dtype, columns, target):
    """The levels stay within 64 of 0, beyond which ONNX Runtime saturates on some CPUs."""
    inputs = inputs_of("LSTM", 5, 1, 32, 2, peepholes=True)
    zero = 0 if dtype == np.int8 else 30
    for index, depth in ((1, 5), (2, 32)):
        inputs[index] = NUMBERS.integers(zero - 30, zero + 30, (2, depth, 128)).astype(dtype)
        scales = NUMBERS.uniform(0.005, 0.02, (2, *columns)).astype(np.float32)
        inputs += [scales, np.full(scales.shape, zero, dtype)]
    settings = {"constants": (1, 2, 3, 7, 8, 9, 10, 11), "hidden_size": 32, "outputs": 3, **BOTH}
    model, feed = onnx_contrib.model_of("DynamicQuantizeLSTM", inputs, **settings)
    program = fusec.compile(model, target)
    assert_same(program(**feed), run_reference(model, feed), 1e-4, 1e-4)
    if target == "cpu":
        products = [line for line in program.text("fused").splitlines() if "fuse.contract" in line]
        assert len(products) == 3
        assert all("xi32" in line for line in products)


def test_a_length_out_of_range_is_an_error():
    model, feed = layer("RNN", inputs_of("RNN", 3, 2, 4, lengths=[1, 1]))
    program = fusec.compile(model)
    for length in (-1, 4):
        with pytest.raises(fusec.Error, match=f"layer.*index {length} is out of range"):
            program(**feed | {"x4": np.int32([1, length])})


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({}, {"hidden_size": 5}, "'hidden_size' is 5, but its input 2 .* is for 4 units"),
        ({}, {"direction": "up"}, "'direction' is \"up\""),
        ({}, BOTH, r"input 1 .* sizes \[1, 16, 5\], where \[2, 16, 5\] are needed"),
        ({}, {"clip": -1.0}, "'clip' is -1, but must be positive"),
        ({}, {"layout": 2}, "'layout' is 2"),
        ({}, {"activations": ["Tanh"]}, "has 1 activations, but needs 3"),
        ({}, {"activations": ["Tanh", "Cube", "Tanh"]}, 'activation "Cube" is unknown'),
        ({0: normal(3, 5)}, {}, "input 0 .* has rank 2, not 3"),
        ({3: normal(1, 16)}, {}, r"input 3 .* where \[1, 32\] are needed"),
        ({4: np.int32([1, 2, 3])}, {}, r"input 4 .* where \[2\] are needed"),
        ({6: normal(1, 2, 4, dtype=np.float64)}, {}, "input 6 .* has the element type f64"),
    ],
)
def test_invalid_nodes(changes, settings, message):
    inputs = [changes.get(i, x) for i, x in enumerate(inputs_of("LSTM", 3, 2, 4))]
    with pytest.raises(fusec.Error, match=rf"node 'layer' \(LSTM\): .*{message}"):
        fusec.compile(layer("LSTM", inputs, **settings)[0])


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
def test_saved_ir_with_gates_in_an_epilogue_compiles_again(target):
    inputs = inputs_of("LSTM", 3, 2, 2)
    model, feed = layer("LSTM", inputs)
    text = fusec.compile(model).text("fused")
    assert "fuse.column_parts" in text
    assert_same(fusec.compile(text, target)(**feed), run_reference(model, feed), 2e-5, 2e-5)


@pytest.mark.parametrize("cpu", ["x86-64", "x86-64-v3"])
def test_narrower_tiles_agree_with_the_interpreter(cpu):
    """Their width is no multiple of the three gates' columns, and the rows fill two blocks."""
    model, feed = layer("GRU", inputs_of("GRU", 2, 200, 35), linear_before_reset=1)
    report = fusec.compile(model, cpu=cpu).verify(**feed)
    assert report["passed"], report
