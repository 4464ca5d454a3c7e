"""Moves a process towards a higher likelihood: exactly on fixed blocks, or on ever new ones."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import Bounds, minimize

from fastnets.models.tuning.process import LEAST_NOISE, MOST_NOISE, Process, Slopes
from fastnets.models.tuning.sample import Sample, draw_blocks, mapped
from fastnets.runtime import Array

BLOCK_ROWS = 192
_STEPS_PER_DRAW, _MOMENTUM, _MEMORY, _FLAT = 25, 0.8, 0.95, 1e-4
_RATE = 0.15
# How far a unit step moves each kind of parameter, beside the logarithm of one feature's length.
_WIDTH_PACE, _NOISE_PACE, _MIXING_PACE = 0.5, 2.5, 0.25
_MOST_MOVE, _MOST_MOVE_IN_A_ROUND, _STEPS_PER_ROUND = 12.0, 1.25, 10
_SETTLED, _WORTH_A_ROUND = 1e-4, 0.01
# A kernel far wider than the rows' spread costs digits, and carries a trend out to any mistyped
# query. So below this spread, in widths, it has to pay for itself.
_LEAST_SPREAD, _PRICE_OF_WIDTH = 0.25, 0.004


@dataclass(frozen=True)
class Moves:
    """The processes that a vector of parameters reaches from ``start``, which is at zero.

    The vector holds a change of width, one for each distinct noise, and then the form's own: none
    for "euclidean", a stretch for each feature for "diagonal", and a mixing matrix for "full".
    The start has a diagonal for the first two of these, and a whole matrix for the last.
    """

    start: Process
    form: str
    holds_noise: bool

    @cached_property
    def _levels(self) -> tuple[Array, Array]:
        return np.unique(self.start.noises, return_inverse=True)

    @property
    def shape_part(self) -> slice:
        return slice(1 + len(self._levels[0]), None)

    def bounds(self, most_shape: float = _MOST_MOVE) -> Bounds:
        d = len(self.start.matrix)
        reach = np.full({"euclidean": 0, "diagonal": d, "full": d * d}[self.form], most_shape)
        rooms = np.log(np.divide.outer([LEAST_NOISE, MOST_NOISE], self._levels[0])) / _NOISE_PACE
        low, high = rooms * (not self.holds_noise)
        return Bounds(np.r_[-_MOST_MOVE, low, -reach], np.r_[_MOST_MOVE, high, reach])

    def process(self, vector: Array) -> Process:
        shape, matrix = vector[self.shape_part], self.start.matrix * np.exp(_WIDTH_PACE * vector[0])
        if self.form == "diagonal":
            matrix *= np.exp(shape)
        elif self.form == "full":
            matrix += _MIXING_PACE * shape.reshape(matrix.shape) @ matrix
        noises = self.start.noises * np.exp(_NOISE_PACE * vector[1 + self._levels[1]])
        return replace(self.start, matrix=matrix, noises=noises)

    def slopes(self, vector: Array, blocks: list[Sample]) -> tuple[float, Array]:
        """The mean deviance of the blocks, and its gradient in the vector."""
        process = self.process(vector)
        parts = zip(*map(process.slopes, blocks), strict=True)
        mean = Slopes._make(sum(part) / len(blocks) for part in parts)
        return self.pulled_back(vector, process, mean)

    def pulled_back(self, vector: Array, process: Process, slopes: Slopes) -> tuple[float, Array]:
        """The same, from the slopes of the vector's process."""
        deviance, by_matrix, by_noise, _ = slopes
        squared_spread = np.sum(process.matrix**2)
        if (excess := np.log(_LEAST_SPREAD**2 / squared_spread)) > 0:
            deviance += _PRICE_OF_WIDTH * excess**2
            by_matrix -= 4 * _PRICE_OF_WIDTH * excess * process.matrix / squared_spread
        by_shape = by_entry = by_matrix * process.matrix
        if self.form == "euclidean":
            by_shape = np.empty(0)
        elif self.form == "full":
            by_shape = _MIXING_PACE * np.exp(_WIDTH_PACE * vector[0]) * by_matrix
            by_shape = (by_shape @ self.start.matrix.T).ravel()
        by_level = _NOISE_PACE * np.bincount(self._levels[1], by_noise)
        return deviance, np.concatenate([[_WIDTH_PACE * by_entry.sum()], by_level, by_shape])


def climb_exactly(moves: Moves, blocks: list[Sample], n_rounds: int) -> tuple[float, Process]:
    """The least deviance and its process, by L-BFGS, which can settle a noise-free function.

    A round changes the shape only so far. Otherwise a weak feature, which looks useless while the
    noise is high, would be shrunk until it had no slope by which to come back.
    """
    options = {"maxfun": _STEPS_PER_ROUND, "maxls": 6, "ftol": _SETTLED}
    before = np.inf
    for _ in range(n_rounds):
        bounds = moves.bounds(_MOST_MOVE_IN_A_ROUND)
        start = np.zeros(len(bounds.lb))
        found = minimize(
            moves.slopes, start, (blocks,), "L-BFGS-B", True, bounds=bounds, options=options
        )
        moves = replace(moves, start=moves.process(found.x))
        if found.fun > before - _WORTH_A_ROUND:
            break
        before = found.fun
    return found.fun, moves.start


def climb_by_blocks(
    moves: Moves, sample: Sample, n_steps: int, rng: np.random.Generator
) -> Process:
    """By Adam, on a new block at each step. Blocks follow the norm as it changes."""
    bounds = moves.bounds()
    vector, mean, square = np.zeros((3, len(bounds.lb)))
    blocks: list[Array] = []
    variances = None
    for step in range(1, n_steps + 1):
        process = moves.process(vector)
        if not blocks:
            points = mapped(sample.points, process.matrix)
            blocks = draw_blocks(points, _STEPS_PER_DRAW, BLOCK_ROWS, rng)
        slopes = process.slopes(sample.on(blocks.pop()), variances)
        variances, (_, gradient) = slopes.variances, moves.pulled_back(vector, process, slopes)
        mean += (1 - _MOMENTUM) * (gradient - mean)
        square += (1 - _MEMORY) * (gradient**2 - square)
        sizes = square / (1 - _MEMORY**step)
        if moves.form == "full":  # Entries that only noise pushes should not keep up with the rest.
            sizes[moves.shape_part] = (sizes[moves.shape_part] + sizes[moves.shape_part].mean()) / 2
        rate = _RATE * min(1, 2 * (1 - (step - 1) / n_steps)) / (1 - _MOMENTUM**step)
        vector = np.clip(vector - rate * mean / (np.sqrt(sizes) + _FLAT), bounds.lb, bounds.ub)
    return moves.process(vector)
