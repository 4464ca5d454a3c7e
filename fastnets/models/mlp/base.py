"""What the multilayer estimators share."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import median_abs_deviation
from sklearn.base import is_classifier

from fastnets.kernels.mlp.activations import ACTIVATIONS
from fastnets.kernels.mlp.layout import Objective
from fastnets.models.data.inputs import check_choice, check_integer, check_real
from fastnets.models.data.scaling import Moments, Scaling
from fastnets.models.estimator.base import as_targets
from fastnets.models.estimator.outputs import Outputs
from fastnets.models.estimator.state import all_or_nothing, learned
from fastnets.models.mlp.architecture import Architecture, Filters
from fastnets.models.mlp.family import MultilayerFamily
from fastnets.models.mlp.fitted import MultilayerFit
from fastnets.models.training.examples import Augment, Examples, Targets
from fastnets.models.training.outliers import ROWS_FOR_A_MEDIAN
from fastnets.models.training.reading import Reading, TrainingData
from fastnets.models.training.schedule import Settings
from fastnets.models.training.trainable import Call, Callback, Trainable


class Multilayer(Trainable):
    """Turns parameters into an architecture, and trains it. Subclasses describe its outputs."""

    hidden_layer_sizes: Any
    activation: Any
    init: Any
    dropout: float = 0.0
    input_noise: float = 0.0
    weight_noise: float = 0.0
    smoothness: float = 0.0
    skip_connections: bool = False
    convolution: Any = None

    _fitted: MultilayerFit

    coefs_ = learned()
    intercepts_ = learned()
    loss_ = learned()
    n_iter_ = learned()
    n_layers_ = learned()
    n_outputs_ = learned("outputs.n_outputs")

    def _reading(self, data: TrainingData, known: Any, call: Call) -> Reading:
        """``known`` is the outputs of the fit from which training goes on, or None."""
        raise NotImplementedError

    def _output_layer(self, outputs: Any) -> tuple[str, str]:
        """The names of the loss and of the activation."""
        raise NotImplementedError

    def _hidden_layers(self) -> tuple[tuple[int, ...], tuple[str, ...]]:
        """The dense layers' sizes, and all the hidden layers' activations."""
        sizes: Any = self.hidden_layer_sizes
        sizes = sizes if np.iterable(sizes) else [sizes]
        sizes = tuple(check_integer(size, "hidden_layer_sizes") for size in sizes)
        n_layers = len(sizes) + (self.convolution is not None)
        is_one = isinstance(self.activation, str) or not np.iterable(self.activation)
        for name in [self.activation] if is_one else self.activation:
            check_choice(name, "activation", ACTIVATIONS)
        names = (self.activation,) * n_layers if is_one else tuple(self.activation)
        if len(names) != n_layers:
            raise ValueError(f"activation has {len(names)} names for {n_layers} hidden layers.")
        return sizes, tuple(map(str, names))

    def _objective(self, robust_spread: float) -> Objective:
        objective = Objective(
            dropout=check_real(self.dropout, "dropout", "[0, 1)"),
            weight_noise=check_real(self.weight_noise, "weight_noise"),
            smoothness=check_real(self.smoothness, "smoothness") or None,
        )
        if objective.dropout and objective.smoothness:
            raise ValueError("smoothness cannot be combined with dropout.")
        return objective

    def _fit(self, call: Call, hints: ArrayLike | None = None, augment: Any = None) -> Self:
        data, before = self._open(call)
        reading = self._reading(data, before and before.outputs, call)
        if before and not before.training.is_guarded:
            reading = reading._replace(x_scaling=self._channel_scaling, ignores_strays=False)
        rows, outputs = self._read(call, data, reading, before), reading.outputs
        examples, spread = rows.examples, before.robust_spread if before else 1.0
        if self._output_layer(outputs)[0] == "huber" and len(examples) >= ROWS_FOR_A_MEDIAN:
            spread = robust_spread(examples)
        examples = replace(examples, augment=augment, input_noise=self._check_noises(augment))
        if hints is not None:
            examples = self._with_hints(examples, hints)
        a = self._architecture(outputs, examples.y.table.shape[1] - outputs.n_outputs)
        if before and before.architecture.outline() != a.outline():
            raise ValueError(
                f"Training cannot go on: the network had {before.architecture.outline()}, and now "
                f"has {a.outline()}. Keep its layers, outputs and hints, or fit a clone."
            )
        x_units = rows.state.x_units if self.standardize else None
        family = MultilayerFamily(a, self._objective(spread), self.init, x_units)
        own = {"is_one_pass": call.is_partial, "has_robust_loss": reading.ignores_strays}
        settings = Settings.of(vars(self), **own, penalty_is_per_batch=True)
        is_centred = bool(self.standardize) and not is_classifier(self) and a.has_free_outputs
        fit_of = partial(
            MultilayerFit, a, outputs, keeps_constants=is_centred, robust_spread=spread
        )
        return self._train(
            family, replace(rows, examples=examples), settings, fit_of, call.callback
        )

    def _check_noises(self, augment: Any) -> float:
        """Returns ``input_noise``."""
        check_choice(self.solver, "solver", ("adam", "sgd", "lbfgs"))
        if augment is not None and not callable(augment):
            raise TypeError(f"augment must be a function of (X, rng), got {augment!r}.")
        input_noise = check_real(self.input_noise, "input_noise")
        noises = {"dropout": self.dropout, "input_noise": input_noise, "augment": augment}
        for name, value in {**noises, "weight_noise": self.weight_noise}.items():
            if value and self.solver == "lbfgs":
                raise ValueError(
                    f"{name} changes the loss at every step, which lbfgs cannot follow."
                )
        if self.solver == "lbfgs" and (callable(self.alpha) or np.ndim(self.alpha)):
            raise ValueError("A schedule of alpha changes the loss, which lbfgs cannot follow.")
        return input_noise

    def _architecture(self, outputs: Outputs, n_hints: int) -> Architecture:
        check_choice(self.skip_connections, "skip_connections", (True, False))
        sizes, activations = self._hidden_layers()
        loss, output_activation = self._output_layer(outputs)
        if n_hints and output_activation != "identity":
            raise ValueError("hints need output_activation='identity'.")
        filters = self._filters()
        skips = bool(self.skip_connections and activations)
        names = (*activations, output_activation)
        n_outputs = outputs.n_outputs + n_hints
        return Architecture(
            self.n_features_in_, sizes, n_outputs, names, loss, skips, filters, n_hints
        )

    def _filters(self) -> Filters | None:
        return (
            None
            if self.convolution is None
            else Filters.parse(self.convolution, self.n_features_in_)
        )

    def _with_hints(self, examples: Examples, hints: ArrayLike) -> Examples:
        n = len(examples)
        hints = as_targets(hints, n, "hints").reshape(n, -1)
        own = self._plain_scaling(Moments.of(hints, "hints", examples.weights, self.n_jobs))
        y = examples.y_scaling
        scaling = Scaling(np.append(y.shift, own.shift), np.append(y.scale, own.scale))
        table = np.hstack([examples.y.take(slice(None)), hints], dtype=np.float64)
        return replace(examples, y=Targets(table), y_scaling=scaling)

    def _x_scaling(self, moments: Moments) -> Scaling:
        is_image = self.convolution is not None
        return self._channel_scaling(moments if is_image else moments.with_wide_flags())

    def _channel_scaling(self, moments: Moments) -> Scaling:
        if filters := self._filters():  # Shared weights need all of a channel in the same units.
            parts = (
                part.reshape(-1, filters.image[2]) for part in (moments.mean, moments.deviation)
            )
            pooled = Moments.merge([Moments(1.0, *pixel) for pixel in zip(*parts, strict=True)])
            mean, deviation = (
                np.resize(v, len(moments.mean)) for v in (pooled.mean, pooled.deviation)
            )
            moments = Moments(moments.weight, mean, deviation)
        return self._plain_scaling(moments)

    def _plain_scaling(self, moments: Moments) -> Scaling:
        if not self.standardize:
            return Scaling.identity(len(moments.mean))
        return Scaling.standard(moments)


def robust_spread(examples: Examples) -> float:
    """Of the standard targets. The outliers that Huber's loss is for inflate their deviation."""
    sample = examples.sample()
    y = sample.y[sample.weights > 0] if sample.weights.any() else sample.y
    return float(median_abs_deviation(y, scale="normal").max()) or 1.0


class SupervisedMultilayer(Multilayer):
    @all_or_nothing
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
        callback: Callback | None = None,
        hints: ArrayLike | None = None,
        augment: Augment | None = None,
    ) -> Self:
        """Train for up to ``max_iter`` epochs.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), optional
        X_val, y_val : array-like, optional
            A validation set, in place of a split of X.
        callback : callable, optional
            Gets the model after each epoch, and stops training by returning True.
        hints : array-like of shape (n_samples,) or (n_samples, n_hints), optional
            Extra targets, learned by squared error to shape the hidden layers.
        augment : callable, optional
            ``augment(X, rng)`` returns fresh versions of some rows of X, which keep their targets.
        """
        return self._fit(Call(X, y, sample_weight, X_val, y_val, callback), hints, augment)
