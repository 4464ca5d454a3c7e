"""The output weights of a fixed hidden layer with the least Σ v · cross-entropy + α wᵀPw / 2.

L-BFGS takes few steps here, because it works in the coordinates in which least squares is round.
"""

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import minimize

from fastnets.kernels.examples import Chunk
from fastnets.kernels.rbf.losses import LOSSES
from fastnets.models.rbf.layer import HiddenLayer
from fastnets.models.rbf.solvers import LinearProblem, OutputWeights
from fastnets.models.rbf.statistics import Products, block_rows, steadied_cholesky
from fastnets.models.solvers.width_search import walk_downhill
from fastnets.models.training.chunks import cut
from fastnets.models.training.examples import Examples
from fastnets.runtime import Array
from fastnets.runtime.resources import blas_threads

Blocks = Iterable[tuple[Array, Chunk]]
"""Rows, with the units' values on them."""
Slopes = Callable[[Array], Array]
"""From the output weights to their flat gradient, followed by the loss."""

STEPS = 40
_STEPS_FOR_A_TRIAL, _TOLERANCE = 25, 1e-5
_LEAST_HELD_SHARE, _LEAST_GAIN = 0.2, 0.01
_MOST_KEPT_BYTES = 2**27


@dataclass(frozen=True)
class CrossEntropy:
    """Takes the layer, the penalty and the sample of a least-squares problem."""

    problem: LinearProblem
    loss: str

    def choose_alpha(self, guess: float) -> OutputWeights:
        """By the loss on held-out rows, from the alpha that least squares chose."""
        problem, tried = self.problem, dict[float, tuple[float, Array]]()
        guess, held = max(guess, self._least_guess), problem.validation
        if held is None and len(problem.sample.X) > 1:
            share = max(problem.validation_fraction, _LEAST_HELD_SHARE)
            held = replace(problem, validation_fraction=share).held_out(len(problem.sample.X))
        if held is None:
            return OutputWeights(self.zeros, guess)
        blocks = [*_blocks(problem.layer, [held], problem.n_jobs)]
        doubted = [(values, self._doubted(rows)) for values, rows in blocks]
        on_held, score = (partial(_slopes, self.loss, each) for each in (blocks, doubted))

        def training(output: Array) -> Array:
            everything = self._on_sample(output)
            return everything if problem.validation else everything - on_held(output)

        # A trial from zeros would stop short, and so look less confident than its alpha makes it.
        first, _ = self._descend(training, self.zeros, guess, 1.0, _STEPS_FOR_A_TRIAL)

        def error(root: float) -> float:
            start = min(tried.values(), key=lambda trial: trial[0])[1] if tried else first
            output, _ = self._descend(training, start, guess * root**2, 1.0, _STEPS_FOR_A_TRIAL)
            tried[guess * root**2] = score(output)[-1] / held.weights.sum(), output
            return tried[guess * root**2][0]

        alpha = guess * walk_downhill(error, 1.0, (-1.5, 1.5), _LEAST_GAIN) ** 2
        alphas = np.array(sorted(tried))
        return OutputWeights(
            tried[alpha][1], alpha, 1, alphas, np.array([tried[a][0] for a in alphas])
        )

    def solve(self, examples: Examples, start: OutputWeights, n_steps: int) -> OutputWeights:
        """On all the examples, wherever they lie."""
        layer, n_sampled = self.problem.layer, len(self.problem.sample.X)

        def on_all(output: Array) -> Array:
            return examples.reduce(partial(_streamed, self.loss, layer, output), operator.add)

        slopes = self._on_sample if n_sampled >= len(examples) else on_all
        scale = max(len(examples) / n_sampled, 1)
        output, n_steps = self._descend(slopes, start.output, start.alpha, scale, n_steps)
        return replace(start, output=output, n_steps=n_steps)

    @property
    def zeros(self) -> Array:
        return np.zeros((len(self.problem.layer) + 1, self.problem.sample.y.shape[1]))

    @property
    def _least_guess(self) -> float:
        """Least squares wants no penalty on classes that it can part, which frees the logits.

        So far down the loss is too flat to lead a search back. For wide Gaussians this is 1 / n.
        """
        m, gram = len(self.problem.layer), self._products.gram
        unit = np.trace(gram[:m, :m]) / np.trace(self.problem.penalty) / gram[m, m]
        return float(unit / len(self.problem.sample.X))

    def _doubted(self, rows: Chunk) -> Chunk:
        """Each label is wrong with a chance of 1 / (n + 2), by Laplace's rule of succession.

        Otherwise held-out rows that are all right would reward confidence without end.
        """
        n_others = max(rows.y.shape[1] - 1, 1) if self.loss == "softmax" else 1
        doubt = 1 / (len(self.problem.sample.X) + 2)
        return rows._replace(y=rows.y + doubt * ((1 - rows.y) / n_others - rows.y))

    def _descend(
        self, slopes: Slopes, start: Array, alpha: float, scale: float, n_steps: int
    ) -> tuple[Array, int]:
        """``slopes`` sums over ``scale`` times as many rows as the sample has."""
        problem, products = self.problem, self._products
        m, size = len(problem.layer), len(problem.layer) + problem.fit_intercept
        # The loss curves by p (1 − p), which falls with it as the network grows sure.
        mean_loss = self._on_sample(start)[-1] / products.gram[m, m] / start.shape[1]
        curvature = scale * min(max(mean_loss, 1e-4), 0.25)
        system = curvature * products.gram[:size, :size]
        system[:m, :m] += alpha * problem.penalty

        def placed(vector: Array) -> Array:
            output, move = start.copy(), vector.reshape(size, -1)
            output[:size] += solve_triangular(factor, move, "T", True, check_finite=False)
            return output

        def objective(vector: Array) -> tuple[float, Array]:
            found = slopes(output := placed(vector))
            gradient = found[:-1].reshape(output.shape)
            pull = alpha * (problem.penalty @ output[:m]) + noise * output[:m]
            gradient[:m] += pull
            whitened = solve_triangular(factor, gradient[:size], lower=True, check_finite=False)
            return found[-1] + np.vdot(pull, output[:m]) / 2, whitened.ravel()

        with blas_threads(1):  # Its threads would spin against ours.
            factor, noise = steadied_cholesky(system, curvature * products.noise(m))
            options = {"maxiter": n_steps, "ftol": _TOLERANCE, "gtol": 0}
            origin = np.zeros(size * start.shape[1])
            result = minimize(objective, origin, method="L-BFGS-B", jac=True, options=options)
            return placed(result.x), max(result.nit, 1)

    @cached_property
    def _products(self) -> Products:
        return Products.of(self.problem.layer, [self.problem.sample], self.problem.n_jobs)

    @cached_property
    def _on_sample(self) -> Slopes:
        """Keeps the units' values if they are few enough."""
        layer, sample, n_jobs = self.problem.layer, self.problem.sample, self.problem.n_jobs
        if sample.weights.nbytes * len(layer) > _MOST_KEPT_BYTES:
            return lambda output: _slopes(self.loss, _blocks(layer, [sample], n_jobs), output)
        return partial(_slopes, self.loss, [*_blocks(layer, [sample], n_jobs)])


def _blocks(layer: HiddenLayer, chunks: Iterable[Chunk], n_jobs: int | None) -> Iterator:
    network = None
    for part in (part for chunk in chunks for part in cut(chunk, block_rows(layer))):
        network = network or layer.packed(part.X.dtype)
        yield network.design(part.X, n_jobs), part


def _streamed(loss: str, layer: HiddenLayer, output: Array, examples: Examples) -> Array:
    chunks = examples.chunks(block_rows(layer))
    return _slopes(loss, _blocks(layer, chunks, examples.n_jobs), output)


def _slopes(loss: str, blocks: Blocks, output: Array) -> Array:
    gradient, total = np.zeros_like(output), 0.0
    for values, rows in blocks:
        narrow = output.astype(values.dtype)
        errors = values @ narrow[:-1] + narrow[-1]
        total += LOSSES[loss](errors.ravel(), rows.y, rows.weights, 1.0)
        gradient[:-1] += values.T @ errors
        gradient[-1] += errors.sum(axis=0)
    return np.append(gradient, total)
