"""Stencil kernels and OpenCL, as a Python user meets them."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw

import fusec
from examples import harris

ROOT = Path(__file__).resolve().parents[2]
FUSEC = ROOT / "build/bin/fusec"
slow = pytest.mark.skipif(os.environ.get("FUSEC_FULL") != "1", reason="slow; set FUSEC_FULL=1")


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
    kernels = scheduled.read_text().split('fuse.kernel "')[1:]
    return result, [kernel.partition("_")[0] for kernel in kernels]


@pytest.mark.parametrize("dynamic", [False, True])
def test_harris_is_one_kernel_with_the_bits_of_eager(tmp_path, dynamic):
    pixels = torch.randint(256, (301, 403, 3), dtype=torch.uint8)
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
    return harris(pixels).softmax(-1)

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
    monkeypatch.setenv("FUSEC_STRICT", "1")
    run(sys.executable, "-c", TOGETHER)


def test_halide_is_loaded_only_for_a_stencil():
    script = """
import numpy, fusec
fusec.compile("examples/add_layernorm.mlir")(*(numpy.ones(s, "f") for s in ((2, 768),) * 2 + (768,) * 2))
print(open("/proc/self/maps").read())
"""
    mapped = run(sys.executable, "-c", script)
    assert "libfusec.so" in mapped
    assert "libHalide" not in mapped


def workloads():
    sys.path.insert(0, str(ROOT / "bench"))
    import images
    import workloads

    return workloads.SUITE | images.SUITE


@slow
@pytest.mark.parametrize("name", workloads())
def test_a_small_workload_on_opencl(name, tmp_path):
    work = workloads()[name]("small")
    torch.compiler.reset()
    options = {"save_graphs": str(tmp_path)}
    with torch.no_grad():
        torch.compile(work.torch_fn, backend="fusec", fullgraph=True, options=options)(*work.inputs)
    (graph,) = tmp_path.glob("*/0-imported.mlir")
    assert "matches the reference" in run(FUSEC, "verify", "--target=opencl", graph)


@slow
def test_minilm_on_opencl():
    from huggingface_hub import hf_hub_download

    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    sizes = "--dim", "batch_size=1", "--dim", "sequence_length=7"
    assert "matches the reference" in run(FUSEC, "verify", "--target=opencl", model, *sizes)
    ids = np.arange(1000, 1080).reshape(2, 40)
    inputs = ids, np.ones_like(ids), np.zeros_like(ids)
    on_device = fusec.compile(model, target="opencl")(*inputs)[0]
    np.testing.assert_allclose(on_device, fusec.compile(model)(*inputs)[0], atol=1e-4)
