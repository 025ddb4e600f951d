"""What the tests of explain, verify, hooks and the dry run share."""

import os
import subprocess

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx_support import parse
from suite import ROOT

FUSEC = ROOT / "build" / "bin" / "fusec"


def build_c(name, output, *flags):
    source = ROOT / "test" / "python" / "support" / "diagnosis_inputs" / f"{name}.c"
    lib = ROOT / "build" / "lib"
    link = [f"-L{lib}", "-lfusec", f"-Wl,-rpath,{lib}"]
    subprocess.run(["cc", f"-I{ROOT}/include", *flags, source, *link, "-o", output], check=True)
    return output


def with_fault(fault, folder):
    """The start of a command line that runs what follows it with a fault of faulty.c."""
    library = build_c("faulty", folder / "faulty.so", "-shared", "-fPIC")
    return ["env", f"FAULT={fault}", f"LD_PRELOAD={library}"]


def attempt(*command, cwd=None, **variables):
    path = f"{FUSEC.parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path} | variables
    words = [*map(str, command)]
    return subprocess.run(words, capture_output=True, text=True, cwd=cwd, env=environment)


def download_minilm():
    from huggingface_hub import errors, hf_hub_download

    try:
        return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
        pytest.skip(f"Xenova/all-MiniLM-L6-v2 cannot be downloaded: {error}")


def write_small_model(folder):
    """model.onnx, with the input x and the size batch, and x.npy."""
    text = """(float[batch, 32] x) => (float[batch, 32] y) {
        h = MatMul(x, w)
        s = Softmax(h)
        t = Tanh(s)
        m = ReduceMean(t, last)
        c = Sub(t, m)
        y = MatMul(c, w)
    }"""
    model = onnx.load_from_string(parse(text))
    random = np.random.default_rng(0)
    weights = {"w": random.standard_normal((32, 32), np.float32), "last": np.int64([1])}
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    for node in model.graph.node:
        node.name = f"/block/{node.op_type}_{node.output[0]}"
    onnx.save(model, folder / "model.onnx")
    np.save(folder / "x.npy", random.standard_normal((4, 32), np.float32))
    return folder / "model.onnx"
