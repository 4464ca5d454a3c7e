"""An RBF network's error bars, worked out when first asked for, from a sample of its rows.

The shape of the bars is that of a Gaussian process which has seen each centre with the weight of
the rows nearest to it. Their size comes from the sample's held-out errors, and so includes what
the network misses for want of centres.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastnets.kernels.examples import Chunk
from fastnets.kernels.radial import RADIAL_FUNCTIONS
from fastnets.models.data.records import FLOAT, Record, require, require_table
from fastnets.models.data.scaling import Scaling
from fastnets.models.rbf.centers import nearest
from fastnets.models.rbf.layer import HiddenLayer
from fastnets.models.rbf.sampling import sample_rows
from fastnets.models.rbf.statistics import Products
from fastnets.models.rbf.tuning import Grouped, Spectrum
from fastnets.models.solvers.kernel_system import KernelSystem
from fastnets.models.solvers.posterior import Posterior
from fastnets.models.solvers.ridge_path import sharing_an_alpha
from fastnets.models.training.examples import Examples
from fastnets.models.tuning.bars import ErrorBars
from fastnets.models.tuning.few_rows import FewRows
from fastnets.models.tuning.sample import Sample
from fastnets.models.tuning.tuner import is_covariance, tune_on
from fastnets.runtime import Array

_MOST_ROWS, _FEWEST_ROWS, _MOST_NUMBERS = 4096, 512, 2**17


@dataclass(frozen=True)
class Witnesses(Record, stored_as="rbf_witnesses"):
    """Training rows of positive weight, in the user's units."""

    X: Array
    y: Array
    weights: Array
    n_rows: int
    """How many rows they stand for."""
    fit_intercept: bool

    def check(self) -> None:
        n, _ = require_table(self.X, "the rows for error bars", None, None, dtypes=FLOAT)
        require_table(self.y, "the rows for error bars", n, None)
        require_table(self.weights, "the rows for error bars", n)
        require(self.n_rows >= n and self.weights.min() > 0, "the rows for error bars")

    @classmethod
    def of(cls, examples: Examples, fit_intercept: bool, earlier: Self | None) -> Self:
        """The ``earlier`` ones make up the number, if the examples are too few."""
        (n, d), k = examples.X.shape, examples.y.table.shape[1]
        most = min(max(_MOST_NUMBERS // (d + k), _FEWEST_ROWS), _MOST_ROWS)
        some = examples.on(rows := sample_rows(n, examples.weights, most, examples.order.seed))
        weights = np.ones(len(rows)) if some.weights is None else some.weights
        X = np.array(some.X, np.result_type(examples.dtype, np.float32), order="C")
        tables = [X, np.array(some.y.take(slice(None)), np.float64), np.array(weights, np.float64)]
        n_rows = n if len(rows) == most else len(rows)
        if earlier:
            pairs = zip(tables, (earlier.X, earlier.y, earlier.weights), strict=True)
            tables, n_rows = (
                [np.concatenate(pair)[:most] for pair in pairs],
                n_rows + earlier.n_rows,
            )
        return cls(tables[0], tables[1], tables[2], n_rows, fit_intercept)


@dataclass(frozen=True)
class Network:
    """What the bars need to know of a fit."""

    layer: HiddenLayer
    points_of: Callable[[Array], Array]
    """From the user's rows to the layer's, in float64."""
    predict: Callable[[Array], Array]
    y_scaling: Scaling
    alphas: Array
    is_solved: bool
    """Whether its weights are those of a linear solve, with the penalty that suits its units."""


class NetworkBars:
    def __init__(self, witnesses: Witnesses, network: Network, n_jobs: int | None) -> None:
        layer, self._points_of = network.layer, network.points_of
        points, y = network.points_of(witnesses.X), network.y_scaling.apply(witnesses.y, np.float64)
        sample = Sample.of(points, y, witnesses.weights, n_jobs)
        kernel = layer.kernel if is_covariance(layer.kernel, points.shape[1]) else "auto"
        _, kernel, self._sigma, alphas, *_ = tune_on(sample, None, kernel, None)
        self._few, self._n_targets = None, len(alphas)
        sample = sample.with_strays(points, y, witnesses.weights, n_jobs)
        if len(layer) >= len(sample):
            self._few = FewRows.of(sample, kernel, points / self._sigma, witnesses.y)
        centers, scale_up = layer.centers.astype(np.float64), witnesses.n_rows / len(points)
        owners = nearest(centers, points, n_jobs)[1]
        seen = np.bincount(owners, witnesses.weights, len(layer))
        masses = scale_up * np.maximum(seen, sample.weight_unit / sample.redundancy / 2)[:, None]
        radial, terms = RADIAL_FUNCTIONS[kernel], np.ones_like(masses)
        self._posteriors = []
        for alpha, columns in sharing_an_alpha(alphas):
            noise = alpha / masses[:, 0]
            system = KernelSystem(radial, centers, self._sigma, noise, terms, 1.0, True, n_jobs)
            self._posteriors.append((columns, Posterior(system)))
        rows, weights, residuals, slack = _residuals(witnesses, network, points, y, n_jobs)
        variances, shares = self._variances(points[rows]), weights / masses[owners[rows], 0]
        for columns, posterior in self._posteriors:  # A row alone at a centre takes it away too.
            without = np.minimum(shares, 1) * posterior.left_out_variances()[owners[rows]]
            variances[:, columns] = np.maximum(variances[:, columns], without[:, None])
        variances += alphas / weights[:, None]
        scores = residuals / slack / np.sqrt(variances) * network.y_scaling.scale
        predictions = network.y_scaling.undo(y[rows] - residuals / slack)
        noises = alphas / sample.redundancy
        self._bars = ErrorBars.of(witnesses.X[rows], predictions, scores, 1 - slack, noises)
        self.numbers_per_query = self._few.numbers_per_query if self._few else len(layer)

    def deviations(self, X: Array, values: Array, adds_noise: bool) -> Array:
        points = self._points_of(X)
        if self._few:
            return self._few.deviations(points / self._sigma, values, adds_noise)
        return self._bars.deviations(X, values, self._variances(points), adds_noise)

    def reaches(self, confidence: float, adds_noise: bool) -> Array:
        return (self._few or self._bars).reaches(confidence, adds_noise)

    def _variances(self, points: Array) -> Array:
        variances = np.empty((len(points), self._n_targets))
        for columns, posterior in self._posteriors:
            variances[:, columns] = posterior.variances(points)[:, None]
        return variances


def _residuals(
    witnesses: Witnesses, network: Network, points: Array, y: Array, n_jobs: int | None
) -> tuple[Array, Array, Array, Array]:
    """For each group of near copies: a row, and the weight, the residuals and 1 − leverage."""
    layer, share, unit = network.layer, len(points) / witnesses.n_rows, witnesses.weights.mean()
    chunk = Chunk(points.astype(layer.centers.dtype), y, witnesses.weights / unit, 0, len(y))
    grouped = Grouped.of(chunk, len(y), n_jobs)
    penalty = layer.penalty(n_jobs) if network.is_solved else np.eye(len(layer))
    spectrum = Spectrum(
        layer, Products.of(layer, [chunk], n_jobs), penalty, witnesses.fit_intercept
    )
    residuals, slack = spectrum.residuals(grouped, network.alphas * share / unit)
    rows = grouped.places[grouped.copies.firsts]
    if share < 1 or not network.is_solved:  # Then the sample's own solution is another network.
        values = network.predict(witnesses.X[rows]).reshape(len(rows), -1)
        residuals = y[rows] - network.y_scaling.apply(values, np.float64)
        slack = np.maximum(1 - share * (1 - slack), 0.1)
    slack += (1 - slack) * grouped.recurrences[:, None]
    return rows, grouped.weights * unit, residuals, np.clip(slack, 1e-15, 1)
