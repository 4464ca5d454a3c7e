"""Losses of the outputs z against targets t, one example to a lane.

    Huber      c (e − c/2), with e = z − t and c = e clipped to ±δ. δ = ∞ is the squared error e²/2
    absolute   |e|
    Poisson    exp z − t z + t log t − t
    logistic   log(1 + exp z) − t z
    softmax    Σ t (log Σ exp z − z)

Unit u of these examples is at ``at + u · width(like)``.
"""

from fastnets.kernels.mlp.layout import ABSOLUTE, HUBER, LOGISTIC, POISSON, SOFTMAX, Net, Work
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
    where,
    width,
)

# A probability below this is lost in any sum with the others, and its products could be denormal.
_NEGLIGIBLE = 1e-20


@lanewise
def _huber(z: Lanes, t: Lanes, delta: Lanes) -> tuple[Lanes, Lanes]:
    clipped = minimum(maximum(z - t, -delta), delta)
    return clipped * (z - t - 0.5 * clipped), clipped


@lanewise
def _absolute(z: Lanes, t: Lanes) -> tuple[Lanes, Lanes]:
    return abs(z - t), where(z == t, 0, copysign(z.coerce(1), z - t))


@lanewise
def _poisson(z: Lanes, t: Lanes) -> tuple[Lanes, Lanes]:
    return exp(z) - t + where(t > 0, t * (log(t) - z), 0), exp(z) - t


@lanewise
def _probability(z: Lanes) -> Lanes:
    return 1 / (1 + exp(-z))


@lanewise
def _logistic(z: Lanes, t: Lanes) -> tuple[Lanes, Lanes]:
    return maximum(z, 0) - t * z + log(1 + exp(-abs(z))), _excess(_probability(z), t)


@lanewise
def _excess(probability: Lanes, t: Lanes) -> Lanes:
    return where(probability < _NEGLIGIBLE, 0, probability) - t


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
    if kind == SOFTMAX:
        top, total = _exponentiate(work.values, at, net.n_targets, work.deltas, like)
        log_total, per_total = top + log(total), 1 / total
    for k in range(net.n_targets + n_hints):
        z, slope = load(work.values, at + k * step, like), load(work.deltas, at + k * step, like)
        t = load(work.values, at + (net.targets + k) * step, like)
        if k >= net.n_targets:
            term, error = _huber(z, t, float("inf"))
        elif kind == HUBER:
            term, error = _huber(z, t, net.objective.huber_delta)
        elif kind == SOFTMAX:
            term, error, slope = t * (log_total - z), _excess(slope * per_total, t), like + 1
        elif kind == LOGISTIC:
            term, error = _logistic(z, t)
        elif kind == ABSOLUTE:
            term, error = _absolute(z, t)
        else:
            term, error = _poisson(z, t)
        loss += term
        store(work.deltas, at + k * step, error * (slope * (weight * share)))
    return where(weight > 0, loss * weight, like)


@inlined
def apply_link(net: Net, values: Array, at: int, like: Tile) -> None:
    """Turns outputs into the means or probabilities that the loss takes them for."""
    kind, total = net.objective.loss, like
    if kind == SOFTMAX:
        _, total = _exponentiate(values, at, net.n_targets, values, like)
    for place in range(at, at + net.n_targets * width(like), width(like)):
        z = load(values, place, like)
        if kind == SOFTMAX:
            store(values, place, z / total)
        elif kind == LOGISTIC:
            store(values, place, _probability(z))
        elif kind == POISSON:
            store(values, place, exp(z))
