import os
import signal
import tracemalloc

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import threadpoolctl
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from stored_models import FOLDER, QUERIES, RECIPES

import fastnets as fn
from fastnets.dask import fit, kernel_matvec, kneighbors, predict
from fastnets.dask.blocks import Block, Blocks
from fastnets.models.training.examples import Targets
from fastnets.runtime.resources import blas_threads
from fastnets.storage.files import VERSION

_rng = np.random.default_rng(0)
X = _rng.normal(size=(900, 3)) * [1, 10, 0.1] + [0, 1e3, 0]
Y = np.sin(X[:, 0]) + 0.1 * X[:, 1] + 0.05 * _rng.normal(size=900)
LABELS = np.array(["low", "mid", "high"])[np.digitize(Y, [99.5, 101])]
WEIGHTS = np.r_[_rng.random(300), np.zeros(2), _rng.random(598)]
SIZES = 300, 2, 0, 450, 148
STEPS = {"max_iter": 4, "tol": None, "random_state": 0}


def cut(array, sizes=SIZES):
    """Uneven blocks: one is empty, one has no weight, and the columns are cut too."""
    return da.from_array(array, (sizes, *[2] * (array.ndim - 1)))


def outputs(model):
    methods = "predict_proba", "predict", "transform"
    return next(getattr(model, name) for name in methods if hasattr(model, name))(X)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (fn.LinearRegressor(), Y),
        (fn.LinearRegressor(alpha=3.0, fit_intercept=False), np.c_[Y, Y**2]),
        (fn.RBFNetworkRegressor(centers=X[:12], sigma=5.0, alpha=0.1), Y),
        (fn.RBFNetworkRegressor(12, norm=None, random_state=0), Y),
        (fn.RBFNetworkRegressor(8, solver="svd", sigma="dmax", random_state=0), Y),
        (fn.RBFNetworkRegressor(8, solver="cg", sigma="dmax", alpha=1.0, random_state=0), Y),
        (fn.RBFNetworkClassifier(12, loss="squared_error", norm=None, random_state=0), LABELS),
        (fn.MLPRegressor((4,), solver="lbfgs", **STEPS), Y),
    ],
)
def test_merged_statistics_give_the_single_machine_model(model, y):
    expected = outputs(clone(model).fit(X, y, WEIGHTS))
    assert fit(model, cut(X), y, cut(WEIGHTS, 400)) is model
    assert_allclose(outputs(model), expected, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize(
    ("kind", "y"), [(fn.RBFNetworkRegressor, Y), (fn.RBFNetworkClassifier, LABELS)]
)
def test_tuning_makes_the_single_machine_choices(kind, y):
    """The weights of such wide units move with the last bit of X, so only the score must agree."""
    expected = kind(12, random_state=0).fit(X, y, WEIGHTS)
    found = fit(kind(12, random_state=0), cut(X), y, cut(WEIGHTS, 400))
    for name in "norm_", "centers_", "sigmas_", "alpha_":
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-7, atol=1e-12)
    assert found.score(X, y) == pytest.approx(expected.score(X, y), abs=0.005)


def test_dependent_columns_get_the_shortest_solution():
    wide = np.c_[X, X[:, 0]]
    found = fit(fn.LinearRegressor(), cut(wide), cut(Y)).coef_
    assert_allclose(found, fn.LinearRegressor().fit(wide, Y).coef_, rtol=1e-9)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (fn.LinearRegressor(solver="sgd"), Y),
        (fn.MLPRegressor((6,), early_stopping=True, dropout=0.1), Y),
        (fn.MLPClassifier((6,), class_weight="balanced"), LABELS),
        (fn.MLPClassifier((6,), class_weight={"low": 3}), LABELS),
        (fn.MLPClassifier((6,)), np.c_[Y > 100, X[:, 0] > 0].astype(int)),
        (fn.Autoencoder(2), None),
        (fn.RBFNetworkRegressor(6, solver="adam"), Y),
        (fn.RBFNetworkRegressor(6, solver="hybrid", alpha=0.1), Y),
    ],
)
def test_unshuffled_shards_are_those_of_one_machine(model, y):
    model.set_params(n_shards=3, shuffle=False, **STEPS)
    expected = clone(model).fit(X, y, WEIGHTS)
    fit(model, cut(X), None if y is None else cut(y), cut(WEIGHTS))
    assert_allclose(outputs(model), outputs(expected), rtol=1e-7, atol=1e-8)
    assert_allclose(model.loss_curve_, expected.loss_curve_)
    assert_allclose(model.validation_curve_, expected.validation_curve_)


def test_blocks_sorted_by_class_train_as_well_as_mixed_ones():
    order = np.argsort(Y)
    model = fn.MLPClassifier((8,), n_shards=3, max_iter=15, tol=None, random_state=0)
    alone = clone(model).fit(X, LABELS).score(X, LABELS)
    fit(model, cut(X[order], 300), LABELS[order], rows_per_round=160)
    assert model.score(X, LABELS) > alone - 0.03 > 0.8


def test_mixing_keeps_each_row_once_with_its_target():
    sizes = [1 + block % 3 for block in range(35)]
    pieces = np.split(np.arange(sum(sizes))[:, None], np.cumsum(sizes)[:-1])
    parts = [dask.delayed(Block(p, Targets(-p), p[:, 0]), traverse=False) for p in pieces]
    mixed = Blocks(parts, sizes).mixed(0).persist()
    assert [len(block.X) for block in dask.compute(*mixed.parts)] == mixed.sizes
    rows = mixed.between(0, sum(sizes)).compute()
    assert_array_equal(np.sort(rows.weights), np.arange(sum(sizes)))
    assert_array_equal(np.c_[rows.X, -rows.y.table], np.c_[rows.weights, rows.weights])


def test_warm_starts_callbacks_and_validation_sets():
    model = fn.MLPRegressor((6,), n_shards=2, early_stopping=False, **STEPS)
    whole = fit(clone(model), cut(X), Y, X_val=cut(X), y_val=Y)
    fit(model, cut(X), Y, callback=lambda model: model.n_iter_ == 2)
    fit(model.set_params(warm_start=True, max_iter=2), cut(X), Y)
    assert_array_equal(model.predict(X), whole.predict(X))
    assert len(whole.validation_curve_) == 4


def test_frames_keep_their_column_names():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    table = dd.from_pandas(frame.assign(label=LABELS), npartitions=3)
    model = fn.RBFNetworkClassifier(12, random_state=0)
    expected = clone(model).fit(frame, LABELS).predict(frame)
    fit(model, table[["a", "b", "c"]], table["label"])
    assert_array_equal(predict(model, table[["a", "b", "c"]]), expected)
    assert_array_equal(predict(model, table[table.a > 9][["a", "b", "c"]]).compute(), expected[:0])
    with pytest.raises(ValueError, match="feature names"):
        predict(model, table[["b", "a", "c"]])


@pytest.mark.filterwarnings("ignore:A column-vector y")
@pytest.mark.parametrize("columns", ["label", ["label"]], ids=["series", "frame"])
@pytest.mark.parametrize("kind", ["Int64", "boolean", "category", "str"])
def test_labels_in_frames_keep_their_type(kind, columns):
    labels = pd.Series(np.arange(len(X)) % 2).astype(kind)
    table = dd.from_pandas(pd.DataFrame({"label": labels}), npartitions=3)
    model = fit(fn.RBFNetworkClassifier(4, sigma=1.0, alpha=1.0), X, table[columns])
    assert list(map(repr, model.classes_.tolist())) == list(map(repr, labels[:2].tolist()))


def test_a_memory_map_is_not_copied(tmp_path):
    np.save(tmp_path / "X.npy", np.tile(X, (500, 1)))
    mapped, model = np.load(tmp_path / "X.npy", mmap_mode="r"), fn.LinearRegressor().fit(X, Y)
    expected = model.predict(X)
    tracemalloc.start()
    lazy = predict(model, mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mapped.nbytes / 4
    assert_array_equal(lazy[-len(X) :], expected)


def test_bad_input_is_named_and_leaves_no_model():
    model, holed = fn.LinearRegressor(), X.copy()
    holed[310, 1] = np.nan
    for arguments, cause in [
        ((cut(holed), Y), "NaN in row 310, column 1"),
        ((cut(X), Y[1:]), "y has 899 rows"),
        ((cut(X), None), "requires y"),
        ((cut(Y), Y), "2-D"),
        ((cut(X), Y, 0 * Y), "zero for every row"),
        ((cut(X), Y, -Y), "Negative"),
    ]:
        with pytest.raises(ValueError, match=cause):
            fit(model, *arguments)
        assert not hasattr(model, "n_features_in_")
    with pytest.raises(fn.DivergenceError):
        fit(fn.LinearRegressor(solver="sgd", learning_rate_init=10.0), cut(X), Y)
    with pytest.raises(ValueError, match="lbfgs"):
        fit(fn.MLPRegressor(batch_size="full"), cut(X), Y)
    with pytest.raises(TypeError, match="block by block"):
        fit(fn.KNeighborsRegressor(), cut(X), Y)
    with pytest.raises(ValueError, match="not fitted"):
        predict(model, cut(X))
    with pytest.raises(ValueError, match="too many"):
        kneighbors(cut(X), X, 901)
    with pytest.raises(ValueError, match="features"):
        kernel_matvec(cut(X), X[:, :2], Y)


@pytest.mark.parametrize("name", RECIPES)
def test_every_model_predicts_by_blocks(name):
    model = fn.load(FOLDER / f"v{VERSION}" / f"{name}.npz")
    for method in ("predict", "predict_proba", "gradient", "transform", "__call__"):
        if hasattr(model, method):
            lazy = predict(model, cut(QUERIES, (2, 3)), method=method)
            expected = getattr(model, method)(QUERIES)
            assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
            check = assert_allclose if expected.dtype.kind == "f" else assert_array_equal
            check(lazy.compute(), expected)
    assert len(predict(model, QUERIES).compute()) == len(QUERIES)


def test_predict_is_lazy_and_keeps_the_model_as_it_was():
    read = []
    watched = cut(X).map_blocks(lambda block: read.append(1) or block, meta=X[:0])
    model = fn.LinearRegressor().fit(X, Y)
    lazy, expected = predict(model, watched), model.predict(X)
    model.fit(X, -Y)
    assert not read
    assert_array_equal(lazy, expected)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_neighbours_are_exact_with_ties_across_blocks(metric):
    grid = np.round(X / X.std(axis=0))
    expected = fn.NearestNeighbors(7, metric=metric).fit(grid).kneighbors(grid[:50] + 0.5)
    found = dask.compute(*kneighbors(cut(grid, 89), cut(grid[:50] + 0.5, 30), 7, metric=metric))
    assert_array_equal(found, expected)
    assert_array_equal(kneighbors(cut(grid), grid[:50] + 0.5, 7, metric=metric)[1], expected[1])


@pytest.mark.parametrize("weights", [Y, np.c_[Y, WEIGHTS]])
def test_kernel_products(weights):
    expected = fn.kernel_matvec(X, X, weights, sigma=3.0)
    assert_allclose(kernel_matvec(cut(X), None, weights, sigma=3.0), expected, rtol=1e-12)
    found = kernel_matvec(X[:9], cut(X), cut(weights, 500), sigma=3.0)
    assert_allclose(found, expected[:9], rtol=1e-12)


def test_overlapping_tasks_leave_blas_as_it_was():
    before, first = threadpoolctl.threadpool_info(), blas_threads(1)
    first.__enter__()
    with blas_threads(1):
        first.__exit__(None, None, None)
    assert threadpoolctl.threadpool_info() == before


@pytest.fixture(scope="module")
def client():
    """Not the default scheduler, so that a test can compare it with the threads."""
    with (
        LocalCluster(2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_a_cluster_gives_what_the_threads_give(client):
    def results():
        linear = fit(fn.LinearRegressor(), cut(X), cut(Y))
        rbf = fit(fn.RBFNetworkRegressor(12, random_state=0), cut(X), cut(Y))
        lazy = predict(linear, cut(X)), predict(rbf, cut(X)), kernel_matvec(cut(X), X, Y)
        return dask.compute(*lazy, *kneighbors(cut(X), X[:20], 3))

    expected = results()
    with dask.config.set(scheduler=client):
        for found, wanted in zip(results(), expected, strict=True):
            assert_allclose(found, wanted, rtol=1e-12)

    def threads():
        import numba

        try:
            layer = numba.threading_layer()
        except ValueError:  # Numba's pool has never started.
            layer = None
        pools = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
        return layer, max(pool["num_threads"] for pool in pools)

    assert list(client.run(threads).values()) == [(None, 1)] * 2


def test_losing_a_worker_in_mid_fit_gives_the_same_model(client):
    model = fn.MLPRegressor((6,), n_shards=2, early_stopping=True, **STEPS)
    expected, ended = fit(clone(model), cut(X), cut(Y), rows_per_round=200), []

    def end_a_worker(model):
        if model.n_iter_ == 2:
            holdings = client.has_what()
            address = max(holdings, key=lambda address: len(holdings[address]))
            assert holdings[address]
            ended.append(client.run(os.getpid, workers=[address])[address])
            os.kill(ended[0], getattr(signal, "SIGKILL", signal.SIGTERM))

    with dask.config.set(scheduler=client):
        fit(model, cut(X), cut(Y), rows_per_round=200, callback=end_a_worker)
    assert ended[0] not in client.run(os.getpid).values()
    assert_array_equal(model.predict(X), expected.predict(X))
    assert model.validation_curve_ == expected.validation_curve_


def test_neighbours_far_from_the_origin_may_have_fading_weights(rng):
    X, y = rng.random((60, 2)) + 100, rng.random(60)
    model = fn.KNeighborsRegressor(weights=lambda distances: np.exp(-(distances**2))).fit(X, y)
    assert_array_equal(predict(model, da.from_array(X, (20, 2))).compute(), model.predict(X))


def test_a_method_with_several_results_is_refused(rng):
    X = rng.random((60, 2))
    model = fn.KNeighborsClassifier().fit(X, (X > 0.5).astype(int))
    with pytest.raises(ValueError, match="predict_proba gives 2 arrays"):
        predict(model, da.from_array(X, (20, 2)), method="predict_proba")
