"""The smoke run also covers what only asv would otherwise run."""

import pytest

from bench import history
from bench.startup import FIRST_RESULTS, script


@pytest.mark.parametrize("model", FIRST_RESULTS)
def test_first_result(model):
    exec(script(model), {})


def test_adapter():
    tracked = history.kernels_interpolate_fit_thin_plate()
    tracked.setup("tiny", 1)
    tracked.time_call("tiny", 1)
    assert tracked.track_peak_memory("tiny", 1) > 0
    assert tracked.track_error("tiny", 1) < 0.1
