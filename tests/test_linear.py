import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression, Ridge

from fastnets import LinearRegressor
from fastnets.reference.linear import least_squares

# The correct digits of Householder QR's worst coefficient, or the data's own limit if that is less.
QR_DIGITS = {
    "Norris": 12.5,
    "Pontius": 13.5,
    "NoInt1": 14.7,
    "Longley": 10.9,
    "Wampler1": 9.3,
    "Wampler5": 5.9,
}


@pytest.mark.kernel
@pytest.mark.parametrize("name", QR_DIGITS)
def test_is_as_accurate_as_householder_on_nist(truth, name):
    case = json.loads((truth / "nist_strd" / f"{name}.json").read_text())
    table = np.loadtxt(truth / "nist_strd" / case["data"], delimiter=",", skiprows=1)
    X = np.hstack([table[:, 1:] ** power for power in range(1, case["degree"] + 1)])
    model = LinearRegressor(fit_intercept=case["intercept"]).fit(X, table[:, 0])
    found = [model.intercept_, *model.coef_][not case["intercept"] :]
    assert_allclose(found, case["coef"], rtol=10 ** -QR_DIGITS[name])


def test_twin_by_hand():
    coef, intercept = least_squares(np.array([[0.0], [2.0]]), np.array([[1.0], [5.0]]), alpha=2)
    assert_allclose([coef[0, 0], intercept[0]], [1, 2])


@pytest.mark.kernel
@given(
    n=st.integers(2, 2500),
    d=st.integers(1, 40),
    k=st.integers(1, 9),
    alpha=st.sampled_from([0, 3.0]),
    intercept=st.booleans(),
)
def test_matches_twin(dtype, n, d, k, alpha, intercept):
    rng = np.random.default_rng(n)
    X = (rng.normal(size=(n, d)) * rng.uniform(0.1, 9, d) + 3).astype(dtype)
    y, weights = rng.normal(size=(n, k)), rng.uniform(0.1, 2, n)
    model = LinearRegressor(alpha=alpha, fit_intercept=intercept, standardize=False)
    coef, offset = least_squares(X, y, weights, alpha, intercept)
    assert_allclose(model.fit(X, y, weights).coef_, coef.T, atol=1e-10)
    assert_allclose(model.intercept_, offset, atol=1e-10)
    assert_allclose(model.predict(X), X @ coef + offset, atol=1e4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("n", [30, 20_000])
def test_dummy_constant_and_repeated_columns(rng, dtype, n):
    a, b = rng.normal(size=(2, n)).astype(dtype)
    X = np.column_stack([np.eye(3)[np.arange(n) % 3], np.full(n, 0.1), a, a, b, a + b]).astype(
        dtype
    )
    y = X[:, 0] + a - 2 * b + rng.normal(size=n)
    expected = LinearRegression().fit(X[:, [0, 1, 4, 6]].astype(float), y)
    model = LinearRegressor().fit(X, y)
    assert_allclose(model.predict(X), expected.predict(X[:, [0, 1, 4, 6]]), atol=1e-4)
    assert abs(model.coef_).max() < 3
    assert_allclose(model.coef_[3:5], [0, model.coef_[5]], atol=1e-9)


def test_nearly_dependent_columns_are_kept():
    x = np.linspace(1, 2, 5000)[:, None]
    X = x ** np.arange(1, 10)
    assert_allclose(LinearRegressor().fit(X, np.sin(3 * x)).predict(X), np.sin(3 * x), atol=1e-6)


@pytest.mark.parametrize("alpha", [0, 1])
def test_many_more_features_than_rows(rng, alpha):
    X, y = rng.normal(size=(20, 30_000)), rng.normal(size=20)
    model = LinearRegressor(alpha=alpha, standardize=False).fit(X, y)
    rival = Ridge(alpha) if alpha else LinearRegression()
    assert_allclose(model.coef_, rival.fit(X, y).coef_, atol=1e-12)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_extreme_units(rng, unit):
    X = rng.normal(size=(50, 2))
    assert_allclose(LinearRegressor().fit(X * unit, X @ [2, 3] * unit).coef_, [2, 3])


@pytest.mark.parametrize("batch_size", [1, 32, "full"])
@pytest.mark.parametrize("momentum", [0, 0.9])
def test_delta_rule_converges_unaided_in_raw_units(batch_size, momentum):
    x = np.arange(1001.0)[:, None]
    model = LinearRegressor(solver="sgd", batch_size=batch_size, momentum=momentum, random_state=0)
    model.fit(x, 3 * x[:, 0] + 7)
    assert_allclose([*model.coef_, model.intercept_], [3, 7], rtol=1e-6)


@pytest.mark.parametrize("solver", ["sgd", "adam"])
@pytest.mark.parametrize("intercept", [True, False])
def test_iterative_solvers_minimise_the_same_objective(rng, solver, intercept):
    X = rng.normal(size=(3000, 4)) * [1, 10, 1e3, 1e-3] + 1e-3
    X[0] *= 50
    y, weights = X @ [1, 0.1, 1e-3, 1e3] + 2 + rng.normal(size=3000), rng.random(3000)
    options = {"alpha": 300, "fit_intercept": intercept, "random_state": 0}
    exact = LinearRegressor(**options).fit(X, y, weights)
    learned = LinearRegressor(solver=solver, **options).fit(X, y, weights)
    assert_allclose(learned.coef_, exact.coef_, rtol=0.1)
    assert learned.intercept_ == pytest.approx(exact.intercept_, abs=0.1 * intercept)


def test_delta_rule_by_hand():
    model = LinearRegressor(solver="sgd", learning_rate_init=0.1, momentum=0.5, standardize=False)
    model.set_params(shuffle=False).partial_fit([[1.0], [2.0]], [2.0, 1.0])
    assert_allclose([*model.coef_, model.intercept_], [0.38, 0.34])
    assert_array_equal(model.gradient([[5.0]]), [model.coef_])


@pytest.mark.parametrize("momentum", [0, 0.9])
def test_a_noisy_stream_of_single_rows_converges(rng, momentum):
    X = rng.normal(size=(1500, 1))
    model, errors = LinearRegressor(solver="sgd", momentum=momentum), []
    for x, t in zip(X, 2 * X[:, 0] + rng.normal(size=1500), strict=True):
        errors.append(model.partial_fit([x], [t]).coef_[0] - 2)
    assert np.mean(np.square(errors[1000:])) < 0.25


@pytest.mark.parametrize("standardize", [True, False])
def test_the_delta_rule_goes_on_from_an_exact_fit(rng, standardize):
    X = rng.normal(size=(50, 2)) * [1, 9] + [0, 40]
    model = LinearRegressor(standardize=standardize).fit(X, X @ [2, 3] + 1)
    model.set_params(solver="sgd").partial_fit(X[:5], X[:5] @ [2, 3] + 1)
    assert_allclose([*model.coef_, model.intercept_], [2, 3, 1])


@pytest.mark.parametrize("constant", [1.7e18, 1e200])
def test_a_huge_constant_column_changes_nothing(rng, constant):
    X = np.insert(rng.normal(size=(50, 4)), 2, constant, axis=1)
    y = X[:, [0, 1, 3, 4]] @ [1, 2, 3, 4] + 5
    assert_allclose(LinearRegressor().fit(X, y).predict(X), y)


@pytest.mark.parametrize("width", [1e-20, 1e-200])
def test_a_narrow_column_does_not_hide_the_others_from_ridge(rng, width):
    X, y = rng.normal(size=(50, 3)) * [width, 1, 1], rng.normal(size=50)
    model = LinearRegressor(alpha=1, standardize=False).fit(X, y)
    assert_allclose(model.coef_, Ridge(1).fit(X, y).coef_)


def test_weights_whose_sum_overflows_are_named():
    with pytest.raises(ValueError, match="sample_weight sums"):
        LinearRegressor().fit([[0.0], [1.0]], [0.0, 1.0], [1e308, 1e308])


@pytest.mark.kernel
@given(n=st.integers(1, 70), d=st.integers(1, 35), t=st.integers(1, 6))
def test_predictions_match_the_twin_and_ignore_other_rows(dtype, n, d, t):
    rng = np.random.default_rng(n)
    X, y = rng.normal(size=(200, d)).astype(dtype), rng.normal(size=(200, t))
    model, (coef, intercept) = LinearRegressor().fit(X, y), least_squares(X, y)
    found = model.predict(X[:n])
    assert_allclose(found, X[:n] @ coef + intercept, rtol=0, atol=100 * np.finfo(dtype).eps)
    assert_array_equal(model.predict(X[n - 1 : n]), found[-1:])
    X[n - 1, -1] = np.inf
    with pytest.raises(ValueError, match=f"infinity.* row {n - 1}"):
        model.predict(X[:n])
