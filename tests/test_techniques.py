"""Structure, prior knowledge and encodings: each technique does what it is for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import subspace_angles
from scipy.optimize import least_squares
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

from fastnets import (
    Autoencoder,
    MLPClassifier,
    MLPRegressor,
    RandomRotation,
    RandomShift,
    ThermometerEncoder,
    grow,
    prune,
)
from fastnets.kernels.mlp.smoothness import DISPLACEMENT
from fastnets.kernels.randomness import add_noise, mix
from fastnets.reference.mlp import Network

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(scope="module")
def shifted_digits():
    """Centred digits on a larger canvas to train on, and displaced ones to test on."""
    X, y = load_digits(return_X_y=True)
    X = np.pad(X.reshape(-1, 8, 8), [(0, 0), (2, 2), (2, 2)]).reshape(-1, 144)
    return X[::2], y[::2], RandomShift((12, 12), 1)(X[1::2], np.random.default_rng(0)), y[1::2]


def test_skip_connections_solve_xor_with_one_hidden_unit():
    X, y = [[0.0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    scores = [
        max(
            MLPClassifier(1, "tanh", solver="lbfgs", skip_connections=skips, random_state=seed)
            .fit(X, y)
            .score(X, y)
            for seed in range(4)
        )
        for skips in (False, True)
    ]
    assert scores == [0.75, 1]


@pytest.mark.parametrize("layer", [0, 1])
def test_growing_keeps_the_predictions_and_lets_training_go_further(rng, layer):
    X = rng.normal(size=(500, 2))
    y, sizes = np.sin(2 * X).sum(axis=1), [(1, 20), (20, 1)][layer]
    small = MLPRegressor(sizes, skip_connections=True, max_iter=3, random_state=0).fit(X, y)
    large = grow(small, 19, layer)
    assert (small.hidden_layer_sizes, large.hidden_layer_sizes) == (sizes, (20, 20))
    assert_allclose(large.predict(X), small.predict(X), atol=1e-12)
    assert large.set_params(max_iter=200).fit(X, y).score(X, y) > 0.97


def test_pruning_drops_the_useless_and_folds_in_the_redundant(rng):
    X, first = rng.normal(size=(200, 2)), np.array([[1.0, -2, 1, 0, 3], [2, 1, 2, 0, 1]])
    # Unit 2 repeats unit 0, unit 3 is constant and unit 4 is hardly heard.
    init = [first, np.array([[1.0], [0.5], [2], [4], [1e-7]])], [np.full(5, 0.3), np.ones(1)]
    model = MLPRegressor(5, "tanh", init=init, learning_rate=[0], max_iter=1).fit(X, X[:, 0])
    pruned = prune(model, X, 3)
    assert_allclose(sorted(pruned.coefs_[1][:, 0]), [0.5, 3], atol=1e-5)
    assert_allclose(pruned.predict(X), model.predict(X), atol=1e-5)
    with pytest.raises(ValueError, match="must leave one"):
        prune(model, X, 5)


@pytest.mark.parametrize(
    "remedy", [{"input_noise": 0.3}, {"weight_noise": 0.1}, {"smoothness": 0.1}, {"dropout": 0.3}]
)
def test_noise_and_smoothness_curb_overfitting(rng, remedy):
    X = rng.normal(size=(1060, 3))
    y = X[:, 0] + rng.normal(size=1060)

    def error(**options):
        model = MLPRegressor((40, 40), tol=None, random_state=0, **options).fit(X[:60], y[:60])
        return np.mean((model.predict(X[60:]) - X[60:, 0]) ** 2)

    assert error(**remedy) < 0.8 * error()


def test_smoothness_lowers_the_slopes(rng):
    x, y = np.linspace(-1, 1, 60)[:, None], rng.normal(size=60)
    models = (
        MLPRegressor(30, "tanh", solver="lbfgs", smoothness=s, random_state=0) for s in (0, 0.1)
    )
    rough, smooth = ((model.fit(x, y).gradient(x) ** 2).mean() for model in models)
    assert smooth < rough / 20


def one_step_gradient(twin, X, y, **options):
    """The gradient that one full-batch step follows."""
    model = MLPRegressor(
        len(twin.intercepts[0]), "tanh", solver="sgd", momentum=0, alpha=0, **options
    )
    model.set_params(init=(twin.coefs, twin.intercepts), learning_rate_init=1e-3, standardize=False)
    model.set_params(batch_size=len(X), random_state=5).partial_fit(X, y)
    after = model.coefs_ + model.intercepts_
    return [(old - new) * 1e3 for old, new in zip(twin.coefs + twin.intercepts, after, strict=True)]


@pytest.fixture
def twin(rng):
    coefs = [rng.normal(size=(3, 40)) / 3, rng.normal(size=(40, 2)) / 6]
    return Network(coefs, [rng.normal(size=40), rng.normal(size=2)], ["tanh", "identity"])


@pytest.mark.kernel
def test_smoothness_gradient_matches_twin(rng, twin):
    X, y = rng.normal(size=(1, 3)), rng.normal(size=(1, 2))
    found = one_step_gradient(twin, X, y, smoothness=0.7)
    # The first layer's gradient is x δ + (x + εu) δ′ and its biases' δ + δ′, which reveals ±u.
    rest = found[0] - np.outer(X, found[2])
    direction = np.linalg.svd(rest)[0][:, 0]
    plain = twin.loss_and_gradient(X, y, np.ones(1))[1]

    def misfit(length):
        extra = twin.roughness_and_gradient(X, length * direction[None], DISPLACEMENT)[1]
        return np.concatenate(
            [(f - p - 0.7 * e).ravel() for f, p, e in zip(found, plain, extra, strict=True)]
        )

    best = min(
        (least_squares(misfit, [start], gtol=None) for start in (-1, 1)), key=lambda fit: fit.cost
    )
    assert abs(best.fun).max() < 1e-8 < 0.1 < abs(best.x[0])


@pytest.mark.kernel
@pytest.mark.parametrize("options", [{}, {"weight_noise": 1e-300}], ids=["per sample", "in panels"])
def test_dropout_gradient_matches_twin(rng, twin, options):
    X, y = rng.normal(size=(1, 3)), rng.normal(size=(1, 2))
    found = one_step_gradient(twin, X, y, dropout=0.25, **options)
    is_alive = abs(found[2]) > 1e-9
    assert 20 < is_alive.sum() < 39
    expected = twin.loss_and_gradient(X, y, np.ones(1), [is_alive / 0.75])[1]
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, atol=1e-10)


def test_weight_noise_moves_the_gradient_but_not_the_weights(rng, twin):
    X, y = rng.normal(size=(9, 3)), rng.normal(size=(9, 2))
    plain = twin.loss_and_gradient(X, y, np.ones(9))[1]
    gaps = [one_step_gradient(twin, X, y, weight_noise=s)[0] - plain[0] for s in (1e-5, 2e-5)]
    assert 1e-7 < abs(gaps[0]).max() < 1e-3
    assert_allclose(gaps[1], 2 * gaps[0], atol=1e-8)


@pytest.mark.kernel
def test_noise_is_standard_and_unrelated_between_keys(dtype):
    a, b = np.zeros((2, 100_003), dtype)
    add_noise(a, 2.0, mix(0, 0), a)
    add_noise(b, 2.0, mix(0, 1), b)
    assert_allclose([a.mean(), b.mean()], 0, atol=0.02)
    assert_allclose(np.cov([a, b, np.roll(a, 1)]), 4 * np.eye(3), atol=0.06)


def test_convolution_and_augmentation_recognise_shifted_digits(shifted_digits):
    X, y, X_test, y_test = shifted_digits
    dense = MLPClassifier(random_state=0).fit(X, y).score(X_test, y_test)
    filters = {"image_shape": (12, 12), "filters": 32, "kernel_size": 5, "pool_size": 4}
    shared = MLPClassifier(convolution=filters, random_state=0).fit(X, y)
    augmented = MLPClassifier(random_state=0).fit(X, y, augment=RandomShift((12, 12), 1))
    assert shared.score(X_test, y_test) > dense + 0.15
    assert augmented.score(X_test, y_test) > dense + 0.3


def test_shifts_and_rotations_move_a_dot_as_stated(rng):
    dots = np.zeros((400, 21, 21, 2))
    dots[:, 10, 18, 1] = 1

    def places(augment):
        moved = augment(dots.reshape(400, -1), rng).reshape(dots.shape)[..., 1]
        return [
            (moved * axis).sum((1, 2)) / moved.sum((1, 2)) - 10 for axis in np.indices((21, 21))
        ]

    down, right = places(RandomShift((21, 21, 2), 1))
    assert set(zip(down, right, strict=True)) == {(r, c) for r in (-1, 0, 1) for c in (7, 8, 9)}
    down, right = places(RandomRotation((21, 21, 2), 30))
    assert_allclose(np.hypot(down, right), 8, atol=0.2)
    assert 15 < abs(np.degrees(np.arctan2(down, right))).max() < 31


def test_hints_shape_the_hidden_layer_and_stay_out_of_predictions(rng):
    X = rng.normal(size=(600, 5))

    def fit(**hints):
        return MLPClassifier(2, "identity", random_state=0).fit(X, X[:, 0] > 0, **hints)

    def hint_left_over(model):
        hidden = X @ model.coefs_[0]
        return np.linalg.lstsq(hidden, X[:, 4])[1][0] / 600

    hinted = fit(hints=1e6 * X[:, 4])
    assert hint_left_over(hinted) < 0.02 < 0.2 < hint_left_over(fit())
    assert (hinted.predict_proba(X).shape, hinted.coefs_[1].shape) == ((600, 2), (2, 1))


def test_thermometer_codes():
    encoder = ThermometerEncoder(value_range=(0, 1)).fit([[0.5]])
    codes = encoder.transform([[0.38], [0.60], [-4], [9]])
    assert_array_equal(codes, np.arange(10) < np.array([[4], [6], [0], [10]]))
    assert encoder.get_feature_names_out(["price"])[9] == "price_9"


def test_thermometer_distance_and_round_trip(rng):
    X = rng.uniform(size=(200, 3)) * [1, 1e3, 0] + 5
    encoder, steps = ThermometerEncoder(20).fit(X), np.ptp(X, axis=0) / 20
    codes = encoder.transform(X)
    hamming = abs(codes[1:] - codes[:-1]).reshape(199, 3, 20).sum(axis=2)
    assert (abs(hamming * steps - abs(X[1:] - X[:-1])) <= steps).all()
    assert (abs(encoder.inverse_transform(codes) - X) <= steps / 2).all()


def test_a_linear_autoencoder_spans_the_principal_components(rng):
    X = rng.normal(size=(190, 5)) * [3, 2, 1, 0.5, 0.5] @ np.linalg.qr(rng.normal(size=(5, 5)))[0]
    model = Autoencoder(2, hidden_layer_sizes=(), solver="lbfgs", standardize=False, random_state=0)
    assert subspace_angles(model.fit(X).coefs_[1].T, PCA(2).fit(X).components_.T).max() < 0.01


def test_the_default_autoencoder_beats_pca_on_a_curve_and_feeds_a_network(rng):
    t = rng.uniform(0, 3.5, 1000)
    X = np.column_stack([np.cos(t), np.sin(t), t]) * 100
    models = Autoencoder(1, random_state=0).fit(X), PCA(1).fit(X)
    ours, pca = (np.mean((m.inverse_transform(m.transform(X)) - X) ** 2) for m in models)
    assert ours < pca / 20
    pipeline = make_pipeline(Autoencoder(1, random_state=0), MLPRegressor(random_state=0))
    assert pipeline.fit(X, t**2).score(X, t**2) > 0.99
