"""A linear model, as ``train`` sees it."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastnets.kernels.delta_rule import train_delta_rule
from fastnets.kernels.mlp.layout import Objective
from fastnets.models.linear.fitted import one_layer
from fastnets.models.mlp.learner import learner_for
from fastnets.models.training.examples import Examples
from fastnets.models.training.progress import TrainingState
from fastnets.models.training.schedule import Settings
from fastnets.models.training.train import Family
from fastnets.models.training.trainer import Learner
from fastnets.models.training.units import Units
from fastnets.runtime import Array


@dataclass(frozen=True)
class DeltaRule(Family):
    state: TrainingState
    has_intercept: bool
    is_batch_rule: bool

    def start(self, examples: Examples) -> Array:
        return np.zeros(one_layer(self.state).n_parameters)

    def learner(self, examples: Examples, settings: Settings) -> Learner:
        objective, batch = Objective(bias_rate=float(self.has_intercept)), settings.batch_size
        architecture = one_layer(self.state)
        learner = learner_for(architecture, examples.dtype, objective, batch, settings.solver)
        return replace(learner, train_samples=train_delta_rule if batch == 1 else None)

    def rate(self, examples: Examples, settings: Settings) -> float:
        """Stable for the longest row, and lower for many rows, whose noise then averages out."""
        if settings.given_rate:
            return settings.given_rate
        state, batch = self.state, settings.batch_size
        n_rows = state.x_units.n_rows * len(examples) // len(examples.X)  # Of all partial fits.
        calm = min((100 * batch / n_rows) ** 0.5, 1)
        x, y = _standard_size(state.x_units), _standard_size(state.y_units)
        total_square = x @ x + self.has_intercept or 1.0
        if settings.solver == "adam":
            return 0.05 * calm * (y.max() or 1) / total_square**0.5
        longest = examples.reduce(partial(_longest_row, self.has_intercept), max)
        curvature = float(longest) / batch + settings.decay(0) / state.total_weight(examples)
        if batch > 1:
            sample = examples.sample()
            scaled = sample.X * np.sqrt(sample.weights / len(sample.X))[:, None]
            curvature += float(np.linalg.norm(scaled, 2)) ** 2 + self.has_intercept
        stable = 1 / (curvature or 1)
        if batch == n_rows or self.is_batch_rule:
            return stable
        return (1 - settings.momentum) * min(stable, calm * batch**0.5 / total_square)


def _longest_row(has_intercept: bool, examples: Examples) -> float:
    """The largest weighted square of a row's length."""
    return max(
        (chunk.weights * (np.einsum("ij,ij->i", chunk.X, chunk.X) + has_intercept)).max()
        for chunk in examples.chunks(2**17 // examples.X.shape[1] + 1)
    )


def _standard_size(units: Units) -> Array:
    """Each column's root mean square in the units in which it is learned."""
    moments, scaling = units.moments, units.scaling
    return np.hypot(moments.mean - scaling.shift, moments.deviation) / scaling.scale
