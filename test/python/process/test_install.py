"""The package as users install it: in a fresh environment, outside the checkout."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

from suite import ROOT, full_only

USE = """
import numpy, fusec
program = fusec.compile('''
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = math.sqrt %x : tensor<3xf32>
  return %y : tensor<3xf32>
}''')
assert program(numpy.float32([1, 4, 9]))[0].tolist() == [1, 2, 3]
"""
LOAD = "import fusec; assert fusec.load('softmax.so')([[7.0, 7.0]])[0].tolist() == [[0.5, 0.5]]"
WITH_PEERS = """
import numpy, fusec, huggingface_hub, jax, onnxruntime, sys, torch
assert fusec.__file__.startswith(sys.prefix)
assert jax.jit(jax.numpy.sum)(jax.numpy.ones(9)) == 9

model = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
ids = numpy.arange(1000, 1022).reshape(2, 11)
feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
want = onnxruntime.InferenceSession(model).run(None, feed)[0]
numpy.testing.assert_allclose(fusec.compile(model)(**feed)[0], want, atol=1e-4)

layers = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.GELU(), torch.nn.LayerNorm(512))
x = torch.randn(256, 512)
torch.testing.assert_close(torch.compile(layers, backend="fusec")(x), layers(x))
"""


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def make_environment(folder, *packages):
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin" / "pip", "install", "--quiet", *packages)
    return folder / "bin"


def check_installed(programs):
    bare = {"cwd": programs, "env": {"PATH": str(programs)}}
    mapped = run("python", "-c", USE + "print(open('/proc/self/maps').read())", **bare)
    assert not re.search("libLLVM|libMLIR", mapped)
    (library,) = set(re.findall(r"/.*/libfusec\.so", mapped))
    assert Path(library).is_relative_to(programs.parent)
    assert run("fusec", "--version", **bare).startswith("fusec ")
    with_cc = bare | {"env": {"PATH": f"{programs}:{os.defpath}"}}
    model = ROOT / "examples" / "library" / "softmax.mlir"
    run("fusec", "compile", model, "--emit=shared", "-o", "softmax.so", **with_cc)
    run("python", "-c", LOAD, **bare)
    assert {"py.typed", "_native.pyi"} <= set(os.listdir(Path(library).parents[1]))

    # The peers take gigabytes, so they are borrowed from this environment.
    (packages,) = programs.parent.glob("lib/python*/site-packages")
    (packages / "peers.pth").write_text(sysconfig.get_path("purelib"))
    strict = {"cwd": programs, "env": os.environ | {"FUSEC_STRICT": "1"}}
    for first in ("fusec", "torch", "jax", "onnxruntime"):
        run(programs / "python", "-c", f"import {first}\n{WITH_PEERS}", **strict)


def check_halide_extra(programs, wheel):
    """`programs` has the wheel without its extra."""
    bare = {"cwd": programs, "env": {"PATH": str(programs)}}
    script = "import fusec; fusec.compile('func.func @main() { return }', 'opencl')"
    run(programs / "pip", "install", "--quiet", f"{wheel}[halide]")
    mapped = run("python", "-c", script + "; print(open('/proc/self/maps').read())", **bare)
    (library,) = set(re.findall(r"/.*/libHalide\.so", mapped))
    assert Path(library).is_relative_to(programs.parent)


@full_only
def test_wheel(tmp_path):
    reuse = f"--config-settings=cmake.define.FUSEC_BUILD_DIR={ROOT / 'build'}"
    apart = f"--config-settings=build-dir={tmp_path / 'build'}"
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", reuse, apart, "-w", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    programs = make_environment(tmp_path / "env", wheel, "auditwheel")
    check_installed(programs)
    check_halide_extra(programs, wheel)
    # This tag promises nothing about other systems; `auditwheel repair` can give one that does.
    assert wheel.name.endswith("-linux_x86_64.whl")
    assert "manylinux_2_" in run(programs / "auditwheel", "show", wheel)


@full_only
def test_install_from_git(tmp_path):
    check_installed(make_environment(tmp_path / "env", f"git+{ROOT.as_uri()}"))
