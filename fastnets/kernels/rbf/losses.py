"""The losses of an RBF network.

Each turns the outputs z into ``share · weights`` times the loss's derivative, which is p − y for
the means or probabilities p that it takes them for, and returns the weighted loss.
"""

import math

from fastnets.runtime import Array, compiled


@compiled
def squared_error(outputs: Array, y: Array, weights: Array, share: float) -> float:
    loss, (n_rows, n_outputs) = 0.0, y.shape
    for i in range(n_rows):
        for output in range(n_outputs):
            error = outputs[i * n_outputs + output] - y[i, output]
            outputs[i * n_outputs + output] = share * weights[i] * error
            loss += 0.5 * weights[i] * error * error
    return loss


@compiled
def softmax(outputs: Array, y: Array, weights: Array, share: float) -> float:
    """Σ y (log Σ exp z − z)."""
    loss, (n_rows, n_outputs) = 0.0, y.shape
    for i in range(n_rows):
        z, top, total = outputs[i * n_outputs :], -math.inf, 0.0
        for output in range(n_outputs):
            top = max(top, z[output])
        for output in range(n_outputs):
            loss += weights[i] * y[i, output] * (top - z[output])
            z[output] = _decay(top - z[output])
            total += z[output]
        loss += weights[i] * math.log(total)
        for output in range(n_outputs):
            z[output] = share * weights[i] * (z[output] / total - y[i, output])
    return loss


@compiled
def logistic(outputs: Array, y: Array, weights: Array, share: float) -> float:
    """Σ log(1 + exp z) − y z."""
    loss, (n_rows, n_outputs) = 0.0, y.shape
    for i in range(n_rows):
        for output in range(n_outputs):
            z = outputs[i * n_outputs + output]
            odds = _decay(abs(z))
            loss += weights[i] * (max(z, 0.0) - y[i, output] * z + math.log1p(odds))
            probability = (1.0 if z > 0 else odds) / (1 + odds)
            outputs[i * n_outputs + output] = share * weights[i] * (probability - y[i, output])
    return loss


@compiled
def _decay(x: float) -> float:
    """exp(−x), or 0 where it is lost in any sum, and its products could be denormal."""
    return 0.0 if x > 40 else math.exp(-x)


LOSSES = {"squared_error": squared_error, "softmax": softmax, "logistic": logistic}
