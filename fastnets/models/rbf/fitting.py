"""How RBF networks are fitted: by a linear solve, on the shared training loop, or by both."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metaestimators import available_if
from tqdm.auto import tqdm

from fastnets.kernels.examples import Chunk
from fastnets.kernels.optimizer import PARAMETERS
from fastnets.kernels.rbf import training as kernels
from fastnets.kernels.rbf.network import positions, steps_per_row
from fastnets.models.data.arrays import BLOCK_BYTES, as_weights
from fastnets.models.data.inputs import check_choice, check_real
from fastnets.models.data.scaling import Moments, Scaling
from fastnets.models.estimator.state import all_or_nothing
from fastnets.models.rbf.base import HasHiddenLayer
from fastnets.models.rbf.layer import HiddenLayer
from fastnets.models.rbf.rates import Sizes, check_rates
from fastnets.models.rbf.sampling import sample_of, sample_size
from fastnets.models.rbf.solvers import LinearProblem, OutputWeights
from fastnets.models.rbf.statistics import block_rows
from fastnets.models.rbf.tuning import local_sigma, tuned_sigma
from fastnets.models.solvers.ridge_path import check_alpha
from fastnets.models.training.descent import Descent
from fastnets.models.training.examples import Examples
from fastnets.models.training.iterative import Callback, Iterative
from fastnets.models.training.progress import Progress
from fastnets.models.training.schedule import value_at
from fastnets.models.training.trainer import Learner, Trainer
from fastnets.runtime import Array
from fastnets.runtime.resources import refuse_oversized

_LINEAR, _GRADIENT = ("direct", "svd", "cg"), ("sgd", "adam")
_MOST_DIRECT_CENTERS, _SQUARE_MATRICES_HELD = 3000, 8
_FEW_ROWS = 2048


def can_step(model: "RBFNetworkFitting") -> bool:
    return model.solver in ("auto", *_GRADIENT)


def _chunks(examples: Examples, layer: HiddenLayer, verbose: bool) -> Iterator[Chunk]:
    with tqdm(total=len(examples), unit="row", disable=not verbose) as bar:
        for chunk in examples.chunks(block_rows(layer)):
            yield chunk
            bar.update(len(chunk.X))


def _statistics(problem: LinearProblem, examples: Examples, verbose: bool) -> Any:
    """On a cluster, each task gets only what it needs of the problem."""
    none = np.empty(0)
    light = replace(problem, sample=Chunk(none, none, none, 0, 0), validation=None, n_jobs=1)
    verbose = verbose and type(examples) is Examples  # Not a bar for each task.

    def of(part: Examples) -> Any:
        return replace(light, n_jobs=part.n_jobs).statistics(_chunks(part, light.layer, verbose))

    return examples.reduce(of, lambda first, second: light.merge([first, second]))


class RBFNetworkFitting(HasHiddenLayer, Iterative):
    fit_intercept: bool

    _KEEPS_X_UNITS = True  # A round unit cannot stretch along one feature.

    _output_: Array
    _sizes_: Sizes

    @all_or_nothing
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
        callback: Callback | None = None,
    ) -> Self:
        """Fits the network.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            May be a memory map of any numeric dtype.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array-like of shape (n_samples,), optional
        X_val, y_val : array-like, optional
            Rows for ``validation_curve_``, early stopping and ``alpha="validation"``.
        callback : callable, optional
            Gets the model after each epoch, or after a linear solve. A true result ends training.

        Returns
        -------
        self
        """
        examples = self._start(X, y, sample_weight, partial=False)
        validation = self._read_validation(examples, X_val, y_val)
        if self.solver_ in _LINEAR:
            self._solve(examples, validation)
            if callback is not None:
                callback(self)
            return self
        self._train(examples, validation, callback)
        if self.solver_ == "hybrid":
            self._publish(
                self._with_best_output_weights(self._progress_.chosen, examples, validation)
            )
        return self

    @available_if(can_step)
    @all_or_nothing
    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """One epoch over these rows, by Adam unless ``solver="sgd"``.

        The first call places the centres, unless ``fit`` has. The arguments are those of ``fit``.
        """
        return self._train(self._start(X, y, sample_weight, partial=True), partial=True)

    def _start(self, X: Any, y: Any, sample_weight: ArrayLike | None, partial: bool) -> Examples:
        self._check_layer_parameters()
        check_choice(self.solver, "solver", ("auto", *_LINEAR, *_GRADIENT, "hybrid"))
        check_choice(self.fit_intercept, "fit_intercept", (True, False))
        examples = self._read(X, y, sample_weight, partial)
        count = self.n_centers if isinstance(self.centers, str) else len(self.centers)
        structure = {"kernel": self.kernel, "covariance": self.covariance, "n_centers": count}
        if structure != (before := self.__dict__.setdefault("_structure_", structure)):
            raise ValueError(f"Cannot go on from a network with {before}; fit a clone instead.")
        self.solver_ = self._automatic_solver(partial) if self.solver == "auto" else self.solver
        return examples

    def _automatic_solver(self, partial: bool) -> str:
        if self.covariance != "spherical" and not partial:
            return "hybrid"
        asks_for_steps = self.batch_size != "auto" or not self._rate_is_automatic()
        return "adam" if partial or asks_for_steps or self.n_shards != 1 else "direct"

    def _y_scaling(self, moments: Moments) -> Scaling:
        if not self.standardize:
            return Scaling.identity(len(moments.mean))
        return Scaling.standard(moments, centered=self.fit_intercept)

    def _alpha(self) -> Any:
        if not isinstance(self.alpha, str):
            return self.alpha if self.solver_ in _GRADIENT else check_real(self.alpha, "alpha")
        if self.alpha == "auto":
            return 0.0 if self.solver_ in ("svd", *_GRADIENT) else "loo"
        if self.solver_ in _GRADIENT:
            raise ValueError(
                f"alpha={self.alpha!r} needs a linear solve, but solver is {self.solver_!r}. "
                "Give a number, or use solver='hybrid'."
            )
        return check_alpha(self.alpha)

    def _layer_and_sample(self, examples: Examples) -> tuple[HiddenLayer, Chunk]:
        if "_layer_" in vars(self):
            return self._layer_, sample_of(examples, sample_size(len(self._layer_)))
        n, is_linear = len(examples.X), self.solver_ in _LINEAR
        if is_linear and self._alpha() != 0:
            automatic = min(math.ceil(16 * n**0.5), 1000)
        else:
            automatic = min(math.ceil(2 * n**0.5), 1000 if is_linear else 256)
        count = self._count_centers(n, automatic)
        if self.solver_ not in _GRADIENT:
            refuse_oversized(
                8 * _SQUARE_MATRICES_HELD * count**2,
                f"A linear solve for {count:,} centres",
                "Use fewer centres, or solver='adam'.",
            )
        needs_many = is_linear or isinstance(self.centers, str)
        sample = sample_of(examples, sample_size(count) if needs_many else _FEW_ROWS)
        layer = self._place(count, sample, examples.x_scaling, self._seed_, is_linear)
        sigma = self._given_sigma(layer)
        if sigma is None and is_linear:
            alpha = self._problem(layer, sample, examples, None).alpha
            sigma = tuned_sigma(layer, sample, alpha, self.fit_intercept, self.n_jobs)
        return layer.widened(sigma or local_sigma(layer, sample.X, self.n_jobs)), sample

    # Linear solves

    def _problem(
        self, layer: HiddenLayer, sample: Chunk, examples: Examples, validation: Examples | None
    ) -> LinearProblem:
        """The examples' weights have mean 1, so alpha shrinks with them."""
        alpha = self._alpha()
        held = validation.sample(sample_size(0)) if validation and alpha == "validation" else None
        return LinearProblem(
            layer,
            alpha if isinstance(alpha, str) else alpha / examples.mean_weight,
            self.fit_intercept,
            sample,
            self.n_jobs,
            held,
            check_real(self.validation_fraction, "validation_fraction", "(0, 1)"),
            uses_svd=self.solver_ == "svd",
            is_ridge=self.solver_ == "hybrid",
        )

    def _solve(self, examples: Examples, validation: Examples | None) -> None:
        layer, sample = self._layer_and_sample(examples)
        problem = self._problem(layer, sample, examples, validation)
        (m, d), n = layer.centers.shape, len(examples)
        # Some thirty passes against the one that forms GᵀG. Each feature and target adds to a pass.
        cg_pays = m > _MOST_DIRECT_CENTERS + 100 * (d + examples.y.table.shape[1]) and n > 20 * m
        if self.solver == "auto" and cg_pays:
            self.solver_ = "cg"
        if self.solver_ == "cg":
            in_float64 = replace(examples, dtype=np.dtype(np.float64))
            rows = BLOCK_BYTES // (8 * d) + 1
            solution = problem.solve_by_cg(lambda: in_float64.chunks(rows), n, self.verbose)
        else:
            solution = problem.solve(_statistics(problem, examples, self.verbose))
        self._keep_solution(layer, solution, examples)
        if validation is not None:
            trainer = Trainer(self._learner(examples, 2), examples)
            self.validation_curve_ = [trainer.loss(self._progress_.last, validation)]

    def _keep_solution(
        self, layer: HiddenLayer, solution: OutputWeights, examples: Examples
    ) -> None:
        """Also as the point from which ``partial_fit`` or a warm start would go on."""
        self._layer_ = layer
        self.__dict__.pop("_sizes_", None)
        parameters = as_weights(layer.flat(solution.output), examples.dtype)
        self._keep(Progress.start(parameters, self.solver_))
        self._publish_network(layer, solution.output)
        self._keep_alpha(solution, examples)
        self.n_iter_ = solution.n_steps

    def _keep_alpha(self, solution: OutputWeights, examples: Examples) -> None:
        is_chosen = len(solution.alphas) > 0
        self.alpha_ = solution.alpha * examples.mean_weight if is_chosen else self._alpha()
        self.alphas_, self.alpha_errors_ = solution.alphas * examples.mean_weight, solution.errors

    def _with_best_output_weights(
        self, parameters: Array, examples: Examples, validation: Examples | None
    ) -> Array:
        """The parameters with the best output weights for their hidden layer."""
        layer, _ = self._layer_.unflat(parameters)
        problem = self._problem(layer, examples.sample(_FEW_ROWS), examples, validation)
        solution = problem.solve(_statistics(problem, examples, verbose=False))
        self._keep_alpha(solution, examples)
        return as_weights(layer.flat(solution.output), examples.dtype)

    # The training loop's hooks

    def _initial_parameters(self, examples: Examples) -> Array:
        layer, _ = self._layer_and_sample(examples)
        output = np.zeros((len(layer) + 1, examples.y.table.shape[1]))
        self._publish_network(layer, output)
        return layer.flat(output)

    def _before_epoch(self, descent: Descent) -> None:
        if self.solver_ == "hybrid":
            state, examples = descent.progress.state.copy(), descent.trainer.examples
            state[PARAMETERS] = self._with_best_output_weights(
                state[PARAMETERS], examples, descent.validation
            )
            descent.progress = replace(descent.progress, state=state)
            descent.trainer.restore(state, descent.progress.steps)

    def _alpha_at(self, epoch: int) -> float:
        if self.solver_ != "hybrid":
            self.alpha_ = value_at(self._alpha(), epoch, "alpha")
        return vars(self).get("alpha_", 0.0)  # A hybrid has none before its first solve.

    def _learner(self, examples: Examples, batch_size: int) -> Learner:
        dtype, layer = examples.dtype, self._layer_
        network = layer.packed(dtype, self._output_).network
        weights, centers, shapes = self._rates(examples, batch_size)
        rates = kernels.Rates(weights, centers, shapes, weights * self.fit_intercept)
        layout, places = network.layout, positions(network.layout, dtype)
        is_per_sample = batch_size == 1 and layer.covariance == "spherical"
        return Learner(
            kernels.Trainable(network, rates, kernels.panels_per_group(layout)),
            kernels.train_batches,
            kernels.train_samples if is_per_sample else None,
            places,
            layout.size,
            kernels.scratch_size(layout, dtype),
            steps_per_row(layout),
            places < layout.centers_at,
        )

    def _rate(self, examples: Examples, batch_size: int) -> float:
        return 1.0  # The learner has the three rates.

    def _rates(self, examples: Examples, batch_size: int) -> tuple[float, ...]:
        """For the weights, the centres and the shapes."""
        if not self._rate_is_automatic():
            return check_rates(self.learning_rate_init)
        if "_sizes_" not in vars(self):
            self._sizes_ = Sizes.of(self._layer_, self._output_, examples.sample().X, self.n_jobs)
        if self.solver_ == "sgd":
            return self._sizes_.for_sgd(batch_size, self.momentum)
        return self._sizes_.for_adam(batch_size, self.solver_ == "hybrid")

    def _restated(self, parameters: Array, y_before: Scaling) -> Array:
        (layer, output), new = self._layer_.unflat(parameters), self._y_units_.scaling
        output = output * (y_before.scale / new.scale)
        output[-1] += (y_before.shift - new.shift) / new.scale
        return layer.flat(output)

    def _publish(self, parameters: Array) -> None:
        self._publish_network(*self._layer_.unflat(parameters))

    def _publish_network(self, layer: HiddenLayer, output: Array) -> None:
        self._publish_layer(layer, output, self._x_units_.scaling)
        scaling, shape = self._y_units_.scaling, vars(self).get("_target_shape_", (-1,))
        self.coef_ = (output[:-1] * scaling.scale).T.reshape(*shape, len(layer))
        self.intercept_ = scaling.undo(output[-1]).reshape(shape)[()]
