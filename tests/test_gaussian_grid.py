import pickle

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastnets import kernel_matvec, kernel_operator
from fastnets.kernels.gaussian_grid import GaussianGrid
from fastnets.reference import kernel_matrix as twin


def on_grid(X, Y, weights, sigma, dtype):
    low, high = (X.min(axis=0) + Y.min(axis=0)) / 2, (X.max(axis=0) + Y.max(axis=0)) / 2
    grid = GaussianGrid.covering(low, high, sigma, dtype)
    return grid.gather(X, grid.spread([(slice(None), Y)], weights, None), None)


@pytest.mark.kernel
@given(n=st.integers(1, 200), m=st.integers(1, 300), d=st.integers(1, 3), sigma=st.floats(0.4, 50))
@example(n=97, m=1, d=3, sigma=0.4)
def test_matches_twin_far_from_the_origin(dtype, n, m, d, sigma):
    rng = np.random.default_rng(n + m)
    X, Y = (1.7e9 + rng.random((size, d)) * [2, 0.1, 1][:d] for size in (n, m))
    weights = rng.random(m)
    expected = twin.kernel_matvec(X, Y, weights, sigma=sigma)
    tolerance = max(np.finfo(dtype).eps, 1e-14)
    assert_allclose(on_grid(X, Y, weights, sigma, dtype), expected, rtol=tolerance)


def test_tiny_values_keep_their_digits():
    X, Y = np.linspace(0, 20, 999)[:, None], np.zeros((1, 1))
    assert_allclose(on_grid(X, Y, np.ones(1), 1.0, float), np.exp(-(X[:, 0] ** 2) / 2), rtol=1e-13)


@pytest.mark.parametrize(
    "options", [{"sigma": 0.5}, {"sigma": [0.5, 2]}, {"norm": [[1, 2]]}, {"sigma": 1e80}]
)
def test_large_sums_agree_with_small_ones(rng, dtype, options, monkeypatch):
    X, Y = (rng.normal(size=(size, 2)).astype(dtype) for size in (12_000, 9_000))
    weights = rng.random((len(Y), 2), dtype)
    expected = kernel_matvec(X[::100], Y, weights, **options)
    monkeypatch.delattr("fastnets.models.pairwise.functions.Expansion")
    found = kernel_matvec(X, Y, weights, **options)
    assert found.dtype == dtype
    assert_allclose(found[::100], expected, rtol=32 * np.finfo(dtype).eps)
    operator = pickle.loads(pickle.dumps(kernel_operator(X, Y, n_jobs=1, **options)))
    assert_array_equal(operator @ weights, found)


@pytest.mark.parametrize(("low", "high"), [(0, 1e4), (-1e300, 1e300), (1e15, 1e15)])
def test_no_grid_where_it_would_be_huge_or_uneven(low, high):
    assert GaussianGrid.covering(np.full(3, low), np.full(3, high), 1.0, float) is None
