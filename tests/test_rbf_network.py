"""RBF networks as their users see them."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastnets import RBFFeatures, RBFNetworkClassifier, RBFNetworkRegressor
from fastnets.models.training.descent import DivergenceError

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SOLVERS = ["direct", "svd", "cg", "sgd", "adam", "hybrid"]
ITERATIVE = SOLVERS[3:]


@pytest.fixture
def data(rng):
    X = rng.uniform(-2, 2, (400, 2))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] ** 2 / 2


def network(solver, **options):
    return RBFNetworkRegressor(**{"n_centers": 25, "solver": solver, "random_state": 0, **options})


@parametrize_with_checks(
    [
        RBFNetworkRegressor(),
        RBFNetworkClassifier(),
        RBFNetworkRegressor(solver="adam", max_iter=30),
        RBFNetworkClassifier(covariance="diagonal", max_iter=5),
        RBFFeatures(),
    ],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "The centres are drawn at random."
    },
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("unit", [1e-300, 1e-4, 5e4, 1e300])
def test_any_units(data, solver, unit):
    X, y = (data[0] * [1, 1000] + 3) * unit, (data[1] + 6) * unit
    assert np.std(network(solver).fit(X, y).predict(X) / unit - data[1]) < 0.15


@pytest.mark.parametrize("solver", SOLVERS)
def test_constant_targets_and_columns(data, solver):
    X, y = data
    assert_allclose(network(solver).fit(X, np.full(400, 1000)).predict(5 * X), 1000)
    padded = np.column_stack([X, np.full(400, 0.1)])
    score = network(solver).fit(X, y).score(X, y)
    assert network(solver).fit(padded, y).score(padded, y) == pytest.approx(score, abs=0.01)


@pytest.mark.parametrize("solver", SOLVERS)
def test_one_row_or_equal_rows(solver):
    model = RBFNetworkRegressor(solver=solver)
    assert_allclose(model.fit([[1.0, 2.0]], [3.0]).predict([[0.0, 0.0]]), 3)
    assert_allclose(model.fit(np.ones((4, 2)), [1, 2, 3, 6]).predict([[1, 1]]), 3, atol=0.05)


def test_many_rows_of_few_distinct_points(rng):
    X = rng.integers(3, size=(300_000, 2)).astype(float)
    model = RBFNetworkRegressor().fit(X, X[:, 0] * X[:, 1])
    assert model.n_centers_ == 9
    assert_allclose(model.predict(X[:50]), X[:50, 0] * X[:50, 1], atol=1e-5)


def test_far_from_the_origin():
    X = 1.7e9 + np.arange(6.0)[:, None]
    values = RBFFeatures(centers=X, sigma=0.5**0.5).fit_transform(X)
    assert_allclose(values[0], np.exp(-(np.arange(6) ** 2)))
    assert_array_equal(values.diagonal(), 1)


def test_float32_is_as_accurate_as_its_data(data):
    X, y = (part.astype(np.float32) for part in data)
    model = RBFNetworkRegressor(random_state=0).fit(X[:300], y[:300])
    assert model.predict(X).dtype == np.float32
    assert model.predict(data[0]).dtype == np.float64
    assert np.std(model.predict(X[300:]) - y[300:]) < 0.005


@pytest.mark.parametrize("covariance", ["spherical", "diagonal", "full"])
def test_gradient_matches_finite_differences(data, covariance):
    X, y = data[0] * [1, 30], data[1]
    options = {"covariance": covariance, "alpha": 0.1, "max_iter": 3, "random_state": 0}
    regressor = RBFNetworkRegressor(9, **options).fit(X, np.column_stack([y, 50 * y**2]))
    classifier = RBFNetworkClassifier(9, **options).fit(X, np.digitize(y, [0, 1]))
    for model, function in ((regressor, regressor.predict), (classifier, classifier.predict_proba)):
        slopes = [(function(X[:20] + h) - function(X[:20] - h)) / 2e-6 for h in 1e-6 * np.eye(2)]
        assert_allclose(model.gradient(X[:20]), np.stack(slopes, axis=-1), rtol=1e-5, atol=1e-6)
    assert regressor.fit(X, y).gradient(X).shape == X.shape


@pytest.mark.parametrize("solver", ["auto", "adam"])
@pytest.mark.parametrize("seed", range(3))
def test_three_full_covariances_recover_a_tilted_bump(rng, solver, seed):
    X, precision = rng.uniform(-3, 3, (2000, 2)), np.array([[3.0, -2.4], [-2.4, 2.5]])
    offsets = X - [0.5, -0.3]
    y = np.exp(-np.vecdot(offsets @ precision, offsets) / 2)
    model = RBFNetworkRegressor(3, covariance="full", solver=solver, random_state=seed).fit(X, y)
    assert model.score(X, y) > 0.999


@pytest.mark.parametrize("solver", ITERATIVE)
def test_five_and_five_epochs_are_ten(data, solver):
    model = network(solver, max_iter=5, tol=None, warm_start=True)
    resumed = pickle.loads(pickle.dumps(model.fit(*data))).fit(*data)
    whole = network(solver, max_iter=10, tol=None).fit(*data)
    for name in ("coef_", "centers_", "sigmas_", "loss_curve_"):
        assert_array_equal(getattr(resumed, name), getattr(whole, name))


def test_a_used_model_can_be_copied_and_shared_between_threads(data):
    X, model = data[0], network("direct").fit(*data)
    with ThreadPoolExecutor(8) as pool:
        by_row = np.concatenate(list(pool.map(model.predict, X[:, None])))
    assert_array_equal(by_row, copy.deepcopy(model).predict(X))


def test_warm_starts_pass_between_solvers(data):
    model = network("direct", n_centers=8, alpha=0.1, warm_start=True).fit(*data)
    fixed = model.score(*data)
    learned = model.set_params(solver="adam").fit(*data).score(*data)
    centers = model.centers_
    assert fixed < learned < model.set_params(solver="svd", alpha=0).fit(*data).score(*data)
    assert_array_equal(model.centers_, centers)
    with pytest.raises(ValueError, match="Cannot go on"):
        model.set_params(n_centers=9).fit(*data)


def test_partial_fit(data):
    X, labels = data[0] * 50, np.where(data[1] > 0.5, "high", "low")
    model = RBFNetworkClassifier(random_state=0)
    for rows in 30 * np.split(np.arange(400), 4):
        model.partial_fit(X[rows], labels[rows], classes=["high", "low", "unseen"])
    assert model.score(X, labels) > 0.9
    assert model.predict_proba(X).shape == (400, 3)
    assert not hasattr(network("direct"), "partial_fit")


def test_partial_fit_does_not_undo_a_linear_solve(data):
    X, y = data
    model = RBFNetworkRegressor(random_state=0).fit(X, y)
    assert model.partial_fit(X[:100], y[:100]).score(X, y) > 0.999


def test_a_rate_of_zero_holds_its_group_still(data):
    X, y = data
    options = {"centers": X[:25], "sigma": 0.8, "max_iter": 3, "fit_intercept": False}
    model = network("adam", learning_rate_init=(0.01, 0, 0.01), **options).fit(X, y)
    assert_array_equal(model.centers_, X[:25])
    assert model.intercept_ == 0
    assert (model.sigmas_ != 0.8).all()


@pytest.mark.parametrize("early_stopping", [True, False])
@pytest.mark.parametrize("batch_size", [1, 32])
def test_divergence_is_one_clear_error(data, early_stopping, batch_size):
    model = network(
        "sgd", learning_rate_init=10, batch_size=batch_size, early_stopping=early_stopping
    )
    with pytest.raises(DivergenceError):
        model.fit(*data)
    assert not hasattr(model, "centers_")


@pytest.mark.parametrize("options", [{"batch_size": 256}, {"batch_size": 1, "n_shards": 3}])
def test_threads_do_not_change_the_bits(rng, options):
    X = rng.normal(size=(1500, 8))
    model = network("sgd", n_centers=200, max_iter=2, **options)
    alone, together = (clone(model).set_params(n_jobs=n).fit(X, X[:, 0]) for n in (1, 2))
    assert_array_equal(alone.predict(X), together.predict(X))


@pytest.mark.parametrize("solver", ["direct", "hybrid"])
def test_validation_rows_and_callback(data, solver):
    (X, y), seen = data, []
    model = network(solver, max_iter=3, standardize=False)
    model.fit(
        X[:300],
        y[:300],
        X_val=X[300:],
        y_val=y[300:],
        callback=lambda m: seen.append(m.predict(X[300:])),
    )
    assert_allclose(model.validation_curve_, np.mean((seen - y[300:]) ** 2, axis=1) / 2)


def test_digits_with_defaults():
    X, y = load_digits(return_X_y=True)
    model = RBFNetworkClassifier(random_state=0).fit(X[::2], y[::2])
    rival = make_pipeline(
        StandardScaler(), Nystroem(n_components=500, random_state=0), RidgeClassifierCV()
    )
    assert model.score(X[1::2], y[1::2]) >= rival.fit(X[::2], y[::2]).score(X[1::2], y[1::2])
    assert_array_equal(model.predict_proba(X).argmax(axis=1), model.predict(X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_centers": 401}, "more than the rows"),
        ({"n_centers": 0}, "n_centers"),
        ({"centers": np.ones((3, 5))}, "centers has 5 features"),
        ({"centers": [[0, np.nan]]}, "centers contains NaN"),
        ({"centers": np.ones((3, 2)), "n_centers": 4}, "centers has 3 rows"),
        ({"centers": "grid"}, "centers"),
        ({"sigma": -1}, "sigma"),
        ({"sigma": 1e-200}, "sigma is 1e-200"),
        ({"sigma": "dmax", "n_centers": 1}, "two distinct centres"),
        ({"alpha": "best"}, "alpha"),
        ({"alpha": "loo", "solver": "adam"}, "needs a linear solve"),
        ({"solver": "adam", "learning_rate_init": (1, 2)}, "three numbers"),
        ({"solver": "lbfgs"}, "solver"),
    ],
)
def test_bad_parameters(data, options, message):
    with pytest.raises(ValueError, match=message):
        RBFNetworkRegressor(**options).fit(*data)


def test_extreme_rows(data):
    X, y = data
    with pytest.raises(ValueError, match="spread of X"):
        network("direct", standardize=False).fit(X * 1e-200, y)
    model = network("direct").fit(X, y)
    assert model.predict([[1e300, 0]]) == pytest.approx(model.intercept_)
    with pytest.raises(ValueError, match="NaN in row 1"):
        model.predict([[0, 0], [0, np.nan]])
    with pytest.raises(ValueError, match="overflows"):
        network("direct", kernel="multiquadric").fit(X, y).predict([[1e300, 0]])
