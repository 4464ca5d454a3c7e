"""What the multilayer estimators share."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastnets.kernels.mlp.activations import ACTIVATIONS
from fastnets.kernels.mlp.layout import Objective
from fastnets.models.data.inputs import check_choice, check_integer, check_real
from fastnets.models.data.scaling import Moments, Scaling
from fastnets.models.estimator.base import as_targets
from fastnets.models.estimator.state import all_or_nothing
from fastnets.models.mlp.architecture import Architecture, Filters, flatten
from fastnets.models.mlp.initialization import RULES, check_given, draw_parameters
from fastnets.models.mlp.learner import learner_for
from fastnets.models.mlp.network import Network, to_standard
from fastnets.models.training.examples import Augment, Examples, Targets
from fastnets.models.training.iterative import Callback, Iterative
from fastnets.models.training.trainer import Learner
from fastnets.runtime import Array


class Multilayer(Iterative):
    """A network on the training loop. Subclasses describe its outputs."""

    hidden_layer_sizes: Any
    activation: Any
    init: Any
    dropout: float = 0.0
    input_noise: float = 0.0
    weight_noise: float = 0.0
    smoothness: float = 0.0
    skip_connections: bool = False
    convolution: Any = None

    _PENALTY_IS_PER_BATCH = True

    _architecture_: Architecture
    _network_: Network

    @property
    def coefs_(self) -> list[Array]:
        """Each layer's weights, of shape (inputs, outputs), in the user's units. Read-only."""
        self._check_fitted()
        return self._network_.raw_weights[0]

    @property
    def intercepts_(self) -> list[Array]:
        """Each layer's biases, in the user's units. Read-only."""
        self._check_fitted()
        return self._network_.raw_weights[1]

    @property
    def loss_(self) -> float:
        """The last entry of ``loss_curve_``, or NaN if no epoch has finished."""
        self._check_fitted()
        return self.loss_curve_[-1] if self.loss_curve_ else np.nan

    @property
    def n_layers_(self) -> int:
        """The number of layers of units, the inputs included."""
        return len(self.coefs_) + 1

    @property
    def n_outputs_(self) -> int:
        """The number of output units."""
        return len(self.intercepts_[-1])

    def _output_layer(self) -> tuple[int, str]:
        """The kind of loss, and the activation."""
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

    def _objective(self) -> Objective:
        objective = Objective(
            dropout=check_real(self.dropout, "dropout", "[0, 1)"),
            weight_noise=check_real(self.weight_noise, "weight_noise"),
            smoothness=check_real(self.smoothness, "smoothness") or None,
        )
        if objective.dropout and objective.smoothness:
            raise ValueError("smoothness cannot be combined with dropout.")
        return objective

    def _fit(
        self,
        examples: Examples,
        validation: Examples | None = None,
        callback: Callback | None = None,
        partial: bool = False,
        hints: ArrayLike | None = None,
        augment: Augment | None = None,
    ) -> Self:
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
        n_targets = examples.y.table.shape[1]
        examples = replace(examples, augment=augment, input_noise=input_noise)
        if hints is not None:
            examples = self._with_hints(examples, hints)
        architecture = self._describe(n_targets, examples.y.table.shape[1] - n_targets)
        before = vars(self).get("_architecture_", architecture)
        if before.outline() != architecture.outline():
            raise ValueError(
                f"Training cannot go on: the network had {before.outline()}, and now has "
                f"{architecture.outline()}. Keep its layers, outputs and hints, or fit a clone."
            )
        self._architecture_ = architecture
        return self._train(examples, validation, callback, partial)

    def _describe(self, n_targets: int, n_hints: int) -> Architecture:
        check_choice(self.skip_connections, "skip_connections", (True, False))
        sizes, activations = self._hidden_layers()
        loss, output_activation = self._output_layer()
        if n_hints and output_activation != "identity":
            raise ValueError("hints need output_activation='identity'.")
        filters = self._filters()
        skips = bool(self.skip_connections and activations)
        names = (*activations, output_activation)
        n_outputs = n_targets + n_hints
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
        parts = zip(vars(examples.y_scaling).values(), vars(own).values(), strict=True)
        table = np.hstack([examples.y.take(slice(None)), hints], dtype=np.float64)
        return replace(examples, y=Targets(table), y_scaling=Scaling(*map(np.concatenate, parts)))

    def _x_scaling(self, moments: Moments) -> Scaling:
        if filters := self._filters():  # Shared weights need all of a channel in the same units.
            parts = (
                part.reshape(-1, filters.image[2]) for part in (moments.mean, moments.deviation)
            )
            pooled = Moments.merge([Moments(1.0, *pixel) for pixel in zip(*parts, strict=True)])
            mean, deviation = (
                np.resize(v, len(moments.mean)) for v in (pooled.mean, pooled.deviation)
            )
            moments = Moments(moments.weight, mean, deviation)
        return super()._x_scaling(moments)

    def _initial_parameters(self, examples: Examples) -> Array:
        a = self._architecture_
        if not isinstance(self.init, str):
            return to_standard(a, check_given(self.init, a), examples.x_scaling, examples.y_scaling)
        check_choice(self.init, "init", RULES)
        parameters = draw_parameters(self.init, a, examples, np.random.default_rng(self._seed_))
        coefs, intercepts = a.split(parameters)
        # Nothing would ever correct the weights of an input that does not vary.
        is_still = ~self._x_units_.moments.varies & bool(self.standardize)
        if not (a.filters or is_still.all()):
            coefs[0][is_still] = 0
        if a.skips:
            coefs[-1][-a.n_inputs :] = 0
        return flatten(coefs, intercepts)

    def _learner(self, examples: Examples, batch_size: int) -> Learner:
        return learner_for(
            self._architecture_, examples.dtype, self._objective(), batch_size, self.solver
        )

    def _default_rate(self, examples: Examples, batch_size: int) -> float:
        """Lower for wide layers, whose steps add up, and for small batches, which are noisy."""
        fan_in = max(64, *(n_in for n_in, _ in self._architecture_.shapes))
        if self.solver == "adam":
            return max(0.6 / fan_in, 0.04 / fan_in**0.5) * min(batch_size / 64, 1) ** 0.5
        return (1 - self.momentum) * min(1.2 * batch_size**0.75, 25) / fan_in

    def _publish(self, parameters: Array) -> None:
        scalings = self._x_units_.scaling, self._output_scaling()
        self._network_ = Network(self._architecture_, parameters, *scalings).without_hints()

    def _restated(self, parameters: Array, y_before: Scaling) -> Array:
        scalings = self._x_units_.scaling, self._y_units_.scaling
        return self._network_.restated(self._architecture_, parameters, *scalings)

    def _output_scaling(self) -> Scaling:
        return self._y_units_.scaling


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
        examples = self._read(X, y, sample_weight, partial=False)
        validation = self._read_validation(examples, X_val, y_val)
        return self._fit(examples, validation, callback, False, hints, augment)
