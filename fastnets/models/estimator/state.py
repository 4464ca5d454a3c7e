"""What every model does with its state.

State is whatever is in ``vars(model)``: arrays in natural layout, numbers, strings, containers of
these and fastnets' own dataclasses. It is the same on every CPU, and never changed in place.
Anything packed for speed is a ``functools.cached_property``, which is not stored.
"""

from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])


class Stateful:
    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).copy().items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }

    def _forget_derived(self) -> None:
        self.__dict__ = Stateful.__getstate__(self)


def all_or_nothing(fit: Method) -> Method:
    """Decorates a method that changes a model, so that a failure leaves the model as it was."""

    @wraps(fit)
    def guarded(model: Stateful, *arguments: Any, **keywords: Any) -> Any:
        before = vars(model).copy()
        model._forget_derived()
        try:
            return fit(model, *arguments, **keywords)
        except BaseException as error:
            if not isinstance(error, TrainingInterrupted):
                model.__dict__ = before
            raise

    return cast(Method, guarded)


class TrainingInterrupted(KeyboardInterrupt):
    """Ctrl-C during training. The model is usable, as of its last finished step."""
