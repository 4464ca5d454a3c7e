"""A trained network: its weights in standard units, and the way from and to the user's."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from fastnets.kernels.mlp.layout import POISSON, Objective
from fastnets.kernels.mlp.predict import Predictor, differentiate_rows, predict_rows
from fastnets.models.examples import is_native, padded
from fastnets.models.inputs import compute_dtype, contiguous, refuse_non_finite, row_slices
from fastnets.models.mlp.architecture import Architecture, Weights, flatten
from fastnets.models.mlp.packing import pack
from fastnets.models.scaling import Scaling
from fastnets.models.state import Stateful
from fastnets.runtime import Array, compiled, run_tasks, thread_count
from fastnets.simd import aligned_zeros

_MULTIPLICATIONS_PER_TASK = 2**21


@dataclass(frozen=True)
class Network(Stateful):
    architecture: Architecture
    parameters: Array
    x_scaling: Scaling
    y_scaling: Scaling

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def predict(self, X: Array, n_jobs: int | None) -> Array:
        return self._apply(predict_rows, X, (self.architecture.n_outputs,), n_jobs)

    def gradient(self, X: Array, n_jobs: int | None) -> Array:
        """Shape (rows, outputs, inputs), before any softmax, logistic or exponential link."""
        shape = self.architecture.n_outputs, self.architecture.n_inputs
        return self._apply(differentiate_rows, X, shape, n_jobs)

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
        """Read-only weights for inputs and outputs in the user's units."""
        a, dtype = self.architecture, self.parameters.dtype
        coefs, intercepts = a.split(self.parameters.astype(np.float64))
        for layer, rows, shift, scale in _input_rows(a, self.x_scaling):
            coefs[layer][rows] /= scale[:, None]
            intercepts[layer] -= shift @ coefs[layer][rows]
        factor, offset = _output_map(a, self.y_scaling)
        coefs[-1], intercepts[-1] = coefs[-1] * factor, intercepts[-1] * factor + offset
        flat = flatten(coefs, intercepts)
        flat = flat.astype(dtype) if abs(flat).max() < np.finfo(dtype).max else flat
        flat.flags.writeable = False
        return a.split(flat)

    @cached_property
    def _predictors(self) -> dict[Any, tuple[Predictor, int]]:
        """By the dtype of X, each with the size of a thread's scratch."""
        return {}

    def _predictor_for(self, x_dtype: np.dtype[Any]) -> tuple[Predictor, int]:
        dtype = compute_dtype(self.parameters, x_dtype)
        packing = pack(self.architecture, dtype, Objective())
        net, parameters = packing.net, aligned_zeros(packing.size, dtype)
        parameters[packing.positions] = self.parameters
        x, y = self.x_scaling, self.y_scaling
        x_shift, x_factor, y_shift, y_scale = map(padded, (x.shift, 1 / x.scale, y.shift, y.scale))
        rows = net.group * packing.panel_lanes
        rows_per_task = rows * max(_MULTIPLICATIONS_PER_TASK // (rows * (net.cost + 256)), 1)
        return Predictor(
            net, parameters, x_shift, x_factor, y_shift, y_scale, rows_per_task
        ), 3 * rows * net.n_units + 16

    def _apply(self, task: compiled, X: Array, shape: tuple[int, ...], n_jobs: int | None) -> Array:
        if X.dtype not in self._predictors:
            self._predictors[X.dtype] = self._predictor_for(X.dtype)
        predictor, scratch_size = self._predictors[X.dtype]
        dtype = predictor.parameters.dtype
        out = np.empty((len(X), *shape), dtype)
        n_threads = thread_count(n_jobs) if len(X) > predictor.rows_per_task else 1
        scratches = aligned_zeros((n_threads, scratch_size), dtype)
        if is_native(X):
            parts: Any = [(X, out)]
        else:
            blocks = row_slices(len(X), X.shape[1] * dtype.itemsize)
            parts = ((contiguous(X[rows], dtype), out[rows]) for rows in blocks)
        for rows, results in parts:
            n_tasks = -(-len(rows) // predictor.rows_per_task)
            run_tasks(task, n_tasks, predictor, rows, results, scratches, n_jobs=n_jobs)
        if any(scratches[:, -1].tolist()):
            refuse_non_finite(X, "X")
            raise ValueError(f"X lies so far from the training data that {dtype} overflows.")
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
    if a.loss == POISSON:
        return np.ones(a.n_outputs), np.log(scaling.scale)
    return scaling.scale, scaling.shift
