"""What a unit does with its net input."""

from typing import Any

from fastnets.kernels.mlp.layout import Work
from fastnets.kernels.randomness import uniform
from fastnets.runtime import compiled, inlined
from fastnets.simd import Lanes, Tile, keep_rolled, lanewise, load, store, tanh, where, width, zeros

# Each row has the fields of ``Activation``.
ACTIVATIONS = {
    "identity": (1, 0, 0, 0),
    "relu": (0, 0, 0, 0),
    "leaky_relu": (0.01, 0, 0, 0),
    "tanh": (0, 1, 1, 0),
    "logistic": (0, 0.5, 0.5, 0.5),
    "lecun_tanh": (0, 1.716, 2 / 3, 0),
    "silu": (1, 0.5, 0.5, 0.5),
}


@lanewise
def _ramp(net: Lanes, leak: Lanes) -> tuple[Lanes, Lanes]:
    slope = where(net > 0, 1, leak)
    return net * slope, slope


@lanewise
def _sigmoid(net: Lanes, amplitude: Lanes, steepness: Lanes, lift: Lanes) -> tuple[Lanes, Lanes]:
    t = tanh(steepness * net)
    return amplitude * t + lift, amplitude * steepness * (1 - t * t)


@inlined
def activate(layer: Any, net: Tile) -> tuple[Tile, Tile]:
    """The units' values and slopes."""
    if layer.amplitude == 0:
        return _ramp(net, layer.leak)
    value, slope = _sigmoid(net, layer.amplitude, layer.steepness, layer.lift)
    if layer.leak:
        return net * value, net * slope + value
    return value, slope


@compiled
def drop_out(work: Work, start: int, stop: int, rate: float, key: int) -> None:
    """Silences random units, and strengthens the others to keep the mean."""
    like = zeros(work.values)
    for at in range(start, stop, width(like)):
        factor = where(uniform(key, at, like) < rate, like, 1 / (1 - rate))
        store(work.values, at, load(work.values, at, like) * factor)
        store(work.deltas, at, load(work.deltas, at, like) * factor)
        keep_rolled()
