"""The inputs of torch_cases.py, on which other fusion compilers have gone wrong."""

import contextlib
import functools

import pytest
import torch
from torch.utils._pytree import tree_map_only
from torch_cases import CASES
from torch_support import compiled, falling_back, layout, sharing, tensors


def fresh(name):
    """Builds the inputs anew: clone() would lose their offsets, strides and overlap."""
    torch.manual_seed(0)
    fn, inputs, *options = CASES[name]()
    return fn, inputs, options[0] if options else {}


def moved(group, device):
    """With their offsets, strides and overlap, which `to` would lose."""
    storages = {x.untyped_storage()._cdata: x.untyped_storage() for x in tensors(group)}
    copies = {key: storage.to(device=device) for key, storage in storages.items()}

    @functools.cache
    def base(key, dtype):
        return torch.empty(0, dtype=dtype, device=device).set_(copies[key])

    def move(x):
        whole = base(x.untyped_storage()._cdata, x.dtype)
        return whole.as_strided(x.shape, x.stride(), x.storage_offset())

    return group if device == "cpu" else tree_map_only(torch.Tensor, move, group)


def check_case(name, dynamic, device):
    """Eager on the CPU gives the right answer for every device."""
    fn, eager_inputs, options = fresh(name)
    eager = tensors(fn(*eager_inputs))
    expected = eager
    if options.get("reference") == "float64":
        wide = tensors(fn(*(x.double() for x in fresh(name)[1])))
        expected = [w.to(e.dtype) for w, e in zip(wide, eager, strict=True)]

    fn, inputs, _ = fresh(name)
    inputs = moved(inputs, device)
    with falling_back(), contextlib.nullcontext() if device == "cpu" else torch.device(device):
        actual = tensors(compiled(fn, dynamic=dynamic)(*inputs))

    bounds = {key: options[key] for key in ("rtol", "atol") if key in options}
    if options.get("exact"):
        bounds = {"rtol": 0, "atol": 0}
    for got, want in zip([*actual, *inputs], [*expected, *eager_inputs], strict=True):
        torch.testing.assert_close(got.cpu(), want, equal_nan=True, **bounds)
        if options.get("signed_zero") and want.is_floating_point():
            assert torch.equal(got.cpu().signbit()[want == 0], want.signbit()[want == 0])
    assert [*map(layout, actual)] == [*map(layout, eager)]
    assert sharing([*inputs, *actual]) == sharing([*eager_inputs, *eager])


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", CASES)
def test_case(name, dynamic):
    check_case(name, dynamic, "cpu")
