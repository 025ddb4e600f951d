"""Stencil kernels and OpenCL, as a Python user meets them."""

import json
import re
import subprocess
import sys
from pathlib import Path

import fusec
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from artifact_support import export
from PIL import Image, ImageDraw
from suite import ROOT, full_only
from test_onnx_models import minilm  # noqa: F401

from bench import images, workloads
from bench.gpu_bundle import capture
from examples import harris

FUSEC = ROOT / "build/bin/fusec"
SUITE = workloads.SUITE | images.SUITE
QUICK = ("diffusion_3_steps", "rope")


@pytest.fixture(autouse=True)
def nothing_falls_back(monkeypatch):
    monkeypatch.setenv("FUSEC_STRICT", "1")


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def compiled(function, folder, *inputs, dynamic=False):
    """The result, and the labels of the kernels that gave it."""
    torch.compiler.reset()
    options = {"save_graphs": str(folder)}
    result = torch.compile(function, backend="fusec", options=options, dynamic=dynamic)(*inputs)
    (scheduled,) = folder.glob("*/*-scheduled.mlir")
    return result, re.findall('fuse.kernel "([a-z]+)', scheduled.read_text())


@pytest.mark.parametrize("dynamic", [False, True])
def test_harris_is_one_kernel_with_the_bits_of_eager(tmp_path, dynamic):
    pixels = torch.randint(256, (301, 1403, 3), dtype=torch.uint8)
    response, kernels = compiled(harris.harris, tmp_path, pixels, dynamic=dynamic)
    assert kernels == ["stencil"]
    assert torch.equal(response, harris.harris(pixels))


def test_padded_filters_and_pooling_join(tmp_path):
    def filters(x, first, second):
        x = F.conv2d(x, first, padding=1, groups=3).relu()
        return F.max_pool2d(F.conv2d(x, second, padding=1, groups=3), 3, stride=1, padding=1)

    inputs = torch.randn(2, 3, 200, 300), torch.randn(3, 1, 3, 3), torch.randn(3, 1, 3, 3)
    result, kernels = compiled(filters, tmp_path, *inputs)
    assert [kind for kind in kernels if kind != "rearrange"] == ["stencil"]
    torch.testing.assert_close(result, filters(*inputs), atol=1e-4, rtol=1e-5)


def test_the_example_marks_the_corners_of_a_square(tmp_path):
    picture = Image.new("RGB", (400, 300))
    ImageDraw.Draw(picture).rectangle((100, 80, 300, 220), fill="white")
    picture.save(tmp_path / "square.png")
    run(sys.executable, "examples/harris.py", tmp_path / "square.png", "-o", tmp_path / "out.png")
    marked = np.argwhere((np.array(Image.open(tmp_path / "out.png")) == (255, 0, 0)).all(-1))
    corners = np.array([(80, 100), (80, 300), (220, 100), (220, 300)])
    distances = np.abs(marked[:, None] - corners).max(-1)
    assert distances.min(0).max() <= 6, "a corner has no mark"
    assert distances.min(1).max() <= 6, "a mark is at no corner"


TOGETHER = """
import os, numpy, torch, fusec
from examples.harris import harris

def both(pixels):
    response = harris(pixels)
    return response, response.T.cumsum(-1)

def check(pixels):
    torch.testing.assert_close(compiled(pixels), both(pixels))

def picture(side):
    return torch.randint(256, (side, side, 3), dtype=torch.uint8)

compiled = torch.compile(both, backend="fusec", dynamic=False)
pixels = picture(400)
check(pixels)
assert "libHalide" in open("/proc/self/maps").read()
on_device = fusec.compile("examples/add_layernorm.mlir", target="opencl")
rows = [numpy.ones(shape, "f") for shape in ((2, 768), (2, 768), 768, 768)]
on_device(*rows)

child = os.fork()
if child == 0:
    # PyTorch's own threads are gone.
    torch.set_num_threads(1)
    check(pixels)
    check(picture(333))
    try:
        on_device(*rows)
    except fusec.Error as error:
        del on_device
        os._exit(0 if "forked" in str(error) else 2)
    os._exit(3)
assert os.waitpid(child, 0)[1] == 0
check(pixels)
on_device(*rows)
"""


def test_halide_native_kernels_and_pytorch_survive_a_fork(monkeypatch, tmp_path):
    # With an empty cache, the child must compile through Halide too.
    monkeypatch.setenv("FUSEC_CACHE_DIR", str(tmp_path))
    run(sys.executable, "-c", TOGETHER)


def test_halide_is_loaded_only_for_a_stencil():
    script = """
import numpy, fusec
rows = [numpy.ones(shape, "f") for shape in ((2, 768), (2, 768), 768, 768)]
fusec.compile("examples/add_layernorm.mlir")(*rows)
print(open("/proc/self/maps").read())
"""
    mapped = run(sys.executable, "-c", script)
    assert "libfusec.so" in mapped
    assert "libHalide" not in mapped


def test_halides_code_does_not_stay_resident(monkeypatch, tmp_path):
    monkeypatch.setenv("FUSEC_CACHE_DIR", str(tmp_path / "cache"))
    pixels = torch.zeros(300, 1400, 3, dtype=torch.uint8)
    assert compiled(harris.harris, tmp_path, pixels)[1] == ["stencil"]
    mappings = Path("/proc/self/smaps").read_text()
    (kilobytes,) = re.findall(r" r-xp [^\n]*libHalide.*?\nRss: +(\d+)", mappings, re.DOTALL)
    assert int(kilobytes) < 8 << 10


def test_an_artifact_runs_its_stencil_without_halide(tmp_path):
    work = SUITE["diffusion_3_steps"]("small")
    graph = capture(work, tmp_path)
    assert "stencil_" in run(FUSEC, "explain", graph)
    np.save(tmp_path / "in.npy", work.inputs[0])
    script = """
import fusec, numpy, sys
numpy.save(sys.argv[3], fusec.load(sys.argv[1])(numpy.load(sys.argv[2]))[0])
assert "libHalide" not in open("/proc/self/maps").read()
"""
    artifact = export(graph, tmp_path / "diffusion.so")
    run(sys.executable, "-c", script, artifact, tmp_path / "in.npy", tmp_path / "out.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), work.torch_fn(*work.inputs))


def passes_on_opencl(model, *flags):
    return json.loads(run(FUSEC, "verify", "--target=opencl", "--json", model, *flags))["passed"]


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=full_only) for name in SUITE]
)
def test_a_small_workload_on_opencl(name, tmp_path):
    with torch.no_grad():
        assert passes_on_opencl(capture(SUITE[name]("small"), tmp_path))


@full_only
def test_minilm_on_opencl(minilm):  # noqa: F811
    assert passes_on_opencl(minilm, "--dim=batch_size=1", "--dim=sequence_length=7")
    ids = np.arange(1000, 1080).reshape(2, 40)
    inputs = ids, np.ones_like(ids), np.zeros_like(ids)
    on_device = fusec.compile(minilm, target="opencl")(*inputs)[0]
    np.testing.assert_allclose(on_device, fusec.compile(minilm)(*inputs)[0], atol=1e-4)
