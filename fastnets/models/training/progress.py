"""All that training must remember to go on exactly where it stopped."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastnets.kernels.optimizer import N_KEPT_ROWS, PARAMETERS
from fastnets.models.data.inputs import check_integer
from fastnets.models.data.records import FLOAT, Record, require, require_table
from fastnets.models.data.scaling import Scaling
from fastnets.models.training.examples import Examples
from fastnets.models.training.schedule import Settings
from fastnets.models.training.units import Units
from fastnets.runtime import Array

_SLOWDOWN = 0.3


@dataclass(frozen=True)
class Progress(Record, stored_as="progress"):
    state: Array
    """The parameters, velocities and squares after the last step, in natural order."""
    solver: str
    steps: int = 0
    losses: tuple[float, ...] = ()
    validation_losses: tuple[float, ...] = ()
    best: Array | None = None
    """The parameters with the lowest validation loss, under early stopping."""
    lowest_loss: float = math.inf
    stalled: int = 0
    """Epochs since the last one that gained ``tol``."""
    slowdown: float = 1.0
    """What the adaptive schedule has done to the rate."""
    caution: float = 1.0
    """What divergence has done to an automatic rate."""
    untrained_loss: float = 0.0
    probe: tuple[float, ...] = ()
    """Losses of the last parameters on a few rows. They tell whether a warm start has new data."""

    def check(self) -> None:
        _, size = require_table(self.state, "the optimiser", N_KEPT_ROWS, None, dtypes=FLOAT)
        check_integer(self.steps, "The number of steps", 0)
        if self.best is not None:
            require_table(self.best, "the best weights", size, dtypes=[self.state.dtype])

    @classmethod
    def start(cls, parameters: Array, solver: str) -> Self:
        state = np.zeros((N_KEPT_ROWS, len(parameters)), parameters.dtype)
        state[PARAMETERS] = parameters
        return cls(state, solver)

    @property
    def last(self) -> Array:
        return self.state[PARAMETERS]

    @property
    def chosen(self) -> Array:
        return self.last if self.best is None else self.best

    def afresh(self, solver: str) -> Self:
        """For a new problem: on from the chosen parameters, with no record to beat."""
        restarted = replace(self, best=None, lowest_loss=math.inf, stalled=0, slowdown=1.0)
        if self.best is None and solver == self.solver:
            return restarted
        return replace(
            restarted, state=self.start(self.chosen, solver).state, solver=solver, steps=0
        )

    def moved_to(self, parameters: Array) -> Self:
        """Other parameters, or the same in other units. Only the curves carry over."""
        fresh = self.start(parameters.astype(self.state.dtype), self.solver)
        return replace(fresh, losses=self.losses, validation_losses=self.validation_losses)

    def judged(self, loss: float, settings: Settings, keep_best: bool) -> Self:
        """After an epoch whose monitored loss was ``loss``."""
        has_gained = loss < self.lowest_loss * (1 - (settings.tol or 0))
        stalled = 0 if has_gained else self.stalled + 1
        # Two slowdowns fit into the patience, and each has some epochs to show its worth.
        period = settings.n_iter_no_change // 3 + 1
        slows = settings.is_adaptive and stalled and stalled % period == 0
        return replace(
            self,
            best=self.last if keep_best and loss < self.lowest_loss else self.best,
            lowest_loss=min(self.lowest_loss, loss),
            stalled=stalled,
            slowdown=self.slowdown * (_SLOWDOWN if slows else 1),
        )

    def has_converged(self, settings: Settings) -> bool:
        return settings.tol is not None and self.stalled >= settings.n_iter_no_change


_NOT_BEGUN = Progress(np.empty((N_KEPT_ROWS, 0)), "")


@dataclass(frozen=True)
class TrainingState(Record, stored_as="training_state"):
    seed: int
    x_units: Units
    y_units: Units
    progress: Progress = _NOT_BEGUN
    is_guarded: bool = False
    """Whether training minds flags, wild rows, rare classes and a settled rate.

    A fit that began without that goes on without it.
    """

    def check(self) -> None:
        require(check_integer(self.seed, "The seed", 0) < 2**63, "the seed")

    def require_sizes(self, n_features: int, n_outputs: int, n_parameters: int) -> None:
        sizes = len(self.x_units.scaling), len(self.y_units.scaling), len(self.progress.last)
        require(sizes == (n_features, n_outputs, n_parameters), "the training")

    @property
    def has_begun(self) -> bool:
        return self.progress.state.size > 0

    @property
    def is_standardized(self) -> bool:
        """Whether a row's distance from zero tells if it is wild."""
        x = self.x_units
        return bool((x.scaling.scale[x.moments.varies] != 1).any())

    @property
    def scalings(self) -> tuple[Scaling, Scaling]:
        return self.x_units.scaling, self.y_units.scaling

    @property
    def loss_curve(self) -> list[float]:
        return list(self.progress.losses)

    @property
    def validation_curve(self) -> list[float]:
        return list(self.progress.validation_losses)

    def total_weight(self, examples: Examples) -> float:
        """Of all the rows so far, without the share that is held out."""
        return self.x_units.moments.weight * len(examples) / len(examples.X)
