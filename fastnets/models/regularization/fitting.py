"""What follows from a regularization network's choices: its weights and its error bars."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastnets.kernels.radial import RADIAL_FUNCTIONS
from fastnets.models.data.scaling import Scaling
from fastnets.models.regularization.nystroem_solver import NystroemSolver
from fastnets.models.regularization.tuning import Choice, Request, Rows, SystemRecipe
from fastnets.models.solvers.kernel_system import KernelSystem, warn_of_misfit
from fastnets.models.solvers.ridge_path import sharing_an_alpha
from fastnets.models.tuning.bars import ErrorBars
from fastnets.models.tuning.few_rows import FewRows
from fastnets.runtime import Array

Iterative = Callable[[KernelSystem], NystroemSolver]


def solve(
    request: Request, choice: Choice, rows: Rows, scaling: Scaling, iterative: Iterative | None
) -> tuple[Array, Array, int]:
    """The weights and the intercepts in standard units, and the most steps that a solve took."""
    recipe = SystemRecipe(RADIAL_FUNCTIONS[choice.kernel], request.has_intercept, request.n_jobs)
    weights, offsets, n_steps = np.empty_like(rows.targets), np.zeros(len(scaling)), 0
    for alpha, columns in sharing_an_alpha(choice.penalties):
        system = recipe.penalized(rows.points, choice.width, alpha, rows.weights)
        targets = rows.targets.take(columns, axis=1)
        if iterative is None:
            solution, n_steps = replace(system, verbose=request.verbose).solve(targets), 1
            warn_of_misfit(solution.misfit, scaling.scale[columns].max(), "Raise alpha.")
            weights[:, columns], offsets[columns] = solution.weights, solution.coefficients.sum(0)
            continue
        iterate = iterative(system)
        found = iterate(np.hstack([targets, system.terms]))
        if request.has_intercept:
            offsets[columns] = found[:, :-1].sum(axis=0) / found[:, -1].sum()
            found = found[:, :-1] - offsets[columns] * found[:, -1:]
        weights[:, columns], n_steps = found, max(n_steps, iterate.n_steps)
    return weights, offsets, n_steps


def error_bars(choice: Choice, X: Array, rows: Rows, scaling: Scaling) -> ErrorBars | None:
    """X has the same rows, in the user's units."""
    if choice.held_out is None or choice.sample is None:
        return None
    places, misses, scores, leverages = choice.held_out
    with np.errstate(over="ignore"):
        predictions, scores = scaling.undo(rows.targets[places] - misses), scores * scaling.scale
    noises = choice.penalties / choice.sample.redundancy
    return ErrorBars.of(X[places], predictions, scores, leverages, noises)


def few_rows(choice: Choice, rows: Rows, scaling: Scaling) -> FewRows | None:
    if choice.sample is None or choice.alphas is None or choice.held_out is None:
        return None
    points, targets = rows.points / choice.width, scaling.undo(rows.targets)
    return FewRows.of(choice.sample, choice.kernel, points, targets)
