"""What the kernel models choose for themselves, as their users see it."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastnets as fn
from fastnets.models.rbf.design import Design
from fastnets.reference.kernel_matrix import kernel_matrix
from fastnets.runtime import resources

RBFNetwork = partial(fn.RBFNetworkRegressor, random_state=0)
both_models = pytest.mark.parametrize("model", [fn.RegularizationNetwork, RBFNetwork])


def waves(rng, n):
    X, Q = rng.normal(size=(n, 3)), rng.normal(size=(1000, 3))
    return X, np.sin(X).sum(axis=1) + 0.3 * rng.normal(size=n), Q, np.sin(Q).sum(axis=1)


def friedman(U):
    return 10 * np.sin(np.pi * U[:, 0] * U[:, 1]) + 20 * (U[:, 2] - 0.5) ** 2 + U[:, 3:5] @ [10, 5]


def ridge(rng, n):
    """One direction matters, in features of very different units."""
    X = rng.normal(size=(n, 4))
    return X * [1, 100, 0.01, 1] + 5, np.sin(2 * (X[:, 0] - X[:, 1])) + 0.05 * rng.normal(size=n)


@both_models
@pytest.mark.parametrize("alpha", ["loo", "gcv", "validation"])
@pytest.mark.parametrize("digits", [1, 2, 6])
def test_rounded_copies_do_not_make_noise_look_like_signal(rng, model, alpha, digits):
    X, y, Q, truth = waves(rng, 300)
    assert model(alpha=alpha).fit(np.r_[X, X.round(digits)], np.r_[y, y]).score(Q, truth) > 0.9


@both_models
@pytest.mark.parametrize("n_heavy", [1, 5])
def test_heavy_weights_do_not_decide(rng, model, n_heavy):
    X, y, Q, truth = waves(rng, 400)
    assert model().fit(X, y, np.where(np.arange(400) < n_heavy, 1e6, 1)).score(Q, truth) > 0.9


@both_models
@pytest.mark.parametrize("n", [2000, pytest.param(5000, marks=pytest.mark.slow)])
def test_a_weekly_cycle_is_found(rng, model, n):
    days = np.arange(float(n))[:, None]
    truth = np.sin(days[:, 0] * 2 * np.pi / 7) + days[:, 0] / 1000
    assert np.std(model().fit(days, truth + rng.normal(0, 0.1, n)).predict(days) - truth) < 0.2


@both_models
def test_the_space_between_survey_lines(rng, model):
    def height(P):
        return np.sin(6 * P[:, 0]) + np.cos(5 * P[:, 1])

    X = np.c_[np.tile(np.linspace(0, 1, 200), 11), np.linspace(0, 1, 11).repeat(200)]
    fitted, Q = model().fit(X, height(X) + rng.normal(0, 0.01, 2200)), rng.random((500, 2))
    assert np.std(fitted.predict(Q) - height(Q)) < 0.01


@both_models
def test_each_target_gets_the_penalty_that_it_needs(rng, model):
    X, Q = rng.random((2, 300, 2))
    signal, truth = (np.sin(9 * P[:, 0]) * np.cos(7 * P[:, 1]) for P in (X, Q))
    fitted = model().fit(X, np.c_[signal, rng.normal(size=(300, 5))])
    assert np.std(fitted.predict(Q)[:, 0] - truth) < 0.02
    assert fitted.predict(Q)[:, 1:].std() < 0.2
    assert fitted.alpha_[0] < 1e-3 * fitted.alpha_[1:].min()


def test_a_surrogate_ignores_useless_inputs_and_knows_its_errors(rng):
    X, Q = rng.random((200, 20)), rng.random((2000, 20))
    values, deviations = fn.RegularizationNetwork().fit(X, friedman(X)).predict(Q, return_std=True)
    assert np.std(values - friedman(Q)) < 0.006 * friedman(Q).std()
    assert np.mean(abs(values - friedman(Q)) < 1.96 * deviations) > 0.88


@pytest.mark.parametrize(("n", "d"), [(40, 60), (100, 10), (700, 20)])
def test_learning_is_not_much_worse_where_all_features_count_alike(rng, n, d):
    X, Q = rng.normal(size=(n, d)), rng.normal(size=(1000, d))
    y, observed = (np.sin(P).sum(axis=1) / d**0.5 + rng.normal(0, 0.3, len(P)) for P in (X, Q))
    models = fn.RegularizationNetwork(), fn.RegularizationNetwork("gaussian", norm=None)
    learned, plain = (np.std(model.fit(X, y).predict(Q) - observed) for model in models)
    assert learned < 1.1 * plain


@pytest.mark.parametrize("seed", range(4))
def test_a_plane_under_noise_is_fitted_as_one(seed):
    rng = np.random.default_rng(seed)
    X, Q = rng.normal(size=(100, 10)), rng.normal(size=(500, 10))
    fitted = fn.RegularizationNetwork().fit(X, X.sum(axis=1) + rng.normal(size=100))
    assert np.std(fitted.predict(Q) - Q.sum(axis=1)) < 0.55  # Least squares: about 0.33.


@both_models
@pytest.mark.parametrize(
    "options",
    [{}, {"norm": None}, {"norm": "diagonal", "sigma": 2.0}, {"norm": np.eye(2, 4) + 0.01}],
)
def test_attributes_state_the_fit_in_the_users_units(rng, model, options):
    X, y = ridge(rng, 300)
    fitted = model(**options).fit(X, y)
    if model is RBFNetwork:
        centers, sigma, weights = fitted.centers_, fitted.sigmas_[0], fitted.coef_
        assert_allclose(fitted.precisions_[0], fitted.norm_.T @ fitted.norm_ / sigma**2)
    else:
        centers, sigma, weights = fitted.X_fit_, fitted.sigma_, fitted.dual_coef_
    units = kernel_matrix(X @ fitted.norm_.T, centers @ fitted.norm_.T, fitted.kernel_, sigma)
    assert_allclose(units @ weights + fitted.intercept_, fitted.predict(X), atol=1e-6)
    steps = 1e-5 * np.diag(X.std(axis=0))
    slopes = [(fitted.predict(X[:9] + 0.01 + h) - fitted.predict(X[:9] + 0.01 - h)) for h in steps]
    assert_allclose(fitted.gradient(X[:9] + 0.01) @ steps, np.transpose(slopes) / 2, atol=1e-8)


@both_models
def test_a_given_width_or_norm_is_left_alone(rng, model):
    X, y = ridge(rng, 60)
    fitted = model(sigma=3.0).fit(X, y)
    assert fitted.kernel_ == "gaussian"
    assert_array_equal(fitted.norm_, np.eye(4))
    assert_array_equal(model(norm=X[:6]).fit(X, y).norm_, X[:6])
    with pytest.raises(ValueError, match="norm"):
        model(norm="best").fit(X, y)


def test_a_learned_norm_serves_the_neighbour_classes(rng):
    X, y = ridge(rng, 800)
    norm = fn.RegularizationNetwork().fit(X[:400], y[:400]).norm_
    assert fn.KNeighborsRegressor(norm=norm).fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.97


@pytest.mark.parametrize("form", [np.copy, np.sign, lambda y: np.where(y > 0, "high", "low")])
def test_features_learn_a_norm_only_from_targets(rng, form):
    X, y = ridge(rng, 600)
    features = fn.RBFFeatures(20, random_state=0)
    assert_allclose(features.fit(X).norm_ * X.std(axis=0), np.eye(4))
    lengths = np.linalg.norm(features.fit(X, form(y)).norm_ * X.std(axis=0), axis=0)
    assert lengths[2:].max() < 0.2 * lengths[:2].min()
    with pytest.raises(ValueError, match="y is None"):
        features.set_params(norm="full").fit(X)


def test_gradient_steps_go_on_in_the_learned_norm(rng):
    X, y = ridge(rng, 600)
    model = RBFNetwork().fit(X[:400], y[:400])
    norm = model.norm_
    assert model.partial_fit(X[400:500], y[400:500]).score(X[500:], y[500:]) > 0.97
    assert_array_equal(model.norm_, norm)
    assert_allclose(RBFNetwork().partial_fit(X, y).norm_ * X.std(axis=0), np.eye(4))


@both_models
@pytest.mark.parametrize("n", [12, 200])
def test_a_stored_model_keeps_its_norm_and_its_intervals(rng, tmp_path, model, n):
    X, y = ridge(rng, n)
    fitted = model().fit(X, np.c_[y, rng.normal(size=n)])
    fn.save(fitted, tmp_path / "model.npz")
    assert_array_equal(
        fn.load(tmp_path / "model.npz").predict_interval(X), fitted.predict_interval(X)
    )


@both_models
def test_a_column_that_only_rounding_moves_gets_no_weight(rng, model):
    x, total = rng.random(500), rng.dirichlet(np.ones(6), 500).astype(np.float32).sum(axis=1)
    X = np.c_[x, total].astype(np.float32)
    assert model().fit(X, 3 * x).score(X + np.float32([0, 1e-4]), 3 * x) > 0.999


@both_models
def test_discrete_targets_on_a_grid_are_replicates(rng, model):
    X, grid = rng.integers(0, 3, (2000, 2)), np.indices((3, 3)).reshape(2, -1).T
    fitted = model().fit(X, 1.0 * (rng.random(2000) < 0.2 + 0.15 * X.sum(axis=1)))
    values, deviations = fitted.predict(grid, return_std=True)
    assert_allclose(values, 0.2 + 0.15 * grid.sum(axis=1), atol=0.08)
    assert 0.015 < deviations.mean() < 0.04  # A cell's own mean has 0.03.


@both_models
@pytest.mark.parametrize(("n", "wild"), [(300, 30), (2500, 100)])
def test_alpha_and_the_bars_allow_for_a_wild_target(model, n, wild):
    X, Q = np.split(np.random.default_rng(0).uniform(-1, 1, (n + 1000, 3)), [n])
    y, truth = (np.sin(2 * P[:, 0]) + P[:, 1] ** 2 for P in (X, Q))
    fitted = model().fit(X, np.r_[wild, y[1:]])
    assert fitted.score(Q, truth) > 0.8
    for kind in "prediction", "confidence":
        low, high = fitted.predict_interval(Q, kind=kind)
        assert np.mean((low < truth) & (truth < high)) > 0.88


def test_a_wild_target_adds_no_centres(rng):
    X = rng.uniform(-1, 1, (1200, 3))
    y = np.sin(2 * X[:, 0]) + X[:, 1] ** 2 + rng.normal(0, 0.05, 1200)
    assert RBFNetwork().fit(X, np.r_[30, y[1:]]).n_centers_ == RBFNetwork().fit(X, y).n_centers_


def test_more_centres_stay_only_if_they_help_and_fit_in_memory(rng, monkeypatch):
    X = rng.normal(size=(600, 1))
    y = X[:, 0] + rng.normal(size=600)
    plain, place = RBFNetwork().fit(X, y), Design.layer

    def useless_if_larger(design, count, *arguments):
        layer, sample = place(design, count, *arguments)
        return layer.widened(1e-6) if count > plain.n_centers_ else layer, sample

    monkeypatch.setattr(Design, "layer", useless_if_larger)
    monkeypatch.setattr(Design, "misses_detail", lambda *_: True)
    assert RBFNetwork().fit(X, y).n_centers_ == plain.n_centers_
    monkeypatch.setattr(resources, "fits_in_memory", lambda size: size <= 64 * plain.n_centers_**2)
    with pytest.raises(MemoryError, match="600 centres"):
        RBFNetwork().fit(X, y)


@both_models
@pytest.mark.parametrize("norm", ["diagonal", "full"])
def test_a_forced_norm_on_too_many_features_is_refused(rng, model, norm):
    with pytest.raises(MemoryError, match=f"norm='{norm}' on 200,000 features"):
        model(norm=norm).fit(rng.random((4, 200_000)), rng.random(4))
