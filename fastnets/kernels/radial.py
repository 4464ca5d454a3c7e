"""The one table of radial functions: each has a value φ and a slope dφ/d(r²), formulas in r² and σ.

σ may be a scalar or a row of widths, one for each centre. With s = r/σ, every function is σᵖ f(s),
so its other derivatives follow from these two:

    ∂φ/∂x = 2 · slope · (x − y)        σ ∂φ/∂σ = p φ − 2 r² · slope

Slopes that are unbounded at r = 0 are finite there, which makes both products zero. A kernel that
uses value and slope together pays for their exp, log or square root once.

To add a function, write its two formulas and its row here, and its twin in ``reference.radial``.
"""

import math
import sys
from typing import NamedTuple

from fastnets.simd import Lanes, decay, finite_log, fma, lanewise, minimum, sqrt, where


class RadialFunction(NamedTuple):
    """A row of the table. Compiled code can take it whole, as one argument."""

    value: lanewise
    slope: lanewise
    sigma_power: float = 0.0
    """p: scaling r and σ by c scales φ by cᵖ."""
    min_degree: int = -1
    """``sign`` · φ is positive definite on weights orthogonal to polynomials of this degree."""
    sign: float = 1.0
    max_features: int = sys.maxsize
    """In more dimensions than this, nothing is known about definiteness."""
    steepness: float = math.inf
    """The most that φ can change, as a share of φ(0), for a unit change in s²."""
    order: int = 0
    """A polyharmonic f is s to this power, times log s if that is even. 0 for any other."""
    reach: float = 1.0
    """σ over the distance at which f bends: more than 1 if σ is where it ends."""
    scipy_divisor: float = 1.0
    """σ is 1 / ε, with SciPy's ε, divided by this."""

    @property
    def is_polyharmonic(self) -> bool:
        """Whether σ is a mere factor, up to a polynomial, and so no shape to be tuned."""
        return self.order > 0

    def is_positive_definite(self, n_features: int) -> bool:
        return self.min_degree < 0 and n_features <= self.max_features


@lanewise
def log_sigma_slope(value: Lanes, slope: Lanes, squared: Lanes, sigma_power: Lanes) -> Lanes:
    """∂φ/∂(ln σ), which is σ ∂φ/∂σ."""
    return fma(sigma_power, value, -2 * squared * slope)


def _relative(squared: Lanes, sigma: Lanes) -> Lanes:
    """s². The division depends on σ alone, so that loops hoist it."""
    return squared * (1 / sigma**2)


def _decay_length(squared: Lanes, sigma: Lanes, factor: int) -> Lanes:
    """√factor · s, capped where exp(−s) is zero, so that an infinite distance gives no NaN."""
    return minimum(sqrt(squared * (factor / sigma**2)), 1000)


@lanewise
def gaussian(squared: Lanes, sigma: Lanes) -> Lanes:
    return decay(squared, 2 * sigma**2)


@lanewise
def gaussian_slope(squared: Lanes, sigma: Lanes) -> Lanes:
    return gaussian(squared, sigma) * -(1 / (2 * sigma**2))


@lanewise
def multiquadric(squared: Lanes, sigma: Lanes) -> Lanes:
    return sqrt(squared + sigma**2)


@lanewise
def multiquadric_slope(squared: Lanes, sigma: Lanes) -> Lanes:
    return 0.5 / multiquadric(squared, sigma)


@lanewise
def inverse_multiquadric(squared: Lanes, sigma: Lanes) -> Lanes:
    return 1 / multiquadric(squared, sigma)


@lanewise
def inverse_multiquadric_slope(squared: Lanes, sigma: Lanes) -> Lanes:
    return -0.5 * inverse_multiquadric(squared, sigma) ** 3


@lanewise
def inverse_quadratic(squared: Lanes, sigma: Lanes) -> Lanes:
    return sigma**2 / (squared + sigma**2)


@lanewise
def inverse_quadratic_slope(squared: Lanes, sigma: Lanes) -> Lanes:
    return inverse_quadratic(squared, sigma) ** 2 * (-1 / sigma**2)


@lanewise
def exponential(squared: Lanes, sigma: Lanes) -> Lanes:
    return decay(sqrt(squared), sigma)


@lanewise
def exponential_slope(squared: Lanes, sigma: Lanes) -> Lanes:
    return -exponential(squared, sigma) * linear_slope(squared, sigma)


@lanewise
def matern32(squared: Lanes, sigma: Lanes) -> Lanes:
    s = _decay_length(squared, sigma, 3)
    return (1 + s) * decay(s, s.coerce(1))


@lanewise
def matern32_slope(squared: Lanes, sigma: Lanes) -> Lanes:
    return decay(_decay_length(squared, sigma, 3), sigma.coerce(1)) * (-1.5 / sigma**2)


@lanewise
def matern52(squared: Lanes, sigma: Lanes) -> Lanes:
    s = _decay_length(squared, sigma, 5)
    return fma(fma(s, 1 / 3, 1), s, 1) * decay(s, s.coerce(1))


@lanewise
def matern52_slope(squared: Lanes, sigma: Lanes) -> Lanes:
    s = _decay_length(squared, sigma, 5)
    return (1 + s) * decay(s, s.coerce(1)) * (-5 / 6 / sigma**2)


@lanewise
def wendland(squared: Lanes, sigma: Lanes) -> Lanes:
    s = minimum(linear(squared, sigma), 1)
    return ((1 - s) ** 2) ** 2 * fma(s, 4, 1)


@lanewise
def wendland_slope(squared: Lanes, sigma: Lanes) -> Lanes:
    return (1 - minimum(linear(squared, sigma), 1)) ** 3 * (-10 / sigma**2)


@lanewise
def linear(squared: Lanes, sigma: Lanes) -> Lanes:
    return sqrt(_relative(squared, sigma))


@lanewise
def linear_slope(squared: Lanes, sigma: Lanes) -> Lanes:
    s = linear(squared, sigma)
    return (0.5 / sigma**2) / where(s == 0, math.inf, s)


@lanewise
def cubic(squared: Lanes, sigma: Lanes) -> Lanes:
    return _relative(squared, sigma) * linear(squared, sigma)


@lanewise
def cubic_slope(squared: Lanes, sigma: Lanes) -> Lanes:
    return linear(squared, sigma) * (1.5 / sigma**2)


@lanewise
def quintic(squared: Lanes, sigma: Lanes) -> Lanes:
    return _relative(squared, sigma) * cubic(squared, sigma)


@lanewise
def quintic_slope(squared: Lanes, sigma: Lanes) -> Lanes:
    return cubic(squared, sigma) * (2.5 / sigma**2)


@lanewise
def thin_plate_spline(squared: Lanes, sigma: Lanes) -> Lanes:
    return squared * (0.5 / sigma**2) * finite_log(_relative(squared, sigma))


@lanewise
def thin_plate_spline_slope(squared: Lanes, sigma: Lanes) -> Lanes:
    return (finite_log(_relative(squared, sigma)) + 1) * (0.5 / sigma**2)


RADIAL_FUNCTIONS = {
    "gaussian": RadialFunction(gaussian, gaussian_slope, steepness=0.5, scipy_divisor=2**0.5),
    "multiquadric": RadialFunction(
        multiquadric, multiquadric_slope, 1.0, min_degree=0, sign=-1.0, steepness=0.5
    ),
    "inverse_multiquadric": RadialFunction(
        inverse_multiquadric, inverse_multiquadric_slope, -1.0, steepness=0.5
    ),
    "inverse_quadratic": RadialFunction(inverse_quadratic, inverse_quadratic_slope, steepness=1.0),
    "exponential": RadialFunction(exponential, exponential_slope),
    "matern32": RadialFunction(matern32, matern32_slope, steepness=1.5),
    "matern52": RadialFunction(matern52, matern52_slope, steepness=5 / 6),
    "wendland": RadialFunction(wendland, wendland_slope, max_features=3, steepness=10.0, reach=4.0),
    "linear": RadialFunction(linear, linear_slope, min_degree=0, sign=-1.0, order=1),
    "cubic": RadialFunction(cubic, cubic_slope, min_degree=1, order=3),
    "quintic": RadialFunction(quintic, quintic_slope, min_degree=2, sign=-1.0, order=5),
    "thin_plate_spline": RadialFunction(
        thin_plate_spline, thin_plate_spline_slope, min_degree=1, order=2
    ),
}
