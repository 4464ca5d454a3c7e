import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastnets import RBFNetworkRegressor, RegularizationNetwork
from fastnets.models.data.copies import Copies, totals_by

both_models = pytest.mark.parametrize("model", [RBFNetworkRegressor, RegularizationNetwork])


def test_groups():
    copies = Copies.among(np.array([[0.0], [1], [-0.0], [1]]), np.array([[5], [5], [5], [6]]))
    assert_array_equal(copies.firsts[copies.groups], [0, 1, 0, 3])
    assert_array_equal(totals_by(copies.groups, np.arange(4))[copies.groups], [2, 1, 2, 3])


@both_models
@pytest.mark.parametrize("n_copies", [2, 5, 100])
def test_copies_do_not_make_noise_look_like_signal(rng, model, n_copies):
    X, Q = rng.random((2, 300, 2))
    y = np.sin(5 * X).sum(axis=1) + rng.normal(0, 0.1, 300)
    fitted = model(random_state=0).fit(np.tile(X, (n_copies, 1)), np.tile(y, n_copies))
    assert np.std(fitted.predict(Q) - np.sin(5 * Q).sum(axis=1)) < 0.1


@both_models
@pytest.mark.parametrize("n_rows", [100, 30_000])
def test_discrete_data_is_learned_though_no_row_predicts_another(rng, model, n_rows):
    X = rng.integers(2, size=(n_rows, 2))
    fitted = model(random_state=0).fit(X, X[:, 0] ^ X[:, 1])
    assert_allclose(fitted.predict([[0, 0], [0, 1], [1, 0], [1, 1]]), [0, 1, 1, 0], atol=0.1)
