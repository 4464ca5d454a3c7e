"""What dense linear algebra may take from the machine: memory, and BLAS's threads."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from fastnets.runtime.cores import thread_count, usable_threads
from fastnets.runtime.memory import free_memory

_TRIFLING_BYTES = 2**24  # Asking the system would cost more than some of these jobs.
_LARGEST_SERIAL_ORDER = 320  # Up to here, BLAS's threads cost about as much as they save.

_lock = threading.Lock()
_requests: list[int | None] = []
_users_limits: list[int] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def fits_in_memory(n_bytes: int) -> bool:
    return n_bytes < _TRIFLING_BYTES or n_bytes < 0.9 * free_memory()


def refuse_oversized(n_bytes: int, work: str, alternative: str) -> None:
    """Raises before allocating: the system would grant the memory, and end the process later."""
    if not fits_in_memory(n_bytes):
        needed, free = n_bytes / 1e9, free_memory() / 1e9
        digits = 1 if needed >= 1 else 2
        raise MemoryError(
            f"{work} needs {needed:,.{digits}f} GB, but {free:,.{digits}f} GB of memory is free. "
            f"{alternative}"
        )


@cache
def _blas() -> list[Any]:
    import scipy.linalg  # noqa: F401  The controller sees only libraries that are loaded.

    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def blas_threads(n_jobs: int | None, order: float = math.inf) -> Iterator[None]:
    """Holds BLAS to the threads that ``n_jobs`` can use, or to one for matrices of small ``order``.

    The limit is the whole process's, so the strictest request holds, and never more than the user
    allows. Each entry and exit looks at the load again: long work should enter for every step.
    """
    thread_count(n_jobs)
    request = n_jobs if order > _LARGEST_SERIAL_ORDER else 1
    with _lock:
        if not _requests:
            _users_limits[:] = [library.num_threads for library in _blas()]
        _requests.append(request)
    try:
        with _lock:
            _limit_blas()
        yield
    finally:
        with _lock:
            _requests.remove(request)
            _limit_blas()


def _limit_blas() -> None:
    counts = [1] if 1 in _requests else [*map(usable_threads, _requests)]
    for library, users_limit in zip(_blas(), _users_limits, strict=True):
        if library.num_threads != (count := min([users_limit, *counts])):
            library.set_num_threads(count)
