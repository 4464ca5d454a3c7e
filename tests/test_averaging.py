"""Weighted means and votes over neighbours against their twin, and the twin by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastnets.kernels.neighbors.averaging import Averager, Ballots, Weighting
from fastnets.kernels.neighbors.candidates import Neighbors
from fastnets.reference import neighbors as twin

pytestmark = pytest.mark.kernel


def test_twin_by_hand():
    distances, copies = np.array([[1.0, 2, 4], [0, 0, 1]]), np.array([[1, 0.5, 9], [1, 3, 1]])
    # Of three places the first row fills 1, ½ and 1½, which over the distances are 8 : 2 : 3.
    shares = twin.weights(distances, 3, "distance", copies)
    assert_allclose(shares, [[8 / 13, 2 / 13, 3 / 13], [1 / 3, 2 / 3, 0]])
    indices = np.array([[0, 1, 2], [2, 1, 0]])
    assert_allclose(twin.mean(np.array([13, 39, 0]), indices, shares), [14, 26])
    votes = twin.vote(np.array([1, 0, 1]), 2, indices, shares)
    assert_allclose(votes, [[2 / 13, 11 / 13], [2 / 3, 1 / 3]])


@given(
    n=st.sampled_from([1, 7, 3000]),
    k=st.integers(1, 20),
    closeness=st.sampled_from(["uniform", "distance", "given"]),
    has_copies=st.booleans(),
)
def test_means_and_votes(dtype, n, k, closeness, has_copies):
    rng, shape = np.random.default_rng(k), (n, k + 3)
    distances = np.sort(rng.integers(40, size=shape) / 8).astype(dtype)
    found = Neighbors(distances, rng.integers(50, size=shape))
    found.indices[:, 1] = 0
    weighting, copies = Weighting(k, closeness == "distance"), None
    if has_copies:
        weighting = weighting._replace(copies=np.append(1, rng.integers(4, size=49) / 2))
        copies = weighting.copies[found.indices]
    if closeness == "given":
        weighting = weighting._replace(closeness=(closeness := rng.random(shape)))
    shares = twin.weights(distances.astype(float), k, closeness, copies)

    targets, codes = rng.normal(size=(50, 3)), rng.integers([2, 5], size=(50, 2))
    means = Averager(targets)(found, weighting, None)
    assert_allclose(means.values, twin.mean(targets, found.indices, shares), atol=1e-14)
    assert_array_equal(means.values, Averager(targets)(found, weighting, 1).values)
    assert_array_equal(means.n_filled, np.minimum(copies.sum(axis=1), k) if has_copies else k)
    votes = [twin.vote(codes[:, i], size, found.indices, shares) for i, size in enumerate([2, 5])]
    tallies = Averager(Ballots(codes, np.array([0, 2, 7])))(found, weighting, None).values
    assert_allclose(tallies, np.hstack(votes), atol=1e-14)


@pytest.mark.parametrize(
    ("weighting", "expected"),
    [
        (Weighting(3, False), 1.2e308),
        (Weighting(3, True), 1.5e308),
        (Weighting(3, False, closeness=np.array([[1e308, 1e308, 0]])), 1.35e308),
        (Weighting(3, False, closeness=np.array([[1, np.inf, np.inf]])), 1.05e308),
    ],
)
def test_nothing_overflows(weighting, expected):
    found = Neighbors(np.array([[5e-324, 1, 2]]), np.array([[0, 1, 2]]))
    targets = np.array([[1.5e308], [1.2e308], [0.9e308]])
    assert_allclose(Averager(targets)(found, weighting, 1).values, expected)
