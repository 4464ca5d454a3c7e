"""The training loop, through the models that share it."""

import pickle
import signal
import warnings
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from fastnets import (
    DivergenceError,
    LinearRegressor,
    MLPClassifier,
    MLPRegressor,
    RBFNetworkRegressor,
)
from fastnets.kernels.examples import Order, list_rows
from fastnets.reference.mlp import Network
from fastnets.reference.optimizer import Optimizer


@pytest.fixture
def data(rng):
    X = rng.normal(size=(600, 4)) * [1, 10, 0.1, 1] + 5
    return X, np.sin(X[:, 0]) + X[:, 1] / 10 + rng.normal(size=600) / 10


def listed(order):
    rows = np.empty(order.n_held if order.is_held else order.n_rows - order.n_held, np.intp)
    for first in range(0, len(rows), 3001):
        list_rows(order, first, rows[first : first + 3001])
    return rows


@given(
    n=st.integers(2, 50_000),
    fraction=st.floats(0, 0.99),
    shuffle=st.integers(-1, 3),
    run=st.sampled_from([1, 3, 16]),
)
def test_split_and_shuffle_visit_each_row_once(n, fraction, shuffle, run):
    order = Order(n, int(fraction * n), False, n, shuffle, run)
    kept, held = listed(order), listed(order._replace(is_held=True, shuffle=-1))
    assert_array_equal(np.sort(np.concatenate([kept, held])), np.arange(n))
    assert shuffle >= 0 or (np.diff(kept) > 0).all()


@pytest.mark.parametrize("run", [1, 4])
def test_shuffles_are_even_and_unrelated(run):
    firsts = np.bincount([listed(Order(7, shuffle=epoch))[0] for epoch in range(7000)])
    assert_allclose(firsts, 1000, rtol=0.15)
    a, b = (listed(Order(400_000, shuffle=epoch, run=run)) for epoch in (1, 2))
    correlations = np.corrcoef([np.arange(400_000), a, b, np.roll(a, 1)]) - np.eye(4)
    assert abs(correlations).max() < 0.015


@pytest.mark.parametrize(
    "model",
    [
        MLPRegressor(9, early_stopping=True, dropout=0.1, input_noise=0.1),
        MLPRegressor(9, learning_rate_init=0.3, n_iter_no_change=9),
        MLPRegressor(9, tol=None, learning_rate="invscaling", alpha=[1, 0.1, 0], n_shards=3),
        LinearRegressor(solver="sgd", momentum=0.5, tol=None),
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_warm_start_goes_on_exactly(data, model):
    whole = model.set_params(max_iter=10, random_state=1).fit(*data)
    expected, curve = whole.predict(data[0]), whole.loss_curve_
    model.set_params(max_iter=5).fit(*data).set_params(warm_start=True)
    resumed = pickle.loads(pickle.dumps(model)).fit(*data)
    assert_array_equal(resumed.predict(data[0]), expected)
    assert (resumed.loss_curve_, resumed.n_iter_) == (curve, 10)


def test_warm_start_on_new_data_forgets_the_old_record(data, rng):
    X, y = data
    model = MLPRegressor(warm_start=True, random_state=0).fit(X, y)
    assert model.fit(X, -y + rng.normal(size=600) / 3).score(X, -y) > 0.9


def test_partial_fit_equals_epochs(data):
    whole = MLPRegressor(9, max_iter=3, tol=None, random_state=0).fit(*data)
    parts = MLPRegressor(9, random_state=0)
    for _ in range(3):
        parts.partial_fit(*data)
    assert_array_equal(parts.predict(data[0]), whole.predict(data[0]))


@pytest.mark.parametrize("model", [LinearRegressor(solver="sgd"), MLPRegressor(random_state=0)])
def test_partial_fit_learns_units_from_single_rows(rng, model):
    X = rng.normal(size=(500, 2)) * 1e4
    for row in X:
        model.partial_fit([row], [3e5 + 50 * row[0]])
    assert model.score(X, 3e5 + 50 * X[:, 0]) > 0.95


def test_early_stopping_keeps_the_best_weights(data):
    X, y = data
    model = MLPRegressor(n_iter_no_change=4, tol=0, random_state=0)
    model.fit(X[:60], y[:60], X_val=X[60:], y_val=y[60:])
    assert model.n_iter_ == len(model.loss_curve_) == np.argmin(model.validation_curve_) + 5
    loss = np.mean((model.predict(X[60:]) - y[60:]) ** 2) / 2 / y[:60].var()
    assert loss == pytest.approx(min(model.validation_curve_))


def test_callback_sees_each_epoch_and_can_stop(data, capsys):
    scores = []

    def watch(model):
        scores.append(model.score(*data))
        return model.n_iter_ == 3

    assert MLPRegressor(verbose=True, random_state=0).fit(*data, callback=watch).n_iter_ == 3
    assert scores == sorted(set(scores))
    assert "3/500" in capsys.readouterr().err


def test_warns_only_if_it_was_waiting_for_convergence(data):
    with pytest.warns(ConvergenceWarning):
        MLPRegressor(max_iter=2).fit(*data)
    with warnings.catch_warnings(action="error"):
        assert MLPRegressor(max_iter=2, tol=None).fit(*data).n_iter_ == 2


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [("invscaling", [1, 2**-0.5]), ([2, 0.5], [2, 0.5]), (lambda e: e, [0, 1])],
)
def test_schedules_scale_the_rate_and_the_decay(schedule, factors):
    model = LinearRegressor(solver="sgd", learning_rate=schedule, learning_rate_init=0.1, tol=None)
    model.set_params(alpha=[0, 2], fit_intercept=False, standardize=False, max_iter=2)
    first = 0.1 * factors[0]
    assert_allclose(model.fit([[1.0]], [1.0]).coef_, first + 0.1 * factors[1] * (1 - 3 * first))


def test_shards_run_the_rule_on_their_shares_and_average(rng):
    X, y = rng.normal(size=(2 * 4096 + 101, 3)), rng.normal(size=(2 * 4096 + 101, 1))
    model = LinearRegressor(solver="sgd", learning_rate_init=1e-4, n_shards=2, standardize=False)
    model.set_params(shuffle=False).partial_fit(X, y)
    mean = Network([np.zeros((3, 1))], [np.zeros(1)], ["identity"])
    for shares in [(slice(4096), slice(4096, 8192)), (slice(8192, 8242), slice(8242, None))]:
        twins = [pickle.loads(pickle.dumps(mean)) for _ in shares]
        for twin, rows in zip(twins, shares, strict=True):
            twin.train(X[rows], y[rows], Optimizer(1e-4))
        coefs, intercepts = zip(*((t.coefs[0], t.intercepts[0]) for t in twins), strict=True)
        mean = replace(mean, coefs=[np.mean(coefs, 0)], intercepts=[np.mean(intercepts, 0)])
    assert_allclose(model.coef_, mean.coefs[0].T, atol=1e-13)


@pytest.mark.parametrize("early_stopping", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        LinearRegressor(solver="sgd"),
        MLPRegressor(solver="sgd"),
        MLPRegressor(solver="sgd", activation="tanh", batch_size=1),
        MLPRegressor(),
        MLPClassifier(solver="sgd"),
    ],
)
def test_a_wild_rate_raises_and_leaves_the_old_model(data, model, early_stopping):
    X, y = data[0], data[1].round()
    model.set_params(learning_rate_init="auto", tol=None, max_iter=20, random_state=0)
    before = model.fit(X, y).predict(X)
    with pytest.raises(DivergenceError, match="learning_rate_init"):
        model.set_params(learning_rate_init=10, early_stopping=early_stopping).fit(X, y)
    assert_array_equal(model.predict(X), before)


def test_an_automatic_rate_recovers_from_divergence(data):
    model = MLPRegressor(solver="sgd", standardize=False, tol=None, max_iter=30, random_state=0)
    assert model.fit(data[0] * 100, data[1]).loss_curve_[-1] < model.loss_curve_[0]


def test_ctrl_c_answers_within_an_epoch_and_leaves_a_usable_model(rng):
    X = rng.normal(size=(200_000, 64))
    MLPRegressor(max_iter=1, tol=None).fit(X[:999], X[:999, 0])
    model = MLPRegressor((600, 600), tol=None)

    def interrupt(*_):
        raise KeyboardInterrupt

    signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, 1.0)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, X[:, 0])
    assert model.n_iter_ == 0
    assert model.score(X[:999], X[:999, 0]) > 0.5


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda X: np.repeat(X, 2, axis=0)[::2],
        lambda X: X.astype(">f8"),
        np.ndarray.tolist,
    ],
)
def test_any_form_of_the_data_gives_the_same_model(data, form, tmp_path):
    X, y = data
    model = MLPRegressor(9, max_iter=2, tol=None, random_state=0)
    expected = model.fit(X, y, y**2).predict(X)
    np.save(tmp_path / "X.npy", form(X))
    for held in form(X), np.load(tmp_path / "X.npy", mmap_mode="r"):
        assert_array_equal(model.fit(held, y, y**2).predict(held), expected)


@pytest.mark.parametrize("max_iter", [1, 2, 3, 30])
def test_an_automatic_rate_recovers_from_a_wild_step_that_no_loss_has_seen(data, max_iter):
    X, y = data[0] * 100, data[1]
    model = MLPRegressor(solver="sgd", batch_size="full", standardize=False, random_state=0)
    model.set_params(tol=None, max_iter=max_iter).fit(X, y)
    assert model.n_iter_ == len(model.loss_curve_) == max_iter
    assert np.mean((model.predict(X) - y) ** 2) / 2 < 100 * model.loss_curve_[0]


@pytest.mark.parametrize(
    ("options", "hint_size"), [({"input_noise": 50}, 0), ({"weight_noise": 5}, 0), ({}, 1e4)]
)
def test_noise_and_hints_are_not_taken_for_divergence(data, options, hint_size):
    X, y = data[0] - 5, data[1] - 0.3
    model = MLPRegressor(learning_rate_init=1e-5, standardize=False, random_state=0, **options)
    model.set_params(tol=None, max_iter=2).fit(X, y, hints=hint_size * X[:, 0])
    assert model.n_iter_ == 2


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_slow_divergence_is_found_across_calls(method):
    model = LinearRegressor(solver="sgd", batch_size="full", learning_rate_init=2.1, tol=None)
    step = getattr(model.set_params(max_iter=1, warm_start=True), method)
    with pytest.raises(DivergenceError):
        [step([[0.0], [1.0]], [0.0, 1.0]) for _ in range(50)]


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    "model",
    [
        LinearRegressor(solver="sgd"),
        MLPRegressor(9, skip_connections=True),
        MLPRegressor(9, loss="poisson"),
        RBFNetworkRegressor(9, solver="adam"),
    ],
)
def test_what_was_learned_survives_new_units(data, model, method):
    X, y = data[0], data[1] + 5
    model = clone(model).set_params(max_iter=3, tol=None, random_state=0)
    before = model.fit(X, y).predict(X)
    step = getattr(model.set_params(warm_start=True, learning_rate=[0]), method)
    for X_new, y_new in (X * [1, 30, 1, 0] + 100, y * 100), (X[:3], y[:3]):
        assert_allclose(step(X_new / [1, 1, 99, 1], y_new).predict(X), before, rtol=1e-9)


def test_a_warm_start_on_constant_targets_predicts_them(data):
    model = MLPRegressor(9, max_iter=2, tol=None, warm_start=True).fit(*data)
    assert_array_equal(model.fit(data[0], np.full(600, 0.25)).predict(data[0]), 0.25)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_few_weighty_rows_are_not_split(data):
    X, y = data[0], data[0][:, 0]
    model = MLPRegressor(random_state=0).fit(X, y, np.arange(600) < 9)
    assert model.score(X[:9], y[:9]) > 0.99
    with pytest.raises(ValueError, match="non-zero weight"):
        model.set_params(early_stopping=True).fit(X, y, np.arange(600) < 1)


@pytest.mark.parametrize(
    "model", [LinearRegressor(), LinearRegressor(solver="sgd"), MLPRegressor(9, loss="poisson")]
)
def test_rows_without_weight_may_hold_anything(data, model):
    X, y, weights = data[0].copy(), data[1] + 5, np.arange(600) > 9
    model = clone(model).set_params(max_iter=3, tol=None, random_state=0)
    expected = model.fit(X, y, weights).predict(data[0])
    X[:10], y[:10] = 1e300, 1e300
    assert_allclose(model.fit(X, y, weights).predict(data[0]), expected)


def test_small_batches_return_to_python_often(rng):
    """Ctrl-C waits for a chunk, and a step of this network takes a fifth of a millisecond."""
    X, sizes = rng.normal(size=(60_000, 64)), []

    def interrupt(rows, rng):
        sizes.append(len(rows))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        MLPRegressor((200, 200), batch_size=2).fit(X, X[:, 0], augment=interrupt)
    assert sizes[0] / 2 < 1000
