"""What the models that learn by gradient steps share, from ``fit`` to their learning curves."""

import functools
import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from tqdm.auto import tqdm

from fastnets.kernels.examples import Order
from fastnets.kernels.training import Plan
from fastnets.models.data.arrays import compute_dtype, for_random_access
from fastnets.models.data.inputs import (
    as_sample_weight,
    check_choice,
    check_integer,
    check_real,
    is_auto,
    refuse_non_finite,
)
from fastnets.models.data.scaling import Moments, Scaling
from fastnets.models.estimator.base import Estimator, as_targets, seed_from
from fastnets.models.estimator.state import TrainingInterrupted
from fastnets.models.training.descent import Descent
from fastnets.models.training.examples import Examples, Targets
from fastnets.models.training.lbfgs import run_lbfgs
from fastnets.models.training.progress import Progress
from fastnets.models.training.schedule import Settings, value_at
from fastnets.models.training.survey import RemoteData, Survey, moments_of
from fastnets.models.training.trainer import Learner, trainer_for
from fastnets.models.training.units import Units, revised_units
from fastnets.runtime import Array

Callback = Callable[[Any], Any]

_ROWS_FOR_EARLY_STOPPING = 200
# Before this, partial_fit has learned less than it would lose by keeping its guess of the units.
_ROWS_WORTH_KEEPING = 32


class Iterative(Estimator):
    """A family fills in the methods under "Hooks", and calls ``_read`` and ``_train`` from ``fit``.

    Its parameters are one flat vector, in standard units and an order of its own choosing.
    """

    solver: str
    alpha: Any
    batch_size: int | str
    learning_rate_init: Any
    learning_rate: Any
    momentum: float
    shuffle: bool
    max_iter: int
    tol: float | None
    early_stopping: bool | str
    validation_fraction: float
    n_iter_no_change: int | str
    warm_start: bool
    n_shards: int
    standardize: bool | str
    random_state: Any
    n_jobs: int | None
    verbose: bool

    # A family may make parameters of these.
    nesterovs_momentum = False
    power_t = 0.5
    beta_1 = 0.9
    beta_2 = 0.999
    epsilon = 1e-8

    _PENALTY_IS_PER_BATCH: ClassVar[bool] = False
    """Whether α‖w‖²/2 is weighed against a batch's summed loss, or against that of all rows."""
    _KEEPS_X_UNITS: ClassVar[bool] = False
    """Whether the parameters cannot be restated for features of other scales."""

    _seed_: int
    _progress_: Progress
    _x_units_: Units
    _y_units_: Units

    # Hooks

    def _initial_parameters(self, examples: Examples) -> Array:
        raise NotImplementedError

    def _learner(self, examples: Examples, batch_size: int) -> Learner:
        raise NotImplementedError

    def _default_rate(self, examples: Examples, batch_size: int) -> float:
        raise NotImplementedError

    def _publish(self, parameters: Array) -> None:
        """Sets whatever ``predict`` needs."""
        raise NotImplementedError

    def _restated(self, parameters: Array, y_before: Scaling) -> Array:
        """Parameters that predict in the new units what these did in the old ones."""
        raise NotImplementedError

    def _default_batch_size(self, n_rows: int) -> int:
        return min(max(n_rows // 512 * 16, 16), 128)

    def _rate(self, examples: Examples, batch_size: int) -> float:
        if self._rate_is_automatic():
            return self._default_rate(examples, batch_size)
        return check_real(self.learning_rate_init, "learning_rate_init", "(0, inf)")

    def _alpha_at(self, epoch: int) -> float:
        return value_at(self.alpha, epoch, "alpha")

    def _before_epoch(self, descent: Descent) -> None:
        """May replace ``descent.progress``, and must then restore the trainer from it."""

    def _targets_for(self, X: Array, y: Any, name: str) -> Targets:
        return self._targets(y, len(X), name)

    def _targets(self, y: Any, n_rows: int, name: str) -> Targets:
        """Checks and encodes targets. The first ones after ``_start_fit`` define the outputs."""
        y = as_targets(y, n_rows, name)
        shape = self.__dict__.setdefault("_target_shape_", y.shape[1:])
        if math.prod(shape) != math.prod(y.shape[1:]):
            raise ValueError(f"{name} has rows of shape {y.shape[1:]}, but the model's is {shape}.")
        return Targets(for_random_access(y.reshape(n_rows, -1)))

    def _weights(self, sample_weight: ArrayLike | None, targets: Targets, n: int) -> Array | None:
        return as_sample_weight(sample_weight, n)

    def _x_scaling(self, moments: Moments) -> Scaling:
        return self._plain_scaling(moments)

    def _y_scaling(self, moments: Moments) -> Scaling:
        return self._plain_scaling(moments)

    # The shared work

    def _plain_scaling(self, moments: Moments) -> Scaling:
        return (
            Scaling.standard(moments) if self.standardize else Scaling.identity(len(moments.mean))
        )

    def _read(self, X: Any, y: Any, sample_weight: ArrayLike | None, partial: bool) -> Examples:
        """Starts a fit or resumes one, checks the data and learns its units."""
        check_choice(self.standardize, "standardize", ("auto", True, False))
        resumes = (partial or self.warm_start) and "_progress_" in vars(self)
        remote = X if isinstance(X, RemoteData) else None
        X = (self._check_X if resumes else self._start_fit)(remote.outline if remote else X)
        if not resumes:
            self._seed_ = seed_from(self.random_state)
        survey = remote.survey(self) if remote else self._survey(X, y, sample_weight)
        n, x_moments, y_moments, examples_with = survey
        x_units, y_units = (vars(self).get(name) for name in ("_x_units_", "_y_units_"))
        self._x_units_ = revised_units(x_units, x_moments, n, self._x_scaling, partial)
        self._y_units_ = revised_units(y_units, y_moments, n, self._y_scaling, partial)
        if resumes:
            self._follow_units(x_units, y_units, partial)
        return examples_with(
            self._x_units_.scaling,
            self._y_units_.scaling,
            self._progress_.state.dtype if resumes else compute_dtype(X),
            self.n_jobs,
            Order(n, seed=self._seed_),
            self._x_units_.moments.weight / self._x_units_.n_rows,
        )

    def _survey(self, X: Array, y: Any, sample_weight: ArrayLike | None) -> Survey:
        X = for_random_access(X, self.n_jobs)
        targets = self._targets_for(X, y, "y")
        weights = self._weights(sample_weight, targets, len(X))
        moments = moments_of(X, targets, weights, self.n_jobs)
        return Survey(len(X), *moments, functools.partial(Examples, X, targets, weights))

    def _follow_units(self, x_before: Any, y_before: Any, partial: bool) -> None:
        """Keeps what the model has learned, if new data have moved its units."""
        is_new = partial and x_before.n_rows < _ROWS_WORTH_KEEPING
        if is_new or not x_before.moments.varies.any():
            return
        if self._KEEPS_X_UNITS:
            old, new = x_before.scaling, self._x_units_.scaling
            scale = np.where(x_before.moments.varies, old.scale, new.scale)
            self._x_units_ = replace(self._x_units_, scaling=Scaling(old.shift, scale))
        if not (self._x_units_.scales_like(x_before) and self._y_units_.scales_like(y_before)):
            parameters = self._restated(self._progress_.chosen, y_before.scaling)
            self._progress_ = self._progress_.moved_to(parameters)

    def _read_validation(self, examples: Examples, X_val: Any, y_val: Any) -> Examples | None:
        if X_val is None and y_val is None:
            return None
        if X_val is None or y_val is None:
            raise ValueError("X_val and y_val must be given together.")
        X = for_random_access(self._check_X(X_val))
        refuse_non_finite(X, "X_val")
        targets = self._targets_for(X, y_val, "y_val")
        weights = self._weights(None, targets, len(X))
        mean_weight = 1.0 if weights is None else float(weights.mean())
        return replace(examples.with_rows(X, targets, weights), mean_weight=mean_weight)

    def _train(
        self,
        examples: Examples,
        validation: Examples | None = None,
        callback: Callback | None = None,
        partial: bool = False,
    ) -> Self:
        fraction = check_real(self.validation_fraction, "validation_fraction", "(0, 1)")
        n_shards = check_integer(self.n_shards, "n_shards")
        stops_early = not partial and self._stops_early(examples, validation is not None)
        if stops_early and validation is None:
            examples, validation = examples.split(fraction)
        batch_size = self._batch_size(len(examples), n_shards)
        settings = Settings.of(self, examples.dtype, -(-len(examples) // batch_size))
        if partial:
            settings = replace(settings, max_iter=1, tol=None)
        progress = self._progress_to_continue(examples, partial)
        step = settings.step._replace(decay=self._alpha_at(0))
        learner_for = functools.partial(self._learner, batch_size=batch_size)
        trainer = trainer_for(examples, learner_for, step, n_shards)
        may_slow_down = self._rate_is_automatic() and self.solver != "lbfgs"
        descent = Descent(trainer, settings, progress, validation, stops_early, may_slow_down)
        try:
            ran_out = self._descend(descent, batch_size, callback)
        except KeyboardInterrupt:
            self._keep(descent.interrupted())
            raise TrainingInterrupted from None
        self._keep(descent.snapshot())
        if ran_out and settings.tol is not None:
            message = f"The loss was still falling after max_iter={settings.max_iter} epochs."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def _descend(self, descent: Descent, batch_size: int, callback: Callback | None) -> bool:
        """Returns whether only ``max_iter`` ended the training."""
        settings, first_epoch, ran_out = descent.settings, len(descent.losses), False
        bar = tqdm(total=settings.max_iter, unit="epoch") if self.verbose else None

        def should_stop() -> bool:
            nonlocal ran_out
            n_epochs, is_asked = len(descent.losses) - first_epoch, False
            if bar is not None:
                bar.set_postfix(loss=descent.losses[-1], refresh=False)
                bar.update(n_epochs - bar.n)
            if callback is not None:
                self._keep(replace(descent.snapshot(), best=None))
                is_asked = bool(callback(self))
            is_done = is_asked or descent.progress.has_converged(settings)
            ran_out = not is_done and n_epochs == settings.max_iter
            return is_done or ran_out

        try:
            if self.solver == "lbfgs":
                decay = self._alpha_at(0) / self._penalty_rows(descent.trainer.examples)
                run_lbfgs(descent, decay, should_stop)
            else:
                self._run_epochs(descent, batch_size, should_stop)
        finally:
            if bar is not None:
                bar.close()
        return ran_out

    def _run_epochs(
        self, descent: Descent, batch_size: int, should_stop: Callable[[], bool]
    ) -> None:
        settings, examples = descent.settings, descent.trainer.examples
        rate = self._rate(examples, batch_size)
        rows = 0.0 if self._PENALTY_IS_PER_BATCH else self._penalty_rows(examples)
        while True:
            self._before_epoch(descent)
            epoch = len(descent.losses)
            step = settings.step._replace(
                rate=rate * settings.rate_factor(epoch), decay=self._alpha_at(epoch)
            )
            plan = Plan(step, batch_size, penalty_rows=rows, seed=self._seed_)
            if descent.run_epoch(plan, self.shuffle) and should_stop() and descent.finish():
                return

    def _penalty_rows(self, examples: Examples) -> float:
        return self._x_units_.moments.weight * len(examples) / len(examples.X)

    def _rate_is_automatic(self) -> bool:
        return is_auto(self.learning_rate_init)

    def _stops_early(self, examples: Examples, has_validation: bool) -> bool:
        check_choice(self.early_stopping, "early_stopping", ("auto", True, False))
        if self.early_stopping != "auto":
            return bool(self.early_stopping)
        if self.tol is None:
            return False
        return has_validation or examples.effective_size() >= _ROWS_FOR_EARLY_STOPPING

    def _batch_size(self, n_rows: int, n_shards: int) -> int:
        if isinstance(self.batch_size, str):
            check_choice(self.batch_size, "batch_size", ("auto", "full"))
            size = n_rows if self.batch_size == "full" else self._default_batch_size(n_rows)
        else:
            size = check_integer(self.batch_size, "batch_size")
        if n_shards > 1 and (self.batch_size == "full" or self.solver == "lbfgs"):
            raise ValueError("n_shards > 1 needs batches; a full batch is parallel already.")
        return n_rows if self.solver == "lbfgs" else min(size, n_rows)

    def _progress_to_continue(self, examples: Examples, partial: bool) -> Progress:
        if "_progress_" not in vars(self):
            return Progress.start(
                self._initial_parameters(examples).astype(examples.dtype), self.solver
            )
        if partial or self._progress_.solver != self.solver:
            return self._progress_.afresh(self.solver)
        return self._progress_

    def _keep(self, progress: Progress) -> None:
        self._forget_derived()
        self._progress_ = progress
        self.loss_curve_ = list(progress.losses)
        self.validation_curve_ = list(progress.validation_losses)
        self.n_iter_ = len(progress.losses)
        self._publish(progress.chosen)
