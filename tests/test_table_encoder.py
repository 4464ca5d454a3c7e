"""Tables as users hold them."""

import datetime as dt
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastnets as fn
from fastnets import TableEncoder
from fastnets.models.tables import survey
from fastnets.models.tables.calendar import date_parts
from fastnets.models.tables.table import Table


def orders(n=200):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "price": rng.lognormal(size=n),
            "count": rng.integers(9, size=n) * 1.0,
            "gift": pd.Series(rng.random(n) < 0.3, dtype=object),
            "shop": pd.Series(rng.choice(["north", "south", "web"], n), dtype=object),
            "sold": pd.to_datetime(rng.integers(1.5e9, 1.7e9, n), unit="s"),
            "paid": pd.to_datetime(rng.integers(1.5e9, 1.7e9, n), unit="s", utc=True),
            "wait": pd.to_timedelta(rng.integers(10**5, size=n), unit="s"),
        }
    )
    return frame.mask(rng.random(frame.shape) < 0.1)


def in_unit(frame, unit):
    return frame.assign(**{name: frame[name].dt.as_unit(unit) for name in ("sold", "paid", "wait")})


def to_polars(frame):
    cells = frame.astype(object).where(frame.notna(), None)
    return pl.DataFrame({name: cells[name].tolist() for name in cells})


FORMS = {
    "object": lambda f: f.astype(object),
    "None for gaps": lambda f: f.astype(object).where(f.notna(), None),
    "string": lambda f: f.astype({"shop": "string"}),
    "category": lambda f: f.astype({"shop": "category", "gift": "category", "sold": "category"}),
    "ordered": lambda f: f.astype(
        {"shop": pd.CategoricalDtype(["web", "x", "south", "north"], True)}
    ),
    "nullable": lambda f: f.astype({"price": "Float64", "count": "Int8", "gift": "boolean"}),
    "seconds": lambda f: in_unit(f, "s"),
    "nanoseconds": lambda f: in_unit(f, "ns"),
    "another zone": lambda f: f.assign(
        paid=f.paid.dt.tz_convert(dt.timezone(dt.timedelta(hours=9)))
    ),
    "reversed": lambda f: f[f.columns[::-1]],
    "another index": lambda f: f.set_axis(["same"] * len(f)),
    "decimals": lambda f: f.assign(count=f["count"].map(Decimal)),
    "polars": to_polars,
    "polars, retyped": lambda f: to_polars(f).cast(
        {
            "shop": pl.Categorical,
            "sold": pl.Datetime("ms"),
            "wait": pl.Duration("ns"),
            "count": pl.UInt8,
        }
    ),
}


@parametrize_with_checks([TableEncoder()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_a_small_table_by_hand():
    frame = pd.DataFrame(
        {
            "size": [1, 2, 3, 5, 1000, None],
            "colour": ["red", "blue", "red", None, "red", "blue"],
            "new": [True, True, False, True, True, False],
            "same": "x",
            "empty": None,
        }
    )
    coded = TableEncoder().set_output(transform="pandas").fit_transform(frame)
    assert set(coded.dtypes) == {np.dtype("float32")}
    assert {name: coded[name].tolist() for name in coded} == {
        "colour_red": [1, 0, 1, 0, 1, 0],
        "colour_blue": [0, 1, 0, 0, 0, 1],
        "colour_missing": [0, 0, 0, 1, 0, 0],
        "new": [1, 1, 0, 1, 1, 0],
        "size": pytest.approx([-2 / 3, -1 / 3, 0, 2 / 3, 8, 0]),
        "size_missing": [0, 0, 0, 0, 0, 1],
    }


@pytest.mark.parametrize("form", FORMS)
def test_typing_and_order_do_not_matter(form):
    frame, encoder = orders(), TableEncoder().fit(orders())
    other, expected = FORMS[form](frame), encoder.transform(frame)
    assert_array_equal(encoder.transform(other), expected)
    assert_array_equal(TableEncoder().fit_transform(other), expected)
    for row in range(12):
        assert_array_equal(encoder.transform(other[row : row + 1]), expected[row : row + 1])


def test_dates_and_numbers_that_were_left_as_text():
    frame = orders()[["price", "sold", "paid"]]
    text = frame.map(lambda cell: "?" if pd.isna(cell) else str(cell))
    encoder = TableEncoder().fit(text)
    assert_array_equal(encoder.transform(text), TableEncoder().fit_transform(frame))
    assert_array_equal(encoder.transform(text), encoder.transform(frame))
    with pytest.raises(ValueError, match=r"'sold'.*'3/4/2020'"):
        encoder.transform(text.assign(sold="3/4/2020"))


def test_codes_stay_levels():
    frame = pd.DataFrame(
        {"zip": ["02139", "10001", "94110"] * 9, "kind": pd.Categorical([3, 1, 2] * 9)}
    )
    encoder = TableEncoder().fit(frame)
    assert (
        " ".join(encoder.get_feature_names_out())
        == "kind_1 kind_2 kind_3 zip_02139 zip_10001 zip_94110"
    )
    assert_array_equal(encoder.transform(frame.astype({"kind": int})), encoder.transform(frame))


@given(st.datetimes(dt.datetime(1, 1, 2), dt.datetime(9999, 1, 1)))
def test_parts_of_a_date(moment):
    seconds = (moment.replace(second=0, microsecond=0) - dt.datetime(1970, 1, 1)).total_seconds()
    day, hour = moment.day - 1, moment.hour + moment.minute / 60
    expected = moment.weekday(), hour, day, 31 * (moment.month - 1) + day
    assert_allclose(date_parts(np.array([seconds]))[:, 0], expected)


@pytest.mark.parametrize("n_rows", [1, 50])
@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("price", lambda f: f.drop(columns="price")),
        ("price", lambda f: f.assign(price="1.5")),
        ("price", lambda f: pd.concat([f, f.price], axis=1)),
        ("shop", lambda f: f.assign(shop=2)),
        ("sold", lambda f: f.assign(sold=1.6e9)),
        ("wait", lambda f: f.assign(wait=f.sold)),
        ("paid", lambda f: f.assign(paid=f.paid.dt.tz_localize(None))),
        ("shop", lambda f: f.assign(shop=[[1]] * len(f))),
    ],
)
def test_a_missing_or_retyped_column_is_named(column, change, n_rows):
    with pytest.raises((ValueError, TypeError), match=f"'{column}'"):
        TableEncoder().fit(orders()).transform(change(orders().dropna()[:n_rows]))


@pytest.mark.parametrize("n_rows", [1, 50])
def test_unseen_levels_extra_columns_and_gaps_of_any_type(n_rows):
    encoder, frame = TableEncoder().set_output(transform="pandas").fit(orders()), orders()[:n_rows]
    coded = encoder.transform(frame.assign(shop="mall", note="ignored", sold=np.nan, price=None))
    assert not coded.filter(regex="shop|price$|sold$|sold_[whd]").to_numpy().any()
    assert coded[["sold_missing", "price_missing"]].to_numpy().all()


def test_wild_cells_leave_the_others_alone(rng):
    clean = rng.normal(size=(1000, 1))
    wild = np.vstack([clean, [[1e308], [-1e308], [np.inf], [-np.inf]]])
    coded = TableEncoder().fit_transform(wild)
    assert_allclose(coded[:1000], TableEncoder().fit_transform(clean), rtol=0.01, atol=0.01)
    assert coded[1000:, 0].tolist() == [8, -8, 8, -8]


def test_an_identifier_gives_nothing():
    frame, y = orders(), np.arange(200.0)
    coded = TableEncoder().fit_transform(frame.assign(id=[f"r{i}" for i in range(200)]), y)
    assert_array_equal(coded, TableEncoder().fit_transform(frame, y))


@pytest.mark.parametrize("surveyed", [2**18, 12_000])
@pytest.mark.parametrize("name", [str, int], ids=["text", "numbers"])
def test_thousands_of_levels_give_their_means_without_a_leak(name, surveyed, rng, monkeypatch):
    monkeypatch.setattr(survey, "_ALWAYS_SURVEYED", surveyed)
    levels, effects = rng.integers(2000, size=25_000), rng.normal(size=2000)
    frame = pd.DataFrame({"user": [*map(name, levels)]}).astype(
        {"user": "category"} if name is str else {}
    )
    y, encoder = effects[levels] + rng.normal(size=len(levels)), TableEncoder()
    coded = encoder.fit_transform(frame[:20_000], y[:20_000])
    model = fn.LinearRegressor(alpha=1).fit(coded, y[:20_000])
    score = model.score(encoder.transform(frame[20_000:]), y[20_000:])
    assert coded.shape[1] < 110
    n_each = min(surveyed, 20_000) / 2000
    assert score > 0.8 * 0.5 * n_each / (n_each + 1)  # Of what the best means would explain.
    assert model.score(coded, y[:20_000]) < score + 0.03


@pytest.mark.parametrize(
    "model", [fn.LinearRegressor(), fn.KNeighborsRegressor(), fn.RegularizationNetwork()]
)
def test_it_serves_other_models(model):
    frame = orders(400)[["shop", "count", "gift"]]
    y = 3 * (frame.shop == "web") + frame["count"].fillna(4) / 4
    pipeline = make_pipeline(TableEncoder(), model).fit(frame[:300], y[:300])
    assert pipeline.score(frame[300:], y[300:]) > 0.85


def named(encoder, **columns):
    """The outputs that are not zero, for the first row."""
    values = encoder.transform(pd.DataFrame(columns))[0]
    return " ".join(encoder.get_feature_names_out()[values != 0])


def test_identifiers_that_mix_numbers_and_text_give_nothing():
    frame, ids = orders(), [i if i % 2 else f"A{i}" for i in range(200)]
    assert_array_equal(
        TableEncoder().fit_transform(frame.assign(id=ids)), TableEncoder().fit_transform(frame)
    )


@pytest.mark.parametrize("n_rows", [1, 50])
@pytest.mark.parametrize("levels", [[1, 2, "3+"], ["1", "2", "3+"], [1, "1", 2.0, "3+"]])
def test_numbers_among_text_are_levels(levels, n_rows):
    encoder = TableEncoder().fit(pd.DataFrame({"kids": levels * 50}))
    found = [named(encoder, kids=[cell] * n_rows) for cell in (1, 1.0, "1", 2, "3+", 4)]
    assert found == ["kids_1", "kids_1", "kids_1", "kids_2", "kids_3+", ""]


def test_different_placeholders_stay_apart(rng, tmp_path):
    cells = [f"{each:.1f}" for each in rng.uniform(1, 9, 100)] + ["<0.5", ">10.0"] * 200
    fn.save(TableEncoder().fit(pd.DataFrame({"v": cells})), tmp_path / "encoder.npz")
    encoder = fn.load(tmp_path / "encoder.npz")
    for n_rows in 1, 50:
        found = [named(encoder, v=[cell] * n_rows) for cell in ("<0.5", ">10.0", None, "8.5")]
        assert found == ["v_missing v_text_<0.5", "v_missing v_text_>10.0", "v_missing", "v"]


@pytest.mark.parametrize("gap", [0, -1])
def test_long_integers_stay_different_levels(gap, tmp_path):
    ids = pd.Categorical.from_codes([0, 1, 2, gap] * 9, 2**60 + np.arange(3))
    frame = pd.DataFrame({"id": ids, "x": 0.5})
    fn.save(TableEncoder().fit(frame), tmp_path / "encoder.npz")
    encoder = fn.load(tmp_path / "encoder.npz")
    assert_array_equal(encoder.transform(frame)[:3, :3], np.eye(3))
    assert named(encoder, id=[2**60 + 1], x=0.5) == f"id_{2**60 + 1}"


def test_kinds_come_from_all_rows(monkeypatch, rng):
    monkeypatch.setattr(survey, "_ALWAYS_SURVEYED", 100)
    frame = pd.DataFrame({"number": rng.random(3000).astype(object), "sparse": np.nan})
    frame["day"] = pd.date_range("2020-01-01", periods=3000).strftime("%Y-%m-%d")
    frame["word"] = pd.Series(["a", "b"] * 1500, dtype=object)
    frame.loc[0, "number"], frame.loc[1, "day"], frame.loc[2, "word"] = "?", "never", 7
    frame.loc[3:4, "sparse"] = [1.0, 2.0]
    coded = TableEncoder().set_output(transform="pandas").fit_transform(frame)
    flags = coded.number_missing, coded.day_missing, coded.word_7, 1 - coded.sparse_missing
    assert [np.flatnonzero(each).tolist() for each in flags] == [[0], [1], [2], [3, 4]]


def test_blocks_of_a_wide_table_stay_small():
    encoding = TableEncoder().fit(np.eye(2, 1000))._fitted
    _, values = next(encoding.blocks(Table(np.broadcast_to(0.0, (100_000, 1000)))))
    assert values.nbytes <= 2**26


def test_a_bool_is_no_index():
    feature = TableEncoder().fit(np.eye(2))._fitted.features[0]
    with pytest.raises(ValueError, match="a feature"):
        replace(feature, source=False).check()


def test_lists_of_mixed_rows():
    rows = [[1.5, "a", None], [2.5, "b", dt.date(2020, 1, 1)], [4, "a", dt.date(2021, 2, 3)]]
    assert_array_equal(
        TableEncoder().fit_transform(rows), TableEncoder().fit_transform(pd.DataFrame(rows))
    )
