"""Fusion workloads, each as a PyTorch user and as a JAX user would write it.

`SUITE[name](size)` gives a Workload. Size "small" stays in cache (one request
of a served model); "large" streams from memory (a training batch).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F
from torch import randn

try:
    import jax
    import jax.numpy as jnp
except ImportError:  # only the xla column needs it
    pass


# A PyTorch tensor or a JAX array.
Array: TypeAlias = Any
Function: TypeAlias = Callable[..., Any]


@dataclass
class Workload:
    torch_fn: Function
    jax_fn: Function | None
    inputs: tuple[torch.Tensor, ...]
    wide_fn: Function | None = None  # torch_fn with float64 weights, where it has any


SUITE: dict[str, Callable[[str], Workload]] = {}


def workload(make: Callable[[str], Workload]) -> Callable[[str], Workload]:
    SUITE[make.__name__] = make
    return make


def pick(size: str, small: int, large: int) -> int:
    return small if size == "small" else large


def jax_layer_norm(x: Array, weight: Array, bias: Array) -> Any:
    centred = x - x.mean(-1, keepdims=True)
    return (
        centred * jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * weight + bias
    )


@workload
def bias_gelu(size: str) -> Workload:
    return Workload(
        lambda x, b: F.gelu(x + b),
        lambda x, b: jax.nn.gelu(x + b, approximate=False),
        (randn(pick(size, 128, 4096), 3072), randn(3072)),
    )


@workload
def add_layernorm(size: str) -> Workload:
    rows = pick(size, 128, 16384)
    return Workload(
        lambda x, r, w, b: F.layer_norm(x + r, (768,), w, b),
        lambda x, r, w, b: jax_layer_norm(x + r, w, b),
        (randn(rows, 768), randn(rows, 768), randn(768), randn(768)),
    )


@workload
def add_rmsnorm_bf16(size: str) -> Workload:
    def torch_fn(x: Array, r: Array, w: Array) -> Any:
        h = x + r
        f = h.float()
        return h, w * (f * torch.rsqrt(f.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)

    def jax_fn(x: Array, r: Array, w: Array) -> Any:
        h = x + r
        f = h.astype(jnp.float32)
        return h, w * (f * jax.lax.rsqrt((f * f).mean(-1, keepdims=True) + 1e-6)).astype(x.dtype)

    rows = pick(size, 128, 8192)
    return Workload(
        torch_fn,
        jax_fn,
        tuple(t.bfloat16() for t in (randn(rows, 2048), randn(rows, 2048), randn(2048))),
    )


@workload
def masked_softmax(size: str) -> Workload:
    batch, seq = pick(size, 1, 4), pick(size, 128, 512)
    return Workload(
        lambda x, keep: torch.where(keep, x * 0.125, -1e9).softmax(-1),
        lambda x, keep: jax.nn.softmax(jnp.where(keep, x * 0.125, -1e9), -1),
        (randn(batch, 12, seq, seq), torch.ones(seq, seq, dtype=torch.bool).tril()),
    )


@workload
def swiglu(size: str) -> Workload:
    return Workload(
        lambda x: F.silu(x[:, :2816]) * x[:, 2816:],
        lambda x: jax.nn.silu(x[:, :2816]) * x[:, 2816:],
        (randn(pick(size, 64, 4096), 5632),),
    )


@workload
def rope(size: str) -> Workload:
    seq = pick(size, 128, 2048)
    return Workload(
        lambda x, c, s: x * c + torch.cat((-x[..., 32:], x[..., :32]), -1) * s,
        lambda x, c, s: x * c + jnp.concatenate((-x[..., 32:], x[..., :32]), -1) * s,
        (randn(pick(size, 1, 4), 24, seq, 64), randn(seq, 64), randn(seq, 64)),
    )


@workload
def cross_entropy(size: str) -> Workload:
    rows = pick(size, 8, 512)
    return Workload(
        # Given the function itself, PyTorch 2.10 calls no backend and runs it eagerly.
        lambda x, y: F.cross_entropy(x, y),
        lambda x, y: -jnp.take_along_axis(jax.nn.log_softmax(x), y[:, None], 1).mean(),
        (randn(rows, 32000), torch.randint(32000, (rows,))),
    )


@workload
def layernorm_backward(size: str) -> Workload:
    def fn(dy: Array, x: Array, mean: Array, rstd: Array, w: Array) -> Any:
        normed, g = (x - mean) * rstd, dy * w
        dx = (g - g.mean(-1)[:, None] - normed * (g * normed).mean(-1)[:, None]) * rstd
        return dx, (dy * normed).sum(0), dy.sum(0)

    rows = pick(size, 128, 16384)
    return Workload(
        fn,
        fn,
        (randn(rows, 768), randn(rows, 768), randn(rows, 1), torch.rand(rows, 1), randn(768)),
    )


@workload
def adam_24_tensors(size: str) -> Workload:
    def fn(*flat: Array) -> Any:
        out = []
        for p, g, m, v in zip(*[iter(flat)] * 4, strict=True):
            m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
            out += [p - 1e-3 * (m / 0.5) / ((v / 0.01) ** 0.5 + 1e-8), m, v]
        return tuple(out)

    width = pick(size, 48, 512)
    shapes = [(width, width), (width,), (4 * width, width), (4 * width,)] * 6
    return Workload(
        fn, fn, tuple(t for s in shapes for t in (randn(s), randn(s), randn(s), torch.rand(s)))
    )


@workload
def batchnorm_train_relu(size: str) -> Workload:
    def torch_fn(x: Array, w: Array, b: Array) -> Any:
        mean, var = x.mean((0, 2, 3), keepdim=True), x.var((0, 2, 3), correction=0, keepdim=True)
        return ((x - mean) * torch.rsqrt(var + 1e-5) * w + b).relu()

    def jax_fn(x: Array, w: Array, b: Array) -> Any:
        mean, var = x.mean((0, 2, 3), keepdims=True), x.var((0, 2, 3), keepdims=True)
        return jax.nn.relu((x - mean) * jax.lax.rsqrt(var + 1e-5) * w + b)

    side = pick(size, 14, 56)
    return Workload(
        torch_fn,
        jax_fn,
        (randn(pick(size, 8, 64), 64, side, side), randn(1, 64, 1, 1), randn(1, 64, 1, 1)),
    )


@workload
def transpose_add(size: str) -> Workload:
    n = pick(size, 384, 3000)
    return Workload(
        lambda a, b: (a + b.T).relu(), lambda a, b: jax.nn.relu(a + b.T), (randn(n, n), randn(n, n))
    )


@workload
def pair_forces(size: str) -> Workload:
    """Lennard-Jones and Coulomb forces over a neighbour list, in a periodic box."""

    def fn(position: Array, charge: Array, neighbours: Array) -> Any:
        d = position[:, None, :] - position[neighbours]
        d = d - 30.0 * (d / 30.0).round()
        inv2 = 1.0 / ((d * d).sum(-1) + 0.5)
        inv6 = inv2 * inv2 * inv2
        scale = (
            24.0 * inv6 * (2.0 * inv6 - 1.0) * inv2
            + charge[:, None] * charge[neighbours] * inv2 * inv2**0.5
        )
        return (scale[..., None] * d).sum(1)

    atoms = pick(size, 648, 24000)
    return Workload(
        fn, fn, (torch.rand(atoms, 3) * 30, randn(atoms), torch.randint(atoms, (atoms, 96)))
    )


@workload
def diffusion_3_steps(size: str) -> Workload:
    def fn(u: Array) -> Any:
        for _ in range(3):
            u = 0.6 * u[1:-1, 1:-1] + 0.1 * (
                u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
            )
        return u

    n = pick(size, 384, 3500)
    return Workload(fn, fn, (randn(n, n),))


@workload
def attention_written_out(size: str) -> Workload:
    shape = (1, 12, pick(size, 128, 1024), 64)
    return Workload(
        lambda q, k, v: (torch.tanh(q @ k.transpose(-1, -2) / 240) * 30).softmax(-1) @ v,
        lambda q, k, v: jax.nn.softmax(jnp.tanh(q @ k.swapaxes(-1, -2) / 240) * 30, -1) @ v,
        (randn(shape), randn(shape), randn(shape)),
    )


@workload
def mlp_block(size: str) -> Workload:
    return Workload(
        lambda x, w1, b1, w2, b2: x + F.linear(F.gelu(F.linear(x, w1, b1)), w2, b2),
        lambda x, w1, b1, w2, b2: x + jax.nn.gelu(x @ w1.T + b1, approximate=False) @ w2.T + b2,
        (
            randn(pick(size, 32, 2048), 384),
            randn(1536, 384) / 20,
            randn(1536),
            randn(384, 1536) / 40,
            randn(384),
        ),
    )
