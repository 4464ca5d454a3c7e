"""The radial functions and their derivatives, in terms of r and σ."""

from collections.abc import Callable

import numpy as np
from scipy.special import xlogy

_ROOT3, _ROOT5 = np.sqrt(3), np.sqrt(5)

# Each is (p, f, f′), where φ = σᵖ f(s) and s = r/σ.
_PROFILES: dict[str, tuple[int, Callable, Callable]] = {
    "gaussian": (0, lambda s: np.exp(-(s**2) / 2), lambda s: -s * np.exp(-(s**2) / 2)),
    "multiquadric": (1, lambda s: np.hypot(s, 1), lambda s: s / np.hypot(s, 1)),
    "inverse_multiquadric": (-1, lambda s: 1 / np.hypot(s, 1), lambda s: -s / np.hypot(s, 1) ** 3),
    "inverse_quadratic": (0, lambda s: 1 / (1 + s**2), lambda s: -2 * s / (1 + s**2) ** 2),
    "exponential": (0, lambda s: np.exp(-s), lambda s: -np.exp(-s)),
    "matern32": (
        0,
        lambda s: (1 + _ROOT3 * s) * np.exp(-_ROOT3 * s),
        lambda s: -3 * s * np.exp(-_ROOT3 * s),
    ),
    "matern52": (
        0,
        lambda s: (1 + _ROOT5 * s + 5 * s**2 / 3) * np.exp(-_ROOT5 * s),
        lambda s: -5 / 3 * s * (1 + _ROOT5 * s) * np.exp(-_ROOT5 * s),
    ),
    "wendland": (
        0,
        lambda s: np.maximum(1 - s, 0) ** 4 * (4 * s + 1),
        lambda s: -20 * s * np.maximum(1 - s, 0) ** 3,
    ),
    "linear": (0, lambda s: s, np.ones_like),
    "cubic": (0, lambda s: s**3, lambda s: 3 * s**2),
    "quintic": (0, lambda s: s**5, lambda s: 5 * s**4),
    "thin_plate_spline": (0, lambda s: xlogy(s**2, s), lambda s: 2 * xlogy(s, s) + s),
}


def sigma_power(kernel: str) -> int:
    return _PROFILES[kernel][0]


def value(kernel: str, r: np.ndarray, sigma: float | np.ndarray) -> np.ndarray:
    power, profile, _ = _PROFILES[kernel]
    return np.float_power(sigma, power) * profile(r / sigma)


def slope(kernel: str, r: np.ndarray, sigma: float | np.ndarray) -> np.ndarray:
    """dφ/d(r²). It is given as 0 at r = 0, where it only ever multiplies zero."""
    power, _, derivative = _PROFILES[kernel]
    return np.float_power(sigma, power - 1) * derivative(r / sigma) / np.where(r > 0, 2 * r, np.inf)
