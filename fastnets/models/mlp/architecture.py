"""The shape of a network, and the natural order of its parameters."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np

from fastnets.kernels.mlp.activations import ACTIVATIONS
from fastnets.kernels.mlp.losses import LOSSES
from fastnets.models.data.inputs import check_choice, check_integer
from fastnets.models.data.records import Record, require
from fastnets.runtime import Array
from fastnets.simd import exp

Weights = tuple[list[Array], list[Array]]
"""Each layer's matrix of shape (inputs, outputs), and each layer's biases."""


def has_exp_link(loss: str) -> bool:
    """Whether the net outputs are logarithms, so that targets may be scaled but not shifted."""
    return LOSSES[loss].link is exp


def image_dimensions(image_shape: Any, n_features: int) -> tuple[int, int, int]:
    """(rows, columns, channels). A signal is an image of one row."""
    sizes = [check_integer(size, "image_shape") for size in np.atleast_1d(image_shape).tolist()]
    if len(sizes) > 3 or math.prod(sizes) != n_features:
        raise ValueError(
            "image_shape must be (length,), (rows, columns) or (rows, columns, channels), and "
            f"cover the {n_features} features of X, got {image_shape!r}."
        )
    rows, columns, channels = [1, *sizes, 1] if len(sizes) == 1 else [*sizes, 1][:3]
    return rows, columns, channels


@dataclass(frozen=True)
class Filters(Record, stored_as="mlp_filters"):
    image: tuple[int, int, int]
    count: int
    kernel: tuple[int, int]
    pool: tuple[int, int]

    def check(self) -> None:
        require([*map(len, (self.image, self.kernel, self.pool))] == [3, 2, 2], "the filters")
        for size in (*self.image, self.count, *self.kernel, *self.pool):
            check_integer(size, "A filter's size")
        require(min(self.grid) > 0, "the filters")

    @classmethod
    def parse(cls, convolution: Any, n_features: int) -> Self:
        defaults = {"image_shape": n_features, "filters": 16, "kernel_size": 5, "pool_size": 2}
        if not isinstance(convolution, Mapping) or not set(convolution) <= set(defaults):
            raise ValueError(
                f"convolution must be a dict with keys among {list(defaults)}, got {convolution!r}."
            )
        given = {**defaults, **convolution}
        image = image_dimensions(given["image_shape"], n_features)

        def extent(name: str) -> tuple[int, int]:
            sizes = [check_integer(size, name) for size in np.atleast_1d(given[name]).tolist()]
            if len(sizes) not in (1, 2):
                raise ValueError(
                    f"{name} must be a number or (rows, columns), got {given[name]!r}."
                )
            return 1 if len(sizes) == image[0] == 1 else sizes[0], sizes[-1]

        count = check_integer(given["filters"], "filters")
        filters = cls(image, count, extent("kernel_size"), extent("pool_size"))
        if min(filters.grid) < 1:
            raise ValueError(f"kernel_size and pool_size do not fit into an image of {image[:2]}.")
        return filters

    @property
    def grid(self) -> list[int]:
        """The rows and columns of pools."""
        return [(self.image[axis] - self.kernel[axis] + 1) // self.pool[axis] for axis in (0, 1)]

    @property
    def n_taps(self) -> int:
        return math.prod(self.kernel) * self.image[2]

    @property
    def n_units(self) -> int:
        return math.prod(self.grid) * self.count


@dataclass(frozen=True)
class Architecture(Record, stored_as="mlp_architecture"):
    n_inputs: int
    hidden: tuple[int, ...]
    n_outputs: int
    activations: tuple[str, ...]
    """One for each layer, from the filters to the outputs."""
    loss: str = "squared_error"
    skips: bool = False
    """Whether the inputs follow the last hidden units into the output layer."""
    filters: Filters | None = None
    n_hints: int = 0
    """How many of the outputs, at their end, only serve training."""

    def check(self) -> None:
        n_targets = self.n_outputs - check_integer(self.n_hints, "hints", 0)
        for size in (self.n_inputs, *self.hidden, n_targets):
            check_integer(size, "A layer's size")
        require(not self.filters or math.prod(self.filters.image) == self.n_inputs, "the filters")
        check_choice(self.loss, "The loss", LOSSES)
        check_choice(self.skips, "skip_connections", (False, len(self.shapes) > 1))
        require(len(self.activations) == len(self.shapes), "the activations")
        require(set(self.activations) <= set(ACTIVATIONS), "the activations")

    @property
    def has_free_outputs(self) -> bool:
        """Whether they take any value, so that the targets may be shifted."""
        return self.activations[-1] == "identity" and not has_exp_link(self.loss)

    @property
    def n_parameters(self) -> int:
        return sum((n_in + 1) * n_out for n_in, n_out in self.shapes)

    @property
    def shapes(self) -> list[tuple[int, int]]:
        first = self.filters.n_units if self.filters else self.n_inputs
        *shapes, (n_last, n_outputs) = pairwise([first, *self.hidden, self.n_outputs])
        shared = [(self.filters.n_taps, self.filters.count)] if self.filters else []
        return [*shared, *shapes, (n_last + self.skips * self.n_inputs, n_outputs)]

    def outline(self) -> str:
        """What must stay the same for the parameters to keep their meaning."""
        names = self.activations
        names = (*names[:-1], "exp") if has_exp_link(self.loss) else names
        return f"layers {self.shapes} with activations {names}"

    def split(self, parameters: Array) -> Weights:
        """Views of the flat vector: all the matrices come first, then all the biases."""
        shapes, parts, start = self.shapes, [], 0
        for shape in [*shapes, *(shape[1:] for shape in shapes)]:
            parts.append(parameters[start : start + math.prod(shape)].reshape(shape))
            start += math.prod(shape)
        return parts[: len(shapes)], parts[len(shapes) :]


def flatten(coefs: Sequence[Array], intercepts: Sequence[Array]) -> Array:
    return np.concatenate([part.ravel() for part in (*coefs, *intercepts)])
