"""The one optimiser step. With g the batch's mean gradient plus ``decay`` · w:

    plain      w −= η g
    momentum   v = μ v − η g;  w += v
    Nesterov   v = μ v − η g;  w += μ v − η g
    Adam       v = μ v + (1 − μ) g;  s = β s + (1 − β) g²;  w −= η̂ v / (√s + ε)

where η̂ = η √(1 − βᵗ) / (1 − μᵗ) at step t. A ``state`` has one row each for w, v, s and the
gradient, in whatever order and with whatever padding its model likes.
"""

from typing import NamedTuple

from fastnets.runtime import Array, compiled, inlined
from fastnets.simd import Tile, exp, fma, keep_rolled, load, log, sqrt, store, width, zeros

PARAMETERS, VELOCITY, SQUARES, GRADIENT = range(4)
N_KEPT_ROWS, N_STATE_ROWS = 3, 4  # The gradient does not outlast a step.

# The last two take no step: one finds the loss and its gradient, the other only the loss.
PLAIN, MOMENTUM, NESTEROV, ADAM, DIFFERENTIATE, MEASURE = range(6)


class Step(NamedTuple):
    kind: int
    rate: float = 0.0
    decay: float = 0.0
    momentum: float = 0.0
    beta_2: float = 0.0
    epsilon: float = 0.0
    tiny: float = 0.0
    """Added to every gradient, lest unused state decay into denormals, which are very slow."""


@inlined
def rescaled(step: Step, rate_factor: float, decay_factor: float) -> Step:
    """The step for parameters with a rate of their own, or without weight decay."""
    rate, decay = step.rate * rate_factor, step.decay * decay_factor
    return Step(step.kind, rate, decay, step.momentum, step.beta_2, step.epsilon, step.tiny)


@inlined
def numbered(step: Step, number: int) -> Step:
    """The step to take after ``number`` others."""
    if step.kind != ADAM:
        return step
    t = number + 1.0
    correction = sqrt(1 - exp(t * log(step.beta_2))) / (1 - exp(t * log(step.momentum)))
    return rescaled(step, correction, 1.0)


# Each of these moves the parameters at one offset by the gradient a·b, and returns them.
# Per-sample gradients are such products, and taking the factors saves an instruction.


@inlined
def undecayed_step(step: Step, state: Array, at: int, a: Tile, b: Tile) -> Tile:
    w = fma(a * -step.rate, b, load(state, at, a))
    store(state, at, w)
    return w


@inlined
def plain_step(step: Step, state: Array, at: int, a: Tile, b: Tile) -> Tile:
    w = load(state, at, a)
    w = fma(a * -step.rate, b, fma(w, -step.rate * step.decay, w))
    store(state, at, w)
    return w


@inlined
def _gather_speed(step: Step, state: Array, at: int, a: Tile, b: Tile) -> tuple[Tile, Tile, Tile]:
    w, velocity_at = load(state, at, a), VELOCITY * state.shape[1] + at
    push = fma(a * -step.rate, b, fma(w, -step.rate * step.decay, step.tiny))
    velocity = fma(load(state, velocity_at, a), step.momentum, push)
    store(state, velocity_at, velocity)
    return w, velocity, push


@inlined
def momentum_step(step: Step, state: Array, at: int, a: Tile, b: Tile) -> Tile:
    w, velocity, _ = _gather_speed(step, state, at, a, b)
    store(state, at, w + velocity)
    return w + velocity


@inlined
def nesterov_step(step: Step, state: Array, at: int, a: Tile, b: Tile) -> Tile:
    w, velocity, push = _gather_speed(step, state, at, a, b)
    w += fma(velocity, step.momentum, push)
    store(state, at, w)
    return w


@inlined
def adam_step(step: Step, state: Array, at: int, a: Tile, b: Tile) -> Tile:
    velocity_at, squares_at = VELOCITY * state.shape[1] + at, SQUARES * state.shape[1] + at
    w = load(state, at, a)
    g = fma(a, b, fma(w, step.decay, step.tiny))
    velocity = fma(load(state, velocity_at, a), step.momentum, g * (1 - step.momentum))
    squares = fma(load(state, squares_at, a), step.beta_2, fma(g, g * (1 - step.beta_2), step.tiny))
    w = fma(velocity / (sqrt(squares) + step.epsilon), -step.rate, w)
    store(state, velocity_at, velocity)
    store(state, squares_at, squares)
    store(state, at, w)
    return w


def step_routine(step: Step) -> inlined:
    """For Python: the routine that a per-sample kernel is compiled with."""
    plain = plain_step if step.decay else undecayed_step
    return {PLAIN: plain, MOMENTUM: momentum_step, NESTEROV: nesterov_step, ADAM: adam_step}[
        step.kind
    ]


@compiled
def follow_gradient(step: Step, state: Array, start: int, stop: int) -> None:
    """Steps a range of whole vectors along the state's gradient."""
    if step.kind == PLAIN:
        _follow(plain_step, step, state, start, stop)
    elif step.kind == MOMENTUM:
        _follow(momentum_step, step, state, start, stop)
    elif step.kind == NESTEROV:
        _follow(nesterov_step, step, state, start, stop)
    elif step.kind == ADAM:
        _follow(adam_step, step, state, start, stop)


@inlined
def _follow(take_step: inlined, step: Step, state: Array, start: int, stop: int) -> None:
    like = zeros(state)
    for at in range(start, stop, width(like)):
        take_step(step, state, at, load(state, GRADIENT * state.shape[1] + at, like), 1.0)
        keep_rolled()
