"""exp, log and tanh, within four units in the last place, with IEEE's NaNs and infinities."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from fastnets.simd.formula import copysign, fma, lanewise, maximum, minimum, where
from fastnets.simd.lanes import Lanes

LN2 = math.log(2)
# ln 2 in two parts. The first has so few bits that its products with exponents are exact.
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.121944400546905827679e-4


def _format(x: Lanes) -> Any:
    return np.finfo(f"float{x.bits}")


@cache
def _economized(taylor: tuple[float, ...], low: float, high: float, n_terms: int) -> list[float]:
    """A near-minimax polynomial on [low, high], from a longer Taylor series."""
    series = Polynomial(taylor).convert(domain=[low, high], kind=Chebyshev)
    return [float(term) for term in series.truncate(n_terms).convert(kind=Polynomial).coef]


def _polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    total = x.coerce(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def _split_exponential(x: Lanes) -> tuple[Lanes, Lanes, list[float]]:
    """(2ⁿ/2, r, q) such that exp(x) = 2ⁿ (1 + r q(r)). The halving lets n pass the top exponent."""
    info = _format(x)
    x = minimum(maximum(x, info.minexp * LN2), (info.maxexp + 1) * LN2)
    # Adding this rounds to an integer, and leaves the biased exponent in the low bits.
    rounder = 1.5 * 2**info.nmant + info.maxexp - 2
    shifted = fma(x, 1 / LN2, rounder)
    n = shifted - rounder
    remainder = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    taylor = tuple(1 / math.factorial(power + 2) for power in range(16))
    tail = _economized(taylor, -LN2 / 2, LN2 / 2, 5 if x.bits == 32 else 10)
    return (shifted.reinterpreted() << info.nmant).reinterpreted(), remainder, [1, *tail]


@lanewise
def exp(x: Lanes) -> Lanes:
    """Results below 1.5 times the smallest normal number may be 0: denormals are very slow."""
    half_scale, remainder, series = _split_exponential(x)
    return half_scale * _polynomial(remainder, [2 * term for term in (1, *series)])


@lanewise
def decay(x: Lanes, length: Lanes) -> Lanes:
    """exp(−x / length) for x ≥ 0, at two thirds of exp's cost where loops can hoist ``length``."""
    info, rate = _format(x), (1 / length) * (-1 / LN2)
    x = minimum(x, length * (-info.minexp * LN2))
    # As in exp, but in base 2, where one fused step leaves the remainder exact.
    rounder = 1.5 * 2**info.nmant + info.maxexp - 2
    shifted = fma(x, rate, rounder)
    remainder = fma(x, rate, rounder - shifted)
    taylor = tuple(2 * LN2**power / math.factorial(power) for power in range(1, 18))
    series = _economized(taylor, -0.5, 0.5, 5 if x.bits == 32 else 10)
    half_scale = (shifted.reinterpreted() << info.nmant).reinterpreted()
    return half_scale * _polynomial(remainder, [2, *series])


@lanewise
def tanh(x: Lanes) -> Lanes:
    # With e = (exp(2|x|) − 1) / 2, formed without cancellation, tanh |x| = e / (e + 1).
    half_scale, remainder, series = _split_exponential(2 * minimum(abs(x), 20))
    e = fma(half_scale, remainder * _polynomial(remainder, series), half_scale - 0.5)
    return copysign(e / (e + 1), x)


@lanewise
def log(x: Lanes) -> Lanes:
    info = _format(x)
    is_denormal = x < info.smallest_normal
    normal = where(is_denormal, x * 2.0**info.nmant, x)
    bias = where(is_denormal, x.coerce(info.maxexp - 1 + info.nmant), info.maxexp - 1)
    special = where(x == 0, -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), _log_of_bits(normal, bias), special)


@lanewise
def finite_log(x: Lanes) -> Lanes:
    """log x for normal x > 0, and something finite for any other x, at two thirds of log's cost."""
    return _log_of_bits(x, _format(x).maxexp - 1)


def _log_of_bits(normal: Lanes, bias: Any) -> Lanes:
    info = _format(normal)
    # x = 2ⁿ m with √½ ≤ m < √2.
    root_half, one = (normal.coerce(bound).reinterpreted() for bound in (math.sqrt(0.5), 1))
    bits = normal.reinterpreted() + (one - root_half)
    mantissa = ((bits & (2**info.nmant - 1)) + root_half).reinterpreted()
    # The exponent field becomes a float by standing in the low bits of a power of two.
    power = normal.coerce(2.0**info.nmant)
    n = ((bits >> info.nmant) | power.reinterpreted()).reinterpreted() - (power + bias)
    # With f = m − 1 and s = f / (2 + f), log m = 2 atanh s = f − s (f − 2s²/3 − 2s⁴/5 − …).
    f = mantissa - 1
    s = f / (2 + f)
    taylor = tuple(2 / (2 * k + 3) for k in range(16))
    series = _economized(taylor, 0, (3 - 2 * math.sqrt(2)) ** 2, 3 if normal.bits == 32 else 7)
    log_mantissa = fma(s, fma(s * s, _polynomial(s * s, series), -f), f)
    return fma(n, _LN2_HIGH, fma(n, _LN2_LOW, log_mantissa))
