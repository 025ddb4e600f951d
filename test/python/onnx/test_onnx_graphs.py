"""Random ONNX graphs against ONNX Runtime, and whether that comparison tells right from wrong."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx_graph_builder import F32, Graph, Unfit
from onnx_graphs import difference
from suite import FULL

SCRIPT = Path(__file__).parents[1] / "support" / "onnx_graphs.py"
BATCHES = [(first, 250) for first in range(0, 5000, 250)] if FULL else [(0, 50), (50, 50)]


@pytest.mark.skipif(
    tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 32),
    reason="an older ONNX Runtime has faults of its own, such as an Erf that drops NaN",
)
@pytest.mark.parametrize(("first", "count"), BATCHES)
def test_random_graphs(first, count):
    command = [sys.executable, SCRIPT, str(first), str(count)]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr


def graph_of(array):
    g = Graph(0)
    g.opset = 20
    return g, g.input(g.fixed(*array.shape), F32, lambda *_: array)


@pytest.mark.parametrize("factor", [1.0002, np.nan, np.inf])
def test_an_outlier_excuses_only_its_own_row(factor):
    rows = np.float32([[1, 2, 3], [1e9, 1, -1e9]])
    g, x = graph_of(rows)
    sums = g.add("ReduceSum", x, g.constant([1]), keepdims=0, floor=0)
    assert not difference(np.float32([6, 0]), sums, 0)
    assert not difference(np.float32([6, 1]), sums, 0)
    assert "1 of 2 elements" in difference(np.float32([6 * factor, 1]), sums, 0)


def test_a_result_that_hangs_on_a_rounding_is_left_out():
    g, x = graph_of(np.float32([np.log(2)]))
    with pytest.raises(Unfit):
        g.add("Floor", g.add("Exp", x, floor=0), jumps=True)
