"""An RBF network: its outputs, its gradients, its linear solve and its training."""

from dataclasses import dataclass, replace

import numpy as np

from fastnets.reference import radial
from fastnets.reference.mlp import loss_terms
from fastnets.reference.optimizer import Optimizer


@dataclass
class Network:
    """``shapes`` holds each unit's σ, or the diagonal of its C, or its upper triangular C."""

    weights: np.ndarray
    centers: np.ndarray
    shapes: np.ndarray
    biases: np.ndarray
    kernel: str = "gaussian"
    loss: str = "squared_error"

    @classmethod
    def start(
        cls,
        centers: np.ndarray,
        sigma: float,
        n_outputs: int = 1,
        covariance: str = "spherical",
        kernel: str = "gaussian",
    ) -> "Network":
        (m, d), dtype = centers.shape, centers.dtype
        shape = {"spherical": sigma, "diagonal": np.ones(d) / sigma, "full": np.eye(d) / sigma}
        shapes = np.array([shape[covariance]] * m, dtype)
        weights, biases = np.zeros((m, n_outputs), dtype), np.zeros(n_outputs, dtype)
        return cls(weights, centers.copy(), shapes, biases, kernel)

    @property
    def parameters(self) -> list[np.ndarray]:
        return [self.weights, self.centers, self.shapes, self.biases]

    def _geometry(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """x − t, C (x − t), r and σ."""
        offsets = scaled = X[:, None] - self.centers
        if self.shapes.ndim == 2:
            scaled = offsets * self.shapes
        elif self.shapes.ndim == 3:
            scaled = np.einsum("jab,ijb->ija", self.shapes, offsets)
        sigma = abs(self.shapes) if self.shapes.ndim == 1 else np.ones(len(self.shapes))
        return offsets, scaled, np.sqrt((scaled**2).sum(axis=2)), sigma

    def design(self, X: np.ndarray) -> np.ndarray:
        return radial.value(self.kernel, *self._geometry(X)[2:])

    def outputs(self, X: np.ndarray) -> np.ndarray:
        return self.design(X) @ self.weights + self.biases

    def loss_and_gradients(
        self, X: np.ndarray, y: np.ndarray, row_weights: np.ndarray
    ) -> tuple[float, list[np.ndarray]]:
        """Of the mean of weight · loss, in the order of ``parameters``."""
        offsets, scaled, r, sigma = self._geometry(X)
        values, slopes = radial.value(self.kernel, r, sigma), radial.slope(self.kernel, r, sigma)
        terms, errors = loss_terms(self.loss, values @ self.weights + self.biases, y)
        deltas = errors * row_weights[:, None] / len(X)
        signals = deltas @ self.weights.T
        pulls = (2 * signals * slopes)[:, :, None] * scaled
        if self.shapes.ndim == 1:
            power = radial.sigma_power(self.kernel)
            centers = -pulls.sum(axis=0)
            shapes = (signals * (power * values - 2 * r**2 * slopes)).sum(axis=0) / self.shapes
        elif self.shapes.ndim == 2:
            centers, shapes = -pulls.sum(axis=0) * self.shapes, (pulls * offsets).sum(axis=0)
        else:
            centers = -np.einsum("ja,jab->jb", pulls.sum(axis=0), self.shapes)
            shapes = np.triu(np.einsum("ija,ijb->jab", pulls, offsets))
        gradients = [values.T @ deltas, centers, shapes, deltas.sum(axis=0)]
        return float(row_weights @ terms.sum(axis=1) / len(X)), gradients

    def solve(
        self,
        X: np.ndarray,
        y: np.ndarray,
        penalty: np.ndarray,
        row_weights: np.ndarray,
        fit_intercept: bool = True,
    ) -> None:
        """Minimises Σ weight · ‖z − y‖² + wᵀ · penalty · w in the weights and biases."""
        m = len(self.centers)
        design = np.hstack([self.design(X), np.ones((len(X), int(fit_intercept)))])
        system = (design.T * row_weights) @ design
        system[:m, :m] += penalty
        solution = np.linalg.solve(system, (design.T * row_weights) @ y)
        self.weights, self.biases = solution[:m], solution[m:].sum(axis=0)

    def train_epoch(
        self,
        X: np.ndarray,
        y: np.ndarray,
        optimizers: list[Optimizer],
        batch_size: int,
        row_weights: np.ndarray,
        decay: float = 0.0,
    ) -> float:
        """One pass, in order, with an optimiser for each of ``parameters``. Returns the loss."""
        total = 0.0
        for start in range(0, len(X), batch_size):
            rows = slice(start, start + batch_size)
            loss, gradients = self.loss_and_gradients(X[rows], y[rows], row_weights[rows])
            gradients[0] += decay * self.weights
            for values, gradient, own in zip(self.parameters, gradients, optimizers, strict=True):
                values += own.move(gradient)
            total += loss * len(X[rows])
        return total / len(X)


def optimizers_for(model: Optimizer, rates: tuple[float, float, float]) -> list[Optimizer]:
    """The biases go at the rate of the weights."""
    return [replace(model, rate=rate) for rate in (*rates, rates[0])]
