"""With `freeze`, no update of a weight goes unseen."""

import copy
import functools

import fusec
import numpy as np
import pytest
import torch
from torch import nn, randn
from torch_support import compiled, falling_back

BOUNDS = {"rtol": 1e-4, "atol": 1e-3}
X = randn(16, 64)


def new_layer():
    return nn.Linear(64, 48, bias=False)


@pytest.fixture(autouse=True)
def strict():
    with falling_back():
        yield


def frozen(layer):
    return compiled(layer, options={"freeze": True})


def runs_frozen(fast, layer):
    """Also checks the result."""
    with torch.no_grad(), fusec.record() as calls:
        torch.testing.assert_close(fast(X), layer(X), **BOUNDS)
    return "runs once" in calls[0].program.text("fused")


def step(optimizer, layer, **settings):
    layer.weight.grad = torch.zeros(48, 64)
    layer.weight.grad[40, 7] = 1
    optimizer(layer.parameters(), lr=0.5, **settings).step()


def in_inference_mode(layer):
    with torch.inference_mode():
        layer.weight.data[40, 7] = 3


def in_compiled_code(layer):
    compiled(lambda weight: weight.data[40].add_(1).sum())(layer.weight)


def replace(layer):
    layer.weight.data = randn(48, 64)


def through_numpy(layer):
    layer.weight.detach().numpy()[40, 7] = 3


UPDATES = {
    "fused SGD": functools.partial(step, torch.optim.SGD, fused=True),
    "fused Adam": functools.partial(step, torch.optim.Adam, fused=True),
    "fused Adagrad": functools.partial(step, torch.optim.Adagrad, fused=True),
    "foreach RMSprop": functools.partial(step, torch.optim.RMSprop, foreach=True),
    "data": lambda layer: layer.weight.data[40, 7].add_(1),
    "average": lambda layer: torch._foreach_lerp_([layer.weight.data[9:]], [randn(39, 64)], 0.5),
    "sparse": lambda layer: layer.weight.data.add_(torch.eye(48, 64).flip(0).to_sparse()),
    "checkpoint": lambda layer: layer.load_state_dict(new_layer().state_dict()),
    "assigned": lambda layer: layer.load_state_dict(new_layer().state_dict(), assign=True),
    "storage": lambda layer: layer.weight.untyped_storage().fill_(0),
    "inference mode": in_inference_mode,
    "compiled": in_compiled_code,
    "replaced": replace,
    "NumPy": through_numpy,
}


@pytest.mark.parametrize("name", UPDATES)
def test_an_update_is_seen(name):
    layer = new_layer()
    fast = frozen(layer)
    assert runs_frozen(fast, layer)
    assert runs_frozen(fast, layer)
    UPDATES[name](layer)
    assert not runs_frozen(fast, layer)


def test_reading_a_weight_leaves_it_frozen_and_in_place():
    layer = new_layer()
    address, fast = layer.weight.data_ptr(), frozen(layer)
    assert runs_frozen(fast, layer)
    copy.deepcopy(layer)
    layer(X).sum().backward()
    assert runs_frozen(fast, layer)
    assert layer.weight.data_ptr() == address


def test_new_weights_are_frozen_once_they_stay():
    layer = new_layer()
    fast = frozen(layer)
    for _ in range(2):
        assert [runs_frozen(fast, layer) for _ in range(20)][-1]
        UPDATES["data"](layer)


def test_freezing_a_weight_again_hides_no_update_from_another_graph():
    layer = new_layer()
    first, second = frozen(layer), frozen(lambda x: layer(x) * 1)
    assert runs_frozen(first, layer)
    UPDATES["data"](layer)
    assert runs_frozen(second, layer)
    assert not runs_frozen(first, layer)
    assert runs_frozen(second, layer)


def view_in_numpy(layer):
    return layer.weight.detach().numpy()


def memory_of_numpy(layer):
    array = randn(48, 64).numpy().copy()
    layer.weight.data = torch.from_numpy(array)
    return array


def shared_memory(layer):
    return layer.share_memory().weight.data


@pytest.mark.parametrize("expose", [view_in_numpy, memory_of_numpy, shared_memory])
def test_a_weight_that_others_can_write_is_not_frozen(expose):
    layer = new_layer()
    alias, fast = expose(layer), frozen(layer)
    for value in range(2):
        alias[40, 7] = value
        assert not runs_frozen(fast, layer)


@pytest.mark.parametrize("alias", [torch.detach, lambda weight: weight])
@pytest.mark.parametrize("export", [np.asarray, np.from_dlpack])
def test_a_weight_is_not_frozen_again_while_an_array_sees_it(export, alias):
    layer = new_layer().requires_grad_(False)
    fast = frozen(layer)
    assert runs_frozen(fast, layer)
    array = export(alias(layer.weight))
    for value in range(12):
        array[40, 7] = value
        assert not runs_frozen(fast, layer)


def test_weights_that_are_mapped_from_a_file_are_frozen(tmp_path):
    layer, path = new_layer(), tmp_path / "weights.pt"
    torch.save(new_layer().state_dict(), path)
    layer.load_state_dict(torch.load(path, mmap=True), assign=True)
    fast = frozen(layer)
    assert runs_frozen(fast, layer)
    path.write_bytes(b"")
    assert runs_frozen(fast, layer)
    UPDATES["data"](layer)
    assert not runs_frozen(fast, layer)
