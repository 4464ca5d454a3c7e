"""Linear regression."""

import numpy as np

from bench.case import cases, fit, row
from bench.cases.training import ADAM, MOMENTUM, PER_SAMPLE
from bench.datasets import waves


@cases(
    row("per-sample", target=5, rivals=("sklearn",), **PER_SAMPLE),
    row("momentum", **MOMENTUM),
    row("adam", **ADAM),
    row("full-batch", **PER_SAMPLE | {"batch_size": "full"}),
    n=1_000_000,
)
def delta_rule(lib, n, **rule):
    rate = 0.5 if rule["batch_size"] == "full" else 1e-4
    model = lib.LinearRegressor(**rule | {"max_iter": 5, "learning_rate_init": rate})
    return fit(model, waves(n, 32), flops=5 * 4 * n * 32)


@cases(
    row("d32", target=4, quick=True, subset={"twin": 200_000}),
    row("d7-float32", d=7, dtype=np.float32, tolerance=1e-3),
    row("d201-4-outputs", n=100_000, d=201, outputs=4),
    n=1_000_000,
    rivals=("sklearn",),
    tolerance=1e-9,
)
def exact(lib, n, d=32, dtype=np.float64, outputs=1):
    return fit(lib.LinearRegressor(), waves(n, d, dtype, outputs))
