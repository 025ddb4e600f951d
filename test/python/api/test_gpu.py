"""The CUDA back end on a real GPU. It needs one, and a build of PyTorch for CUDA."""

import copy
import json
import random
import threading
import warnings

import fusec as package
import numpy as np
import pytest
import torch
import torch_opinfo
from fusec.torch_backend import FallbackWarning
from onnx_support import fusec
from suite import FULL
from test_cuda_kernels import EXAMPLES, SCHEDULE_GRAPHS, by_name
from test_torch_cases import check_case
from test_torch_models import BOUNDS, MODELS, bert_training, train
from torch_cases import CASES
from torch_support import compiled, falling_back, tensors

if not torch.cuda.is_available():
    pytest.skip("PyTorch sees no GPU", allow_module_level=True)

CLAIMS = [(name, short) for name, types in torch_opinfo.read_table().items() for short in types]
DOUBLE = """!t = tensor<?xf32>
func.func @double(%x: !t) -> !t {
  %y = arith.addf %x, %x : !t
  return %y : !t
}"""


@pytest.fixture(autouse=True)
def exact_libraries():
    """By default cuDNN rounds the operands of a convolution to 11 bits."""
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@by_name(SCHEDULE_GRAPHS + EXAMPLES)
@pytest.mark.parametrize("flags", [[], ["--arch=sm_70"]], ids=["native", "sm_70"])
def test_kernels_match_the_interpreter(graph, flags):
    assert json.loads(fusec("verify", graph, "--target=cuda", "--json", *flags))["passed"]


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", CASES)
def test_case(name, dynamic):
    check_case(name, dynamic, "cuda")


@pytest.mark.parametrize(
    ("name", "short"), CLAIMS if FULL else random.Random(0).sample(CLAIMS, 300)
)
def test_entry(name, short, monkeypatch):
    dtype = torch_opinfo.TYPES[short]
    if dtype not in torch_opinfo.ENTRIES[name].supported_dtypes("cuda"):
        pytest.skip("eager lacks this type on a GPU")
    monkeypatch.setenv("FUSEC_STRICT", "1")
    torch_opinfo.check(name, dtype, "cuda")


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("make", MODELS)
def test_inference(make, dynamic):
    with torch.device("cuda"):
        model, make_inputs = make()
        batches = [make_inputs(*sizes) for sizes in ([(2, 9), (5, 13)] if dynamic else [(2, 9)])]
    with torch.no_grad(), falling_back():
        fast = compiled(model.eval(), dynamic=dynamic)
        for inputs in batches:
            got, want = tensors(dict(fast(**inputs))), tensors(dict(model(**inputs)))
            torch.testing.assert_close(got, want, check_stride=True, **BOUNDS)


@pytest.mark.parametrize("foreach", [True, False])
def test_training(foreach):
    with torch.device("cuda"):
        model, make_batch, _ = bert_training()
        batches = [make_batch() for _ in range(20)]
    want = train(copy.deepcopy(model).train(), batches, foreach, lambda fn: fn)
    with warnings.catch_warnings(action="error", category=FallbackWarning):
        got = train(model.train(), batches, foreach, lambda fn: torch.compile(fn, backend="fusec"))
    torch.testing.assert_close(got, want, **BOUNDS)


def test_a_call_keeps_its_place_on_the_current_stream():
    program = package.compile(DOUBLE, "cuda")
    x = torch.zeros(1 << 20, device="cuda")
    program(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(1 << 30)
        x.fill_(3)
        (y,) = program(x)
        assert not stream.query()
        assert y.eq(6).all()


def test_threads_share_a_program_on_streams_of_their_own():
    program = package.compile(DOUBLE, "cuda")
    results = {}

    def work(number):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.full((1 << 22,), float(number), device="cuda")
            for _ in range(100):
                x = program(x)[0] - number
            results[number] = x.unique().tolist()

    threads = [threading.Thread(target=work, args=(number,)) for number in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {number: [number] for number in range(8)}


def test_host_arrays_and_unaligned_views():
    program = package.compile(DOUBLE, "cuda")
    assert program(np.float32([1, 2]))[0].tolist() == [2, 4]
    assert program(torch.arange(5.0, device="cuda")[1:])[0].tolist() == [2, 4, 6, 8]


def test_cupy_gets_its_own_arrays_back():
    cupy = pytest.importorskip("cupy")
    (y,) = package.compile(DOUBLE, "cuda")(cupy.arange(3, dtype="float32"))
    assert isinstance(y, cupy.ndarray)
    assert y.tolist() == [0, 2, 4]


def test_over_two_billion_elements():
    x = torch.ones((1 << 31) + 5, dtype=torch.int8, device="cuda")
    x[-1] = 7
    doubled, position = compiled(lambda x: (x + x, x.argmax()))(x)
    assert (doubled[-2:].tolist(), position.item()) == ([2, 14], len(x) - 1)


def test_an_index_out_of_range_is_an_error_that_the_process_survives():
    table = torch.arange(4.0, device="cuda")
    fast = compiled(lambda table, index: table[index] + 1)
    with pytest.raises(IndexError, match="index 9"):
        fast(table, torch.tensor([1, 9], device="cuda"))
    assert fast(table, torch.tensor([1, 3], device="cuda")).tolist() == [2, 4]


def test_too_large_a_result_is_an_error_that_the_process_survives():
    fast = compiled(lambda x: x[:, None] + x, dynamic=True)
    with pytest.raises((package.Error, torch.OutOfMemoryError), match="out of memory"):
        fast(torch.ones(1 << 20, device="cuda"))
    assert fast(torch.ones(2, device="cuda")).tolist() == [[2, 2], [2, 2]]
