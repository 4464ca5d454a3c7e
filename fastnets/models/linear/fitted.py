"""What the fit of a linear model learned."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from fastnets.models.data.arrays import as_weights
from fastnets.models.data.records import FLOAT, Fit, require_table
from fastnets.models.data.scaling import Scaling
from fastnets.models.estimator.outputs import Values
from fastnets.models.mlp.architecture import Architecture
from fastnets.models.mlp.network import Network
from fastnets.models.training.progress import TrainingState
from fastnets.runtime import Array


def one_layer(training: TrainingState) -> Architecture:
    n_features, n_outputs = map(len, training.scalings)
    return Architecture(n_features, (), n_outputs, ("identity",))


@dataclass(frozen=True)
class LinearFit(Fit, stored_as="linear_fit"):
    outputs: Values
    training: TrainingState
    """Its parameters predict. After an exact solve too, training can go on from them."""
    slopes: Array
    levels: Array
    """These two are in the user's units, with a column for each target and all their digits."""

    def check(self) -> None:
        k = self.outputs.n_outputs
        d, _ = require_table(self.slopes, "coef_", None, k, dtypes=FLOAT)
        require_table(self.levels, "intercept_", k, dtypes=FLOAT)
        self.training.require_sizes(d, k, (d + 1) * k)

    @classmethod
    def trained(cls, outputs: Values, training: TrainingState) -> Self:
        slopes, levels = (as_weights(w, w.dtype) for [w] in _network_of(training).raw_weights)
        return cls(outputs, training, slopes, levels)

    @property
    def typical_row(self) -> Array:
        return self.training.x_units.moments.mean

    @cached_property
    def network(self) -> Network:
        return _network_of(self.training)

    @property
    def coef(self) -> Array:
        return self.slopes.T.reshape(*self.outputs.shape, -1)

    @property
    def intercept(self) -> Any:
        return self.levels.reshape(self.outputs.shape)[()]

    @property
    def n_iter(self) -> int:
        return 1 if self.training.progress.solver == "exact" else len(self.training.progress.losses)

    def restated(self, x_scaling: Scaling, y_scaling: Scaling) -> Array:
        network = self.network
        return network.restated(network.architecture, network.parameters, x_scaling, y_scaling)

    def predict(self, X: Array, n_jobs: int | None) -> Array:
        return self.network.predict(X, n_jobs).reshape(-1, *self.outputs.shape)

    def gradient(self, X: Array, n_jobs: int | None) -> Array:
        return np.repeat(self.coef[None], len(self.predict(X, n_jobs)), axis=0)


def _network_of(training: TrainingState) -> Network:
    return Network(one_layer(training), training.progress.chosen, *training.scalings)
