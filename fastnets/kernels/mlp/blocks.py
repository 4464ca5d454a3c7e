"""The same sequential rule for a wide first layer, with its work done as matrix products.

Without Adam, a step is linear in the weights W, their velocities V and the gradient. In a block,

    net_p = a_p x_p·W + b_p x_p·V + Σ_{q<p} c_{p−q} (x_p·x_q) delta_q

where a, b and c are how a weight answers a unit weight, a unit velocity and a unit gradient that
many steps later. W and V move once a block, and threads share them by columns.
"""

from typing import Any, NamedTuple

from fastnets.kernels.examples import Chunk
from fastnets.kernels.mlp.layout import N_WORK_ARRAYS, Net, carve_work, panel_row, panel_tile
from fastnets.kernels.mlp.samples import learn_example
from fastnets.kernels.optimizer import MOMENTUM, NESTEROV, PARAMETERS, VELOCITY, Step
from fastnets.kernels.training import Plan, planned_step
from fastnets.runtime import Array, Team, compiled, inlined, spread
from fastnets.simd import (
    TILE_ROWS,
    Panel,
    Part,
    Rows,
    accumulate,
    add_product,
    carve,
    load,
    load_column,
    load_rows,
    load_tile,
    square_tile,
    store,
    store_tile,
    transposed,
    width,
    zeros,
)

BLOCK = 48
_PADDED_BLOCK = 64  # A whole number of panels at any vector width.
_WEIGHT, _VELOCITY, _GRADIENT = range(3)


class Block(NamedTuple):
    """Scratch memory. Rows of ``nets`` and ``deltas`` are as long as those of W."""

    work: Part
    answers: Part
    """``[to a weight, a velocity or a gradient; of the weight or the velocity; steps later]``."""
    gram: Part
    """The products x_p·x_q."""
    nets: Part
    deltas: Part
    pushes: Part
    """What the block's deltas add up to in W, and in V."""
    columns: Part
    """A panel of the block's rows, transposed."""


@inlined
def _layout(net: Net, stride: int) -> Block:
    n, work, matrix = _PADDED_BLOCK, N_WORK_ARRAYS * net.n_units, _PADDED_BLOCK * stride
    return Block(work, 6 * n, n * n, matrix, matrix, 2 * matrix, n * (net.n_inputs + 16))


def scratch_size(net: Net) -> int:
    return sum(_layout.function(net, int(net.layers[0]["in_stride"])))


@inlined
def _answer(cause: int, effect: int) -> int:
    return (2 * cause + effect) * _PADDED_BLOCK


@compiled
def train_blocks(
    take_step: inlined, team: Team, net: Net, state: Array, scratch: Array, chunk: Chunk, plan: Plan
) -> float:
    like, entry, step = panel_row(state), net.layers[0], planned_step(plan, 0, 1)
    stride = entry.in_stride
    block = carve(scratch, _layout(net, stride))
    work = carve_work(block.work, net.n_units, state[PARAMETERS])
    _find_answers(take_step, step, state, block.answers)
    n, loss, n_tasks = len(chunk.X), 0.0, 1 - -entry.n_out // width(like)
    for start in range(0, n + BLOCK, BLOCK):
        rows = max(start - BLOCK, 0), min(start, n), min(start + BLOCK, n)
        spread(team, _between_blocks, n_tasks, (entry, state, block, chunk.X, rows, step.kind))
        for p in range(rows[2] - rows[1]):
            _correct(block, p, entry, work.rows)
            loss += learn_example(take_step, step, net, state, work, chunk, start + p, plan)
            for j in range(0, entry.n_out, width(zeros(state))):
                store(
                    block.deltas, p * stride + j, load(work.deltas, entry.target + j, zeros(state))
                )
    return loss


@compiled
def _find_answers(take_step: inlined, step: Step, state: Array, answers: Array) -> None:
    """Tries the optimiser on the state's first vector, and then puts that back."""
    like, size = zeros(state), state.shape[1]
    weight, velocity = load(state, 0, like), load(state, VELOCITY * size, like)
    for cause in range(3):
        store(state, 0, like + int(cause == _WEIGHT))
        store(state, VELOCITY * size, like + int(cause == _VELOCITY))
        for later in range(BLOCK + 1):
            for effect in (PARAMETERS, VELOCITY):
                answer = state[effect, 0]
                answers[_answer(cause, effect) + later] = answer if abs(answer) > 1e-18 else 0
            take_step(step, state, 0, like + int(cause == _GRADIENT and later == 0), 1.0)
    store(state, 0, weight)
    store(state, VELOCITY * size, velocity)


@inlined
def _correct(block: Block, p: int, entry: Any, out: Array) -> None:
    """Adds what the block's earlier examples have done to this one's net inputs."""
    like, stride = zeros(out, 1, 4), entry.in_stride
    for q in range(p):
        block.gram[p * _PADDED_BLOCK + q] *= block.answers[_answer(_GRADIENT, PARAMETERS) + p - q]
    factors = Rows(block.gram, p * _PADDED_BLOCK, 0, 1, 1)
    for j in range(0, entry.n_out, width(like)):
        total = load(block.nets, p * stride + j, like)
        total = accumulate(add_product, total, factors, Panel(block.deltas, j, stride), p)
        store(out, entry.target + j, total)


@compiled
def _between_blocks(
    task: int, thread: int, entry: Any, state: Array, block: Block, X: Array, rows: Any, kind: int
) -> None:
    finished, coming = X[rows[0] : rows[1]], X[rows[1] : rows[2]]
    if task == 0:
        _find_gram(block, coming)
        return
    j, n_kept = (task - 1) * width(panel_row(state)), 2 if kind in (MOMENTUM, NESTEROV) else 1
    if len(finished):
        _catch_up(entry, state, block, finished, j, n_kept)
    _find_nets(entry, state, block, coming, j, n_kept)


@compiled
def _find_gram(block: Block, X: Array) -> None:
    """The products x_p·x_q, at least for q < p."""
    n, d = X.shape
    like, square = panel_tile(X), square_tile(zeros(X))
    lanes = width(like)
    for q in range(0, n, lanes):
        for part in range(0, lanes, width(square)):
            for i in range(0, d, width(square)):
                tile = load_tile(X, (q + part) * d + i, d, square, n - q - part, d - i)
                store_tile(block.columns, i * lanes + part, lanes, transposed(tile), lanes, lanes)
        for p in range(q, n, TILE_ROWS):
            rows, columns = Rows(X, p * d, d, 1, n - p), Panel(block.columns, 0, lanes)
            total = accumulate(add_product, like, rows, columns, d)
            store_tile(block.gram, p * _PADDED_BLOCK + q, _PADDED_BLOCK, total, TILE_ROWS, lanes)


@compiled
def _catch_up(entry: Any, state: Array, block: Block, X: Array, j: int, n_kept: int) -> None:
    """Moves one panel of W and V past the finished block."""
    n, d = X.shape
    like, stride, size, answers = panel_tile(X), entry.in_stride, state.shape[1], block.answers
    lanes, pushes_at = width(like), 2 * BLOCK * j
    for effect in range(n_kept):
        for q in range(n):
            push = (
                load(block.deltas, q * stride + j, like)
                * answers[_answer(_GRADIENT, effect) + n - q]
            )
            store(block.pushes, pushes_at + (effect * BLOCK + q) * lanes, push)
    for i in range(0, d, TILE_ROWS):
        at, inputs = entry.weights + i * stride + j, Rows(X, i, 1, d, d - i)
        weights = load_rows(state, at, stride, like, d - i)
        velocities = load_rows(state, at + size, stride, like, d - i) if n_kept > 1 else like
        for effect in range(n_kept):
            total = weights * answers[_answer(_WEIGHT, effect) + n]
            total += velocities * answers[_answer(_VELOCITY, effect) + n]
            pushes = Panel(block.pushes, pushes_at + effect * BLOCK * lanes, lanes)
            total = accumulate(add_product, total, inputs, pushes, n)
            store_tile(state, at + effect * size, stride, total, d - i, lanes)


@compiled
def _find_nets(entry: Any, state: Array, block: Block, X: Array, j: int, n_kept: int) -> None:
    """One panel of the coming block's net inputs, before its own steps."""
    n, d = X.shape
    like, stride = panel_tile(X), entry.in_stride
    for p in range(0, n, TILE_ROWS):
        for cause in range(n_kept):
            matrix = Panel(state, cause * state.shape[1] + entry.weights + j, stride)
            total = accumulate(add_product, like, Rows(X, p * d, d, 1, n - p), matrix, d)
            total *= load_column(block.answers, _answer(cause, PARAMETERS) + p, 1, like, TILE_ROWS)
            if cause:
                total += load_rows(block.nets, p * stride + j, stride, like, TILE_ROWS)
            store_tile(block.nets, p * stride + j, stride, total, TILE_ROWS, width(like))
