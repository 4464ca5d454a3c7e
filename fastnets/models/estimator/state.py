"""How a model holds its one record of fitted state, and shows it."""

from collections.abc import Callable
from functools import wraps
from operator import attrgetter
from typing import Any, TypeVar, cast

import numpy as np

from fastnets.models.data.frames import naming_columns

Method = TypeVar("Method", bound=Callable[..., Any])


class Model:
    """Parameters, and in ``_fitted`` a ``records.Fit``. That is all that storage knows of it."""

    _fitted: Any


class learned:
    """A documented attribute, read-only: ``coef_ = learned()`` shows ``model._fitted.coef``.

    ``path`` leads to it if it has another name there. An ``optional`` one is absent while None.
    """

    def __init__(self, path: str | None = None, optional: bool = False) -> None:
        self._path, self._is_optional = path, optional

    def __set_name__(self, owner: type, name: str) -> None:
        self._name, self._read = name, attrgetter(self._path or name.rstrip("_"))

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None:
            return self
        value = self._read(model._fitted)
        if value is None and self._is_optional:
            raise AttributeError(f"With its settings, {type(model).__name__} has no {self._name}.")
        return _read_only(value)

    def __set__(self, model: Any, value: Any) -> None:
        raise AttributeError(f"{self._name} is what the fit learned, and is read-only.")


def _read_only(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_read_only, value)]
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def all_or_nothing(fit: Method) -> Method:
    """Decorates a method that changes a model, so that a failure leaves the model as it was."""
    named = naming_columns(fit)

    @wraps(fit)
    def guarded(model: Model, *arguments: Any, **keywords: Any) -> Any:
        before = vars(model).copy()
        try:
            return named(model, *arguments, **keywords)
        except BaseException as error:
            if not isinstance(error, TrainingInterrupted):
                model.__dict__ = before
            raise

    return cast(Method, guarded)


class TrainingInterrupted(KeyboardInterrupt):
    """Ctrl-C during training. The model is usable, as of its last finished step."""

    progress: Any
