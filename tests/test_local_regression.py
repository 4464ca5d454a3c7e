"""Against R, NIST and the twin."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.neighbors import KNeighborsRegressor

from fastnets import LocallyWeightedRegressor
from fastnets.reference import local_regression as twin

N_R_CASES = 30


def r_case(truth, number):
    paths = sorted((truth / "r_loess").glob("*.json"))
    assert len(paths) == N_R_CASES
    case = json.loads(paths[number].read_text())
    data, results = (
        {name: np.array(value, float) for name, value in case[part].items() if value is not None}
        for part in ("inputs", "outputs")
    )
    data["x"] = data["x"].reshape(len(data["y"]), -1)
    data["x_new"] = data["x_new"].reshape(-1, data["x"].shape[1])
    data.setdefault("weights", np.ones(len(data["y"])))
    return case["settings"], data, results, 1e-5 if "nonorm" in case["name"] else 1e-10


def assert_close(found, expected, tolerance=1e-10):
    assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def surface(rng, n, d, outputs=()):
    X = rng.uniform(-1, 1, (n, d))
    y = np.sin(2 * X @ rng.normal(size=(d, *outputs))) + 0.1 * rng.normal(size=(n, *outputs))
    return X, y


@pytest.mark.parametrize("number", range(N_R_CASES))
def test_matches_r(truth, number):
    options, data, r, new_tolerance = r_case(truth, number)
    model = LocallyWeightedRegressor(
        span=options["span"],
        degree=options["degree"],
        alpha=0,
        robust_iter=3 * (options["family"] == "symmetric"),
        standardize=options["normalize"],
    ).fit(data["x"], data["y"], data["weights"])
    fitted, fitted_errors = model.predict(data["x"], return_std=True)
    predicted, errors = model.predict(data["x_new"], return_std=True)
    assert_close(fitted, r["fitted"])
    assert_close(predicted, r["predicted"], new_tolerance)
    assert_close(model.robust_weights_, r["robust"])
    found = model.statistics()
    assert_allclose(
        [*vars(found).values()],
        [r[name] for name in ("s", "trace_hat", "one_delta", "two_delta", "df", "enp")],
        rtol=1e-10,
    )
    if not data["weights"].all():  # R's standard errors are NaN.
        assert (errors > 0).all()
        return
    assert_close(fitted_errors, r["se_train"])
    assert_close(errors, r["se_new"], new_tolerance)
    t = stats.t.ppf(0.95, r["df"])
    for kind, noise in ("confidence", 0), ("prediction", r["s"]):
        margins = np.outer([-t, t], np.hypot(r["se_train"], noise))
        assert_close(model.predict_interval(data["x"], 0.9, kind), r["fitted"] + margins)


@pytest.mark.parametrize("number", range(N_R_CASES))
def test_twin_matches_r(truth, number):
    options, data, r, tolerance = r_case(truth, number)
    X, new, span = data["x"] / r["divisor"], data["x_new"] / r["divisor"], options["span"]
    k, weights = min(int(len(X) * span + 1e-5), len(X)), data["weights"] * r["robust"]
    found = twin.coefficients(
        X, data["y"], new, weights, n_neighbors=k, span=span, degree=options["degree"]
    )
    assert_close(found[:, 0], r["predicted"], tolerance)


@pytest.mark.parametrize("size", [{"n_neighbors": 7}, {"span": 1 / 3}])
def test_matches_nist(truth, size):
    x, y, fitted = np.loadtxt(truth / "nist_loess" / "example.csv", delimiter=",", skiprows=1).T
    model = LocallyWeightedRegressor(**size, alpha=0).fit(x[:, None], y)
    assert_allclose(model.predict(x[:, None]), fitted, rtol=0, atol=5e-5)


def test_twin_by_hand():
    X, y = np.array([[-1.0], [1]]), np.array([1.0, 5])
    found = twin.coefficients(X, y, np.zeros((1, 1)), np.ones(2), kernel="uniform", alpha=2)
    assert_allclose(found, [[3, 1]])
    halfway = [weight(np.array(0.5)) for weight in twin.KERNELS.values()]
    assert_allclose(halfway, [343 / 512, 0.75, 1, np.exp(-1 / 8), 2])


@pytest.mark.kernel
@settings(max_examples=120)
@given(
    n=st.sampled_from([61, 300, 1500]),
    d=st.integers(1, 5),
    outputs=st.integers(1, 6),
    degree=st.integers(0, 2),
    kernel=st.sampled_from([*twin.KERNELS]),
    k=st.none() | st.integers(40, 300),
    fixed_width=st.booleans(),
    alpha=st.sampled_from([0, 0.3]),
    repeats=st.booleans(),
)
def test_matches_twin(n, d, outputs, degree, kernel, k, fixed_width, alpha, repeats):
    rng = np.random.default_rng(d)
    X, y = surface(rng, n, d, [outputs])
    X = X[rng.integers(0, n, n)] if repeats else X
    weights, queries = rng.integers(0, 9, n) / 2, rng.uniform(-0.5, 0.5, (7, d))
    options = {"kernel": kernel, "degree": degree, "alpha": alpha, "n_neighbors": k and min(k, n)}
    options["bandwidth"] = 0.6 * d**0.7 if fixed_width or k is None else None
    model = LocallyWeightedRegressor(standardize=False, **options).fit(X, y, weights)
    expected = twin.coefficients(X, y, queries, weights, **options)
    assert_allclose(model.predict(queries), expected[:, 0], atol=1e-9)
    if degree:
        assert_allclose(model.gradient(queries), expected[:, 1 : 1 + d].mT, atol=1e-8)


@pytest.mark.kernel
@pytest.mark.parametrize("k", [4, 9, 60, 400])
@pytest.mark.parametrize("degree", [1, 2])
def test_singular_fits_match_twin(rng, k, degree):
    X, y = surface(rng, 400, 4)
    X[:, 2], X[:, 3] = 2 * X[:, 0], X[:, 3] > 0.8
    queries, options = rng.normal(size=(20, 4)), {"n_neighbors": k, "degree": degree, "alpha": 0}
    model = LocallyWeightedRegressor(standardize=False, **options).fit(X, y)
    expected = twin.coefficients(X, y, queries, np.ones(400), **options)
    assert_close(model.predict(queries), expected[:, 0], 1e-8)


@pytest.mark.kernel
@pytest.mark.parametrize("span", [0.12, 0.75, 0.99])
@pytest.mark.parametrize("layout", ["skewed", "grid", "periodic"])
def test_wide_spans_match_twin(rng, layout, span):
    X, y = surface(rng, 2560, 2)
    if layout == "skewed":
        X = np.exp(6 * X)
    elif layout == "grid":
        X = np.round(40 * X)
    else:
        X[::20] += 5  # Misleads a sample of evenly spaced rows.
    model = LocallyWeightedRegressor(span=span, alpha=0, standardize=False).fit(X, y)
    expected = twin.coefficients(X, y, X[:60], np.ones(2560), n_neighbors=model.n_neighbors_)
    assert_close(model.predict(X[:60]), expected[:, 0])


@pytest.mark.parametrize("kernel", twin.KERNELS)
def test_a_bandwidth_inside_the_neighbours_matches_twin(rng, kernel):
    X, y = surface(rng, 2000, 2)
    options = {"n_neighbors": 80, "bandwidth": 0.15, "kernel": kernel, "alpha": 0}
    found = LocallyWeightedRegressor(**options).fit(X, y).predict(X[:30])
    assert_close(found, twin.coefficients(X, y, X[:30], np.ones(2000), **options)[:, 0])


@pytest.mark.parametrize(("kernel", "bandwidth"), [("tricube", 0.03), ("gaussian", 0.002)])
def test_narrow_bandwidths_match_twin(rng, kernel, bandwidth):
    X, y = surface(rng, 4000, 1)
    options = {"kernel": kernel, "bandwidth": bandwidth, "alpha": 0}
    found = LocallyWeightedRegressor(**options).fit(X, y).predict(X[:300])
    assert_close(found, twin.coefficients(X, y, X[:300], np.ones(4000), **options)[:, 0])


@pytest.mark.parametrize("n", [100, 2000])
@pytest.mark.parametrize(
    ("kernel", "weights"), [("uniform",) * 2, ("inverse_distance", "distance")]
)
def test_degree_0_is_nearest_neighbour_regression(rng, n, kernel, weights):
    X, y = surface(rng, n, 3)
    queries = np.r_[X[:5], rng.normal(size=(20, 3))]
    model = LocallyWeightedRegressor(5, kernel=kernel, degree=0, standardize=False).fit(X, y)
    expected = KNeighborsRegressor(5, weights=weights).fit(X, y).predict(queries)
    assert_close(model.predict(queries), expected)


@pytest.mark.parametrize("n", [20, 2000])
def test_ties_go_to_the_lower_row(n):
    x = np.arange(n, dtype=float)
    model = LocallyWeightedRegressor(2, kernel="uniform", degree=0, standardize=False)
    assert_allclose(model.fit(x[:, None], x).predict([[7.0]]), 6.5)


@pytest.mark.kernel
@pytest.mark.parametrize("alpha", [0, 0.5])
@pytest.mark.parametrize(
    "options",
    [
        {"n_neighbors": 40, "kernel": "uniform"},
        {"bandwidth": 0.4, "kernel": "gaussian", "degree": 2},
        {"n_neighbors": 40, "degree": 2},
        {"n_neighbors": 3},
    ],
)
def test_gradient_rule_reaches_the_exact_fit(rng, options, alpha):
    X, y = surface(rng, 200, 3, [2])
    exact, by_rule = (
        LocallyWeightedRegressor(solver=solver, alpha=alpha, **options).fit(X, y).predict(1.1 * X)
        for solver in ("exact", "gradient")
    )
    assert_close(by_rule, exact, 1e-8)


def test_statistics_of_many_rows_match_the_whole_matrix(rng):
    X, y = surface(rng, 2100, 2)
    X[:300], weights = X[300:600], rng.uniform(1, 3, 2100)
    model = LocallyWeightedRegressor(30, alpha=0.1, standardize=False).fit(X, y, weights)
    L = np.zeros((2100, 2100))
    for row, x in zip(L, X, strict=True):
        near, matrix = twin.operator(X, x, weights, 30, alpha=0.1)
        row[near] = matrix[0]
    scale = np.sqrt(weights @ (y - L @ y) ** 2 / np.square(np.eye(2100) - L).sum())
    assert_close(model.predict(X, return_std=True)[1], scale * np.sqrt(L**2 @ (1 / weights)))


def test_robust_outputs_are_independent(rng):
    X, y = surface(rng, 200, 2, [2])
    y[::17, 0] += 9
    model = LocallyWeightedRegressor(40, alpha=0, robust_iter=2)
    together = model.fit(X, y).predict(X, return_std=True), model.gradient(X)
    assert_array_equal(model.robust_weights_[::17, 0], 0)
    for j in range(2):
        assert_close(model.fit(X, y[:, j]).predict(X, True), np.array(together[0])[..., j])
        assert_close(model.gradient(X), together[1][:, j])
