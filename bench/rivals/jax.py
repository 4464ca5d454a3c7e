"""JAX, with each kernel and each whole epoch compiled. The warm-up call does the compiling."""

from functools import partial, wraps
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, tree

from bench.rivals._trainer import Trainer
from bench.rivals._weights import fan_in_weights

jax.config.update("jax_enable_x64", True)  # float32 input still runs in float32.

BLOCK = 64


def _finished(function):
    """JAX returns before it has computed. Viewing the result from NumPy waits, without a copy."""
    return wraps(function)(lambda *args, **kwargs: np.asarray(function(*args, **kwargs)))


def _squared_distances(X, Y):
    return (X * X).sum(axis=-1, keepdims=True) + (Y * Y).sum(axis=-1) - 2 * X @ Y.T


@_finished
@jax.jit
def kernel_matrix(X, Y, sigma):
    return jnp.exp(_squared_distances(X, Y) * (-0.5 / sigma**2))


@_finished
@jax.jit
def kernel_matvec(X, Y, weights, sigma):
    columns = Y.T

    def product(x):
        squared = sum((a - b) ** 2 for a, b in zip(x, columns, strict=True))
        return jnp.exp(squared * (-0.5 / sigma**2)) @ weights

    return lax.map(product, X, batch_size=BLOCK)


def _plain(weights, state, gradient, rate, momentum):
    return tree.map(lambda w, g: w - rate * g, weights, gradient), state


def _momentum(weights, velocity, gradient, rate, momentum):
    velocity = tree.map(lambda v, g: momentum * v - rate * g, velocity, gradient)
    return tree.map(jnp.add, weights, velocity), velocity


def _adam(weights, state, gradient, rate, momentum):
    mean = tree.map(lambda m, g: 0.9 * m + 0.1 * g, state[0], gradient)
    square = tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, state[1], gradient)
    t = state[2] + 1
    step = rate * jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t)
    weights = tree.map(lambda w, m, v: w - step * m / (jnp.sqrt(v) + 1e-8), weights, mean, square)
    return weights, (mean, square, t)


@partial(jax.jit, static_argnums=range(5))
def _epoch(forward, classify, update, rate, momentum, weights, state, X, targets, batches):
    def loss(weights, x, t):
        z = forward(weights, x)
        errors = -t * jax.nn.log_softmax(z) if classify else 0.5 * (t - z) ** 2
        return errors.sum(axis=-1).mean()

    def step(carry, batch):
        return update(*carry, jax.grad(loss)(carry[0], *batch), rate, momentum), None

    # Unrolling speeds up small per-sample steps by a quarter, and slows larger ones.
    small = batches.ndim == 1 and sum(w.size for w in tree.leaves(weights)) < 10_000
    return lax.scan(
        step, (weights, state), (X[batches], targets[batches]), unroll=4 if small else 1
    )[0]


class _Network(Trainer):
    """Subclasses give `forward(weights, x)` and `initial_weights(rng, n_features, n_outputs)`."""

    def train(self, X, targets):
        s, rng = self.settings, np.random.default_rng(self.settings.random_state)
        weights = self.initial_weights(rng, X.shape[1], targets.shape[1])
        weights = tree.map(lambda w: w.astype(X.dtype), weights)
        zeros = tree.map(np.zeros_like, weights)
        if s.solver == "adam":
            update, state = _adam, (zeros, zeros, X.dtype.type(0))
        else:
            update, state = (_momentum, zeros) if s.momentum else (_plain, ())
        rule = self.forward, self.classify, update, s.learning_rate_init, s.momentum
        X, targets = jnp.asarray(X), jnp.asarray(targets)
        # A scan needs batches of one size, so each epoch leaves out the remainder.
        used = len(X) - len(X) % self.batch_size
        shape = (-1, self.batch_size) if self.batch_size > 1 else -1
        for _ in range(s.max_iter):
            batches = rng.permutation(len(X))[:used].reshape(shape)
            weights, state = _epoch(*rule, weights, state, X, targets, batches)
        self.weights = jax.block_until_ready(weights)

    def outputs(self, X):
        return self.forward(self.weights, X)


def _layers(activation, weights, x):
    for W, b in weights[:-1]:
        x = activation(x @ W + b)
    W, b = weights[-1]
    return x @ W + b


_FORWARD = {"relu": partial(_layers, jax.nn.relu), "tanh": partial(_layers, jnp.tanh)}


class MLPRegressor(_Network):
    @property
    def forward(self):
        return _FORWARD[self.settings.activation]

    def initial_weights(self, rng, n_features, n_outputs):
        sizes = pairwise([n_features, *self.settings.hidden_layer_sizes, n_outputs])
        return [fan_in_weights(rng, *size, float) for size in sizes]


MLPClassifier = partial(MLPRegressor, classify=True)


class RBFNetworkRegressor(_Network):
    @staticmethod
    def forward(weights, x):
        centres, widths, W, b = weights
        squared = _squared_distances(x, centres) if x.ndim == 2 else ((x - centres) ** 2).sum(-1)
        return jnp.exp(squared * (-0.5 / widths**2)) @ W + b

    def initial_weights(self, rng, n_features, n_outputs):
        centres, m = self.settings.centers, len(self.settings.centers)
        return (
            centres,
            np.full(m, self.settings.sigma),
            np.zeros((m, n_outputs)),
            np.zeros(n_outputs),
        )
