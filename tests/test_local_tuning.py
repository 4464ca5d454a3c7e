"""What a local regression chooses for itself, and how far it can then be trusted."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastnets as fn
from fastnets import LocallyWeightedRegressor
from fastnets.reference import local_regression as twin


def waves(rng, n, d=3, noise=0.3):
    X = rng.normal(size=(n, d))
    return X, np.sin(X[:, :3]).sum(axis=1) + noise * rng.normal(size=n)


def test_useless_features_are_ignored(rng):
    (X, y), test = waves(rng, 2000, 12, 0.1), waves(rng, 500, 12, 0)
    units = 10.0 ** np.arange(12)
    model = LocallyWeightedRegressor().fit(X * units, y)
    euclidean = LocallyWeightedRegressor(norm=None).fit(X, y)
    assert 1 - model.score(test[0] * units, test[1]) < (1 - euclidean.score(*test)) / 4
    assert fn.KNeighborsRegressor(norm=model.norm_).fit(X * units, y).score(X * units, y) > 0.95


def test_a_given_neighbourhood_learns_no_norm_unless_told_to(rng):
    X, y = waves(rng, 300, 6)
    plain = LocallyWeightedRegressor(span=0.3, norm=None).fit(X, y)
    assert_array_equal(LocallyWeightedRegressor(span=0.3).fit(X, y).predict(X), plain.predict(X))
    assert_allclose(plain.norm_, np.diag(1 / plain.scale_))
    lengths = LocallyWeightedRegressor(span=0.3, norm="diagonal").fit(X, y).norm_.diagonal()
    assert lengths[:3].min() > 3 * lengths[3:].max()


def test_a_given_norm_is_a_change_of_features(rng):
    (X, y), norm = waves(rng, 200), rng.normal(size=(2, 3))
    model = LocallyWeightedRegressor(40, norm=norm, alpha=0.1).fit(X, y)
    points = X @ norm.T
    expected = twin.coefficients(points, y, points[:9], np.ones(200), n_neighbors=40, alpha=0.1)
    assert_allclose(model.predict(X[:9]), expected[:, 0])
    assert_allclose(model.gradient(X[:9]), expected[:, 1:] @ norm)
    assert_array_equal(model.norm_, norm)


@pytest.mark.kernel
def test_far_outside_its_neighbours_a_fit_is_their_mean(rng):
    X, y = waves(rng, 500)
    model = LocallyWeightedRegressor(30, standardize=False).fit(X, y)
    far = np.array([[1e5, 0, 0], [0, -1e5, 1e5]])
    means = twin.coefficients(X, y, far, np.ones(500), n_neighbors=30, degree=0)[:, 0]
    assert_allclose(model.predict(far), means, atol=1e-6)
    assert abs(LocallyWeightedRegressor(30, alpha=0).fit(X, y).predict(far)).max() > 100


def test_a_query_that_leaves_a_ridge_of_rows_sideways(rng):
    size = rng.uniform(1, 3, 4000)
    X = size[:, None] + 0.01 * rng.normal(size=(4000, 3))
    y = X.prod(axis=1) * rng.normal(1, 0.05, 4000)
    typos = X[:200] * np.where(np.eye(3)[rng.integers(3, size=200)], 10, 1)
    predicted = LocallyWeightedRegressor().fit(X, y).predict(typos)
    assert 0 < predicted.min() <= predicted.max() < 1.1 * y.max()


@pytest.mark.parametrize("digits", [2, 6])
def test_near_copies_do_not_vouch_for_each_other(rng, digits):
    X, y = waves(rng, 400)
    model = LocallyWeightedRegressor().fit(np.r_[X, X.round(digits)], np.r_[y, y])
    assert model.n_neighbors_ > 20
    assert model.score(*waves(rng, 1000, noise=0)) > 0.9


def test_copies_that_differ_in_a_stamp_do_not_either(rng):
    def stamped(X):
        return np.c_[X, np.arange(len(X)) >= len(X) / 2]

    (X, y), (queries, truth) = waves(rng, 400), waves(rng, 1000, noise=0)
    model = LocallyWeightedRegressor().fit(stamped(np.r_[X, X]), np.r_[y, y])
    assert model.n_neighbors_ > 20
    assert model.score(stamped(queries), truth) > 0.9


def test_one_heavy_row_does_not_decide(rng):
    X, y = waves(rng, 600)
    plain = LocallyWeightedRegressor().fit(X, y).n_neighbors_
    heavy = LocallyWeightedRegressor().fit(X, y, np.r_[1e6, np.ones(599)])
    assert plain / 3 < heavy.n_neighbors_ < 3 * plain
    assert heavy.score(*waves(rng, 1000, noise=0)) > 0.85


def test_noisy_targets_do_not_blur_a_sharp_one(rng):
    X = rng.random((1000, 2))
    y = np.sin(14 * X[:, 0]) * np.cos(11 * X[:, 1])
    model = LocallyWeightedRegressor().fit(X, np.c_[y, rng.normal(size=(1000, 5))])
    assert np.std(model.predict(X)[:, 0] - y) < 0.08


@pytest.mark.parametrize("n", [100, 300])
def test_survey_lines_are_bridged_and_towns_are_not(rng, n):
    def height(P):
        return np.sin(6 * P[:, 0]) + np.cos(5 * P[:, 1])

    lines = np.c_[np.tile(np.linspace(0, 1, n), 11), np.repeat(np.linspace(0, 1, 11), n)]
    queries = rng.random((1000, 2))
    model = LocallyWeightedRegressor().fit(lines, height(lines) + rng.normal(0, 0.01, 11 * n))
    assert np.std(model.predict(queries) - height(queries)) < 0.04
    towns = rng.random((10, 2))[rng.integers(10, size=4000)] + rng.normal(0, 0.01, (4000, 2))
    model = LocallyWeightedRegressor().fit(towns[:3000], height(30 * towns[:3000]))
    assert model.score(towns[3000:], height(30 * towns[3000:])) > 0.95


def test_many_noisy_rows_get_a_wide_neighbourhood(rng):
    x, grid = rng.uniform(0, 10, (300_000, 1)), np.linspace(0, 10, 200)[:, None]
    model = LocallyWeightedRegressor().fit(x, np.sin(x[:, 0]) + rng.normal(size=len(x)))
    assert model.n_neighbors_ > 2000
    assert np.std(model.predict(grid) - np.sin(grid[:, 0])) < 0.025


@pytest.mark.parametrize("is_discrete", [False, True])
def test_intervals_follow_the_noise(rng, is_discrete):
    X = rng.integers(1, 6, (9000, 2)) * 1.0 if is_discrete else rng.uniform(1, 5, (9000, 2))
    y = X.prod(axis=1) * rng.normal(1, 0.1, 9000)
    low, high = LocallyWeightedRegressor().fit(X[:4000], y[:4000]).predict_interval(X[4000:], 0.9)
    is_inside = (low < y[4000:]) & (y[4000:] < high)
    fifths = [is_inside[rows].mean() for rows in np.array_split(np.argsort(low + high), 5)]
    assert_allclose(fifths, 0.9, atol=0.06)
