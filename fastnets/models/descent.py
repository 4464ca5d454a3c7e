"""The one training loop: epochs, early stopping and the guard against divergence."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastnets.kernels.examples import Chunk
from fastnets.kernels.training import Plan
from fastnets.models.examples import Examples
from fastnets.models.progress import Progress
from fastnets.models.schedule import Settings
from fastnets.models.training import Trainer
from fastnets.runtime import Array

# Training has diverged at this many times an untrained model's loss. Early steps may overshoot.
_WILD, _WILD_WHEN_SETTLED, _STEPS_TO_SETTLE = 100, 2, 100
_RETRY_FACTOR, _LEAST_CAUTION = 0.25, 1e-12


class DivergenceError(ValueError):
    """The loss grew without bound. The model is left as it was before the call."""


@dataclass
class Descent:
    """One call's training. ``progress`` is always as of the last finished epoch."""

    trainer: Trainer
    settings: Settings
    progress: Progress
    validation: Examples | None
    stops_early: bool

    def __post_init__(self) -> None:
        if self.progress.losses and not self._is_same_problem():
            self.progress = self.progress.afresh(self.progress.solver)
        self._initial = self.progress.last
        self.trainer.restore(self.progress.state, self.progress.steps)

    def run_epoch(self, plan: Plan, shuffle: bool, may_slow_down: bool) -> None:
        """If ``may_slow_down``, an epoch that diverges is repeated at a lower rate."""
        while True:
            factor = self.progress.slowdown * self.progress.caution
            slowed = plan._replace(step=plan.step._replace(rate=plan.step.rate * factor))
            loss = self.trainer.run_epoch(slowed, len(self.progress.losses), shuffle)
            state = self.trainer.state
            if np.isfinite(state).all() and not self._is_wild(loss, _WILD):
                return self.record(state, loss)
            if not may_slow_down or self.progress.caution < _LEAST_CAUTION:
                raise self._divergence(loss)
            self.progress = replace(self.progress, caution=self.progress.caution * _RETRY_FACTOR)
            self.trainer.restore(self.progress.state, self.progress.steps)

    def record(self, state: Array, loss: float) -> None:
        losses = (*self.progress.losses, loss)
        progress = replace(self.progress, state=state, steps=self.trainer.steps, losses=losses)
        if self.validation is not None:
            validation_loss = self.trainer.loss(progress.last, self.validation)
            curve = (*progress.validation_losses, validation_loss)
            progress = replace(progress, validation_losses=curve)
            loss = validation_loss if self.stops_early else loss
        self.progress = progress.judged(loss, self.settings, self.stops_early)

    def finish(self) -> Progress:
        """Checks the last steps, which no epoch's loss has seen."""
        probe = self._probe()
        limit = _WILD if self.progress.steps < _STEPS_TO_SETTLE else _WILD_WHEN_SETTLED
        chosen = self.progress.chosen
        loss = (
            probe[0] if self.progress.best is None else self.trainer.loss(chosen, self._samples[0])
        )
        if self._is_wild(loss, limit):
            loss = self.trainer.loss(chosen, self.trainer.examples)
            if self._is_wild(loss, limit):
                raise self._divergence(loss)
        is_spent = self.progress.has_converged(self.settings)
        return replace(self.progress, probe=() if is_spent else probe)

    def interrupted(self) -> Progress:
        """As of the last finished step, unless the epoch was on its way to diverge."""
        state = self.trainer.state
        if self.trainer.steps == self.progress.steps or not np.isfinite(state).all():
            return replace(self.progress, probe=())
        return replace(self.progress, state=state, steps=self.trainer.steps, best=None, probe=())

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
        return is_alike and np.allclose(self._probe(), before, rtol=1e-4, atol=0)

    def _is_wild(self, loss: float, limit: float) -> bool:
        """Measures untrained models only as far as it must: on a few rows, then on all."""
        if not math.isfinite(loss):
            return True
        for examples in (lambda: self._samples[0], lambda: self.trainer.examples):
            if loss > limit * self.progress.untrained_loss:
                self._measure_untrained(examples)
        return (
            loss > limit * self.progress.untrained_loss + np.finfo(self._initial.dtype).tiny ** 0.5
        )

    def _measure_untrained(self, examples: Callable[[], Examples | Chunk]) -> None:
        untrained = self._initial, np.zeros_like(self._initial)
        losses = [self.trainer.loss(parameters, examples()) for parameters in untrained]
        worst = max(filter(math.isfinite, [self.progress.untrained_loss, *losses]))
        self.progress = replace(self.progress, untrained_loss=worst)

    def _divergence(self, loss: float) -> DivergenceError:
        return DivergenceError(
            f"Training diverged after {len(self.progress.losses)} epochs: the loss is {loss:.3g}, "
            f"and an untrained model's is {self.progress.untrained_loss:.3g}. Lower "
            "learning_rate_init or momentum, or let standardize scale the data."
        )
