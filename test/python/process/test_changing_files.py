"""A program keeps its weights or refuses the call, whatever becomes of their file."""

import os
import shutil
from pathlib import Path

import fusec
import numpy as np
import onnx
import pytest
from artifact_support import export
from host_support import chain, onnx_model

ROWS, COLUMNS = 4, 300_000
X = np.eye(ROWS, dtype=np.float32)
# The first reads its weights in each call. The second packs them, and frees them as they were.
LOOKUP = "(int64[n] at) => (float[] y) { y = Gather(w, at) }", np.arange(ROWS)
PRODUCT = "(float[n, 4] x) => (float[] y) { y = MatMul(x, w) }", X


def weights(first):
    return np.arange(first, first + ROWS * COLUMNS, dtype=np.float32).reshape(ROWS, COLUMNS)


def save(folder, text, kind, first):
    """The file that holds the weights, and a function that loads the program."""
    folder.mkdir()
    path = folder / "model.onnx"
    model = onnx.load_from_string(onnx_model(text, w=weights(first)))
    onnx.save(model, path, save_as_external_data=kind == "external", location="w.bin")
    if kind == "artifact":
        artifact = export(path, folder / "model.o")
        return artifact, lambda: fusec.load(artifact)
    return folder / "w.bin" if kind == "external" else path, lambda: fusec.compile(path)


def overwrite_keeping_the_date(path, other):
    status = path.stat()
    shutil.copyfile(other, path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def move_and_overwrite(path, other):
    shutil.copyfile(other, path.rename(path.with_name("moved")))


def move_and_cut(path, _):
    os.truncate(path.rename(path.with_name("moved")), 0)


def replace(path, other):
    os.replace(other, path)


CHANGES = [overwrite_keeping_the_date, move_and_overwrite, move_and_cut, replace]


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", ["model", "external", "artifact"])
@pytest.mark.parametrize(("text", "x"), [LOOKUP, PRODUCT], ids=["lookup", "product"])
def test_a_program_keeps_its_weights(text, x, kind, change, tmp_path):
    path, load = save(tmp_path / "old", text, kind, 0)
    other, _ = save(tmp_path / "new", text, kind, 7)
    fresh, used = load(), load()
    used(x)
    change(path, other)
    for program in fresh, used:
        np.testing.assert_array_equal(program(x)[0], weights(0))
        np.testing.assert_array_equal(program(x[:2])[0], weights(0)[:2])


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", ["model", "external"])
def test_freed_weights_are_read_again_only_as_they_were(kind, change, tmp_path):
    path, load = save(tmp_path / "old", PRODUCT[0], kind, 0)
    other, _ = save(tmp_path / "new", PRODUCT[0], kind, 7)
    program = load()
    program(X)
    change(path, other)
    if change is replace:
        assert program.verify(X)["passed"]
    else:
        with pytest.raises(fusec.Error, match="has been rewritten"):
            program.verify(X)
    np.testing.assert_array_equal(program(X)[0], weights(0))


def test_large_mlir_is_not_read_again(tmp_path):
    path = Path(tmp_path, "model.mlir")
    path.write_text(chain(1) + " " * (5 << 20))
    program = fusec.compile(path)
    path.write_bytes(b"")
    assert program.bench(X[0])["seconds"] > 0
