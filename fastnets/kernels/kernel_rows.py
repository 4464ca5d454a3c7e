"""The table φ(‖xᵢ − yⱼ‖) between a few points and many.

Packing the many would cost more than the table, so each panel is packed in the cache and used once.
"""

import numpy as np

from fastnets.kernels.distances import distance_tile, empty_panels, pack_panel, squared_euclidean
from fastnets.runtime import Array, compiled, run_tasks, thread_count
from fastnets.simd import TILE_COLUMNS, lanewise, panel_width, store, width, zeros

MOST_ROWS = 8
_STEPS_PER_TASK, _FORMULA_STEPS = 2**17, 4


def fill_kernel_rows(
    formula: lanewise, sigma: float, few: Array, many: Array, out: Array, n_jobs: int | None
) -> None:
    """``few`` is C-ordered, in the dtype of the arithmetic. The others may have any layout."""
    (n, d), lanes = many.shape, panel_width(few.dtype)
    step = lanes * max(_STEPS_PER_TASK // (lanes * (d + _FORMULA_STEPS * len(few))), 1)
    # Each thread has a panel for the points, and one for their values.
    panels = empty_panels(lanes * 2 * thread_count(n_jobs), d, few.dtype)
    job = formula, sigma, few, many, out, panels, step
    run_tasks(_fill_columns, -(-n // step), *job, n_jobs=n_jobs)


@compiled
def _fill_columns(
    task: int,
    thread: int,
    formula: lanewise,
    sigma: float,
    few: Array,
    many: Array,
    out: Array,
    panels: Array,
    step: int,
) -> None:
    like, panel, values = zeros(few, 1, TILE_COLUMNS), 2 * thread, panels[2 * thread + 1, 0]
    for start in range(task * step, min((task + 1) * step, len(many)), width(like)):
        pack_panel(many, start, panels[panel])
        for i in range(len(few)):
            squared = distance_tile(squared_euclidean, like, few, i, panels, panel)
            store(values, 0, formula(squared, sigma))
            for lane in range(min(width(like), len(many) - start)):
                out[i, np.uintp(start + lane)] = values[lane]
