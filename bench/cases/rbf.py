"""Regularization networks and RBF networks."""

import numpy as np

from bench.case import Job, cases, fit, row
from bench.cases.training import ADAM, PER_SAMPLE
from bench.datasets import blobs, waves
from bench.surrogates import SIZES, simulated

FIXED = {"sigma": 2.0, "alpha": 0.1, "standardize": False}


@cases(
    row(
        "fixed-alpha",
        n=8000,
        target=2,
        rivals=("sklearn",),
        subset={"twin": 4000},
        growth=3,
        fit_intercept=False,
        **FIXED,
    ),
    row("defaults"),
    row("gcv", sigma=2.0, alpha="gcv"),
    row("validation", sigma=2.0, alpha="validation"),
    row("cg", n=10_000, solver="cg", **FIXED),
    n=2000,
    tolerance=1e-6,
)
def regularization(lib, n, **options):
    return fit(lib.RegularizationNetwork(**options), waves(n, 8))


@cases(
    *(row(function.__name__, function=function, n=n) for function, (n, _) in SIZES.items()),
    rivals=("sklearn_ard",),
    target=8,
    slack=1.1,
    once=True,
)
def surrogate(lib, n, function):
    return fit(lib.RegularizationNetwork(), simulated(function, n))


@cases(
    row("direct", target=4, rivals=("sklearn",), solver="direct"),
    row("svd", n=40_000, solver="svd", alpha=0.0),
    row("cg", solver="cg"),
    n=200_000,
    tolerance=1e-3,
)
def fixed_centres(lib, n, **options):
    """One centre for every 200 rows."""
    data = waves(n, 8)
    model = lib.RBFNetworkRegressor(centers=data.X[: max(10, n // 200)], **FIXED | options)
    return fit(model, data)


@cases(
    row("per-sample", target=4, rivals=("jax",), quick=True, subset={"twin": 500}, **PER_SAMPLE),
    row("adam", target=2, rivals=("jax",), subset={"twin": 5000}, **ADAM),
    row("per-sample-odd", n=50_000, d=5, m=50, rivals=("jax",), **PER_SAMPLE),
    row("diagonal", n=50_000, covariance="diagonal", **ADAM),
    row("full", n=20_000, covariance="full", **ADAM),
    n=100_000,
)
def gradient(lib, n, d=8, m=128, **settings):
    """Weights, centres and widths trained together."""
    data = waves(n, d, np.float32)
    return fit(lib.RBFNetworkRegressor(centers=data.X[:m], sigma=2.0, **settings), data)


@cases(n=20_000, rivals=("erbf",), target=10, slack=1, once=True)
def learned_widths(lib, n):
    model = lib.RBFNetworkRegressor(
        n_centers=64, covariance="diagonal", solver="hybrid", random_state=0
    )
    return fit(model, waves(n, 8))


@cases(
    row("regressor", model="RBFNetworkRegressor", data=waves),
    row("classifier", model="RBFNetworkClassifier", data=blobs),
    row("random-dmax", model="RBFNetworkRegressor", data=waves, centers="random", sigma="dmax"),
    n=20_000,
)
def defaults(lib, n, model, data, **options):
    return fit(getattr(lib, model)(random_state=0, **options), data(n, 8))


@cases(n=100_000)
def features(lib, n):
    X = waves(n, 8, np.float32).X
    return Job(lambda: lib.RBFFeatures(n_centers=100, random_state=0).fit_transform(X))
