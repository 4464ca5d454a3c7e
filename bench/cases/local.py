"""LOWESS and locally weighted regression."""

import numpy as np

from bench.case import Job, cases, fit_predict, row
from bench.datasets import points, waves


@cases(
    row(
        "exact",
        n=20_000,
        target=15,
        quick=True,
        rivals=("fastlowess", "statsmodels"),
        subset={"statsmodels": 4000, "twin": 4000},
    ),
    row("delta-20k", n=20_000, delta=0.01, target=2),
    # Here fastlowess strays by 2e-3 from statsmodels and from us, who agree to 1e-9.
    row("delta-1M", n=1_000_000, delta=0.01, target=2, tolerance=5e-3),
    row("wide", n=10_000, span=2 / 3),
    rivals=("fastlowess",),
    growth=2,
    tolerance=1e-3,
)
def lowess(lib, n, span=0.1, delta=0.0):
    x = points(n, 1).ravel()
    y = np.sin(6 * x) + 0.1 * np.random.default_rng(1).standard_normal(n)
    return Job(lambda: lib.lowess(x, y, span=span, robust_iter=3, delta=delta), truth=np.sin(6 * x))


@cases(
    row("degree1", target=4, quick=True, n_neighbors=100),
    row("degree2", target=4, n_neighbors=100, degree=2),
    row("d5-k37", n=30_000, d=5, n_neighbors=37),
    row("span0.75", n=4000, span=0.75),
    n=100_000,
    rivals=("fastloess",),
    subset={"twin": 2000},
    tolerance=1e-6,
)
def loess(lib, n, d=3, degree=1, **neighbourhood):
    """Classical LOESS, evaluated at its own points."""
    X, y, *_ = waves(n, d)
    model = lib.LocallyWeightedRegressor(degree=degree, alpha=0, standardize=False, **neighbourhood)
    return Job(lambda: model.fit(X, y).predict(X))


@cases(
    row("defaults"),
    row("degree0", n_neighbors=50, degree=0),
    row("uniform", n_neighbors=50, kernel="uniform"),
    row("all-points", n=20_000, bandwidth=0.3, kernel="gaussian"),
    row("robust", n_neighbors=50, robust_iter=2),
    row("gradient-rule", n_neighbors=50, solver="gradient"),
    row("float32-4-outputs", n_neighbors=50, dtype=np.float32, outputs=4),
    n=50_000,
)
def option(lib, n, dtype=np.float64, outputs=1, **options):
    return fit_predict(lib.LocallyWeightedRegressor(**options), waves(n, 3, dtype, outputs))


@cases(row("interval", method="predict_interval"), row("slopes", method="gradient"), n=50_000)
def statistics(lib, n, method):
    X, y, *_ = waves(n, 3)
    model = lib.LocallyWeightedRegressor(n_neighbors=50)
    return Job(lambda: getattr(model.fit(X, y), method)(X))
