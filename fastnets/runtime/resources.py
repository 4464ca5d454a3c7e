"""What dense linear algebra may take from the machine: memory, and BLAS's threads."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import psutil
from threadpoolctl import ThreadpoolController

from fastnets.runtime.parallel import thread_count

_TRIFLING_BYTES = 2**26  # Asking the system would cost more than some of these jobs.

_lock = threading.Lock()
_limits: list[Any] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def fits_in_memory(n_bytes: int) -> bool:
    return n_bytes < _TRIFLING_BYTES or n_bytes < 0.9 * psutil.virtual_memory().available


def refuse_oversized(n_bytes: int, work: str, alternative: str) -> None:
    """Raises before allocating: the system would grant the memory, and end the process later."""
    if not fits_in_memory(n_bytes):
        free = psutil.virtual_memory().available
        raise MemoryError(
            f"{work} needs {n_bytes / 1e9:,.1f} GB, but {free / 1e9:,.1f} GB of memory is free. "
            f"{alternative}"
        )


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  The controller sees only libraries that are loaded.

    return ThreadpoolController().select(user_api="blas")


def blas_threads(n_jobs: int | None) -> AbstractContextManager[Any]:
    """Holds BLAS to ``n_jobs``. The limit is the whole process's, so None leaves it alone."""
    return nullcontext() if n_jobs is None else _limited(thread_count(n_jobs))


@contextmanager
def _limited(n_threads: int) -> Iterator[None]:
    """Threads may leave in any order. Each undoes the newest limit, so none outlasts them all."""
    with _lock:
        _limits.append(_blas().limit(limits=n_threads))
    try:
        yield
    finally:
        with _lock:
            _limits.pop().restore_original_limits()
