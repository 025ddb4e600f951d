"""CUDA tensors from Python. PyTorch's are fake ones, which have a device but no memory."""

import subprocess
import sys
import warnings

import pytest
import torch
from fusec import IndexOutOfRange
from fusec.torch_backend.assembly import assemble
from fusec.torch_backend.calling import _repeat
from fusec.torch_backend.cuda import StreamRegion
from fusec.torch_backend.decompositions import decomposition_table
from fusec.torch_backend.options import Options
from test_cuda_kernels import STAND_IN
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

aten = torch.ops.aten

ARRAYS_ON_THE_DEVICE = '''
import ctypes
import numpy as np
import fusec

count = ctypes.CDLL("libcuda.so.1").standInCount
count.restype = ctypes.c_int64
text = """!t = tensor<4xf32>
func.func @f(%x: !t) -> !t {
  %y = arith.addf %x, %x : !t
  return %y : !t
}"""
program = fusec.compile(text, "cuda", device=1)
assert program(np.float32([1, 2, 3, 4]))[0].tolist() == [2, 4, 6, 8]

(first,) = program._call_on_stream(0x40, np.float32([1, 2, 3, 4]))
assert first.__dlpack_device__() == (2, 1)
(second,) = program._call_on_stream(0x40, first)
assert (count(b"stream"), count(b"pending")) == (0x40, 1)
program._call_on_stream(0x40, np.float32([0, 0, 0, 0]))

(third,) = program(second)
assert third.__dlpack_device__() == (2, 1)
assert program.verify(third)["passed"]
try:
    fusec.compile(text)(third)
except fusec.Error as error:
    assert "is on cuda:1, but the program runs on the CPU" in str(error)
else:
    raise AssertionError("the CPU read the device's memory")
'''


def test_arrays_stay_on_their_device():
    subprocess.run([sys.executable, "-c", ARRAYS_ON_THE_DEVICE], env=STAND_IN, check=True)


def steps_of(function, *specs):
    """What the assembled graph calls, with each region as its program."""
    with FakeTensorMode():
        inputs = [torch.empty(shape, device=device) for shape, device in specs]
        module = make_fx(function, decomposition_table())(*inputs)
    with warnings.catch_warnings(action="error"):
        graph = assemble(module, Options()).graph
    calls = [node.target for node in graph.nodes if node.op == "call_function"]
    return [call for call in calls if getattr(call, "__name__", "") != "getitem"]


@pytest.mark.parametrize("device", ["cuda:0", "cuda:1"])
def test_a_small_matmul_joins_its_region(device):
    (region,) = steps_of(lambda x, w: (x @ w).relu(), ((8, 64), device), ((64, 64), device))
    assert isinstance(region, StreamRegion)
    assert region._device == torch.device(device)
    assert ".entry fusec_matmul" in region._program.text("ptx")


def test_a_large_matmul_goes_to_pytorch_without_a_warning():
    before, product, after = steps_of(
        lambda x, w: (x.sin() @ w).relu(), ((512, 512), "cuda"), ((512, 512), "cuda")
    )
    assert product == aten.mm.default
    assert isinstance(before, StreamRegion)
    assert isinstance(after, StreamRegion)


def test_a_bad_index_is_not_handed_to_eager():
    with FakeTensorMode():
        module = make_fx(lambda x: x + 1)(torch.empty(3, device="cuda"))
    with pytest.raises(IndexError, match="index 9"):
        _repeat(module, [], IndexOutOfRange("index 9 is out of range for an axis of size 4"))


def test_work_on_host_tensors_stays_in_pytorch():
    on_host, region = steps_of(lambda x, step: x * step.sqrt(), ((9,), "cuda"), ((), "cpu"))
    assert on_host == aten.sqrt.default
    assert [port.shape for port in region._program.inputs] == [(9,), ()]
