"""Values stay where they belong, and narrow floats are as good as in eager."""

import copy
from math import inf, nan

import pytest
import torch
import torch.nn.functional as F
from fusec.torch_backend import FallbackWarning
from torch import randn
from torch_support import check, compiled, falling_back

narrow_types = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])


def run(fn, *inputs):
    with falling_back():
        return compiled(fn)(*inputs)


def test_a_factor_of_zero_leaves_its_term_out():
    def fn(good, bad):
        stack, row = bad.expand(2, 5, 5), good[0]
        return (
            torch.addmm(good, bad, bad, alpha=0),
            torch.addmv(row, bad, row, alpha=0),
            torch.baddbmm(good, stack, stack, alpha=0)[1],
            torch.addbmm(good, stack, stack, alpha=0),
            torch.addmm(bad, good, good.new_ones(5).diag(), beta=0),
            torch.addmm(bad, bad, bad, alpha=0, beta=0) + good,
        )

    good = randn(5, 5)
    for result in run(fn, good, torch.tensor([nan, inf, 1, -inf, 0]).repeat(5, 1)):
        assert torch.equal(result, good if result.ndim == 2 else good[0])


def test_a_loss_sends_an_infinite_gradient_only_to_its_target():
    x, target = randn(4, 5, requires_grad=True), torch.tensor([1, 3, -100, 0])
    weights = torch.tensor([1, inf, nan, 2])

    def fn(x):
        return F.nll_loss(x, target, reduction="none")

    got, want = (torch.autograd.grad(y, x, weights) for y in (run(fn, x), fn(x)))
    torch.testing.assert_close(got, want)


def test_a_nan_shows_in_the_gradient():
    def fn(x):
        return F.smooth_l1_loss(x, torch.zeros(4), beta=0.5)

    x = torch.tensor([nan, -2, 0.3, 0.8], requires_grad=True)
    got, want = (torch.autograd.grad(y, x) for y in (run(fn, x), fn(x)))
    torch.testing.assert_close(got, want, equal_nan=True)


@narrow_types
def test_narrow_sums_count_on(dtype):
    def fn(ones, index):
        zeros, places = ones.new_zeros(2, 3), index[:, None].expand(-1, 3)
        return (
            zeros.scatter_add(0, places, ones)[1],
            zeros.scatter_reduce(0, places, ones, "sum")[1],
            zeros.scatter_reduce(0, places, ones, "mean", include_self=False)[1] * 4096,
            zeros.index_add(0, index, ones)[1],
            zeros.index_put([index], ones, accumulate=True)[1],
            ones.cumsum(0)[-1],
            F.nll_loss(-ones, index, reduction="sum"),
            F.nll_loss(-ones, index) * 4096,
        )

    for total in run(fn, torch.ones(4096, 3, dtype=dtype), torch.ones(4096, dtype=torch.int64)):
        assert (total == 4096).all()


def test_constant_data_has_no_spread():
    def fn(x):
        spreads = x.var(1), x.std(1), torch.var_mean(x, 1)[0], torch.std_mean(x, 1)[0]
        normalized = (
            F.layer_norm(x, x.shape[1:]),
            F.group_norm(x[:, None], 1),
            F.instance_norm(x[None]),
            F.batch_norm(x.t(), None, None, training=True),
        )
        return *spreads, *normalized, torch.var_mean(x, 1)[1] - x[:, 0]

    for result in run(fn, torch.tensor([[0.7], [-4321.987], [2e7 / 3]]).repeat(1, 999)):
        assert not result.any()


@pytest.mark.parametrize(
    ("dtype", "scale"), [(torch.float16, 2e3), (torch.bfloat16, 1e30), (torch.float32, 1e-30)]
)
def test_a_norm_that_fits_is_finite(dtype, scale):
    def fn(x):
        return *(torch.linalg.vector_norm(x, order, 1) for order in (2, 3, -2, inf)), x.std(1)

    x = (randn(3, 50) * scale).to(dtype)
    for got, want in zip(run(fn, x), fn(x.double()), strict=True):
        torch.testing.assert_close(got, want.to(dtype), atol=0, rtol=8 * torch.finfo(dtype).eps)


@pytest.mark.parametrize(
    "layer", [torch.nn.BatchNorm1d(4), torch.nn.GroupNorm(2, 4), torch.nn.LayerNorm(24)]
)
def test_float32_weights_get_gradients_from_float32_statistics(layer):
    x, weights = (randn(6, 4, 24) + 30).bfloat16(), randn(6, 4, 24).bfloat16()
    exact = copy.deepcopy(layer).double()
    got = torch.autograd.grad(run(lambda x: layer(x), x), layer.weight, weights)[0]
    want = torch.autograd.grad(exact(x.double()), exact.weight, weights.double())[0]
    torch.testing.assert_close(got, want.float(), rtol=1e-3, atol=1e-3)


@narrow_types
def test_a_scaled_product_is_rounded_once(dtype):
    def fn(a, b, c, gradient, rate):
        a.addcmul_(gradient, gradient, value=1e-3)
        b.addcdiv_(gradient, 1 / gradient, value=-1e-3)
        c.add_(gradient, alpha=rate)
        return torch.addcdiv(c, gradient, 1 / gradient, value=1e-3)

    def inputs():
        return *randn(3, 9).to(dtype).unbind(), (randn(9) + 400).to(dtype), torch.tensor(0.5)

    check(fn, lambda: [copy.deepcopy(x) for x in inputs()])


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize("name", ["Adam", "Adagrad", "RMSprop"])
def test_an_optimizer_step_compiles(name, foreach):
    def train(wrap):
        torch.manual_seed(0)
        weight = randn(7, requires_grad=True)
        optimizer = getattr(torch.optim, name)([weight], lr=0.1, foreach=foreach)
        step = wrap(lambda: optimizer.step())
        weight.grad = randn(7)
        for _ in range(2):
            step()
        return weight

    with falling_back():
        got = train(lambda step: torch.compile(step, backend="fusec"))
    torch.testing.assert_close(got, train(lambda step: step))


def test_a_bound_beyond_the_type_is_no_bound():
    def fn(x):
        return x.clamp(-1, 7), x.clamp_min(-1)

    x = torch.tensor([0, 7, 255], dtype=torch.uint8)
    assert [y.tolist() for y in run(fn, x)] == [[0, 7, 7], [0, 7, 255]]


def test_ops_that_only_newer_releases_leave_whole():
    def fn(x, exponent):
        results = [torch.ldexp(x, exponent)]
        if hasattr(torch, "_foreach_clone"):
            results += torch.ops.aten._foreach_clone([x.t()])
        return results

    check(fn, lambda: [randn(3, 4), torch.tensor([-9, 0, 3, 100])])


def test_gradient_through_overlapping_windows():
    def fn(x):
        return (x * 2).unfold(1, 3, 1)

    x, weights = randn(2, 6, requires_grad=True), randn(2, 4, 3)
    got, want = (torch.autograd.grad(y, x, weights) for y in (run(fn, x), fn(x)))
    torch.testing.assert_close(got, want)


def test_a_detached_input_passes_on_the_gradient_of_its_update(monkeypatch):
    monkeypatch.delenv("FUSEC_STRICT", raising=False)
    weight = randn(3, requires_grad=True)
    with pytest.warns(FallbackWarning, match="detached input"):
        compiled(lambda x, w: x.detach().sub_(w))(randn(3), weight).sum().backward()
    assert weight.grad.tolist() == [-1] * 3


def test_addcmul_of_integers_truncates_its_value():
    check(lambda x: torch.addcmul(x, x, x, value=2.5), lambda: [torch.arange(5)])


@pytest.mark.parametrize("depth", [1, 2])
def test_an_operand_of_a_product_is_a_result_too(depth):
    def fn(x, row):
        y = x.tril(3)
        return y, y @ row, torch.linalg.vector_norm(y, 3, 2)

    check(fn, lambda: [randn(5, 1, depth), randn(depth)])


def test_any_index_can_be_ignored():
    def fn(x, target):
        return F.nll_loss(x, target, ignore_index=-(2**63))

    inputs = randn(3, 4), torch.tensor([1, -(2**63), 3])
    torch.testing.assert_close(run(fn, *inputs), fn(*inputs))
