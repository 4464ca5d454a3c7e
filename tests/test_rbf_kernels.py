"""The compiled RBF network against its twin, and the twin against finite differences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastnets import RBFNetworkRegressor
from fastnets.kernels.examples import Chunk
from fastnets.kernels.gram import Gram
from fastnets.kernels.radial import RADIAL_FUNCTIONS
from fastnets.models.rbf.layer import HiddenLayer
from fastnets.reference.optimizer import Optimizer
from fastnets.reference.rbf_network import Network, optimizers_for

COVARIANCES = ["spherical", "diagonal", "full"]
RATES = 0.02, 0.03, 0.01
OPTIMIZERS = {
    "plain": Optimizer(0),
    "momentum": Optimizer(0, momentum=0.5),
    "adam": Optimizer(0, "adam"),
}


def random_twin(rng, m, d, n_outputs, covariance, kernel="gaussian"):
    twin = Network.start(rng.normal(size=(m, d)), 2 * d**0.5, n_outputs, covariance, kernel)
    noise = rng.uniform(-0.3, 0.3, twin.shapes.shape) * twin.shapes.max()
    twin.shapes += np.triu(noise) if covariance == "full" else noise
    twin.weights, twin.biases = rng.normal(size=(m, n_outputs)), rng.normal(size=n_outputs)
    return twin


def packed(twin, covariance, dtype):
    m, d = twin.centers.shape
    is_full = covariance == "full"
    shapes = twin.shapes[:, *np.triu_indices(d)] if is_full else twin.shapes.reshape(m, -1)
    layer = HiddenLayer(twin.kernel, covariance, twin.centers, shapes)
    return layer.packed(dtype, np.vstack([twin.weights, twin.biases]))


def test_twin_by_hand():
    C = np.array([[[1.0, 2.0], [0.0, 3.0]]])
    twin = Network(np.array([[5.0]]), np.array([[1.0, 1.0]]), C, np.array([7.0]))
    assert_allclose(twin.outputs(np.array([[2.0, 0.0]])), [[7 + 5 * np.exp(-(1 + 9) / 2)]])


@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize("kernel", RADIAL_FUNCTIONS)
def test_twin_gradients_match_finite_differences(rng, kernel, covariance):
    twin = random_twin(rng, 3, 3, 2, covariance, kernel)
    data = rng.normal(size=(7, 3)), rng.normal(size=(7, 2)), rng.random(7)
    for values, gradient in zip(twin.parameters, twin.loss_and_gradients(*data)[1], strict=True):
        for place in map(tuple, np.argwhere(values)):
            losses = []
            for step in (1e-6, -2e-6, 1e-6):
                values[place] += step
                losses.append(twin.loss_and_gradients(*data)[0])
            assert_allclose(gradient[place], (losses[0] - losses[1]) / 2e-6, rtol=1e-5, atol=1e-7)


@pytest.mark.kernel
@given(st.integers(1, 600), st.integers(1, 140), st.integers(1, 3))
def test_gram(n_rows, n_columns, n_blocks):
    rng = np.random.default_rng(0)
    A, weights = rng.normal(size=(n_rows, n_columns)), rng.random(n_rows)
    size = -(-n_rows // n_blocks)
    gram = Gram(n_columns, size)
    for start in range(0, n_rows, size):
        gram.add(A[start : start + size], weights[start : start + size], None)
    assert_allclose(gram.total(), (A.T * weights) @ A, atol=1e-11)


SIZES = st.integers(1, 60), st.integers(1, 70), st.integers(1, 14), st.integers(1, 8)
VARIANTS = [("spherical", np.float32), *((covariance, np.float64) for covariance in COVARIANCES)]


@pytest.mark.kernel
@pytest.mark.parametrize(("covariance", "dtype"), VARIANTS)
@given(st.tuples(*SIZES))
def test_forward_pass(covariance, dtype, sizes):
    rng, (n, m, d, n_outputs) = np.random.default_rng(0), sizes
    twin, X = random_twin(rng, m, d, n_outputs, covariance), rng.normal(size=(n, d)).astype(dtype)
    network, tolerance = packed(twin, covariance, dtype), 200 * np.finfo(dtype).eps
    assert_allclose(network.design(X, None), twin.design(X), atol=tolerance)
    assert_allclose(network.predict(X, None), twin.outputs(X), atol=tolerance)


@pytest.mark.kernel
@given(st.tuples(*SIZES))
def test_output_gradient(sizes):
    rng, (n, m, d, n_outputs) = np.random.default_rng(0), sizes
    twin = random_twin(rng, m, d, n_outputs, "spherical")
    data = rng.normal(size=(n, d)), rng.normal(size=(n, n_outputs)), rng.random(n)
    weights, _, _, biases = twin.loss_and_gradients(*data)[1]
    found = packed(twin, "spherical", np.float64).output_gradient(Chunk(*data, 0, n), None)
    assert_allclose(found, n * np.vstack([weights, biases]), atol=1e-11)


def assert_trains_like_twin(sizes, dtype, covariance, optimizer, batch_size, kernel="gaussian"):
    rng, (n, m, d, n_outputs) = np.random.default_rng(0), sizes
    X, y = (rng.normal(size=(n, width)).astype(dtype) for width in (d, n_outputs))
    weights, centers = rng.uniform(0.5, 1.5, n), rng.normal(size=(m, d))
    weights /= weights.mean()
    rates = tuple(rate / (1 + m / 4) for rate in RATES)
    model = RBFNetworkRegressor(
        centers=centers,
        sigma=d**0.5,
        kernel=kernel,
        covariance=covariance,
        solver=optimizer.solver,
        momentum=optimizer.momentum,
        learning_rate_init=rates,
        batch_size=batch_size,
        alpha=0.3,
        standardize=False,
        shuffle=False,
        tol=None,
        max_iter=3,
    ).fit(X, y, weights)
    twin = Network.start(centers, d**0.5, n_outputs, covariance, kernel)
    optimizers = optimizers_for(optimizer, rates)
    curve = [twin.train_epoch(X, y, optimizers, batch_size, weights, 0.3 / n) for _ in range(3)]
    tolerance = 1e-10 if dtype == np.float64 else 2e-5
    assert_allclose(model.loss_curve_, curve, rtol=tolerance)
    assert_allclose(model.coef_, twin.weights.T, atol=tolerance)
    assert_allclose(model.intercept_, twin.biases, atol=tolerance)
    assert_allclose(model.centers_, twin.centers, atol=tolerance)
    if covariance == "full":
        assert_allclose(model.precisions_, twin.shapes.mT @ twin.shapes, atol=tolerance)
    else:
        sigmas = twin.shapes if covariance == "spherical" else 1 / twin.shapes
        assert_allclose(model.sigmas_, sigmas, rtol=tolerance)


@pytest.mark.kernel
@pytest.mark.parametrize(("covariance", "dtype"), VARIANTS)
@given(st.tuples(*SIZES), st.integers(2, 40), st.sampled_from(["plain", "momentum"]))
def test_batches(covariance, dtype, sizes, batch_size, rule):
    sizes = (sizes[0] + 1, *sizes[1:])
    assert_trains_like_twin(sizes, dtype, covariance, OPTIMIZERS[rule], batch_size)


@pytest.mark.kernel
@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize("batch_size", [2, 300, 700])
def test_adam_on_batches_of_several_slabs(covariance, batch_size):
    sizes = max(batch_size + 30, 50), 131, 7, 3
    assert_trains_like_twin(sizes, np.float64, covariance, OPTIMIZERS["adam"], batch_size)


@pytest.mark.kernel
@pytest.mark.parametrize(("rule", "dtype"), [("plain", np.float32), ("momentum", np.float64)])
@given(st.tuples(*SIZES))
def test_per_sample_rule(rule, dtype, sizes):
    assert_trains_like_twin(sizes, dtype, "spherical", OPTIMIZERS[rule], 1)


@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_per_sample_rule_for_ellipsoids(covariance):
    assert_trains_like_twin((30, 5, 3, 2), np.float64, covariance, OPTIMIZERS["momentum"], 1)


@pytest.mark.parametrize("batch_size", [1, 8])
def test_kernel_whose_height_depends_on_its_width(batch_size):
    rule = OPTIMIZERS["adam"]
    assert_trains_like_twin(
        (30, 5, 3, 2), np.float64, "spherical", rule, batch_size, "inverse_multiquadric"
    )


@pytest.mark.kernel
def test_a_row_is_predicted_alike_in_any_company(rng):
    network = packed(random_twin(rng, 50, 5, 2, "spherical"), "spherical", np.float32)
    X = rng.normal(size=(20_000, 5)).astype(np.float32)
    together = network.predict(X, None)
    assert_array_equal(network.predict(X, 1), together)
    assert_array_equal(network.predict(X[11:12], 1), together[11:12])
