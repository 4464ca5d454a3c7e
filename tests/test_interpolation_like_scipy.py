"""The tests that SciPy ships for its own class, run on ours."""

import numpy as np
import pytest

from fastnets import RBFInterpolator

with pytest.MonkeyPatch.context() as patch:
    # SciPy's markers select array libraries and thread modes, and are unknown to this suite.
    patch.setitem(vars(pytest.mark), "skip_xp_backends", lambda *_, **__: lambda test: test)
    patch.setitem(vars(pytest.mark), "thread_unsafe", lambda test: test)
    marker = "scipy._lib._array_api.make_xp_test_case"  # Older releases have none.
    patch.setattr(marker, lambda *_: lambda test: test, raising=False)
    shipped = pytest.importorskip("scipy.interpolate.tests.test_rbfinterp")

# Several of these tests use kernels so flat that we report the misfit, which SciPy does not.
pytestmark = pytest.mark.filterwarnings("ignore:The system is ill-conditioned")


@pytest.fixture
def xp():
    return np


class Ours:
    test_chunking = None  # It patches a private method of SciPy's.

    def build(self, *arguments, **keywords):
        return RBFInterpolator(*arguments, **keywords, neighbors=self.neighbors)


class TestAllSites(Ours, shipped.TestRBFInterpolatorNeighborsNone):
    neighbors = None


class TestTwentyNeighbors(Ours, shipped.TestRBFInterpolatorNeighbors20):
    neighbors = 20


class TestInfiniteNeighbors(Ours, shipped.TestRBFInterpolatorNeighborsInf):
    neighbors = np.inf
