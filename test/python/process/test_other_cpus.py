"""Artifacts for CPUs that this one is not, under QEMU."""

import random
import re
import subprocess

import fusec
import numpy as np
import onnx
import pytest
from artifact_support import (
    EXAMPLES,
    RUNTIME,
    SOFTMAX,
    SOFTMAX_ROWS,
    build_aot_example,
    complaint_of,
    export,
    output_of,
)
from onnx_support import assert_same
from onnx_support import fusec as command
from suite import ROOT, full_only
from test_matmul_nbits import Layer
from test_onnx_nodes import CASES, PASSING, arrays_of

QEMU = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", "cortex-a53"]
CROSS = "aarch64-linux-gnu"
SIZES = {
    "add_layernorm": [{"rows": 1}, {"rows": 137}],
    "embedding_bag": [{"sentences": 3, "tokens": 5}],
    "masked_softmax": [{"heads": 2, "tokens": 3}, {"heads": 3, "tokens": 67}],
    "mlp": [{"s0": 1}, {"s0": 17}],
}


@pytest.mark.parametrize("name", SIZES)
def test_aarch64_code_uses_neon(name):
    assembly = command("compile", EXAMPLES / f"{name}.mlir", "--cpu=aarch64", "--emit=asm")
    assert re.search(r"\bf(mla|add)\s+v\d+\.4s", assembly)


@pytest.fixture(scope="module")
def arm_runtime(tmp_path_factory):
    """The flags that link it."""
    folder = tmp_path_factory.mktemp("runtime")
    settings = ["-DFUSEC_RUNTIME_ONLY=ON", "-DCMAKE_SYSTEM_NAME=Linux"]
    settings += [f"-DCMAKE_C_COMPILER={CROSS}-gcc", f"-DCMAKE_CXX_COMPILER={CROSS}-g++"]
    output_of("cmake", "-S", ROOT, "-B", folder / "build", "-G", "Ninja", *settings)
    output_of("cmake", "--build", folder / "build")
    output_of("cmake", "--install", folder / "build", "--prefix", folder)
    package = folder / "lib" / "pkgconfig" / "fusec-runtime.pc"
    return output_of("pkg-config", "--cflags", "--libs", package).split()


@pytest.fixture(scope="module")
def arm_runner(arm_runtime, tmp_path_factory):
    program = tmp_path_factory.mktemp("runner") / "run"
    source = ROOT / "test" / "python" / "support" / "artifact_inputs" / "run_artifact.c"
    output_of(f"{CROSS}-gcc", source, *arm_runtime, "-o", program)
    return program


def bytes_on_arm(runner, artifact, inputs, core=QEMU[-1]):
    given = b"".join(np.int64(array.shape).tobytes() + array.tobytes() for array in inputs)
    return subprocess.check_output([*QEMU[:-1], core, runner, artifact], input=given)


def random_input(port, sizes, generator):
    shape = [sizes.get(size, size) for size in port.shape]
    if "float" in port.dtype:
        return generator.standard_normal(shape).astype(port.dtype)
    return generator.integers(1000, size=shape).astype(port.dtype)


@full_only
@pytest.mark.parametrize("name", SIZES)
def test_aarch64_gives_verified_bits(arm_runner, tmp_path, name):
    """The same schedules run with this CPU's instructions too, for the interpreter to judge."""
    model = EXAMPLES / f"{name}.mlir"
    artifact = export(model, tmp_path / "model.o", "--cpu=aarch64")
    program = fusec.compile(model, cpu="aarch64")
    for sizes in SIZES[name]:
        generator = np.random.default_rng(0)
        inputs = [random_input(port, sizes, generator) for port in program.inputs]
        program.verify(*inputs)
        got = bytes_on_arm(arm_runner, artifact, inputs)
        assert got == b"".join(array.tobytes() for array in program(*inputs))


@full_only
@pytest.mark.parametrize("signs", ["us", "su", "ss", "uu"])
@pytest.mark.parametrize("extensions", ["dotprod", "dotprod+i8mm"])
def test_arm_s_dot_instructions_are_exact(arm_runner, tmp_path, extensions, signs):
    a, sums = "tensor<?x203xi8, #fuse.sizes<m>>", "tensor<?x37xi32, #fuse.sizes<m>>"
    first, second = ("unsigned" if sign == "u" else "" for sign in signs)
    model = f"""func.func @main(%a: {a}, %b: tensor<203x37xi8>) -> {sums} {{
      %y = fuse.contract "mk,kn->mn" {first} %a, {second} %b : {a}, tensor<203x37xi8> -> {sums}
      return %y : {sums}
    }}"""
    flags = [f"--cpu=aarch64+{extensions}", "--disable=quantized"]
    artifact = export(model, tmp_path / "model.o", *flags)
    generator = np.random.default_rng(0)
    for rows in (1, 7, 45):
        inputs = [
            generator.integers(-128, 128, shape, np.int8) for shape in ((rows, 203), (203, 37))
        ]
        x, w = (v.view(f"{'u' if s == 'u' else 'i'}1") for v, s in zip(inputs, signs, strict=True))
        want = x.astype(np.int32) @ w.astype(np.int32)
        assert bytes_on_arm(arm_runner, artifact, inputs, core="max") == want.tobytes()
    assert "this CPU lacks" in complaint_of(*QEMU, arm_runner, artifact)


@full_only
@pytest.mark.parametrize(("bits", "level"), [(4, 0), (4, 4), (8, 4)])
@pytest.mark.parametrize("cpu", ["aarch64", "aarch64+dotprod", "aarch64+dotprod+i8mm"])
def test_packed_weights_on_arm(arm_runner, tmp_path, cpu, bits, level):
    layer = Layer(depth=100, bits=bits, level=level, zeros="packed")
    (tmp_path / "model.onnx").write_bytes(layer.model())
    artifact = export(tmp_path / "model.onnx", tmp_path / "model.o", f"--cpu={cpu}")
    for rows in (1, 7, 45):
        x = layer.activations(1, rows)
        y = np.frombuffer(bytes_on_arm(arm_runner, artifact, [x], core="max"), np.float32)
        layer.check(x, y.reshape(1, rows, -1))


def node_cases():
    """Conversions and integer arithmetic differ most between CPUs, so all of those are in."""
    delicate = [name for name in PASSING if re.match("test_(cast_|mod_|div_|pow_|bitshift_)", name)]
    return sorted({*delicate, *random.Random(0).sample(PASSING, 100)})


@full_only
@pytest.mark.parametrize("name", node_cases())
def test_onnx_node_on_aarch64(arm_runner, tmp_path, name):
    inputs, outputs = arrays_of(name)
    onnx.save(CASES[name].model, tmp_path / "model.onnx")
    for index, array in enumerate(inputs):
        np.save(tmp_path / f"{index}.npy", array)
    flags = [f"--input={index}={tmp_path}/{index}.npy" for index in range(len(inputs))]
    artifact = export(tmp_path / "model.onnx", tmp_path / "model.o", "--cpu=aarch64", *flags)
    rest = bytes_on_arm(arm_runner, artifact, inputs)
    for want in outputs:
        got, rest = np.frombuffer(rest[: want.nbytes], want.dtype), rest[want.nbytes :]
        assert_same([got.reshape(want.shape)], [want], rtol=1e-3, atol=1e-6)
    assert not rest


@full_only
def test_an_aarch64_object_links(arm_runtime, arm_runner, tmp_path):
    artifact = export(SOFTMAX, tmp_path / "softmax.o", "--cpu=aarch64")
    program = build_aot_example(artifact, *arm_runtime, compiler=f"{CROSS}-gcc")
    assert output_of(*QEMU, program) == SOFTMAX_ROWS
    foreign = export(SOFTMAX, tmp_path / "x86.o", "--cpu=x86-64")
    assert "compiled for x86-64" in complaint_of(*QEMU, arm_runner, foreign)


@full_only
def test_an_old_cpu_runs_its_own_level_and_refuses_the_next(tmp_path):
    def program(cpu):
        artifact = export(SOFTMAX, tmp_path / "softmax.o", f"--cpu={cpu}")
        return build_aot_example(artifact, *RUNTIME)

    nehalem = ["qemu-x86_64", "-cpu", "Nehalem"]
    assert output_of(*nehalem, program("x86-64-v2")) == SOFTMAX_ROWS
    assert "this CPU lacks avx, avx2" in complaint_of(*nehalem, program("x86-64-v3"))
