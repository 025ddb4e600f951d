"""Fits the polynomials of the elementary functions and prints passes/math/Coefficients.h.

    python tools/dev/fit_coefficients.py | clang-format-22 > passes/math/Coefficients.h

Each fit minimises the largest relative error of the function that the polynomial is a part of.
Needs mpmath, NumPy and SciPy.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import mpmath as mp
import numpy as np
from scipy.optimize import linprog

mp.mp.prec = 300

Real = Any  # mpmath has no type annotations.
PRECISIONS = (24, 53)
SAMPLES = 400


@dataclass(frozen=True)
class Fit:
    """A polynomial P(v), for f32 and for f64."""

    name: str
    meaning: str
    degrees: tuple[int, int]
    # The range of the argument x, from low to one of highs.
    low: float
    highs: tuple[float, float]
    # Maps x to v, to the ideal P(v), and to the function's relative error per unit of error in P.
    sample: Callable[[Real], tuple[Real, Real, Real]]


def odd_series(function: Callable[[Real], Real]) -> Callable[[Real], tuple[Real, Real, Real]]:
    """For function(x) = x + x^3 P(x^2)."""
    return lambda x: (x**2, (function(x) - x) / x**3, x**3 / function(x))


def scaled_erfc(x: Real) -> tuple[Real, Real, Real]:
    t = x / (x + 3)
    scaled = (1 + 2 * x) * mp.erfc(x) * mp.exp(x**2)
    return t - 0.5, (scaled - 1) / t, t / scaled


# The ranges are a little wider than the reductions promise, because those round.
FITS = (
    Fit(
        "kExp",
        "exp(x) = 1 + x P(x)",
        (4, 10),
        -0.3467,
        (0.3467, 0.3467),
        lambda x: (x, mp.expm1(x) / x, x / mp.exp(x)),
    ),
    Fit(
        "kExpm1",
        "exp(x) - 1 = x + x^2 P(x)",
        (4, 9),
        -0.3467,
        (0.3467, 0.3467),
        lambda x: (x, (mp.expm1(x) - x) / x**2, x**2 / mp.expm1(x)),
    ),
    Fit(
        "kLog",
        "log((1 + x) / (1 - x)) = 2x + x^3 P(x^2)",
        (2, 6),
        0,
        (0.1716, 0.1716),
        lambda x: (x**2, 2 * (mp.atanh(x) - x) / x**3, x**2 / 2),
    ),
    Fit(
        "kLogTail",
        "log((1 + x) / (1 - x)) = 2x + 2/3 x^3 + x^5 P(x^2)",
        (2, 6),
        0,
        (0.1716, 0.1716),
        lambda x: (x**2, 2 * (mp.atanh(x) - x - x**3 / 3) / x**5, x**4 / 2),
    ),
    Fit("kSin", "sin(x) = x + x^3 P(x^2)", (2, 5), 0, (0.82, 0.786), odd_series(mp.sin)),
    Fit(
        "kCos",
        "cos(x) = 1 + x^2 P(x^2)",
        (3, 6),
        0,
        (0.82, 0.786),
        lambda x: (x**2, (mp.cos(x) - 1) / x**2, x**2 / mp.cos(x)),
    ),
    Fit("kAsin", "asin(x) = x + x^3 P(x^2)", (4, 11), 0, (0.5, 0.5), odd_series(mp.asin)),
    Fit("kAtan", "atan(x) = x + x^3 P(x^2)", (4, 11), 0, (0.5, 0.5), odd_series(mp.atan)),
    Fit("kSinh", "sinh(x) = x + x^3 P(x^2)", (3, 6), 0, (1, 1), odd_series(mp.sinh)),
    Fit(
        "kErf",
        "erf(x) = 1 - exp(x P(x))",
        (7, 22),
        0,
        (4, 6),
        lambda x: (x, mp.log(mp.erfc(x)) / x, x * mp.erfc(x) / mp.erf(x)),
    ),
    Fit(
        "kErfc",
        "erfc(x) = exp(-x^2) (1 + t P(t - 1/2)) / (1 + 2x), with t = x / (x + 3)",
        (8, 21),
        0,
        (10.5, 27.5),
        scaled_erfc,
    ),
)


@dataclass(frozen=True)
class HalfAngleFit:
    """f(x) = 2t / (1 + t^2) with t = x P(x^2) / Q(x^2), for f32 alone and x from 0 to high."""

    name: str
    function: Callable[[Real], Real]
    degrees: tuple[int, int]
    high: float
    # Q(0). It cancels, but decides where in their binades the steps round, which is worth an ulp.
    # After a change here, run MathAccuracy.EveryF32 with FUSEC_MATH_SAMPLES set.
    scale: float


HALF_ANGLE_FITS = (
    HalfAngleFit("kErfRatio", mp.erf, (3, 4), 3.92, 1.671875),
    HalfAngleFit("kTanhRatio", mp.tanh, (2, 3), 9.02, 1.859375),
)


def rounded(value: Real, bits: int) -> Real:
    with mp.workprec(bits):
        return +mp.mpf(value)


def minimax(matrix: Any, target: Any) -> Any:
    """The x that minimises max |matrix x - target|, as far as doubles can tell."""
    basis, triangle = np.linalg.qr(matrix)
    least_squares = basis.T @ target
    # The solver's tolerances are absolute, so it gets an orthonormal basis and errors near 1.
    rest = target - basis @ least_squares
    scale = np.abs(rest).max()
    bound = -np.ones((len(target), 1))
    solution = linprog(
        c=[0] * basis.shape[1] + [1],
        A_ub=np.block([[basis, bound], [-basis, bound]]),
        b_ub=np.concatenate([rest, -rest]) / scale,
        bounds=(None, None),
    )
    return np.linalg.solve(triangle, least_squares + scale * solution.x[:-1])


def solve(fit: Fit, degree: int, high: float, bits: int) -> tuple[list[Real], float]:
    """The coefficients, lowest first, and the error in units of 2^-bits."""
    nodes = ((1 - mp.cospi((i + 0.5) / SAMPLES)) / 2 for i in range(SAMPLES))
    samples = [fit.sample(fit.low + (high - fit.low) * node) for node in nodes]
    matrix = np.array([[float(w * v**k) for k in range(degree + 1)] for v, _, w in samples])
    coefficients = [mp.mpf(0)] * (degree + 1)

    def errors() -> Any:
        polynomial = coefficients[::-1]
        return np.array([float(w * (p - mp.polyval(polynomial, v))) for v, p, w in samples])

    def refine(first: int) -> None:
        # The errors are exact, so each step gains as many digits as doubles allow.
        for k, step in enumerate(minimax(matrix[:, first:], errors()), first):
            coefficients[k] += step

    refine(0)
    refine(0)
    # Rounded one at a time, so that the rest can make up for it.
    for k in range(degree + 1):
        refine(k)
        coefficients[k] = rounded(coefficients[k], bits)
    return coefficients, float(np.abs(errors()).max()) * 2.0**bits


def solve_half_angle(fit: HalfAngleFit) -> tuple[list[Real], list[Real]]:
    """The coefficients of P and of Q. For f32, doubles are precise enough."""
    x = fit.high * np.sin((np.arange(SAMPLES) + 0.5) / SAMPLES * np.pi / 2)
    f = np.array([float(fit.function(each)) for each in x])
    sensitivity = np.sqrt(1 - f**2)
    t = f / (1 + sensitivity)
    p_terms, q_terms = (np.vander(x**2, degree + 1, increasing=True) for degree in fit.degrees)
    p_count = p_terms.shape[1]
    # x P - t Q = 0 is linear. Divided by the Q of the step before, it is the error in t.
    terms = np.hstack([x[:, None] * p_terms, -t[:, None] * q_terms])
    coefficients = np.zeros(terms.shape[1])
    coefficients[p_count] = fit.scale
    free = [k for k in range(len(coefficients)) if k != p_count]

    def refine() -> None:
        matrix = terms * (sensitivity / t / (q_terms @ coefficients[p_count:]))[:, None]
        coefficients[free] += minimax(matrix[:, free], -matrix @ coefficients)

    for _ in range(8):
        refine()
    while free:
        refine()
        k = free.pop(0)
        coefficients[k] = np.float32(coefficients[k])
    return list(coefficients[:p_count]), list(coefficients[p_count:])


def pieces(value: Real, widths: Iterable[int]) -> list[Real]:
    """Numbers of the given widths in bits, whose sum is close to value."""
    result: list[Real] = []
    for width in widths:
        result.append(rounded(value - sum(result), width))
    return result


def braced(values: list[Real]) -> str:
    def literal(value: Real) -> str:
        digits, exponent = float(value).hex().split("p")
        return f"{digits.rstrip('0')}p{exponent}"

    return "{" + ", ".join(map(literal, values)) + "}"


def print_table(name: str, comment: str, f32: list[Real], f64: list[Real]) -> None:
    print(f"/// {comment}\ninline constexpr Table {name} = {{{braced(f32)}, {braced(f64)}}};\n")


def print_two_over_pi() -> None:
    # A word of zeros comes first; the largest f64 reads up to the twentieth word.
    count = 20
    with mp.workprec(64 * count + 64):
        digits = int(mp.floor(mp.ldexp(2 / mp.pi, 64 * (count - 1))))
    words = (f"0x{digits >> 64 * i & 2**64 - 1:016x}" for i in reversed(range(count)))
    print("/// The bits of 2/pi. The binary point is after the first word.")
    print(f"inline constexpr std::array<uint64_t, {count}> kTwoOverPi = {{{', '.join(words)}}};\n")


def main() -> None:
    print(
        "// Written by tools/dev/fit_coefficients.py: change that, not this.\n"
        "// Polynomials start with their constant term. Errors are relative, in units of 2^-24\n"
        "// for f32 and 2^-53 for f64, and leave out the rounding of the evaluation.\n"
        '#pragma once\n\n#include "passes/math/Functions.h"\n\n'
        "#include <array>\n#include <cstdint>\n\n"
        "namespace fusec::numerics {\n"
    )
    for fit in FITS:
        (f32, error32), (f64, error64) = (
            solve(fit, *each) for each in zip(fit.degrees, fit.highs, PRECISIONS, strict=True)
        )
        print_table(fit.name, f"{fit.meaning}. Errors: {error32:.2g}, {error64:.2g}.", f32, f64)

    for ratio in HALF_ANGLE_FITS:
        p, q = solve_half_angle(ratio)
        print(f"inline constexpr HalfAngle {ratio.name} = ", end="")
        print(f"{{{ratio.high}, {{{braced(p)}}}, {{{braced(q)}}}}};\n")

    for name, comment, value, widths32, widths64 in (
        ("kLn2", "The first part times any exponent is exact.", mp.ln2, (16, 24), (42, 53)),
        ("kLog2E", "In two parts.", 1 / mp.ln2, (24, 24), (53, 53)),
        ("kLog10E", "In two parts.", 1 / mp.ln10, (24, 24), (53, 53)),
        ("kTwoThirds", "In two parts.", mp.mpf(2) / 3, (24, 24), (53, 53)),
        ("kHalfPi", "In three parts.", mp.pi / 2, (24, 24, 24), (53, 53, 53)),
    ):
        print_table(name, comment, pieces(value, widths32), pieces(value, widths64))
    print_two_over_pi()
    print("} // namespace fusec::numerics")


if __name__ == "__main__":
    main()
