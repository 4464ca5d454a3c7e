"""Raw tables as dense numbers, for any model."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from fastnets.models.estimator.base import as_labels, as_targets, require_targets
from fastnets.models.estimator.state import all_or_nothing
from fastnets.models.tables.base import TableEstimator
from fastnets.models.tables.calendar import PERIODS
from fastnets.models.tables.cells import label
from fastnets.models.tables.encoding import Encoding, levels_of
from fastnets.models.tables.features import Levels, Number
from fastnets.models.tables.survey import Survey, survey
from fastnets.models.tables.table import Table
from fastnets.models.training.examples import Targets
from fastnets.runtime import Array
from fastnets.runtime.resources import refuse_oversized

_MOST_CLASSES = 16

_Code = tuple[list[str], Callable[[Array], Array]]
"""Some outputs' suffixes, and the way to them from a column of a feature's values."""


class TableEncoder(TransformerMixin, TableEstimator):
    """Turns a pandas or Polars frame, or an array, into dense float32.

    Numbers are scaled by their median and interquartile range, with wild values pulled in. Text
    and categories become one column for each common level, and dates their trend, weekday and
    cycles. Missing cells get a flag. Constant columns and identifiers are dropped. Columns are
    matched by name, and come out in the order of their names.

    Given y, a column of many levels also gives the mean target at each. Train on the result of
    ``fit_transform``, whose means leave out each row's own target.
    """

    _fitted: Encoding

    @all_or_nothing
    def fit(self, X: Any, y: ArrayLike | None = None) -> Self:
        """Learn what each column holds."""
        self._survey(self._start_table(X), y)
        return self

    @all_or_nothing
    def fit_transform(self, X: Any, y: ArrayLike | None = None) -> Array:
        """Learn what each column holds, and encode the rows for training."""
        table = self._start_table(X)
        found = self._survey(table, y)
        return self._encode(table, found)

    def transform(self, X: Any) -> Array:
        """The codes, side by side."""
        return self._encode(self._check_table(X, self._fitted.schema.is_named), None)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Names such as ``price``, ``price_missing`` and ``colour_red``."""
        self._check_fitted()
        columns = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        if input_features is None:
            columns = self._fitted.schema.names
        names: dict[str, None] = {}
        for feature, (suffixes, _) in self._codes():
            for suffix in suffixes:
                name = "_".join(filter(None, [columns[feature.column], feature.part])) + suffix
                while name in names:
                    name += "_"
                names[name] = None
        return np.array([*names], object)

    def _survey(self, table: Table, y: Any) -> Survey:
        targets = None if y is None else _targets(y, len(table))
        found = survey(table, targets, None, 0)
        self._fitted = found.encoding
        return found

    def _codes(self) -> list[tuple[Number | Levels, _Code]]:
        encoding = self._fitted
        pairs = ((each, code) for each in encoding.features for code in _codes_of(each, encoding))
        return encoding.keep("codes", partial(list, pairs))

    def _encode(self, table: Table, surveyed: Survey | None) -> Array:
        codes = self._codes()
        n_outputs = sum(len(suffixes) for _, (suffixes, _) in codes)
        advice = "Encode fewer rows at a time, or use TabularRegressor or TabularClassifier."
        refuse_oversized(4 * len(table) * n_outputs, "The encoded table", advice)
        out = np.empty((len(table), n_outputs), np.float32)

        def encoded(values: Array) -> Array:
            parts = [code(values[feature.source, :, None]) for feature, (_, code) in codes]
            return np.concatenate(parts, axis=1, dtype=np.float32)

        if surveyed is None or len(surveyed.rows) < len(table):
            for rows, values in self._fitted.blocks(table):
                out[rows] = encoded(values)
        if surveyed is not None:
            out[surveyed.rows] = encoded(surveyed.values)
        return out

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _targets(y: Any, n_rows: int) -> Targets:
    """Text, and a few whole numbers, are classes."""
    array = require_targets(y, n_rows)
    if array.dtype.kind == "O":
        array = np.array(array.tolist()) if not isinstance(array.flat[0], str) else array
    is_few = array.dtype.kind in "iu" and len(np.unique(array)) <= _MOST_CLASSES
    if array.ndim == 1 and (is_few or array.dtype.kind not in "iuf"):
        return Targets(np.empty(0), np.unique(as_labels(array, n_rows), return_inverse=True)[1])
    return Targets(as_targets(array, n_rows).reshape(n_rows, -1))


def _codes_of(feature: Number | Levels, encoding: Encoding) -> Iterator[_Code]:
    if isinstance(feature, Levels):
        names = levels_of(encoding.schema.columns[feature.column], feature.part) or ()
        own = feature.knots[: max(feature.anchor, 1 - feature.varies)]
        yield [f"_{label(name)}" for name in [*names, "other"][: len(own)]], own.__eq__
    elif feature.part in PERIODS:
        yield ["_sin", "_cos"], partial(_on_circle, PERIODS[feature.part])
    elif len(feature.knots) > 1 or not feature.varies:
        yield [""], partial(_standard, feature)
    if feature.n_missing and not feature.part:
        yield ["_missing"], np.isnan


def _on_circle(period: float, values: Array) -> Array:
    return np.nan_to_num(np.sin(2 * np.pi * (values / period + [0, 0.25])))


def _standard(feature: Number, values: Array) -> Array:
    """A column of two values becomes 0 and 1."""
    standard = np.where(np.isnan(values), 0, feature.standard(values))
    return standard + (len(feature.knots) == 2 and feature.anchor)
