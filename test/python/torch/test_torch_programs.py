"""Random PyTorch programs against eager, and whether that comparison can tell right from wrong."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from suite import FULL
from torch_program_run import check, floats

SCRIPT = Path(__file__).parents[1] / "support" / "torch_programs.py"
BATCHES = [(first, 250) for first in range(0, 5000, 250)] if FULL else [(0, 40)]


@pytest.mark.parametrize(("first", "count"), BATCHES)
def test_random_programs(first, count):
    command = [sys.executable, SCRIPT, str(first), str(count)]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.mark.parametrize(
    ("dtype", "error"), [(torch.float64, 1e-12), (torch.float32, 1e-4), (torch.bfloat16, 5e-2)]
)
def test_only_rounding_is_let_through(dtype, error):
    def program(x):
        return (x.exp().sum(1),)

    def off_by(factor):
        factors = torch.tensor([1, 1, factor, 1], dtype=torch.float64)

        def backend(_module, _inputs):
            return lambda x: [(x.double().exp().sum(1) * factors).to(dtype)]

        check(program, [lambda: [floats([4, 10], dtype, 0)]], backend=backend)

    off_by(1)
    for factor in (1 + error, 1 - error, torch.nan, torch.inf):
        with pytest.raises(AssertionError, match="1 of 4 elements"):
            off_by(factor)
