#!/usr/bin/env python3
"""Measure the peak memory of a whole process that runs attention over 16,384 tokens."""

import resource
import time

import fusec
import numpy as np

HEADS, TOKENS, WIDTH = 4, 16384, 64
ATTENTION = """
!t = tensor<?x?x?xf32, #fuse.sizes<heads, tokens, width>>
!s = tensor<?x?x?xf32, #fuse.sizes<heads, tokens, tokens>>
func.func @main(%q: !t, %k: !t, %v: !t) -> !t {
  %scores = fuse.contract "hmd,hnd->hmn" %q, %k : !t, !t -> !s
  %weights = fuse.composite "softmax"(%scores) {axes = array<i64: 2>} : (!s) -> !s
  %y = fuse.contract "hmn,hnd->hmd" %weights, %v : !s, !t -> !t
  return %y : !t
}"""


def main() -> None:
    q, k, v = np.random.default_rng(0).standard_normal((3, HEADS, TOKENS, WIDTH), np.float32)
    q /= WIDTH**0.5
    start = time.perf_counter()
    (y,) = fusec.compile(ATTENTION)(q, k, v)
    seconds = time.perf_counter() - start
    weights = np.exp(k[-1] @ q[-1, -1])
    np.testing.assert_allclose(y[-1, -1], weights @ v[-1] / weights.sum(), atol=1e-5)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print(f"{HEADS} heads of {WIDTH} over {TOKENS} tokens: {seconds:.1f} s, {peak:.0f} MB at most")


if __name__ == "__main__":
    main()
