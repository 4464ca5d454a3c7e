"""Backpropagation. Without hidden layers it is the delta rule."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np

from fastnets.reference.convolution import convolve, filter_gradient
from fastnets.reference.optimizer import Optimizer

Array = np.ndarray

# Each gives the value and the slope at a net input.
ACTIVATIONS: dict[str, Callable[[Array], tuple[Array, Array]]] = {
    "identity": lambda n: (n, np.ones_like(n)),
    "relu": lambda n: (np.maximum(n, 0), 1.0 * (n > 0)),
    "leaky_relu": lambda n: (np.maximum(n, 0.01 * n), np.where(n > 0, 1, 0.01)),
    "tanh": lambda n: (np.tanh(n), np.cosh(n) ** -2),
    "logistic": lambda n: (1 / (1 + np.exp(-n)), 1 / (2 + 2 * np.cosh(n))),
    "lecun_tanh": lambda n: (1.716 * np.tanh(2 * n / 3), 1.144 * np.cosh(2 * n / 3) ** -2),
    "silu": lambda n: (n / (1 + np.exp(-n)), 1 / (1 + np.exp(-n)) + n / (2 + 2 * np.cosh(n))),
}


def loss_terms(name: str, z: Array, t: Array, quantile: float = 0.3) -> tuple[Array, Array]:
    """Each output's share of the loss, and the loss's derivative with respect to it."""
    e = z - t
    if name == "squared_error":
        return e**2 / 2, e
    if name == "absolute_error":
        return abs(e), np.sign(e)
    if name == "huber":
        return np.where(abs(e) <= 1, e**2 / 2, abs(e) - 0.5), e.clip(-1, 1)
    if name == "quantile":
        return np.maximum(-quantile * e, (1 - quantile) * e), (e > 0) * 1.0 - quantile * (e != 0)
    if name == "poisson":
        return np.exp(z) - t * z + t * np.log(np.where(t > 0, t, 1)) - t, np.exp(z) - t
    if name == "logistic":
        return np.logaddexp(0, z) - t * z, 1 / (1 + np.exp(-z)) - t
    if name == "softmax":
        log_probabilities = z - np.logaddexp.reduce(z, axis=1, keepdims=True)
        return -t * log_probabilities, np.exp(log_probabilities) - t
    raise ValueError(f"The loss {name!r} has no twin.")


@dataclass
class Network:
    coefs: list[Array]
    intercepts: list[Array]
    activations: Sequence[str]
    loss: str = "squared_error"
    skips: bool = False
    n_hints: int = 0
    convolution: tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]] | None = None
    """The image's (rows, columns, channels), and the filters' and pools' (rows, columns)."""

    def forward(self, X: Array, masks: Sequence[Array] = ()) -> tuple[list[Array], list[Array]]:
        """Every layer's inputs, then the outputs; and the slopes. ``masks`` scale hidden units."""
        values, slopes = [X], []
        for layer, (W, b) in enumerate(zip(self.coefs, self.intercepts, strict=True)):
            if self.skips and layer == len(self.coefs) - 1:
                values[-1] = np.hstack([values[-1], X])
            shares_weights = self.convolution and layer == 0
            net = convolve(X, W, b, *self.convolution) if shares_weights else values[-1] @ W + b  # type: ignore[misc]
            value, slope = ACTIVATIONS[self.activations[layer]](net)
            mask = masks[layer] if layer < len(masks) else 1
            values.append(value * mask)
            slopes.append(slope * mask)
        return values, slopes

    def outputs(self, X: Array) -> Array:
        return self.forward(X)[0][-1]

    def backward(self, values: list[Array], slopes: list[Array], errors: Array) -> list[Array]:
        """The gradients of the coefs, then of the intercepts, given those of the outputs."""
        coefs: list[Array] = []
        intercepts: list[Array] = []
        for layer in reversed(range(len(self.coefs))):
            deltas = errors[:, : slopes[layer].shape[1]] * slopes[layer]
            if self.convolution and layer == 0:
                pair = filter_gradient(values[0], self.coefs[0], deltas, *self.convolution)
            else:
                pair = values[layer].T @ deltas, deltas.sum(axis=0)
                errors = deltas @ self.coefs[layer].T
            coefs, intercepts = [pair[0], *coefs], [pair[1], *intercepts]
        return coefs + intercepts

    def loss_and_gradient(
        self, X: Array, targets: Array, weights: Array, masks: Sequence[Array] = ()
    ) -> tuple[float, list[Array]]:
        """The mean of the weighted losses. Hints, the last targets, count by squared error."""
        values, slopes = self.forward(X, masks)
        n = targets.shape[1] - self.n_hints
        terms, errors = loss_terms(self.loss, values[-1][:, :n], targets[:, :n])
        if self.n_hints:
            more = loss_terms("squared_error", values[-1][:, n:], targets[:, n:])
            terms, errors = np.hstack([terms, more[0]]), np.hstack([errors, more[1]])
        shares = weights[:, None] / len(X)
        return float((terms * shares).sum()), self.backward(values, slopes, errors * shares)

    def roughness_and_gradient(
        self, X: Array, moves: Array, step: float
    ) -> tuple[float, list[Array]]:
        """The mean of ‖z(x + step · move) − z(x)‖² / (2 step²)."""
        values, slopes = self.forward(np.vstack([X, X + step * moves]))
        rise = (values[-1][len(X) :] - values[-1][: len(X)]) / step
        errors = np.vstack([-rise, rise]) / (step * len(X))
        return float((rise**2).sum()) / (2 * len(X)), self.backward(values, slopes, errors)

    def train(
        self,
        X: Array,
        targets: Array,
        optimizer: Optimizer,
        epochs: int = 1,
        batch_size: int = 1,
        alpha: float = 0.0,
        weights: Array | None = None,
    ) -> list[float]:
        """Steps the weights in place, through the rows in order. Returns each epoch's mean loss."""
        weights = np.ones(len(X), X.dtype) if weights is None else weights / weights.mean()
        parts = self.coefs + self.intercepts
        optimizers, curve = [copy(optimizer) for _ in parts], []
        for _ in range(epochs):
            total = 0.0
            for start in range(0, len(X), batch_size):
                rows = slice(start, start + batch_size)
                loss, gradients = self.loss_and_gradient(X[rows], targets[rows], weights[rows])
                total += loss * len(X[rows])
                for part, gradient, own in zip(parts, gradients, optimizers, strict=True):
                    decay = alpha / len(X[rows]) if part.ndim == 2 else 0
                    part += own.move(gradient + decay * part)
            curve.append(total / len(X))
        return curve
