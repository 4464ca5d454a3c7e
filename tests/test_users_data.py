"""Data as users hold it gives the right answer, or an error that names the column."""

import datetime
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from stored_models import QUERIES, RECIPES, X, Y

import fastnets as fn
import fastnets.dask
from fastnets.models.data.scaling import Moments, spans_more_than_rounding

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

REGRESSORS = {
    "linear": fn.LinearRegressor(),
    "delta rule": fn.LinearRegressor(solver="sgd", random_state=0),
    "mlp": fn.MLPRegressor(random_state=0),
    "knn": fn.KNeighborsRegressor(),
    "local": fn.LocallyWeightedRegressor(),
    "regularization": fn.RegularizationNetwork(),
    "rbf": fn.RBFNetworkRegressor(40, random_state=0),
}
every_regressor = pytest.mark.parametrize("name", REGRESSORS)
every_frame = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
NAMES = ["size", "age", "weight"]


@every_regressor
@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_narrow_features_do_not_blur_large_targets(name, dtype, rng):
    flags = (rng.random((400, 3)) < 0.5).astype(dtype)
    y = 1.7e9 + flags @ np.array([5.0, 10, 20])
    assert_allclose(clone(REGRESSORS[name]).fit(flags, y).predict(flags), y, rtol=0, atol=1)


@pytest.mark.parametrize("name", ["linear", "knn"])
@pytest.mark.parametrize(
    ("x", "y", "result"), [("u1", "f8", "f8"), ("u1", "f4", "f4"), ("f4", "f8", "f4")]
)
def test_the_dtype_of_a_regression(name, x, y, result):
    rows = abs(10 * X).astype(x)
    assert clone(REGRESSORS[name]).fit(rows, Y.astype(y)).predict(rows).dtype == result


@every_regressor
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_sum_of_shares_is_constant(name, dtype, rng):
    x, total = rng.random(300), rng.dirichlet(np.ones(6), 300).astype("f4").sum(axis=1)
    rows = np.c_[x, total].astype(dtype)
    model = clone(REGRESSORS[name]).fit(rows, 3 * x + rng.normal(0, 0.01, 300))
    assert model.score(rows + dtype([0, 1e-3]), 3 * x) > 0.995


@pytest.mark.parametrize("n_shares", [3, 6, 50])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("unit", [1, 100])
def test_sums_of_shares_are_constant_however_they_were_added(n_shares, dtype, unit, rng):
    shares = rng.dirichlet(np.ones(n_shares), 20_000).astype(dtype)
    sums = shares.sum(1) * unit, shares.cumsum(1)[:, -1] * unit, (shares * unit).cumsum(1)[:, -1]
    table = np.column_stack(sums).astype(float)
    parts = [Moments.of(part, "X", None, 1) for part in np.split(table, [1, 3, 500])]
    assert not Moments.merge(parts).varies.any()
    assert not spans_more_than_rounding(table, table.min(0), table.max(0)).any()


@every_regressor
@pytest.mark.parametrize(
    ("origin", "step", "n_values"), [(5.3e6, 0.5, 16), (5.3e6, 0.5, 2), (47.5, 2.0**-18, 19)]
)
def test_a_signal_in_the_last_digits_of_float32_is_kept(name, origin, step, n_values, rng):
    steps = rng.integers(n_values, size=(300, 1)) * 1.0
    column = origin + step * steps
    for rows, y in (column, steps[:, 0]), (steps, column[:, 0]):
        assert clone(REGRESSORS[name]).fit(rows, y).score(rows, y) > 0.95


@pytest.mark.parametrize("name", ["linear", "mlp"])
def test_a_target_is_never_taken_for_rounding(name, rng):
    steps = rng.integers(-1, 2, (300, 1)) * 1.0
    y = 1 + 2.0**-23 * steps[:, 0]
    assert clone(REGRESSORS[name]).fit(steps, y).score(steps, y) > 0.95


def test_a_rare_departure_from_a_round_number_is_no_rounding():
    column = np.ones((10_000, 1), np.float32)
    column[0] = 1.00001
    assert Moments.of(column, "X", None, 1).varies.all()


DAYS = pd.Series(pd.date_range("2020", periods=6))
ODD_COLUMNS = {
    "text categories": pd.Series(list("uvuvuv"), dtype="category"),
    "date categories": DAYS.astype("category"),
    "periods": DAYS.dt.to_period("D"),
    "intervals": pd.cut(pd.Series(range(6)), 2),
    "arrow times": pd.Series([datetime.time(1)] * 6, dtype=pd.ArrowDtype(pa.time64("us"))),
    "arrow text": pd.Series(list("uvuvuv"), dtype=pd.ArrowDtype(pa.string())),
    "complex": pd.Series(np.arange(6) + 1j),
    "numpy dates as objects": pd.Series(list(DAYS.to_numpy()), dtype=object),
}


@pytest.mark.parametrize("kind", ODD_COLUMNS)
def test_odd_columns_are_named_with_and_without_dask(kind):
    frame, y = pd.DataFrame({"a": np.arange(6.0), "odd": ODD_COLUMNS[kind]}), np.arange(6.0)
    for call in (
        lambda: fn.LinearRegressor().fit(frame, y),
        lambda: fn.kernel_matrix(frame),
        lambda: fn.LinearRegressor().fit(dd.from_pandas(frame, 2), y),
        lambda: fastnets.dask.fit(fn.LinearRegressor(), dd.from_pandas(frame, 2), y),
    ):
        with pytest.raises(ValueError, match="Column 'odd' of X"):
            call()


@pytest.mark.parametrize(
    "frame",
    [
        pl.DataFrame({"a": [0.5, 1.5], "odd": [{"u": 1, "v": 2}] * 2}),
        pa.table({"a": [0.5, 1.5], "odd": [datetime.date(2020, 1, 1)] * 2}),
        pa.table({"a": [0.5, 1.5], "odd": [1.0, None]}),
    ],
)
def test_structs_and_arrow_columns_are_named(frame):
    for fit in fn.LinearRegressor.fit, fastnets.dask.fit:
        with pytest.raises(ValueError, match=r"olumn 'odd'"):
            fit(fn.LinearRegressor(), frame, [0.0, 1.0])


def test_what_numpy_would_misread_is_refused():
    numbers, dates = np.arange(6.0), np.array(list(DAYS.to_numpy()), object)
    for rows, y, message in (
        (dates[:, None], numbers, "X holds dates"),
        ([[1.0, date] for date in dates], numbers, "X holds dates"),
        (numbers[:, None], dates, "y holds dates"),
        (list(np.ma.masked_equal(numbers[:, None], 3)), numbers, "X has masked"),
        (numbers[:, None], pd.Series([True, None] * 3, dtype="boolean"), "y contains NaN in row 1"),
    ):
        with pytest.raises(ValueError, match=message):
            fn.LinearRegressor().fit(rows, y)


def test_a_thermometer_does_not_code_rounding(rng):
    totals = rng.dirichlet(np.ones(6), 50).astype("f4").sum(axis=1, keepdims=True)
    assert np.ptp(totals) > 0
    assert not fn.ThermometerEncoder().fit_transform(totals).any()


def test_close_whole_numbers_are_no_rounding():
    rows = np.float32(1e7) + np.arange(6, dtype=np.float32)[:, None]
    assert_allclose(fn.LinearRegressor().fit(rows.astype(float), np.arange(6)).coef_, [1])


@every_frame
@pytest.mark.parametrize("n_rows", [5, 200])
@pytest.mark.parametrize(
    "value", [datetime.datetime(2020, 1, 1), datetime.timedelta(1), datetime.date(2020, 1, 1), "a"]
)
def test_columns_that_are_no_numbers_are_named(frame, n_rows, value):
    numbers = np.arange(n_rows, dtype=float)
    good, bad = (
        frame({"a": numbers, "odd": numbers}),
        frame({"a": numbers, "odd": [value] * n_rows}),
    )
    for call in (
        lambda: fn.LinearRegressor().fit(bad, numbers),
        lambda: fn.LinearRegressor().fit(good, bad),
        lambda: fn.LinearRegressor().fit(good, numbers).predict(bad),
        lambda: fn.kernel_matrix(bad),
        lambda: fn.RBFInterpolator(bad, numbers),
    ):
        with pytest.raises(ValueError, match="Column 'odd'"):
            call()


@every_frame
@pytest.mark.parametrize(
    "name", [name for name in RECIPES if not name.startswith(("interp", "tab"))]
)
def test_a_gap_is_named_by_every_method(name, frame):
    holed = X.copy()
    holed[7, 1] = np.nan
    good, bad = (frame(dict(zip(NAMES, rows.T, strict=True))) for rows in (X, holed))
    model, y = clone(RECIPES[name]()), np.sign(Y)
    with pytest.raises(ValueError, match="NaN in row 7, column 'age'"):
        model.fit(bad, y)
    model.fit(good, y)
    methods = "predict predict_proba predict_interval decision_function gradient transform"
    for method in (methods + " kneighbors kneighbors_graph radius_neighbors").split():
        if hasattr(model, method):
            with pytest.raises(ValueError, match="NaN in row 7, column 'age'"):
                getattr(model, method)(bad)


def test_gaps_are_named_in_other_tables():
    good = pd.DataFrame(X, columns=NAMES)
    bad = good.assign(age=good.age.where(good.index != 7))
    for call in (
        lambda: fn.kernel_matrix(good, bad),
        lambda: fn.RBFInterpolator(bad, Y),
        lambda: fn.LinearRegressor().fit(good, bad),
        lambda: fn.LinearRegressor().fit(bad.astype("Float64"), Y),
        lambda: fn.MLPRegressor().fit(good, Y, X_val=bad, y_val=Y),
        lambda: fastnets.dask.fit(fn.LinearRegressor(), bad, Y),
        lambda: fastnets.dask.predict(fn.LinearRegressor().fit(good, Y), bad).compute(),
    ):
        with pytest.raises(ValueError, match="NaN in row 7, column 'age'"):
            call()


@pytest.mark.parametrize("name", [name for name in RECIPES if name != "table_encoder"])
def test_fitted_attributes_cannot_be_edited_in_vain(name):
    model = pickle.loads(pickle.dumps(RECIPES[name]()))
    shown = [each for each in dir(model) if each[0] != "_" and each not in vars(model)]
    values = {each: getattr(model, each, None) for each in shown}
    arrays = {each: v for each, v in values.items() if isinstance(v, np.ndarray | list) and len(v)}
    assert arrays
    for attribute, value in arrays.items():
        with pytest.raises(AttributeError):
            setattr(model, attribute, value)
        for part in value if isinstance(value, list) else [value]:
            assert not (isinstance(part, np.ndarray) and part.flags.writeable)


@pytest.mark.parametrize("model", [fn.LinearRegressor(), fn.KNeighborsClassifier()])
def test_score_does_not_see_through_a_mask(model):
    y = np.sign(Y)
    with pytest.raises(ValueError, match="masked"):
        model.fit(X, y).score(X, np.ma.masked_less(y, 0))


def test_a_float_index_is_not_taken_for_row_numbers(rng):
    rows = rng.normal(size=(300, 3))
    table = pd.DataFrame(rows, index=rng.normal(size=300))
    expected = fn.LinearRegressor().fit(rows, rows[:, 0]).predict(QUERIES)
    assert_array_equal(fn.LinearRegressor().fit(table, table[0]).predict(QUERIES), expected)


@pytest.mark.parametrize("library", [pd, pl])
def test_dates_are_refused_in_score_and_on_their_way_to_dask(library):
    frame = library.DataFrame({"a": [0.5, 1.5], "when": [datetime.datetime(2020, 1, 1)] * 2})
    model = fn.LinearRegressor().fit(np.eye(2), np.eye(2))
    for call in (
        lambda: fastnets.dask.fit(fn.LinearRegressor(), frame, [0.0, 1.0]),
        lambda: fastnets.dask.predict(model, frame),
        lambda: fastnets.dask.kneighbors(np.eye(2), frame, 1),
        lambda: model.score(np.eye(2), frame),
    ):
        with pytest.raises(ValueError, match=r"Column 'when' of \w holds dates"):
            call()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("neighbors", [None, 20])
def test_an_interpolant_has_no_slope_along_rounding(rng, neighbors, dtype):
    sites, queries = rng.normal(size=(60, 3)).astype(dtype), rng.normal(size=(5, 3))
    sites[:, 2], queries[:, 2], values = 0.3, 0.301, np.sin(sites[:, 0])
    expected = fn.RBFInterpolator(sites, values, neighbors)(queries)
    sites[::2, 2] = np.nextafter(sites[0, 2], dtype(1))
    assert_allclose(fn.RBFInterpolator(sites, values, neighbors)(queries), expected, atol=1e-6)
