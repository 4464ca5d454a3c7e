"""The settings that iterative models share, checked, and what they ask of each epoch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from fastnets.kernels.optimizer import ADAM, MOMENTUM, NESTEROV, PLAIN, Step
from fastnets.models.data.inputs import check_choice, check_integer, check_real, is_auto

Schedule: TypeAlias = float | Sequence[float] | Callable[[int], float]
"""A number, one number for each epoch (the last goes on), or a function of the epoch, from 0."""


def value_at(schedule: Any, epoch: int, name: str) -> float:
    if callable(schedule):
        schedule = schedule(epoch)
    elif np.ndim(schedule) == 1 and len(schedule):
        schedule = schedule[min(epoch, len(schedule) - 1)]
    return check_real(schedule, name)


@dataclass(frozen=True)
class Settings:
    step: Step
    """Without its rate and decay, which change from epoch to epoch."""
    schedule: Any
    power_t: float
    max_iter: int
    tol: float | None
    patience: int

    @classmethod
    def of(cls, model: Any, dtype: np.dtype[Any], steps_per_epoch: int) -> "Settings":
        for flag in ("shuffle", "warm_start", "nesterovs_momentum"):
            check_choice(getattr(model, flag), flag, (True, False))
        tol = None if model.tol is None else check_real(model.tol, "tol", "[0, 1)")
        schedule = model.learning_rate
        if isinstance(schedule, str):
            check_choice(schedule, "learning_rate", ("auto", "constant", "invscaling", "adaptive"))
            if schedule == "auto":
                schedule = "constant" if tol is None else "adaptive"
        return cls(
            _step_of(model, dtype),
            schedule,
            check_real(model.power_t, "power_t"),
            check_integer(model.max_iter, "max_iter"),
            tol,
            _patience(model, steps_per_epoch),
        )

    @property
    def is_adaptive(self) -> bool:
        return isinstance(self.schedule, str) and self.schedule == "adaptive"

    def rate_factor(self, epoch: int) -> float:
        if not isinstance(self.schedule, str):
            return value_at(self.schedule, epoch, "learning_rate")
        return (epoch + 1) ** -self.power_t if self.schedule == "invscaling" else 1.0


def _patience(model: Any, steps_per_epoch: int) -> int:
    if is_auto(model.n_iter_no_change):
        if model.solver == "lbfgs":
            return 20
        # Momentum makes the loss swing over dozens of steps, and a swing is not a stall. Few rows
        # also make a noisy loss, which hides slow gains for longer, and their epochs cost little.
        return max(10, 200 // steps_per_epoch, min(1000 // steps_per_epoch, 40))
    return check_integer(model.n_iter_no_change, "n_iter_no_change")


def _step_of(model: Any, dtype: np.dtype[Any]) -> Step:
    momentum = check_real(model.momentum, "momentum", "[0, 1)")
    beta_1 = check_real(model.beta_1, "beta_1", "[0, 1)")
    beta_2 = check_real(model.beta_2, "beta_2", "[0, 1)")
    epsilon = check_real(model.epsilon, "epsilon", "(0, inf)")
    tiny = float(np.finfo(dtype).smallest_normal / np.finfo(dtype).eps)
    if model.solver != "sgd":
        return Step(ADAM, momentum=beta_1, beta_2=beta_2, epsilon=epsilon, tiny=tiny)
    kind = PLAIN if momentum == 0 else NESTEROV if model.nesterovs_momentum else MOMENTUM
    return Step(kind, momentum=momentum, tiny=tiny)
