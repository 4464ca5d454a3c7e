"""A multilayer network for real-valued targets."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from numpy.typing import ArrayLike

from fastnets.kernels.mlp.activations import ACTIVATIONS
from fastnets.kernels.mlp.layout import Objective
from fastnets.kernels.mlp.losses import LOSSES
from fastnets.models.data.frames import naming_columns
from fastnets.models.data.inputs import check_choice, check_real
from fastnets.models.data.scaling import Moments, Scaling
from fastnets.models.estimator.base import Regressor
from fastnets.models.estimator.state import all_or_nothing
from fastnets.models.mlp.architecture import has_exp_link
from fastnets.models.mlp.base import SupervisedMultilayer
from fastnets.models.training.examples import Augment
from fastnets.models.training.reading import Reading, TrainingData
from fastnets.models.training.schedule import Schedule
from fastnets.models.training.trainable import Call
from fastnets.runtime import Array

_LOSSES = sorted(LOSSES.keys() - {"logistic", "softmax"})
_ROBUST_LOSSES = "absolute_error", "huber", "quantile"


class MLPRegressor(Regressor, SupervisedMultilayer):
    """A multilayer network for one or many real targets, trained by backpropagation.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int, default=(100,)
    activation : str or sequence of str, default="relu"
        "relu", "leaky_relu", "logistic", "tanh", "lecun_tanh", "silu" or "identity": one, or one
        for each hidden layer.
    loss : {"squared_error", "absolute_error", "huber", "quantile", "poisson"}
        The default is "squared_error".
    huber_delta : float, default=1.0
        Where the Huber loss turns linear, in robust standard deviations of y (from the median
        absolute deviation), or in y's own units if ``standardize=False``.
    quantile : float, default=0.5
        The share of the targets that should lie below the prediction, for ``loss="quantile"``.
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
        "glorot", "he", "lecun", "fan_in", "data" (sized by each layer's inputs), or weights in the
        user's units. "auto" is "he" between layers of rectifiers, "lecun" for hidden units that
        saturate, and "glorot" elsewhere, but "fan_in" throughout with ``convolution``.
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
    quantile: float
    output_activation: str

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (100,),
        activation: str | Sequence[str] = "relu",
        *,
        loss: str = "squared_error",
        huber_delta: float = 1.0,
        quantile: float = 0.5,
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
        return self._fit(Call(X, y, sample_weight, is_partial=True), hints, augment)

    @naming_columns
    def predict(self, X: ArrayLike) -> Array:
        """Predict the targets, in the shape in which ``fit`` got them."""
        return self._fitted.predict(self._check_X(X), self.n_jobs)

    @naming_columns
    def gradient(self, X: ArrayLike) -> Array:
        """The derivatives of ``predict(X)``, with a last axis for the features."""
        return self._fitted.gradient(self._check_X(X), self.n_jobs)

    def _reading(self, data: TrainingData, known: Any, call: Call) -> Reading:
        values = replace(known or data.values(), are_counts=has_exp_link(self._output_layer()[0]))
        is_robust = self.loss in _ROBUST_LOSSES and bool(self.standardize)
        return Reading(values, self._x_scaling, self._y_scaling, ignores_strays=is_robust)

    def _output_layer(self, outputs: Any = None) -> tuple[str, str]:
        check_choice(self.loss, "loss", _LOSSES)
        check_choice(self.output_activation, "output_activation", ACTIVATIONS)
        if has_exp_link(self.loss) and self.output_activation != "identity":
            raise ValueError(
                f"loss={self.loss!r} has exponential outputs, and takes no output_activation."
            )
        return self.loss, self.output_activation

    def _objective(self, robust_spread: float) -> Objective:
        delta = check_real(self.huber_delta, "huber_delta", "(0, inf)")
        delta *= robust_spread if self.standardize else 1
        quantile = check_real(self.quantile, "quantile", "(0, 1)")
        parameter = quantile if self.loss == "quantile" else delta
        return super()._objective(robust_spread)._replace(loss_parameter=parameter)

    def _y_scaling(self, moments: Moments) -> Scaling:
        loss, activation = self._output_layer()
        if not self.standardize or activation in ("logistic", "tanh", "lecun_tanh"):
            return Scaling.identity(len(moments.mean))
        return Scaling.standard(
            moments, centered=not has_exp_link(loss) and activation == "identity"
        )
