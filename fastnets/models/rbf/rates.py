"""Learning rates for an RBF network's weights, centres and shapes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastnets.models.data.inputs import check_real
from fastnets.models.data.records import Record
from fastnets.models.rbf.layer import HiddenLayer
from fastnets.runtime import Array

_USUAL_ENERGY = 16


def check_rates(given: Any) -> tuple[float, ...]:
    name = "learning_rate_init"
    if np.ndim(given) == 0:
        return (check_real(given, name, "(0, inf)"),) * 3
    if np.shape(given) != (3,):
        raise ValueError(f"{name} must be 'auto', a number or three numbers, got {given!r}.")
    return tuple(check_real(rate, name) for rate in given)


@dataclass(frozen=True)
class Sizes(Record, stored_as="rbf_sizes"):
    """Of a network as its training began. Automatic rates follow from them."""

    sigma: float
    shape: float
    """σ, or 1/σ for units that learn C."""
    energy: float
    """The mean of ‖φ‖² over rows."""
    strain: float
    """Σ|wφ|, but at least 1. Large terms cancel, so a small step upsets them."""

    @classmethod
    def of(cls, layer: HiddenLayer, output: Array, X: Array, n_jobs: int | None) -> Self:
        squares = np.square(layer.packed(X.dtype).design(X, n_jobs), dtype=np.float64).mean(axis=0)
        sigma = float(np.median(layer.sigmas()))
        shape = sigma if layer.covariance == "spherical" else 1 / sigma
        strain = np.sqrt(squares) @ np.linalg.norm(output[:-1], axis=1)
        return cls(sigma, shape, float(squares.sum()), max(float(strain), 1.0))

    def for_sgd(self, batch_size: int, momentum: float) -> tuple[float, ...]:
        # The energy bounds the loss's curvature in the weights, so a pace of 1 is stable.
        pace = min(0.3 * (1 - momentum) * batch_size**0.75, 1)
        calm = pace / self.strain**2
        return pace / (1 + self.energy), 0.3 * calm * self.sigma**2, 0.1 * calm * self.shape**2

    def for_adam(self, batch_size: int, is_hybrid: bool) -> tuple[float, ...]:
        pace = 0.0015 * min(batch_size, 256) ** 0.5 / (1 if is_hybrid else self.strain)
        weights = pace * (0.1 if is_hybrid else 2) / max(self.energy / _USUAL_ENERGY, 1) ** 0.5
        return weights, pace * self.sigma, pace * self.shape / 2
