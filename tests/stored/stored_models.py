"""A small model of every kind, and the answers that later versions must get from its file.

``python tests/stored/stored_models.py`` writes the files of a new format version.
"""

from pathlib import Path

import numpy as np

import fastnets as fn
from fastnets.storage.files import VERSION

FOLDER = Path(__file__).parent

_rng = np.random.default_rng(0)
X, QUERIES = _rng.normal(size=(40, 3)), _rng.normal(size=(5, 3))
Y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]
LABELS = np.array(["low", "mid", "high"])[np.digitize(Y, [-0.5, 0.5])]
NORM = np.array([[1.0, 0.5, 0.0], [0.0, 1.0, 2.0]])
STEPS = {"max_iter": 3, "tol": None, "random_state": 0}
ALONE = {"n_members": 1, "random_state": 0}
FILTERS = {"filters": 2, "kernel_size": 2, "pool_size": 1}

RECIPES = {
    "autoencoder": lambda: fn.Autoencoder(2, **STEPS).fit(X),
    "interpolator": lambda: fn.RBFInterpolator(X, Y),
    "interpolator_local": lambda: fn.RBFInterpolator(X, Y, neighbors=12),
    "linear": lambda: fn.LinearRegressor().fit(X, Y),
    "linear_sgd": lambda: fn.LinearRegressor(solver="sgd", **STEPS).fit(X, Y),
    "local": lambda: fn.LocallyWeightedRegressor(span=0.5, robust_iter=1).fit(X, Y),
    "mlp_classifier": lambda: fn.MLPClassifier((5,), **STEPS).fit(X, LABELS),
    "mlp_filters": lambda: fn.MLPRegressor((3,), convolution=FILTERS, **STEPS).fit(X, Y),
    "mlp_regressor": lambda: fn.MLPRegressor((5, 3), early_stopping=True, **STEPS).fit(X, Y),
    "neighbors": lambda: fn.NearestNeighbors(3, norm=NORM).fit(X),
    "neighbors_classifier": lambda: fn.KNeighborsClassifier(3).fit(X, LABELS),
    "neighbors_regressor": lambda: fn.KNeighborsRegressor(3).fit(X, Y, 1 + X[:, 0] ** 2),
    "rbf_classifier": lambda: fn.RBFNetworkClassifier(6, random_state=0).fit(X, LABELS),
    "rbf_features": lambda: fn.RBFFeatures(4, random_state=0).fit(X),
    "rbf_regressor": lambda: fn.RBFNetworkRegressor(6, solver="adam", **STEPS).fit(X, Y),
    "regularization": lambda: fn.RegularizationNetwork().fit(X, Y),
    "table_encoder": lambda: fn.TableEncoder().fit(X),
    "tabular_classifier": lambda: fn.TabularClassifier(**ALONE).fit(X, LABELS),
    "tabular_regressor": lambda: fn.TabularRegressor(**ALONE).fit(X, Y),
    "thermometer": lambda: fn.ThermometerEncoder(3).fit(X),
}


def answers(model, queries=QUERIES):
    methods = "predict_proba", "predict", "transform", "kneighbors", "__call__"
    return np.asarray(next(getattr(model, m) for m in methods if hasattr(model, m))(queries))


if __name__ == "__main__":
    folder, expected = FOLDER / f"v{VERSION}", {"queries": QUERIES}
    folder.mkdir()  # Fails for a released version, whose files must stay as they are.
    for name, recipe in RECIPES.items():
        model = recipe()
        fn.save(model, folder / f"{name}.npz")
        expected[name] = answers(model)
    np.savez(folder / "expected.npz", **expected)
