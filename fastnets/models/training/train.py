"""Training by gradient steps, as a function of a family, its examples and the settings."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Protocol

from sklearn.exceptions import ConvergenceWarning
from tqdm.auto import tqdm

from fastnets.kernels.training import Plan
from fastnets.models.estimator.state import TrainingInterrupted
from fastnets.models.training.descent import Descent
from fastnets.models.training.examples import Examples
from fastnets.models.training.lbfgs import run_lbfgs
from fastnets.models.training.progress import Progress, TrainingState
from fastnets.models.training.reading import TrainingSet
from fastnets.models.training.schedule import Settings
from fastnets.models.training.trainer import Learner, trainer_for
from fastnets.runtime import Array

Watch = Callable[[Progress], bool]
"""Sees each epoch's progress, and returns whether to stop."""


class Family(Protocol):
    """A kind of model. Its parameters are one flat vector, in standard units and in any order."""

    def start(self, examples: Examples) -> Array:
        """The first parameters."""

    def learner(self, examples: Examples, settings: Settings) -> Learner:
        """The kernels, and their layout. On a cluster, each task asks again."""

    def rate(self, examples: Examples, settings: Settings) -> float:
        """The learning rate, before its schedule."""

    def before_epoch(self, descent: Descent) -> float:
        """The weight decay of the coming epoch. It may also move the descent."""
        return descent.settings.decay(len(descent.losses))


def train(
    family: Family, data: TrainingSet, settings: Settings, watch: Watch | None = None
) -> Progress:
    """Goes on from the set's progress, if it has any. Ctrl-C raises ``TrainingInterrupted``."""
    examples, validation = data.examples, data.validation
    stops_early = settings.stops_early(examples, validation is not None)
    if stops_early and validation is None:
        examples, validation = examples.split(settings.validation_fraction, data.state.is_guarded)
    settings = settings.for_rows(len(examples), examples.dtype)
    progress = _progress_to_continue(family, examples, settings, data.state)
    step = settings.step._replace(decay=settings.decay(0))
    learner_for = partial(family.learner, settings=settings)
    trainer = trainer_for(examples, learner_for, step, settings.n_shards)
    tames = data.state.is_guarded and data.state.is_standardized
    descent = Descent(trainer, settings, progress, validation, stops_early, tames)
    stop = _Stop(descent, watch)
    try:
        if settings.solver == "lbfgs":
            run_lbfgs(descent, settings.decay(0) / data.state.total_weight(examples), stop)
        else:
            _run_epochs(family, descent, data.state, stop)
    except KeyboardInterrupt:
        interrupted = TrainingInterrupted()
        interrupted.progress = descent.interrupted()
        raise interrupted from None
    finally:
        stop.close()
    if stop.ran_out and settings.tol is not None:
        message = f"The loss was still falling after max_iter={settings.max_iter} epochs."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return descent.snapshot()


def _progress_to_continue(
    family: Family, examples: Examples, settings: Settings, state: TrainingState
) -> Progress:
    if not state.has_begun:
        return Progress.start(family.start(examples).astype(examples.dtype), settings.solver)
    progress = state.progress
    if progress.solver != settings.solver:
        return progress.afresh(settings.solver)
    if settings.is_one_pass:  # One pass has no time to settle again.
        slowdown = progress.slowdown if state.is_guarded else 1.0
        return replace(progress.afresh(settings.solver), slowdown=slowdown)
    return progress


def _run_epochs(
    family: Family, descent: Descent, state: TrainingState, stop: Callable[[], bool]
) -> None:
    settings, examples = descent.settings, descent.trainer.examples
    rate = family.rate(examples, settings)
    rows = 0.0 if settings.penalty_is_per_batch else state.total_weight(examples)
    while True:
        decay = family.before_epoch(descent)
        factor = settings.rate_factor(len(descent.losses))
        step = settings.step._replace(rate=rate * factor, decay=decay)
        plan = Plan(step, settings.batch_size, penalty_rows=rows, seed=state.seed)
        if descent.run_epoch(plan, settings.shuffle) and stop() and descent.finish():
            return


class _Stop:
    """Is asked after each epoch whether training should end, and shows how far it has come."""

    def __init__(self, descent: Descent, watch: Watch | None) -> None:
        self._descent, self._watch, self._first_epoch = descent, watch, len(descent.losses)
        settings = descent.settings
        self._bar = tqdm(total=settings.max_iter, unit="epoch") if settings.verbose else None
        self.ran_out = False
        """Whether only ``max_iter`` ended it."""

    def __call__(self) -> bool:
        descent = self._descent
        n_epochs = len(descent.losses) - self._first_epoch
        if self._bar is not None:
            self._bar.set_postfix(loss=descent.losses[-1], refresh=False)
            self._bar.update(n_epochs - self._bar.n)
        is_asked = self._watch is not None and self._watch(replace(descent.snapshot(), best=None))
        is_done = is_asked or descent.progress.has_converged(descent.settings)
        self.ran_out = not is_done and n_epochs == descent.settings.max_iter
        return is_done or self.ran_out

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
