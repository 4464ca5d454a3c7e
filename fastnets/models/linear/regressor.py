"""Linear regression, solved exactly or learned by the delta rule."""

from functools import partial
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.utils.metaestimators import available_if

from fastnets.models.data.frames import naming_columns
from fastnets.models.data.inputs import check_choice, check_real, is_auto
from fastnets.models.data.scaling import Moments, Scaling
from fastnets.models.estimator.base import Regressor
from fastnets.models.estimator.state import all_or_nothing, learned
from fastnets.models.linear.delta_rule import DeltaRule
from fastnets.models.linear.exact import solve_exactly
from fastnets.models.linear.fitted import LinearFit
from fastnets.models.training.reading import Reading
from fastnets.models.training.schedule import Schedule, Settings
from fastnets.models.training.trainable import Call, Callback, Trainable
from fastnets.runtime import Array


class LinearRegressor(Regressor, Trainable):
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
    _fitted: LinearFit

    coef_ = learned()
    intercept_ = learned()
    n_iter_ = learned()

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
        return self._fit(Call(X, y, sample_weight, X_val, y_val, callback))

    @available_if(lambda model: model.solver != "exact")
    @all_or_nothing
    def partial_fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Train for one pass over these rows. Only "sgd" and "adam" have this method."""
        return self._fit(Call(X, y, sample_weight, is_partial=True))

    @naming_columns
    def predict(self, X: ArrayLike) -> Array:
        """Predict the targets, in the shape in which ``fit`` got them."""
        return self._fitted.predict(self._check_X(X), self.n_jobs)

    @naming_columns
    def gradient(self, X: ArrayLike) -> Array:
        """The derivatives of ``predict(X)``, which are ``coef_`` in every row."""
        return self._fitted.gradient(self._check_X(X), self.n_jobs)

    def _fit(self, call: Call) -> Self:
        check_choice(self.solver, "solver", ("exact", "sgd", "adam"))
        check_choice(self.fit_intercept, "fit_intercept", (True, False))
        is_exact = self.solver == "exact"
        if is_exact and not (call.X_val is None and call.y_val is None and call.callback is None):
            raise ValueError("X_val, y_val and callback are for solver='sgd' or 'adam'.")
        data, before = self._open(call, may_resume=not is_exact)
        outputs = before.outputs if before else data.values()
        rows = self._read(call, data, Reading(outputs, self._scaling, self._scaling), before)
        if is_exact:
            penalty = check_real(self.alpha, "alpha"), bool(self.standardize)
            self._fitted = LinearFit(outputs, *solve_exactly(rows, self.fit_intercept, *penalty))
            return self
        batch = 1 if self.solver == "sgd" and is_auto(self.batch_size) else self.batch_size
        settings = Settings.of(vars(self), batch_size=batch, is_one_pass=call.is_partial)
        family = DeltaRule(rows.state, self.fit_intercept, is_batch_rule=str(batch) == "full")
        fit_of = partial(LinearFit.trained, outputs)
        return self._train(family, rows, settings, fit_of, call.callback)

    def _scaling(self, moments: Moments) -> Scaling:
        if not self.standardize and self.solver != "exact":
            return Scaling.identity(len(moments.mean))
        return Scaling.standard(moments, centered=self.fit_intercept)
