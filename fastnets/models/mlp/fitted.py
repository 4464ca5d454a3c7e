"""What the fit of a multilayer network learned."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from fastnets.models.data.records import Fit, require
from fastnets.models.data.scaling import Scaling
from fastnets.models.estimator.outputs import Classes, Outputs
from fastnets.models.mlp.architecture import Architecture, has_exp_link
from fastnets.models.mlp.network import Network
from fastnets.models.training.progress import TrainingState
from fastnets.runtime import Array


@dataclass(frozen=True)
class MultilayerFit(Fit, stored_as="multilayer_fit"):
    architecture: Architecture
    """As it is trained, with the outputs for any hints."""
    outputs: Outputs
    training: TrainingState
    keeps_constants: bool = False
    """Whether a target that never varied is predicted exactly as it was."""
    robust_spread: float = 1.0
    """Of the standard targets: the unit of ``huber_delta``."""

    def check(self) -> None:
        a = self.architecture
        require(self.outputs.n_outputs == a.n_outputs - a.n_hints, "the outputs")
        self.training.require_sizes(a.n_inputs, self.outputs.n_outputs, a.n_parameters)

    @property
    def typical_row(self) -> Array:
        return self.training.x_units.moments.mean

    @cached_property
    def network(self) -> Network:
        x, y = self.training.x_units, self.training.y_units
        scalings = x.scaling, y.exact_on_constants() if self.keeps_constants else y.scaling
        return Network(self.architecture, self.training.progress.chosen, *scalings).without_hints()

    @cached_property
    def halves(self) -> tuple[Network, Network]:
        """An autoencoder's encoder and decoder."""
        n_layers = len(self.architecture.activations)
        return self.network.layers(0, n_layers // 2), self.network.layers(n_layers // 2, n_layers)

    @property
    def coefs(self) -> list[Array]:
        return self.network.raw_weights[0]

    @property
    def intercepts(self) -> list[Array]:
        return self.network.raw_weights[1]

    @property
    def n_layers(self) -> int:
        return len(self.architecture.activations) + 1

    @property
    def n_iter(self) -> int:
        return len(self.training.progress.losses)

    @property
    def loss(self) -> float:
        return self.training.progress.losses[-1] if self.n_iter else np.nan

    def restated(self, x_scaling: Scaling, y_scaling: Scaling) -> Array:
        parameters = self.training.progress.chosen
        return self.network.restated(self.architecture, parameters, x_scaling, y_scaling)

    def resized(self, architecture: Architecture, parameters: Array) -> Self:
        training = replace(self.training, progress=self.training.progress.moved_to(parameters))
        return replace(self, architecture=architecture, training=training)

    def predict(self, X: Array, n_jobs: int | None) -> Array:
        return self.network.predict(X, n_jobs).reshape(-1, *self.outputs.shape)

    def probabilities(self, X: Array, n_jobs: int | None) -> Array:
        assert isinstance(self.outputs, Classes)
        outputs = self.network.predict(X, n_jobs)
        if self.architecture.loss == "squared_error":
            return self.outputs.probabilities(outputs)
        return np.hstack([1 - outputs, outputs]) if self.outputs.has_one_output else outputs

    def gradient(self, X: Array, n_jobs: int | None) -> Array:
        """Of ``predict`` for real targets, and of ``probabilities`` for classes."""
        slopes, loss = self.network.gradient(X, n_jobs), self.architecture.loss
        if not isinstance(self.outputs, Classes):
            if has_exp_link(loss):
                slopes *= (self.network.predict(X, n_jobs) / self.network.y_scaling.scale)[
                    ..., None
                ]
            return slopes.reshape(len(X), *self.outputs.shape, -1)
        outputs = self.network.predict(X, n_jobs)[:, :, None]
        if loss == "softmax":
            return outputs * (slopes - (outputs * slopes).sum(axis=1, keepdims=True))
        if loss == "logistic":
            slopes *= outputs * (1 - outputs)
            return np.hstack([-slopes, slopes]) if self.outputs.has_one_output else slopes
        return self.outputs.probability_slopes(outputs[:, :, 0], slopes)
