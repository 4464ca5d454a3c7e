"""A multilayer network for classes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from fastnets.kernels.mlp.activations import ACTIVATIONS
from fastnets.models.data.frames import naming_columns
from fastnets.models.data.inputs import check_choice
from fastnets.models.data.scaling import Moments, Scaling
from fastnets.models.estimator.base import Classifier
from fastnets.models.estimator.outputs import Classes
from fastnets.models.estimator.state import all_or_nothing, learned
from fastnets.models.mlp.base import SupervisedMultilayer
from fastnets.models.training.examples import Augment
from fastnets.models.training.reading import Reading, TrainingData
from fastnets.models.training.schedule import Schedule
from fastnets.models.training.trainable import Call
from fastnets.runtime import Array


class MLPClassifier(Classifier, SupervisedMultilayer):
    """A multilayer network for classes, trained by backpropagation.

    y may hold one label of any type for each row, rows of 0 and 1 (multilabel), or rows of
    probabilities that sum to 1. The parameters and attributes are those of ``MLPRegressor``, and:

    Parameters
    ----------
    loss : {"log_loss", "squared_error"}, default="log_loss"
        Cross-entropy of softmax or logistic outputs, or squared error on one-of-M targets.
    output_activation : str, default="auto"
        For squared error, where "auto" is "lecun_tanh". Targets are ±1 for "tanh" and
        "lecun_tanh", and 0 or 1 for the rest.
    class_weight : dict or "balanced", optional

    Attributes
    ----------
    classes_ : ndarray
    """

    loss: str
    output_activation: str
    class_weight: Any

    classes_ = learned("outputs.names")

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (100,),
        activation: str | Sequence[str] = "relu",
        *,
        loss: str = "log_loss",
        output_activation: str = "auto",
        class_weight: Mapping[Any, float] | str | None = None,
        solver: str = "adam",
        alpha: Schedule = 1e-4,
        batch_size: int | str = "auto",
        learning_rate: str | Schedule = "auto",
        learning_rate_init: float | str = "auto",
        power_t: float = 0.5,
        momentum: float = 0.9,
        nesterovs_momentum: bool = False,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        max_iter: int = 500,
        tol: float | None = 1e-4,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int | str = "auto",
        shuffle: bool = True,
        warm_start: bool = False,
        init: Any = "auto",
        dropout: float = 0.0,
        input_noise: float = 0.0,
        weight_noise: float = 0.0,
        smoothness: float = 0.0,
        skip_connections: bool = False,
        convolution: Mapping[str, Any] | None = None,
        standardize: bool | str = "auto",
        n_shards: int = 1,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self._remember(locals())

    @all_or_nothing
    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        classes: ArrayLike | None = None,
        *,
        hints: ArrayLike | None = None,
        augment: Augment | None = None,
    ) -> Self:
        """Train for one pass over these rows. The first call needs ``classes`` if y lacks some."""
        call = Call(X, y, sample_weight, classes=classes, is_partial=True)
        return self._fit(call, hints, augment)

    @naming_columns
    def predict(self, X: ArrayLike) -> Array:
        """The most likely class of each row, or its row of 0 and 1 for multilabel targets."""
        outputs_of = partial(self._fitted.network.predict, n_jobs=self.n_jobs)
        return cast(Classes, self._fitted.outputs).decide(outputs_of, self._check_X(X))

    @naming_columns
    def predict_proba(self, X: ArrayLike) -> Array:
        """The probability of each class. Squared-error outputs are clipped at 0 and normalised."""
        return self._fitted.probabilities(self._check_X(X), self.n_jobs)

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """The logarithm of ``predict_proba``."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    @naming_columns
    def gradient(self, X: ArrayLike) -> Array:
        """The derivatives of ``predict_proba(X)``, with a last axis for the features."""
        return self._fitted.gradient(self._check_X(X), self.n_jobs)

    def _reading(self, data: TrainingData, known: Any, call: Call) -> Reading:
        classes = known.confirmed(call.classes) if known else data.classes(call.classes)
        loss, activation = self._output_layer(classes)
        classes = replace(classes, has_one_output=loss == "logistic" and classes.form == "labels")
        return Reading(classes, self._x_scaling, partial(_y_scaling, activation), self.class_weight)

    def _output_layer(self, outputs: Classes) -> tuple[str, str]:
        check_choice(self.loss, "loss", ("log_loss", "squared_error"))
        check_choice(self.output_activation, "output_activation", ("auto", *ACTIVATIONS))
        is_automatic = self.output_activation == "auto"
        if self.loss == "squared_error":
            return self.loss, "lecun_tanh" if is_automatic else self.output_activation
        if not is_automatic:
            raise ValueError("loss='log_loss' has its own outputs, and takes no output_activation.")
        form, n_classes = outputs.form, len(outputs.names)
        is_logistic = form == "multilabel" or (form == "labels" and n_classes == 2)
        return "logistic" if is_logistic else "softmax", "identity"


def _y_scaling(activation: str, moments: Moments) -> Scaling:
    """Turns 0 and 1 into ±1 for antisymmetric outputs."""
    if activation in ("tanh", "lecun_tanh"):
        return Scaling(*np.full((2, len(moments.mean)), 0.5))
    return Scaling.identity(len(moments.mean))
