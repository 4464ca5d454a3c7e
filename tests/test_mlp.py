"""What users see of the multilayer networks."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network
from sklearn.datasets import load_digits
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastnets import Autoencoder, LinearRegressor, MLPClassifier, MLPRegressor, ThermometerEncoder
from fastnets.kernels.mlp import losses, packed
from fastnets.models.mlp import architecture, regressor
from fastnets.reference.mlp import ACTIVATIONS, loss_terms

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

XOR = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])


def stochastic_failures(model):
    is_exact = getattr(model, "solver", "exact") == "exact"
    return {} if is_exact else {"check_sample_weight_equivalence_on_dense_data": "stochastic fit"}


@parametrize_with_checks(
    [
        MLPRegressor(max_iter=60),
        MLPClassifier(max_iter=60),
        Autoencoder(max_iter=10),
        LinearRegressor(),
        LinearRegressor(solver="sgd", max_iter=30),
        ThermometerEncoder(),
    ],
    expected_failed_checks=stochastic_failures,
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
def test_learns_xor(solver):
    assert MLPClassifier(8, "tanh", solver=solver, random_state=0).fit(*XOR).score(*XOR) == 1


def test_error_falls_as_hidden_units_are_added():
    x = np.linspace(-1, 1, 150)[:, None]
    models = (MLPRegressor(n, "tanh", solver="lbfgs", random_state=0) for n in (1, 3, 12))
    errors = [1 - model.fit(x, np.sin(7 * x)).score(x, np.sin(7 * x)) for model in models]
    assert errors[0] > 2 * errors[1] > 4 * errors[2]
    assert errors[2] < 1e-3


@pytest.mark.parametrize("loss", ["log_loss", "squared_error"])
def test_outputs_approach_the_true_posteriors(rng, loss):
    """At the loss's minimum. Held-out rows would pick an epoch by their own 4% error at x = −1."""
    labels = rng.choice(3, 30_000, p=[0.2, 0.3, 0.5])
    model = MLPClassifier(16, "tanh", loss=loss, early_stopping=False, random_state=0)
    model.fit((labels + rng.normal(size=30_000))[:, None], labels)
    x = np.linspace(-1, 3, 9)[:, None]
    joint = [0.2, 0.3, 0.5] * np.exp(-((x - [0, 1, 2]) ** 2) / 2)
    assert_allclose(model.predict_proba(x), joint / joint.sum(axis=1, keepdims=True), atol=0.03)


@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_steps_like_scikit_learn(rng, solver):
    X, y = rng.normal(size=(70, 4)), rng.integers(3, size=70)
    shared = {"solver": solver, "batch_size": 16, "alpha": 0.1, "shuffle": False, "max_iter": 3}
    shared |= {"learning_rate_init": 0.01, "nesterovs_momentum": True}
    start = neural_network.MLPClassifier(
        7, random_state=0, **shared | {"learning_rate_init": 1e-300}
    )
    init = start.fit(X, y).coefs_, start.intercepts_
    theirs = neural_network.MLPClassifier(7, random_state=0, **shared).fit(X, y)
    ours = MLPClassifier(7, init=init, standardize=False, tol=None, **shared).fit(X, y)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-12)
    assert (ours.n_layers_, ours.n_outputs_) == (theirs.n_layers_, theirs.n_outputs_)
    assert ours.loss_ == pytest.approx(theirs.loss_, rel=0.05)  # Theirs includes the penalty.


@pytest.mark.parametrize(("offset", "slope"), [(3e5, 5e4), (0, 1e-4), (0, 1e200)])
def test_any_units(offset, slope):
    x = np.linspace(0, 1, 300)[:, None]
    model = MLPRegressor(random_state=0).fit(1e9 + 1e3 * x, offset + slope * x[:, 0])
    assert_allclose((model.predict(1e9 + 1e3 * x) - offset) / slope, x[:, 0], atol=0.02)


def test_constants(rng):
    X = np.column_stack([rng.normal(size=300), np.full(300, 7)])
    assert_array_equal(MLPRegressor().fit(X, np.full(300, 1000)).predict(X + 1), 1000)
    model = MLPRegressor(random_state=0).fit(X, X[:, 0] ** 2)
    assert_allclose(model.predict(X + np.array([0, 100])), model.predict(X))


@pytest.mark.parametrize(
    ("loss", "centre"),
    [("squared_error", 3), ("poisson", 3), ("absolute_error", 1), ("huber", 1.25)],
)
def test_each_loss_finds_its_centre(loss, centre):
    y = np.tile([1.0, 1, 1, 1, 11], 30)
    model = MLPRegressor((), loss=loss, standardize=False, random_state=0).fit(np.ones((150, 1)), y)
    assert model.predict([[1.0]]) == pytest.approx(centre, abs=0.05)


@pytest.mark.parametrize("options", [{}, {"loss": "poisson"}, {"skip_connections": True}])
def test_weights_are_in_the_users_units_and_can_start_another_model(rng, options):
    X, y = rng.normal(size=(50, 3)) * 40 + 900, rng.random((50, 2)) * 70
    model = MLPRegressor(5, max_iter=3, **options).fit(X, y)
    (first, second), (bias, offset) = model.coefs_, model.intercepts_
    hidden = np.hstack([np.maximum(X @ first + bias, 0), X])[:, : len(second)]
    link = np.exp if "loss" in options else np.asarray
    assert_allclose(link(hidden @ second + offset), model.predict(X))
    init = model.coefs_, model.intercepts_
    resting = MLPRegressor(5, init=init, learning_rate=[0], max_iter=1, **options).fit(X, y)
    assert_allclose(resting.predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("init", "bound"), [("glorot", (6 / 90) ** 0.5), ("he", (6 / 40) ** 0.5), ("fan_in", 40**-0.5)]
)
def test_initial_weights_fill_their_bounds(rng, init, bound):
    model = MLPRegressor(50, init=init, learning_rate=[0], max_iter=1, standardize=False)
    weights = model.fit(rng.normal(size=(9, 40)), np.ones(9)).coefs_[0]
    assert 0.99 * bound < abs(weights).max() <= bound


def test_data_dependent_weights_keep_net_inputs_small(rng):
    X = rng.normal(size=(99, 40)) * 50
    model = MLPRegressor(50, "tanh", init="data", learning_rate=[0], max_iter=1, standardize=False)
    first, second = model.fit(X, np.ones(99)).coefs_
    assert_allclose(abs(first), 1 / (2 * 40 * abs(X).mean()))
    assert_allclose(abs(second), 1 / (2 * 50 * abs(np.tanh(X @ first)).mean()))


@pytest.mark.parametrize(
    ("model", "n_values"),
    [
        *((MLPRegressor((7, 5), name, output_activation=name), 3) for name in ACTIVATIONS),
        (MLPRegressor(7, loss="poisson", skip_connections=True), 3),
        (MLPRegressor(4, convolution={"image_shape": (3, 4), "kernel_size": 2}), 3),
        (MLPClassifier(7), 2),
        (MLPClassifier(7), 3),
        (MLPClassifier(7, loss="squared_error"), 3),
    ],
)
def test_gradient_matches_finite_differences(rng, model, n_values):
    X = rng.normal(size=(21, 12)) * np.arange(1, 13)
    model.set_params(max_iter=2, random_state=0).fit(X, rng.integers(n_values, size=21))
    outputs = getattr(model, "predict_proba", model.predict)
    steps = [(outputs(X + step) - outputs(X - step)) / 2e-6 for step in 1e-6 * np.eye(12)]
    assert_allclose(model.gradient(X), np.stack(steps, axis=-1), atol=1e-7)


@pytest.mark.parametrize(
    "names",
    [np.array(["no", "yes"]), np.array([False, True]), np.array([-3.0, 8.0]), pd.array(["a", "b"])],
)
def test_any_label_type(names):
    assert list(MLPClassifier(random_state=0).fit(XOR[0], names[XOR[1]]).predict(XOR[0])) == [
        *names[XOR[1]]
    ]


@pytest.mark.parametrize("loss", ["log_loss", "squared_error"])
def test_multilabel_and_distributions(rng, loss):
    X = rng.normal(size=(900, 3))
    assert MLPClassifier(loss=loss, random_state=0).fit(X, X > 0).score(X, X > 0) > 0.93
    shares = np.exp(X) / np.exp(X).sum(axis=1, keepdims=True)
    found = MLPClassifier(loss=loss, random_state=0).fit(X, shares).predict_proba(X)
    assert abs(found - shares).mean() < 0.01


@pytest.mark.parametrize(
    ("class_weight", "share"), [(None, 0.2), ("balanced", 0.5), ({"b": 16}, 0.8)]
)
def test_class_weights_move_the_prior(class_weight, share):
    model = MLPClassifier((), solver="lbfgs", class_weight=class_weight, standardize=False)
    model.fit(np.zeros((10, 1)), list("aaaaaaaabb"))
    assert model.predict_proba([[0.0]])[0, 1] == pytest.approx(share, abs=1e-4)


def test_partial_fit_learns_the_classes_in_advance():
    model = MLPClassifier().partial_fit([[0.0]], ["a"], classes=["c", "a", "b"])
    assert model.partial_fit([[1.0]], ["c"]).predict_proba([[0.0]]).shape == (1, 3)
    with pytest.raises(ValueError, match="not among the classes"):
        model.partial_fit([[1.0]], ["d"])


@pytest.mark.parametrize("options", [{}, {"solver": "sgd", "batch_size": 1}, {"dropout": 0.3}])
def test_defaults_read_raw_digits(options):
    X, y = load_digits(return_X_y=True)
    model = MLPClassifier(random_state=0, **options).fit(X[::2].astype(np.uint8), y[::2])
    assert model.score(X[1::2], y[1::2]) > 0.94
    assert model.predict_proba(X.astype(np.uint8)).dtype == np.float32


def test_predict_needs_memory_only_for_its_result(rng):
    X = rng.normal(size=(300_000, 8))
    model = MLPRegressor(max_iter=1).fit(X[:99], X[:99, 0])
    model.predict(X[:9999])
    tracemalloc.start()
    result = model.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * result.nbytes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activation": ["relu", "tanh"]}, "2 names for 1 hidden"),
        ({"hidden_layer_sizes": (4, 0)}, "hidden_layer_sizes"),
        ({"init": ([np.ones((2, 2))], [np.ones(2)])}, "this network needs"),
        ({"solver": "lbfgs", "dropout": 0.1}, "lbfgs cannot follow"),
        ({"solver": "lbfgs", "alpha": [1, 0]}, "lbfgs cannot follow"),
        ({"smoothness": 1, "dropout": 0.1}, "cannot be combined"),
        ({"loss": "poisson"}, "negative"),
        ({"batch_size": "full", "n_shards": 2}, "needs batches"),
        ({"convolution": {"image_shape": (3, 3)}}, "cover the 2 features"),
        ({"convolution": {"kernel_size": 3}}, "do not fit"),
        ({"momentum": 1}, "momentum"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        MLPRegressor(**options).fit(XOR[0], XOR[1] - 1)


@pytest.mark.parametrize(
    "change", [{"loss": "poisson"}, {"output_activation": "relu"}, {"hidden_layer_sizes": 3}]
)
def test_training_does_not_go_on_in_another_network(change):
    model = MLPRegressor(max_iter=1, warm_start=True).fit(*XOR)
    with pytest.raises(ValueError, match="cannot go on"):
        model.set_params(**change).fit(*XOR)


@pytest.mark.parametrize("size", [1e-9, 1, 1e20])
def test_rounding_is_not_taken_for_a_signal(rng, size):
    x, steady = rng.normal(size=300), size * rng.choice([0.3, 0.1 + 0.2], 300)
    X = np.column_stack([x, steady])
    assert_allclose(MLPRegressor(random_state=0).fit(X, steady).predict(X), steady, rtol=1e-15)
    assert MLPRegressor(random_state=0).fit(X, x).score(X, x) > 0.999


@pytest.mark.parametrize("loss", ["huber", "absolute_error"])
def test_robust_losses_ignore_gross_outliers(rng, loss):
    X = rng.normal(size=(2000, 3))
    y = X @ [1, 2, 3]
    spoilt = np.where(np.arange(2000) % 100, y, 1e4)
    assert MLPRegressor(loss=loss, random_state=0).fit(X, spoilt).score(X, y) > 0.95


def test_a_loss_is_scaled_by_its_link_and_not_its_name(rng, monkeypatch):
    X = rng.normal(size=(200, 2))
    y = rng.poisson(20 * np.exp(X[:, 0]))
    known = MLPRegressor(loss="poisson", max_iter=3, random_state=0).fit(X, y)
    expected = known.predict(X), known.gradient(X), known.intercepts_[-1]
    renamed = {name.replace("poisson", "counts"): loss for name, loss in losses.LOSSES.items()}
    for module in losses, packed, architecture:
        monkeypatch.setattr(module, "LOSSES", renamed)
    monkeypatch.setattr(regressor, "_LOSSES", list(renamed))
    model = MLPRegressor(loss="counts", max_iter=3, random_state=0).fit(X, y)
    found = model.predict(X), model.gradient(X), model.intercepts_[-1]
    for pair in zip(found, expected, strict=True):
        assert_array_equal(*pair)


def test_an_unknown_loss_has_no_twin():
    with pytest.raises(ValueError, match="'gamma' has no twin"):
        loss_terms("gamma", np.ones((1, 2)), np.ones((1, 2)))
