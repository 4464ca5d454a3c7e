"""Solves for a network's weights, and gives it more centres while that finds missed detail."""

from fastnets.kernels.examples import Chunk
from fastnets.models.rbf.design import Design
from fastnets.models.rbf.fitted import Penalty
from fastnets.models.rbf.layer import HiddenLayer
from fastnets.models.rbf.linear_solve import LinearSolve
from fastnets.models.rbf.solvers import OutputWeights
from fastnets.models.rbf.tuning import FEWEST_SCORED_ROWS
from fastnets.models.training.chunks import head
from fastnets.models.training.reading import TrainingSet
from fastnets.runtime.resources import refuse_oversized

_SQUARE_MATRICES_HELD = 8


def refuse_oversized_solve(count: int) -> None:
    refuse_oversized(
        8 * _SQUARE_MATRICES_HELD * count**2,
        f"A linear solve for {count:,} centres",
        "Use fewer centres, or solver='adam'.",
    )


def solve_and_grow(
    design: Design, solve: LinearSolve, layer: HiddenLayer, sample: Chunk, rows: TrainingSet
) -> tuple[HiddenLayer, Chunk, tuple[OutputWeights, Penalty]]:
    """The layer to keep, the sample on which it was placed, and its solution by least squares."""
    data = rows.examples, rows.validation
    solved, counts = solve(layer, sample, *data), design.larger_counts(solve, layer, sample)
    errors, judges = solved[0].errors, sample
    if not (counts and design.misses_detail(sample, errors)):
        return layer, sample, solved
    is_blind = solve.solver == "cg"  # It scores only some of a large layer's centres.
    if solve.alpha == "loo" and not is_blind and len(sample.X) > FEWEST_SCORED_ROWS:
        judges = head(sample, FEWEST_SCORED_ROWS)  # Layers of every size score all of these.
        errors = solve(layer, judges, *data)[0].errors
    for count in counts:
        if not design.misses_detail(judges, errors):
            break
        refuse_oversized_solve(count)
        larger, its_sample = design.layer(count, rows.examples, solve, True)
        trial = solve(larger, judges, *data)
        if trial[0].errors.min() >= errors.min() and not is_blind:
            break
        layer, sample, solved, errors = larger, its_sample, trial, trial[0].errors
    return layer, sample, solved
