"""Preconditioned conjugate gradients, for all columns at once, so that they share each product."""

import warnings
from collections.abc import Callable

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from tqdm.auto import tqdm

from fastnets.runtime import Array
from fastnets.runtime.resources import blas_threads

Operator = Callable[[Array], Array]


def conjugate_gradients(
    multiply: Operator,
    precondition: Operator,
    right: Array,
    tol: float,
    max_iter: int,
    verbose: bool = False,
) -> tuple[Array, int]:
    """Solves A x = ``right`` for a positive definite A, and counts the steps.

    A column is done when its residual's norm is ``tol`` times that of its right-hand side.
    """
    units = np.where(right.any(axis=0), abs(right).max(axis=0), 1.0)
    residual = right / units
    solution, direction = np.zeros_like(residual), np.zeros_like(residual)
    start = np.maximum(np.linalg.norm(residual, axis=0), 1.0)
    alignment, n_steps = np.ones_like(start), 0
    # Between our kernels, BLAS's idle threads would spin on the cores that they need.
    with blas_threads(1), tqdm(desc="conjugate gradients", disable=not verbose) as bar:
        while (misfit := np.linalg.norm(residual, axis=0) / start).max() > tol:
            if n_steps == max_iter:
                warnings.warn(
                    f"Conjugate gradients stopped after {max_iter} steps at a relative residual of "
                    f"{misfit.max():.1e}, above tol={tol:g}. Raise max_iter or alpha.",
                    ConvergenceWarning,
                    stacklevel=2,
                )
                break
            guess = precondition(residual)
            previous, alignment = alignment, np.vecdot(residual.T, guess.T)
            direction = guess + _ratio(alignment, previous, misfit > tol) * direction
            image = multiply(direction)
            step = _ratio(alignment, np.vecdot(direction.T, image.T), misfit > tol)
            solution += step * direction
            residual -= step * image
            n_steps += 1
            bar.set_postfix(residual=misfit.max(), refresh=False)
            bar.update()
    return solution * units, n_steps


def _ratio(numerator: Array, denominator: Array, is_active: Array) -> Array:
    if not (denominator[is_active] > 0).all():
        raise np.linalg.LinAlgError(
            "Conjugate gradients broke down: the system is not positive definite at this "
            "precision. Raise alpha, or use solver='direct'."
        )
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=is_active)
