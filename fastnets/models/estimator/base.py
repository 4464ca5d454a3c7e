"""scikit-learn's conventions, for every estimator."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d, validate_data

from fastnets.models.data.frames import (
    column_names,
    is_frame,
    naming_columns,
    refuse_bad_dtypes,
    refuse_first_bad_column,
    refuse_time_objects,
)
from fastnets.models.data.inputs import (
    as_matrix,
    as_numeric,
    refuse_hidden_values,
    refuse_non_finite,
)
from fastnets.models.data.pairing import refuse_unsteady
from fastnets.models.estimator.state import Model
from fastnets.runtime import Array

_FEW_ROWS = 100


class _NotYet:
    """Stands for ``_fitted`` until ``fit`` sets it."""

    def __get__(self, model: Any, owner: type) -> Any:
        if model is None:
            return self
        raise NotFittedError(f"This {owner.__name__} is not fitted yet. Call fit first.")


class Estimator(Model, BaseEstimator):
    """``fit`` is ``@all_or_nothing``, starts with ``_start_fit`` and ends by setting ``_fitted``.

    The other methods are ``@naming_columns``, and start with ``_check_X``. Both return X in its own
    dtype and layout, unread, so that it can be streamed.
    """

    n_features_in_: int
    _fitted: Any = _NotYet()

    def _remember(self, arguments: dict[str, Any]) -> None:
        """Stores the ``locals()`` of a long ``__init__`` under their own names."""
        self.__dict__.update({name: arguments[name] for name in arguments if name != "self"})

    def _start_fit(self, X: Any) -> Array:
        """Forgets any earlier fit, and learns the features' number and names."""
        for name in ("_fitted", "feature_names_in_"):
            self.__dict__.pop(name, None)
        if _is_plain(X):
            self.n_features_in_ = X.shape[1]
            return X
        return self._validate(X, "X", reset=True)

    def _check_X(self, X: Any, name: str = "X") -> Array:
        if "n_features_in_" not in vars(self):
            self._check_fitted()
        is_unnamed = "feature_names_in_" not in vars(self)
        if is_unnamed and _is_plain(X) and X.shape[1] == self.n_features_in_:
            return X
        return self._validate(X, name, reset=False)

    def _validate(self, X: ArrayLike, name: str, reset: bool) -> Array:
        refuse_hidden_values(X, name)
        values, names = _floats_of_frame(X, name), vars(self).get("feature_names_in_")
        if values is None:
            refuse_time_objects(X, name)
            try:
                return as_matrix(validate_data(self, X, reset=reset, ensure_all_finite=False), name)
            except (TypeError, ValueError):
                refuse_first_bad_column(X, name)
                raise
        if names is None or len(names) != values.shape[1] or names.tolist() != column_names(X):
            validate_data(self, X, reset=reset, skip_check_array=True)
        return values

    def _check_fitted(self) -> None:
        _ = self._fitted

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)


def _is_plain(X: Any) -> bool:
    """Whether scikit-learn's check, which costs more than a small job, would return X as it is."""
    return type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "fiu" and X.size > 0


def _floats_of_frame(X: Any, name: str) -> Array | None:
    """The values of a data frame, if they make a plain table of floats."""
    if not is_frame(X):
        return None
    # Columns of mixed types would become Python objects, so a long frame shows a row first.
    values = (X.head(1) if len(X) > _FEW_ROWS else X).to_numpy()
    # pandas is slow to list its dtypes, and unlike Polars it never makes floats of dates.
    if values.dtype.kind != "f" or not hasattr(X, "iloc"):
        refuse_bad_dtypes(X, name)
    if values.dtype.kind == "f" and len(X) > _FEW_ROWS:
        values = X.to_numpy()
    return values if _is_plain(values) and values.dtype.kind == "f" else None


class Regressor(RegressorMixin, Estimator):
    """A regressor of one or many targets."""

    @naming_columns
    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R², the share of the variance of y that the predictions explain."""
        _refuse_misread(sample_weight, "sample_weight")
        return super().score(X, as_numeric(y, "y"), sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class Classifier(ClassifierMixin, Estimator):
    """A classifier, whose y may also be rows of 0 and 1."""

    @naming_columns
    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of the rows that are classified rightly."""
        _refuse_misread(y, "y")
        _refuse_misread(sample_weight, "sample_weight")
        return super().score(X, y, sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class Transformer(TransformerMixin, Estimator):
    """A transformer that keeps float32 as it is."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _refuse_misread(values: Any, name: str) -> None:
    """For what goes with the rows of X."""
    refuse_hidden_values(values, name)
    refuse_unsteady(values, name)


def require_targets(y: Any, n_rows: int, name: str = "y") -> Array:
    if y is None:
        raise ValueError(f"This model requires {name} to be passed, but the target {name} is None.")
    _refuse_misread(y, name)
    y = np.asarray(y)
    if y.ndim not in (1, 2) or y.size == 0:
        raise ValueError(f"{name} must be a non-empty 1-D or 2-D array, but has shape {y.shape}.")
    if len(y) != n_rows:
        raise ValueError(
            f"Inconsistent numbers of samples: X has {n_rows} rows, but {name} has {len(y)}."
        )
    return y


def as_targets(y: Any, n_rows: int, name: str = "y") -> Array:
    """Finite regression targets, 1-D or 2-D as given, in their own dtype and layout."""
    targets = as_numeric(y, name) if is_frame(y) else y
    targets = as_numeric(require_targets(targets, n_rows, name), name)
    refuse_non_finite(targets, name)
    return targets


def as_labels(y: Any, n_rows: int, name: str = "y") -> Array:
    """One class label for each row, of any type."""
    labels = column_or_1d(require_targets(y, n_rows, name), warn=True)
    refuse_non_finite(labels, name)
    if labels.dtype == object and any(type(label) is not str for label in set(labels)):
        try:  # Frames hold integer and boolean labels, and missing ones, as objects.
            np.unique(labels)
        except TypeError as error:
            raise ValueError(f"{name} has missing labels, or labels of mixed types.") from error
    check_classification_targets(labels)
    return labels


def seed_from(random_state: Any) -> int:
    """One integer that determines all of a fit's randomness."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if isinstance(random_state, int | np.integer) and random_state >= 0:
        return int(random_state) % 2**63  # Seeding a RandomState costs more than a small fit.
    return int(check_random_state(random_state).randint(2**31 - 1))
