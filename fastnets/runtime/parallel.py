"""Runs numbered tasks on Numba's threads.

A task is a compiled ``task(index, thread, *arguments)``. ``thread`` only picks scratch memory:
what a task computes must depend on ``index`` alone, so that any team gives the same bits.

One ``prange`` driver serves every kernel through a function pointer. A driver for each would
compile its kernel three more times.
"""

import numbers
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import joblib
from numba import config, get_num_threads, prange, set_num_threads, types
from numba.core import cgutils

from fastnets.runtime.cache import compile_cached
from fastnets.runtime.compiler import compiled, inlined
from fastnets.runtime.routine import Emitter, primitive

SECONDS_BETWEEN_INTERRUPTS = 0.05

# Numba's own pool aborts if two Python threads enter it, and OpenMP kills a forked child.
# Whoever cannot have this lock works alone.
_pool = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _pool.acquire(blocking=False))


class Team(NamedTuple):
    """The threads that compiled code may ``spread`` tasks over."""

    size: int
    driver: int


@cache
def _available_cores() -> int:
    return min(config.NUMBA_NUM_THREADS, joblib.cpu_count())  # joblib knows container quotas.


def thread_count(n_jobs: int | None) -> int:
    """The most threads that ``n_jobs`` can put to work: None or -1 is all, -2 all but one."""
    if n_jobs is None:
        return _available_cores()
    if not isinstance(n_jobs, numbers.Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a non-zero integer, got {n_jobs!r}.")
    cores = _available_cores()
    return int(min(n_jobs, cores) if n_jobs > 0 else max(cores + 1 + n_jobs, 1))


@contextmanager
def team_of(n_jobs: int | None) -> Iterator[Team]:
    """Reserves threads for a kernel that calls ``spread``."""
    size = thread_count(n_jobs)
    if size == 1 or not _pool.acquire(blocking=False):
        yield Team(1, 0)
        return
    try:
        previous = get_num_threads()
        set_num_threads(size)  # Threads without a task would spin.
        try:
            yield Team(size, _driver().address)
        finally:
            set_num_threads(previous)
    finally:
        _pool.release()


def run_tasks(task: compiled, n_tasks: int, *arguments: Any, n_jobs: int | None) -> None:
    """Runs tasks from Python, returning to it often enough for Ctrl-C if each task is short."""
    with team_of(min(thread_count(n_jobs), max(n_tasks, 1))) as team:
        launch = _launch.specialize(team, task, 0, 0, arguments)
        start, stride = 0, 2 * team.size
        while start < n_tasks:
            stop, began = min(start + stride, n_tasks), time.perf_counter()
            launch(team, task, start, stop, arguments)
            growth = min(SECONDS_BETWEEN_INTERRUPTS / (time.perf_counter() - began + 1e-9), 16)
            start, stride = stop, team.size * max(int(stride * growth / team.size), 1)


@compiled
def _launch(team: Team, task: compiled, start: int, stop: int, arguments: Any) -> None:
    _spread_range(team, task, start, stop, arguments)


@inlined
def spread(team: Team, task: compiled, n_tasks: int, arguments: tuple[Any, ...]) -> None:
    """Runs tasks from compiled code, and waits for them all."""
    _spread_range(team, task, 0, n_tasks, arguments)


@inlined
def _spread_range(team: Team, task: compiled, start: int, stop: int, arguments: Any) -> None:
    n_threads = min(team.size, stop - start)
    worker, job = _package(task, (start + n_threads, 0, start, stop, arguments))
    if n_threads > 1:
        _call_address(team.driver, worker, job, n_threads)
    else:
        _call_address(worker, job, 0)
    if _has_failed(job):
        raise RuntimeError("A parallel task raised an exception.")


def _drive(worker: int, job: int, n_threads: int) -> None:
    for thread in prange(n_threads):
        _call_address(worker, job, thread)


@cache
def _driver() -> Any:
    return types.CompileResultWAP(compile_cached(_drive, (types.intp,) * 3, parallel=True))


def _procedure_pointer(context: Any, n_arguments: int) -> Any:
    procedure = types.ExternalFunctionPointer(types.void(*[types.intp] * n_arguments), None)
    return context.get_function_pointer_type(procedure)


@primitive
def _call_address(address: Any, *integers: Any) -> tuple[Any, Emitter]:
    def emit(context: Any, builder: Any, address: Any, *values: Any) -> None:
        builder.call(builder.inttoptr(address, _procedure_pointer(context, len(values))), values)

    return types.void, emit


# The fields of a job, which the threads share.
_NEXT_INDEX, _FAILED, _START, _STOP, _ARGUMENTS = range(5)


@primitive
def _has_failed(job: Any) -> tuple[Any, Emitter]:
    def emit(context: Any, builder: Any, job: Any) -> Any:
        fields = builder.inttoptr(job, cgutils.intp_t.as_pointer())
        return builder.load(builder.gep(fields, [cgutils.intp_t(_FAILED)]))

    return types.intp, emit


@primitive
def _package(task: Any, job_type: Any) -> tuple[Any, Emitter]:
    """The addresses of a ``worker(job, thread)`` that runs tasks while any is left, and a job."""
    callee = task.routine.subroutine(types.intp, types.intp, *job_type[_ARGUMENTS])
    result_type = types.UniTuple(types.intp, 2)

    def emit(context: Any, builder: Any, task: Any, job: Any) -> Any:
        context.add_linking_libs([callee.library])
        name = builder.module.get_unique_name("worker")
        signature = _procedure_pointer(context, 2).pointee
        worker = cgutils.get_or_insert_function(builder.module, signature, name)
        worker.linkage = "internal"
        _emit_worker(context, type(builder)(worker.append_basic_block()), callee, job.type)
        pointers = worker, cgutils.alloca_once_value(builder, job)
        addresses = [builder.ptrtoint(pointer, cgutils.intp_t) for pointer in pointers]
        return context.make_tuple(builder, result_type, addresses)

    return result_type, emit


def _emit_worker(context: Any, builder: Any, callee: Any, job_layout: Any) -> None:
    address, thread = builder.function.args
    job = builder.inttoptr(address, job_layout.as_pointer())
    fields = [cgutils.gep_inbounds(builder, job, 0, field) for field in range(_ARGUMENTS + 1)]
    arguments = cgutils.unpack_tuple(builder, builder.load(fields[_ARGUMENTS]))
    # A thread's first task is always the same, which keeps repeated work in its cache.
    index = cgutils.alloca_once_value(builder, builder.add(builder.load(fields[_START]), thread))
    stop, one = builder.load(fields[_STOP]), cgutils.intp_t(1)

    check, work, done = (builder.append_basic_block() for _ in range(3))
    builder.branch(check)
    with builder.goto_block(check):
        builder.cbranch(builder.icmp_signed("<", builder.load(index), stop), work, done)
    with builder.goto_block(work):
        values = builder.load(index), thread, *arguments
        status, _ = context.call_internal_no_propagate(
            builder, callee.fndesc, callee.signature, values
        )
        with builder.if_then(status.is_error, likely=False):
            builder.store(one, fields[_FAILED])
        builder.store(builder.atomic_rmw("add", fields[_NEXT_INDEX], one, "monotonic"), index)
        builder.branch(check)
    with builder.goto_block(done):
        builder.ret(context.get_dummy_value())
