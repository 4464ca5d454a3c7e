"""Structure, prior knowledge and encodings for multilayer networks."""

import numpy as np

from bench.case import Job, cases, fit, row
from bench.cases.training import ADAM
from bench.datasets import strokes, waves

CONVOLUTION = {"image_shape": (28, 28), "filters": 16, "kernel_size": 5, "pool_size": 2}


def network(lib, **options):
    return lib.MLPRegressor(hidden_layer_sizes=(64,), **ADAM, **options)


@cases(
    row("plain"),
    row("skip-connections", skip_connections=True),
    row("input-noise", input_noise=0.05),
    row("weight-noise", weight_noise=0.01),
    row("smoothness", smoothness=0.01),
    n=50_000,
)
def train(lib, n, **options):
    return fit(network(lib, **options), waves(n, 16, np.float32))


@cases(n=50_000)
def hints(lib, n):
    data = waves(n, 16, np.float32)
    return fit(network(lib), data, hints=np.column_stack([data.y**2, np.abs(data.y)]))


@cases(n=5120, rivals=("torch",), target=2, slack=2)
def convolution(lib, n):
    model = lib.MLPClassifier(
        hidden_layer_sizes=(64,), activation="relu", convolution=CONVOLUTION, **ADAM
    )
    return fit(model, strokes(n))


@cases(row("shift", by="RandomShift", most=2), row("rotation", by="RandomRotation", most=5), n=2000)
def augment(lib, n, by, most):
    model = lib.MLPClassifier(hidden_layer_sizes=(64,), **ADAM)
    return fit(model, strokes(n), augment=getattr(lib, by)((28, 28), most))


@cases(n=50_000)
def grow_and_prune(lib, n):
    X, y, X_test, y_test = waves(n, 16, np.float32)
    model = network(lib).fit(X, y)
    return Job(lambda: lib.prune(lib.grow(model, 16), X, 32), lambda m: m.predict(X_test), y_test)


@cases(n=20_000)
def autoencoder(lib, n):
    X, _, X_test, _ = waves(n, 16, np.float32)
    model = lib.Autoencoder(4, **ADAM)
    return Job(lambda: model.fit(X), lambda m: m.inverse_transform(m.transform(X_test)), X_test)


@cases(n=200_000)
def thermometer(lib, n):
    X, encoder = waves(n, 8, np.float32).X, lib.ThermometerEncoder()
    return Job(lambda: encoder.inverse_transform(encoder.fit_transform(X)), truth=X)
