"""Fourier transforms against NumPy's in f64, and windows and mel filters against ONNX Runtime."""

import functools

import fusec
import numpy as np
import onnx_contrib
import pytest
from onnx_contrib import normal
from onnx_support import assert_same, parse, run_reference

model_of = functools.partial(onnx_contrib.model_of, domain="")


def as_complex(x):
    return x.astype(np.float64) @ np.array([1, 1j])[: x.shape[-1]]


def assert_accurate(got, want, dtype=np.float32):
    """`want` is complex, or real. The error counts against the size of a typical element."""
    parts = [want.real, want.imag] if np.iscomplexobj(want) else [want]
    assert (got.dtype, got.shape) == (dtype, (*want.shape, len(parts)))
    error = np.abs(got - np.stack(parts, -1)).max() / np.sqrt(np.mean(np.abs(want) ** 2))
    assert error < (2 if dtype == np.float16 else 40) * np.finfo(dtype).eps


def numpy_dft(x, length, axis, inverse=0, onesided=0):
    if onesided and not inverse:
        return np.fft.rfft(as_complex(x).real, length, axis)
    transform = np.fft.irfft if onesided else np.fft.ifft if inverse else np.fft.fft
    return transform(as_complex(x), length, axis)


def dft_model(x, length=None, axis=1, **settings):
    inputs = [x, None if length is None else np.int64(length), np.int64(axis)]
    return model_of("DFT", inputs, constants=(2,) if length is None else (1, 2), **settings)[0]


def check_dft(x, length=None, axis=1, target="cpu", **settings):
    [got] = fusec.compile(dft_model(x, length, axis, **settings), target)(x)
    assert_accurate(got, numpy_dft(x, length, axis, **settings), x.dtype)


# A matrix; two and three factors; a prime factor; primes that need a convolution.
@pytest.mark.parametrize("length", [1, 20, 1024, 9000, 6 * 131, 257, 4099])
def test_each_method(length):
    check_dft(normal(3, length, 2))


@pytest.mark.parametrize("length", [15, 1000, 1009])
def test_real_signals_and_back(length):
    check_dft(normal(2, length, 1), onesided=1)
    check_dft(normal(2, length // 2 + 1, 2), length, inverse=1, onesided=1)


@pytest.mark.parametrize(("given", "length"), [(7, 12), (12, 7), (500, 640)])
def test_the_length_pads_or_cuts_a_leading_axis(given, length):
    check_dft(normal(given, 2, 3, 2), length, axis=0, inverse=1)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_floats(dtype):
    check_dft(normal(2, 509, 2, dtype=dtype))


def test_on_a_gpu():
    check_dft(normal(2, 263, 2), target="cuda-sim")


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
def test_one_program_serves_every_length(target):
    program = fusec.compile(dft_model(normal(1, 1, 2), symbolic=2), target)
    for length in (1, 2, 17, 33, 34) + (1000, 4099) * (target == "cpu"):
        x = normal(2, length, 2)
        assert_accurate(program(x)[0], numpy_dft(x, None, 1))
    with pytest.raises(fusec.Error, match="too short for a transform"):
        program(normal(2, 0, 2))


def test_a_length_from_data():
    x = normal(2, 9, 2)
    model = parse("""(float[2, 9, 2] x, int64 length) => (float[2, ?, 1] y)
        { y = DFT<inverse = 1, onesided = 1>(x, length) }""")
    program = fusec.compile(model)
    for length in (16, 5, 41):
        assert_accurate(program(x, np.int64(length))[0], numpy_dft(x, length, 1, 1, 1))


@pytest.mark.parametrize(("length", "step", "parts"), [(20, 5, 1), (400, 160, 1), (512, 600, 2)])
def test_stft(length, step, parts):
    window = np.float32(np.hanning(length))
    inputs = [normal(1, 1, parts), np.int64(step), window]
    model, _ = model_of("STFT", inputs, constants=(1, 2), symbolic=2, onesided=2 - parts)
    program = fusec.compile(model)
    for x in (normal(2, 3000, parts), normal(1, length, parts)):
        frames = np.lib.stride_tricks.sliding_window_view(x, length, 1)[:, ::step].swapaxes(2, 3)
        [got] = program(x)
        assert_accurate(got, numpy_dft(frames * window[:, None], None, 2, onesided=2 - parts))
        if parts == 1:
            # Or the sign of an error would decide the phase.
            assert not got[:, :, [0, -1], 1].any()
    with pytest.raises(fusec.Error, match="shorter than a frame"):
        program(normal(1, length - 1, parts))


@pytest.mark.parametrize("op", ["HannWindow", "HammingWindow", "BlackmanWindow"])
@pytest.mark.parametrize("periodic", [0, 1])
def test_windows_of_any_size(op, periodic):
    model = parse(f"""(float[n] x) => (double[n] y) <int64 first = {{0}}> {{
        shape = Shape(x)
        size = Gather(shape, first)
        y = {op}<periodic = {periodic}, output_datatype = 11>(size) }}""")
    program = fusec.compile(model)
    for size in (2, 9, 400):
        assert_same(program(normal(size)), run_reference(model, {"x": normal(size)}), 0, 1e-6)
    assert program(normal(0))[0].shape == (0,)
    if not periodic:
        assert_same(program(normal(1)), [np.ones(1)], 1e-15)


@pytest.mark.parametrize("settings", [(80, 400, 16000, 0, 8000), (128, 511, 22050, 55, 7600)])
def test_mel_filters(settings):
    inputs = [*map(np.int64, settings[:3]), *map(np.float32, settings[3:])]
    model, feed = model_of("MelWeightMatrix", inputs, constants=(0, 1))
    assert_same(fusec.compile(model)(**feed), run_reference(model, feed), 1e-6)


SIGNAL = normal(1, 8, 1)


@pytest.mark.parametrize(
    ("op", "inputs", "settings", "message"),
    [
        ("DFT", [normal(1, 8, 3)], {}, "the last must be 1 or 2"),
        ("DFT", [normal(1, 8, 2)], {"onesided": 1}, "only a real signal has a one-sided spectrum"),
        ("DFT", [normal(2)], {}, "has rank 1, and needs at least 2"),
        ("DFT", [SIGNAL, np.int64(0)], {}, "must be at least 1"),
        ("DFT", [SIGNAL, np.int64([2, 2])], {}, "must have one element"),
        ("DFT", [SIGNAL, None, np.int64(-1)], {}, "axis -1 is the last"),
        ("DFT", [SIGNAL, np.int64(2**62)], {}, "too large"),
        ("DFT", [normal(1, 1, 2)], {"inverse": 1, "onesided": 1}, "too short for a transform"),
        ("STFT", [SIGNAL, np.int64(0)], {}, "must be at least 1"),
        ("STFT", [SIGNAL, np.int64(1), normal(4), np.int64(5)], {}, "window has 4 .* a frame 5"),
        ("STFT", [SIGNAL, np.int64(1), normal(9)], {}, "8 samples is shorter than a frame of 9"),
        ("HannWindow", [np.int64(-1)], {}, "negative"),
        ("HannWindow", [np.int64(4)], {"output_datatype": 9}, "cannot have the element type"),
    ],
)
def test_invalid_nodes(op, inputs, settings, message):
    constants = [index for index, x in enumerate(inputs) if x is not None]
    with pytest.raises(fusec.Error, match=rf"node 'layer' \({op}\): .*{message}"):
        fusec.compile(model_of(op, inputs, constants=constants, **settings)[0])
