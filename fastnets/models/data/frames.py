"""What the checks need to know of pandas, Polars and Arrow frames, at little cost for one row."""

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from fastnets.models.data.pairing import refuse_unpaired

Function = TypeVar("Function", bound=Callable[..., Any])

_ADVICE = "Encode it as numbers, or drop it."
_TIMES = "dates or durations"
_CAUSES = {"M": _TIMES, "m": _TIMES, "c": "complex numbers"}


def is_frame(values: Any) -> bool:
    return hasattr(values, "to_numpy") and hasattr(values, "columns")


def column_labels(values: Any) -> tuple[Any, ...]:
    """Of any type. An Arrow table's ``columns`` are its data."""
    is_arrow = hasattr(type(values), "column_names")
    return tuple(values.column_names if is_arrow else getattr(values, "columns", ()))


def column_names(values: Any) -> list[str]:
    """Those of a data frame, and none for anything else."""
    columns: Any = getattr(values, "columns", ())
    # Iterating over pandas' index takes a microsecond for each name.
    names = columns.tolist() if hasattr(columns, "tolist") else columns
    return [name for name in names if isinstance(name, str)]


def refuse_other_columns(columns: list[str], name: str, others: list[str], other: str) -> None:
    """Refuses the same features in another order. Different names may well mean the same."""
    if columns != others and sorted(columns) == sorted(others):
        raise ValueError(f"{name} has the columns {columns}, but {other} has them as {others}.")


def refuse_bad_dtypes(frame: Any, name: str) -> None:
    """Times would be read as ticks of whatever unit they have, and complex numbers as real."""
    for column, dtype in zip(frame.columns, frame.dtypes, strict=True):
        dtype = getattr(getattr(dtype, "categories", None), "dtype", dtype)
        kind = dtype.kind if hasattr(dtype, "kind") else "M" if dtype.is_temporal() else "f"
        if kind in _CAUSES:
            raise _bad_column(column, name, _CAUSES[kind])


def refuse_time_objects(values: Any, name: str) -> None:
    """NumPy's own dates turn into ticks even where an array or a pandas frame holds objects."""
    if is_frame(values) and hasattr(values, "iloc"):
        for place, dtype in enumerate(values.dtypes):
            if dtype == np.dtype(object) and _has_times(values.iloc[:, place].to_numpy()):
                raise _bad_column(values.columns[place], name, _TIMES)
    elif isinstance(values, np.ndarray) and values.dtype == object and _has_times(values):
        raise ValueError(f"{name} holds {_TIMES}. Encode them as numbers.")


def _has_times(objects: np.ndarray) -> bool:
    return not {np.datetime64, np.timedelta64}.isdisjoint(map(type, objects.flat))


def refuse_first_bad_column(values: Any, name: str) -> None:
    """For what could not be read as numbers, in case it has columns."""
    for place, column in enumerate(column_labels(values)):
        try:
            array = np.asarray(values.iloc[:, place] if hasattr(values, "iloc") else values[column])
            cause = _CAUSES.get(array.dtype.kind) if array.ndim == 1 else "several values in a cell"
            if not cause:
                array.astype(np.float64, casting="unsafe")
        except (TypeError, ValueError) as error:
            cause = "missing values" if "NAType" in str(error) else f"more than numbers ({error})"
        if cause:
            raise _bad_column(column, name, cause) from None


def _bad_column(column: Any, name: str, cause: str) -> ValueError:
    return ValueError(f"Column {column!r} of {name} holds {cause}. {_ADVICE}")


class BadCell(ValueError):
    """Its arguments are the table's name, what is wrong, the row, and the column or None."""

    def __str__(self) -> str:
        name, cause, row, column = self.args
        place = "" if column is None else f", column {column!r}"
        return f"{name} contains {cause} in row {row}{place}."

    def in_words(self, columns: Sequence[Any]) -> ValueError:
        """The error that users see, with the column's name if it is known."""
        *rest, column = self.args
        is_named = column is not None and column < len(columns)
        return ValueError(str(BadCell(*rest, columns[column]) if is_named else self))


def naming_columns(function: Function) -> Function:
    """Decorates a public call, whose arguments are still frames and not yet plain arrays.

    Bad cells are found while arrays stream, where names are unknown.
    """
    signature = inspect.signature(function)
    pairs_rows = {"X", "y"} <= signature.parameters.keys()

    @wraps(function)
    def named(*arguments: Any, **keywords: Any) -> Any:
        if pairs_rows and "dask" in sys.modules:
            refuse_unpaired(dict(zip(signature.parameters, arguments, strict=False), **keywords))
        try:
            return function(*arguments, **keywords)
        except BadCell as error:
            given = signature.bind(*arguments, **keywords).arguments
            raise error.in_words(column_labels(given.get(error.args[0]))) from None

    return cast(Function, named)
