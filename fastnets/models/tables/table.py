"""One way to reach the cells of a pandas or Polars frame, an array or a list of rows."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series, is_polars_dataframe

from fastnets.models.data.inputs import refuse_hidden_values
from fastnets.models.tables.cells import LONG
from fastnets.runtime import Array


class Cells(NamedTuple):
    """Part of a column, and what its dtype said that NumPy's cannot."""

    values: Array
    is_category: bool = False
    is_zoned: bool = False
    """The values are then in UTC."""

    @property
    def is_typed(self) -> bool:
        """Whether they can be read all at once."""
        return self.values.dtype.kind in "biufmM"


class Table:
    """``names`` is None unless it is a frame.

    narwhals takes longer to wrap a frame than a committee takes to answer for a row, so a frame's
    names and rows are read without it.
    """

    def __init__(self, X: Any, name: str = "X") -> None:
        self.name, self.names = name, None
        self._is_pandas = not isinstance(X, nw.DataFrame) and is_pandas_dataframe(X)
        is_frame = self._is_pandas or isinstance(X, nw.DataFrame) or is_polars_dataframe(X)
        if not (is_frame or isinstance(X, np.ndarray | list)):
            X = nw.from_native(X, eager_only=True, pass_through=True)
        if is_frame or isinstance(X, nw.DataFrame):
            self.names = [*map(str, X.columns.tolist() if self._is_pandas else X.columns)]
            if len(set(self.names)) < len(self.names):
                twice = [each for each, count in Counter(self.names).items() if count > 1]
                raise ValueError(f"{name} has several columns of the same name: {twice}.")
        else:
            X = _as_array(X, name)
        self.data, self.shape = X, X.shape
        if 0 in self.shape:
            raise ValueError(
                f"{name} is empty: it has 0 {'feature' if self.shape[0] else 'sample'}(s) "
                f"(shape={self.shape}) while a minimum of 1 is required."
            )

    @property
    def has_text_names(self) -> bool:
        return self.names is not None and self.names == self._labels

    def __len__(self) -> int:
        return self.shape[0]

    def row(self, index: int) -> Sequence[Any]:
        if self.names is None:
            return self.data[index]
        return self.data.iloc[index].tolist() if self._is_pandas else self.data.row(index)

    def column(self, position: int, rows: slice | Array) -> Cells:
        if self.names is None:
            return Cells(self.data[rows, position])
        if isinstance(rows, slice):  # narwhals 2.0 takes no slice without ends.
            rows = slice(*rows.indices(len(self))[:2])
        series = self._frame.get_column(self._labels[position])[rows]
        dtype = series.dtype
        is_zoned = isinstance(dtype, nw.Datetime) and dtype.time_zone is not None
        values, is_category = series.to_numpy(), dtype in (nw.Categorical, nw.Enum)
        may_be_rounded = values.dtype.kind == "f" and (is_category or dtype.is_integer())
        if may_be_rounded and (abs(values) >= LONG).any():  # Gaps turn integers into floats.
            values = np.array(series.to_list(), object)
        return Cells(values, is_category, is_zoned)

    def holds_only_text(self, position: int) -> bool:
        """Whether the column's dtype promises so."""
        if self.names is None:
            return self.data.dtype.kind == "U"
        series = self._frame.get_column(self._labels[position])
        if not is_pandas_series(native := series.to_native()):
            return series.dtype in (nw.String, nw.Categorical, nw.Enum)
        if native.dtype == "category":
            return native.cat.categories.inferred_type == "string"
        return native.dtype != object and series.dtype == nw.String

    def on(self, rows: Array) -> "Table":
        return Table(self.data[rows] if self.names is None else self._frame[rows], self.name)

    @cached_property
    def _labels(self) -> list[Any]:
        """Polars lists them anew at every request."""
        return self._frame.columns

    @cached_property
    def _frame(self) -> Any:
        return nw.from_native(self.data, eager_only=True)


def _as_array(X: Any, name: str) -> Array:
    refuse_hidden_values(X, name)
    if nw.dependencies.is_polars_lazyframe(X) or nw.dependencies.is_dask_dataframe(X):
        raise TypeError(f"{name} is a lazy frame. Collect or compute it first.")
    # NumPy would turn the numbers of a mixed list into text.
    array = np.asarray(X, object if isinstance(X, list | tuple) else None)
    if array.ndim != 2:
        raise ValueError(
            f"{name} must be a frame or a 2-D array, but its shape is {array.shape}. Reshape your "
            "data, or select a frame's rows and columns with lists."
        )
    return array
