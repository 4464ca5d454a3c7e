"""What a table could give away to the members that hold its rows out, and codes held as text."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.special import ndtr
from sklearn.metrics import log_loss

from fastnets import TableEncoder, TabularClassifier, TabularRegressor


def whole_numbers(rng, n):
    X = pd.DataFrame(rng.integers(0, 60, (n, 5)), columns=list("abcde"))
    return X, X.a / 20 + rng.normal(size=n)


def coverage(model, X, y):
    low, high = model.predict_interval(X, 0.9)
    return np.mean((low < y) & (y < high))


@pytest.mark.parametrize("share", [0.5, 0.2, 0.1])
def test_a_mean_code_does_not_tell_a_rows_own_class(rng, share):
    levels = rng.integers(160, size=8000)
    effects = 0.5 * rng.normal(size=160)[levels]
    scores, X = effects + rng.normal(size=8000), pd.DataFrame({"school": levels.astype(str)})
    threshold = np.quantile(scores[:4000], 1 - share)
    y = scores > threshold
    model = TabularClassifier(n_members=2, random_state=0).fit(X[:4000], y[:4000])
    best = log_loss(y[4000:], ndtr(effects - threshold)[4000:])
    assert log_loss(y[4000:], model.predict_proba(X[4000:])) < 1.1 * best


@pytest.mark.parametrize("is_numbered", [False, True])
def test_copies_are_held_out_together(rng, is_numbered):
    (X, y), (new, truth), rows = (
        whole_numbers(rng, 500),
        whole_numbers(rng, 2000),
        [*range(500)] * 3,
    )
    X = X.iloc[rows].assign(row=range(1500) if is_numbered else 0)
    model = TabularRegressor(n_members=4, random_state=0).fit(X, y[rows])
    assert np.std(model.predict(new.assign(row=0)) - truth) < 1.15
    assert coverage(model, new.assign(row=0), truth) > 0.82


def test_light_rows_do_not_widen_the_intervals(rng):
    (X, y), (new, truth) = whole_numbers(rng, 1500), whole_numbers(rng, 1000)
    is_junk = rng.random(1500) < 0.3
    model = TabularRegressor(n_members=4, random_state=0)
    model.fit(X, y + 10 * is_junk, np.where(is_junk, 1e-6, 1))
    assert 0.82 < coverage(model, new, truth) < 0.96


def test_codes_in_text_stay_apart_and_may_be_new():
    diagnoses = ["250.0", "401.9", "428.0", "414.01", "V58.6", "V45.8", "038.9", "486", "584.9"]
    codes = TableEncoder().fit_transform(pd.DataFrame({"code": diagnoses * 20}))
    assert len(np.unique(codes, axis=0)) == len(diagnoses)
    encoder = TableEncoder().fit(pd.DataFrame({"invoice": np.arange(5000, 6000).astype(str)}))
    new, missing = encoder.transform(pd.DataFrame({"invoice": ["C6001", None]}))
    assert_array_equal(new, missing)


def test_dates_may_come_back_as_text():
    dates = pd.DataFrame({"day": pd.date_range("2020", periods=50)})
    encoder = TableEncoder().fit(dates)
    assert_array_equal(encoder.transform(dates.astype(str)), encoder.transform(dates))
