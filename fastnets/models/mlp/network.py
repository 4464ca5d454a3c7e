"""A trained network: its weights in standard units, and the way from and to the user's."""

from collections import deque
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from fastnets.kernels.mlp.layout import ABSOLUTE, HUBER, POISSON, Objective
from fastnets.kernels.mlp.predict import Predictor, differentiate_rows, predict_rows
from fastnets.kernels.mlp.predict_linear import MOST_OUTPUTS, predict_linear_rows
from fastnets.models.data.arrays import compute_dtype, contiguous, is_native, padded, row_slices
from fastnets.models.data.inputs import refuse_non_finite
from fastnets.models.data.scaling import Scaling
from fastnets.models.estimator.state import Stateful
from fastnets.models.mlp.architecture import Architecture, Weights, flatten
from fastnets.models.mlp.packing import pack
from fastnets.runtime import Array, compiled, launcher, run_tasks, thread_count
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
        return self._apply(self._prediction, X, (self.architecture.n_outputs,), n_jobs)

    def gradient(self, X: Array, n_jobs: int | None) -> Array:
        """Shape (rows, outputs, inputs), before any softmax, logistic or exponential link."""
        shape = self.architecture.n_outputs, self.architecture.n_inputs
        return self._apply(differentiate_rows, X, shape, n_jobs)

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
    def _prediction(self) -> compiled:
        a = self.architecture
        is_linear = a.activations == ("identity",) and a.loss in (HUBER, ABSOLUTE)
        return predict_linear_rows if is_linear and a.n_outputs <= MOST_OUTPUTS else predict_rows

    @cached_property
    def _packed(self) -> dict[Any, "_Packed"]:
        """By task, and by the kind of X."""
        return {}

    def _apply(self, task: compiled, X: Array, shape: tuple[int, ...], n_jobs: int | None) -> Array:
        key = task, is_native(X), X.dtype
        if key not in self._packed:
            self._packed[key] = _Packed(self, task, compute_dtype(self.parameters, X))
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
            raise ValueError(
                f"The result overflows {out.dtype}: X lies too far from the training data, or the "
                "targets are too large."
            )
        return out


class _Packed:
    """What one task keeps between calls with one kind of X, since a row takes microseconds."""

    def __init__(self, network: Network, task: compiled, dtype: np.dtype[Any]) -> None:
        packing = pack(network.architecture, dtype, Objective())
        x, y = network.x_scaling, network.y_scaling
        net, parameters = packing.net, aligned_zeros(packing.size, dtype)
        parameters[packing.positions] = network.parameters
        x_shift, x_factor, y_shift, y_scale = map(padded, (x.shift, 1 / x.scale, y.shift, y.scale))
        rows = net.group * packing.panel_lanes
        rows_per_task = rows * max(_MULTIPLICATIONS_PER_TASK // (rows * (net.cost + 256)), 1)
        self.dtype, self._task = dtype, task
        self._launch: Any = None
        self._predictor = Predictor(
            net, parameters, x_shift, x_factor, y_shift, y_scale, rows_per_task
        )
        self._scratch_shape = thread_count(None), 3 * rows * net.n_units + 16
        self._idle_scratches: deque[Array] = deque()

    def run(self, X: Array, out: Array, n_jobs: int | None) -> bool:
        """Whether all went finitely."""
        try:
            scratches = self._idle_scratches.pop()
        except IndexError:  # Another thread may have it.
            scratches = aligned_zeros(self._scratch_shape, self.dtype)
        arguments = self._predictor, X, out, scratches
        self._launch = self._launch or launcher(self._task, *arguments)
        n_tasks = -(-len(X) // self._predictor.rows_per_task)
        run_tasks(self._task, n_tasks, *arguments, n_jobs=n_jobs, launch=self._launch)
        if any(scratches[:, -1].tolist()):
            return False
        self._idle_scratches.append(scratches)
        return True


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
