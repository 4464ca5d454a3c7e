"""The asv adapter: one class for each case, named as the case is, with underscores."""

import os
import re
import tracemalloc
from functools import cache
from inspect import getsource
from zlib import crc32

from threadpoolctl import threadpool_limits

from bench.case import Case, Job
from bench.cases import TABLE
from bench.datasets import MISSING

# asv starts a process for each figure and reinstalls fastnets for each commit. Numba's cache is
# keyed by the content of the sources, so outside the package it serves all of them.
if "ASV_ENV_DIR" in os.environ:
    os.environ.setdefault("NUMBA_CACHE_DIR", os.path.join(os.environ["ASV_ENV_DIR"], "numba-cache"))


@cache  # asv repeats `setup` before every sample.
def _warm_job(name: str, size: str, threads: int) -> Job:
    os.environ["NUMBA_NUM_THREADS"] = str(threads)  # Read when the job first imports Numba.
    try:
        job = TABLE[name].job(size)
    except MISSING as missing:
        raise NotImplementedError(missing) from missing  # How asv skips.
    job.run()
    threadpool_limits(threads)  # Last, because it reaches only libraries that are loaded.
    return job


class _Tracked:
    name: str
    params = (("small", "large"), (1, 2))
    param_names = ("size", "threads")
    # Samples from one process share its luck, but asv tests them as if they were independent. So
    # they are few, and spread over rounds in which the commits take turns.
    rounds = 4
    repeat = (1, 3, 1.0)  # The fewest and most samples in a round, and the seconds for them.
    warmup_time = 0.2  # A sample is a single call, and the first few are slow.
    timeout = 900

    def setup(self, size, threads):
        self.job = _warm_job(self.name, size, threads)

    def time_call(self, size, threads):
        self.job.run()

    def track_peak_memory(self, size, threads):
        """What the call allocates. The size of the process would be mostly data and libraries."""
        tracemalloc.start()
        self.job.run()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak

    track_peak_memory.unit = "bytes"

    def track_error(self, size, threads):
        if self.job.truth is None:
            return float("nan")  # asv shows it as n/a.
        return self.job.error(self.job.answer(self.job.run()))

    track_error.unit = "test error"
    track_error.params = (("small", "large"), (2,))  # Any number of threads gives the same.


def _tracker(case: Case) -> type:
    # asv forgets old figures when `version` changes, which it should when the work does.
    settings = {key: value for key, value in case.work.keywords.items() if not callable(value)}
    version = crc32(f"{case.n} {settings} {getsource(case.work.func)}".encode())
    return type(re.sub(r"\W", "_", case.name), (_Tracked,), {"name": case.name, "version": version})


globals().update({tracker.__name__: tracker for tracker in map(_tracker, TABLE.values())})
