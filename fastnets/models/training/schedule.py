"""The settings that iterative models share, checked, and what they ask of each epoch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np

from fastnets.kernels.optimizer import ADAM, MOMENTUM, NESTEROV, PLAIN, Step
from fastnets.models.data.inputs import check_choice, check_integer, check_real, is_auto
from fastnets.models.training.examples import Examples

Schedule: TypeAlias = float | Sequence[float] | Callable[[int], float]
"""A number, one number for each epoch (the last goes on), or a function of the epoch, from 0."""

_ROWS_FOR_EARLY_STOPPING = 200
_BOUNDS = {
    **dict.fromkeys(["momentum", "beta_1", "beta_2", "tol"], "[0, 1)"),
    "epsilon": "(0, inf)",
    "power_t": "[0, inf)",
    "validation_fraction": "(0, 1)",
}


def value_at(schedule: Any, epoch: int, name: str) -> float:
    if callable(schedule):
        schedule = schedule(epoch)
    elif np.ndim(schedule) == 1 and len(schedule):
        schedule = schedule[min(epoch, len(schedule) - 1)]
    return check_real(schedule, name)


@dataclass(frozen=True)
class Settings:
    """The fields up to ``verbose`` are the parameters of those names in ``MLPRegressor``."""

    solver: str = "adam"
    alpha: Any = 0.0
    batch_size: Any = "auto"
    learning_rate_init: Any = "auto"
    learning_rate: Any = "auto"
    power_t: float = 0.5
    momentum: float = 0.9
    nesterovs_momentum: bool = False
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    max_iter: int = 500
    tol: float | None = 1e-4
    early_stopping: bool | str = "auto"
    validation_fraction: float = 0.1
    n_iter_no_change: Any = "auto"
    shuffle: bool = True
    warm_start: bool = False
    n_shards: int = 1
    verbose: bool = False

    is_one_pass: bool = False
    overshoot: float = 100
    """Training has diverged once an epoch's loss is this many times an untrained model's."""
    has_robust_loss: bool = False
    penalty_is_per_batch: bool = False
    """Whether α‖w‖²/2 is weighed against a batch's summed loss, or against that of all rows."""
    step: Step = Step(PLAIN)  # noqa: RUF009  It is a tuple.
    """Without its rate and decay, which change from epoch to epoch. ``for_rows`` sets it."""

    @classmethod
    def of(cls, parameters: Mapping[str, Any], **others: Any) -> Self:
        """Checks those of an estimator's parameters that are settings."""
        given = {
            name: parameters[name] for name in parameters.keys() & cls.__annotations__
        } | others
        for flag in given.keys() & {"shuffle", "warm_start", "nesterovs_momentum"}:
            check_choice(given[flag], flag, (True, False))
        for name in given.keys() & _BOUNDS:
            if name != "tol" or given[name] is not None:
                given[name] = check_real(given[name], name, _BOUNDS[name])
        for name in given.keys() & {"max_iter", "n_shards"}:
            given[name] = check_integer(given[name], name)
        return cls(**given)

    def stops_early(self, examples: Examples, has_validation: bool) -> bool:
        check_choice(self.early_stopping, "early_stopping", ("auto", True, False))
        if self.is_one_pass or self.early_stopping != "auto":
            return bool(self.early_stopping) and not self.is_one_pass
        if self.tol is None:
            return False
        return has_validation or examples.effective_size() >= _ROWS_FOR_EARLY_STOPPING

    def for_rows(self, n_rows: int, dtype: np.dtype[Any]) -> Self:
        """With a value in place of each "auto" but the rate's, which is the family's to choose."""
        batch_size, schedule = self._batch_size(n_rows), self.learning_rate
        if isinstance(schedule, str):
            check_choice(schedule, "learning_rate", ("auto", "constant", "invscaling", "adaptive"))
            if schedule == "auto":
                schedule = "constant" if self.tol is None else "adaptive"
        return replace(
            self,
            batch_size=batch_size,
            learning_rate=schedule,
            n_iter_no_change=self._patience(-(-n_rows // batch_size)),
            max_iter=1 if self.is_one_pass else self.max_iter,
            tol=None if self.is_one_pass else self.tol,
            step=self._step(dtype),
        )

    @property
    def given_rate(self) -> float | None:
        rate = self.learning_rate_init
        return None if is_auto(rate) else check_real(rate, "learning_rate_init", "(0, inf)")

    @property
    def may_slow_down(self) -> bool:
        """Whether divergence lowers the rate. Otherwise it raises."""
        return is_auto(self.learning_rate_init) and self.solver != "lbfgs"

    @property
    def is_adaptive(self) -> bool:
        return isinstance(self.learning_rate, str) and self.learning_rate == "adaptive"

    def rate_factor(self, epoch: int) -> float:
        if not isinstance(self.learning_rate, str):
            return value_at(self.learning_rate, epoch, "learning_rate")
        return (epoch + 1) ** -self.power_t if self.learning_rate == "invscaling" else 1.0

    def decay(self, epoch: int) -> float:
        return value_at(self.alpha, epoch, "alpha")

    def _batch_size(self, n_rows: int) -> int:
        if isinstance(self.batch_size, str):
            check_choice(self.batch_size, "batch_size", ("auto", "full"))
            size = n_rows if self.batch_size == "full" else min(max(n_rows // 512 * 16, 16), 128)
        else:
            size = check_integer(self.batch_size, "batch_size")
        if self.n_shards > 1 and (self.batch_size == "full" or self.solver == "lbfgs"):
            raise ValueError("n_shards > 1 needs batches; a full batch is parallel already.")
        return n_rows if self.solver == "lbfgs" else min(size, n_rows)

    def _patience(self, steps_per_epoch: int) -> int:
        if not is_auto(self.n_iter_no_change):
            return check_integer(self.n_iter_no_change, "n_iter_no_change")
        if self.solver == "lbfgs":
            return 20
        # Momentum makes the loss swing over dozens of steps, and a swing is not a stall. Few rows
        # also make a noisy loss, which hides slow gains for longer, and their epochs cost little.
        return max(10, 200 // steps_per_epoch, min(1000 // steps_per_epoch, 40))

    def _step(self, dtype: np.dtype[Any]) -> Step:
        tiny = float(np.finfo(dtype).smallest_normal / np.finfo(dtype).eps)
        if self.solver != "sgd":
            return Step(
                ADAM, momentum=self.beta_1, beta_2=self.beta_2, epsilon=self.epsilon, tiny=tiny
            )
        kind = PLAIN if self.momentum == 0 else NESTEROV if self.nesterovs_momentum else MOMENTUM
        return Step(kind, momentum=self.momentum, tiny=tiny)
