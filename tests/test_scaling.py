import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastnets.models.data.scaling import Moments, Scaling
from fastnets.reference.scaling import moments

pytestmark = pytest.mark.kernel


def test_twin_by_hand():
    assert_allclose(moments([[0], [4]], np.array([3, 1])), [[1], [3**0.5]])


@given(n=st.integers(2, 3000), d=st.integers(1, 70), weighted=st.booleans())
def test_matches_twin(dtype, n, d, weighted):
    rng = np.random.default_rng(n)
    X = (1000 + rng.normal(size=(n, d))).astype(dtype)
    weights = rng.random(n) * (np.arange(n) >= n // 3) if weighted else None
    found = Moments.of(X, "X", weights, None)
    assert_allclose([found.mean, found.deviation], moments(X, weights), rtol=1e-10)
    used = X if weights is None else X[weights > 0]
    assert_allclose(found.ends, [used.min(axis=0), used.max(axis=0)], rtol=1e-15)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_extreme_units(rng, unit):
    X = rng.normal(size=(40_000, 2))
    assert_allclose(Moments.of(X * unit, "X", None, None).deviation, X.std(axis=0) * unit)


def test_constant_column_becomes_zero():
    X = np.full((50_001, 3), 0.1)
    scaling = Scaling.standard(Moments.of(X, "X", None, None))
    assert_array_equal(scaling.scale, 1)
    assert_array_equal(scaling.apply(X, np.float32), 0)


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_names_the_bad_row_even_without_weight(value, cause):
    X, weights = np.ones((9, 2)), np.ones(9)
    X[7, 1], weights[7] = value, 0
    with pytest.raises(ValueError, match=f"X contains {cause}.* row 7"):
        Moments.of(X, "X", weights, None)
