"""Several processes, which talk through gloo on loopback."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as collectives
from torch_support import check

EXAMPLE = Path(__file__).resolve().parents[3] / "examples" / "train_ddp.py"
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}


def losses(launcher, cache):
    settings = LOOPBACK | {"FUSEC_STRICT": "1", "FUSEC_CACHE_DIR": str(cache)}
    command = [sys.executable, *launcher, EXAMPLE]
    output = subprocess.check_output(command, env=os.environ | settings, text=True, timeout=600)
    return [float(loss) for loss in re.findall(r"loss (\S+)", output)]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_two_ranks_match_one_process(tmp_path):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    two = losses([*torchrun, f"--master-port={free_port()}"], tmp_path)
    one = losses([], tmp_path)
    assert len(one) == 20
    assert one[-1] < one[0] / 2
    assert two == pytest.approx(one, rel=1e-4)


def test_collectives_pass_through(monkeypatch):
    def fn(x):
        y = collectives.all_reduce(x.sin(), "sum", dist.group.WORLD) + 1
        dist.all_reduce(y)
        return y * x

    for name, value in LOOPBACK.items():
        monkeypatch.setenv(name, value)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        check(fn, lambda: [torch.randn(37)])
    finally:
        dist.destroy_process_group()
