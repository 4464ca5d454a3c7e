"""The frozen dataclasses that hold what a fit learned.

Their fields are arrays in natural layout, numbers, strings, containers of these and other records.
They are the same on every CPU, are never changed in place, and are all that a file or a pickle
holds. What is packed for speed is a ``cached_property``, or comes from ``keep``.
"""

from collections.abc import Callable, Hashable
from dataclasses import fields
from typing import Any, ClassVar, TypeVar

import numpy as np

from fastnets.models.data.inputs import refuse_non_finite
from fastnets.runtime import Array

T = TypeVar("T")

DOUBLE, FLOAT, INDEX = (np.float64,), (np.float32, np.float64), (np.int32, np.int64)


class Record:
    """Files know a subclass by ``stored_as``, so it may move or be renamed."""

    by_name: ClassVar[dict[str, type["Record"]]] = {}
    stored_as: ClassVar[str]
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, stored_as: str | None = None) -> None:
        if stored_as:
            cls.stored_as, Record.by_name[stored_as] = stored_as, cls

    def check(self) -> None:
        """Raises unless the fields fit together. The records among them have been checked.

        Kernels check no bounds, so this covers each size, dtype and index that reaches one.
        """

    def keep(self, key: Hashable, derive: Callable[[], T]) -> T:
        """Like a ``cached_property``, for what is derived with arguments, such as ``n_jobs``."""
        kept = vars(self).setdefault("_kept", {})
        if key not in kept:
            kept[key] = derive()
        return kept[key]

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


class Fit(Record):
    """The one record of a family, which an estimator holds."""

    @property
    def typical_row(self) -> Array:
        """A query that it can answer."""
        raise NotImplementedError

    @property
    def spreads(self) -> Array:
        """Each feature's deviation. A fit with a norm gives it, for ``plot.relevance``."""
        raise NotImplementedError


def require(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"The state of {what} is inconsistent.")


def require_table(
    array: Any, name: str, *shape: int | None, dtypes: Any = DOUBLE, may_be_infinite: bool = False
) -> tuple[int, ...]:
    """The shape of an array of finite numbers. None stands for any size but zero."""
    require(isinstance(array, np.ndarray) and array.dtype in dtypes, name)
    require(array.ndim == len(shape), name)
    pairs = zip(array.shape, shape, strict=True)
    require(all(size > 0 if wanted is None else size == wanted for size, wanted in pairs), name)
    refuse_non_finite(np.minimum(array, 0) if may_be_infinite else array, name)
    return array.shape
