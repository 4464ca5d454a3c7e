"""What a benchmark case is.

A case is a function of `(lib, n)` that prepares a `Job` on `n` rows. `lib` is either fastnets or a
module of `bench.rivals`, which offers the same names, so one piece of code drives all of them.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from bench.datasets import Split

TINY = 300
TWIN = "twin"
TABLE: dict[str, "Case"] = {}


@dataclass(frozen=True)
class Job:
    """A call to time, and how to judge what it returns."""

    run: Callable[[], Any]
    answer: Callable[[Any], Any] = lambda result: result  # Untimed: from result to numbers.
    truth: np.ndarray | None = None  # What the answer estimates.
    flops: float | None = None
    dtype: Any = np.float32  # The precision of those operations.

    def error(self, answer: np.ndarray) -> float | None:
        """The root mean squared error, or for integer labels the share that is wrong."""
        if self.truth is None:
            return None
        if self.truth.dtype.kind == "i":
            return float(np.mean(answer != self.truth))
        return float(np.sqrt(np.mean((answer - self.truth) ** 2)))


@dataclass(frozen=True)
class Case:
    """One row of the table."""

    name: str
    work: Callable[[Any, int], Job]
    n: int
    rivals: tuple[str, ...] = ()
    target: float | None = None  # The least speed-up over the fastest rival.
    tolerance: float | None = None  # Answers agree to this share of the largest of them, or ...
    slack: float = 1.25  # ... without a tolerance, our test error is at most this times a rival's.
    subset: Mapping[str, int] = field(default_factory=dict)  # Slow rivals run on this many rows,
    growth: int = 1  # and their time is scaled up by this power of the ratio.
    once: bool = False  # Rivals take too long to repeat.
    quick: bool = False  # Part of the quick comparison.

    @property
    def others(self) -> tuple[str, ...]:
        """Who runs beside fastnets. The NumPy twin does wherever it is given a subset."""
        return (*self.rivals, TWIN) if TWIN in self.subset else self.rivals

    def rows(self, size: str, contender: str = "fastnets") -> int:
        """The rows that a contender gets at the size "tiny", "small" or "large"."""
        n = {"tiny": TINY, "small": max(TINY, self.n // 50), "large": self.n}[size]
        return min(n, self.n, self.subset.get(contender, n))

    def job(self, size: str, contender: str = "fastnets") -> Job:
        return self.work(library(contender), self.rows(size, contender))


def library(contender: str) -> Any:
    return import_module(contender if contender == "fastnets" else f"bench.rivals.{contender}")


def row(name: str, **settings: Any) -> tuple[str, dict[str, Any]]:
    return name, settings


def cases(*rows: tuple[str, dict[str, Any]], **shared: Any) -> Callable:
    """Enter a function in the table, once for each row, as `family.function.row`.

    Settings that are fields of `Case` describe the case; the others are passed to the function.
    """

    def enter(work: Callable) -> Callable:
        family = work.__module__.rpartition(".")[2]
        for label, own in rows or [row("")]:
            settings = shared | own
            described = {f.name: settings.pop(f.name) for f in fields(Case) if f.name in settings}
            name = f"{family}.{work.__name__}.{label}".rstrip(".")
            TABLE[name] = Case(name, partial(work, **settings), **described)
        return work

    return enter


def fit(model: Any, data: Split, flops: float | None = None, **fit_params: Any) -> Job:
    """Time `fit`, and judge the model by its predictions for the test rows."""
    return Job(
        lambda: model.fit(data.X, data.y, **fit_params),
        lambda fitted: fitted.predict(data.X_test),
        data.y_test,
        flops,
        data.X_test.dtype,
    )


def fit_predict(model: Any, data: Split) -> Job:
    """Time `fit` and `predict` together, for models that put their work off until asked."""
    return Job(lambda: model.fit(data.X, data.y).predict(data.X_test), truth=data.y_test)
