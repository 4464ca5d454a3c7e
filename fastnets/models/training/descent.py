"""The one training loop: epochs, early stopping and the guard against divergence."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from fastnets.kernels.examples import Chunk
from fastnets.kernels.optimizer import PARAMETERS, VELOCITY
from fastnets.kernels.training import Plan
from fastnets.models.training.examples import Examples
from fastnets.models.training.outliers import has_wild_rows
from fastnets.models.training.progress import Progress
from fastnets.models.training.schedule import Settings
from fastnets.models.training.trainer import Trainer
from fastnets.runtime import Array

# Once the early steps are over, the loss may end at only this many times an untrained model's.
_WILD_WHEN_SETTLED, _STEPS_TO_SETTLE = 2, 100
_RETRY_FACTOR, _LEAST_CAUTION = 0.25, 1e-12


class DivergenceError(ValueError):
    """The loss grew without bound. The model is left as it was before the call."""


class _Checkpoint(NamedTuple):
    """The start of an epoch, the lengths of the curves there, and the loss that followed."""

    progress: Progress
    n_losses: int
    n_validation_losses: int
    loss: float


@dataclass
class Descent:
    """One call's training. ``progress`` is as of the last finished epoch, but for its curves."""

    trainer: Trainer
    settings: Settings
    progress: Progress
    validation: Examples | None
    stops_early: bool
    is_guarded: bool = False
    """Whether wild rows count less in the loss that is watched."""

    def __post_init__(self) -> None:
        # Lists, since a longer tuple for each epoch would take quadratic time.
        self.losses = list(self.progress.losses)
        self._validation_losses = list(self.progress.validation_losses)
        self._goes_on = bool(self.losses) and self._is_same_problem()
        if self.losses and not (self._goes_on or self.settings.is_one_pass):
            self.progress = self.progress.afresh(self.progress.solver)
        self._initial, self._calmest = self.progress, self._checkpoint(math.inf)
        self.trainer.restore(self.progress.state, self.progress.steps)

    def run_epoch(self, plan: Plan, shuffle: bool) -> bool:
        """Whether the epoch stands. If not, training has retreated to an earlier one."""
        factor = self.progress.slowdown * self.progress.caution
        loss = self.trainer.run_epoch(_slowed(plan, factor), len(self.losses), shuffle)
        state, limit = self.trainer.state, self.settings.overshoot
        if not (math.isfinite(loss) and np.isfinite(state).all()) or (
            self._is_wild(loss, limit) and loss > limit * self._loss_at_rest(plan, shuffle)
        ):
            self._retreat(loss)
            return False
        if loss < self._calmest.loss:
            self._calmest = self._checkpoint(loss)
        self.record(state, loss)
        return True

    def record(self, state: Array, loss: float) -> None:
        progress = replace(self.progress, state=state, steps=self.trainer.steps)
        monitored = loss
        if self.validation is not None:
            held_loss = self.trainer.loss(progress.last, self.validation, self._tames_validation)
            self._validation_losses.append(held_loss)
            monitored = held_loss if self.stops_early else loss
        if not self.stops_early and self._tames_training:
            monitored = self.trainer.loss(progress.last, self.trainer.examples, True)
        self.progress = progress.judged(monitored, self.settings, self.stops_early)
        self.losses.append(loss)

    def finish(self) -> bool:
        """Whether the last steps stand, which no epoch's loss has seen. If not, it retreats."""
        probe, chosen = self._probe(), self.progress.chosen
        is_early = self.progress.steps < _STEPS_TO_SETTLE
        limit = self.settings.overshoot if is_early else _WILD_WHEN_SETTLED
        is_last = self.progress.best is None
        loss = probe[0] if is_last else self.trainer.loss(chosen, self._samples[0])
        if self._is_wild(loss, limit):
            loss = self.trainer.loss(chosen, self.trainer.examples)
            if self._is_wild(loss, limit):
                self._retreat(loss)
                return False
        is_spent = self.progress.has_converged(self.settings)
        self.progress = replace(self.progress, probe=() if is_spent else probe)
        return True

    def move_to(self, parameters: Array) -> None:
        """Between epochs. The optimiser keeps its momentum."""
        state = self.progress.state.copy()
        state[PARAMETERS] = parameters
        self.progress = replace(self.progress, state=state)
        self.trainer.restore(state, self.progress.steps)

    def snapshot(self) -> Progress:
        """``progress`` with its curves."""
        curve = tuple(self._validation_losses)
        return replace(self.progress, losses=tuple(self.losses), validation_losses=curve)

    def interrupted(self) -> Progress:
        """As of the last finished step, unless the epoch was on its way to diverge."""
        state, progress = self.trainer.state, replace(self.snapshot(), probe=())
        if self.trainer.steps == progress.steps or not np.isfinite(state).all():
            return progress
        return replace(progress, state=state, steps=self.trainer.steps, best=None)

    def _checkpoint(self, loss: float) -> _Checkpoint:
        return _Checkpoint(self.progress, len(self.losses), len(self._validation_losses), loss)

    def _retreat(self, loss: float) -> None:
        """To the calmest epoch, since the last one may have begun with wild weights already."""
        if not self.settings.may_slow_down or self.progress.caution < _LEAST_CAUTION:
            raise self._divergence(loss)
        progress, n_losses, n_validation_losses, _ = self._calmest
        del self.losses[n_losses:], self._validation_losses[n_validation_losses:]
        state = progress.state.copy()
        state[VELOCITY] = 0
        caution = self.progress.caution * _RETRY_FACTOR
        self.progress = replace(progress, state=state, caution=caution)
        self.trainer.restore(state, progress.steps)

    def _loss_at_rest(self, plan: Plan, shuffle: bool) -> float:
        """An epoch's loss without any steps. Noise, hints and penalties may make it high."""
        if "_at_rest" not in vars(self):
            state, steps = self.trainer.state, self.trainer.steps
            self.trainer.restore(Progress.start(self._initial.last, "").state, 0)
            self._at_rest = self.trainer.run_epoch(_slowed(plan, 0), len(self.losses), shuffle)
            self.trainer.restore(state, steps)
        return self._at_rest

    @cached_property
    def _tames_validation(self) -> bool:
        return self.is_guarded and self.validation is not None and has_wild_rows(self.validation)

    @cached_property
    def _tames_training(self) -> bool:
        """An outlier does not move a robust fit, but its constant loss would hide all gains."""
        is_watched = self.settings.has_robust_loss and self.settings.tol is not None
        return self.is_guarded and is_watched and has_wild_rows(self.trainer.examples)

    @cached_property
    def _samples(self) -> list[Chunk]:
        return [each.sample() for each in (self.trainer.examples, self.validation) if each]

    def _probe(self) -> tuple[float, ...]:
        return tuple(self.trainer.loss(self.progress.last, sample) for sample in self._samples)

    def _is_same_problem(self) -> bool:
        before = self.progress.probe
        is_alike = len(before) == len(self._samples) and self.stops_early == (
            self.progress.best is not None
        )
        return is_alike and all(map(partial(math.isclose, rel_tol=1e-4), self._probe(), before))

    def _is_wild(self, loss: float, limit: float) -> bool:
        """Measures untrained models only as far as it must: on a few rows, then on all."""
        if not math.isfinite(loss):
            return True
        for examples in (lambda: self._samples[0], lambda: self.trainer.examples):
            if loss > limit * self.progress.untrained_loss:
                self._measure_untrained(examples)
        negligible = np.finfo(self.progress.state.dtype).tiny ** 0.5
        return loss > limit * self.progress.untrained_loss + negligible

    def _measure_untrained(self, examples: Callable[[], Examples | Chunk]) -> None:
        """Weights trained on this problem set no standard, or it would rise with each call."""
        initial = self._initial.last
        untrained = [np.zeros_like(initial)] if self._goes_on else [np.zeros_like(initial), initial]
        losses = [self.trainer.loss(parameters, examples()) for parameters in untrained]
        worst = max(filter(math.isfinite, [self.progress.untrained_loss, *losses]))
        self.progress = replace(self.progress, untrained_loss=worst)

    def _divergence(self, loss: float) -> DivergenceError:
        return DivergenceError(
            f"Training diverged after {len(self.losses)} epochs: the loss is {loss:.3g}, "
            f"and an untrained model's is {self.progress.untrained_loss:.3g}. Lower "
            "learning_rate_init or momentum, or let standardize scale the data."
        )


def _slowed(plan: Plan, factor: float) -> Plan:
    return plan._replace(step=plan.step._replace(rate=plan.step.rate * factor))
