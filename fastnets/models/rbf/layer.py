"""An RBF network's numbers in standard units, and their packed form."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from fastnets.kernels.examples import Chunk
from fastnets.kernels.radial import RADIAL_FUNCTIONS
from fastnets.kernels.rbf import network as kernels
from fastnets.kernels.rbf.shapes import SHAPES
from fastnets.models.data.inputs import check_choice
from fastnets.models.data.records import FLOAT, Record, require_table
from fastnets.runtime import Array
from fastnets.runtime.resources import blas_threads
from fastnets.simd import aligned_zeros

_COLUMNS_FOR_BLAS_THREADS = 64


@dataclass(frozen=True)
class HiddenLayer(Record, stored_as="rbf_layer"):
    kernel: str
    covariance: str
    centers: Array
    shapes: Array
    """A row for each unit: σ, or the diagonal of C, or C's upper triangle."""

    def check(self) -> None:
        check_choice(self.kernel, "kernel", RADIAL_FUNCTIONS)
        m, d = require_table(self.centers, "the centres", None, None, dtypes=FLOAT)
        n_shapes = {"spherical": 1, "diagonal": d, "full": d * (d + 1) // 2}[self.covariance]
        require_table(self.shapes, "the widths", m, n_shapes, dtypes=FLOAT)

    @classmethod
    def round(cls, kernel: str, covariance: str, centers: Array) -> Self:
        """Units of width 1, in every direction."""
        m, d = centers.shape
        if covariance == "full":
            shape = np.equal(*np.triu_indices(d)).astype(np.float64)
        else:
            shape = np.ones(d if covariance == "diagonal" else 1)
        return cls(kernel, covariance, centers, np.tile(shape, (m, 1)))

    def __len__(self) -> int:
        return len(self.centers)

    def first(self, count: int) -> Self:
        return replace(self, centers=self.centers[:count], shapes=self.shapes[:count])

    def widened(self, factor: float) -> Self:
        is_round = self.covariance == "spherical"
        return replace(self, shapes=self.shapes * factor if is_round else self.shapes / factor)

    def metrics(self) -> Array:
        """CᵀC, or only its diagonal unless the covariance is full. Round units have C = I."""
        m, d = self.centers.shape
        shapes = self.shapes.astype(np.float64)
        if self.covariance != "full":
            return shapes**2 if self.covariance == "diagonal" else np.ones((m, d))
        factors = np.zeros((m, d, d))
        factors[:, *np.triu_indices(d)] = shapes
        return factors.mT @ factors

    def sigmas(self) -> Array:
        """One width for each unit, or its standard deviation along each feature."""
        if self.covariance == "spherical":
            return np.abs(self.shapes[:, 0], dtype=np.float64)
        if self.covariance == "full":
            return np.sqrt(np.linalg.pinv(self.metrics(), 0.0, True).diagonal(0, 1, 2))
        with np.errstate(divide="ignore"):
            return 1 / np.abs(self.shapes, dtype=np.float64)

    def penalty(self, n_jobs: int | None) -> Array:
        """G₀, the units' values at the centres, if that is a norm of the function; otherwise I."""
        is_definite = RADIAL_FUNCTIONS[self.kernel].is_positive_definite(self.centers.shape[1])
        if not (is_definite and (self.shapes == self.shapes[0]).all()):
            return np.eye(len(self))
        return self.packed(np.float64).design(self.centers.astype(np.float64), n_jobs)

    def packed(self, dtype: DTypeLike, output: Array | None = None) -> "PackedNetwork":
        """``output`` has a row of weights for each unit, and then the biases."""
        output = np.zeros((len(self) + 1, 1)) if output is None else output
        return PackedNetwork(self, output, np.dtype(dtype))

    def flat(self, output: Array) -> Array:
        """All parameters, in the order of ``kernels.rbf.network.positions``."""
        parts = output[:-1], self.centers, self.shapes, output[-1]
        return np.concatenate([part.ravel() for part in parts])

    def unflat(self, parameters: Array) -> tuple[Self, Array]:
        """The layer and the output weights that ``flat`` joined."""
        m, sizes = len(self), [self.centers.size, self.shapes.size]
        n_outputs = (len(parameters) - sum(sizes)) // (m + 1)
        weights, centers, shapes, biases = np.split(parameters, np.cumsum([m * n_outputs, *sizes]))
        layer = replace(self, centers=centers.reshape(m, -1), shapes=shapes.reshape(m, -1))
        return layer, np.vstack([weights.reshape(m, -1), biases])


class PackedNetwork:
    """Inputs are in standard units, C-ordered, and of this network's dtype."""

    def __init__(self, layer: HiddenLayer, output: Array, dtype: np.dtype) -> None:
        m, d = layer.centers.shape
        layout = kernels.lay_out(m, d, output.shape[1], layer.shapes.shape[1], dtype)
        self.layer, self.output = layer, output
        self.network = kernels.Network(
            RADIAL_FUNCTIONS[layer.kernel], SHAPES[layer.covariance], layout
        )
        self.state = aligned_zeros((1, layout.size), dtype)
        with np.errstate(over="ignore"):
            self.state[0, kernels.positions(layout, dtype)] = layer.flat(output)
        self.predict = kernels.Predictor(self.network, self.state)

    def design(self, X: Array, n_jobs: int | None, out: Array | None = None) -> Array:
        """The units' values, in the first columns of ``out``."""
        out = np.empty((len(X), len(self.layer)), X.dtype) if out is None else out
        kernels.fill_design(self.network.radial.value, self.network, self.state, X, out, n_jobs)
        return out

    def output_gradient(self, chunk: Chunk, n_jobs: int | None) -> Array:
        """The gradient in ``output`` of the chunk's weighted sum of ½‖z − y‖²."""
        X, y, weights, *_ = chunk
        return np.vstack(kernels.weight_gradient(self.network, self.state, X, y, weights, n_jobs))

    def input_gradient(self, X: Array, n_jobs: int | None) -> Array:
        """Σⱼ 2 wⱼ slopeⱼ CⱼᵀCⱼ (x − tⱼ), of shape (rows, outputs, features)."""
        (m, d), metrics = self.layer.centers.shape, self.layer.metrics()
        # One product serves both terms, and round units need only one column for the first.
        factors = metrics[:, :1] if self.layer.covariance == "spherical" else metrics
        terms = np.hstack([_times(metrics, self.layer.centers), factors.reshape(m, -1)])
        # Either our threads work or those of BLAS, since both pools spin when idle.
        is_wide = terms.shape[1] * self.output.shape[1] > _COLUMNS_FOR_BLAS_THREADS
        ours, theirs = (1, n_jobs) if is_wide else (n_jobs, 1)
        slopes, parts = np.empty((len(X), m)), []
        kernels.fill_design(self.network.radial.slope, self.network, self.state, X, slopes, ours)
        with blas_threads(theirs):
            for weights in self.output[:-1].T:
                anchors, sums = np.hsplit(slopes @ (terms * (2 * weights[:, None])), [d])
                parts.append(_times(sums.reshape(-1, *factors.shape[1:]), X) - anchors)
        return np.stack(parts, axis=1)


def _times(matrices: Array, vectors: Array) -> Array:
    """Each matrix, or diagonal of one, times its own vector."""
    return matrices * vectors if matrices.ndim == 2 else np.vecdot(matrices, vectors[:, None])
