"""First weights, in standard units."""

from typing import Any

import numpy as np

from fastnets.models.data.inputs import as_numeric, finite
from fastnets.models.data.scaling import Scaling
from fastnets.models.mlp.architecture import Architecture, Weights, flatten
from fastnets.models.mlp.network import Network
from fastnets.models.training.examples import Examples
from fastnets.runtime import Array

RULES = ("auto", "glorot", "he", "lecun", "fan_in", "data")
_RECTIFIERS = {"relu", "leaky_relu"}
_SATURATING = {"logistic", "tanh", "lecun_tanh"}


def random_weights(rule: str, a: Architecture, layer: int, rng: Any) -> tuple[Array, Array]:
    """One layer's matrix and biases, uniform within the rule's bound."""
    n_in, n_out = shape = a.shapes[layer]
    if rule == "auto" and a.filters:
        rule = "fan_in"  # Pooled maxima are large and alike, and could silence the next layer.
    elif rule == "auto" and a.activations[layer] in _SATURATING and layer < len(a.shapes) - 1:
        rule = "lecun"  # Units that start out linear leave the fit on the plateau of a linear one.
    elif rule == "auto":
        # He's gain makes up for the inputs that a rectifier has silenced, so the first needs none.
        is_rectified = layer > 0 and {*a.activations[layer - 1 : layer + 1]} <= _RECTIFIERS
        rule = "he" if is_rectified else "glorot"
    square = {"glorot": 6 / (n_in + n_out), "he": 6 / n_in, "lecun": 3 / n_in, "fan_in": 1 / n_in}
    bound = square[rule] ** 0.5
    # Biases spread the units' kinks over the data. Without them, all would meet at its mean.
    bias_bound = min(bound, 1 if rule == "lecun" else n_in**-0.5)
    # The logistic function bends at twice the distance at which tanh does.
    gain = 2 if rule == "lecun" and a.activations[layer] == "logistic" else 1
    return gain * rng.uniform(-bound, bound, shape), gain * rng.uniform(-1, 1, n_out) * bias_bound


def draw_parameters(
    rule: str, a: Architecture, examples: Examples, rng: np.random.Generator
) -> Array:
    if rule == "data":
        return _from_data(a, examples.sample().X, rng)
    layers = (random_weights(rule, a, layer, rng) for layer in range(len(a.shapes)))
    return flatten(*zip(*layers, strict=True))


def _from_data(a: Architecture, inputs: Array, rng: np.random.Generator) -> Array:
    """Random signs, of size 1 / (2 N · mean |input|): net inputs stay in the linear range."""
    if a.filters or a.skips:
        raise ValueError("init='data' does not support convolution or skip_connections.")
    coefs, intercepts = [], []
    for (n_in, n_out), activation in zip(a.shapes, a.activations, strict=True):
        size = 1 / (2 * n_in * (abs(inputs).mean() or 1))
        coefs.append(rng.choice([-size, size], (n_in, n_out)))
        intercepts.append(np.zeros(n_out))
        layer = Architecture(n_in, (), n_out, (activation,))
        units = Scaling.identity(n_in), Scaling.identity(n_out)
        parameters = flatten(coefs[-1:], intercepts[-1:]).astype(inputs.dtype)
        inputs = Network(layer, parameters, *units).predict(inputs, 1)
    return flatten(coefs, intercepts)


def check_given(init: Any, a: Architecture) -> Weights:
    try:
        coefs, intercepts = ([as_numeric(part, "init") for part in parts] for parts in init)
    except (TypeError, ValueError) as error:
        message = f"init must be one of {RULES}, or a pair (coefs, intercepts) of lists of arrays."
        raise ValueError(message) from error
    found = [part.shape for part in coefs], [part.shape for part in intercepts]
    needed = a.shapes, [shape[1:] for shape in a.shapes]
    if found != needed:
        raise ValueError(f"init has the shapes {found}, but this network needs {needed}.")
    return a.split(finite(flatten(coefs, intercepts), "init", np.float64))
