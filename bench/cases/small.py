"""Calls on a hundred rows or fewer, where Python's overhead is nearly all of the time."""

import numpy as np

from bench.case import Job, cases, fit, row
from bench.cases.kernels import distances, heights, interpolate_fit
from bench.cases.linear import exact
from bench.cases.local import lowess
from bench.cases.rbf import FIXED, regularization
from bench.cases.training import ADAM, PER_SAMPLE
from bench.datasets import points, waves

SCIPY, SKLEARN = {"rivals": ("scipy",)}, {"rivals": ("sklearn",)}


@cases(
    row("linear", like=exact, d=7, **SKLEARN),
    row("regularization", like=regularization, fit_intercept=False, **FIXED, **SKLEARN),
    row("interpolator", like=interpolate_fit, **SCIPY),
    row("distances", like=distances, d=3, **SCIPY),
    row("lowess", like=lowess, span=0.3, rivals=("fastlowess",), tolerance=1e-3),
    n=100,
    tolerance=1e-6,
)
def call(lib, n, like, **settings):
    return like(lib, n, **settings)


@cases(
    row("delta-rule", model="LinearRegressor", **PER_SAMPLE),
    row("mlp", model="MLPRegressor", hidden_layer_sizes=(100,), **ADAM | {"batch_size": 20}),
    n=100,
    **SKLEARN,
)
def train(lib, n, model, **settings):
    return fit(getattr(lib, model)(**settings), waves(n, 7))


@cases(n=100, tolerance=1e-6, **SCIPY)
def interpolate_one(lib, n):
    interpolator, x = lib.RBFInterpolator(*heights(n)), points(1, 2, seed=1)
    return Job(lambda: interpolator(x))


@cases(n=100, tolerance=0, **SCIPY)
def radius_one(lib, n):
    index, x = lib.NearestNeighbors(5, algorithm="kd_tree").fit(points(n, 3)), points(1, 3, seed=1)
    return Job(lambda: index.radius_neighbors(x, 0.3, False), lambda found: np.sort(found[0]))
