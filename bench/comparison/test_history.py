"""The smoke run also covers what only asv would otherwise run."""

import pytest
from numba import config

from bench import history
from bench.startup import FIRST_RESULTS, script


@pytest.mark.parametrize("model", FIRST_RESULTS)
def test_first_result(model):
    exec(script(model), {})


def test_adapter():
    params = "tiny", config.NUMBA_NUM_THREADS  # Numba refuses a change once it has started.
    tracked = history.local_lowess_exact()
    tracked.setup(*params)
    tracked.time_call(*params)
    assert tracked.track_peak_memory(*params) > 0
    assert tracked.track_error(*params) < 0.1
