"""SciPy's L-BFGS on our gradient. Each of its iterations counts as an epoch."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import minimize

from fastnets.models.training.descent import Descent
from fastnets.models.training.progress import Progress
from fastnets.runtime import Array
from fastnets.runtime.resources import blas_threads


def run_lbfgs(descent: Descent, decay: float, should_stop: Callable[[], bool]) -> None:
    trainer = descent.trainer
    decays = decay * trainer.learner.penalized

    def objective(parameters: Array) -> tuple[float, Array]:
        with np.errstate(over="ignore"):
            loss, gradient = trainer.loss_and_gradient(parameters)
        if not (np.isfinite(loss) and np.isfinite(gradient).all()):
            # A line search backs away from a high loss, but gives up at an infinite one.
            return 2 * highest[0] + 1, np.zeros_like(parameters)
        highest[0] = max(highest[0], loss)
        return loss + decays @ parameters**2 / 2, gradient + decays * parameters

    def record(intermediate_result: Any) -> None:
        parameters = intermediate_result.x.astype(trainer.examples.dtype)
        descent.record(Progress.start(parameters, "lbfgs").state, intermediate_result.fun)
        if should_stop():
            raise StopIteration

    highest, limit = [0.0], descent.settings.max_iter
    options = {"maxiter": limit, "maxfun": 50 * limit, "ftol": 0, "gtol": 0}
    # BLAS's idle threads would spin against ours.
    with blas_threads(1):
        start = descent.progress.last.astype(np.float64)
        minimize(objective, start, method="L-BFGS-B", jac=True, callback=record, options=options)
    descent.finish()
