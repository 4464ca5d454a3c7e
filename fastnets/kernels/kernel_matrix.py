"""``out[i, j] = φ(‖xᵢ − yⱼ‖)``. Each tile stays in registers until its only store."""

from fastnets.kernels.distances import distance_tile, pack_panels, squared_euclidean
from fastnets.runtime import Array, compiled, run_tasks
from fastnets.simd import TILE_ROWS, lanewise, register_tile, store_tile, width

_ROWS_PER_TASK = 8 * TILE_ROWS


def fill_kernel_matrix(
    radial: lanewise, sigma: float, X: Array, Y: Array, out: Array, n_jobs: int | None
) -> None:
    n_tasks = -(-len(X) // _ROWS_PER_TASK)
    run_tasks(_fill_rows, n_tasks, radial, sigma, X, pack_panels(Y, n_jobs), out, n_jobs=n_jobs)


@compiled
def _fill_rows(
    task: int, thread: int, radial: lanewise, sigma: float, X: Array, panels: Array, out: Array
) -> None:
    n, m = out.shape
    like = register_tile(X)
    for i in range(task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, n), TILE_ROWS):
        for panel in range(len(panels)):
            j = panel * width(like)
            squared = distance_tile(squared_euclidean, like, X, i, panels, panel)
            store_tile(out, i * m + j, m, radial(squared, sigma), n - i, m - j)
