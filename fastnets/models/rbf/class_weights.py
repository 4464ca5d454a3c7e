"""Parts what a classifier's weights say of its classes from what they say of single rows."""

import numpy as np

from fastnets.runtime import Array


def within_classes(weights: Array, y: Array) -> Array:
    """Positive weights, less any factor that goes with a column of y. Their mean is kept.

    Such a factor moves a class's prior. The tuner would take it for precision, and would shrink
    the width until it fitted each row of a heavy class exactly.
    """
    if weights.min() == weights.max():
        return weights
    logs, classes = np.log(weights, dtype=np.float64), np.column_stack([y, np.ones(len(y))])
    rest = np.exp(logs - classes @ np.linalg.lstsq(classes, logs, rcond=1e-6)[0])
    return rest * (weights.mean() / rest.mean())
