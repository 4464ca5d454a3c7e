"""A multilayer network for classes."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastnets.kernels.mlp.activations import ACTIVATIONS
from fastnets.kernels.mlp.layout import LOGISTIC, SOFTMAX, SQUARED
from fastnets.models.data.arrays import row_slices
from fastnets.models.data.inputs import as_sample_weight, check_choice
from fastnets.models.data.scaling import Moments, Scaling
from fastnets.models.estimator.labels import NetworkClassifier
from fastnets.models.estimator.state import all_or_nothing
from fastnets.models.mlp.base import SupervisedMultilayer
from fastnets.models.training.examples import Augment, Targets
from fastnets.models.training.schedule import Schedule
from fastnets.runtime import Array


class MLPClassifier(NetworkClassifier, SupervisedMultilayer):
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
        if self.class_weight == "balanced":
            raise ValueError("partial_fit cannot balance classes; give class_weight as a dict.")
        with self._announcing(classes):
            examples = self._read(X, y, sample_weight, partial=True)
        return self._fit(examples, partial=True, hints=hints, augment=augment)

    def predict(self, X: ArrayLike) -> Array:
        """The most likely class of each row, or its row of 0 and 1 for multilabel targets."""
        X = self._check_X(X)
        blocks = row_slices(len(X), 8 * len(self.classes_))
        parts = [self._decide(self._network_.predict(X[rows], self.n_jobs)) for rows in blocks]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def predict_proba(self, X: ArrayLike) -> Array:
        """The probability of each class. Squared-error outputs are clipped at 0 and normalised."""
        X = self._check_X(X)
        outputs = self._network_.predict(X, self.n_jobs)
        if self._architecture_.loss == SQUARED:
            return self._classes_.probabilities(outputs)
        return np.hstack([1 - outputs, outputs]) if self._has_one_output() else outputs

    def predict_log_proba(self, X: ArrayLike) -> Array:
        """The logarithm of ``predict_proba``."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def gradient(self, X: ArrayLike) -> Array:
        """The derivatives of ``predict_proba(X)``, with a last axis for the features."""
        X = self._check_X(X)
        slopes = self._network_.gradient(X, self.n_jobs)
        outputs = self._network_.predict(X, self.n_jobs)[:, :, None]
        if self._architecture_.loss == SOFTMAX:
            return outputs * (slopes - (outputs * slopes).sum(axis=1, keepdims=True))
        if self._architecture_.loss == LOGISTIC:
            slopes *= outputs * (1 - outputs)
            return np.hstack([-slopes, slopes]) if self._has_one_output() else slopes
        return self._classes_.probability_slopes(outputs[:, :, 0], slopes)

    def _decide(self, outputs: Array) -> Array:
        if self._has_one_output():
            return self.classes_.take(outputs[:, 0] > 0.5)
        return self._classes_.decide(outputs)

    def _has_one_output(self) -> bool:
        return self._architecture_.loss == LOGISTIC and self._classes_.form == "labels"

    def _output_layer(self) -> tuple[int, str]:
        check_choice(self.loss, "loss", ("log_loss", "squared_error"))
        check_choice(self.output_activation, "output_activation", ("auto", *ACTIVATIONS))
        is_automatic = self.output_activation == "auto"
        if self.loss == "squared_error":
            return SQUARED, "lecun_tanh" if is_automatic else self.output_activation
        if not is_automatic:
            raise ValueError("loss='log_loss' has its own outputs, and takes no output_activation.")
        form, n_classes = self._classes_.form, len(self.classes_)
        is_logistic = form == "multilabel" or (form == "labels" and n_classes == 2)
        return LOGISTIC if is_logistic else SOFTMAX, "identity"

    def _targets(self, y: Any, n_rows: int, name: str) -> Targets:
        targets = super()._targets(y, n_rows, name)
        is_binary = targets.labels is not None and self._output_layer()[0] == LOGISTIC
        return Targets(targets.table[:, 1:].copy(), targets.labels) if is_binary else targets

    def _weights(self, sample_weight: ArrayLike | None, targets: Targets, n: int) -> Array | None:
        weights = as_sample_weight(sample_weight, n)
        if self.class_weight is None:
            return weights
        if targets.labels is None:
            raise ValueError("class_weight needs one label for each row; use sample_weight.")
        return as_sample_weight(
            self._classes_.weights(self.class_weight, targets.labels, weights), n
        )

    def _y_scaling(self, moments: Moments) -> Scaling:
        """Turns 0 and 1 into ±1 for antisymmetric outputs."""
        if self._output_layer()[1] in ("tanh", "lecun_tanh"):
            return Scaling(*np.full((2, len(moments.mean)), 0.5))
        return Scaling.identity(len(moments.mean))
