"""A multilayer network for real-valued targets."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import median_abs_deviation

from fastnets.kernels.mlp.activations import ACTIVATIONS
from fastnets.kernels.mlp.layout import ABSOLUTE, HUBER, POISSON, SQUARED, Objective
from fastnets.models.data.inputs import check_choice, check_real
from fastnets.models.data.scaling import Moments, Scaling
from fastnets.models.estimator.base import Regressor
from fastnets.models.estimator.state import all_or_nothing
from fastnets.models.mlp.base import SupervisedMultilayer
from fastnets.models.training.examples import Augment, Examples, Targets
from fastnets.models.training.schedule import Schedule
from fastnets.runtime import Array

_LOSSES = {"squared_error": SQUARED, "absolute_error": ABSOLUTE, "huber": HUBER, "poisson": POISSON}
_ROWS_FOR_A_MEDIAN = 16


class MLPRegressor(Regressor, SupervisedMultilayer):
    """A multilayer network for one or many real targets, trained by backpropagation.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int, default=(100,)
    activation : str or sequence of str, default="relu"
        "relu", "leaky_relu", "logistic", "tanh", "lecun_tanh" or "identity": one, or one for each
        hidden layer.
    loss : {"squared_error", "absolute_error", "huber", "poisson"}, default="squared_error"
    huber_delta : float, default=1.0
        Where the Huber loss turns linear, in robust standard deviations of y (from the median
        absolute deviation), or in y's own units if ``standardize=False``.
    output_activation : str, default="identity"
        Targets of a bounded activation are not rescaled, and should lie in its range.
    solver : {"adam", "sgd", "lbfgs"}, default="adam"
    alpha : float, sequence or callable, default=1e-4
        Weight decay: α‖w‖²/2 is added to each batch's summed loss. A sequence gives one value for
        each epoch, and a callable gets the epoch's number.
    batch_size : int, "full" or "auto", default="auto"
        1 is the exact per-sample rule.
    learning_rate : str, sequence or callable, default="auto"
        "constant", "invscaling", "adaptive" (slower whenever progress stalls), or factors of
        ``learning_rate_init`` by epoch. "auto" is "adaptive" unless ``tol`` is None.
    learning_rate_init : float or "auto", default="auto"
        An automatic rate is lowered if an epoch diverges; a given one raises ``DivergenceError``.
    power_t : float, default=0.5
        "invscaling" divides the rate by the epoch's number, from 1, to this power.
    momentum : float, default=0.9
    nesterovs_momentum : bool, default=False
        These two are for "sgd".
    beta_1, beta_2, epsilon : float, default=0.9, 0.999, 1e-8
        These are for "adam".
    max_iter : int, default=500
        The most epochs of one ``fit``.
    tol : float or None, default=1e-4
    n_iter_no_change : int or "auto", default="auto"
        Training stops after this many epochs that lower the loss by less than the fraction ``tol``.
        "auto" is 10, or more if an epoch has under 100 steps. ``tol=None`` runs every epoch.
    early_stopping : bool or "auto", default="auto"
        Watch the validation loss, and keep the best weights. "auto" does so from 200 rows on, or
        with ``X_val``, unless ``tol`` is None.
    validation_fraction : float, default=0.1
    shuffle : bool, default=True
    warm_start : bool, default=False
        Make ``fit`` go on exactly where it stopped.
    init : str or (coefs, intercepts), default="auto"
        "glorot", "he", "fan_in" (±1/√N), "data" (sized by each layer's inputs), or weights in the
        user's units. "auto" is "he" between layers of rectifiers, and "glorot" elsewhere, but
        "fan_in" throughout with ``convolution``.
    dropout : float, default=0.0
        The share of hidden units that each example silences.
    input_noise, weight_noise : float, default=0.0
        Standard deviations of fresh noise on the standardised inputs, and on the weights with which
        each gradient is taken.
    smoothness : float, default=0.0
        The weight of a penalty on the outputs' squared gradient with respect to the inputs.
    skip_connections : bool, default=False
        Also wire the inputs to the outputs. Their weights are the last rows of ``coefs_[-1]``.
    convolution : dict, optional
        A first layer of shared weights with max pooling. The keys are "image_shape", "filters"
        (16), "kernel_size" (5) and "pool_size" (2).
    standardize : bool or "auto", default="auto"
        Scale features and targets internally. False runs the formulas as written.
    n_shards : int, default=1
        Train this many copies on shares of the data in parallel, averaging them at fixed intervals.
    n_jobs : int, optional
        Threads; all by default. The result does not depend on it.
    random_state : int, RandomState or Generator, optional
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    coefs_, intercepts_ : list of ndarray
        Each layer's weights, in the user's units.
    loss_curve_, validation_curve_ : list of float
        The mean loss in each epoch, in standard units.
    n_iter_ : int
        The epochs run so far.
    """

    loss: str
    huber_delta: float
    output_activation: str
    _target_shape_: tuple[int, ...]
    _robust_spread_ = 1.0

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (100,),
        activation: str | Sequence[str] = "relu",
        *,
        loss: str = "squared_error",
        huber_delta: float = 1.0,
        output_activation: str = "identity",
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
        *,
        hints: ArrayLike | None = None,
        augment: Augment | None = None,
    ) -> Self:
        """Train for one pass over these rows. The arguments are those of ``fit``."""
        examples = self._read(X, y, sample_weight, partial=True)
        return self._fit(examples, partial=True, hints=hints, augment=augment)

    def predict(self, X: ArrayLike) -> Array:
        """Predict the targets, in the shape in which ``fit`` got them."""
        X = self._check_X(X)
        return self._network_.predict(X, self.n_jobs).reshape(-1, *self._target_shape_)

    def gradient(self, X: ArrayLike) -> Array:
        """The derivatives of ``predict(X)``, with a last axis for the features."""
        X = self._check_X(X)
        slopes = self._network_.gradient(X, self.n_jobs)
        if self._architecture_.loss == POISSON:
            means = self._network_.predict(X, self.n_jobs) / self._network_.y_scaling.scale
            slopes *= means[:, :, None]
        return slopes.reshape(len(X), *self._target_shape_, -1)

    def _output_layer(self) -> tuple[int, str]:
        check_choice(self.loss, "loss", _LOSSES)
        check_choice(self.output_activation, "output_activation", ACTIVATIONS)
        if self.loss == "poisson" and self.output_activation != "identity":
            raise ValueError(
                "loss='poisson' has exponential outputs, and takes no output_activation."
            )
        return _LOSSES[self.loss], self.output_activation

    def _fit(self, examples: Examples, *arguments: Any, **keywords: Any) -> Self:
        if self.loss == "huber" and len(examples) >= _ROWS_FOR_A_MEDIAN:
            # The outliers that this loss is for would inflate the ordinary deviation.
            sample = examples.sample()
            y = sample.y[sample.weights > 0] if sample.weights.any() else sample.y
            self._robust_spread_ = float(median_abs_deviation(y, scale="normal").max()) or 1.0
        return super()._fit(examples, *arguments, **keywords)

    def _objective(self) -> Objective:
        delta = check_real(self.huber_delta, "huber_delta", "(0, inf)")
        delta *= self._robust_spread_ if self.standardize else 1
        return super()._objective()._replace(huber_delta=delta if self.loss == "huber" else np.inf)

    def _targets(self, y: Any, n_rows: int, name: str) -> Targets:
        targets = super()._targets(y, n_rows, name)
        if self._output_layer()[0] == POISSON and targets.table.min() < 0:
            raise ValueError(
                f"loss='poisson' needs counts or rates, but {name} has negative values."
            )
        return targets

    def _y_scaling(self, moments: Moments) -> Scaling:
        loss, activation = self._output_layer()
        if not self.standardize or activation in ("logistic", "tanh", "lecun_tanh"):
            return Scaling.identity(len(moments.mean))
        keeps_zero = loss == POISSON or activation != "identity"
        return Scaling.standard(moments, centered=not keeps_zero)

    def _output_scaling(self) -> Scaling:
        is_centred = self.standardize and self.output_activation == "identity"
        if is_centred and self.loss != "poisson":
            return self._y_units_.exact_on_constants()
        return self._y_units_.scaling
