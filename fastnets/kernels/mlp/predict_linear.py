"""The outputs of a network that has no hidden layer, and too few outputs to fill a tile.

Nothing needs transposing then: each row is one dot product, and a vector of them is summed at once.
"""

import numpy as np

from fastnets.kernels.mlp.predict import Predictor, Scratch
from fastnets.runtime import Array, compiled
from fastnets.simd import (
    fma,
    keep_rolled,
    lane_sum,
    load,
    load_tile,
    row_sums,
    square_tile,
    store,
    width,
    zeros,
)

MOST_OUTPUTS = 4


@compiled
def predict_linear_rows(
    task: int, thread: int, predictor: Predictor, X: Array, out: Array, scratch: Scratch
) -> None:
    """Like ``predict_rows``. A row that is not finite has a result that is not."""
    net, units, aside = predictor.net, predictor.units, scratch.work[thread]
    layer, like, d, n_out = net.layers[0], zeros(np.float64), X.shape[1], out.shape[1]
    lanes, poison = width(like), like
    end = min((task + 1) * predictor.rows_per_task, len(X))
    for row in range(task * predictor.rows_per_task, end, lanes):
        for k in range(n_out):
            total = square_tile(like)
            for j in range(0, d, lanes):
                # Reading on into the next row avoids masks, and meets factors of zero.
                n_columns = max(X.size - (row + lanes - 1) * d, d) - j
                x = load_tile(X, row * d + j, d, total, end - row, n_columns)
                standard = (x - load(units.x_shift, j, like)) * load(units.x_factor, j, like)
                weights = load(predictor.parameters, layer.weights + k * layer.out_stride + j, like)
                total = fma(standard, weights, total)
                keep_rolled()
            sums = row_sums(total) + predictor.parameters[net.biases + k]
            results = fma(sums, units.y_scale[k], units.y_shift[k])
            if n_out == 1:
                store(out, row, results, end - row)
            else:
                store(aside, 0, results)
                for i in range(min(lanes, end - row)):
                    out[row + i, k] = aside[i]
                    keep_rolled()
        for at in range(row * n_out, min(row + lanes, end) * n_out, lanes):
            poison += load(out, at, like, min(row + lanes, end) * n_out - at) * 0
            keep_rolled()
    scratch.poison[thread] += lane_sum(poison)
