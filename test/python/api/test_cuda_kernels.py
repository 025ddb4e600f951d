"""GPU kernels: simulated, interpreted as PTX by the stand-in driver, and given to `ptxas`."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
import tarfile

import fusec as package
import numpy as np
import pytest
from onnx_support import fusec
from suite import FULL, ROOT, full_only
from test_onnx_models import minilm  # noqa: F401

from bench.workloads import SUITE

SCHEDULE_GRAPHS = sorted((ROOT / "test/cuda/graphs").glob("*.mlir"))
EXAMPLES = sorted((ROOT / "examples").glob("*.mlir"))
STAND_IN = {**os.environ, "LD_LIBRARY_PATH": str(ROOT / "build/test/driver")}
MINILM_SIZES = ["--dim=batch_size=1", "--dim=sequence_length=7"]
STREAMING = ["bias_gelu", "add_layernorm", "masked_softmax", "swiglu", "rope", "transpose_add"]
needs_ptxas = pytest.mark.skipif(not shutil.which("ptxas"), reason="there is no ptxas")


def by_name(paths):
    return pytest.mark.parametrize("graph", paths, ids=[path.stem for path in paths])


def assert_assembles_without_spills(model, folder):
    for arch in ("sm_80", "sm_90"):
        ptx = folder / f"{arch}.ptx"
        fusec("compile", model, "--target=cuda", "--emit=ptx", f"--arch={arch}", "-o", ptx)
        assert not re.search(r"\b(atom|red|call)\.|\.extern \.func", ptx.read_text())
        command = ["ptxas", f"-arch={arch}", "--warn-on-spills", "--warn-on-local-memory-usage"]
        result = subprocess.run([*command, ptx, "-o", os.devnull], capture_output=True, text=True)
        assert (result.returncode, result.stdout + result.stderr) == (0, "")


@pytest.fixture
def workload(request, tmp_path):
    from bench.gpu_bundle import capture

    made = SUITE[request.param]("small")
    return made, capture(made, tmp_path)


@by_name(SCHEDULE_GRAPHS)
def test_each_graph_gets_the_schedule_that_it_is_for(graph):
    wanted = graph.read_text().splitlines()[0].removeprefix("// schedule: ")
    kernels = package.compile(graph, "cuda-sim").explain()["kernels"]
    assert any(re.search(wanted, variant) for kernel in kernels for variant in kernel["variants"])


@by_name(SCHEDULE_GRAPHS + EXAMPLES)
def test_simulated_kernels_match_the_interpreter(graph):
    assert json.loads(fusec("verify", graph, "--target=cuda-sim", "--json"))["passed"]


@by_name(SCHEDULE_GRAPHS)
@pytest.mark.parametrize("arch", ["sm_90", pytest.param("sm_70", marks=full_only)])
def test_ptx_matches_the_interpreter(graph, arch):
    command = [ROOT / "build/bin/fusec", "verify", graph, "--target=cuda", f"--arch={arch}"]
    result = subprocess.run(command, env=STAND_IN, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@needs_ptxas
@by_name(SCHEDULE_GRAPHS + (EXAMPLES if FULL else []))
def test_ptxas_needs_no_spills(graph, tmp_path):
    assert_assembles_without_spills(graph, tmp_path)


@pytest.mark.parametrize("workload", SUITE, indirect=True)
def test_workloads_match_eager_and_the_interpreter(workload, tmp_path):
    import torch

    made, graph = workload
    torch.compiler.reset()
    simulated = torch.compile(made.torch_fn, backend="fusec", options={"target": "cuda-sim"})
    expected = made.torch_fn(*made.inputs)
    loose = made.inputs[0].dtype == torch.bfloat16
    tolerance = 2e-2 if loose else 2e-3
    torch.testing.assert_close(simulated(*made.inputs), expected, rtol=tolerance, atol=tolerance)
    assert json.loads(fusec("verify", graph, "--target=cuda-sim", "--json"))["passed"]


@needs_ptxas
@pytest.mark.parametrize("workload", SUITE if FULL else STREAMING, indirect=True)
def test_ptxas_needs_no_spills_for_the_workloads(workload, tmp_path):
    assert_assembles_without_spills(workload[1], tmp_path)


@pytest.mark.parametrize("workload", STREAMING, indirect=True)
def test_streaming_kernels_move_each_byte_once(workload):
    graph = workload[1]
    program = package.compile(graph)
    ports = [*program.inputs, *program.outputs]
    least = sum(math.prod(port.shape) * np.dtype(port.dtype).itemsize for port in ports)
    (kernel,) = json.loads(fusec("bench", graph, "--target=cuda-sim", "--json"))["kernels"]
    assert least <= kernel["traffic_bytes"] <= 1.1 * least
    assert kernel["sector_use"] >= 0.9


def test_a_row_that_is_read_again_shows_in_the_traffic():
    graph = ROOT / "test/cuda/graphs/rows_in_pieces_read_again.mlir"
    (kernel,) = json.loads(fusec("bench", graph, "--target=cuda-sim", "--json"))["kernels"]
    assert kernel["traffic_bytes"] >= 2 * kernel["bytes"]


def test_minilm_matches_the_interpreter(minilm):  # noqa: F811
    report = fusec("verify", minilm, "--target=cuda-sim", "--json", *MINILM_SIZES)
    assert json.loads(report)["passed"]


@full_only
@needs_ptxas
def test_ptxas_needs_no_spills_for_minilm(minilm, tmp_path):  # noqa: F811
    assert_assembles_without_spills(minilm, tmp_path)


def test_the_bundle_checks_results_and_tells_a_wrong_one(tmp_path):
    archive = tmp_path / "bundle.tar.gz"
    chosen = ["--size=small", "--only", "cross_entropy", "elementwise_odd", "elementwise_vectors"]
    subprocess.run(
        [sys.executable, "-m", "bench.gpu_bundle", archive, *chosen], cwd=ROOT, check=True
    )
    with tarfile.open(archive) as opened:
        opened.extractall(tmp_path, filter="data")
    bundle = tmp_path / "fusec-gpu-check"

    def check(runs):
        command = [bundle / "fusec-gpu-check", f"--runs={runs}"]
        return subprocess.run(command, env=STAND_IN, capture_output=True, text=True)

    result = check(1)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"elementwise_odd +right( +[\d.]+){4}%\n", result.stdout)
    assert result.stdout.endswith("3 passed, 0 failed\n")

    other = tmp_path / "other.mlir"
    other.write_text(
        (ROOT / "test/cuda/graphs/elementwise_odd.mlir").read_text().replace("sin", "cos")
    )
    fusec(
        "compile", other, "--target=cuda", "--emit=object", "-o", bundle / "elementwise_odd.cuda.o"
    )
    result = check(0)
    assert result.returncode == 1
    assert re.search(r"elementwise_odd +\d+ WRONG", result.stdout)
