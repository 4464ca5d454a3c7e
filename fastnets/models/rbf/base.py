"""How the RBF estimators fit: by a linear solve, by gradient steps, or by both."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastnets.kernels.examples import Chunk
from fastnets.kernels.rbf.training import Rates
from fastnets.models.data.arrays import as_weights
from fastnets.models.data.inputs import check_choice, check_real, is_auto
from fastnets.models.data.scaling import Moments, Scaling
from fastnets.models.estimator.outputs import Outputs
from fastnets.models.estimator.state import all_or_nothing, learned
from fastnets.models.rbf.fitted import Penalty, RBFFit
from fastnets.models.rbf.layer import HiddenLayer
from fastnets.models.rbf.linear_solve import LinearSolve, cg_pays
from fastnets.models.rbf.recipe import LayerRecipe
from fastnets.models.rbf.sampling import FEW_ROWS, sample_of, sample_size
from fastnets.models.rbf.steps import RBFSteps, rbf_learner
from fastnets.models.rbf.tuning import local_sigma, tuned_sigma
from fastnets.models.solvers.ridge_path import check_alpha
from fastnets.models.training.examples import Examples
from fastnets.models.training.progress import Progress, TrainingState
from fastnets.models.training.reading import Reading, TrainingData, TrainingSet
from fastnets.models.training.schedule import Settings
from fastnets.models.training.trainable import Call, Callback, Trainable
from fastnets.models.training.trainer import Trainer
from fastnets.runtime import Array
from fastnets.runtime.resources import refuse_oversized

_LINEAR, _GRADIENT = ("direct", "svd", "cg"), ("sgd", "adam")
_SQUARE_MATRICES_HELD = 8


def can_step(model: "RBFNetwork") -> bool:
    return model.solver in ("auto", *_GRADIENT)


class RBFNetwork(Trainable):
    covariance: str
    fit_intercept: bool
    learning_rate_init: Any
    validation_fraction: float
    n_shards: int
    verbose: bool

    _fitted: RBFFit

    centers_ = learned("hidden.centers")
    sigmas_ = learned("hidden.sigmas")
    precisions_ = learned("hidden.precisions")
    n_centers_ = learned("hidden.n_centers")
    coef_ = learned()
    intercept_ = learned()
    alpha_ = learned("penalty.alpha")
    alphas_ = learned("penalty.alphas", optional=True)
    alpha_errors_ = learned("penalty.errors", optional=True)
    solver_ = learned()
    n_iter_ = learned()
    validation_curve_ = learned()

    def __init__(
        self,
        n_centers: int | str = "auto",
        *,
        centers: ArrayLike | str = "kmeans",
        kernel: str = "gaussian",
        sigma: float | str = "auto",
        covariance: str = "spherical",
        alpha: Any = "auto",
        fit_intercept: bool = True,
        solver: str = "auto",
        batch_size: int | str = "auto",
        learning_rate_init: Any = "auto",
        learning_rate: Any = "auto",
        momentum: float = 0.9,
        shuffle: bool = True,
        max_iter: int = 200,
        tol: float | None = 1e-3,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        warm_start: bool = False,
        n_shards: int = 1,
        standardize: bool | str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._remember(locals())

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
        return self._fit(Call(X, y, sample_weight, X_val, y_val, callback))

    def _outputs(self, data: TrainingData, known: Any, call: Call) -> Outputs:
        """``known`` is those of the fit from which training goes on, or None."""
        raise NotImplementedError

    def _y_scaling(self, moments: Moments) -> Scaling:
        return Scaling.identity(len(moments.mean))

    def _fit(self, call: Call) -> Self:
        recipe, solve = LayerRecipe.of(self), self._solve(call.is_partial)
        data, before = self._open(call)
        if before:
            recipe.refuse_other_than(before)
        outputs = self._outputs(data, before and before.outputs, call)
        x_scaling = (lambda _: before.hidden.scaling) if before else recipe.scaling
        rows = self._read(call, data, Reading(outputs, x_scaling, self._y_scaling), before)

        def fit_of(layer: HiddenLayer, weights: Array, state: TrainingState, **rest: Any) -> RBFFit:
            hidden = recipe.in_users_units(layer, state.x_units.scaling)
            return RBFFit(hidden, weights, outputs, state, asked_centers=recipe.asked, **rest)

        if solve.solver not in _LINEAR:
            return self._step(recipe, solve, rows, before, fit_of, call)
        examples = rows.examples
        if before:
            layer = before.hidden.layer
            sample = sample_of(examples, sample_size(len(layer)))
        else:
            layer, sample = _first_layer(recipe, solve, examples)
        if self.solver == "auto" and cg_pays(layer, examples):
            solve = replace(solve, solver="cg")
        found, penalty = solve(layer, sample, examples, rows.validation)
        parameters = as_weights(layer.flat(found.output), examples.dtype)
        self._fitted = fit_of(
            layer,
            found.output,
            replace(rows.state, progress=Progress.start(parameters, solve.solver)),
            solver=solve.solver,
            penalty=penalty,
            n_iter=found.n_steps,
            validation_losses=_validation_losses(layer, found.output, parameters, rows),
        )
        if call.callback is not None:
            call.callback(self)
        return self

    def _step(
        self,
        recipe: LayerRecipe,
        solve: LinearSolve,
        rows: TrainingSet,
        before: RBFFit | None,
        fit_of: Any,
        call: Call,
    ) -> Self:
        hybrid = replace(solve, verbose=False) if solve.solver == "hybrid" else None
        if before:
            start = before.hidden.layer, before.weights
            steps = RBFSteps(*start, self.fit_intercept, hybrid, before.penalty, before.sizes)
        else:
            layer, _ = _first_layer(recipe, solve, rows.examples)
            zeros = np.zeros((len(layer) + 1, rows.examples.y.table.shape[1]))
            steps = RBFSteps(layer, zeros, self.fit_intercept, hybrid, Penalty(), None)

        def stepped(state: TrainingState, parameters: Array | None = None) -> RBFFit:
            progress = state.progress
            return fit_of(
                *steps.layer.unflat(progress.chosen if parameters is None else parameters),
                state,
                solver=solve.solver,
                penalty=steps.penalty,
                n_iter=len(progress.losses),
                validation_losses=progress.validation_losses,
                sizes=steps.sizes,
            )

        alpha = steps.penalty.alpha if hybrid else solve.alpha
        settings = Settings.of(vars(self), alpha=alpha, is_one_pass=call.is_partial)
        self._train(steps, rows, settings, stepped, call.callback)
        if hybrid:
            state = self._fitted.training
            parameters = steps.solved(state.progress.chosen, rows.examples, rows.validation)
            self._fitted = stepped(state, parameters)
        return self

    def _solve(self, is_partial: bool) -> LinearSolve:
        """The solver and the penalty that "auto" stands for."""
        check_choice(self.solver, "solver", ("auto", *_LINEAR, *_GRADIENT, "hybrid"))
        check_choice(self.fit_intercept, "fit_intercept", (True, False))
        solver, alpha = self.solver, self.alpha
        if solver == "auto" and self.covariance != "spherical" and not is_partial:
            solver = "hybrid"
        elif solver == "auto":
            is_left_open = is_auto(self.batch_size) and is_auto(self.learning_rate_init)
            solver = "direct" if is_left_open and self.n_shards == 1 and not is_partial else "adam"
        if is_auto(alpha):
            alpha = 0.0 if solver in ("svd", *_GRADIENT) else "loo"
        elif solver not in _GRADIENT:
            alpha = check_alpha(alpha)
        elif isinstance(alpha, str):
            raise ValueError(
                f"alpha={alpha!r} needs a linear solve, but solver is {solver!r}. "
                "Give a number, or use solver='hybrid'."
            )
        fraction = check_real(self.validation_fraction, "validation_fraction", "(0, 1)")
        return LinearSolve(solver, alpha, self.fit_intercept, fraction, self.verbose)


def _first_layer(
    recipe: LayerRecipe, solve: LinearSolve, examples: Examples
) -> tuple[HiddenLayer, Chunk]:
    """With the sample of the rows on which it was placed."""
    (n, d), is_linear = examples.X.shape, solve.solver in _LINEAR
    if is_linear and solve.alpha != 0:
        automatic = min(math.ceil(16 * n**0.5), 1000)
    else:
        automatic = min(math.ceil(2 * n**0.5), 1000 if is_linear else 256)
    count = recipe.count(n, d, automatic)
    if solve.solver not in _GRADIENT:
        refuse_oversized(
            8 * _SQUARE_MATRICES_HELD * count**2,
            f"A linear solve for {count:,} centres",
            "Use fewer centres, or solver='adam'.",
        )
    needs_many = is_linear or isinstance(recipe.centers, str)
    sample = sample_of(examples, sample_size(count) if needs_many else FEW_ROWS)
    layer = recipe.place(count, sample, examples, fits_shapes=is_linear)
    sigma = recipe.given_sigma(layer)
    if sigma is None and is_linear:
        alpha = solve.alpha_for(examples)
        sigma = tuned_sigma(layer, sample, alpha, solve.fit_intercept, examples.n_jobs)
    return layer.widened(sigma or local_sigma(layer, sample.X, examples.n_jobs)), sample


def _validation_losses(
    layer: HiddenLayer, weights: Array, parameters: Array, rows: TrainingSet
) -> tuple[float, ...]:
    if rows.validation is None:
        return ()
    learner = rbf_learner(layer, weights, Rates(0.0, 0.0, 0.0, 0.0), rows.examples.dtype, False)
    return (Trainer(learner, rows.examples).loss(parameters, rows.validation),)
