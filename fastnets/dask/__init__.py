"""Fits, predictions and searches over Dask collections, on any Dask scheduler.

Each task runs the single-machine code on one thread, so Dask alone decides how many cores work.
"""

try:
    import dask.array  # noqa: F401
except ImportError as error:
    raise ImportError("fastnets.dask needs Dask: pip install 'dask[array,distributed]'") from error

from fastnets.dask.fitting import fit
from fastnets.dask.queries import kernel_matvec, kneighbors, predict

__all__ = ["fit", "kernel_matvec", "kneighbors", "predict"]
