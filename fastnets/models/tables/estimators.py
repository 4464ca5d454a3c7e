"""Committees of networks for raw tables, with nothing to tune."""

from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastnets.models.data.inputs import check_integer, check_real, is_auto
from fastnets.models.data.scaling import Scaling
from fastnets.models.estimator.base import Classifier, Regressor, seed_from
from fastnets.models.estimator.outputs import Classes, Outputs, Values
from fastnets.models.estimator.state import all_or_nothing, learned
from fastnets.models.tables.base import TableEstimator
from fastnets.models.tables.committee import Committee
from fastnets.models.tables.fitting import Labelled, Options, fit_committee
from fastnets.models.tables.table import Table
from fastnets.models.training.examples import Targets
from fastnets.models.training.reading import Reading
from fastnets.runtime import Array, thread_count


class _Tabular(TableEstimator):
    n_members: int | str
    time_limit: float | None
    random_state: Any
    n_jobs: int | None
    verbose: bool
    _fitted: Committee

    feature_importances_ = learned()
    n_members_ = learned()

    @all_or_nothing
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        X_val: Any = None,
        y_val: ArrayLike | None = None,
    ) -> Self:
        """Train the committee. With ``X_val`` and ``y_val``, it holds no rows of X out."""
        options, table = self._options(), self._start_table(X)
        outputs = self._outputs(y, len(table))
        data, validation = self._labelled(table, outputs, y, "y", sample_weight), None
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together.")
        if X_val is not None:
            held = self._check_table(X_val, table.names is not None, "X_val")
            validation = self._labelled(held, outputs, y_val, "y_val", None)
        if self.time_limit is not None:
            _compile()
        self._fitted = fit_committee(data, validation, outputs, options)
        return self

    def _options(self) -> Options:
        n_members = None if is_auto(self.n_members) else check_integer(self.n_members, "n_members")
        limit = self.time_limit
        limit = np.inf if limit is None else check_real(limit, "time_limit", "(0, inf]")
        thread_count(self.n_jobs)
        seed = seed_from(self.random_state) % 2**62
        return Options(n_members, limit, seed, self.n_jobs, bool(self.verbose))

    def _outputs(self, y: Any, n_rows: int) -> Outputs:
        raise NotImplementedError

    def _labelled(
        self, table: Table, outputs: Outputs, y: Any, name: str, weights: Any
    ) -> Labelled:
        reading = Reading(
            outputs, Scaling.standard, Scaling.standard, vars(self).get("class_weight")
        )
        return Labelled(table, *reading.rows(table.data, y, name, weights))

    def _table(self, X: Any) -> Table:
        return self._check_table(X, self._fitted.encoding.schema.is_named)


@cache
def _compile() -> None:
    """A tiny fit, lest the first use of the kernels take a time limit's seconds."""
    data = Labelled(Table(np.eye(2)), Targets(np.eye(2)), None)
    fit_committee(data, None, Values((2,)), Options(n_members=1))


class TabularRegressor(Regressor, _Tabular):
    """A committee of networks that predicts one or many targets from a raw table.

    X is a pandas or Polars frame, or an array, as for ``TableEncoder``.

    Parameters
    ----------
    n_members : int or "auto", default="auto"
        How many networks to keep. "auto" takes more for small tables than for large ones.
    time_limit : float, optional
        Seconds for ``fit``, compilation aside. Where it binds, the result depends on the clock.
    random_state : int, Generator or RandomState, optional
    n_jobs : int, optional
        Threads, each of which trains one member at a time. The result does not depend on them.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    feature_importances_ : ndarray of shape (n_features,)
        How much worse held rows are predicted when a column is shuffled. They sum to 1.
    n_members_ : int
    """

    def __init__(
        self,
        *,
        n_members: int | str = "auto",
        time_limit: float | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._remember(locals())

    def predict(self, X: Any) -> Array:
        """The mean target, which lies within the range of those in ``fit``."""
        return self._fitted.predict(self._table(X), self.n_jobs)

    def predict_interval(self, X: Any, confidence: float = 0.95) -> tuple[Array, Array]:
        """``(low, high)``, between which a new observation lies with that probability."""
        confidence = check_real(confidence, "confidence", "(0, 1)")
        return self._fitted.interval(self._table(X), confidence, self.n_jobs)

    def _outputs(self, y: Any, n_rows: int) -> Outputs:
        return Values.of(y, n_rows)


class TabularClassifier(Classifier, _Tabular):
    """A committee of networks that gives calibrated probabilities from a raw table.

    y holds one label for each row, or rows of 0 and 1 (multilabel), or rows of probabilities.

    Parameters
    ----------
    n_members, time_limit, random_state, n_jobs, verbose
        As for ``TabularRegressor``.
    class_weight : dict or "balanced", optional
        The probabilities are then those of a population with the classes so weighted.

    Attributes
    ----------
    classes_ : ndarray
    feature_importances_, n_members_
        As for ``TabularRegressor``.
    """

    classes_ = learned("outputs.names")

    def __init__(
        self,
        *,
        n_members: int | str = "auto",
        time_limit: float | None = None,
        class_weight: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._remember(locals())

    def predict(self, X: Any) -> Array:
        """The likeliest class."""
        return self._fitted.decisions(self._table(X), self.n_jobs)

    def predict_proba(self, X: Any) -> Array:
        """One column for each of ``classes_``."""
        return self._fitted.probabilities(self._table(X), self.n_jobs)

    def _outputs(self, y: Any, n_rows: int) -> Outputs:
        return Classes.of(y, n_rows)
