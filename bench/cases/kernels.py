"""Kernel matrices, their products with vectors, and interpolation."""

import numpy as np

from bench.case import Job, cases, row
from bench.datasets import points

KERNELS = (
    *("multiquadric", "inverse_multiquadric", "inverse_quadratic", "exponential", "matern32"),
    *("matern52", "wendland", "linear", "cubic", "quintic", "thin_plate_spline"),
)


@cases(
    row("d16-float32", target=3.5, quick=True),
    row("d16-float64", target=3, dtype=np.float64),
    row("d128-float32", target=2, d=128),
    row("d128-float64", target=2, d=128, dtype=np.float64),
    row("d5-odd", n=3001, d=5),
    *(row(kernel, n=4000, kernel=kernel, rivals=()) for kernel in KERNELS),
    row("widths", n=4000, sigma=np.linspace(1, 2, 16), rivals=(), subset={}),
    row("norm", n=4000, norm=points(16, 16) / 4, rivals=(), subset={}),
    n=8000,
    rivals=("numpy", "jax", "sklearn"),
    tolerance=1e-4,
    subset={"twin": 2000},
    growth=2,
)
def matrix(lib, n, d=16, dtype=np.float32, **options):
    X, Y = points(n, d, dtype), points(n, d, dtype, seed=1)
    options = {"sigma": d**0.5 / 4} | options
    return Job(
        lambda: lib.kernel_matrix(X, Y, **options),
        lambda K: K[::37, ::41].copy(),
        flops=2 * n * n * d,
        dtype=dtype,
    )


@cases(
    row("float32", target=4, quick=True),
    row("float64", target=4, dtype=np.float64),
    row("narrow-float32", sigma=0.02),
    row("narrow-float64", sigma=0.02, dtype=np.float64),
    row("8-columns", n=16_000, columns=(8,)),
    n=32_000,
    rivals=("jax", "keops"),
    tolerance=1e-4,
    subset={"twin": 2000},
    growth=2,
)
def matvec(lib, n, dtype=np.float32, columns=(), sigma=0.3):
    """A wide Gaussian is summed on a grid, and a narrow one over all pairs."""
    X, Y = points(n, 3, dtype), points(n, 3, dtype, seed=1)
    weights = np.random.default_rng(2).random((n, *columns), dtype)
    return Job(lambda: lib.kernel_matvec(X, Y, weights, sigma=sigma))


@cases(row("d3", d=3), row("d41", n=100_000, d=41), n=1_000_000, rivals=("scipy",), tolerance=1e-9)
def distances(lib, n, d):
    """From one point to many."""
    X, Y = points(1, d), points(n, d, seed=1)
    return Job(lambda: lib.kernel_matrix(X, Y, kernel="linear"))


@cases(n=16_000)
def operator(lib, n):
    K = lib.kernel_operator(points(n, 3), sigma=0.3)
    return Job(lambda: K @ np.ones(n))


def heights(n):
    X = points(n, 2)
    return X, np.sin(6 * X).sum(axis=1)


@cases(
    row("thin-plate", target=2.5, rivals=("scipy",), subset={"twin": 5000}),
    row("auto", n=1500, kernel="gaussian", epsilon="auto", smoothing="auto"),
    n=5000,
    tolerance=1e-5,
)
def interpolate_fit(lib, n, **options):
    (X, y), Q = heights(n), points(1000, 2, seed=1)
    return Job(lambda: lib.RBFInterpolator(X, y, **options), lambda f: f(Q), np.sin(6 * Q).sum(1))


@cases(
    row("thin-plate", target=10, rivals=("scipy",), subset={"twin": 1000}, growth=2),
    row("gradient", method="gradient"),
    n=5000,
    tolerance=1e-5,
)
def interpolate_evaluate(lib, n, method="__call__"):
    evaluate, Q = getattr(lib.RBFInterpolator(*heights(n)), method), points(10 * n, 2, seed=1)
    return Job(lambda: evaluate(Q))


@cases(n=100_000, rivals=("scipy",), target=5, tolerance=1e-5, subset={"twin": 4000})
def interpolate_neighbors(lib, n):
    (X, y), Q = heights(n), points(n // 2, 2, seed=1)
    return Job(lambda: lib.RBFInterpolator(X, y, neighbors=32)(Q))


@cases(n=100_000)
def separability(lib, n):
    return Job(lambda: lib.separability_probability(n, n // 2))
