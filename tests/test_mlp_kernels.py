"""The compiled networks against their twin, and the twin against finite differences."""

from itertools import cycle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastnets import MLPClassifier, MLPRegressor
from fastnets.kernels.mlp.losses import LOSSES, identity
from fastnets.reference.mlp import ACTIVATIONS, Network
from fastnets.reference.optimizer import Optimizer

pytestmark = pytest.mark.kernel

AS_WRITTEN = {"standardize": False, "shuffle": False, "tol": None, "max_iter": 2}
OPTIMIZERS = {
    "plain": Optimizer(0.01),
    "momentum": Optimizer(0.003, momentum=0.8),
    "nesterov": Optimizer(0.003, momentum=0.8, nesterov=True),
    "adam": Optimizer(0.003, "adam"),
}


def random_twin(rng, shapes, activations, **options):
    coefs = [rng.normal(size=shape) / shape[0] ** 0.5 for shape in shapes]
    return Network(coefs, [rng.normal(size=n) / 3 for _, n in shapes], activations, **options)


def random_targets(rng, loss, n, n_outputs):
    if loss == "softmax":
        return rng.dirichlet(np.ones(n_outputs), n)
    if loss in ("logistic", "poisson"):
        return 1.0 * rng.integers(2 if loss == "logistic" else 4, size=(n, n_outputs))
    return 2 * rng.normal(size=(n, n_outputs))


def assert_trains_like(twin, X, targets, optimizer, batch_size, weights=None, **options):
    n_targets = targets.shape[1] - twin.n_hints
    is_classifier = twin.loss in ("logistic", "softmax")
    outputs = (
        {} if is_classifier else {"loss": twin.loss, "output_activation": twin.activations[-1]}
    )
    outputs |= {"quantile": 0.3} if twin.loss == "quantile" else {}
    model = (MLPClassifier if is_classifier else MLPRegressor)(
        [len(b) for b in twin.intercepts[bool(twin.convolution) : -1]],
        twin.activations[:-1],
        solver=optimizer.solver,
        learning_rate_init=optimizer.rate,
        momentum=optimizer.momentum,
        nesterovs_momentum=optimizer.nesterov,
        batch_size=batch_size,
        alpha=0.05,
        init=(twin.coefs, twin.intercepts),
        skip_connections=twin.skips,
        **{**AS_WRITTEN, **outputs, **options},
    )
    hints = targets[:, n_targets:] if twin.n_hints else None
    model.fit(X, targets[:, :n_targets], weights, hints=hints)
    size = len(X) if batch_size == "full" else batch_size
    curve = twin.train(X.astype(float), targets, optimizer, 2, size, 0.05, weights)
    twin.coefs[-1], twin.intercepts[-1] = (
        twin.coefs[-1][:, :n_targets],
        twin.intercepts[-1][:n_targets],
    )
    tolerance = 1e-10 if X.dtype == np.float64 else 1e-4
    assert_allclose(model.loss_curve_, curve, rtol=tolerance)
    for ours, theirs in zip(
        model.coefs_ + model.intercepts_, twin.coefs + twin.intercepts, strict=True
    ):
        assert_allclose(ours, theirs, atol=tolerance)
    if not is_classifier:
        link = np.exp if twin.loss == "poisson" else np.asarray
        assert_allclose(model.predict(X), link(twin.outputs(X)), atol=10 * tolerance)


def assert_gradient_is_right(twin, objective):
    gradients = objective()[1]
    for part, gradient in zip(twin.coefs + twin.intercepts, gradients, strict=True):
        for place in np.ndindex(part.shape):
            part[place] += 1e-6
            above = objective()[0]
            part[place] -= 2e-6
            below = objective()[0]
            part[place] += 1e-6
            assert gradient[place] == pytest.approx((above - below) / 2e-6, abs=1e-7)


def test_twin_takes_the_delta_rule_steps_by_hand():
    twin = Network([np.zeros((1, 1))], [np.zeros(1)], ["identity"])
    curve = twin.train(
        np.array([[1.0], [2.0]]), np.array([[2.0], [1.0]]), Optimizer(0.1, momentum=0.5)
    )
    # Errors 2, then 1 − 0.6: w = 0.2 + (0.1 + 0.08) and b = 0.2 + (0.1 + 0.04).
    assert_allclose([twin.coefs[0][0, 0], twin.intercepts[0][0], *curve], [0.38, 0.34, 1.04])


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_twin_gradient_for_every_loss_and_activation(rng, loss, activation):
    last = activation if LOSSES[loss].link is identity else "identity"
    twin = random_twin(rng, [(3, 4), (4, 3), (3, 2)], [activation, activation, last], loss=loss)
    X, targets, weights = rng.normal(size=(5, 3)), random_targets(rng, loss, 5, 2), rng.random(5)
    assert_gradient_is_right(twin, lambda: twin.loss_and_gradient(X, targets, weights))


def test_twin_gradient_with_filters_skips_hints_masks_and_roughness(rng):
    geometry = (5, 6, 2), (2, 3), (2, 2)
    options = {"skips": True, "n_hints": 1, "convolution": geometry, "loss": "logistic"}
    twin = random_twin(rng, [(12, 2), (8, 3), (63, 3)], ["tanh", "tanh", "identity"], **options)
    X, moves, targets = *rng.normal(size=(2, 4, 60)), rng.random((4, 3))
    masks = [rng.integers(2, size=(4, n)) * 2 for n in (8, 3)]
    assert_gradient_is_right(twin, lambda: twin.loss_and_gradient(X, targets, np.ones(4), masks))
    assert_gradient_is_right(twin, lambda: twin.roughness_and_gradient(X, moves, 0.03))


@given(
    sizes=st.lists(st.integers(1, 70), min_size=2, max_size=5),
    n=st.integers(2, 90),
    batch_size=st.sampled_from([1, 1, 2, 7, 16, 33, "full"]),
    skips=st.booleans(),
)
def test_any_shape(dtype, sizes, n, batch_size, skips):
    rng, skips = np.random.default_rng(n), skips and len(sizes) > 2
    shapes = list(zip(sizes[:-1], sizes[1:]))  # noqa: B905, RUF007
    shapes[-1] = (sizes[-2] + skips * sizes[0], sizes[-1])
    twin = random_twin(rng, shapes, ["tanh"] * (len(sizes) - 2) + ["identity"], skips=skips)
    X, targets = rng.normal(size=(n, sizes[0])).astype(dtype), rng.normal(size=(n, sizes[-1]))
    assert_trains_like(twin, X, targets, OPTIMIZERS["momentum"], batch_size, rng.random(n))


@pytest.mark.parametrize("batch_size", [1, 10])
@pytest.mark.parametrize(("loss", "activation"), [*zip(LOSSES, cycle(ACTIVATIONS))])
def test_every_loss_and_activation_with_hints(rng, loss, activation, batch_size):
    names = [activation, "relu", "identity"]
    twin = random_twin(rng, [(5, 9), (9, 7), (7, 5)], names, loss=loss, n_hints=2)
    targets = np.hstack([random_targets(rng, loss, 45, 3), rng.normal(size=(45, 2))])
    assert_trains_like(twin, rng.normal(size=(45, 5)), targets, OPTIMIZERS["momentum"], batch_size)


@pytest.mark.parametrize("batch_size", [1, 10])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_optimizer_with_a_bounded_output(rng, name, batch_size):
    twin = random_twin(rng, [(5, 19), (19, 3)], ["leaky_relu", "logistic"])
    assert_trains_like(
        twin, rng.normal(size=(45, 5)), rng.random((45, 3)), OPTIMIZERS[name], batch_size
    )


@pytest.mark.parametrize(("name", "dtype"), [("plain", np.float32), ("nesterov", np.float64)])
@pytest.mark.parametrize(("n", "n_hidden"), [(47, 129), (96, 64), (149, 101)])
def test_a_wide_first_layer_keeps_the_sequential_rule(rng, name, dtype, n, n_hidden):
    twin = random_twin(rng, [(211, n_hidden), (n_hidden, 3)], ["tanh", "identity"], loss="softmax")
    X, targets = rng.normal(size=(n, 211)).astype(dtype), random_targets(rng, "softmax", n, 3)
    assert_trains_like(twin, X, targets, OPTIMIZERS[name], 1)


@pytest.mark.parametrize("batch_size", [700, "full"])
def test_batches_larger_than_a_slab_and_a_chunk(rng, batch_size):
    twin = random_twin(rng, [(300, 100), (100, 2)], ["tanh", "identity"])
    X, targets = rng.normal(size=(8000, 300)), rng.normal(size=(8000, 2))
    assert_trains_like(twin, X, targets, OPTIMIZERS["adam"], batch_size)


@pytest.mark.parametrize("batch_size", [257, 1111, "full"])
def test_pieces_of_a_large_batch_take_many_rounds(rng, batch_size):
    twin = random_twin(rng, [(3, 9), (9, 2)], ["tanh", "identity"])
    X, targets = rng.normal(size=(40_003, 3)), rng.normal(size=(40_003, 2))
    assert_trains_like(twin, X, targets, OPTIMIZERS["adam"], batch_size)


@pytest.mark.parametrize(
    ("image", "kernel", "pool", "n_filters", "n_pools"),
    [
        ((9, 8, 1), (3, 3), (2, 2), 7, 9),
        ((1, 30, 1), (1, 19), (1, 3), 2, 4),
        ((8, 5, 3), (7, 4), (1, 1), 6, 4),
    ],
)
def test_convolution(rng, image, kernel, pool, n_filters, n_pools):
    shapes = [(kernel[0] * kernel[1] * image[2], n_filters), (n_filters * n_pools, 5), (5, 2)]
    twin = random_twin(rng, shapes, ["relu", "tanh", "identity"], convolution=(image, kernel, pool))
    X, targets = rng.normal(size=(310, np.prod(image))), rng.normal(size=(310, 2))
    spec = {"image_shape": image, "filters": n_filters, "kernel_size": kernel, "pool_size": pool}
    assert_trains_like(twin, X, targets, OPTIMIZERS["momentum"], 290, convolution=spec)


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 1},
        {"batch_size": 1, "n_shards": 3, "dropout": 0.2},
        {"batch_size": 100, "dropout": 0.2, "input_noise": 0.1, "weight_noise": 0.01},
        {"batch_size": "full", "smoothness": 0.1},
    ],
)
@pytest.mark.parametrize("d", [5, 211])
def test_threads_do_not_change_the_bits(rng, options, d):
    X, y = rng.normal(size=(1500, d)).astype(np.float32), rng.normal(size=1500)
    common = {"solver": "sgd", "momentum": 0, "max_iter": 2, "tol": None, "random_state": 0}
    one, two = (MLPRegressor(n_jobs=n, **common, **options).fit(X, y) for n in (1, 2))
    assert one.loss_curve_ == two.loss_curve_
    assert_array_equal(one.predict(X), two.predict(X))
