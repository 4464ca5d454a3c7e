"""Writes ``v1/settings/``: files with the state that the recipes do not reach, and how they go on.

Run it from a checkout of the release that wrote format 1.
"""

import warnings
from copy import deepcopy

import numpy as np
from stored_models import FOLDER, LABELS, STEPS, X, Y, answers

import fastnets as fn

SETTINGS = FOLDER / "v1" / "settings"
WEIGHTS = 1.0 + np.arange(len(X)) % 3
FLAGGED = np.c_[X[:, :2], X[:, 2] > 1]

# The model, its X and y, and further arguments of fit.
CASES = {
    "huber": (fn.MLPRegressor(4, loss="huber", **STEPS), X, Y, {"sample_weight": WEIGHTS}),
    "absolute": (fn.MLPRegressor(4, loss="absolute_error", **STEPS), X, Y, {}),
    "poisson": (fn.MLPRegressor(4, loss="poisson", solver="sgd", **STEPS), X, abs(Y), {}),
    "hints": (fn.MLPRegressor(4, **STEPS), X, np.c_[Y, 0 * Y], {"hints": X[:, 0]}),
    "flags": (fn.MLPRegressor(4, **STEPS), FLAGGED, Y, {}),
    "converged": (fn.MLPRegressor(4, early_stopping=True, random_state=0), X, Y, {}),
    "binary": (fn.MLPClassifier(4, class_weight="balanced", **STEPS), X, Y > 0, {}),
    "multilabel": (fn.MLPClassifier(4, loss="squared_error", **STEPS), X, X > 0, {}),
    "linear_adam": (fn.LinearRegressor(solver="adam", **STEPS), X, np.c_[Y, -Y], {}),
    "rbf_hybrid": (fn.RBFNetworkRegressor(5, covariance="full", **STEPS), X, Y, {}),
    "rbf_steps": (fn.RBFNetworkClassifier(5, batch_size=4, **STEPS), X, LABELS, {}),
    "rbf_direct": (fn.RBFNetworkClassifier(centers=X[:5], random_state=0), X, LABELS, {}),
}


def course(model, name):
    """The answers now, after a warm start, and after one more pass over rows in other units."""
    _, rows, y, arguments = CASES[name]
    with warnings.catch_warnings(action="ignore"):
        warm = deepcopy(model).set_params(warm_start=True).fit(rows, y, **arguments)
        if getattr(model, "class_weight", None):
            return [answers(model), answers(warm)]
        further = deepcopy(model).partial_fit(rows * [9, 1, 1], y, **arguments)
    return [answers(model), answers(warm), answers(further)]


if __name__ == "__main__":
    SETTINGS.mkdir()
    expected = {}
    for name, (model, rows, y, arguments) in CASES.items():
        fn.save(model.fit(rows, y, **arguments), SETTINGS / f"{name}.npz")
        expected[name] = course(model, name)
    np.savez(SETTINGS / "expected.npz", **expected)
