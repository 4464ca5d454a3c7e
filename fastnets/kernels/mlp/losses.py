"""Losses of the outputs z against targets t, one example to a lane.

To add one, write its formula and give it a row in ``LOSSES``; its twin is in ``reference.mlp``.
Unit u of these examples is at ``at + u · width(like)``.
"""

from typing import NamedTuple

from fastnets.kernels.mlp.layout import Net, Work
from fastnets.runtime import Array, inlined
from fastnets.simd import (
    Lanes,
    Tile,
    copysign,
    exp,
    keep_rolled,
    lanewise,
    load,
    log,
    maximum,
    minimum,
    store,
    switch,
    where,
    width,
)

# A probability below this is lost in any sum with the others, and its products could be denormal.
_NEGLIGIBLE = 1e-20


class Loss(NamedTuple):
    formula: lanewise | None
    """Given z, t and the loss's parameter: one output's loss, and its derivative in z."""
    link: lanewise | None
    """Turns z into the mean or probability that the loss takes it for."""


@lanewise
def _squared(z: Lanes, t: Lanes, delta: Lanes) -> tuple[Lanes, Lanes]:
    return (z - t) * (0.5 * (z - t)), z - t


@lanewise
def _huber(z: Lanes, t: Lanes, delta: Lanes) -> tuple[Lanes, Lanes]:
    clipped = minimum(maximum(z - t, -delta), delta)
    return clipped * (z - t - 0.5 * clipped), clipped


@lanewise
def _absolute(z: Lanes, t: Lanes, delta: Lanes) -> tuple[Lanes, Lanes]:
    return abs(z - t), where(z == t, 0, copysign(z.coerce(1), z - t))


@lanewise
def _pinball(z: Lanes, t: Lanes, quantile: Lanes) -> tuple[Lanes, Lanes]:
    slope = where(z == t, 0, copysign(z.coerce(0.5), z - t) + (0.5 - quantile))
    return slope * (z - t), slope


@lanewise
def _poisson(z: Lanes, t: Lanes, delta: Lanes) -> tuple[Lanes, Lanes]:
    """exp z − t z + t log t − t."""
    return exp(z) - t + where(t > 0, t * (log(t) - z), 0), exp(z) - t


@lanewise
def _logistic(z: Lanes, t: Lanes, delta: Lanes) -> tuple[Lanes, Lanes]:
    """log(1 + exp z) − t z."""
    return maximum(z, 0) - t * z + log(1 + exp(-abs(z))), _excess(_probability(z), t)


@lanewise
def identity(z: Lanes) -> Lanes:
    return z


@lanewise
def _probability(z: Lanes) -> Lanes:
    return 1 / (1 + exp(-z))


@lanewise
def _excess(probability: Lanes, t: Lanes) -> Lanes:
    return where(probability < _NEGLIGIBLE, 0, probability) - t


LOSSES = {
    "huber": Loss(_huber, identity),
    "absolute_error": Loss(_absolute, identity),
    "quantile": Loss(_pinball, identity),
    "poisson": Loss(_poisson, exp),
    "logistic": Loss(_logistic, _probability),
    # Σ t (log Σ exp z − z) ties the outputs together, so the two functions below spell it out.
    "softmax": Loss(None, None),
    "squared_error": Loss(_squared, identity),
}
_FORMULAS, _LINKS = zip(*LOSSES.values(), strict=True)


def loss_number(name: str) -> int:
    """How a kernel is told which loss to use."""
    return list(LOSSES).index(name)


_SOFTMAX, _SQUARED = loss_number("softmax"), loss_number("squared_error")


@inlined
def _exponentiate(values: Array, at: int, n: int, out: Array, like: Tile) -> tuple[Tile, Tile]:
    """Writes exp(z − max z) to ``out``, and returns that maximum and the sum."""
    top, total = load(values, at, like), like
    for k in range(1, n):
        top = maximum(top, load(values, at + k * width(like), like))
        keep_rolled()
    for k in range(n):
        term = exp(load(values, at + k * width(like), like) - top)
        store(out, at + k * width(like), term)
        total += term
        keep_rolled()
    return top, total


@inlined
def apply_loss(net: Net, work: Work, at: int, share: float, with_hints: bool, like: Tile) -> Tile:
    """The examples' weighted losses. Output deltas become ``share`` times their derivatives."""
    kind, step = net.objective.loss, width(like)
    n_hints = net.objective.n_hints if with_hints else 0
    weight = load(work.values, at + (net.n_units - 1) * step, like)
    loss = log_total = per_total = like
    if kind == _SOFTMAX:
        top, total = _exponentiate(work.values, at, net.n_targets, work.deltas, like)
        log_total, per_total = top + log(total), 1 / total
    for k in range(net.n_targets + n_hints):
        z, slope = load(work.values, at + k * step, like), load(work.deltas, at + k * step, like)
        t = load(work.values, at + (net.targets + k) * step, like)
        own_kind = kind if k < net.n_targets else _SQUARED
        if own_kind == _SOFTMAX:
            term, error, slope = t * (log_total - z), _excess(slope * per_total, t), like + 1
        else:
            term, error = switch(own_kind, _FORMULAS, z, t, net.objective.loss_parameter)
        loss += term
        store(work.deltas, at + k * step, error * (slope * (weight * share)))
    return where(weight > 0, loss * weight, like)


@inlined
def apply_link(net: Net, values: Array, at: int, like: Tile) -> None:
    """Turns outputs into the means or probabilities that the loss takes them for."""
    kind, total = net.objective.loss, like
    if kind == _SOFTMAX:
        _, total = _exponentiate(values, at, net.n_targets, values, like)
    for place in range(at, at + net.n_targets * width(like), width(like)):
        z = load(values, place, like)
        store(values, place, z / total if kind == _SOFTMAX else switch(kind, _LINKS, z))
