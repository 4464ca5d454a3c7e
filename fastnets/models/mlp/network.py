"""A trained network: its weights in standard units, and the way from and to the user's."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from fastnets.kernels.mlp.packed import PackedNetwork
from fastnets.kernels.mlp.predict import Units
from fastnets.models.data.arrays import compute_dtype, contiguous, is_native, row_slices
from fastnets.models.data.blocks import overflow
from fastnets.models.data.inputs import refuse_non_finite
from fastnets.models.data.records import Record
from fastnets.models.data.scaling import Scaling
from fastnets.models.mlp.architecture import Architecture, Weights, flatten, has_exp_link
from fastnets.runtime import Array


@dataclass(frozen=True)
class Network(Record):
    architecture: Architecture
    parameters: Array
    x_scaling: Scaling
    y_scaling: Scaling

    def predict(self, X: Array, n_jobs: int | None) -> Array:
        return self._apply(False, X, (self.architecture.n_outputs,), n_jobs)

    def gradient(self, X: Array, n_jobs: int | None) -> Array:
        """Shape (rows, outputs, inputs), before any softmax, logistic or exponential link."""
        shape = self.architecture.n_outputs, self.architecture.n_inputs
        return self._apply(True, X, shape, n_jobs)

    def restated(self, a: Architecture, parameters: Array, x: Scaling, y: Scaling) -> Array:
        """Moves parameters from this network's units into others. ``a`` may also have hints."""

        def relative(old: Scaling, new: Scaling, n_hints: int) -> Scaling:
            shift = np.append((old.shift - new.shift) / new.scale, np.zeros(n_hints))
            return Scaling(shift, np.append(old.scale / new.scale, np.ones(n_hints)))

        units = relative(self.x_scaling, x, 0), relative(self.y_scaling, y, a.n_hints)
        return flatten(*Network(a, parameters, *units).raw_weights)

    def without_hints(self) -> Self:
        a = self.architecture
        if not a.n_hints:
            return self
        coefs, intercepts = a.split(self.parameters)
        n = a.n_outputs - a.n_hints
        coefs[-1], intercepts[-1] = coefs[-1][:, :n], intercepts[-1][:n]
        plain = replace(a, n_outputs=n, n_hints=0)
        return replace(self, architecture=plain, parameters=flatten(coefs, intercepts))

    def layers(self, start: int, stop: int) -> Self:
        """Some consecutive layers, as a network. They must not end a skip connection."""
        a = self.architecture
        coefs, intercepts = (part[start:stop] for part in a.split(self.parameters))
        filters, n_inputs = (None, len(coefs[0])) if start else (a.filters, a.n_inputs)
        *hidden, n_outputs = map(len, intercepts[filters is not None :])
        return type(self)(
            Architecture(
                n_inputs, tuple(hidden), n_outputs, a.activations[start:stop], filters=filters
            ),
            flatten(coefs, intercepts),
            Scaling.identity(n_inputs) if start else self.x_scaling,
            self.y_scaling if stop == len(a.activations) else Scaling.identity(n_outputs),
        )

    @cached_property
    def raw_weights(self) -> Weights:
        """The weights for inputs and outputs in the user's units."""
        a, dtype = self.architecture, self.parameters.dtype
        coefs, intercepts = a.split(self.parameters.astype(np.float64))
        for layer, rows, shift, scale in _input_rows(a, self.x_scaling):
            coefs[layer][rows] /= scale[:, None]
            intercepts[layer] -= shift @ coefs[layer][rows]
        factor, offset = _output_map(a, self.y_scaling)
        coefs[-1], intercepts[-1] = coefs[-1] * factor, intercepts[-1] * factor + offset
        flat = flatten(coefs, intercepts)
        flat = flat.astype(dtype) if abs(flat).max() < np.finfo(dtype).max else flat
        return a.split(flat)

    @cached_property
    def _packed(self) -> dict[Any, PackedNetwork]:
        """By task, and by the kind of X."""
        return {}

    def _apply(
        self, differentiates: bool, X: Array, shape: tuple[int, ...], n_jobs: int | None
    ) -> Array:
        key = differentiates, is_native(X), X.dtype
        if key not in self._packed:
            x, y, dtype = self.x_scaling, self.y_scaling, compute_dtype(self.parameters, X)
            units = Units(x.shift, 1 / x.scale, y.shift, y.scale)
            self._packed[key] = PackedNetwork(
                self.architecture, self.parameters, units, dtype, differentiates
            )
        packed = self._packed[key]
        out = np.empty((len(X), *shape), packed.dtype)
        if key[1]:
            is_finite = packed.run(X, out, n_jobs)
        else:
            blocks = row_slices(len(X), X.shape[1] * out.itemsize)
            is_finite = all(
                packed.run(contiguous(X[rows], out.dtype, n_jobs), out[rows], n_jobs)
                for rows in blocks
            )
        if not is_finite:
            refuse_non_finite(X, "X")
            raise overflow(out.dtype)
        return out


def to_standard(a: Architecture, raw: Weights, x_scaling: Scaling, y_scaling: Scaling) -> Array:
    """The inverse of ``Network.raw_weights``."""
    coefs, intercepts = a.split(flatten(*raw).astype(np.float64))
    factor, offset = _output_map(a, y_scaling)
    coefs[-1], intercepts[-1] = coefs[-1] / factor, (intercepts[-1] - offset) / factor
    for layer, rows, shift, scale in _input_rows(a, x_scaling):
        intercepts[layer] += shift @ coefs[layer][rows]
        coefs[layer][rows] *= scale[:, None]
    return flatten(coefs, intercepts)


def _input_rows(a: Architecture, scaling: Scaling) -> list[tuple[int, slice, Array, Array]]:
    """The rows of weights that inputs feed, by layer, with those inputs' shifts and scales."""
    n_first = a.shapes[0][0]  # Filters see every pixel of a channel in the same units.
    first = 0, slice(None), scaling.shift[:n_first], scaling.scale[:n_first]
    skip = -1, slice(-a.n_inputs, None), scaling.shift, scaling.scale
    return [first, skip] if a.skips else [first]


def _output_map(a: Architecture, scaling: Scaling) -> tuple[Array, Array]:
    """The factor and offset that put the output layer's net inputs into the user's units."""
    if has_exp_link(a.loss):
        return np.ones(a.n_outputs), np.log(scaling.scale)
    return scaling.scale, scaling.shift
