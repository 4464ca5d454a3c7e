"""The penalty λ/2 · ‖(z(x + εu) − z(x)) / ε‖², for a random direction u with unit variances.

Its mean is λ/2 times the squared gradient of the outputs with respect to the inputs. The second
half of each panel holds the displaced copies of the first, so the passes need know nothing of it.
"""

from fastnets.kernels.mlp.layout import Net, Work, panel_row
from fastnets.kernels.randomness import noise
from fastnets.runtime import compiled
from fastnets.simd import lane_numbers, lane_sum, load, store, where, width, zeros

DISPLACEMENT = 0.03


@compiled
def displace(strength: float | None, net: Net, work: Work, panel: int, key: int) -> None:
    if strength is None:
        return
    like, half = zeros(work.rows), width(panel_row(work.rows)) // 2
    for row in range(2 * panel * half, (2 * panel + 1) * half):
        for j in range(0, net.n_inputs, width(like)):
            at = row * net.n_units + net.inputs + j
            move = where(lane_numbers(like) + j < net.n_inputs, noise(key, at, like), like)
            store(
                work.rows, at + half * net.n_units, load(work.rows, at, like) + move * DISPLACEMENT
            )


@compiled
def find_penalty(strength: float | None, net: Net, work: Work, at: int, share: float) -> float:
    """Sets its deltas aside, under the targets, while the outputs' slopes are still there."""
    if strength is None:
        return 0.0
    like, lanes = zeros(work.values), width(panel_row(work.values))
    half, penalty = width(like), like
    weight = load(work.values, at + (net.n_units - 1) * lanes, like)
    for here in range(at, at + net.n_targets * lanes, lanes):
        rise = load(work.values, here + half, like) - load(work.values, here, like)
        pull = rise * weight * (strength / DISPLACEMENT**2)
        penalty += pull * rise
        aside = here + net.targets * lanes
        store(work.deltas, aside, load(work.deltas, here, like) * pull * -share)
        store(work.deltas, aside + half, load(work.deltas, here + half, like) * pull * share)
    return lane_sum(penalty) / 2


@compiled
def add_penalty_deltas(strength: float | None, net: Net, work: Work, at: int) -> None:
    if strength is None:
        return
    like = panel_row(work.values)
    for here in range(at, at + net.n_targets * width(like), width(like)):
        aside = load(work.deltas, here + net.targets * width(like), like)
        store(work.deltas, here, load(work.deltas, here, like) + aside)
