"""Noise-free functions from engineering, on the unit cube. Inputs past their own are useless."""

import numpy as np

from bench.datasets import TEST_ROWS, Split, points


def _within(U: np.ndarray, lows: list[float], highs: list[float]) -> np.ndarray:
    return (lows + U[:, : len(lows)] * np.subtract(highs, lows)).T


def borehole(U):
    """The flow of water through a borehole between two aquifers."""
    lows = [0.05, 100, 63_070, 990, 63.1, 700, 1120, 9855]
    highs = [0.15, 50_000, 115_600, 1110, 116, 820, 1680, 12_045]
    radius, reach, upper, upper_head, lower, lower_head, length, conductivity = _within(
        U, lows, highs
    )
    resistance = np.log(reach / radius) * (1 + upper / lower)
    resistance += 2 * length * upper / (radius**2 * conductivity)
    return 2 * np.pi * upper * (upper_head - lower_head) / resistance


def circuit(U):
    """The midpoint voltage of a push-pull amplifier without an output transformer."""
    b1, b2, feedback, c1, c2, gain = _within(
        U, [50, 25, 0.5, 1.2, 0.25, 50], [150, 70, 3, 2.5, 1.2, 300]
    )
    load = gain * (c2 + 9)
    total = (12 * b2 / (b1 + b2) + 0.74) * load + 11.35 * feedback + 0.74 * feedback * load / c1
    return total / (load + feedback)


def piston(U):
    """The time of one cycle."""
    lows, highs = [30, 0.005, 0.002, 1e3, 9e4, 290, 340], [60, 0.02, 0.01, 5e3, 11e4, 296, 360]
    mass, area, start, spring, pressure, ambient, filling = _within(U, lows, highs)
    force = pressure * area + 19.62 * mass - spring * start / area
    gas = pressure * start * ambient / filling
    volume = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * gas) - force)
    return 2 * np.pi * np.sqrt(mass / (spring + area**2 * gas / volume**2))


def wing(U):
    """The weight of a light aircraft's wing."""
    lows = [150, 220, 6, -10, 16, 0.5, 0.08, 2.5, 1700, 0.025]
    highs = [200, 300, 10, 10, 45, 1, 0.18, 6, 2500, 0.08]
    area, fuel, aspect, sweep, pressure, taper, thickness, load, gross, paint = _within(
        U, lows, highs
    )
    cosine = np.cos(np.radians(sweep))
    shape = (aspect / cosine**2) ** 0.6 * taper**0.04 * (100 * thickness / cosine) ** -0.3
    duty = fuel**0.0035 * pressure**0.006 * (load * gross) ** 0.49
    return 0.036 * area**0.758 * shape * duty + area * paint


def friedman(U):
    return 10 * np.sin(np.pi * U[:, 0] * U[:, 1]) + 20 * (U[:, 2] - 0.5) ** 2 + U[:, 3:5] @ [10, 5]


SIZES = {
    borehole: (200, 8),
    circuit: (200, 10),
    piston: (300, 12),
    wing: (500, 15),
    friedman: (200, 20),
}
"""Rows and inputs."""


def simulated(function, n: int, seed: int = 0) -> Split:
    X = points(n + TEST_ROWS, SIZES[function][1], seed=seed)
    return Split(X[:n], function(X[:n]), X[n:], function(X[n:]))
