"""The one table of radial functions, each a formula in r² and σ."""

from fastnets.simd import Lanes, exp, lanewise


@lanewise
def gaussian(squared: Lanes, sigma: Lanes) -> Lanes:
    return exp(squared * (-0.5 / sigma**2))


RADIAL_FUNCTIONS = {"gaussian": gaussian}
