"""Dask's default shuffles order rows differently each time, and must not part them from y."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_allclose

import fastnets as fn
from fastnets.dask import fit, kernel_matvec

_rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"key": _rng.integers(200, size=6000), "a": _rng.normal(size=6000)})
TABLE = TABLE.assign(b=_rng.normal(size=6000), w=_rng.integers(2, size=6000) * 1.0)
TABLE = TABLE.assign(clean=3 * TABLE.a - 2 * TABLE.b)
TABLE = TABLE.assign(y=TABLE.clean + 100 * (1 - TABLE.w))
KEYS = pd.DataFrame({"key": range(200), "extra": 1.0})
SHUFFLES = {
    "set_index": lambda frame: frame.set_index("key"),
    "sort_values": lambda frame: frame.sort_values("key"),
    "merge": lambda frame: frame.merge(dd.from_pandas(KEYS, 8), on="key", broadcast=False),
    "filter": lambda frame: (shuffled := frame.shuffle("key"))[shuffled.a > -1],
}


def shuffled(how):
    return SHUFFLES[how](dd.from_pandas(TABLE, npartitions=8))


@pytest.mark.parametrize("how", SHUFFLES)
def test_targets_and_weights_stay_with_their_rows(how):
    frame = shuffled(how)
    model = fit(fn.LinearRegressor(), frame[["a", "b"]], frame.y, frame.w)
    assert_allclose(model.coef_, [3, -2])


def test_on_a_cluster_and_from_files(tmp_path):
    dd.from_pandas(TABLE, npartitions=8).to_parquet(tmp_path)
    with Client(processes=False, n_workers=2, dashboard_address=None):
        frame = dd.read_parquet(tmp_path).set_index("key")
        assert_allclose(fit(fn.LinearRegressor(), frame[["a", "b"]], frame.clean).coef_, [3, -2])


@pytest.mark.parametrize("is_given", [False, True])
def test_validation_rows_keep_their_targets(is_given):
    frame = shuffled("set_index")
    X, y = frame[["a", "b"]], frame.clean
    model = fn.LinearRegressor(solver="sgd", early_stopping=True, max_iter=2, tol=None)
    fit(model, X, y, **({"X_val": X, "y_val": y} if is_given else {}))
    assert model.validation_curve_[-1] < 1e-6


def test_kernel_weights_stay_with_their_centres():
    frame, queries = shuffled("merge"), np.eye(2)
    expected = fn.kernel_matvec(queries, TABLE[["a", "b"]], TABLE.y)
    assert_allclose(kernel_matvec(queries, frame[["a", "b"]], frame.y).compute(), expected)


def test_rows_that_cannot_be_paired_are_refused():
    frame = shuffled("set_index")
    X, other = frame[["a", "b"]], dd.from_pandas(TABLE[::-1], 8, sort=False).set_index("key")
    for pair in (
        (X.to_dask_array(True), frame.clean.to_dask_array(True)),
        (X, frame.clean.compute()),
        (X, other.clean),
    ):
        with pytest.raises(ValueError, match=r"X and y cannot be paired.*persist"):
            fit(fn.LinearRegressor(), *pair)
    frame = frame.persist()
    model = fit(fn.LinearRegressor(), frame[["a", "b"]].values, frame.clean.compute())
    assert_allclose(model.coef_, [3, -2])


@pytest.mark.parametrize(
    "call",
    [
        lambda f: fn.KNeighborsRegressor().fit(f[["a", "b"]], f.y),
        lambda f: fn.LinearRegressor().fit(f[["a", "b"]].compute(), f.y),
        lambda f: fn.LinearRegressor().fit(TABLE[["a"]], TABLE.y).score(f[["a"]], f.y),
        lambda f: fn.RBFInterpolator(f[["a", "b"]].values, f.y.values, neighbors=9),
        lambda f: fn.lowess(f.a, f.y),
        lambda f: fit(
            fn.LinearRegressor(solver="sgd"), f[["a"]], f.y, X_val=f[["a"]].compute(), y_val=f.y
        ),
    ],
)
def test_what_would_be_computed_apart_is_refused(call):
    with pytest.raises(ValueError, match="comes from a Dask shuffle"):
        call(shuffled("set_index"))


def test_a_models_own_fit_takes_a_persisted_frame():
    frame = shuffled("set_index").persist()
    assert_allclose(fn.LinearRegressor().fit(frame[["a", "b"]], frame.clean).coef_, [3, -2])


def test_an_autoencoder_validates_on_shuffled_rows():
    X = shuffled("set_index")[["a", "b"]]
    assert len(fit(fn.Autoencoder(max_iter=2, tol=None), X, X_val=X).validation_curve_) == 2
