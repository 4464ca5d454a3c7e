"""Large tables in any layout. NumPy's own operations are the twins of these kernels."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastnets as fn
from fastnets.kernels.tables import copy_table, largest_size

LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "reversed": lambda X: np.asfortranarray(X.repeat(2, axis=0)[::-1])[::-2],
}


@pytest.mark.kernel
@given(n=st.integers(1, 9000), d=st.integers(1, 40), layout=st.sampled_from(list(LAYOUTS)))
@example(n=70, d=5000, layout="columns")
def test_copy_matches_numpy(dtype, n, d, layout):
    rng = np.random.default_rng(n)
    X, out = LAYOUTS[layout](rng.normal(size=(n, d))), np.empty((n, d), dtype)
    assert copy_table(X, out, None)
    assert_array_equal(out, X.astype(dtype))
    shift, scale = rng.random((2, d))
    assert copy_table(X, out, None, (shift, scale))
    assert_array_equal(out, ((X - shift) / scale).astype(dtype))
    X[rng.integers(n), rng.integers(d)] = rng.choice([np.nan, np.inf, -np.inf])
    assert not copy_table(X, out, None)


@pytest.mark.kernel
@given(n=st.integers(1, 200_000))
def test_largest_size_matches_numpy(dtype, n):
    values = np.random.default_rng(n).normal(size=n).astype(dtype)
    assert largest_size(values, None) == abs(values).max()
    for place, value in ((0, np.nan), (-1, -np.inf)):
        spoilt = values.copy()
        spoilt[place] = value
        assert np.isnan(largest_size(spoilt, None))


CALLS = {
    "linear": lambda X, y: fn.LinearRegressor().fit(X, y).predict(X),
    "features": lambda X, y: fn.RBFFeatures(5, random_state=0).fit(X).transform(X),
    "neighbors": lambda X, y: fn.NearestNeighbors().fit(X).kneighbors(X[:9])[0],
    "row": lambda X, y: fn.kernel_matrix(X[:1], X),
    "columns": lambda X, y: fn.kernel_matrix(X, X[:11]),
}


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_large_frame_acts_like_its_array(rng, call, frame):
    X, y = rng.normal(size=(25_001, 3)), rng.normal(size=25_001)
    assert_array_equal(call(frame(dict(zip("abc", X.T, strict=True))), y), call(X, y))
    X[20_000, 1] = np.nan
    with pytest.raises(ValueError, match="contains NaN in row 20000"):
        call(frame(dict(zip("abc", X.T, strict=True))), y)


@pytest.mark.parametrize("n", [1, 500])
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_are_checked_however_they_are_read(rng, frame, n):
    a, b = rng.normal(size=(2, 500))
    model = fn.LinearRegressor().fit(frame({"a": a, "b": b}), a + 2 * b)
    assert_allclose(model.predict(frame({"a": a[:n], "b": b[:n] > 0})), (a + 2 * (b > 0))[:n])
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame({"b": b[:n], "a": a[:n]}))
    with pytest.raises(ValueError, match="unseen at fit time"):
        model.predict(frame({"a": a[:n], "b": b[:n], "c": b[:n]}))
    with pytest.warns(UserWarning, match="valid feature names"):
        model.predict(np.ones((n, 2)))


def test_an_unnamed_column_is_not_overlooked(rng):
    X = pd.DataFrame(rng.normal(size=(9, 2)), columns=["a", "b"])
    model = fn.LinearRegressor().fit(X, X["a"])
    X[0] = 1.0
    with pytest.raises(TypeError, match="string names"):
        model.predict(X)
