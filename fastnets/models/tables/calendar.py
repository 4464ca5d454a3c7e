"""The parts of a date, from its seconds. Those of a zoned date are taken in UTC."""

import numpy as np

from fastnets.runtime import Array

WEEKDAYS = "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"
PERIODS = {"weekday": 7, "hour": 24, "day_of_month": 31, "day_of_year": 12 * 31}
_DAY = 86_400


def date_parts(seconds: Array) -> Array:
    """One row for each of ``PERIODS``, counted from 0.

    Every month counts 31 days, so that a holiday has the same number in a leap year.
    """
    is_known = np.isfinite(seconds)
    days, rest = np.divmod(np.where(is_known, seconds, 0), _DAY)
    days = days.astype(np.int64)
    months = days.view("M8[D]").astype("M8[M]")
    day = days - months.astype("M8[D]").view(np.int64)
    parts = (days + 3) % 7, rest / 3600, day, months.view(np.int64) % 12 * 31 + day
    return np.where(is_known, parts, np.nan)
