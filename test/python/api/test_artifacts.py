"""Models that are compiled ahead of time: `--emit=object`, `--emit=shared` and `fusec.load`."""

import json
import os
import re
import resource
import struct
import subprocess
import sys

import fusec
import numpy as np
import pytest
from artifact_support import (
    EXAMPLES,
    RUNTIME,
    SOFTMAX,
    SOFTMAX_ROWS,
    STRICT,
    build_aot_example,
    complaint_of,
    export,
    output_of,
)
from onnx_support import Refusal, parse, run_reference
from onnx_support import fusec as command
from suite import ROOT
from test_onnx_models import minilm, sentences  # noqa: F401

from examples.artifact.with_ctypes import Model

FUSEC = ROOT / "build" / "bin" / "fusec"
MAGIC = b"\x89fuseart"
X = np.arange(12, dtype=np.float32).reshape(3, 4)


def unary(op, argument="", result=""):
    return f"""!t = tensor<?x?xf32, #fuse.sizes<m, n>>
    func.func @main(%x: !t {{{argument}}}) -> (!t {{{result}}}) {{
      %y = {op} %x : !t
      return %y : !t
    }}"""


def weighted():
    """A model with a weight that is too large to be a constant."""
    weight = ", ".join(map(str, range(400)))
    return parse(f"""(float[n, 4] x) => (float[n, 100] y) <float[4, 100] w = {{{weight}}}> {{
        y = MatMul(x, w)
    }}""")


@pytest.mark.parametrize("suffix", [".o", ".so"])
def test_runs_without_its_model_at_any_size(tmp_path, suffix):
    artifact = export(weighted(), tmp_path / f"model{suffix}", "--dim=n=2")
    (tmp_path / "source").unlink()
    assert sorted(os.listdir(tmp_path)) == ["model.h", f"model{suffix}"]
    program = fusec.load(artifact, threads=2)
    assert program.inputs == (("x", "float32", ("n", 4)),)
    for rows in (1, 3, 300):
        x = np.resize(X, (rows, 4))
        np.testing.assert_array_equal(program(x=x)[0], x @ np.arange(400).reshape(4, 100))


@pytest.mark.parametrize("name", ["add_layernorm", "embedding_bag", "masked_softmax"])
def test_the_command_gives_the_jits_inputs_and_bits(tmp_path, name):
    model = EXAMPLES / f"{name}.mlir"
    artifact = export(model, tmp_path / "model.o")
    assert command("run", artifact, "--print") == command("run", model, "--print")


def test_made_up_inputs_keep_to_bounds_and_divisors(tmp_path):
    model = """!t = tensor<?xi32, #fuse.sizes<n>>
    func.func @main(%a: !t, %b: !t) -> !t
        attributes {fuse.symbols = #fuse.symbols<n from 99 to 99>} {
      %q = arith.divsi %a, %b : !t
      return %q : !t
    }"""
    assert "i32[99]" in command("run", export(model, tmp_path / "model.o"))


def test_tiny_example_rows_stay_symbolic(tmp_path):
    artifact = export(unary("arith.negf"), tmp_path / "model.o", "--dim=m=1000", "--dim=n=3")
    np.testing.assert_array_equal(fusec.load(artifact)(X)[0], -X)


@pytest.mark.parametrize("declared", ["", "fuse.strides = #fuse.sizes<1, m>"])
def test_takes_any_strides(tmp_path, declared):
    program = fusec.load(export(unary("arith.negf", declared), tmp_path / "model.o"))
    for x in (X, X.T, X[::-1, ::-1], X[:, ::2], np.broadcast_to(X[0], (5, 4)), X[:0]):
        np.testing.assert_array_equal(program(x)[0], -x)


def test_updates_in_place_and_never_a_copy(tmp_path):
    program = fusec.load(export(unary("arith.negf", "", "fuse.into = 0"), tmp_path / "model.o"))
    x = X.copy()
    program(x)
    with pytest.raises(fusec.Error, match="has the strides"):
        program(x.T)
    np.testing.assert_array_equal(x, -X)


def test_a_failed_guard_says_which_and_dims_choose_the_guards(tmp_path):
    model = parse("(float[n] a, float[m] b) => (float[k] c) { [join] c = Add(a, b) }")
    general = fusec.load(export(model, tmp_path / "model.o"))
    with pytest.raises(fusec.Error, match=r"'join' was compiled for n .* m .*a \[1\], b \[4\]"):
        general(X[0, :1], X[1])
    special = fusec.load(export(model, tmp_path / "model.o", "--dim=n=1", "--dim=m=5"))
    np.testing.assert_array_equal(special(X[1, :1], X[1])[0], X[1] + 4)
    np.testing.assert_array_equal(general(X[0], X[1])[0], X[0] + X[1])


def test_built_in_values_are_checked(tmp_path):
    model = parse("(float[3, 4] x, int64[1] axes) => (float[a, b] y) { y = ReduceSum(x, axes) }")
    with pytest.raises(Refusal, match="depend on the values of input 'axes'"):
        export(model, tmp_path / "model.o")
    np.save(tmp_path / "axes.npy", np.int64([1]))
    artifact = export(model, tmp_path / "model.o", f"--input=axes={tmp_path / 'axes.npy'}")
    program = fusec.load(artifact)
    np.testing.assert_array_equal(program(X, [1])[0], X.sum(1, keepdims=True))
    with pytest.raises(fusec.Error, match="values of input 'axes'"):
        program(X, [0])
    assert "f32[3, 1]" in command("run", artifact)


def test_a_shape_that_is_an_input_may_differ_from_the_example(tmp_path):
    model = parse("(float[3, 4] x, int64[2] shape) => (float[a, b] y) { y = Reshape(x, shape) }")
    np.save(tmp_path / "shape.npy", np.int64([6, 2]))
    artifact = export(model, tmp_path / "model.o", f"--input=shape={tmp_path / 'shape.npy'}")
    program = fusec.load(artifact)
    for shape in [6, 2], [-1, 6]:
        np.testing.assert_array_equal(program(X, shape)[0], X.reshape(shape))


def test_another_cpu_is_a_message(tmp_path):
    with pytest.raises(fusec.Error, match="compiled for aarch64, and this CPU lacks neon"):
        fusec.load(export(SOFTMAX, tmp_path / "model.o", "--cpu=aarch64"))


def test_another_version_links_and_is_a_message(tmp_path):
    artifact = export(SOFTMAX, tmp_path / "softmax.o")
    assert output_of(build_aot_example(artifact, *RUNTIME)) == SOFTMAX_ROWS
    now, later = (MAGIC + struct.pack("<Q", version) for version in (2, 99))
    artifact.write_bytes(artifact.read_bytes().replace(now, later))
    assert "format version 99" in complaint_of(build_aot_example(artifact, *RUNTIME))
    assert "format version 99" in complaint_of(FUSEC, "run", artifact)


def test_damage_is_refused_or_harmless(tmp_path):
    intact = export(weighted(), tmp_path / "model.o").read_bytes()
    (want,) = fusec.load(tmp_path / "model.o")(X)
    damaged = tmp_path / "damaged.o"
    for place in [*range(64), *range(64, len(intact), 37)]:
        flipped = intact[:place] + bytes([intact[place] ^ 0x81]) + intact[place + 1 :]
        damaged.write_bytes(intact[:place])
        with pytest.raises(fusec.Error):
            fusec.load(damaged)
        damaged.write_bytes(flipped)
        try:
            (got,) = fusec.load(damaged)(X)
        except fusec.Error:
            continue
        np.testing.assert_array_equal(got, want)


def test_wrong_kinds_of_file_say_what_to_do(tmp_path):
    artifact = export(SOFTMAX, tmp_path / "model.o")
    for call, path, message in [
        (fusec.load, SOFTMAX, "compile it instead"),
        (fusec.load, tmp_path, "a folder"),
        (fusec.load, tmp_path / "missing.so", "No such file"),
        (fusec.load, ROOT / "build" / "lib" / "libfusec.so", "holds no compiled model"),
        (fusec.compile, artifact, "fusec.load"),
        (lambda path: fusec.load(path).explain(), artifact, "holds no graph"),
    ]:
        with pytest.raises(fusec.Error, match=message):
            call(path)


@pytest.mark.parametrize(
    "flags",
    [
        ["--emit=shared"],
        ["--emit=object", "-o", "-"],
        ["--emit=shared", "-o", "m.so", "--cpu=aarch64"],
        ["--emit=object", "-o", "m.o", "--name=a-b"],
        ["--emit=object", "-o", "m.o", "--name=fusec"],
        ["--emit=asm", "-o", "m.s", "--name=m"],
    ],
)
def test_bad_usage(tmp_path, flags):
    result = subprocess.run([FUSEC, "compile", SOFTMAX, *flags], cwd=tmp_path, capture_output=True)
    assert (result.returncode, os.listdir(tmp_path)) == (2, [])


def test_a_failure_leaves_the_old_files(tmp_path):
    out, tools = tmp_path / "out", tmp_path / "tools"
    out.mkdir()
    tools.mkdir()
    export(SOFTMAX, out / "model.so")
    (out / "main.h").write_text("int mine;")
    before = {path: path.read_bytes() for path in out.iterdir()}

    def complaint(name, **options):
        model = EXAMPLES / "masked_softmax.mlir"
        text = complaint_of(FUSEC, "compile", model, "--emit=shared", "-o", out / name, **options)
        assert {path: path.read_bytes() for path in out.iterdir()} == before
        return text

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

    bare = os.environ | {"PATH": str(tools)}
    assert "no `cc` on the PATH" in complaint("model.so", env=bare)
    (tools / "cc").write_text('#!/bin/sh\necho half > "$3"; echo "ld: out of luck" >&2; exit 1')
    (tools / "cc").chmod(0o755)
    assert "ld: out of luck" in complaint("model.so", env=bare)
    assert "File too large" in complaint("model.so", preexec_fn=limit_file_size)
    assert "fusec did not write this file" in complaint("main.so")
    assert "name of the model's header" in complaint("model.h")
    assert "No such file" in complaint("nowhere/model.so")
    assert "a folder" in complaint(".")


def test_names_stay_text(tmp_path):
    name = r"*/ oops /* ??/\0A#error \\\FF"
    model = unary("arith.negf", f'fuse.name = "{name}"').replace("<m,", f'<"{name}",')
    folder = tmp_path / "-a b,c%"
    folder.mkdir()
    (folder / "source").write_text(model)
    flags = ["--emit=shared", "-o", f"./{folder.name}/3 *.so", "--json"]
    report = json.loads(output_of(FUSEC, "compile", folder / "source", *flags, cwd=tmp_path))
    for language in (["-xc", "-std=c99"], ["-xc++"]):
        output_of("cc", *language, *STRICT, "-fsyntax-only", tmp_path / report["header"])
    np.testing.assert_array_equal(Model(str(tmp_path / report["file"]), "model_3__")(X)[0], -X)


def test_a_shared_library_stands_alone(tmp_path):
    library = export(SOFTMAX, tmp_path / "softmax.so")
    assert output_of(build_aot_example(library)) == SOFTMAX_ROWS
    assert library.stat().st_size < 1_000_000
    needed = set(re.findall(r"^\s*(?:\S*/)?([^/\s]+?)\.so", output_of("ldd", library), re.M))
    system = {"libstdc++", "libgcc_s", "libc", "libm", "libdl", "libpthread"}
    assert "libc" in needed
    assert needed <= system | {"linux-vdso", "ld-linux-x86-64"}
    exported = output_of("nm", "-D", "--defined-only", "--format=just-symbols", library).split()
    declared = re.findall(r"(softmax_\w+)\(", (tmp_path / "softmax.h").read_text())
    assert sorted(exported) == sorted(declared)


def test_libraries_of_one_name_share_a_process(tmp_path):
    first = export(unary("arith.negf"), tmp_path / "first.so", "--name=model")
    second = export(unary("math.sqrt"), tmp_path / "second.so", "--name=model")
    script = f"""
import _ctypes, ctypes, numpy, time
from examples.artifact.with_ctypes import Model
ctypes.CDLL({str(ROOT / "build/lib/libfusec.so")!r}, ctypes.RTLD_GLOBAL)
first, second = Model({str(first)!r}, "model"), Model({str(second)!r}, "model")
x = numpy.full((512, 512), 4, numpy.float32)
assert (first(x)[0] == -4).all() and (second(x)[0] == 2).all()
# Its threads are still spinning.
handle = ctypes.CDLL({str(second)!r})._handle
second(x)
del second
_ctypes.dlclose(handle)
_ctypes.dlclose(handle)
time.sleep(0.01)
"""
    output_of(sys.executable, "-c", script, cwd=ROOT)


def test_the_mindspore_entry_point(tmp_path):
    library = export(SOFTMAX, tmp_path / "net.so")
    shim = [*STRICT, "-DMODEL=net", "-include", tmp_path / "net.h", EXAMPLES / "mindspore/shim.c"]
    output_of("cc", "-shared", "-fPIC", "-pthread", *shim, library, "-o", tmp_path / "op.so")
    caller = ROOT / "test" / "python" / "support" / "artifact_inputs" / "custom_op.c"
    output_of("cc", *STRICT, caller, "-ldl", "-o", tmp_path / "caller")
    result = subprocess.run(
        [tmp_path / "caller", tmp_path / "op.so"], capture_output=True, text=True
    )
    assert result.stdout == SOFTMAX_ROWS + "statuses: 0 3 1 1 1\n"
    for message in (
        "input 'x' must be f32",
        "output 'y' has another",
        "has 1 inputs and 1 outputs",
    ):
        assert message in result.stderr


def test_minilm_from_c_and_ctypes(tmp_path, minilm):  # noqa: F811
    library = tmp_path / "minilm.so"
    command("compile", minilm, "--emit=shared", "-o", library)
    model = Model(str(library), "minilm")
    for shape in [(1, 1), (3, 33)]:
        inputs = sentences(*shape)
        (want,) = run_reference(minilm, inputs)
        np.testing.assert_allclose(model(*inputs.values())[0], want, atol=1e-4)
    with pytest.raises(RuntimeError, match=r"512.*input_ids \[1, 513\]"):
        model(*sentences(1, 513).values())

    source = EXAMPLES / "artifact" / "minilm.c"
    output_of("cc", "-std=c99", *STRICT, f"-I{tmp_path}", source, library, "-o", tmp_path / "embed")
    ids = np.int64([[101, 7592, 2088, 102]])
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    got = np.float32(output_of(tmp_path / "embed", *map(str, ids[0])).split())
    np.testing.assert_allclose(got, run_reference(minilm, inputs)[0][0].mean(0), atol=1e-4)
