"""How the RBF estimators fit: by a linear solve, by gradient steps, or by both."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastnets.kernels.rbf.training import Rates
from fastnets.models.data.arrays import as_weights
from fastnets.models.data.inputs import check_choice, check_real, is_auto
from fastnets.models.data.scaling import Moments, Scaling
from fastnets.models.estimator.outputs import Outputs, Values
from fastnets.models.estimator.state import all_or_nothing, learned
from fastnets.models.rbf.design import Design, automatic_count, through
from fastnets.models.rbf.fitted import LINEAR_SOLVERS, Penalty, RBFFit
from fastnets.models.rbf.growth import refuse_oversized_solve, solve_and_grow
from fastnets.models.rbf.layer import HiddenLayer
from fastnets.models.rbf.linear_solve import LinearSolve, cg_pays
from fastnets.models.rbf.recipe import LayerRecipe
from fastnets.models.rbf.sampling import sample_of, sample_size
from fastnets.models.rbf.steps import RBFSteps, rbf_learner
from fastnets.models.rbf.witnesses import Witnesses
from fastnets.models.solvers.ridge_path import check_alpha
from fastnets.models.training.examples import Examples
from fastnets.models.training.progress import Progress, TrainingState
from fastnets.models.training.reading import Reading, TrainingData, TrainingSet
from fastnets.models.training.schedule import Settings
from fastnets.models.training.trainable import Call, Callback, Trainable
from fastnets.models.training.trainer import Trainer
from fastnets.runtime import Array

_GRADIENT = "sgd", "adam"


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
    norm_ = learned("hidden.norm")
    kernel_ = learned("hidden.layer.kernel")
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
        kernel: str = "auto",
        sigma: float | str = "auto",
        norm: ArrayLike | str | None = "auto",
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

    def _loss(self, outputs: Outputs) -> str:
        return "squared_error"

    def _y_scaling(self, moments: Moments) -> Scaling:
        return Scaling.identity(len(moments.mean))

    def _fit(self, call: Call) -> Self:
        recipe, solve = LayerRecipe.of(self), self._solve(call.is_partial)
        data, before = self._open(call)
        if before:
            recipe.refuse_other_than(before)
        outputs = self._outputs(data, before and before.outputs, call)
        x_scaling = (lambda _: before.hidden.scaling) if before else recipe.scaling
        reading = Reading(outputs, x_scaling, self._y_scaling, vars(self).get("class_weight"))
        solve = replace(solve, loss=self._loss(outputs))
        rows = self._read(call, data, reading, before)

        solves, is_regression = solve.solver in LINEAR_SOLVERS, isinstance(outputs, Values)
        if before:
            design = Design(recipe, before.hidden.matrix)
        else:
            count = _count_centers(recipe, solve, rows.examples)
            has_classes = not is_regression
            design = Design.of(recipe, rows.examples, not call.is_partial, solves, has_classes)
        held = rows.validation and through(rows.validation, design.matrix)
        rows = replace(rows, examples=through(rows.examples, design.matrix), validation=held)
        examples, witnesses = rows.examples, None
        if is_regression:
            earlier = before.witnesses if before and call.is_partial else None
            witnesses = Witnesses.of(examples, bool(self.fit_intercept), earlier)

        def fit_of(layer: HiddenLayer, weights: Array, state: TrainingState, **rest: Any) -> RBFFit:
            hidden = recipe.in_users_units(layer, state.x_units.scaling, design.matrix)
            rest |= {"asked_centers": recipe.asked, "witnesses": witnesses, "loss": solve.loss}
            return RBFFit(hidden, weights, outputs, state, **rest)

        if before:
            layer = before.hidden.layer
            sample = sample_of(examples, sample_size(len(layer))) if solves else None
        else:
            layer, sample = design.layer(count, examples, solve if solves else None, solves)
        if sample is None or not solves:
            return self._step(layer, solve, rows, before, fit_of, call)
        if self.solver == "auto" and cg_pays(layer, examples):
            solve = replace(solve, solver="cg")
        solve = replace(solve, serves_each=is_regression)
        layer, sample, squares = solve_and_grow(design, solve, layer, sample, rows)
        found, penalty = solve.for_loss(layer, sample, examples, rows.validation, squares)
        parameters = as_weights(layer.flat(found.output), examples.dtype)
        self._fitted = fit_of(
            layer,
            found.output,
            replace(rows.state, progress=Progress.start(parameters, solve.solver)),
            solver=solve.solver,
            penalty=penalty,
            n_iter=found.n_steps,
            validation_losses=_validation_losses(layer, found.output, solve.loss, rows),
        )
        if call.callback is not None:
            call.callback(self)
        return self

    def _step(
        self,
        layer: HiddenLayer,
        solve: LinearSolve,
        rows: TrainingSet,
        before: RBFFit | None,
        fit_of: Any,
        call: Call,
    ) -> Self:
        hybrid = replace(solve, verbose=False) if solve.solver == "hybrid" else None
        if before:
            penalty = replace(before.penalty, alpha=float(np.min(before.penalty.alpha)))
            steps = RBFSteps(
                layer, before.weights, self.fit_intercept, solve.loss, hybrid, penalty, before.sizes
            )
        else:
            zeros = np.zeros((len(layer) + 1, rows.examples.y.table.shape[1]))
            steps = RBFSteps(layer, zeros, self.fit_intercept, solve.loss, hybrid, Penalty(), None)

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
        if solve.loss != "squared_error":  # Cross-entropy grows with an error, not with its square.
            settings = replace(settings, overshoot=settings.overshoot**0.5)
        self._train(steps, rows, settings, stepped, call.callback)
        if hybrid:
            state = self._fitted.training
            parameters = steps.solved(state.progress.chosen, rows.examples, rows.validation)
            self._fitted = stepped(state, parameters)
        return self

    def _solve(self, is_partial: bool) -> LinearSolve:
        """The solver and the penalty that "auto" stands for."""
        check_choice(self.solver, "solver", ("auto", *LINEAR_SOLVERS, *_GRADIENT, "hybrid"))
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


def _count_centers(recipe: LayerRecipe, solve: LinearSolve, examples: Examples) -> int:
    n, d = examples.X.shape
    count = recipe.count(n, d, automatic_count(n, solve.solver in LINEAR_SOLVERS, solve.alpha != 0))
    if solve.solver not in _GRADIENT:
        refuse_oversized_solve(count)
    return count


def _validation_losses(
    layer: HiddenLayer, weights: Array, loss: str, rows: TrainingSet
) -> tuple[float, ...]:
    if rows.validation is None:
        return ()
    learner = rbf_learner(
        layer, weights, Rates(0.0, 0.0, 0.0, 0.0), loss, rows.examples.dtype, False
    )
    return (Trainer(learner, rows.examples).loss(layer.flat(weights), rows.validation),)
