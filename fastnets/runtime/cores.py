"""How many threads a job may have: the cores that exist, that the user allows, and that are free.

OpenMP's threads and BLAS's wait for each other by spinning. If one of them has to share its core,
every wait lasts a time slice, and the team is many times slower than a single thread.
"""

import numbers
import os
import threading
import time
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import joblib
import psutil
from numba import config
from threadpoolctl import ThreadpoolController

with suppress(ImportError):  # threadpool_limits can only leave its limit in a loaded library.
    from numba.np.ufunc import omppool  # noqa: F401

_SECONDS_BETWEEN_READINGS = 0.05  # Systems count idle time in hundredths of a second.
_NEGLIGIBLE_LOAD = 0.35  # In cores. One busy rival to a full team gets at least a half.


@cache
def _available_cores() -> int:
    return min(config.NUMBA_NUM_THREADS, joblib.cpu_count())  # joblib knows container quotas.


def thread_count(n_jobs: int | None) -> int:
    """The most threads that ``n_jobs`` can ever put to work, by which scratch memory is sized."""
    if n_jobs is None:
        return _available_cores()
    if not isinstance(n_jobs, numbers.Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a non-zero integer, got {n_jobs!r}.")
    cores = _available_cores()
    return int(min(n_jobs, cores) if n_jobs > 0 else max(cores + 1 + n_jobs, 1))


def usable_threads(n_jobs: int | None) -> int:
    """The threads to use now. Only a positive ``n_jobs`` overrides the limits and the load."""
    most = thread_count(n_jobs)
    if most == 1 or (n_jobs is not None and n_jobs > 0):
        return most
    limits = [library.num_threads for library in openmp().lib_controllers]
    return max(min(most, _limit_in_environment(), *limits, _load.free_cores()), 1)


@cache
def openmp() -> ThreadpoolController:
    """The libraries that hold the limit of ``threadpool_limits``, for each Python thread."""
    return ThreadpoolController().select(user_api="openmp")


def _limit_in_environment() -> int:
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(outermost) if outermost.isdecimal() else _available_cores()


class _Reading(NamedTuple):
    """Clocks, in seconds."""

    wall: float
    own: float
    idle: list[float]
    """For each core, the time that no process wanted."""

    @classmethod
    def take(cls) -> "_Reading":
        idle = [
            core.idle + getattr(core, "iowait", 0) + getattr(core, "steal", 0)
            for core in psutil.cpu_times(percpu=True)
        ]
        return cls(time.perf_counter(), time.process_time(), idle)

    def spare_since(self, earlier: "_Reading") -> float:
        """How many of this process's cores were idle or its own, on average."""
        idle = [now - then for now, then in zip(self.idle, earlier.idle, strict=False)]
        allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(idle))
        if len(allowed) < len(idle):
            idle = [seconds for core, seconds in enumerate(idle) if core in allowed]
        if not any(self.idle):  # Some sandboxes keep no accounts.
            return len(allowed)
        return (sum(idle) + self.own - earlier.own) / (self.wall - earlier.wall)


class _Load:
    """Watches what other processes, and other Python threads in this one, leave of the cores."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._reading, self._free = _Reading.take(), config.NUMBA_NUM_THREADS
        self._callers: set[int] = set()

    def free_cores(self) -> int:
        self._callers.add(threading.get_ident())
        earlier = self._reading
        if time.perf_counter() - earlier.wall > _SECONDS_BETWEEN_READINGS:
            self._reading = reading = _Reading.take()
            rivals, self._callers = max(len(self._callers) - 1, 0), set()
            self._free = int(reading.spare_since(earlier) + _NEGLIGIBLE_LOAD) - rivals
        return self._free


_load = _Load()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_load.reset)
