"""`fusec.compile`, its programs, and the command that comes with the package."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import fusec
import numpy as np
import pytest

SUBTRACT = """
!rows = tensor<?x3xf32, #fuse.sizes<n>>
func.func @main(%a: !rows {fuse.name = "self"}, %b: !rows {fuse.name = "b/0"})
    -> (!rows {fuse.name = "difference"}) {
  %c = arith.subf %a, %b : !rows
  return %c : !rows
}
"""
A = np.arange(6, dtype=np.float32).reshape(2, 3)
B = np.ones((2, 3), np.float32)


@pytest.fixture(scope="module")
def subtract():
    return fusec.compile(SUBTRACT)


def python(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True, timeout=300
    ).stdout


def test_compiles_paths_bytes_and_text(tmp_path):
    path = tmp_path / "a modèl.mlir"
    path.write_text(SUBTRACT)
    one_line = SUBTRACT.replace("\n", " ")
    for model in (path, str(path), path.read_bytes(), memoryview(path.read_bytes()), one_line):
        results = fusec.compile(model, target="cpu", threads=1, cpu="x86-64", fuse=False)(A, B)
        assert type(results) is list
        np.testing.assert_array_equal(results, [A - B])


def test_compiles_onnx_bytes():
    from onnx import parser

    model = parser.parse_model(
        '<ir_version: 9, opset_import: ["": 20]> '
        "g (float[N, 3] x) => (float[N, 3] y) { y = Neg(x) }"
    )
    program = fusec.compile(model.SerializeToString())
    assert program.inputs == (("x", "float32", ("N", 3)),)
    np.testing.assert_array_equal(program(x=A), [-A])


def test_signature(subtract):
    assert [port.name for port in subtract.inputs] == ["self", "b/0"]
    assert subtract.outputs == (fusec.Port("difference", "float32", ("n", 3)),)


def test_calls_by_name(subtract):
    np.testing.assert_array_equal(subtract(**{"b/0": B, "self": A}), [A - B])
    np.testing.assert_array_equal(subtract(A, **{"b/0": B}), [A - B])


@pytest.mark.parametrize(
    ("inputs", "named", "message"),
    [
        ((A,), {}, "input 'b/0' is missing"),
        ((A, B, B), {}, "got 3 inputs"),
        ((A, B), {"self": A}, "input 'self' is given twice"),
        ((A,), {"c": B}, r"there is no input 'c'; the model takes \['self', 'b/0'\]"),
        ((A, None), {}, "input 'b/0' takes an array of float32"),
        ((A, "text"), {}, "input 'b/0' takes an array of float32"),
        ((A, B.astype(np.complex64)), {}, "complex64"),
    ],
)
def test_refuses_bad_calls(subtract, inputs, named, message):
    with pytest.raises(TypeError, match=message):
        subtract(*inputs, **named)


@pytest.mark.parametrize("wrong", [B.astype(np.float64), B[:1], B[0]])
def test_refuses_inputs_that_do_not_fit(subtract, wrong):
    with pytest.raises(fusec.Error, match="'b/0'"):
        subtract(A, wrong)


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        ("absent.onnx", {}, fusec.Error, "absent.onnx"),
        (b"", {}, fusec.Error, "<memory>"),
        ("func.func @main(", {"name": "mine"}, fusec.Error, "mine:1"),
        (SUBTRACT, {"device": 1}, ValueError, "no device 1"),
        (SUBTRACT, {"target": "abacus"}, ValueError, "unknown target"),
        (SUBTRACT, {"threads": -1}, ValueError, "threads"),
        (SUBTRACT, {"results": "abacus"}, ValueError, "results"),
        ("a\0b", {}, ValueError, "null character"),
        (3, {}, TypeError, "a path, bytes or MLIR text"),
    ],
)
def test_refuses_bad_models_and_options(model, options, error, message):
    with pytest.raises(error, match=message):
        fusec.compile(model, **options)


def test_reports(subtract):
    assert len(subtract.explain()["kernels"]) == 1
    assert subtract.explain(A, B)["dims"] == {"n": 2}
    assert subtract.verify(A, B)["passed"]
    assert subtract.bench(A, B)["seconds"] > 0
    assert "fuse.kernel" in subtract.text("fused")


def test_reports_take_any_strides(subtract):
    assert subtract.explain(A[::-1], B[:, ::-1])["dims"] == {"n": 2}
    assert subtract.verify(A[::-1], np.asfortranarray(B))["passed"]


def test_only_a_call_updates_an_input():
    program = fusec.compile("""
        func.func @main(%x: tensor<2x3xf32>) -> (tensor<2x3xf32> {fuse.into = 0}) {
          %y = arith.addf %x, %x : tensor<2x3xf32>
          return %y : tensor<2x3xf32>
        }""")
    state = A.copy()
    assert program.verify(state)["passed"]
    assert program(state)[0] is state
    np.testing.assert_array_equal(state, 2 * A)
    state.flags.writeable = False
    with pytest.raises(TypeError, match="updated in place"):
        program(state)


def test_threads_share_a_program():
    program = fusec.compile(SUBTRACT)

    def work(rows):
        a = np.full((rows, 3), rows, np.float32)
        return all((program(a, -a)[0] == 2 * rows).all() for _ in range(50))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, [1, 7, 300, 50_000] * 2))


def test_a_bad_index_is_known_by_its_type_and_not_by_words():
    program = fusec.compile("""
func.func @main(%x: tensor<3xf32>, %i: tensor<1xi64> {fuse.name = "is out of range"})
    -> tensor<1xf32> {
  %y = fuse.gather %x[%i] : tensor<3xf32>[tensor<1xi64>] -> tensor<1xf32>
  return %y : tensor<1xf32>
}""")
    with pytest.raises(fusec.IndexOutOfRange, match="index 3") as bad_index:
        program(A[0], np.array([3]))
    assert isinstance(bad_index.value, fusec.Error)
    # That would end a loop over a dataset without a word.
    assert not isinstance(bad_index.value, IndexError)
    with pytest.raises(fusec.Error, match="is out of range") as bad_shape:
        program(A[0], np.array([0, 0]))
    assert not isinstance(bad_shape.value, fusec.IndexOutOfRange)


def test_a_call_releases_the_gil(subtract):
    large = np.zeros((500_000, 3), np.float32)
    asked, answered = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: asked.wait() and answered.set())
    subtract(large, large)
    other.start()
    interval = sys.getswitchinterval()
    # With this, the other thread runs only when this one lets go of its own accord.
    sys.setswitchinterval(1000)
    try:
        asked.set()
        assert any(subtract(large, large) and answered.is_set() for _ in range(5000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_importing_starts_no_thread_and_loads_no_framework():
    script = """
import os, sys, fusec
print(len(os.listdir("/proc/self/task")), sorted({"torch", "jax"} & set(sys.modules)))
"""
    assert python(script) == "1 []\n"


def test_exits_while_a_daemon_thread_is_calling():
    script = """
import sys, threading, numpy, fusec
program, rows = fusec.compile(sys.argv[1]), numpy.zeros((100_000, 3), "f")
started = threading.Event()
def work():
    while program(rows, rows):
        started.set()
threading.Thread(target=work, daemon=True).start()
print(started.wait())
"""
    assert python(script, SUBTRACT) == "True\n"


def test_the_command_reads_and_writes_numpy_files(tmp_path):
    (tmp_path / "model.mlir").write_text(SUBTRACT)
    np.save(tmp_path / "a.npy", np.asfortranarray(A).astype(">f4"))
    with open(tmp_path / "b.npy", "wb") as file:
        np.lib.format.write_array(file, B, version=(3, 0))
    command = [Path(sys.executable).with_name("fusec"), "run", "model.mlir", "--json", "--print"]
    command += ["--input", "self=a.npy", "--input", "b/0=b.npy", "--output", "out"]
    printed = subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE).stdout
    np.testing.assert_array_equal(np.load(tmp_path / "out" / "0.npy"), A - B, strict=True)
    assert json.loads(printed)["outputs"][0]["values"] == (A - B).ravel().tolist()


def test_metadata():
    assert metadata.version("fusec") == fusec.__version__
    assert "fusec" in metadata.entry_points(group="torch_dynamo_backends").names
