"""A multilayer network, as ``train`` sees it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastnets.kernels.mlp.layout import Objective
from fastnets.models.data.inputs import check_choice
from fastnets.models.mlp.architecture import Architecture, flatten
from fastnets.models.mlp.initialization import RULES, check_given, draw_parameters
from fastnets.models.mlp.learner import learner_for
from fastnets.models.mlp.network import to_standard
from fastnets.models.training.examples import Examples
from fastnets.models.training.schedule import Settings
from fastnets.models.training.train import Family
from fastnets.models.training.trainer import Learner
from fastnets.models.training.units import Units
from fastnets.runtime import Array


@dataclass(frozen=True)
class MultilayerFamily(Family):
    architecture: Architecture
    objective: Objective
    init: Any
    x_units: Units | None
    """None if the inputs are left as they are."""

    def start(self, examples: Examples) -> Array:
        a = self.architecture
        if not isinstance(self.init, str):
            return to_standard(a, check_given(self.init, a), examples.x_scaling, examples.y_scaling)
        check_choice(self.init, "init", RULES)
        rng = np.random.default_rng(examples.order.seed)
        coefs, intercepts = a.split(draw_parameters(self.init, a, examples, rng))
        if self.x_units and not a.filters and (moments := self.x_units.moments).varies.any():
            # Nothing would ever correct the weights of a constant, and little those of a rare flag.
            spreads = np.minimum(4 * (moments.deviation / self.x_units.scaling.scale), 1)
            coefs[0] *= (spreads * moments.varies)[:, None]
        if a.skips:
            coefs[-1][-a.n_inputs :] = 0
        return flatten(coefs, intercepts)

    def learner(self, examples: Examples, settings: Settings) -> Learner:
        return learner_for(
            self.architecture, examples.dtype, self.objective, settings.batch_size, settings.solver
        )

    def rate(self, examples: Examples, settings: Settings) -> float:
        """Lower for wide layers, whose steps add up, and for small batches, which are noisy."""
        if settings.given_rate:
            return settings.given_rate
        fan_in, batch = max(64, *(n for n, _ in self.architecture.shapes)), settings.batch_size
        if settings.solver == "adam":
            return max(0.6 / fan_in, 0.04 / fan_in**0.5) * min(batch / 64, 1) ** 0.5
        return (1 - settings.momentum) * min(1.2 * batch**0.75, 25) / fan_in
