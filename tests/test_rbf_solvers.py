"""Centres, widths and the linear solvers of RBF networks."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, pdist
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs

from fastnets import RBFFeatures, RBFNetworkRegressor
from fastnets.kernels.examples import Chunk
from fastnets.models.rbf.layer import HiddenLayer
from fastnets.models.rbf.solvers import LinearProblem
from fastnets.models.training.chunks import cut
from fastnets.reference.rbf_network import Network

LINEAR = ["direct", "svd", "cg"]


@pytest.fixture
def data(rng):
    X = rng.normal(size=(90, 3))
    y = np.column_stack([np.sin(X.sum(axis=1)), X[:, 0] ** 2]) + 0.2 * rng.normal(size=(90, 2))
    return X, y, rng.uniform(0.5, 5, 90)


def solved_twin(centers, X, y, weights, alpha, fit_intercept=True, kernel="gaussian"):
    twin = Network.start(centers, 1.5, kernel=kernel)
    penalty = twin.design(centers) if kernel == "gaussian" else np.eye(len(centers))
    twin.solve(X, y, alpha * penalty, weights, fit_intercept)
    return twin


@pytest.mark.parametrize("solver", LINEAR)
@pytest.mark.parametrize("alpha", [0.0, 0.7])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("kernel", ["gaussian", "multiquadric"])
def test_solves_the_normal_equations(data, solver, alpha, fit_intercept, kernel):
    X, y, weights = data
    options = {"kernel": kernel, "alpha": alpha, "fit_intercept": fit_intercept}
    model = RBFNetworkRegressor(centers=X[:11], sigma=1.5, solver=solver, **options)
    twin = solved_twin(X[:11], X, y, weights, **options)
    model.fit(X, y, weights)
    tolerance = 1e-4 if solver == "cg" else 1e-7
    assert_allclose(model.predict(X), twin.outputs(X), atol=tolerance)
    assert_allclose(model.coef_, twin.weights.T, atol=100 * tolerance)
    assert_allclose(twin.design(X) @ model.coef_.T + model.intercept_, model.predict(X), atol=1e-10)
    assert_array_equal(model.centers_, X[:11])


def test_svd_is_the_pseudo_inverse_even_of_a_wide_singular_matrix(data):
    X, y, _ = data
    centers = np.vstack([X[:20], X[:3]])
    model = RBFNetworkRegressor(centers=centers, sigma=1.0, solver="svd", fit_intercept=False)
    for n in (15, 90):
        design = Network.start(centers, 1.0).design(X[:n])
        assert_allclose(
            model.fit(X[:n], y[:n]).coef_.T, np.linalg.pinv(design, 1e-13) @ y[:n], atol=1e-8
        )


@pytest.mark.parametrize("uses_svd", [False, True])
@pytest.mark.parametrize("alpha", [0.1, "loo", "gcv", "validation"])
def test_statistics_of_blocks_merge(data, uses_svd, alpha):
    rows = Chunk(*data, 0, 90)
    layer = HiddenLayer.round("gaussian", "spherical", rows.X[:12]).widened(1.5)
    problem = LinearProblem(layer, alpha, True, rows, None, uses_svd=uses_svd)
    merged = problem.merge([problem.statistics([block]) for block in cut(rows, 7)])
    whole = problem.statistics([rows])
    assert_allclose(problem.solve(merged).output, problem.solve(whole).output, atol=1e-9)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("criterion", ["loo", "gcv", "validation"])
def test_criteria_match_their_definitions(data, criterion, fit_intercept):
    X, y, weights = data
    held = {"X_val": X[::2] + 0.1, "y_val": y[::2]} if criterion == "validation" else {}
    options = {"sigma": 1.5, "fit_intercept": fit_intercept, "standardize": False}
    model = RBFNetworkRegressor(centers=X[:25], alpha=criterion, **options).fit(
        X, y, weights, **held
    )

    def error(alpha):
        def fitted(targets, shares):
            return solved_twin(X[:25], X, targets, shares, alpha, fit_intercept)

        if criterion == "validation":
            return np.mean(
                np.sum((fitted(y, weights).outputs(held["X_val"]) - y[::2]) ** 2, axis=1)
            )
        if criterion == "gcv":
            hat = fitted(np.eye(90), weights).outputs(X)
            misses = (y - hat @ y) / (1 - np.trace(hat) / 90)
        else:
            misses = np.array(
                [
                    y[i] - fitted(y, weights * kept).outputs(X)[i]
                    for i, kept in enumerate(1 - np.eye(90))
                ]
            )
        return np.average(np.sum(misses**2, axis=1), weights=weights)

    assert_allclose(
        model.alpha_errors_[::6], [error(alpha) for alpha in model.alphas_[::6]], rtol=1e-5
    )
    for target, alpha in enumerate(np.broadcast_to(model.alpha_, 2)):
        twin = solved_twin(X[:25], X, y, weights, alpha, fit_intercept)
        assert_allclose(model.predict(X)[:, target], twin.outputs(X)[:, target], atol=1e-6)
    model.fit(X, y[:, 0], weights)
    assert model.alpha_ == model.alphas_[model.alpha_errors_.argmin()]


def test_held_out_rows_do_not_vouch_for_themselves(rng):
    X, noise = rng.normal(size=(200, 5)), rng.normal(size=200)
    model = RBFNetworkRegressor(centers=X, sigma=1.0, alpha="validation", random_state=0)
    assert model.fit(X, noise).alpha_errors_[0] > 0.8


def test_weights_count_as_repetitions(data):
    X, y, weights = data
    counts = weights.astype(int)
    model = RBFNetworkRegressor(centers=X[:15], sigma=1.0, alpha=0.5, standardize=True)
    repeated = model.fit(X.repeat(counts, axis=0), y.repeat(counts, axis=0)).predict(X)
    assert_allclose(model.fit(X, y, counts).predict(X), repeated, atol=1e-10)


@pytest.mark.parametrize("centers", ["kmeans", "random"])
def test_rows_without_weight_get_no_centre(rng, centers):
    X = np.vstack([rng.random((50, 2)), 9 + rng.random((500, 2))])
    features = RBFFeatures(10, centers=centers).fit(X, sample_weight=np.arange(550) < 50)
    assert features.centers_.max() < 1


def test_kmeans_is_as_tight_as_scikit_learns():
    X, _ = make_blobs(3000, 4, centers=12, random_state=0)
    centers = RBFFeatures(30, standardize=False, random_state=0).fit(X).centers_
    inertia = cdist(X, centers, "sqeuclidean").min(axis=1).sum()
    assert inertia < 1.15 * KMeans(30, n_init=1, random_state=0).fit(X).inertia_


def test_random_centres_are_distinct_rows_and_dmax_is_their_diameter(data):
    X = data[0].repeat(3, axis=0)
    features = RBFFeatures(40, centers="random", sigma="dmax", standardize=False).fit(X)
    assert cdist(features.centers_, X).min(axis=1).max() < 1e-14
    assert pdist(features.centers_).min() > 0
    assert_allclose(features.sigmas_, pdist(features.centers_).max() / 80**0.5)


@pytest.mark.parametrize("covariance", ["spherical", "diagonal", "full"])
def test_attributes_are_in_the_users_units(data, covariance):
    X = data[0] @ [[100, 0.01, 0], [0, 0.01, 0], [0, 0, 1]] + 7
    features = RBFFeatures(6, covariance=covariance, random_state=0).fit(X)
    offsets = X[:, None] - features.centers_
    squared = np.einsum("ija,jab,ijb->ij", offsets, features.precisions_, offsets)
    assert_allclose(features.transform(X), np.exp(-squared / 2), atol=1e-10)


def test_a_unit_takes_the_proportions_of_its_rows(rng):
    covariance = np.array([[4.0, 1.5], [1.5, 1.0]])
    X = rng.multivariate_normal([0, 0], covariance, 5000)
    precision = RBFFeatures(1, sigma=1.0, covariance="full").fit(X).precisions_[0]
    assert_allclose(
        np.linalg.inv(precision), covariance / np.linalg.det(covariance) ** 0.5, rtol=0.05
    )


@pytest.mark.parametrize("frequency", [1, 60])
def test_tuned_width_follows_the_targets(rng, frequency):
    X = rng.uniform(-3, 3, (3000, 1))
    truth = np.sin(frequency * X[:, 0])
    model = RBFNetworkRegressor(random_state=0).fit(X, truth + 0.1 * rng.normal(size=3000))
    assert np.std(model.predict(X) - truth) < (0.01 if frequency == 1 else 0.035)


@pytest.mark.parametrize("solver", LINEAR)
def test_a_memory_map_is_streamed(rng, tmp_path, solver):
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.uint8, (300_000, 40))
    X[:] = rng.integers(256, size=X.shape, dtype=np.uint8)
    y = X[:, 0] / np.float32(255)
    model = RBFNetworkRegressor(60, sigma=500.0, alpha=1.0, solver=solver, random_state=0, n_jobs=1)
    model.fit(X[:5000], y[:5000]).predict(X[:500])
    tracemalloc.start()
    score = model.fit(X, y).score(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert score > 0.9
    assert peak < 4 * X.size * 0.7  # Less than X in float32, and far less than G.


def test_an_oversized_solve_is_refused():
    X = np.arange(400_000.0)[:, None]
    with pytest.raises(MemoryError, match="fewer centres"):
        RBFNetworkRegressor(400_000).fit(X, X[:, 0])
