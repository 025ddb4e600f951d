"""After `warm_up`, no call that keeps the model's guards compiles or prepares anything."""

import ctypes
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import fusec
import numpy as np
import pytest
from artifact_support import export
from host_support import onnx_model
from onnx_support import parse
from suite import full_only

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.standard_normal((40, 48), np.float32)
LAYER = onnx_model(
    "(float[n,40] x) => (float[n,48] y) { p = MatMul(x, w) y = Relu(p) }",
    w=WEIGHTS,
)
NEGATION = parse("(float[m,n] x) => (float[m,n] y) { y = Neg(x) }")


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def check_layer(program, rows):
    x = normal(rows, 40)
    np.testing.assert_allclose(program(x)[0], np.maximum(x @ WEIGHTS, 0), atol=1e-4)


def test_new_sizes_compile_without_it():
    program = fusec.compile(LAYER)
    check_layer(program, 1)
    count = program.compile_count
    check_layer(program, 1)
    assert program.compile_count == count
    check_layer(program, 300)
    assert program.compile_count > count


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
def test_no_size_compiles(target):
    program = fusec.compile(LAYER, target)
    program.warm_up()
    count = program.compile_count
    for rows in (300, 0, 1, 2, 33, 100):
        check_layer(program, rows)
    program.warm_up()
    assert program.compile_count == count


def test_new_layouts_and_tiny_rows_take_what_exists():
    program = fusec.compile(NEGATION)
    program.warm_up()
    count = program.compile_count
    x = normal(600, 6)
    for each in (x.T, x[::-1], x[:, ::2], x[:, :3].copy(), np.broadcast_to(x[0], (5, 6))):
        np.testing.assert_array_equal(program(each)[0], -each)
    assert program.compile_count == count


def test_verify_judges_the_kernels_that_it_runs():
    text = "(float[m,n] x) => (float[] y) { s = Softmax<axis = 0>(x) y = Transpose(s) }"
    program = fusec.compile(parse(text))
    program.warm_up()
    for x in (normal(600, 2), normal(9, 40).T, normal(9, 40)[::-1]):
        assert program.verify(x)["passed"]


def test_a_broken_guard_still_compiles_and_can_be_warmed_too():
    program = fusec.compile(parse("(float[n] a, float[m] b) => (float[k] c) { c = Add(a, b) }"))
    program.warm_up()
    count = program.compile_count
    one, many = normal(1), normal(50)
    np.testing.assert_array_equal(program(one, many)[0], one + many)
    assert program.compile_count > count
    program.warm_up()
    count = program.compile_count
    np.testing.assert_array_equal(program(one, many[::2])[0], one + many[::2])
    assert program.compile_count == count
    with pytest.raises(fusec.Error, match="rank"):
        program(normal(2, 2), many)


def test_calls_may_go_on_meanwhile():
    program = fusec.compile(LAYER, cache=False)
    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(program.warm_up) for _ in range(2)]
        jobs += [pool.submit(check_layer, program, rows) for rows in (1, 300)]
    for job in jobs:
        job.result()
    alone = fusec.compile(LAYER)
    alone.warm_up()
    assert program.compile_count == alone.compile_count


def test_ctrl_c_stops_it_and_the_program_stays_usable():
    steps = " ".join(f"t{i + 1} = MatMul(t{i}, w{i})" for i in range(40))
    weights = {f"w{i}": np.eye(20 + i, 21 + i, dtype=np.float32) for i in range(40)}
    model = onnx_model(f"(float[n,20] t0) => (float[n,60] t40) {{ {steps} }}", **weights)
    program = fusec.compile(model, cache=False)

    def interrupt_once_it_compiles():
        while program.compile_count == 1:
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt_once_it_compiles).start()
    with pytest.raises(KeyboardInterrupt):
        program.warm_up()
    assert program.compile_count < 40
    x = normal(1, 20)
    np.testing.assert_array_equal(program(x)[0][:, :20], x)


def test_an_artifact_has_nothing_to_compile(tmp_path):
    program = fusec.load(export(LAYER, tmp_path / "model.o"))
    program.warm_up()
    check_layer(program, 7)
    assert program.compile_count == 0


def test_a_shared_library_prepares_its_weights_in_c(tmp_path):
    library = ctypes.CDLL(export(LAYER, tmp_path / "model.so"))
    blocks = []

    @ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
    def allocate(context, size):
        blocks.append(np.zeros(size + 64, np.uint8))
        return blocks[-1].ctypes.data + -blocks[-1].ctypes.data % 64

    deallocate = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
        lambda *_: None
    )
    program = ctypes.c_void_p()
    assert library.model_load(None, ctypes.byref(program)) == 0
    assert library.model_set_allocator(program, allocate, deallocate, None) == 0
    assert library.model_warm_up(program) == 0
    assert any(WEIGHTS[0, :4].tobytes() in block.tobytes() for block in blocks)
    library.model_destroy(program)


def test_every_branch_and_every_size_from_data_is_covered():
    model = onnx_model(
        """(float[n,40] x, bool[n] keep, bool flag) => (float[] y) {
            rows = Compress<axis = 0>(x, keep)
            y = If(flag) <
                then_branch = a () => (float[] p) { p = MatMul(rows, w) },
                else_branch = b () => (float[] q) { m = MatMul(rows, w) q = Relu(m) }> }""",
        w=WEIGHTS,
    )
    program = fusec.compile(model)
    program.warm_up()
    count = program.compile_count
    x = normal(300, 40)
    for kept in (0, 1, 20, 100, 300):
        product = x[:kept] @ WEIGHTS
        for flag, wanted in [(True, product), (False, np.maximum(product, 0))]:
            (y,) = program(x, np.arange(300) < kept, flag)
            np.testing.assert_allclose(y, wanted, atol=1e-4)
    assert program.compile_count == count


@full_only
def test_sentences_of_200_lengths_through_piper():
    from huggingface_hub import hf_hub_download

    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    program = fusec.compile(hf_hub_download("rhasspy/piper-voices", voice))
    program.warm_up()
    count = program.compile_count
    samples = set()
    for length in range(1, 201):
        ids = RANDOM.integers(14, 39, (1, length))
        (sound,) = program(ids, [length], np.float32([0.667, 1, 0.8]))
        assert np.isfinite(sound).all()
        samples.add(sound.size)
    assert len(samples) > 100
    assert program.compile_count == count
