"""The inputs of torch_cases.py, on which other fusion compilers have gone wrong."""

import pytest
import torch
from torch_cases import CASES
from torch_support import compiled, falling_back, layout, sharing, tensors


def fresh(name):
    """Builds the inputs anew: clone() would lose their offsets, strides and overlap."""
    torch.manual_seed(0)
    fn, inputs, *options = CASES[name]()
    return fn, inputs, options[0] if options else {}


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", CASES)
def test_case(name, dynamic):
    fn, eager_inputs, options = fresh(name)
    eager = tensors(fn(*eager_inputs))
    expected = eager
    if options.get("reference") == "float64":
        wide = tensors(fn(*(x.double() for x in fresh(name)[1])))
        expected = [w.to(e.dtype) for w, e in zip(wide, eager, strict=True)]

    fn, inputs, _ = fresh(name)
    with falling_back():
        actual = tensors(compiled(fn, dynamic=dynamic)(*inputs))

    bounds = {key: options[key] for key in ("rtol", "atol") if key in options}
    if options.get("exact"):
        bounds = {"rtol": 0, "atol": 0}
    for got, want in zip([*actual, *inputs], [*expected, *eager_inputs], strict=True):
        torch.testing.assert_close(got, want, equal_nan=True, **bounds)
        if options.get("signed_zero") and want.is_floating_point():
            assert torch.equal(got.signbit()[want == 0], want.signbit()[want == 0])
    assert [*map(layout, actual)] == [*map(layout, eager)]
    assert sharing([*inputs, *actual]) == sharing([*eager_inputs, *eager])
