"""Training multilayer networks."""

from itertools import pairwise

import numpy as np

from bench.case import cases, fit, row
from bench.cases.training import ADAM, EPOCHS, MOMENTUM, PER_SAMPLE
from bench.datasets import blobs, waves

RIVALS = ("jax", "sklearn", "torch")


def train(lib, n, layers, dtype=np.float32, **settings):
    """A network with these layer sizes. One with ten outputs is a classifier."""
    d, *hidden, outputs = layers
    model, data = (lib.MLPClassifier, blobs) if outputs == 10 else (lib.MLPRegressor, waves)
    # PyTorch's first weights: after only ten epochs, the error still depends on them.
    settings = {"activation": "relu", "nesterovs_momentum": False, "init": "fan_in"} | settings
    # Three products for each layer, less the first layer's gradient with respect to its input.
    flops = EPOCHS * n * (6 * sum(a * b for a, b in pairwise(layers)) - 2 * d * hidden[0])
    network = model(hidden_layer_sizes=tuple(hidden), **settings)
    return fit(network, data(n, d, dtype, outputs), flops)


@cases(
    row("16-64-1", layers=(16, 64, 1), target=4),
    row("16-64-1-momentum", layers=(16, 64, 1), target=4, quick=True, **MOMENTUM),
    row("16-32-32-4", layers=(16, 32, 32, 4), target=4),
    row("16-32-32-4-momentum", layers=(16, 32, 32, 4), target=4, **MOMENTUM),
    row("784-128-10", layers=(784, 128, 10), n=5000, target=3),
    row("784-128-10-momentum", layers=(784, 128, 10), n=5000, target=3, **MOMENTUM),
    row("13-50-3", layers=(13, 50, 3), n=100_000),
    row("16-64-1-float64", layers=(16, 64, 1), n=100_000, dtype=np.float64),
    row("16-64-1-shards", layers=(16, 64, 1), n_shards=2, rivals=(), subset={}),
    n=200_000,
    rivals=RIVALS,
    subset={"sklearn": 200, "torch": 200, "twin": 200},
    **PER_SAMPLE,
)
def per_sample(lib, n, **settings):
    return train(lib, n, **settings)


@cases(
    row(
        "16-64-64-1-batch32",
        layers=(16, 64, 64, 1),
        n=64_000,
        batch_size=32,
        target=2,
        quick=True,
        subset={"sklearn": 6400, "torch": 6400, "twin": 6400},
    ),
    row(
        "4-32-16-4-full",
        layers=(4, 32, 16, 4),
        n=10_000,
        batch_size="full",
        activation="tanh",
        target=2,
        learning_rate_init=0.03,
    ),
    row("784-128-10-batch128", layers=(784, 128, 10), n=25_600, target=1.3),
    row(
        "256-512-512-10-batch256", layers=(256, 512, 512, 10), n=12_800, batch_size=256, target=1.2
    ),
    row("30-100-50-1-batch200", layers=(30, 100, 50, 1), n=40_000, batch_size=200),
    row("30-100-1-float64", layers=(30, 100, 1), n=40_000, batch_size=200, dtype=np.float64),
    rivals=RIVALS,
    **ADAM,
)
def adam(lib, n, **settings):
    return train(lib, n, **settings)


@cases(
    *(row(name, activation=name) for name in ("leaky_relu", "logistic", "tanh", "lecun_tanh")),
    *(row(name, loss=name) for name in ("absolute_error", "huber")),
    row("nesterov", solver="sgd", momentum=0.9, nesterovs_momentum=True),
    row("dropout", dropout=0.1),
    row("weight-decay", alpha=1e-4),
    row("early-stopping", early_stopping=True),
    n=50_000,
    **ADAM,
)
def option(lib, n, **settings):
    return train(lib, n, (16, 64, 1), **settings)


@cases(n=20_000)
def lbfgs(lib, n):
    model = lib.MLPRegressor(hidden_layer_sizes=(64,), solver="lbfgs", max_iter=50, random_state=0)
    return fit(model, waves(n, 16))


@cases(n=50_000)
def poisson(lib, n):
    data = waves(n, 16, np.float32)
    counts = data._replace(y=np.exp(data.y).round(), y_test=np.exp(data.y_test).round())
    return fit(lib.MLPRegressor(hidden_layer_sizes=(64,), loss="poisson", **ADAM), counts)


@cases(n=50_000)
def weighted_binary(lib, n):
    model = lib.MLPClassifier(hidden_layer_sizes=(64,), class_weight="balanced", **ADAM)
    return fit(model, blobs(n, 16, np.float32, 2), sample_weight=np.linspace(1, 2, n))
