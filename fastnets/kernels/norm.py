"""``out[i] = C xᵢ``. Unlike BLAS, it gives equal rows equal bits wherever they stand."""

import numpy as np

from fastnets.kernels.distances import distance_tile, pack_panels
from fastnets.runtime import Array, compiled, run_tasks
from fastnets.simd import TILE_ROWS, add_product, register_tile, store_tile, width

_ROWS_PER_TASK = 64 * TILE_ROWS


def map_rows(X: Array, matrix: Array, n_jobs: int | None) -> Array:
    out, panels = np.empty((len(X), len(matrix)), X.dtype), pack_panels(matrix, n_jobs)
    run_tasks(_map_rows, -(-len(X) // _ROWS_PER_TASK), X, panels, out, n_jobs=n_jobs)
    return out


@compiled
def _map_rows(task: int, thread: int, X: Array, panels: Array, out: Array) -> None:
    (n, m), like = out.shape, register_tile(X)
    for i in range(task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, n), TILE_ROWS):
        for j in range(0, m, width(like)):
            products = distance_tile(add_product, like, X, i, panels, j // width(like))
            store_tile(out, i * m + j, m, products, n - i, m - j)
