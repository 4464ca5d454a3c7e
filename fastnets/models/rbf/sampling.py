"""The rows on which centres, widths and alpha are chosen."""

import numpy as np

from fastnets.kernels.examples import Chunk
from fastnets.models.training.examples import Examples
from fastnets.runtime import Array

FEW_ROWS = 2048
_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CENTER = 20_000, 10


def sample_size(n_centers: int) -> int:
    """How many rows it takes to choose centres, widths and alpha."""
    return max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CENTER * n_centers)


def sample_rows(n_rows: int, weights: Array | None, size: int, seed: int) -> Array:
    """Up to ``size`` rows of positive weight, in random order."""
    pool = None if weights is None else np.flatnonzero(np.asarray(weights))
    n_rows = n_rows if pool is None else len(pool)
    rows = np.random.default_rng(seed).choice(n_rows, min(size, n_rows), replace=False)
    return rows if pool is None else pool[rows]


def sample_of(examples: Examples, size: int) -> Chunk:
    """The examples of ``sample_rows``, in standard units."""
    rows = sample_rows(len(examples.X), examples.weights, size, examples.order.seed)
    sample = examples.on(rows).sample(len(rows))
    if extent := float(max(sample.X.max(), -sample.X.min())):
        refuse_unsquarable(extent, "The spread of X", examples.dtype)
    return sample


def refuse_unsquarable(length: float, name: str, dtype: np.dtype) -> None:
    limits = np.finfo(dtype)
    if not float(limits.tiny) ** 0.4 < length < float(limits.max) ** 0.4:
        raise ValueError(
            f"{name} is {length:.3g}, which is too large or too small for squared distances in "
            f"{dtype}. Rescale X, or use standardize=True."
        )
