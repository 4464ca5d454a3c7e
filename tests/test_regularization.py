import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import LinAlgWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel
from sklearn.kernel_ridge import KernelRidge
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastnets import RegularizationNetwork
from fastnets.reference.interpolation import interpolate
from fastnets.reference.kernel_matrix import kernel_matrix

both_solvers = pytest.mark.parametrize("solver", ["direct", "cg"])


def truth(X):
    return np.sin(2 * X[:, 0]) + X[:, 1]


def sample(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (n, 2))
    return X, truth(X) + rng.normal(0, 0.1, n)


X, y = sample(60)
Q, _ = sample(40, seed=1)


@parametrize_with_checks([RegularizationNetwork()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@both_solvers
def test_matches_kernel_ridge(rng, solver):
    Y, weights = np.column_stack([y, 1e6 * y**2]), rng.random(60) * (np.arange(60) > 3)
    ours = RegularizationNetwork(
        sigma=0.7, alpha=0.1, fit_intercept=False, solver=solver, tol=1e-13
    )
    theirs = KernelRidge(0.1, kernel="rbf", gamma=0.5 / 0.49).fit(X, Y, weights)
    assert_allclose(ours.fit(X, Y, weights).dual_coef_, theirs.dual_coef_)
    assert_allclose(ours.predict(Q), theirs.predict(Q))


@pytest.mark.parametrize("kernel", ["gaussian", "multiquadric", "thin_plate_spline"])
@pytest.mark.parametrize("has_intercept", [False, True])
def test_matches_twin(rng, kernel, has_intercept):
    C = rng.normal(size=(3, 2))
    model = RegularizationNetwork(kernel, sigma=3, norm=C, alpha=0.1, fit_intercept=has_intercept)
    expected = interpolate(X @ C.T, y, Q @ C.T, kernel, 3, has_intercept - 1, 0.1)
    assert_allclose(model.fit(X, y).predict(Q), expected)
    formula = kernel_matrix(Q @ C.T, X @ C.T, kernel, model.sigma_) @ model.dual_coef_
    assert_allclose(formula + model.intercept_, expected)


@pytest.mark.parametrize("kernel", ["gaussian", "multiquadric"])
@pytest.mark.parametrize("has_intercept", [False, True])
def test_error_curves_match_refitting(rng, kernel, has_intercept):
    weights, degree = rng.uniform(0.5, 2, 60), has_intercept - 1
    settings = {"kernel": kernel, "sigma": 0.8, "fit_intercept": has_intercept}
    loo = RegularizationNetwork(**settings).fit(X, y, weights)
    gcv = RegularizationNetwork(alpha="gcv", **settings).fit(X, y)
    held = RegularizationNetwork(alpha="validation", **settings)
    held.fit(X, y, weights, X_val=Q, y_val=truth(Q))
    assert loo.alpha_ == loo.alphas_[loo.alpha_errors_.argmin()]

    def refit(alpha, rows, queries):
        return interpolate(X[rows], y[rows], queries, kernel, 0.8, degree, alpha / weights[rows])

    for place in (-25, -12):
        misses = [
            refit(loo.alphas_[place], np.arange(60) != i, X[[i]])[0] - y[i] for i in range(60)
        ]
        assert_allclose(loo.alpha_errors_[place], np.average(np.square(misses), weights=weights))
        hat = interpolate(X, np.eye(60), X, kernel, 0.8, degree, gcv.alphas_[place])
        expected = np.mean((y - hat @ y) ** 2) / (1 - hat.trace() / 60) ** 2
        assert_allclose(gcv.alpha_errors_[place], expected)
        misses = refit(held.alphas_[place], slice(None), Q) - truth(Q)
        assert_allclose(held.alpha_errors_[place], np.mean(misses**2))


@pytest.mark.parametrize("alpha", ["loo", "gcv", "validation", 1e-3])
def test_every_criterion_finds_a_good_model_in_any_units(alpha):
    X, y = sample(200)
    model = RegularizationNetwork(alpha=alpha).fit(X * [1e-3, 1e5] + 1e3, 3e5 + 5e4 * y)
    assert model.score(Q * [1e-3, 1e5] + 1e3, 3e5 + 5e4 * truth(Q)) > 0.997


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("unit", [1e-290, 1e290])
def test_extreme_units(unit, standardize):
    model = RegularizationNetwork(standardize=standardize)
    expected = model.fit(X, y).predict(Q)
    assert_allclose(model.fit(X * unit, y * unit).predict(Q * unit) / unit, expected, atol=1e-7)


def test_far_from_the_origin():
    times = 1.7e9 + np.arange(6.0)[:, None]
    model = RegularizationNetwork(sigma=0.5**0.5, alpha=0, fit_intercept=False)
    model.fit(times, np.exp(-(np.arange(6) ** 2)))
    assert_allclose(model.dual_coef_, np.eye(6)[0], atol=1e-14)


@both_solvers
def test_constant_targets_and_columns(solver):
    model = RegularizationNetwork(solver=solver)
    assert_array_equal(model.fit(X, np.full(60, 1000)).predict(100 * Q), 1000)
    wide = model.fit(np.insert(X, 0, 0.1, 1), y).predict(np.insert(Q, 0, 0.1, 1))
    assert_allclose(wide, model.fit(X, y).predict(Q), rtol=1e-6)


def test_copies_of_rows_do_not_fool_leave_one_out():
    once, twice = (RegularizationNetwork().fit(X.repeat(k, 0), y.repeat(k)) for k in (1, 2))
    assert_allclose(twice.predict(Q), once.predict(Q), atol=1e-7)


def test_equal_rows_without_a_penalty_get_their_mean():
    with pytest.warns(LinAlgWarning, match="misfit of 0.5"):
        model = RegularizationNetwork(sigma=1, alpha=0).fit([[0], [0], [2]], [0, 1, 5])
    assert_allclose(model.predict([[0], [2]]), [0.5, 5], atol=1e-3)


@both_solvers
@pytest.mark.parametrize("has_intercept", [False, True])
def test_deviation_is_a_gaussian_process(solver, has_intercept):
    settings = {"sigma": 0.7, "alpha": 0.1, "solver": solver, "fit_intercept": has_intercept}
    model = RegularizationNetwork(standardize=False, **settings).fit(X, y)
    # An unpenalised intercept is the limit of a constant with a very wide prior.
    prior = RBF(0.7) + ConstantKernel(1e7) if has_intercept else RBF(0.7)
    process = GaussianProcessRegressor(prior, alpha=0.1, optimizer=None).fit(X, y)
    expected = process.predict(2 * Q, return_std=True)
    assert_allclose(model.predict(2 * Q, return_std=True), expected, atol=1e-5)


def test_deviation_is_calibrated():
    (X, y), (Q, observed) = sample(300), sample(2000, seed=1)
    model = RegularizationNetwork().fit(X, 50 * y)
    mean, deviation = model.predict(Q, return_std=True)
    assert model.noise_std_ == pytest.approx(5, rel=0.15)
    is_covered = abs(mean - 50 * observed) < 1.96 * np.hypot(deviation, model.noise_std_)
    assert 0.92 < is_covered.mean() < 0.98


@pytest.mark.parametrize("norm", [None, [[1, 2], [0, 1], [1, 0]]])
def test_gradient_matches_finite_differences(norm):
    model = RegularizationNetwork(norm=norm, alpha=0.1).fit(X * [1, 9], np.column_stack([y, y**2]))
    expected = [(model.predict(Q + h) - model.predict(Q - h)) / 2e-6 for h in 1e-6 * np.eye(2)]
    assert_allclose(model.gradient(Q), np.stack(expected, axis=-1), atol=1e-6)
    assert model.fit(X, y).gradient(Q).shape == Q.shape


def peak_bytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_memory_of_both_solvers():
    X, y = sample(2500)
    direct, cg = (RegularizationNetwork(sigma=0.7, alpha=0.01, solver=s) for s in ("direct", "cg"))
    cg.fit(X[:9], y[:9])
    direct.fit(X, y)
    assert peak_bytes(lambda: direct.fit(X, y)) < 1.1 * 8 * 2500**2
    assert peak_bytes(lambda: cg.fit(X, y)) < 0.2 * 8 * 2500**2
    assert cg.n_iter_ < 15
    assert_allclose(cg.predict(Q), direct.predict(Q), atol=1e-6)


def test_float32_factor_still_gives_float64_digits(rng):
    (X, y), weights = sample(2500), rng.uniform(0.5, 2, 2500)
    model = RegularizationNetwork(sigma=0.7, alpha=0.02).fit(X, y, weights)
    assert peak_bytes(lambda: model.fit(X, y, weights)) < 0.6 * 8 * 2500**2
    fitted = kernel_matrix(X, X, "gaussian", 0.7) @ model.dual_coef_ + model.intercept_
    assert_allclose(fitted + 0.02 / weights * model.dual_coef_, y, rtol=0, atol=1e-11)
    assert abs(model.dual_coef_.sum()) < 1e-10


def test_tuning_on_a_sample():
    X, y = sample(1500)
    model = RegularizationNetwork(solver="cg", max_tuning_rows=200).fit(X, y)
    assert model.score(Q, truth(Q)) > 0.999


def test_too_many_rows_for_a_direct_solve():
    with pytest.raises(MemoryError, match="solver='cg'"):
        RegularizationNetwork(solver="direct").fit(*sample(1_000_000))


def test_state_is_private_and_float32_stays_float32():
    rows = X.astype(np.float32)
    model = RegularizationNetwork().fit(rows, y)
    expected = model.predict(Q.astype(np.float32), return_std=True)
    rows[:] = 0
    restored = pickle.loads(pickle.dumps(model)).set_params(kernel="cubic")
    assert_array_equal(restored.predict(Q.astype(np.float32), return_std=True), expected)
    assert expected[0].dtype == expected[1].dtype == np.float32


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernel": "rbf"}, "kernel"),
        ({"sigma": 0}, "sigma"),
        ({"sigma": 1e200, "kernel": "inverse_multiquadric"}, "overflows"),
        ({"alpha": -1}, "alpha"),
        ({"alpha": "auto"}, "alpha"),
        ({"norm": np.eye(3)}, "norm"),
        ({"solver": "cg", "alpha": 0}, "alpha above 0"),
        ({"solver": "cg", "kernel": "cubic"}, "positive definite"),
    ],
)
def test_bad_parameters(settings, message):
    with pytest.raises(ValueError, match=message):
        RegularizationNetwork(**settings).fit(X, y)


def test_bad_requests():
    with pytest.raises(ValueError, match="alpha='validation'"):
        RegularizationNetwork().fit(X, y, X_val=X, y_val=y)
    with pytest.raises(ValueError, match="positive definite"):
        RegularizationNetwork("multiquadric").fit(X, y).predict(Q, return_std=True)


@pytest.mark.parametrize("n_far", [1, 30])
def test_distant_rows_do_not_hide_the_right_width(n_far):
    model = RegularizationNetwork().fit(np.vstack([X, X[:n_far] + 1e6]), np.r_[y, y[:n_far]])
    assert model.score(Q, truth(Q)) > 0.9
