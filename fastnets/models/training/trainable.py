"""The estimators' side of training: their arguments in, and their fitted state out."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

from fastnets.models.data.inputs import check_choice
from fastnets.models.data.records import Fit
from fastnets.models.estimator.base import Estimator, seed_from
from fastnets.models.estimator.state import TrainingInterrupted, learned
from fastnets.models.training.progress import Progress, TrainingState
from fastnets.models.training.reading import (
    LocalData,
    Reading,
    TrainingData,
    TrainingSet,
    first_set,
    further_set,
)
from fastnets.models.training.schedule import Settings
from fastnets.models.training.train import Family, train

Callback = Callable[[Any], Any]


class Call(NamedTuple):
    """The arguments of ``fit`` or ``partial_fit``."""

    X: Any
    y: Any
    sample_weight: Any
    X_val: Any = None
    y_val: Any = None
    callback: Callback | None = None
    classes: Any = None
    is_partial: bool = False


class Trainable(Estimator):
    """An estimator whose fit has a ``training`` state, from which it can go on."""

    solver: str
    alpha: Any
    batch_size: int | str
    warm_start: bool
    standardize: bool | str
    random_state: Any
    n_jobs: int | None

    loss_curve_ = learned("training.loss_curve")
    validation_curve_ = learned("training.validation_curve")

    def _open(self, call: Call, may_resume: bool = True) -> tuple[TrainingData, Any]:
        """The data, with the form of X checked, and the fit to go on from, or None."""
        check_choice(self.standardize, "standardize", ("auto", True, False))
        resumes = may_resume and (call.is_partial or self.warm_start)
        before = vars(self).get("_fitted") if resumes else None
        check = self._check_X if before else self._start_fit
        if not isinstance(call.X, TrainingData):
            return LocalData(check(call.X), call.y, call.sample_weight), before
        check(call.X.outline)
        return call.X, before

    def _read(self, call: Call, data: TrainingData, reading: Reading, before: Any) -> TrainingSet:
        if call.is_partial and reading.class_weight == "balanced":
            raise ValueError("partial_fit cannot balance classes; give class_weight as a dict.")
        survey = data.survey(reading, self.n_jobs)
        if reading.ignores_strays:
            survey = survey.without_strays(self.n_jobs)
        if before:
            found = further_set(survey, reading, before, call.is_partial, self.n_jobs)
        else:
            found = first_set(survey, reading, seed_from(self.random_state), self.n_jobs)
        if call.X_val is None and call.y_val is None:
            return found
        if call.X_val is None or call.y_val is None:
            raise ValueError("X_val and y_val must be given together.")
        return found.validated_on(self._check_X(call.X_val, "X_val"), call.y_val, reading)

    def _train(
        self,
        family: Family,
        data: TrainingSet,
        settings: Settings,
        fit_of: Callable[[TrainingState], Fit],
        callback: Callback | None,
    ) -> Self:
        def keep(progress: Progress) -> None:
            self._fitted = fit_of(replace(data.state, progress=progress))

        def watch(progress: Progress) -> bool:
            keep(progress)
            return bool(callback and callback(self))

        try:
            keep(train(family, data, settings, None if callback is None else watch))
        except TrainingInterrupted as interrupted:
            keep(interrupted.progress)
            raise
        return self
