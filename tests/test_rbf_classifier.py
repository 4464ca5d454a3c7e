"""RBF networks that are fitted by cross-entropy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import log_loss, recall_score

from fastnets import RBFNetworkClassifier
from fastnets.reference.optimizer import Optimizer
from fastnets.reference.rbf_network import Network, optimizers_for

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
both_losses = pytest.mark.parametrize("loss", ["softmax", "logistic"])


def problem(rng, loss, n=90):
    X = rng.normal(size=(n, 2))
    y = rng.dirichlet(np.ones(3), n) if loss == "softmax" else 1.0 * (rng.random((n, 3)) < 0.4)
    return X, y, rng.random(n) + 0.5


def chances(rng, n, offset=-2):
    X = rng.normal(size=(n, 4))
    chance = expit(offset + 2 * X[:, 0] + 2 * np.sin(2 * X[:, 1]))
    return X, rng.random(n) < chance, chance


@pytest.mark.kernel
@both_losses
@pytest.mark.parametrize("batch_size", [1, 16])
def test_steps_match_the_twin(rng, loss, batch_size):
    X, y, weights = problem(rng, loss)
    rates, twin = (0.3, 0.2, 0.1), Network.start(X[:5].copy(), 1.5, 3)
    twin.loss, optimizers = loss, optimizers_for(Optimizer(0), rates)
    curve = [twin.train_epoch(X, y, optimizers, batch_size, weights / weights.mean()) for _ in "ab"]
    as_written = {"momentum": 0, "shuffle": False, "tol": None, "max_iter": 2, "solver": "sgd"}
    model = RBFNetworkClassifier(centers=X[:5], sigma=1.5, learning_rate_init=rates, **as_written)
    model.set_params(batch_size=batch_size).fit(X, y, weights)
    assert_allclose(model.loss_curve_, curve, rtol=1e-9)
    assert_allclose(model.coef_.T, twin.weights, rtol=1e-8)
    assert_allclose(model.centers_, twin.centers, rtol=1e-8)


@both_losses
@pytest.mark.parametrize("n_rows", [90, 21_000])
def test_a_linear_solve_reaches_the_least_penalised_loss(rng, loss, n_rows):
    X, y, weights = problem(rng, loss, n_rows)
    model = RBFNetworkClassifier(centers=X[:5], sigma=1.5, alpha=0.7).fit(X, y, weights)
    twin = Network(model.coef_.T, X[:5], np.full(5, 1.5), model.intercept_, loss=loss)
    by_weight, *_, by_bias = twin.loss_and_gradients(X, y, weights)[1]
    penalty = 0.7 * twin.design(X[:5]) @ twin.weights / n_rows
    assert_allclose(np.vstack([by_weight + penalty, by_bias]), 0, atol=1e-3)
    assert abs(Network.start(X[:5], 1.5, 3).loss_and_gradients(X, y, weights)[1][0]).max() > 0.05


@pytest.mark.parametrize("options", [{}, {"solver": "hybrid", "n_centers": 30}])
def test_probabilities_are_near_the_true_ones(rng, options):
    (X, y, _), (new, labels, chance) = chances(rng, 3000), chances(rng, 3000)
    found = RBFNetworkClassifier(random_state=0, **options).fit(X, y).predict_proba(new)
    assert found.min() > 0
    assert log_loss(labels, found) < 1.1 * log_loss(labels, chance)


def test_gradient_steps_give_better_probabilities_than_clipping(rng):
    (X, y, _), (new, labels, _) = chances(rng, 3000), chances(rng, 3000)
    models = (
        RBFNetworkClassifier(solver="adam", loss=loss) for loss in ("log_loss", "squared_error")
    )
    ours, clipped = (
        model.set_params(random_state=0).fit(X, y).predict_proba(new) for model in models
    )
    assert log_loss(labels, ours) < 0.9 * log_loss(labels, clipped)


def test_copies_do_not_make_it_overconfident(rng):
    (X, y, _), (new, labels, chance) = chances(rng, 600), chances(rng, 3000)
    model = RBFNetworkClassifier(random_state=0).fit(np.r_[X, X.round(2), X], np.tile(y, 3))
    assert log_loss(labels, model.predict_proba(new)) < 1.2 * log_loss(labels, chance)


def test_class_weights_are_sample_weights(rng):
    X, y, chance = chances(rng, 2000, -5)
    plain, balanced = (
        RBFNetworkClassifier(40, class_weight=weight, random_state=0).fit(X, y)
        for weight in (None, "balanced")
    )
    for model, threshold in (plain, 0.5), (balanced, y.mean()):  # Those of Bayes' rule.
        best = recall_score(y, chance > threshold)
        assert recall_score(y, model.predict(X)) == pytest.approx(best, abs=0.1)
    same = RBFNetworkClassifier(40, random_state=0).fit(X, y, 1000 / np.bincount(y)[y * 1])
    assert_allclose(balanced.predict_proba(X), same.predict_proba(X), atol=1e-8)
    with pytest.raises(ValueError, match="cannot balance"):
        balanced.partial_fit(X, y)


@pytest.mark.parametrize("loss", ["log_loss", "squared_error"])
def test_multilabel_decisions_probabilities_and_gradients_agree(rng, loss):
    X = rng.normal(size=(200, 2))
    model = RBFNetworkClassifier(9, loss=loss, alpha=1.0, random_state=0).fit(X, X > 0)
    assert (model.predict(X) == (model.decision_function(X) > 0)).all()
    slopes = [model.predict_proba(X + h) - model.predict_proba(X - h) for h in 1e-7 * np.eye(2)]
    assert_allclose(model.gradient(X), np.stack(slopes, axis=-1) / 2e-7, atol=1e-6)
