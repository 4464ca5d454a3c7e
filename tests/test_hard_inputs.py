"""Small inputs that trip other libraries, put to every model that they can apply to.

A family's own tests hold the cases that are particular to it.
"""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import r2_score

import fastnets as fn

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

REGRESSORS = {
    "linear": fn.LinearRegressor(),
    "delta rule": fn.LinearRegressor(solver="sgd", random_state=0),
    "linear by adam": fn.LinearRegressor(solver="adam", random_state=0),
    "mlp": fn.MLPRegressor(random_state=0),
    "mlp by lbfgs": fn.MLPRegressor(20, solver="lbfgs", max_iter=100, random_state=0),
    "knn": fn.KNeighborsRegressor(weights="distance"),
    "local": fn.LocallyWeightedRegressor(),
    "regularization": fn.RegularizationNetwork(),
    "rbf": fn.RBFNetworkRegressor(random_state=0),
}
CLASSIFIERS = {
    "mlp classifier": fn.MLPClassifier(random_state=0),
    "knn classifier": fn.KNeighborsClassifier(weights="distance"),
    "rbf classifier": fn.RBFNetworkClassifier(random_state=0),
}
TRANSFORMERS = {
    "autoencoder": fn.Autoencoder(max_iter=50, random_state=0),
    "thermometer": fn.ThermometerEncoder(),
    "rbf features": fn.RBFFeatures(random_state=0),
}
ESTIMATORS = REGRESSORS | CLASSIFIERS | TRANSFORMERS
CURVES = [*REGRESSORS, "interpolator", "lowess"]
EVERYTHING = [*ESTIMATORS, "interpolator", "lowess"]
LINEAR = ["linear", "delta rule", "linear by adam"]


def fitted(name, X, y):
    """The function that a model learns. Classifiers get whether y is in its upper half."""
    if name == "interpolator":
        return fn.RBFInterpolator(X, y)
    if name == "lowess":
        return lambda Q: fn.lowess(X[:, 0], y, x_new=Q[:, 0])
    model = clone(ESTIMATORS[name])
    if name in CLASSIFIERS:
        return model.fit(X, y > y.sum() / max(len(y), 1)).predict_proba
    return getattr(model.fit(X, y), "transform" if name in TRANSFORMERS else "predict")


def column(*values):
    return np.array(values, float).reshape(-1, 1)


def but(names, *left_out):
    return [name for name in names if name not in left_out]


@pytest.mark.parametrize("name", EVERYTHING)
def test_timestamps_are_as_good_as_small_numbers(name):
    X, y = column(*range(6)), np.array([0.0, 1, 3, 4, 4, 7])
    far, near = fitted(name, 1.7e9 + X, y), fitted(name, X, y)
    assert_allclose(far(1.7e9 + X + 0.25), near(X + 0.25), atol=1e-6)


@pytest.mark.parametrize("name", but(EVERYTHING, "interpolator"))
def test_large_float32_rows_get_one_answer_in_any_batch(name):
    X = np.repeat(column(*range(8)), 16, axis=1).astype(np.float32)
    large, small = fitted(name, 30000 + X, X[:, 0]), fitted(name, X, X[:, 0])
    once = large(30000 + X[5:6])
    assert_allclose(once, small(X[5:6]), atol=1e-4)
    assert_allclose(large(30000 + X[[5] * 9000]), np.repeat(once, 9000, axis=0), atol=1e-5)


@pytest.mark.parametrize(
    "name",
    ["linear", "knn", "knn classifier", "rbf classifier", "rbf features", "interpolator", "lowess"],
)
def test_many_rows_of_nine_distinct_points(rng, name):
    """Gradient steps and kernel products cost the same on any rows, so they are left out."""
    X = rng.integers(3, size=(300_000, 2)).astype(float)
    y = X[:, 0] if name == "lowess" else X @ [1, 3]
    result = fitted(name, X, y)(X[:999])
    if name in CURVES:
        assert_allclose(result, y[:999], atol=1e-3)
    elif name in CLASSIFIERS:
        assert_allclose(result[:, 1], y[:999] > y.mean(), atol=1e-3)
    else:
        assert len(np.unique(result, axis=0)) == 9


@pytest.mark.parametrize("name", EVERYTHING)
def test_no_rows_and_nan_are_named(name):
    X, y = column(*range(9)), np.arange(9.0)
    function = fitted(name, X, y)
    with pytest.raises(ValueError, match=r"0 sample|empty|no rows"):
        fitted(name, X[:0], y[:0])(X)
    for value, word in (np.nan, "NaN"), (np.inf, "infinity"):
        spoilt = np.where(X == 4, value, X)
        with pytest.raises(ValueError, match=word):
            fitted(name, spoilt, y)(X)
        if name == "interpolator" and word == "NaN":  # As in SciPy.
            assert np.isnan(function(spoilt)).tolist() == (y == 4).tolist()
        else:
            with pytest.raises(ValueError, match=word):
                function(spoilt)
        if name in CURVES:
            with pytest.raises(ValueError, match=word):
                fitted(name, X, spoilt[:, 0])(X)


@pytest.mark.parametrize("name", ["knn", "knn classifier", "local"])
def test_more_neighbours_than_rows_are_named(name):
    with pytest.raises(ValueError, match="n_neighbors"):
        clone(ESTIMATORS[name]).set_params(n_neighbors=4).fit(np.eye(3), [0, 1, 1]).predict(
            np.eye(3)
        )


@pytest.mark.parametrize("name", but(CURVES, "knn", "lowess"))
def test_tied_rows_get_their_mean(name):
    X = column(*np.repeat([0, 1, 2], 10))
    function = fitted(name, X, 10 * X[:, 0] + np.resize([1, -1], 30))
    assert_allclose(function(column(0, 1, 2)), [0, 10, 20], atol=0.2)


@pytest.mark.parametrize("name", but(CURVES, *LINEAR, "lowess"))
def test_tied_rows_on_a_parabola(name):
    X = column(*np.repeat([0, 1, 2, 3], 10))
    assert_allclose(fitted(name, X, X[:, 0] ** 2)(column(0, 1, 2, 3)), [0, 1, 4, 9], atol=0.05)


@pytest.mark.parametrize("name", [*LINEAR, "interpolator"])
def test_a_line_is_continued(name):
    X = column(*range(30))
    assert_allclose(fitted(name, X, 2 * X[:, 0] + 1)(column(-3, 10.5, 35)), [-5, 22, 71], atol=1e-3)


@pytest.mark.parametrize("name", EVERYTHING)
def test_far_queries_are_finite(name):
    X = column(*range(30))
    assert np.isfinite(fitted(name, X, 2 * X[:, 0] + 1)(column(100, -1e6, 1e30))).all()


@pytest.mark.parametrize("gap", [0, 1e-13])
@pytest.mark.parametrize("name", but(CURVES, "interpolator"))
def test_two_values_at_one_site_do_not_throw_the_curve(name, gap):
    X, y = column(0, 1, 2, 3, 3 + gap, 4, 5, 6), np.array([0, 1, 2, 2.5, 3.5, 4, 5, 6])
    queries = column(2.5, 2.9, 3 + gap / 2, 3.1, 3.5)
    assert_allclose(fitted(name, X, y)(queries), queries[:, 0], atol=0.5)


@pytest.mark.kernel
def test_a_query_whose_distance_overflows_is_named():
    with pytest.raises(ValueError, match="x_new is too far"):
        fn.lowess([0, 1e-300, 2e-300], [0, 1, 2], x_new=[0, 1e10])


def test_local_planes_on_three_parallel_lines():
    X = np.array([(along / 10, line) for line in range(3) for along in range(30)])
    queries = np.array([[0.55, 0], [1.23, 1], [2.01, 2]])
    model = fn.LocallyWeightedRegressor(6, standardize=False).fit(X, X @ [2, 3] + 1)
    assert_allclose(model.predict(queries), queries @ [2, 3] + 1, atol=1e-6)


@pytest.mark.parametrize("constant", [0, 0.1, 1.7e18])
@pytest.mark.parametrize("name", [*REGRESSORS, *CLASSIFIERS, "interpolator"])
def test_a_constant_column_is_as_good_as_none(rng, name, constant):
    X, Q = rng.uniform(-1, 1, (2, 100, 2))
    y = X @ [1, 2] + X[:, 0] ** 2
    padded = fitted(name, np.insert(X, 1, constant, 1), y)(np.insert(Q, 1, constant, 1))
    assert abs(padded - fitted(name, X, y)(Q)).mean() < 0.02


@pytest.mark.parametrize("name", ["autoencoder", "thermometer"])
def test_a_constant_column_is_rebuilt(rng, name):
    X = np.insert(rng.normal(size=(50, 2)), 1, 1000, 1)
    model = clone(ESTIMATORS[name]).fit(X)
    assert_array_equal(model.inverse_transform(model.transform(X))[:, 1], 1000)


def test_a_dense_matrix_beyond_memory_is_refused():
    with pytest.raises((MemoryError, ValueError), match="kernel_matvec"):
        fn.kernel_matrix(np.zeros((2_000_000, 1)))


@pytest.mark.parametrize("name", [*LINEAR, "mlp by lbfgs", "lowess"])
def test_constant_targets(rng, name):
    X = rng.normal(size=(40, 2))
    assert_allclose(fitted(name, X, np.full(40, 1000))(9 * X), 1000, rtol=1e-14)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_single_class(rng, name):
    X = rng.normal(size=(40, 2))
    assert_array_equal(clone(ESTIMATORS[name]).fit(X, np.full(40, 1000)).predict(9 * X), 1000)


@pytest.mark.parametrize(("offset", "slope", "reach"), [(7, 3, 1000), (3e5, 5e4, 1), (0, 1e-4, 1)])
@pytest.mark.parametrize("name", CURVES)
def test_a_line_in_any_units(name, offset, slope, reach):
    X = np.linspace(0, reach, 201)[:, None]
    y = offset + slope * X[:, 0]
    assert r2_score(y[1::2], fitted(name, X[::2], y[::2])(X[1::2])) > 0.999


STEPPED = {
    "linear by adam": {},
    "mlp classifier": {},
    "autoencoder": {},
    "rbf": {"solver": "adam"},
    "rbf classifier": {"solver": "sgd"},
}


@pytest.fixture
def steps(rng):
    X = rng.normal(size=(300, 3))
    return X, np.digitize(X[:, 0] + X[:, 1] ** 2, [0, 1]).astype(float)


@pytest.mark.parametrize("early_stopping", [False, True])
@pytest.mark.parametrize("name", but(STEPPED, "linear by adam"))
def test_a_rate_of_ten_is_one_clear_error(steps, name, early_stopping):
    model = clone(ESTIMATORS[name]).set_params(learning_rate_init=10, **STEPPED[name])
    with pytest.raises(fn.DivergenceError, match="learning_rate_init"):
        model.set_params(early_stopping=early_stopping).fit(*steps)
    assert not hasattr(model, "n_iter_")


@pytest.mark.parametrize("name", but(STEPPED, "rbf"))
def test_five_and_five_epochs_are_ten(steps, name):
    model = clone(ESTIMATORS[name]).set_params(max_iter=5, warm_start=True, **STEPPED[name])
    whole = clone(model).set_params(max_iter=10).fit(*steps)
    resumed = pickle.loads(pickle.dumps(model.fit(*steps))).fit(*steps)
    method = next(m for m in ("transform", "predict_proba", "predict") if hasattr(model, m))
    assert_array_equal(getattr(resumed, method)(steps[0]), getattr(whole, method)(steps[0]))
    assert resumed.loss_curve_ == whole.loss_curve_


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("model", "x_unit", "y_unit", "weight_unit"),
    [
        (fn.LinearRegressor(alpha=1.0), 1e-160, 1e200, 1),
        (fn.LinearRegressor(solver="sgd"), 1e-160, 1e200, 1),
        (fn.RegularizationNetwork(), 1, 0, 1e-200),
        (fn.RegularizationNetwork("thin_plate_spline", sigma=1.0), 1e-160, 1, 1),
        (
            fn.RBFNetworkRegressor(1, sigma=1.0, solver="svd", alpha="gcv", standardize=False),
            *(1, 1e200, 1e-200),
        ),
    ],
)
def test_a_fit_that_overflows_says_so(rng, model, x_unit, y_unit, weight_unit):
    X, weights = rng.normal(size=(40, 3)), np.linspace(0.1, 1, 40)
    with pytest.raises(ValueError, match=r"overflow.* Rescale X"):
        model.fit(X * x_unit, X[:, 0] * y_unit + 2, weights * weight_unit)
