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


FROM_FILES = {
    "drop_duplicates": lambda frame: frame.drop_duplicates(subset=["key"]),
    "sort by tasks": lambda frame: frame.sort_values("key", shuffle_method="tasks"),
    "broadcast": lambda frame: frame.merge(dd.from_pandas(KEYS, 2), on="key", broadcast=True),
    "small left side": lambda frame: dd.from_pandas(KEYS, 1).merge(frame, on="key"),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    dd.from_pandas(TABLE, npartitions=12).to_parquet(folder)
    return dd.read_parquet(folder)


@pytest.mark.parametrize("how", FROM_FILES)
def test_files_that_dask_joins_by_the_columns_read(files, how):
    frame, queries = FROM_FILES[how](files), np.eye(3)
    X, y, whole = frame[["a", "b", "w"]], frame.clean, frame.compute()
    assert_allclose(fit(fn.LinearRegressor(), X, y).coef_, [3, -2, 0], atol=1e-9)
    expected = fn.kernel_matvec(queries, whole[["a", "b", "w"]], whole.clean)
    assert_allclose(kernel_matvec(queries, X, y).compute(), expected)
    model = fn.LinearRegressor().fit(whole[["a", "b", "w"]], whole.clean)
    for call in (
        lambda: fit(fn.LinearRegressor(), X.values, y.values),
        lambda: fit(fn.LinearRegressor(), X, y.compute()),
        lambda: fn.LinearRegressor().fit(X, y),
        lambda: model.score(X, whole.clean),
    ):
        with pytest.raises(ValueError, match="shuffle"):
            call()


@pytest.mark.parametrize("change", [lambda f: f[f.a > 0], lambda f: f.merge(KEYS, on="key")])
def test_files_in_their_own_order_pair_by_position(files, change):
    frame, other = change(files), dd.from_pandas(change(TABLE), 5)
    X, y = frame[["a", "b"]], frame.clean
    for pair in (X, y), (X, other.clean), (X.values, y.values), (X, y.compute()):
        assert_allclose(fit(fn.LinearRegressor(), *pair).coef_, [3, -2])
    assert_allclose(fn.LinearRegressor().fit(X, y).coef_, [3, -2])


@pytest.mark.parametrize(
    "pair",
    [
        lambda f: (f.map_partitions(lambda part: part[["a", "b"]]), f.clean),
        lambda f: (f[["a", "b"]].repartition(npartitions=3), f.clean),
        lambda f: (f[["a", "b"]].partitions[:2], f.clean.partitions[:2]),
        lambda f: (f[["b"]].assign(a=f.a - f.a.mean())[["a", "b"]], 3 * f.a - 2 * f.b),
        lambda f: ((g := f.map_partitions(lambda part: part.sample(frac=1)))[["a", "b"]], g.clean),
    ],
)
def test_whatever_derives_from_one_frame_is_computed_together(files, pair):
    for frame in shuffled("merge"), files:
        assert_allclose(fit(fn.LinearRegressor(), *pair(frame)).coef_, [3, -2])


def test_columns_that_are_not_selected_are_not_read():
    def read(start, columns=None):
        asked.append(columns)
        return TABLE[start : start + 3000][columns or TABLE.columns]

    asked, frame = [], dd.from_map(read, [0, 3000], meta=TABLE[:0])
    assert_allclose(fit(fn.LinearRegressor(), frame[["a", "b"]], frame.clean).coef_, [3, -2])
    assert {frozenset(columns) for columns in asked} == {frozenset(["a", "b", "clean"])}


@pytest.mark.filterwarnings("ignore:.*feature names")
def test_rows_without_targets_may_come_in_any_order():
    X, model = shuffled("set_index")[["a", "b"]], fn.LinearRegressor()
    model.fit(TABLE[["a", "b"]], TABLE.clean)
    assert_allclose(np.sort(model.predict(X)), np.sort(TABLE.clean), atol=1e-9)
    encoder = fn.ThermometerEncoder()
    assert_allclose(encoder.fit_transform(X).sum(0), encoder.transform(TABLE[["a", "b"]]).sum(0))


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
        lambda f: fn.LinearRegressor(solver="sgd").partial_fit(f[["a"]], TABLE.y),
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
