"""The smoke run also covers what only asv would otherwise run."""

import subprocess
import sys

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


def test_asv_can_discover_the_cases_of_any_commit():
    code = (
        "import importlib, pkgutil, sys, bench\n"
        "for module in pkgutil.walk_packages(bench.__path__, 'bench.'):\n"
        "    importlib.import_module(module.name)\n"
        "sys.exit(bool({'fastnets', 'numba', 'psutil'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
