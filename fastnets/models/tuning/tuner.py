"""Chooses the norm ‖Cx‖, the kernel, the width and the penalty, for any model built on distances.

The likelihood of a Gaussian process fits each candidate, because it has a cheap gradient and wastes
no rows. Held-out error then picks among the candidates, because it assumes nothing.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from fastnets.kernels.radial import RADIAL_FUNCTIONS
from fastnets.models.tuning.climb import BLOCK_ROWS, Moves, climb_by_blocks, climb_exactly
from fastnets.models.tuning.detail import detail_lengths
from fastnets.models.tuning.groups import fences
from fastnets.models.tuning.process import LEAST_NOISE, MOST_NOISE, Process
from fastnets.models.tuning.sample import Sample, core_of, draw_blocks, mapped
from fastnets.runtime import Array
from fastnets.runtime.resources import blas_threads, refuse_oversized

KERNELS = ("exponential", "matern32", "matern52", "gaussian")
"""The candidates for "auto", from rough to smooth."""

_MOST_ROWS_IN_ONE_BLOCK, _MOST_ROWS_TO_COMPARE = 512, 280
_FEWEST_ROWS_TO_CHOOSE, _MOST_FEATURES, _MOST_FEATURES_TO_MIX = 20, 1000, 64
_HELD_SHARE, _SCORED_BLOCKS, _FIXED_BLOCKS = 0.2, 16, 4
_SCANNED_ROWS, _SCANNED_BLOCKS, _SCANNED_NOISES = 80, 3, np.geomspace(1e-6, 100, 9)
_NOISE_CLASSES, _MOST_STARTING_NOISE = (3e-3, 3.0), 0.3
_FINDING = 10.0  # The gain in deviance, over all scanned rows, that chance does not explain.
_WORTH_OF_SMOOTHNESS = 8.0  # In deviance, over all rows.
_MOST_EXTENT = 8.0  # Of a feature, in the units from which its stretch starts.
_NOISY_SCORE = -8.0  # Twice the logarithm of the share of the variance that is left.
_FLAT_SPREAD, _FLAT_NOISE = 0.15, 3e-3
_WORTH_OF_CHOOSING = 30  # In rows: picking the form, kernel and alpha flatters the errors too.
_SHARP_NOISE = 0.05
_BLURRED = 0.15  # In widths. Detail this short is lost on a kernel.
# Of features × features numbers: a model's copies of the norm, and for "full" the climb's memory.
_SQUARES_HELD = {"diagonal": 8, "full": 64}
# Rounds of L-BFGS on all rows, and steps of Adam on blocks.
_STEPS = {"euclidean": (1, 0), "diagonal": (3, 100), "full": (2, 80), "polish": (3, 40)}


class Tuning(NamedTuple):
    """The fit Σ wⱼ φ(‖C(x − xⱼ)‖ / σ) should have the penalty α / weight on each row."""

    matrix: Array | None
    """C, whose rows have a root mean square length of 1, or None for the Euclidean norm."""
    kernel: str
    sigma: float
    alphas: Array
    """One for each target."""
    unexplained: float
    """The held-out squared error, as a share of the targets' variance."""
    optimism: float = 1.0
    """How much larger errors will be on new rows than on these, to which the norm was fitted."""


def tune(
    points: Array,
    targets: Array,
    weights: Array,
    *,
    norm: str | None = "auto",
    kernel: str = "auto",
    alpha: float | None = None,
    n_jobs: int | None = None,
) -> Tuning:
    """``targets`` has columns. ``norm`` is "auto", "diagonal", "full", or None to stay Euclidean.

    A kernel or an alpha that is given is held. For a kernel that is no covariance, the result is
    that of one which is. The time is bounded, but for a few passes over the rows.
    """
    refuse_oversized_norm(norm, points.shape[1])
    return tune_on(Sample.of(points, targets, weights, n_jobs), norm, kernel, alpha)


def tune_on(sample: Sample, norm: str | None, kernel: str, alpha: float | None) -> Tuning:
    """``tune``, for a caller that has more use for the sample."""
    units, n_targets = sample.units, sample.targets.shape[1]
    first_kernel = "matern32" if len(sample) > _MOST_ROWS_IN_ONE_BLOCK else "matern52"
    first_kernel = kernel if is_covariance(kernel, len(units)) else first_kernel
    if len(sample) < 3 or not units.any():
        alphas = np.full(n_targets, sample.weight_unit)
        return Tuning(None, first_kernel, float(units.max()) or 1.0, alphas, 1.0)
    # Where most queries will repeat a row, it matters most that the rows can be told apart.
    do_recur = np.count_nonzero(sample.recurrences) > len(sample) / 2
    norm = None if do_recur and norm == "auto" else norm
    noise = alpha and min(max(alpha / sample.weight_unit, LEAST_NOISE), MOST_NOISE)
    search = _Search(sample, LEAST_NOISE if noise == 0 else noise, np.random.default_rng(0))
    with blas_threads(1):  # On such small matrices, threads cost more than they save.
        form, process = search.best_form(norm, first_kernel)
        if kernel == "auto" and len(sample) >= _FEWEST_ROWS_TO_CHOOSE:
            process = search.best_kernel(process)
        process = search.climb(process, form, sample, "polish")
        unexplained = search.unexplained(process)
    if do_recur and (sharpness := abs(process.matrix).max()) < 1:
        process = replace(process, matrix=process.matrix / sharpness)
    varying, matrix = np.flatnonzero(units), None
    part = process.matrix * (units.max() / units[varying])
    length = np.linalg.norm(part) / len(part) ** 0.5
    if form != "euclidean":
        matrix = np.zeros((len(units), len(units)))
        matrix[varying[:, None] if form == "full" else varying, varying] = part / length
    alphas = process.noises * sample.weight_unit
    n_parameters = {"euclidean": 1, "diagonal": len(part), "full": len(part) * (len(part) + 1) / 2}
    optimism = 1 + min(2 * n_parameters[form] / (len(sample) * n_targets), 1.0)
    optimism += min(_WORTH_OF_CHOOSING / len(sample), 0.1)
    sigma = float(units.max() / length)
    return Tuning(matrix, process.kernel, sigma, alphas, unexplained, optimism)


def refuse_oversized_norm(norm: str | None, n_features: int) -> None:
    """A form that is forced has none of the limits of "auto"."""
    if norm in _SQUARES_HELD:
        refuse_oversized(
            8 * _SQUARES_HELD[norm] * n_features**2,
            f"norm={norm!r} on {n_features:,} features",
            "Use norm='auto', or fewer features.",
        )


def is_covariance(kernel: str, n_features: int) -> bool:
    """Whether it is positive definite, with a height that does not depend on the width."""
    radial = RADIAL_FUNCTIONS.get(kernel)
    return bool(radial and radial.is_positive_definite(n_features) and radial.sigma_power == 0)


@dataclass(frozen=True)
class _Search:
    sample: Sample
    given_noise: float | None
    rng: np.random.Generator

    def best_form(self, norm: str | None, kernel: str) -> tuple[str, Process]:
        """A richer form must do clearly better on rows from which it did not learn."""
        (n, d), units = self.sample.points.shape, self.sample.units[self.sample.units > 0]
        stretches = np.maximum((units / units.max()).astype(np.float32), 1e-30).astype(np.float64)
        is_open = norm == "auto" and n >= _FEWEST_ROWS_TO_CHOOSE and 1 < d <= _MOST_FEATURES
        n_held = round(_HELD_SHARE * n) if is_open else 0
        if is_open and n <= _MOST_ROWS_IN_ONE_BLOCK:  # Only the last climb is worth all the rows.
            n_held = max(n_held, n - _MOST_ROWS_TO_COMPARE)
        training, start = self.sample.on(slice(n_held, None)), self._scan(kernel, stretches)
        form, best = "euclidean", self.climb(start, "euclidean", training)
        if norm is None or (norm == "auto" and not is_open):
            return form, best
        # A column that is rarely off its usual value has huge standard scores when it is.
        extents = np.ptp(np.clip(self.sample.points, *fences(self.sample.points)), axis=0)
        modest = _MOST_EXTENT / np.maximum(extents, _MOST_EXTENT)
        if not np.allclose(np.log(modest / stretches), 0, atol=0.5):
            start = self._scan(kernel, modest)
        diagonal = self.climb(start, "diagonal", training)
        if sharper := self._with_missed_detail(diagonal):
            diagonal = self.climb(sharper, "diagonal", training)
        if not is_open or self._is_better(diagonal, best, n_held, d - 1):
            form, best = "diagonal", diagonal
        if norm == "full" or (is_open and d <= _MOST_FEATURES_TO_MIX and len(training) > d * d):
            full = self.climb(replace(diagonal, matrix=np.diag(diagonal.matrix)), "full", training)
            if not is_open or self._is_better(full, best, n_held, d * (d - 1) // 2):
                form, best = "full", full
        return form, best

    def best_kernel(self, process: Process) -> Process:
        """Walks towards smoother kernels, or else rougher ones, while the error falls.

        On few rows the held-out error is erratic, so the likelihood has an equal say. Ties go to
        the smoother kernel, which carries a trend farther.
        """
        is_small = len(self.sample) <= _MOST_ROWS_IN_ONE_BLOCK
        rows = self.sample.on(slice(_MOST_ROWS_TO_COMPARE if is_small else None))
        blocks = self._fixed_blocks(process, rows)
        size = sum(block.targets.size for block in blocks)

        def fitted(start: Process, kernel: str) -> tuple[float, Process]:
            moves = Moves(replace(start, kernel=kernel), "euclidean", self.given_noise is not None)
            deviance, found = climb_exactly(moves, blocks, 1)
            errors = np.sum([block.weights @ found.misses(block) ** 2 for block in blocks], axis=0)
            bonus = _WORTH_OF_SMOOTHNESS * KERNELS.index(kernel) / size
            return deviance + _log_sum(errors * len(errors) / size) / len(errors) - bonus, found

        (least, best), place = fitted(process, process.kernel), KERNELS.index(process.kernel)
        for kernels in KERNELS[place + 1 :], KERNELS[:place][::-1]:
            for kernel in kernels:
                score, found = fitted(best, kernel)
                if score >= least:
                    break
                least, best = score, found
            if best.kernel != process.kernel:
                break
        if is_small and self.given_noise is None and least > _NOISY_SCORE:
            # A plane under noise is a peak of its own, which few rows may not lead up to.
            matrix = process.matrix * _FLAT_SPREAD / np.linalg.norm(process.matrix)
            flat = Process(KERNELS[-1], matrix, np.full_like(process.noises, _FLAT_NOISE))
            score, found = fitted(flat, flat.kernel)
            best = found if score < least else best
        return process if best.kernel == process.kernel else best

    def climb(self, start: Process, form: str, rows: Sample, stage: str | None = None) -> Process:
        moves = Moves(start, form, self.given_noise is not None)
        exact_steps, block_steps = _STEPS[stage or form]
        if len(self.sample) > _MOST_ROWS_IN_ONE_BLOCK and block_steps:
            return climb_by_blocks(moves, rows, block_steps, self.rng)
        return climb_exactly(moves, self._fixed_blocks(start, rows), exact_steps)[1]

    def unexplained(self, process: Process) -> float:
        squares = [
            process.misses(self.sample.on(rows))[core_of(rows, len(self.sample))] ** 2
            for rows in self._blocks(process, self.sample, _FIXED_BLOCKS)
        ]
        return float(np.concatenate(squares).mean())

    def _fixed_blocks(self, process: Process, rows: Sample) -> list[Sample]:
        return [rows.on(block) for block in self._blocks(process, rows, _FIXED_BLOCKS)]

    def _blocks(self, process: Process, rows: Sample, count: int) -> list[Array]:
        size = BLOCK_ROWS if len(self.sample) > _MOST_ROWS_IN_ONE_BLOCK else len(rows)
        return draw_blocks(mapped(rows.points, process.matrix), count, size, self.rng)

    def _scan(self, kernel: str, stretches: Array) -> Process:
        """A start in the right valley, from widths between the rows' spread and their gaps."""
        points = self.sample.points * (stretches := stretches / np.linalg.norm(stretches))
        drawn = draw_blocks(points, _SCANNED_BLOCKS, _SCANNED_ROWS, self.rng)
        gaps = cdist(points[drawn[0]], points[drawn[0]])
        gap = np.median(gaps.min(axis=1, initial=1.0, where=gaps > 0))
        widths = np.geomspace(1.0, gap, min(round(-np.log(gap)) + 1, 12))
        noises = _SCANNED_NOISES if self.given_noise is None else np.array([self.given_noise])
        targets = self.sample.targets
        if len(noises) > 1 and ((targets == targets.min(0)) | (targets == targets.max(0))).all():
            noises = noises[noises > _SHARP_NOISE]  # A block within one class looks free of noise.
        trials = [Process(kernel, stretches / width, noises) for width in widths]
        deviances = np.array(
            [
                sum(len(rows) * trial.deviances(self.sample.on(rows), noises) for rows in drawn)
                for trial in trials
            ]
        )
        totals = deviances.min(axis=1).sum(axis=1)
        place = totals.argmin() if totals.min() < totals[0] - _FINDING else 0
        return replace(trials[place], noises=self._pooled(noises[deviances[place].argmin(axis=0)]))

    def _with_missed_detail(self, diagonal: Process) -> Process | None:
        """A better start, if the process is far too smooth along some feature."""
        lengths = detail_lengths(self.sample.points, self.sample.targets)
        stretches = diagonal.matrix.copy()
        if (resolutions := stretches * lengths).min() > _BLURRED:
            return None
        stretches[resolutions.argmin()] = 1 / lengths[resolutions.argmin()]
        # The detail had passed for noise.
        noises = diagonal.noises if self.given_noise else diagonal.noises.clip(0, _SHARP_NOISE)
        sharper = replace(diagonal, matrix=stretches, noises=noises)
        return sharper if self._is_better(sharper, diagonal, len(self.sample), 1) else None

    def _pooled(self, noises: Array) -> Array:
        """Like targets share a noise. None starts so high that the signal would have no slope."""
        if self.given_noise is not None:
            return noises
        classes = np.digitize(noises, _NOISE_CLASSES)
        means = np.exp(
            np.bincount(classes, np.log(noises))[classes] / np.bincount(classes)[classes]
        )
        return means * min(1, _MOST_STARTING_NOISE / means.min())

    def _is_better(self, challenger: Process, holder: Process, n_held: int, n_more: int) -> bool:
        """By the first rows, each left out in turn. The fewer they are, the clearer it must be.

        But where the other rows gain far more than ``n_more`` parameters could by chance, the first
        need only not object.
        """
        squares = np.zeros((2, len(self.sample), self.sample.targets.shape[1]))
        counts = np.zeros(len(self.sample))
        n_blocks = min(_SCORED_BLOCKS, 1 + 2 * len(self.sample) // BLOCK_ROWS)
        for rows in self._blocks(challenger, self.sample, n_blocks):
            block = self.sample.on(rows)
            squares[:, rows] += np.square([challenger.misses(block), holder.misses(block)])
            counts[rows] += 1
        scored = np.flatnonzero(counts)
        new, old = squares[:, scored] * (self.sample.weights[scored] / counts[scored])[:, None]
        is_held = scored < n_held
        evidence = _log_sum(old[~is_held].sum(axis=0)) - _log_sum(new[~is_held].sum(axis=0))
        is_evident = evidence * np.count_nonzero(~is_held) > 3 * n_more + _FINDING / 2
        gains = ((old - new) / np.maximum((old + new).sum(axis=0), 1e-300)).sum(axis=1)[is_held]
        standard_errors = -1.0 if is_evident else 14 / len(gains)
        return bool(gains.sum() > standard_errors * np.linalg.norm(gains - gains.mean()))


def _log_sum(errors: Array) -> float:
    """Each target counts by the share of its error that goes, however small that error is."""
    return float(np.log(np.maximum(errors, 1e-300)).sum())
