"""Sorting and ranks on ties, NaN and signed zeros, which OpInfo's samples lack."""

import pytest
import torch
from torch_support import check, compiled, falling_back


def rows(dtype=torch.float32):
    x = (3 * torch.randn(6, 75)).round()
    if dtype.is_floating_point:
        x[0, 5::9] = x[1, 70] = x[2] = torch.nan
        x[3, ::4], x[3, 1::7] = torch.inf, -torch.inf
    return [x.long().to(dtype) if dtype == torch.uint8 else x.to(dtype)]


@pytest.mark.parametrize(
    ("dtype", "dynamic"), [(torch.float32, True), (torch.bfloat16, False), (torch.uint8, False)]
)
def test_sorts_and_medians_have_the_indices_of_eager(dtype, dynamic):
    def fn(x):
        ordered = x.sort(stable=True), x.argsort(dim=0, descending=True, stable=True)
        # Of a row that is all NaN, eager's `nanmedian` gives any index.
        numbers = x[:2].nanmedian(1, keepdim=True), x.nanmedian(1).values, x.nanmedian()
        return *ordered, *numbers, x.median(1), x[3:].median(), x.median()

    check(fn, lambda: rows(dtype), dynamic=dynamic)


def test_ties_of_topk_and_kthvalue_go_to_the_lower_index():
    def fn(x, k):
        return x.topk(k), x.topk(k, largest=False), x.kthvalue(k)

    (x,) = rows()
    up, down = (x.sort(stable=True, descending=descending) for descending in (False, True))
    with falling_back():
        fast = compiled(fn, dynamic=True)
        for k in (2, 9, 75):
            want = [[t[:, :k] for t in down], [t[:, :k] for t in up], [t[:, k - 1] for t in up]]
            torch.testing.assert_close([*map(list, fast(x, k))], want, equal_nan=True)
            torch.testing.assert_close(
                [r.values for r in fn(x, k)], [w[0] for w in want], equal_nan=True
            )


def test_gradients_reach_the_elements_that_were_picked():
    def fn(x):
        return (x.topk(3).values * x.sort().values[:, :3]).sum() + x.median(0).values.sum()

    x = torch.randn(5, 9, requires_grad=True)
    with falling_back():
        (got,) = torch.autograd.grad(compiled(fn)(x), x)
    torch.testing.assert_close(got, torch.autograd.grad(fn(x), x)[0])
