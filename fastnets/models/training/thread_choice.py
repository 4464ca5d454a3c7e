"""Decides by the clock whether short steps are worth sharing. The bits are the same either way.

Moving weights between two cores takes several times as long on some pairs of cores as on others,
and the system may move a thread at any time, so no fixed rule is right.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

# Multiplications in a step, for each thread.
_NEVER_WORTHWHILE, _ALWAYS_WORTHWHILE = 2**16, 2**19
_TURNS_BETWEEN_TRIALS = 16


class ThreadChoice:
    def __init__(self, multiplications: int, available: int) -> None:
        fewest, most = (
            min(multiplications // limit or 1, available)
            for limit in (_ALWAYS_WORTHWHILE, _NEVER_WORTHWHILE)
        )
        self._seconds_per_row = {most: 0.0, fewest: 0.0}
        self._turns = 0

    @property
    def best(self) -> int:
        return min(self._seconds_per_row, key=self._seconds_per_row.__getitem__)

    @contextmanager
    def timing(self, n_rows: int) -> Iterator[int]:
        """The number of threads for these rows: the quicker, but now and then the other."""
        self._turns += 1
        pick = min if self._turns % _TURNS_BETWEEN_TRIALS else max
        count, start = (
            pick(self._seconds_per_row, key=self._seconds_per_row.__getitem__),
            time.perf_counter(),
        )
        yield count
        self._seconds_per_row[count] = (time.perf_counter() - start) / n_rows
