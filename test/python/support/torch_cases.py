"""Inputs on which fusion compilers go wrong. The right answer is eager PyTorch's.

A case gives (function, inputs) or (function, inputs, options); test_torch_cases.py reads the
options.
"""

import torch

CASES = {}


def case(make):
    CASES[make.__name__] = make
    return make


F = torch.nn.functional
NAN = float("nan")
INF = float("inf")


def cycle(values, n=67, dtype=torch.float32):
    """Repeat values to length n, so that they land in many different vector lanes."""
    return torch.tensor([values[i % len(values)] for i in range(n)], dtype=dtype)


def counting(*shape):
    """Distinct small whole numbers as float32: any misplaced element shows."""
    return torch.arange(1, torch.Size(shape).numel() + 1, dtype=torch.float32).reshape(shape)


# NaN and index reductions


@case
def max_keeps_nan():
    """A max or min reduction is NaN if any element is, wherever that element sits."""
    x = torch.randn(68, 67)
    x.diagonal().fill_(NAN)  # one row per position; the last row stays clean
    x[:, 40] = 0.25  # column 40, and with it row 40, stays clean too
    return (lambda x: (x.amax(1), x.amin(1), x.amax(0), x.max())), (x,), {"exact": True}


@case
def relu_clamp_maximum_keep_nan():
    """relu, clamp, maximum and minimum pass on a NaN from either operand."""
    a = cycle([NAN, -2.0, 0.5, 3.0, -INF])
    b = cycle([1.0, NAN, -1.0])

    def fn(a, b):
        return a.relu(), a.clamp(-1.0, 1.0), torch.maximum(a, b), torch.minimum(a, b)

    return fn, (a, b), {"exact": True}


@case
def argmax_ties_pick_first():
    """Among equal extremes the lowest index wins, whichever lane holds it."""
    x = torch.randint(0, 4, (37, 67)).float()
    x[0], x[1] = -INF, 1.0
    x[2, [15, 16, 66]] = 9.0

    def fn(x):
        return x.argmax(1), x.argmin(1), x.argmax(0), x.max(1).indices

    return fn, (x,), {"exact": True}


# Softmax and elementary functions


@case
def softmax_of_masked_rows():
    """A fully masked row is NaN in softmax but zero in attention; a masked prefix is harmless."""
    q, k, v = torch.randn(1, 1, 4, 8), torch.randn(1, 1, 67, 8), torch.randn(1, 1, 67, 8)
    bias = torch.randn(4, 67)
    bias[0], bias[1, :66], bias[2, 1:] = -INF, -INF, -INF

    def fn(q, k, v, bias):
        attention = F.scaled_dot_product_attention(q, k, v, attn_mask=bias)
        return bias.softmax(-1), bias.log_softmax(-1), bias.logsumexp(-1), attention

    return fn, (q, k, v, bias), {"rtol": 1e-4, "atol": 1e-5}


@case
def tanh_and_gelu_saturate():
    """tanh settles at +-1 and gelu at x or 0 for large inputs, with no inf/inf on the way."""
    x = cycle([11.0, -11.0, 45.0, -45.0, 90.0, -90.0, 1e4, -1e4, 1e20, -1e20, 0.3])
    return (lambda x: (x.tanh(), F.gelu(x, approximate="tanh"), F.gelu(x))), (x,)


@case
def exp_and_sigmoid_at_range_ends():
    """exp overflows to inf and underflows to 0, and sigmoid still gives 0 or 1 there."""
    x = cycle([88.5, 89.0, -80.0, -110.0, 500.0, -500.0, 1e30, -1e30, INF, -INF, NAN])

    def fn(x):
        return x.exp(), x.sigmoid(), 1 / (1 + (-x).exp())

    return fn, (x,), {"rtol": 2e-5, "atol": 1e-37}


@case
def sin_cos_of_large_arguments():
    """sin and cos stay accurate for every finite argument and are NaN at infinity."""
    x = cycle([0.7, 431.0, -7.3e4, 2.9e5, 1.9e7, -4.1e9, 6.2e12, 5e24, -3e38, INF, 3.14159274])
    options = {"reference": "float64", "rtol": 1e-5, "atol": 1e-6}
    return (lambda x: (x.sin(), x.cos())), (x,), options


@case
def pow_special_cases():
    """A negative base works with whole exponents, and pow(x, 0) and pow(1, y) are always 1."""
    base = cycle([-2.5, -1.0, -0.0, 0.0, 1.0, 1.5, INF, -INF, NAN], 91)
    power = cycle([3.0, 2.0, -3.0, 0.0, 0.5, -1.0, INF, -INF, NAN, 1.0], 91)

    def fn(base, power):
        return base**power, base**3.0, base**5.0, base**-2.0, base**0.0

    return fn, (base, power)


# Accumulation and narrow floats


@case
def variance_with_large_mean():
    """Variance stays accurate when the mean is ten thousand times the spread."""
    x = torch.randn(5, 1031) + 1e4
    options = {"reference": "float64", "rtol": 1e-3, "atol": 0.0}
    return (lambda x: (x.var(1), x.std(1, correction=0), x.var())), (x,), options


@case
def long_sum_does_not_drift():
    """Summing millions of float32 values loses only a few bits, along rows or down columns."""
    x = torch.full((1_400_003, 3), 0.1)
    options = {"reference": "float64", "rtol": 1e-5, "atol": 0.0}
    return (lambda x: (x.sum(), x.mean(), x.sum(0))), (x,), options


@case
def narrowing_cast_round_trip_rounds():
    """A cast to half or bfloat16 and back rounds to nearest even, overflows and keeps NaN."""
    ties = [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 1 + 3 * 2**-11]
    x = cycle([*ties, 0.3, -1234.567, 65519.0, 65520.0, 1e-7, 3.4e38, NAN, 0.0, -2.7])
    x.view(torch.int32)[[11, 63]] = (
        0x7FFFFFFF  # a NaN that carries into the sign if rounded as bits
    )
    return (lambda x: (x.half().float(), x.bfloat16().float())), (x,), {"exact": True}


@case
def bfloat16_rounds_before_comparison():
    """A bfloat16 result is rounded before a comparison, so a row still holds its own maximum."""
    a, b = torch.randn(5, 67).bfloat16(), torch.randn(5, 67).bfloat16()

    def fn(a, b, product):
        y = a * b
        return y == product, y == y.amax(1, keepdim=True)

    return fn, (a, b, a * b), {"exact": True}


# Division, integers, booleans, signed zero


@case
def integer_division_signs():
    """// and % follow the divisor's sign; truncating division and fmod follow the dividend's."""
    a = cycle([13, -13, 12, -12, 0, 1, -1, 2**53 + 1, -(2**53) - 1], dtype=torch.int64)
    b = cycle([4, -4, 5, -5, -1], dtype=torch.int64)

    def fn(a, b):
        return a // b, a % b, a.div(b, rounding_mode="trunc"), a.fmod(b), a // 8, a % -8

    return fn, (a, b), {"exact": True}


@case
def lowest_integer_floor_divided_by_minus_one():
    """The lowest int32 // -1 wraps round to itself and does not kill the process."""
    a = cycle([-(2**31), 9, -9], 37, torch.int32)
    b = cycle([-1, 2], 37, torch.int32)
    return (lambda a, b: a // b), (a, b), {"exact": True}


@case
def int32_wraps_before_widening():
    """int32 arithmetic wraps at 32 bits before any later cast or comparison sees it."""
    x = cycle([2**31 - 1, -(2**31), 1_500_000_000, 70_000, -3], dtype=torch.int32)

    def fn(x):
        return (x * 3).long(), (x * x).double(), x + 1 > x, x.abs() >= 0, (x * 2) // 2

    return fn, (x,), {"exact": True}


@case
def true_counts_as_one():
    """A true comparison converts to exactly 1, and adding two booleans is a logical or."""
    x = torch.randn(67)

    def fn(x):
        p, q = x > -0.5, x < 0.5
        return p.float() * x, p.int() - q.int(), (p + q).int(), (~p).to(torch.uint8), p.sum()

    return fn, (x,), {"exact": True}


@case
def negative_zero_keeps_its_sign():
    """-0.0 is negative to signbit, copysign and 1/x; negation flips it; abs and + 0.0 clear it."""
    x = cycle([-0.0, 0.0, -0.25, 2.0, -4.0], dtype=torch.float64)

    def fn(x):
        return x.signbit(), torch.ones_like(x).copysign(x), 1 / x, -x, x.abs(), x + 0.0, x.ceil()

    return fn, (x,), {"exact": True, "signed_zero": True}


# Vector tails


@case
def tail_lanes_do_not_divide_by_zero():
    """Lanes past the end never trap an integer division, whether they are filled with 0 or 1."""
    a = torch.randint(-500, 500, (37,), dtype=torch.int32)
    b = torch.randint(2, 20, (37,), dtype=torch.int32)
    return (lambda a, b: (a % b, a // b, a % (b - 1))), (a, b), {"exact": True}


@case
def tail_lanes_stay_out_of_reductions():
    """Unused lanes add no zeros to a min of positives, a max of negatives, an all or a sum."""
    u = torch.randint(5, 120, (3, 67), dtype=torch.uint8)
    s = -u.to(torch.int8)

    def fn(u, s):
        return (
            u.amin(1),
            u.argmin(1),
            s.amax(1),
            s.argmax(1),
            (u > 0).all(1),
            (u.float() + 1).sum(1),
        )

    return fn, (u, s), {"exact": True}


# Shapes and layouts


@case
def zero_size_tensors():
    """Reducing over nothing gives the identity (NaN for mean), and an empty result its shape."""
    empty, x = torch.zeros(37, 0), counting(37, 3)

    def fn(empty, x):
        y = empty * 2 + 1
        return y, y.sum(1), y.sum(0), y.prod(1), y.mean(1), (y > 0).all(1), torch.cat([y, x + 1], 1)

    return fn, (empty, x), {"exact": True}


@case
def zero_dim_operand_takes_tensor_type():
    """A 0-d float64 operand neither widens a bfloat16 tensor nor is added at its own precision."""
    x = cycle([0.3, -0.6, 1.0], 37, torch.bfloat16)
    s = torch.tensor(-0.3, dtype=torch.float64)
    return (lambda x, s: (x + s, s * 2, s.sum(), s.amax(0))), (x, s), {"exact": True}


@case
def size_one_is_padded_not_broadcast():
    """Padding a size-1 axis inserts the fill value, while arithmetic broadcasts that axis."""
    one, column, row = torch.full((1, 1), 7.0), counting(5, 1), counting(1, 37)

    def fn(one, column, row):
        return F.pad(one, (17, 19), value=-1.0) + row, F.pad(column, (0, 36)), column * row + one

    return fn, (one, column, row), {"exact": True}


@case
def channels_last_mixed_with_contiguous():
    """Axes keep their meaning when channels-last and contiguous inputs meet in one kernel."""
    a = torch.randn(2, 19, 5, 7).contiguous(memory_format=torch.channels_last)
    b, gain = torch.randn(2, 19, 5, 7), torch.randn(19, 1, 1)

    def fn(a, b, gain):
        y = F.softplus(a * gain).clamp(max=1.5) + b
        return y, y.mean((2, 3)), y.amax(1), y.flatten(1)

    return fn, (a, b, gain)


@case
def input_with_storage_offset():
    """An input that starts at an unaligned place in its storage is read, and viewed, from there."""
    x = counting(400)[3 : 3 + 5 * 67].view(5, 67)
    return (lambda x: (x * 2, x[2], x[:, 1], x[1:].sum(0))), (x,), {"exact": True}


# Mutation and aliasing


@case
def identity_arithmetic_makes_a_copy():
    """x * 1, x + 0 and x / 1 are new tensors: they share no memory with x and miss its updates."""

    def fn(x, y):
        before = y * 1
        y.sub_(100)
        return x * 1, x + 0, x / 1, before

    return fn, (counting(37), counting(37)), {"exact": True}


@case
def overlapping_inputs_see_each_other():
    """A write through one input shows through another input that overlaps it."""
    storage = counting(80)

    def fn(left, right):
        left.neg_()
        return left * 3 + right

    return fn, (storage[:67], storage[5:72]), {"exact": True}


# Indexing, slicing, padding


@case
def negative_indices_wrap():
    """Negative entries of an index tensor count from the end of that axis."""
    x = counting(37, 37)
    index = cycle([-1, 0, -37, 36, -18, 5, -2], dtype=torch.int64)

    def fn(x, index):
        return x[index] + 1, x[:, index] + 1, x[index, index.flip(0)], x[:, [-1]] * 2

    return fn, (x, index), {"exact": True}


@case
def duplicate_indices_update_once():
    """x[i] += c reads first and writes afterwards, so a repeated index is bumped only once."""
    index = cycle([2, 2, 0, 2, 36], 19, torch.int64)

    def fn(x, single, index):
        x[index] += 10
        single[index * 0] *= 3
        return x * 2

    return fn, (counting(37), counting(1, 37), index), {"exact": True}


@case
def slices_with_steps():
    """Steps and reversals compose correctly, both when reading and when assigning."""

    def fn(x):
        y = x.clone()
        y[:, 1::2] = -x[:, :-1:2]
        return (
            y,
            x[::2, 2::3] + 1,
            x[1:4, 5:60:2][:, 1::3].flip(1) * 2,
            x.flip(1) + 1,
            x[:, 66::9] * 2,
        )

    return fn, (counting(5, 67),), {"exact": True}


@case
def crop_then_pad_does_not_cancel():
    """Cropped elements stay gone after padding again, and the fill skips earlier arithmetic."""

    def fn(a, b):
        joined = torch.cat([a + 1, b * 2], 1)
        y = F.pad(F.pad(joined, (-3, -2)), (3, 2), value=-7.0)
        return y, y.sum(1), F.max_pool1d(F.pad(joined, (0, -1))[None], 3, 1, 1)

    return fn, (counting(3, 37), counting(3, 30)), {"exact": True}


# Rewrites that hold for real numbers only


@case
def no_folding_of_zero_product_or_self_cancellation():
    """x * 0, x - x and x / x give NaN where IEEE arithmetic does, and x * 0 keeps the sign of x."""
    x = cycle([2.0, -2.0, 0.0, INF, -INF, NAN, -0.0])

    def fn(x):
        return x * 0, x * torch.zeros_like(x), x - x, x / x, x == x

    return fn, (x,), {"exact": True, "signed_zero": True}


@case
def folded_atan2_of_zeros_is_zero():
    """atan2(0, 0) is 0, also when simplification has turned both operands into constants."""
    n = torch.randint(-9, 9, (37,), dtype=torch.int32)

    def fn(n):
        zero = (n - n).float()
        return torch.atan2(zero, zero), torch.atan2(torch.zeros_like(zero), torch.zeros_like(zero))

    return fn, (n,), {"exact": True}


# Symbolic sizes: run this one with dynamic shapes switched on as well


@case
def dynamic_sizes_round_up_when_halved():
    """Loop bounds made by repeatedly halving an odd size, rounding up, cover every element."""

    def fn(x):
        y = x[:, ::2, ::2][:, ::2, ::2]
        flat = (y + 1).flatten(1)
        return flat, flat.sum(1), flat[:, flat.shape[1] // 3 :] * x.shape[2]

    return fn, (counting(3, 37, 67),), {"exact": True}
