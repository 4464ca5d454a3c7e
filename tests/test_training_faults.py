"""Ordinary data on which scaling or stopping could spoil a trained model."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastnets as fn
import fastnets.dask
from fastnets.models.data.scaling import Moments
from fastnets.reference.mlp import loss_terms

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def waves(rng, n, noise=0.3):
    X = rng.normal(size=(n, 3))
    return X, np.sin(X).sum(axis=1) + noise * rng.normal(size=n)


def on_dask(model, X, y):
    return fastnets.dask.fit(model, da.from_array(X, (len(X) // 3 + 1, -1)), y)


both_ways = pytest.mark.parametrize("fit", [lambda model, X, y: model.fit(X, y), on_dask])


def test_the_pinball_loss_by_hand():
    terms, slopes = loss_terms("quantile", np.array([[3.0, -1, 1]]), np.ones((1, 3)), 0.9)
    assert_allclose([terms[0], slopes[0]], [[0.2, 1.8, 0], [0.1, -0.9, 0]])


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.9])
def test_a_quantile_follows_the_noise(rng, quantile):
    x = rng.uniform(0, 1, (40_000, 1))
    y = 100 + 10 * x[:, 0] * rng.normal(size=40_000)
    model = fn.MLPRegressor(loss="quantile", quantile=quantile, random_state=0).fit(x, y)
    is_below = y < model.predict(x)
    assert_allclose(
        [is_below[x[:, 0] < 0.5].mean(), is_below[x[:, 0] > 0.5].mean()], quantile, 0, 0.05
    )


def test_only_columns_of_two_values_are_flags(rng):
    X = np.c_[np.arange(1000) == 0, 7 - 3 * (rng.random(1000) < 0.3), np.arange(1000) % 3]
    widened = Moments.of(X, "X", None, None).with_wide_flags()
    assert_allclose(widened.deviation, [2, 6, X[:, 2].std()])


def test_rare_levels_add_little_noise(rng):
    X, y = waves(rng, 2500)
    wide = np.c_[X, np.eye(300)[rng.integers(300, size=2500)]]
    errors = []
    for rows in wide, wide + rng.normal(0, 1e-3, wide.shape):  # With jitter, they are no flags.
        model = fn.MLPRegressor(random_state=0).fit(rows[:1500], y[:1500])
        errors.append(1 - model.score(rows[1500:], np.sin(X[1500:]).sum(axis=1)))
    assert errors[0] < errors[1] / 2


@pytest.mark.parametrize("spoilt", ["X", "y"])
def test_a_typo_among_the_validation_rows(rng, spoilt):
    X_val, y_val = waves(rng, 300)
    (X_val if spoilt == "X" else y_val).flat[0] = 99999
    model = fn.MLPRegressor(random_state=0).fit(*waves(rng, 3000), X_val=X_val, y_val=y_val)
    assert model.score(*waves(rng, 1000, 0)) > 0.98


def test_validation_rows_in_raw_units_are_not_taken_for_typos(rng):
    X, y = waves(rng, 400)
    X_val, y_val = waves(rng, 200)
    curves = [
        fn.RBFNetworkRegressor(20, sigma=2.0, solver="adam", max_iter=3, random_state=0)
        .fit(X + shift, y, X_val=X_val + shift, y_val=y_val)
        .validation_curve_
        for shift in (0, 100 * np.eye(3)[0])
    ]
    assert_allclose(*curves, rtol=1e-5)


@pytest.mark.parametrize("loss", ["huber", "absolute_error", "quantile"])
@pytest.mark.parametrize(("early_stopping", "n_sentinels"), [(True, 60), (False, 1)])
def test_robust_losses_ignore_sentinels(rng, loss, early_stopping, n_sentinels):
    X, y = waves(rng, 2000)
    y[:n_sentinels] = -999999
    model = fn.MLPRegressor(loss=loss, early_stopping=early_stopping, random_state=0)
    assert model.fit(X.astype("f4"), y).score(*waves(rng, 1000, 0)) > 0.95


def test_sentinels_on_dask(rng):
    X, y = waves(rng, 2000)
    y[::50] = 999999
    model = on_dask(fn.MLPRegressor(loss="huber", max_iter=40, random_state=0), X, y)
    assert model.score(*waves(rng, 1000, 0)) > 0.95


@pytest.mark.parametrize("activation", ["logistic", "tanh"])
def test_saturating_units_do_not_stall_on_a_linear_fit(rng, activation):
    x = rng.random((600, 1))
    y = np.sin(14 * x[:, 0])
    assert fn.MLPRegressor(activation=activation, random_state=0).fit(x, y).score(x, y) > 0.95


@both_ways
def test_rare_classes_are_never_held_out(rng, fit):
    y = np.repeat(range(32), [150, 150] + [1] * 30)
    X = 8 * np.eye(32)[y] + rng.normal(size=(330, 32))
    model = fit(fn.MLPClassifier(max_iter=40, validation_fraction=0.3, random_state=0), X, y)
    assert len(model.validation_curve_) > 0
    assert len(set(model.predict(X))) == 32


def test_one_more_pass_does_not_unsettle_a_fit(rng):
    model, test = fn.MLPRegressor(random_state=0).fit(*waves(rng, 20000)), waves(rng, 5000, 0)
    before = 1 - model.score(*test)
    assert 1 - model.partial_fit(*waves(rng, 1000)).score(*test) < 1.5 * before
