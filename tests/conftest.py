import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parents[1]

# A first example may compile, so nothing has a deadline.
settings.register_profile(
    "quick",
    max_examples=25,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=[np.float32, np.float64], scope="session")
def dtype(request):
    return request.param


@pytest.fixture(scope="session")
def truth():
    """The folder of R's and NIST's results, which is not part of the repository."""
    folder = ROOT.parent / "shared" / "truth"
    if not folder.is_dir():
        pytest.skip("the outside results are absent")
    return folder


@pytest.fixture(scope="session")
def run_python():
    """Runs code in a fresh interpreter, and returns what it printed."""

    def run(code, cwd=ROOT, **environment):
        command = [sys.executable, "-c", textwrap.dedent(code)]
        environment = {**os.environ, **environment}
        done = subprocess.run(
            command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
