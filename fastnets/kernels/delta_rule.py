"""The per-sample delta rule, w += η (t − w·x − b) x, for a network without hidden layers.

Each step waits for the one before, so all that counts is a short chain from sum to sum. The general
per-sample routine's is three times as long.
"""

from fastnets.kernels.examples import Chunk
from fastnets.kernels.mlp.layout import Net
from fastnets.kernels.optimizer import rescaled
from fastnets.kernels.training import Plan, planned_step
from fastnets.runtime import Array, Team, compiled, inlined
from fastnets.simd import fma, keep_rolled, lane_sum, load, one_lane, width, zeros


@compiled
def train_delta_rule(
    take_step: inlined, team: Team, net: Net, state: Array, scratch: Array, chunk: Chunk, plan: Plan
) -> float:
    layer, like, single = net.layers[0], zeros(state), one_lane(state)
    (n, d), stride, lanes, loss = chunk.X.shape, layer.out_stride, width(like), 0.0
    for row in range(n):
        step = planned_step(plan, chunk.first + row, 1)
        bias_step = rescaled(step, net.objective.bias_rate, 0.0)
        for k in range(chunk.y.shape[1]):
            at, x_at, even, odd = layer.weights + k * stride, row * d, like, like
            for j in range(0, d, lanes):
                even, odd = (
                    odd,
                    fma(load(state, at + j, like), load(chunk.X, x_at + j, like, d - j), even),
                )
                keep_rolled()
            error = lane_sum(even + odd) + (state[0, net.biases + k] - chunk.y[row, k])
            pull = error * chunk.weights[row]
            loss += 0.5 * pull * error
            for j in range(0, d, lanes):
                take_step(step, state, at + j, load(chunk.X, x_at + j, like, d - j), pull)
                keep_rolled()
            take_step(bias_step, state, net.biases + k, single + 1, pull)
    return loss
