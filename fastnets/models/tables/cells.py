"""What a cell holds, however it is typed. Dates and durations become seconds."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from fastnets.runtime import Array

# The kinds, in the words of error messages.
NOTHING, NUMBERS, TEXT, DURATIONS = "nothing", "numbers", "text", "durations"
DATES, ZONED_DATES = "dates without a time zone", "dates with a time zone"
KINDS = NOTHING, NUMBERS, TEXT, DURATIONS, DATES, ZONED_DATES

Cell: TypeAlias = tuple[str, Any]
"""A kind, and a string or a float. A whole number that a float might round stays an int."""
LONG = 2**53

_MISSING: Cell = NOTHING, np.nan
_MICROSECOND, _EPOCH = timedelta(microseconds=1), datetime(1970, 1, 1)
_ZONED_EPOCH = _EPOCH.replace(tzinfo=UTC)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def interpret(cell: Any) -> Cell:
    if isinstance(cell, str):
        return TEXT, cell
    if isinstance(cell, np.datetime64 | np.timedelta64):
        kind, seconds = interpret_array(np.array([cell]))
        return _MISSING if np.isnat(cell) else (kind, seconds.item())
    if isinstance(cell, (float, int, Real, Decimal, np.bool_)):
        number = float(cell)
        if LONG <= abs(number) <= 2**64 and isinstance(cell, Integral):
            return NUMBERS, int(cell)
        return (NUMBERS, number) if cell == cell else _MISSING
    if cell is None or type(cell).__name__ in ("NAType", "NaTType"):  # pandas may be absent.
        return _MISSING
    if isinstance(cell, datetime):
        kind, epoch = (ZONED_DATES, _ZONED_EPOCH) if cell.tzinfo else (DATES, _EPOCH)
        return kind, _seconds(cell - epoch)
    if isinstance(cell, date):
        return DATES, _seconds(cell - _EPOCH.date())
    if isinstance(cell, time):
        return DURATIONS, _seconds(datetime.combine(_EPOCH, cell, None) - _EPOCH)
    if isinstance(cell, timedelta):
        return DURATIONS, _seconds(cell)
    if isinstance(cell, complex | np.complexfloating):
        raise ValueError("Complex data not supported.")
    hash(cell)  # Lists and the like are refused. Intervals, UUIDs and enums are labels.
    return TEXT, str(cell)


def _seconds(duration: timedelta) -> float:
    return duration // _MICROSECOND / 1e6


def interpret_array(cells: Array) -> tuple[str, Array]:
    """Like ``interpret``, for an array of NumPy's numbers, dates or durations."""
    if cells.dtype.kind not in "mM":
        return NUMBERS, cells.astype(np.float64, copy=False)
    ticks = cells.astype(f"{cells.dtype.kind}8[us]").view(np.int64)
    seconds = np.where(np.isnat(cells), np.nan, ticks / 1e6)
    return DATES if cells.dtype.kind == "M" else DURATIONS, seconds


def parse(text: str) -> Cell:
    """The number or the ISO 8601 date that a text spells, or else the text."""
    with suppress(ValueError):
        if _ISO_DATE.match(text):
            return interpret(datetime.fromisoformat(text))
        return interpret(int(text) if len(text) <= 20 and text.isdecimal() else float(text))
    return TEXT, text


def label(value: str | float) -> str:
    """A cell's value as text. 1 and 1.0 are both "1"."""
    return value if isinstance(value, str) else repr(value).removesuffix(".0")
