"""The committees, on data whose truth is known."""

import _thread
import signal
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.datasets import load_iris
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastnets as fn
from fastnets import TabularClassifier, TabularRegressor
from fastnets.models.tables import survey
from fastnets.models.tables.workshop import Job, Workshop


def houses(n, seed=0):
    """A frame, and a signal with a step, a category, a gap and a weekend in it."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "size": rng.uniform(0, 1, n),
            "town": rng.choice(["a", "b", "c"], n),
            "age": np.where(rng.random(n) < 0.2, np.nan, rng.normal(size=n)),
            "sold": pd.to_datetime(rng.integers(18_000, 20_000, n), unit="D"),
            "noise": rng.normal(size=n),
            "id": [f"{seed}-{i}" for i in range(n)],
        }
    )
    signal = 3.0 * (frame["size"] > 0.5) + frame.town.map({"a": 0, "b": 1, "c": -1})
    return frame, (signal + frame.age.isna() + (frame.sold.dt.day_of_week > 4)).to_numpy(float)


def noisy(signal, deviation, seed=0):
    return signal + deviation * np.random.default_rng([seed, 1]).normal(size=signal.shape)


def rmse(found, expected):
    return np.sqrt(np.mean((found - expected) ** 2))


X, SIGNAL = houses(2000)
QUERIES, TRUTH = houses(4000, 1)
Y = noisy(SIGNAL, 0.1 + X["size"].to_numpy())


@pytest.fixture(scope="module")
def model():
    return TabularRegressor(random_state=0).fit(X, Y)


@parametrize_with_checks(
    [TabularRegressor(n_members=1), TabularClassifier(n_members=1)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "stochastic fit"
    },
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_it_finds_steps_levels_gaps_and_weekends(model):
    assert rmse(model.predict(QUERIES), TRUTH) < 0.25


def test_importances_follow_the_frame(model):
    shares = dict(zip(X, model.feature_importances_, strict=True))
    assert sum(shares.values()) == pytest.approx(1)
    assert shares["size"] > shares["town"] > shares["age"] > 0.02 > shares["noise"]
    assert shares["id"] == 0


def test_intervals_follow_the_noise(model):
    fresh = noisy(TRUTH, 0.1 + QUERIES["size"].to_numpy(), 1)
    low, high = model.predict_interval(QUERIES, 0.9)
    fifths = np.array_split(QUERIES["size"].argsort().to_numpy(), 5)
    is_within = (low <= fresh) & (fresh <= high)
    assert is_within.mean() < 0.94
    assert min(is_within[rows].mean() for rows in fifths) > 0.82
    assert (high - low)[fifths[-1]].mean() > 2.5 * (high - low)[fifths[0]].mean()
    assert (
        model.predict_interval(QUERIES, 0.99999)[1] > model.predict_interval(QUERIES, 0.999)[1]
    ).all()


def test_one_row_gives_the_same_bits(model):
    rows = [model.predict(QUERIES[k : k + 1])[0] for k in range(20)]
    assert_array_equal(rows, model.predict(QUERIES)[:20])


def test_threads_types_and_column_order_do_not_matter(model):
    other = X[X.columns[::-1]].astype({"town": "category", "age": "Float64", "sold": "M8[ms]"})
    twin = TabularRegressor(random_state=0, n_jobs=1).fit(other, Y)
    assert_array_equal(twin.predict(QUERIES), model.predict(QUERIES))
    assert_array_equal(twin.feature_importances_[::-1], model.feature_importances_)


def test_a_file_keeps_everything(model, tmp_path):
    fn.save(model, tmp_path / "model.npz")
    twin = fn.load(tmp_path / "model.npz")
    assert_array_equal(twin.predict_interval(QUERIES), model.predict_interval(QUERIES))
    assert_array_equal(twin.predict(QUERIES), model.predict(QUERIES))


def test_probabilities_are_calibrated():
    labels = np.where(np.random.default_rng(2).random(len(X)) < expit(SIGNAL - 2), "yes", "no")
    chances = TabularClassifier(random_state=0).fit(X, labels).predict_proba(QUERIES)[:, 1]
    for rows in np.array_split(chances.argsort(), 5):
        assert chances[rows].mean() == pytest.approx(expit(TRUTH - 2)[rows].mean(), abs=0.05)


def test_rare_classes_and_class_weights():
    labels = np.where(SIGNAL >= 6, "rare", "common")
    labels[0] = "once"
    plain = TabularClassifier(n_members=3, random_state=0).fit(X, labels)
    assert plain.classes_.tolist() == ["common", "once", "rare"]
    assert (plain.predict(QUERIES[TRUTH >= 6]) == "rare").mean() > 0.8
    blind = TabularClassifier(n_members=3, class_weight="balanced", random_state=0)
    assert blind.fit(X[["id"]], SIGNAL > 4).predict_proba(X[["id"]]) == pytest.approx(0.5, abs=0.03)


def test_weights_count_and_rows_without_any_are_ignored():
    frame, y = pd.concat([X, X]), np.r_[SIGNAL, SIGNAL + 4]
    weighted = TabularRegressor(n_members=2, random_state=0).fit(
        frame, y, np.repeat([3, 1], len(X))
    )
    assert np.mean(weighted.predict(QUERIES) - TRUTH) == pytest.approx(1, abs=0.1)
    brief = TabularRegressor(n_members=1, random_state=0)
    expected = brief.fit(X, SIGNAL).predict(QUERIES)
    brief.fit(frame, np.r_[SIGNAL, SIGNAL * 1e300], np.repeat([1, 0], len(X)))
    assert_array_equal(brief.predict(QUERIES), expected)


def test_many_targets_in_any_units():
    def spread(signal):
        return np.column_stack([1e9 + signal, -1e-9 * signal, np.full(len(signal), 7)])

    model = TabularRegressor(n_members=2, random_state=0).fit(X, spread(SIGNAL))
    errors = np.sqrt(np.mean((model.predict(QUERIES) - spread(TRUTH)) ** 2, axis=0))
    assert (errors <= [0.25, 0.25e-9, 0]).all()
    assert np.shape(model.predict_interval(QUERIES)) == (2, len(QUERIES), 3)


def test_a_skewed_target_gets_its_mean():
    model = TabularRegressor(random_state=0).fit(X, np.exp(noisy(SIGNAL, 0.7)))
    ratios = model.predict(QUERIES) / np.exp(TRUTH + 0.7**2 / 2)
    assert np.average(ratios, weights=np.exp(TRUTH)) == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize("offset", [1e4, 1.7e9])
def test_a_skewed_target_far_from_zero(offset):
    model = TabularRegressor(n_members=1, random_state=0).fit(X, np.exp(SIGNAL / 2) + offset)
    assert model.score(QUERIES, np.exp(TRUTH / 2) + offset) > 0.95


@pytest.mark.parametrize("deviation", [0, 1])
def test_rare_large_targets_count_in_the_mean(deviation, rng):
    rows, y = rng.normal(size=(20_000, 3)), noisy(-100.0 * (np.arange(20_000) < 40), deviation)
    model = TabularRegressor(n_members=3, random_state=0).fit(rows, y)
    assert model.predict(rows).mean() == pytest.approx(y.mean(), rel=0.15)


def test_classes_of_one_row_are_learned(rng):
    labels = np.repeat(range(12), [300, 300] + [1] * 5 + [3] * 5)
    rows = 8 * np.eye(12)[labels] + rng.normal(size=(620, 12))
    found = TabularClassifier(random_state=0).fit(rows, labels).predict(rows)
    assert_array_equal(found[600:], labels[600:])


def test_no_probability_is_zero():
    model = TabularClassifier(n_members=1, random_state=0).fit(X, SIGNAL > 2)
    certain = replace(model._fitted.members[0], weight=1e6)
    model._fitted = replace(model._fitted, members=(certain,))
    assert 0 < model.predict_proba(X).min() < 1e-300


def test_importances_of_a_wide_table(rng):
    rows = rng.normal(size=(2000, 70))
    y = rows[:, [0, 40, 69]] @ np.sqrt([0.5, 0.3, 0.2])
    shares = TabularRegressor(n_members=2, random_state=0).fit(rows, y).feature_importances_
    assert_allclose(shares[[0, 40, 69]], [0.5, 0.3, 0.2], atol=0.07)


def test_the_sample_for_a_time_limit_meets_every_kind(rng):
    rows = rng.random((100_000, 1)).astype(object)
    y, rows[0] = rows[:, 0].astype(float), "?"
    model = TabularRegressor(time_limit=1e-9, random_state=0).fit(rows, y)
    assert model.predict(rows[:1]) == model.predict([[None]])


def test_ctrl_c_while_jobs_are_handed_out_cancels_them(monkeypatch):
    submit, futures = ThreadPoolExecutor.submit, []

    def interrupted(*arguments):
        if len(futures) == 3:
            raise KeyboardInterrupt
        futures.append(submit(*arguments))

    def train(pace, seconds):
        for _ in range(200):
            time.sleep(0.01)
            pace(0)

    monkeypatch.setattr(ThreadPoolExecutor, "submit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        Workshop(1, np.inf, False).run([Job(train, 1)] * 5)
    assert all(each.cancelled() or each.exception() for each in futures)


def test_heavy_tails_do_not_drown_the_signal():
    y = SIGNAL + np.random.default_rng(2).standard_t(1.2, len(X))
    assert TabularRegressor(random_state=0).fit(X, y).score(QUERIES, TRUTH) > 0.85


def test_wild_targets_and_cells_spoil_nothing_else():
    y, frame = Y.copy(), X.copy()
    y[:3], frame.loc[5:9, "size"] = [1e9, -1e7, 1e5], [1e30, -1e30, np.inf, -np.inf, 999]
    assert rmse(TabularRegressor(random_state=0).fit(frame, y).predict(QUERIES), TRUTH) < 0.35


def test_copies_of_rows_do_not_pass_for_skill():
    frame, y = pd.concat([X[:500]] * 4), np.tile(noisy(SIGNAL[:500], 1), 4)
    low, high = TabularRegressor(random_state=0).fit(frame, y).predict_interval(QUERIES, 0.9)
    fresh = noisy(TRUTH, 1, 1)
    assert np.mean((low <= fresh) & (fresh <= high)) > 0.85


@pytest.mark.parametrize("n", [1, 2, 5, 12])
def test_tiny_tables(n):
    model = TabularRegressor(random_state=0).fit(X[:n], Y[:n])
    assert (
        Y[:n].min() <= model.predict(QUERIES).min() <= model.predict(QUERIES).max() <= Y[:n].max()
    )
    assert np.isfinite(model.predict_interval(QUERIES)).all()
    chances = TabularClassifier(random_state=0).fit(X[:n], np.arange(n) % 3).predict_proba(QUERIES)
    assert_allclose(chances.sum(axis=1), 1)


def test_thirty_rows_are_enough_for_iris():
    flowers, kinds = load_iris(return_X_y=True)
    assert (
        TabularClassifier(random_state=0).fit(flowers[::5], kinds[::5]).score(flowers, kinds) > 0.9
    )


def test_given_validation_rows_set_the_intervals():
    fresh = noisy(TRUTH, 3, 1)
    model = TabularRegressor(n_members=4, random_state=0)
    low, high = model.fit(X, Y, X_val=QUERIES[X.columns[::-1]], y_val=fresh).predict_interval(
        X, 0.68
    )
    assert np.median(high - low) == pytest.approx(6, rel=0.1)
    assert model.n_members_ == 4
    with pytest.raises(ValueError, match=r"X_val lacks.*'town'"):
        model.fit(X, Y, X_val=QUERIES.drop(columns="town"), y_val=fresh)


def test_rows_beyond_the_survey_are_trained_on(monkeypatch):
    monkeypatch.setattr(survey, "_ALWAYS_SURVEYED", 200)
    models = (TabularRegressor(n_members=2, random_state=0).fit(X[:n], Y[:n]) for n in (200, 2000))
    few, many = (rmse(model.predict(QUERIES), TRUTH) for model in models)
    assert many < 0.8 * few


def test_a_spent_time_limit_still_gives_a_model(capsys):
    model = TabularRegressor(n_members=500, time_limit=1e-9, verbose=True, random_state=0).fit(X, Y)
    assert model.n_members_ < 10
    assert model.score(QUERIES, TRUTH) > 0.3
    assert "100%" in capsys.readouterr().err


def test_a_short_limit_on_a_wide_table_goes_to_few_members(rng):
    rows = rng.normal(size=(400, 300))
    assert TabularRegressor(time_limit=0.2, n_jobs=1).fit(rows, rows[:, 0]).n_members_ == 1


def test_a_time_limit_samples_a_long_table():
    frame, signal = houses(30_000)
    frame = frame.assign(town=[*frame.town[:-300], *map(str, range(300))], id=0)
    model = TabularRegressor(time_limit=1e-9, random_state=0).fit(frame, signal, signal + 2)
    assert 60 < len(model._fitted.encoding.schema.columns[1].levels) < 150
    assert model.score(QUERIES.assign(id=0), TRUTH) > 0.3


def test_ctrl_c_stops_the_threads(model, request):
    # A background job starts with Ctrl-C ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    fresh, n_threads = TabularRegressor(n_members=2000), threading.active_count()
    timer = threading.Timer(0.5, _thread.interrupt_main)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        fresh.fit(X, Y)
    timer.join()
    assert threading.active_count() == n_threads
    assert not hasattr(fresh, "n_features_in_")


@pytest.mark.parametrize("bad", [{"n_members": 0}, {"time_limit": 0}, {"n_jobs": 0}])
def test_bad_parameters_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        TabularRegressor(**bad).fit(X, Y)


@pytest.mark.slow
def test_memory_stays_below_the_frames(rng):
    frame = pd.DataFrame(rng.random((4_000_000, 20)))
    tracemalloc.start()
    TabularRegressor(n_members=2).fit(frame, frame[0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < frame.memory_usage().sum()
