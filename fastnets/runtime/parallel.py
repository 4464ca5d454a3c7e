"""Runs numbered tasks on Numba's threads.

A task is a compiled ``task(index, thread, *arguments)``. ``thread`` only picks scratch memory:
what a task computes must depend on ``index`` alone, so that any team gives the same bits.

One ``prange`` driver serves every kernel through a function pointer. A driver for each would
compile its kernel three more times.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from numba import get_num_threads, prange, set_num_threads, types
from numba.np.ufunc import parallel as numba_pool

from fastnets.runtime import jobs
from fastnets.runtime.cache import compile_cached
from fastnets.runtime.compiler import compiled, inlined
from fastnets.runtime.cores import openmp, thread_count, usable_threads

SECONDS_BETWEEN_INTERRUPTS = 0.05

# The fields of a board. The first holds the number of the job on offer, or 0, or _DISMISSED.
_OPEN_JOB, _WORKER, _JOB, _JOBS_POSTED, _HELPERS_AT_WORK = range(5)
_DISMISSED = -1
_FORKED_WITHOUT_EXEC = 0x40  # Among the flags of a Linux process.


def _may_have_inherited_the_pool() -> bool:
    """Whether the pool ran before this import, in a process that is a forked child."""
    if sys.platform != "linux" or not numba_pool._is_initialized:
        return False
    flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


# Numba's own pool aborts if two Python threads enter it, and OpenMP kills a forked child.
# Whoever cannot have this lock works alone.
_pool = threading.Lock()
if _may_have_inherited_the_pool():
    _pool.acquire()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _pool.acquire(blocking=False))


class Team(NamedTuple):
    """The threads that compiled code may ``spread`` tasks over."""

    size: int
    driver: int = 0
    board: int = 0


_ALONE = Team(1)


@contextmanager
def team_of(n_jobs: int | None) -> Iterator[Team]:
    """Reserves threads for a kernel that calls ``spread``."""
    size = usable_threads(n_jobs)
    if size == 1 or not _pool.acquire(blocking=False):
        yield _ALONE
        return
    try:
        driver, previous = _driver().address, get_num_threads()
        set_num_threads(size)  # Threads without a task would spin.
        try:
            yield Team(size, driver)
        finally:
            set_num_threads(previous)
    finally:
        _pool.release()


def launcher(task: compiled, *arguments: Any) -> Callable[..., None]:
    """What ``run_tasks`` looks up for arguments like these. Keeping it saves some microseconds."""
    return _launch.specialize(_ALONE, task, 0, 0, arguments)


def run_tasks(
    task: compiled, n_tasks: int, *arguments: Any, n_jobs: int | None, launch: Any = None
) -> None:
    """Runs tasks from Python, returning to it often enough for Ctrl-C if each task is short."""
    launch = launch or launcher(task, *arguments)
    thread_count(n_jobs)  # Refuses a bad value, whatever the size of the job.
    if n_tasks <= 1:
        launch(_ALONE, task, 0, n_tasks, arguments)
        return
    start, tasks_each = 0, 2
    while start < n_tasks:
        with team_of(min(usable_threads(n_jobs), n_tasks)) as team:
            began = time.perf_counter()
            review = began + SECONDS_BETWEEN_INTERRUPTS  # The load may change during a long job.
            while start < n_tasks and began < review:
                stop = min(start + tasks_each * team.size, n_tasks)
                launch(team, task, start, stop, arguments)
                ended = time.perf_counter()
                growth = min(SECONDS_BETWEEN_INTERRUPTS / (ended - began + 1e-9), 16)
                start, tasks_each, began = stop, max(int(tasks_each * growth), 1), ended


@compiled
def _launch(team: Team, task: compiled, start: int, stop: int, arguments: Any) -> None:
    _spread_range(team, task, start, stop, arguments)


@inlined
def spread(team: Team, task: compiled, n_tasks: int, arguments: tuple[Any, ...]) -> None:
    """Runs tasks from compiled code, and waits for them all."""
    _spread_range(team, task, 0, n_tasks, arguments)


@inlined
def _spread_range(team: Team, task: compiled, start: int, stop: int, arguments: Any) -> None:
    fields = start, 0, stop, arguments
    worker, job = jobs.worker_for(task, fields), jobs.on_stack(fields)
    if min(team.size, stop - start) <= 1:
        jobs.call_address(worker, job, 0)
    elif team.board:
        _post(team.board, worker, job)
    else:
        jobs.call_address(team.driver, worker, job, min(team.size, stop - start))
    if jobs.read(job, jobs.FAILED):
        raise RuntimeError("A parallel task raised an exception.")


def _drive(worker: int, job: int, n_threads: int) -> None:
    for thread in prange(n_threads):
        jobs.call_address(worker, job, thread)


@cache
def _driver() -> Any:
    with openmp().limit():  # Starting the pool overwrites OpenMP's limit, which this restores.
        get_num_threads()
    return types.CompileResultWAP(compile_cached(_drive, (types.intp,) * 3, parallel=True))


@inlined
def keep_together(team: Team, routine: compiled, arguments: tuple[Any, ...]) -> None:
    """Calls ``routine(team, *arguments)`` while the other threads wait at a board for its jobs.

    That makes ``spread`` several times as quick. Nobody waits for a thread that has not turned up.
    """
    board = jobs.on_stack((0, 0, 0, 0, 0))
    spread(team, _lead_or_help, team.size, (Team(team.size, 0, board), routine, arguments))


@compiled
def _lead_or_help(index: int, thread: int, team: Team, routine: compiled, arguments: Any) -> None:
    if index > 0:  # Index 0 is claimed first, so there is always someone to wait for.
        return _help(team.board, index)
    fields = 0, 0, 1, (team, routine, arguments)
    job = jobs.on_stack(fields)
    jobs.call_address(jobs.worker_for(_lead, fields), job, 0)  # Exceptions end here.
    jobs.write(team.board, _OPEN_JOB, _DISMISSED)
    if jobs.read(job, jobs.FAILED):
        raise RuntimeError


@compiled
def _lead(index: int, thread: int, team: Team, routine: compiled, arguments: Any) -> None:
    routine(team, *arguments)


@compiled
def _post(board: int, worker: int, job: int) -> None:
    jobs.write(board, _WORKER, worker)
    jobs.write(board, _JOB, job)
    jobs.write(board, _OPEN_JOB, jobs.add(board, _JOBS_POSTED, 1) + 1)
    jobs.call_address(worker, job, 0)
    jobs.write(board, _OPEN_JOB, 0)
    while jobs.read(board, _HELPERS_AT_WORK):
        jobs.pause()


@compiled
def _help(board: int, thread: int) -> None:
    done = 0
    while True:
        number = jobs.read(board, _OPEN_JOB)
        if number == _DISMISSED:
            return
        if number <= done:
            jobs.pause()
            continue
        jobs.add(board, _HELPERS_AT_WORK, 1)
        if jobs.read(board, _OPEN_JOB) == number:  # Else its memory may be gone.
            jobs.call_address(jobs.read(board, _WORKER), jobs.read(board, _JOB), thread)
        jobs.add(board, _HELPERS_AT_WORK, -1)
        done = number
