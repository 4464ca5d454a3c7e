"""Trains members side by side, within a time limit, and shows how far they have come."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from itertools import accumulate
from typing import NamedTuple

from tqdm.auto import tqdm

from fastnets.models.tables.member import Member
from fastnets.runtime import usable_threads

# Of a time limit: when the members are due, and when the last jobs. Some work follows those too.
_SHARES_OF_TIME = 0.8, 0.9
_CELLS_PER_SECOND, _LEAST_SHARE = 1e7, 0.2  # A thread's pace, and how far a job should get.


class Job(NamedTuple):
    train: Callable[[Callable[[float], float], float], Member]
    """Takes the ``pace`` and the ``seconds`` of ``train_member``."""
    work: float


class Workshop:
    def __init__(self, n_jobs: int | None, time_limit: float, verbose: bool) -> None:
        self._n_jobs, self._verbose, self._bar = n_jobs, verbose, None
        self._deadlines = [time.perf_counter() + time_limit * share for share in _SHARES_OF_TIME]
        self._lock, self._is_cancelled = threading.Lock(), False
        self._seconds = self._work_done = 0.0

    def expect(self, work: float) -> None:
        """Announces all the work that is still to come."""
        if self._verbose and self._bar is None:
            self._bar = tqdm(desc="Training", bar_format="{l_bar}{bar}| [{elapsed}<{remaining}]")
        if self._bar is not None:
            self._bar.total = self._bar.n + work

    def has_time_for(self, work: float) -> bool:
        """At the pace so far."""
        left = (self._deadlines[0] - time.perf_counter()) * usable_threads(self._n_jobs)
        return work * self._seconds <= left * self._work_done

    def most_jobs(self, n_cells: float) -> int | None:
        """One for each thread, if jobs on that many cells in all could hardly begin in time."""
        n_threads, left = usable_threads(self._n_jobs), self._deadlines[0] - time.perf_counter()
        return n_threads if n_cells * _LEAST_SHARE > left * n_threads * _CELLS_PER_SECOND else None

    def run(self, jobs: Sequence[Job], is_last: bool = False) -> list[Member]:
        """Long jobs go first. If time is short, each gets its share and hurries its schedule."""
        n_threads = max(min(usable_threads(self._n_jobs), len(jobs)), 1)
        queue = sorted(range(len(jobs)), key=lambda index: -jobs[index].work)
        work_left = [*accumulate(jobs[index].work for index in reversed(queue))][::-1]
        deadline = self._deadlines[is_last]
        with ThreadPoolExecutor(n_threads) as pool:
            futures = {}
            try:
                for turn, index in enumerate(queue):
                    share = min(jobs[index].work * n_threads / work_left[turn], 1)
                    futures[index] = pool.submit(self._do, jobs[index], share, deadline)
                return [futures[index].result() for index in range(len(jobs))]
            except BaseException:
                self._is_cancelled = True
                pool.shutdown(cancel_futures=True)
                raise

    def close(self) -> None:
        if self._bar is not None:
            self._bar.total = self._bar.n
            self._bar.close()

    def _do(self, job: Job, share_of_time: float, deadline: float) -> Member:
        start, shown = time.perf_counter(), 0.0
        allowance = max((deadline - start) * share_of_time, 1e-9)

        def pace(done: float) -> float:
            nonlocal shown
            if self._is_cancelled:
                raise CancelledError
            done = min(max(done, (time.perf_counter() - start) / allowance), 1)
            with self._lock:
                if self._bar is not None:
                    self._bar.update(min((done - shown) * job.work, self._bar.total - self._bar.n))
            shown = done
            return done

        member = job.train(pace, allowance)
        with self._lock:
            self._seconds += time.perf_counter() - start
            self._work_done += job.work
        return member
