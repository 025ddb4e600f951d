"""IR that this and earlier versions saved compiles again, and gives the right numbers."""

import re
import shlex

import fusec
import numpy as np
import pytest
from artifact_support import complaint_of, output_of
from suite import ROOT

SAMPLES = ROOT / "test" / "compat" / "ir"
STORED = sorted(SAMPLES.glob("*/*.mlir*"))
FUSEC = ROOT / "build" / "bin" / "fusec"
OPT = FUSEC.with_name("fusec-opt")


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def attention():
    x, w = normal(8, 203).T, normal(8, 8) / 8
    q = x.astype(float) @ w
    scores = np.exp(q @ q.T)
    return [x, w], scores / scores.sum(1, keepdims=True) @ q


def stencil():
    x = normal(70, 45)
    a = np.cbrt(x[:-1].astype(float) * x[1:])
    return [x], a[:-2] * a[1:-1] + a[2:]


def ops():
    x = normal(21)
    totals = x[::-1].astype(float).cumsum()
    return [x], np.concatenate([totals, x + totals[::-1]])


def control():
    x = normal(21)
    return [x, np.array(17)], np.maximum(x[:17], 0).cumsum()


MODELS = {"attention": attention, "stencil": stencil, "ops": ops, "control": control}


def check(path, model, target="cpu"):
    inputs, expected = MODELS[model]()
    program = fusec.compile(path, target=target)
    (actual,) = program(*inputs)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)
    text = program.text("fused", *inputs)
    assert ("fuse.chain" in text) == (model == "attention" and target == "cpu")
    assert ("schedule.stencil" in text) == (model == "stencil" and target == "cpu")
    assert "feedsNext" not in text


def name_of(path):
    return str(path.relative_to(SAMPLES))


@pytest.mark.parametrize("path", STORED, ids=name_of)
def test_stored_ir(path):
    check(path, path.name.split(".")[0])


@pytest.mark.parametrize(
    ("pattern", "target"),
    [("*.cuda.mlir*", "cuda-sim"), ("*.opencl.mlir", "opencl"), ("attention.cpu.mlir", "cuda-sim")],
)
def test_stored_ir_on_a_device(pattern, target):
    paths = [path for path in STORED if path.match(pattern)]
    assert paths
    for path in paths:
        check(path, "attention", target)


def test_a_stored_reproducer():
    folder = SAMPLES / "0.1" / "reproducer"
    command = (folder / "repro.mlir").read_text().splitlines()[0].split()[2:]
    assert "matches" in output_of(FUSEC, *command, cwd=folder)


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("0.1/attention.[0-9]-*.mlir")), ids=name_of)
def test_fusec_opt_resumes_from_a_stored_step(path):
    flags = shlex.split(path.read_text().splitlines()[0].split("fusec-opt")[1])
    assert "fuse.chain" in output_of(OPT, path, *flags or ["-fuse-schedule"])


def test_each_step_that_is_saved_now(tmp_path):
    output_of(FUSEC, "explain", SAMPLES / "attention.mlir", "--save-graphs", tmp_path)
    steps = sorted(tmp_path.iterdir())
    assert "fuse.chain" in steps[-1].read_text()
    output_of(OPT, steps[-1], "--emit-bytecode", "-o", tmp_path / "last.mlirbc")
    for path in [*steps, tmp_path / "last.mlirbc"]:
        check(path, "attention")


@pytest.mark.parametrize("suffix", [".mlir", ".mlirbc"])
def test_schedules_with_other_names_and_fields_are_skipped(tmp_path, suffix):
    saved = (SAMPLES / "1" / f"attention.cpu{suffix}").read_bytes()
    # Of the same length, which bytecode needs.
    changed = saved.replace(b"cpu_matmul", b"amx_matmul").replace(b"unroll", b"repeat")
    assert re.search(b"amx_matmul.*repeat|repeat.*amx_matmul", changed, re.DOTALL)
    (tmp_path / f"changed{suffix}").write_bytes(changed)
    check(tmp_path / f"changed{suffix}", "attention")


def test_other_unknown_attributes_are_still_refused(tmp_path):
    text = (SAMPLES / "ops.mlir").read_text()
    (tmp_path / "typo.mlir").write_text(text.replace("fuse.sizes", "fuse.size"))
    assert "unknown attribute `size`" in complaint_of(FUSEC, "explain", tmp_path / "typo.mlir")
