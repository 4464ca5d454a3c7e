"""What the checks need to know of pandas, Polars and Dask frames, at little cost for one row."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

_ADVICE = "Encode it as numbers, or drop it."
# The tasks of Dask's shuffles whose rows come out in another order each time.
_UNORDERED = ("barrier", "shuffle-barrier")


def is_frame(values: Any) -> bool:
    return hasattr(values, "to_numpy") and hasattr(values, "columns")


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


def unordered_shuffles(values: Any) -> frozenset[Any]:
    """Those behind a Dask collection, and none for anything else."""
    if not hasattr(values, "__dask_graph__"):
        return frozenset()
    from dask.utils import key_split

    values = values.to_delayed()[0] if hasattr(values, "to_dask_array") else values
    return frozenset(key for key in values.__dask_graph__() or () if key_split(key) in _UNORDERED)


def refuse_times(frame: Any, name: str) -> None:
    """Dates and durations would be read as ticks of whatever unit they have."""
    for column, dtype in zip(frame.columns, frame.dtypes, strict=True):
        if dtype.kind in "mM" if hasattr(dtype, "kind") else dtype.is_temporal():
            raise ValueError(f"Column {column!r} of {name} holds dates or durations. {_ADVICE}")


def refuse_first_bad_column(frame: Any, name: str) -> None:
    """For a frame that could not be read as numbers."""
    columns = frame.items() if hasattr(frame, "items") else frame.to_dict().items()
    for column, series in columns:
        try:
            np.asarray(series).astype(np.float64, casting="unsafe")
        except (TypeError, ValueError) as error:
            cause = "missing values" if "NAType" in str(error) else f"more than numbers ({error})"
            raise ValueError(f"Column {column!r} of {name} holds {cause}. {_ADVICE}") from None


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
    """Decorates a public call. Bad cells are found while arrays stream, where names are unknown."""

    @wraps(function)
    def named(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except BadCell as error:
            given = inspect.signature(function).bind(*arguments, **keywords).arguments
            raise error.in_words(list(getattr(given.get(error.args[0]), "columns", ()))) from None

    return cast(Function, named)
