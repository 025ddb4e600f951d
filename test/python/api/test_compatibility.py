"""What users have written and stored. A failure here is a broken promise, so mend fusec.

Stored artifacts are added, and never replaced.
"""

import sys
from pathlib import Path

import fusec
import numpy as np
import pytest
from artifact_support import LIBRARY, RUNTIME, STRICT, complaint_of, output_of
from suite import ROOT
from test_cuda_kernels import STAND_IN

COMPAT = ROOT / "test" / "compat"
ARTIFACTS = COMPAT / "artifacts"
CALLS = [
    (artifact, inputs.name.removesuffix(".in.npz"))
    for inputs in sorted(ARTIFACTS.glob("*.in.npz"))
    for artifact in sorted(ARTIFACTS.glob(inputs.name.split(".")[0] + ".*o"))
]
each_format = pytest.mark.parametrize("suffix", [".o", ".v2.o"])
FUSEC = ROOT / "build" / "bin" / "fusec"


def test_a_c_program(tmp_path):
    flags = ["-std=c99", *STRICT, f"-I{ROOT}/include"]
    sources = [COMPAT / "program.c", COMPAT / "layout.c"]
    output_of("cc", *flags, *sources, *LIBRARY, "-o", tmp_path / "program")
    assert output_of("./program", COMPAT / "stored.mlir", cwd=tmp_path).splitlines() == [
        "file: sums 10",
        "memory: sums 10",
        "loaded: sums 10",
        "loaded from memory: sums 10",
        "graph: y -1.5",
    ]


def test_a_python_script(tmp_path):
    assert output_of(sys.executable, COMPAT / "script.py", cwd=tmp_path) == "True\n" * 3


def test_a_script_for_pytorch_and_onnx(tmp_path):
    assert output_of(sys.executable, COMPAT / "frameworks.py", cwd=tmp_path) == "[3.0, 5.0]\n" * 3


@pytest.mark.parametrize(
    "artifact",
    [[COMPAT / "stored.o", *RUNTIME], [COMPAT / "stored.o", *LIBRARY], [ARTIFACTS / "stored.so"]],
    ids=["archive", "library", "shared"],
)
def test_a_stored_artifact(tmp_path, artifact):
    source = COMPAT / "stored_caller.c"
    output_of("cc", "-std=c99", *STRICT, source, *artifact, "-o", tmp_path / "caller")
    assert output_of(tmp_path / "caller") == "product[n] -1: 20\nsums[n] -1: 10\n1\n"


def inputs_of(call):
    return dict(np.load(ARTIFACTS / f"{call}.in.npz"))


def assert_stored_bits(call, outputs):
    def bits(arrays):
        return [(array.dtype, array.shape, array.tobytes()) for array in arrays]

    assert bits(outputs) == bits(np.load(ARTIFACTS / f"{call}.out.npz").values())


# The corruption check takes chains and launch groups apart.
@pytest.mark.parametrize("flag", ["--threads=1", "--threads=2", "--check-corruption=1"])
@pytest.mark.parametrize(("artifact", "call"), CALLS, ids=lambda part: Path(part).name)
def test_a_stored_artifact_gives_the_stored_bits(tmp_path, artifact, call, flag):
    inputs = ARTIFACTS / f"{call}.in.npz"
    output_of(FUSEC, "run", artifact, "--input", inputs, "-o", tmp_path, flag, env=STAND_IN)
    assert_stored_bits(call, map(np.load, sorted(tmp_path.glob("*.npy"))))


@each_format
def test_a_stored_artifact_keeps_its_strides_and_updates_in_place(suffix):
    inputs = inputs_of("update.small")
    inputs["x"] = np.pad(inputs["x"], ((0, 0), (0, 4)))[:, :-4]
    squares, _, tail = fusec.load(ARTIFACTS / f"update{suffix}")(**inputs)
    assert squares.flags.f_contiguous
    assert_stored_bits("update.small", [squares, inputs["state"], tail])


@each_format
def test_a_stored_artifact_keeps_its_types(suffix):
    types = [port[1] for port in fusec.load(ARTIFACTS / f"types{suffix}").inputs]
    integers = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
    assert types == ["bool", *integers, "float16", "bfloat16", "float32", "float64"]


def test_a_stored_artifact_keeps_its_storage_types():
    types = [port[1] for port in fusec.load(ARTIFACTS / "storage.o").inputs]
    floats = [f"float8_{name}" for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")]
    assert types == ["int4", "uint4", "int2", "uint2", "float4_e2m1fn", *floats]


@pytest.mark.parametrize(
    ("call", "name", "value", "message"),
    [
        ("lookup.few", "ids", np.int64([0, 7, 0]), "index 7 is out of range for an axis of size 5"),
        ("lookup.few", "divisors", np.int64([2, 0, 3]), "'divide': integer division by zero"),
        ("lookup.few", "shape", np.int64([20, -1]), "the values of input 'shape' decide sizes"),
        ("attention.short", "x", np.ones((99, 8), "f"), "the size 'n' must be at least 100"),
        ("gpu.sum", "ids", np.full(200000, 90), "index 90 is out of range for an axis of size 90"),
    ],
)
@each_format
def test_a_stored_artifact_keeps_its_refusals(tmp_path, suffix, call, name, value, message):
    np.savez(tmp_path / "inputs.npz", **inputs_of(call) | {name: value})
    artifact = ARTIFACTS / (call.split(".")[0] + suffix)
    command = [FUSEC, "run", artifact, "--input", tmp_path / "inputs.npz"]
    assert message in complaint_of(*command, env=STAND_IN)
