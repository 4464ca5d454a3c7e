"""The tuner that the distance-based models share, and its parts."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import null_space
from scipy.optimize import approx_fprime

from fastnets.kernels.pair_gradient import pair_gradient
from fastnets.kernels.radial import RADIAL_FUNCTIONS
from fastnets.models.tuning.climb import Moves
from fastnets.models.tuning.groups import bounded_weights, near_copies, query_gap
from fastnets.models.tuning.noise import NoiseModel
from fastnets.models.tuning.process import Process
from fastnets.models.tuning.sample import Sample, draw_blocks
from fastnets.models.tuning.tuner import tune
from fastnets.reference import pair_gradient as twin
from fastnets.reference.interpolation import interpolate
from fastnets.reference.kernel_matrix import kernel_matrix


@pytest.mark.kernel
@pytest.mark.parametrize("kernel", ["exponential", "gaussian"])
@settings(max_examples=25)
@given(n=st.sampled_from([1, 2, 7, 8, 9, 31, 32, 33, 70]), d=st.integers(1, 9))
def test_pair_gradient_matches_twin(kernel, n, d):
    rng = np.random.default_rng(n)
    points, weights = rng.normal(size=(n, d)), rng.normal(size=(n, n))
    points[-1], weights[np.tril_indices(n)] = points[0], np.nan
    found = pair_gradient(RADIAL_FUNCTIONS[kernel], points, weights)
    assert_allclose(found, twin.pair_gradient(kernel, points, weights), atol=1e-12)


def test_twin_matches_finite_differences(rng):
    points, weights = rng.normal(size=(6, 3)), rng.normal(size=(6, 6))

    def total(flat):
        return np.triu(weights * kernel_matrix(*[flat.reshape(6, 3)] * 2, "matern32"), 1).sum()

    expected = approx_fprime(points.ravel(), total).reshape(6, 3)
    assert_allclose(twin.pair_gradient("matern32", points, weights), expected, atol=1e-6)


@pytest.fixture
def block(rng):
    return Sample.of(rng.normal(size=(25, 3)), rng.normal(size=(25, 3)), rng.uniform(1, 2, 25), 1)


PROCESS = Process("matern52", np.eye(3) + 0.2 * np.tri(3), np.array([0.1, 0.5, 0.1]))


def test_deviance_is_the_likelihood_of_the_contrasts(block):
    points, contrasts = block.points @ PROCESS.matrix.T, null_space(np.ones((1, 25)))
    expected = []
    for noise, y in zip(PROCESS.noises, (contrasts.T @ block.targets).T, strict=True):
        covariance = kernel_matrix(points, points, "matern52") + np.diag(noise / block.weights)
        covariance = contrasts.T @ covariance @ contrasts
        variance = y @ np.linalg.solve(covariance, y) / 24
        expected.append((np.linalg.slogdet(covariance)[1] + np.log(25 * variance**24)) / 25)
    assert_allclose(PROCESS.slopes(block).deviance, np.mean(expected))
    scanned = PROCESS.deviances(block, PROCESS.noises).diagonal()
    assert_allclose(scanned - np.log(block.weights).mean(), expected)


@pytest.mark.parametrize("form", ["euclidean", "diagonal", "full"])
@pytest.mark.parametrize("stretch", [1, 0.01])
def test_slopes_match_finite_differences(rng, block, form, stretch):
    matrix = PROCESS.matrix if form == "full" else PROCESS.matrix[-1]
    moves = Moves(replace(PROCESS, matrix=stretch * matrix), form, False)
    vector = rng.normal(0, 0.2, len(moves.bounds().lb))
    expected = approx_fprime(vector, lambda at: moves.slopes(at, [block])[0])
    assert_allclose(moves.slopes(vector, [block])[1], expected, atol=1e-5)


def test_misses_match_refitting(block):
    points, y = block.points @ PROCESS.matrix.T, block.targets[:, 1]
    fitted = [
        interpolate(
            points[kept], y[kept], points[~kept], "matern52", 1, 0, 0.5 / block.weights[kept]
        )
        for kept in ~np.eye(25, dtype=bool)
    ]
    assert_allclose(PROCESS.misses(block)[:, 1], y - np.ravel(fitted))


@pytest.mark.parametrize("n_features", [1, 3, 40])
@pytest.mark.parametrize("n_copies", [2, 10])
def test_near_copies_go_together(rng, n_features, n_copies):
    X, y = np.tile(rng.normal(size=(200, n_features)), (n_copies, 1)), rng.normal(size=(200, 1))
    copies = near_copies(X + rng.normal(0, 1e-4, X.shape), np.tile(y, (n_copies, 1)), 1)
    groups = copies.groups.reshape(n_copies, 200)
    assert (groups == groups[0]).all()
    assert len(copies.firsts) > 180


def test_copies_that_differ_in_a_stamp_go_together(rng):
    X, y = np.tile(rng.normal(size=(200, 3)), (2, 1)), np.tile(rng.normal(size=(200, 1)), (2, 1))
    X = np.c_[X, np.repeat([0.0, 1.0], 200), rng.normal(size=400)]
    assert (near_copies(X, y, 1).counts == 2).all()
    assert len(near_copies(X[:200], y[:200].round(2), 1).firsts) == 200


def test_replicates_stay_apart(rng):
    X = rng.normal(size=(100, 2)).repeat(3, axis=0)
    assert len(near_copies(X, rng.normal(size=(300, 1)), 1).firsts) > 260


def test_only_heavy_weights_are_cut():
    assert_array_equal(bounded_weights(np.r_[1e6, 0, 3, np.ones(30)])[:4], [5, 0, 3, 1])


def test_queries_fall_between_survey_lines(rng):
    lines = np.c_[np.tile(np.linspace(0, 1, 500), 11), np.linspace(0, 1, 11).repeat(500)]
    assert 0.01 < query_gap(lines, 1) < 0.04
    assert query_gap(rng.normal(size=(5000, 2)), 1) == query_gap(lines[:500], 1) == 0


def test_blocks_hold_detail_and_trend(rng):
    for rows in draw_blocks(np.arange(50_000.0)[:, None], 3, 200, rng):
        assert len(rows) <= 200
        assert np.count_nonzero(np.diff(np.sort(rows)) == 1) > 100
        assert np.ptp(rows) > 25_000


def test_equal_rows_are_copies_unless_discrete_targets_differ_at_their_site(rng):
    sites = np.arange(6.0).repeat(4)[:, None]
    ratings = np.r_[np.tile([0.0, 0, 1, 1], 5), np.ones(4)][:, None]
    assert len(Sample.of(sites, ratings, np.ones(24), 1)) == 5 * 4 + 1
    assert len(Sample.of(sites, rng.normal(size=(12, 1)).repeat(2, axis=0), np.ones(24), 1)) == 12


def tuned(X, y, **options):
    return tune(X, y.reshape(len(y), -1), np.ones(len(y)), **options)


@pytest.mark.parametrize("n", [150, 1500])
def test_useless_features_are_dropped_in_any_units(rng, n):
    X, units = rng.normal(size=(n, 6)), np.array([1, 1e3, 1e-3, 1, 1, 0])
    y = np.sin(2 * X[:, 0]) + X[:, 1] ** 2 + rng.normal(0, 0.05, n)
    lengths = np.linalg.norm(tuned(X * units, y).matrix * units, axis=0)
    assert lengths[2:].max() < 0.1 * lengths[:2].min()


def test_a_ridge_gets_a_full_norm(rng):
    X, direction = rng.normal(size=(1000, 5)), np.array([2, -2, 1, 0, 4]) / 5
    found = tuned(X, np.sin(3 * X @ direction) + rng.normal(0, 0.1, 1000))
    _, sizes, directions = np.linalg.svd(found.matrix)
    assert abs(directions[0] @ direction) > 0.999
    assert sizes[1] < 0.1 * sizes[0]


def test_forms_can_be_forced(rng):
    X, y = rng.normal(size=(50, 3)), rng.normal(size=50)
    assert tuned(X, X[:, 0], norm=None).matrix is None
    assert np.count_nonzero(tuned(X, y, norm="diagonal").matrix) == 3
    assert np.count_nonzero(tuned(X, X.sum(axis=1) ** 2, norm="full").matrix) == 9


def test_the_kernel_is_as_rough_as_the_targets(rng):
    x = np.sort(rng.random((400, 1)), axis=0)
    walk = np.cumsum(rng.normal(size=400) * np.diff(x[:, 0], prepend=0) ** 0.5)
    assert tuned(x, walk).kernel == "exponential"
    assert tuned(x, np.sin(20 * x)).kernel in ("matern52", "gaussian")


def test_a_cycle_is_found_beside_other_features(rng):
    X = np.c_[np.arange(3000.0), rng.normal(0, 1000, (3000, 3))]
    found = tuned(X, np.sin(X[:, 0] * 2 * np.pi / 14) + rng.normal(0, 0.1, 3000))
    assert 2 < found.sigma / np.linalg.norm(found.matrix[:, 0]) < 30


def test_a_short_cycle_is_found_beside_a_feature_that_matters(rng):
    X = np.c_[np.arange(1000.0), rng.normal(size=1000)]
    y = np.sin(X[:, 0] * 2 * np.pi / 7) + X @ [0.001, 0.3] + rng.normal(0, 0.1, 1000)
    assert tuned(X, y).unexplained < 0.2


def test_a_sentinel_has_no_say(rng):
    X = rng.normal(size=(300, 2))
    y = np.sin(X[:, 0]) + rng.normal(0, 0.1, 300)
    spoilt, clean = tuned(X, np.r_[999_999, y[1:]]), tuned(X[1:], y[1:])
    assert_allclose(spoilt.matrix / spoilt.sigma, clean.matrix / clean.sigma)


@pytest.mark.parametrize("source", ["feature", "prediction", "nothing"])
def test_noise_model_follows_the_noise(rng, source):
    X, predictions = rng.normal(size=(4000, 10)), rng.normal(size=4000)
    cause = {"feature": X[:, 3], "prediction": predictions, "nothing": np.zeros(4000)}[source]
    truth = np.exp(1.5 * np.tanh(cause))
    model = NoiseModel.of(X, predictions, truth * rng.normal(size=4000))
    assert np.std(np.log(model.deviations(X, predictions) / truth)) < 0.12
    assert model.reach(0.9) == pytest.approx(1.645, rel=0.05)


def test_reach_follows_the_errors_own_tails(rng):
    X, errors = rng.normal(size=(4000, 1)), rng.laplace(size=4000)
    model = NoiseModel.of(X, X[:, 0], errors)
    for confidence in 0.5, 0.9, 0.99:
        reach = model.reach(confidence) * model.deviations(X, X[:, 0])
        assert np.mean(abs(errors) < reach) == pytest.approx(confidence, abs=0.01)
    assert model.reach(0.9999) > model.reach(0.999) > model.reach(0.99)
