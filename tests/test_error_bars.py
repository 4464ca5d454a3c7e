"""The error bars of regularization networks and RBF networks cover what they claim to."""

import tracemalloc
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastnets as fn

RBFNetwork = partial(fn.RBFNetworkRegressor, random_state=0)
both_models = pytest.mark.parametrize("model", [fn.RegularizationNetwork, RBFNetwork])


def holds(interval, values):
    return (interval[0] <= values) & (values <= interval[1])


@both_models
@pytest.mark.parametrize("n", [8, *(pytest.param(n, marks=pytest.mark.slow) for n in (25, 60))])
def test_few_rows(rng, model, n):
    grid, shares = np.linspace(0, 6, 50)[:, None], []
    for _ in range(40):
        X, truth = rng.uniform(0, 6, (n, 1)), np.sin(grid[:, 0])
        fitted = model().fit(X, np.sin(X[:, 0]) + rng.normal(0, 0.2, n))
        values, deviations = fitted.predict(grid, return_std=True)
        is_seen = holds(fitted.predict_interval(grid, 0.9), truth + rng.normal(0, 0.2, 50))
        shares.append([np.mean(abs(values - truth) < 1.96 * deviations), is_seen.mean()])
    function, observation = np.mean(shares, axis=0)
    assert function > 0.88
    assert 0.85 < observation < 0.98


@pytest.mark.parametrize(
    "model",
    [
        fn.RegularizationNetwork,
        RBFNetwork,
        partial(RBFNetwork, n_centers=40, solver="adam"),
        partial(RBFNetwork, n_centers=40, kernel="multiquadric", alpha=0.1),
    ],
)
@pytest.mark.parametrize("cause", ["level", "useless feature"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_noise_that_varies(rng, model, cause):
    X = rng.uniform(-1, 1, (6000, 3))
    truth = np.exp(X[:, 0] + X[:, 1])
    noise = 0.2 * (truth if cause == "level" else np.exp(1.5 * X[:, 2]))
    y = truth + noise * rng.normal(size=6000)
    is_held = holds(model().fit(X[:2000], y[:2000]).predict_interval(X[2000:], 0.9), y[2000:])
    for fifth in np.split(np.argsort(noise[2000:]), 5):
        assert 0.84 < is_held[fifth].mean() < 0.96


@both_models
@pytest.mark.parametrize("n_copies", [1, 3])
def test_the_mean_is_known_better_than_an_observation_but_not_far_away(rng, model, n_copies):
    X, Q = rng.uniform(-3, 3, (2, 800, 1))
    y = 1e4 * (np.sin(2 * X[:, 0]) + rng.normal(0, 0.2, 800))
    fitted = model().fit(X.repeat(n_copies, axis=0), y.repeat(n_copies))
    band = fitted.predict_interval(Q, 0.99, kind="confidence")
    assert holds(band, 1e4 * np.sin(2 * Q[:, 0])).mean() > 0.9
    assert np.median(band[1] - band[0]) < 2000
    assert_allclose(
        np.median(np.diff(fitted.predict_interval(Q), axis=0)), 2 * 1.96 * 2000, rtol=0.1
    )
    assert fitted.predict([[30.0]], return_std=True)[1] > 3000


@both_models
def test_shapes_dtypes_and_bad_requests(rng, model):
    X = rng.random((80, 2), np.float32)
    fitted = model().fit(X, X + rng.normal(0, 0.1, X.shape).astype(np.float32))
    for result in *fitted.predict(X, return_std=True), *fitted.predict_interval(X):
        assert (result.shape, result.dtype) == (X.shape, np.float32)
    assert_allclose(model().fit(X, np.full(80, 7.0)).predict_interval(X), 7)
    with pytest.raises(ValueError, match="confidence"):
        fitted.predict_interval(X, 95)
    with pytest.raises(ValueError, match="kind"):
        fitted.predict_interval(X, kind="mean")


def test_large_factors_for_several_alphas_are_held_one_at_a_time(rng, monkeypatch):
    X = rng.random((400, 2))
    y = np.c_[np.sin(9 * X[:, 0]) * np.cos(7 * X[:, 1]), rng.normal(size=400)]
    model = fn.RegularizationNetwork().fit(X, y)
    assert model.alpha_[0] < model.alpha_[1]
    expected = deepcopy(model).predict(X[:5], return_std=True)
    monkeypatch.setattr("fastnets.models.regularization.fitted._MOST_NUMBERS_IN_FACTORS", 400**2)
    tracemalloc.start()
    found = model.predict(X[:5], return_std=True)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 8 * 400**2
    assert_allclose(found, expected)
