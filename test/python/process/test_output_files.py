"""No output replaces a file that is being read, and no earlier result passes for a new one."""

import os
import shutil
import subprocess
from pathlib import Path

import fusec
import numpy as np
import onnx
import pytest
from artifact_support import complaint_of
from host_support import chain, onnx_model
from suite import ROOT

COMMAND = ROOT / "build" / "bin" / "fusec"
REFUSAL = "an output would replace this file"
X = np.ones((2, 64), np.float32)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "(float[2, 64] x) => (float[2, 64] y, float[2, 64] z) { y = MatMul(x, w) z = Neg(x) }"
    model = onnx.load_from_string(onnx_model(text, w=np.arange(4096.0, dtype="f").reshape(64, 64)))
    onnx.save(model, "model.onnx", save_as_external_data=True, location="w.data")
    Path("one.mlir").write_text(chain(1))
    np.save("x.npy", X)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(*arguments, command=COMMAND):
    before = contents()
    assert REFUSAL in complaint_of(command, *arguments)
    assert contents() == before


def notes_of(*arguments):
    return subprocess.run([COMMAND, *arguments], check=True, capture_output=True, text=True).stderr


WRITERS = [
    "compile -o",
    "compile --emit=object -o",
    "explain --html",
    "explain --dot",
    "bench --trace",
]


@pytest.mark.parametrize("source", ["model.onnx", "w.data", "x.npy"])
@pytest.mark.parametrize("writer", WRITERS)
def test_an_output_that_is_a_source(writer, source):
    action, *flags = writer.split()
    assert_refused(action, "model.onnx", "--input", "x=x.npy", *flags, source)


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_source_under_another_name(link):
    link("model.onnx", "other")
    assert_refused("compile", "model.onnx", "-o", "other")
    assert_refused("compile", "other", "-o", "./model.onnx")


def test_a_source_among_the_files_of_an_output_folder():
    os.mkdir("out")
    np.save("out/1.npy", X)
    assert_refused("run", "model.onnx", "--input", "x=out/1.npy", "--output", "out")
    os.rename("one.mlir", "out/0-imported.mlir")
    assert_refused("explain", "out/0-imported.mlir", "--save-graphs", "out")
    os.rename("out/0-imported.mlir", "out/repro.mlir")
    assert_refused("verify", "out/repro.mlir", "--reproducer", "out")


def test_a_source_that_is_named_as_the_header_of_an_artifact():
    os.rename("one.mlir", "one.h")
    before = contents()
    complaint_of(COMMAND, "compile", "one.h", "--emit=object", "-o", "one.o")
    assert contents() == before


def test_the_pass_driver_spares_its_input():
    assert_refused("one.mlir", "-o", "one.mlir", command=COMMAND.with_name("fusec-opt"))


@pytest.mark.parametrize("source", ["model.onnx", "w.data"])
def test_python_spares_the_sources(source):
    before = contents()
    with pytest.raises((fusec.Error, OSError), match=REFUSAL):
        fusec.compile("model.onnx").explain(html=source)
    assert contents() == before


def test_surplus_results_of_an_earlier_run_are_set_aside():
    notes_of("run", "model.onnx", "--input", "x=x.npy", "--output", "out")
    np.save("out/7.npy", X)
    Path("out/notes.txt").touch()
    notes = notes_of("run", "one.mlir", "--output", "out")
    assert sorted(os.listdir("out")) == ["0.npy", "1.npy.old", "7.npy", "notes.txt"]
    np.testing.assert_array_equal(np.load("out/1.npy.old"), -X)
    assert "1.npy: note: this is from an earlier run" in notes
    assert "7.npy: note: this is no result of this run" in notes


def test_results_are_written_all_or_none():
    notes_of("run", "one.mlir", "--output", "out")
    os.mkdir("out/1.npy")
    before = contents()
    complaint_of(COMMAND, "run", "model.onnx", "--output", "out")
    assert contents() == before


def test_saved_graphs_of_an_earlier_compile_are_removed():
    notes_of("explain", "one.mlir", "--save-graphs", "mixed")
    shutil.copy("mixed/0-imported.mlir", "mixed/0-mine.mlir")
    for folder in "mixed", "fresh":
        notes_of("explain", "one.mlir", "--no-fuse", "--save-graphs", folder)
    assert set(os.listdir("mixed")) == {*os.listdir("fresh"), "0-mine.mlir"}
