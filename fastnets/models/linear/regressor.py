"""Linear regression, solved exactly or learned by the delta rule."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metaestimators import available_if

from fastnets.kernels.delta_rule import train_delta_rule
from fastnets.kernels.mlp.layout import Objective
from fastnets.models.data.arrays import as_weights
from fastnets.models.data.inputs import check_choice, check_real
from fastnets.models.data.scaling import Moments, Scaling
from fastnets.models.estimator.base import Regressor
from fastnets.models.estimator.state import all_or_nothing
from fastnets.models.linear.exact import LeastSquares
from fastnets.models.mlp.architecture import Architecture, flatten
from fastnets.models.mlp.learner import learner_for
from fastnets.models.mlp.network import Network
from fastnets.models.training.examples import Examples
from fastnets.models.training.iterative import Callback, Iterative
from fastnets.models.training.progress import Progress
from fastnets.models.training.schedule import Schedule
from fastnets.models.training.trainer import Learner
from fastnets.runtime import Array


class LinearRegressor(Regressor, Iterative):
    """Least squares for one or many targets: minimises Σ (t − b − x·w)² + α‖w‖².

    The other parameters are ``MLPRegressor``'s. All but ``n_jobs`` are for "sgd" and "adam", and
    the defaults differ in ``momentum=0``, ``max_iter=1000`` and ``early_stopping=False``.

    Parameters
    ----------
    solver : {"exact", "sgd", "adam"}, default="exact"
        "exact" streams over the rows, and takes the shortest w if several fit equally well.
        "sgd" is the delta rule.
    alpha : float, default=0.0
        The same penalty for every solver. The iterative ones also take a schedule.
    fit_intercept : bool, default=True
    standardize : bool or "auto", default="auto"
        Measure w, and take steps, in standard deviations of the features. With False, ``alpha`` is
        that of scikit-learn's ``Ridge``.
    batch_size : int, "full" or "auto", default="auto"
        "auto" is 1 for "sgd".
    learning_rate_init : float or "auto", default="auto"
        "auto" takes a stable rate from the data.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or ndarray of shape (n_targets,)
        Both in the user's units, and read-only.
    """

    fit_intercept: bool
    _target_shape_: tuple[int, ...]

    def __init__(
        self,
        *,
        solver: str = "exact",
        alpha: Schedule = 0.0,
        fit_intercept: bool = True,
        standardize: bool | str = "auto",
        batch_size: int | str = "auto",
        learning_rate: str | Schedule = "auto",
        learning_rate_init: float | str = "auto",
        power_t: float = 0.5,
        momentum: float = 0.0,
        nesterovs_momentum: bool = False,
        max_iter: int = 1000,
        tol: float | None = 1e-4,
        early_stopping: bool | str = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int | str = "auto",
        shuffle: bool = True,
        warm_start: bool = False,
        n_shards: int = 1,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self._remember(locals())

    @property
    def coef_(self) -> Array:
        """The slopes, in the user's units."""
        self._check_fitted()
        return _read_only(self._raw_[0].T.reshape(*self._target_shape_, -1))

    @property
    def intercept_(self) -> Any:
        """The prediction at the origin."""
        self._check_fitted()
        return _read_only(self._raw_[1].reshape(self._target_shape_))[()]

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
        """Fit the model.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array-like of shape (n_samples,), optional
        X_val, y_val, callback : optional
            As in ``MLPRegressor.fit``, for "sgd" and "adam" only.
        """
        self._check_parameters()
        if self.solver != "exact":
            examples = self._read(X, y, sample_weight, partial=False)
            return self._train(examples, self._read_validation(examples, X_val, y_val), callback)
        if not (X_val is None and y_val is None and callback is None):
            raise ValueError("X_val, y_val and callback are for solver='sgd' or 'adam'.")
        self.__dict__.pop("_progress_", None)
        return self._solve(self._read(X, y, sample_weight, partial=False))

    def _check_parameters(self) -> None:
        check_choice(self.solver, "solver", ("exact", "sgd", "adam"))
        check_choice(self.fit_intercept, "fit_intercept", (True, False))

    @available_if(lambda model: model.solver != "exact")
    @all_or_nothing
    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Train for one pass over these rows. Only "sgd" and "adam" have this method."""
        self._check_parameters()
        return self._train(self._read(X, y, sample_weight, partial=True), partial=True)

    def predict(self, X: ArrayLike) -> Array:
        """Predict the targets, in the shape in which ``fit`` got them."""
        X = self._check_X(X)
        return self._network_.predict(X, self.n_jobs).reshape(-1, *self._target_shape_)

    def gradient(self, X: ArrayLike) -> Array:
        """The derivatives of ``predict(X)``, which are ``coef_`` in every row."""
        return np.repeat(self.coef_[None], len(self.predict(X)), axis=0)

    def _solve(self, examples: Examples) -> Self:
        x_dtype, dtype = examples.X.dtype, examples.dtype
        x, y = self._x_units_.scaling, self._y_units_.scaling
        alpha = check_real(self.alpha, "alpha")
        units = x.scale if self.standardize else np.ones_like(x.scale)
        # A narrow column's penalty would otherwise dwarf the other columns into rounding errors.
        damped = np.hypot(x.scale, (alpha / self._x_units_.moments.weight) ** 0.5 * units)
        coef, intercept = LeastSquares(
            examples,
            self._x_units_.n_rows,
            self._x_units_.moments.weight,
            Scaling(x.shift, damped),
            y,
            self.fit_intercept,
            alpha,
            units,
            float(np.finfo(x_dtype if x_dtype.kind == "f" else np.float64).eps),
        ).solve()
        standard = flatten([coef * x.scale[:, None] / y.scale], [np.zeros_like(intercept)])
        self._network_ = Network(self._architecture(), as_weights(standard, dtype), x, y)
        self._raw_: tuple[Array, ...] = coef, as_weights(intercept, np.float64)
        # For partial_fit or a warm start, after a change of solver.
        self._progress_ = Progress.start(self._network_.parameters, "exact")
        self.n_iter_ = 1
        return self

    def _architecture(self) -> Architecture:
        return Architecture(
            self.n_features_in_, (), len(self._y_units_.scaling.scale), ("identity",)
        )

    def _x_scaling(self, moments: Moments) -> Scaling:
        if not self.standardize and self.solver != "exact":
            return Scaling.identity(len(moments.mean))
        return Scaling.standard(moments, centered=self.fit_intercept)

    _y_scaling = _x_scaling

    def _initial_parameters(self, examples: Examples) -> Array:
        return np.zeros((examples.X.shape[1] + 1) * examples.y.table.shape[1])

    def _learner(self, examples: Examples, batch_size: int) -> Learner:
        objective = Objective(bias_rate=float(self.fit_intercept))
        learner = learner_for(
            self._architecture(), examples.dtype, objective, batch_size, self.solver
        )
        return replace(learner, train_samples=train_delta_rule if batch_size == 1 else None)

    def _default_batch_size(self, n_rows: int) -> int:
        return 1 if self.solver == "sgd" else super()._default_batch_size(n_rows)

    def _default_rate(self, examples: Examples, batch_size: int) -> float:
        """Stable for the longest row, and lower for many rows, whose noise then averages out."""
        n_rows = self._x_units_.n_rows * len(examples) // len(examples.X)  # Of all partial fits.
        calm = min((100 * batch_size / n_rows) ** 0.5, 1)
        x, y = (_standard_size(units) for units in (self._x_units_, self._y_units_))
        total_square = x @ x + self.fit_intercept or 1.0
        if self.solver == "adam":
            return 0.05 * calm * (y.max() or 1) / total_square**0.5
        longest = examples.reduce(partial(_longest_row, self.fit_intercept), max)
        curvature = float(longest) / batch_size + self._alpha_at(0) / self._penalty_rows(examples)
        if batch_size > 1:
            sample = examples.sample()
            scaled = sample.X * np.sqrt(sample.weights / len(sample.X))[:, None]
            curvature += float(np.linalg.norm(scaled, 2)) ** 2 + self.fit_intercept
        if batch_size == n_rows or self.batch_size == "full":
            return 1 / (curvature or 1)
        return (1 - self.momentum) * min(
            1 / (curvature or 1), calm * batch_size**0.5 / total_square
        )

    def _restated(self, parameters: Array, y_before: Scaling) -> Array:
        scalings = self._x_units_.scaling, self._y_units_.scaling
        return self._network_.restated(self._architecture(), parameters, *scalings)

    def _publish(self, parameters: Array) -> None:
        scalings = self._x_units_.scaling, self._y_units_.scaling
        self._network_ = Network(self._architecture(), parameters, *scalings)
        self._raw_ = tuple(
            as_weights(part[0], part[0].dtype) for part in self._network_.raw_weights
        )


def _longest_row(has_intercept: bool, examples: Examples) -> float:
    """The largest weighted square of a row's length."""
    return max(
        (chunk.weights * (np.einsum("ij,ij->i", chunk.X, chunk.X) + has_intercept)).max()
        for chunk in examples.chunks(2**17 // examples.X.shape[1] + 1)
    )


def _standard_size(units: Any) -> Array:
    """Each column's root mean square in the units in which it is learned."""
    return (
        np.hypot(units.moments.mean - units.scaling.shift, units.moments.deviation)
        / units.scaling.scale
    )


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
