import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors as sklearn_neighbors
from sklearn.cluster import SpectralClustering
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastnets import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from fastnets.reference import neighbors as twin

every_algorithm = pytest.mark.parametrize("algorithm", ["auto", "kd_tree", "brute"])


@parametrize_with_checks([NearestNeighbors(), KNeighborsRegressor(), KNeighborsClassifier()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@every_algorithm
def test_timestamps(algorithm):
    X = 1.7e9 + np.arange(6.0)[:, None]
    found = NearestNeighbors(3, algorithm=algorithm).fit(X).kneighbors(X[4:5] + 0.25)
    assert_array_equal(found, [[[0.25, 0.75, 1.25]], [[4, 5, 3]]])


@every_algorithm
@pytest.mark.parametrize("n_queries", [1, 9000])
def test_large_float32_rows_in_any_batch(algorithm, n_queries):
    X = np.repeat(30000 + np.arange(8, dtype=np.float32)[:, None], 16, axis=1)
    distances, indices = (
        NearestNeighbors(3, algorithm=algorithm).fit(X).kneighbors(X[[5] * n_queries])
    )
    assert (indices == [5, 4, 6]).all()
    assert (distances == [0, 4, 4]).all()


@every_algorithm
@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}, {"norm": np.tri(11) / 3}])
def test_a_copy_is_at_distance_zero(rng, dtype, algorithm, options):
    X = (100 + rng.standard_normal((700, 11))).astype(dtype)
    model = NearestNeighbors(1, algorithm=algorithm, **options).fit(X)
    for rows in (np.arange(700), [33]):
        distances, indices = model.kneighbors(X[rows])
        assert not distances.any()
        assert_array_equal(indices[:, 0], rows)


@every_algorithm
def test_ties_on_a_grid(algorithm):
    grid = np.mgrid[:9, :9].reshape(2, -1).T.astype(float)
    centres = np.mgrid[:8, :8].reshape(2, -1).T + 0.5
    indices = NearestNeighbors(2, algorithm=algorithm).fit(grid).kneighbors(centres)[1]
    assert_array_equal(indices, ((centres - 0.5) @ [9, 1])[:, None] + [0, 1])


@every_algorithm
def test_leaving_self_out_among_copies(algorithm):
    model = NearestNeighbors(1, algorithm=algorithm).fit([[0], [0], [0], [5]])
    assert_array_equal(model.kneighbors(), [[[0], [0], [0], [5]], [[1], [0], [0], [0]]])
    within = model.radius_neighbors(radius=0, return_distance=False)
    assert [list(row) for row in within] == [[1, 2], [0, 2], [0, 1], []]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, X: m.kneighbors(X, 7), "n_neighbors = 7 is too many"),
        (lambda m, X: m.kneighbors(None, 6), "not its own neighbour"),
        (lambda m, X: m.kneighbors(X, 0), "n_neighbors must be an integer"),
        (lambda m, X: m.kneighbors(X[:0]), "0 sample"),
        (lambda m, X: m.kneighbors(X[:, :2]), "2 features"),
        (lambda m, X: m.kneighbors(X * np.nan), "NaN in row 0"),
        (lambda m, X: m.radius_neighbors(X, -1), "radius"),
        (lambda m, X: m.kneighbors_graph(X, mode="length"), "mode"),
        (lambda m, X: m.fit(X[:0]), "0 sample"),
        (lambda m, X: m.fit(X + np.inf), "infinity"),
        (lambda m, X: m.set_params(metric="hamming").fit(X), "metric"),
        (lambda m, X: m.set_params(algorithm="ball_tree").fit(X), "algorithm"),
        (lambda m, X: m.set_params(norm=np.eye(2)).fit(X), "norm has 2 columns"),
    ],
)
def test_bad_input_is_named_and_loses_nothing(call, message):
    X = np.eye(6)
    model = NearestNeighbors(1).fit(X)
    with pytest.raises(ValueError, match=message):
        call(model, X)
    assert_array_equal(model.kneighbors(X)[1][:, 0], range(6))


def test_an_answer_too_large_for_memory_is_refused():
    model = NearestNeighbors(10**6).fit(np.arange(1e6)[:, None])
    with pytest.raises(MemoryError, match="Query in batches"):
        model.kneighbors(np.zeros((10**6, 1)))
    with pytest.raises(MemoryError, match="smaller radius"):
        model.radius_neighbors(radius=np.inf)


def test_reordered_columns_are_refused(rng):
    frame = pd.DataFrame(rng.random((9, 2)), columns=["a", "b"])
    with pytest.raises(ValueError, match="feature names"):
        NearestNeighbors().fit(frame).kneighbors(frame[["b", "a"]])


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_norm(rng, metric):
    X, Q, C = 5 + rng.random((300, 4)), 5 + rng.random((20, 4)), rng.standard_normal((3, 4))
    distances, indices = NearestNeighbors(metric=metric, norm=C).fit(X).kneighbors(Q)
    expected = twin.kneighbors(X @ C.T, Q @ C.T, 5, metric)
    assert_array_equal(indices, expected[1])
    assert_allclose(distances, expected[0], atol=1e-13)


def test_cosine_of_zero_huge_and_tiny_rows():
    model = NearestNeighbors(3, metric="cosine").fit([[-1e300, 0], [0, 0], [1e-300, 1e-300]])
    distances, indices = model.kneighbors([[2, 0], [0, 0]])
    assert_allclose(distances, [[1 - 0.5**0.5, 1, 2], [1, 1, 1]])
    assert_array_equal(indices[0], [2, 1, 0])


@pytest.mark.parametrize("metric", ["l2", "l1", "cosine"])
@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize("method", ["kneighbors_graph", "radius_neighbors_graph"])
def test_graphs_equal_scikit_learns(rng, metric, mode, method):
    X = rng.standard_normal((200, 3))
    ours = NearestNeighbors(radius=0.7, metric=metric).fit(X)
    theirs = sklearn_neighbors.NearestNeighbors(radius=0.7, metric=metric).fit(X)
    for Q in (None, rng.standard_normal((30, 3))):
        graphs = [getattr(model, method)(Q, mode=mode).toarray() for model in (ours, theirs)]
        assert_allclose(*graphs, atol=1e-12)


@pytest.mark.filterwarnings("error")
def test_float32_graphs_stay_sorted_for_scikit_learn(rng):
    X = rng.random((200, 3), np.float32)
    model = NearestNeighbors(20, radius=0.6).fit(X)
    by_radius = model.radius_neighbors_graph(X, mode="distance", sort_results=True)
    for graph in (model.kneighbors_graph(X, mode="distance"), by_radius):
        SpectralClustering(2, affinity="precomputed_nearest_neighbors", n_neighbors=8).fit(graph)
        assert_array_equal(graph.astype(np.float64).indices[graph.indptr[:-1]], range(200))


def test_radius_order_and_boundary():
    model = NearestNeighbors(radius=2).fit([[3.0], [1.0], [0.0], [3.5]])
    distances, indices = model.radius_neighbors([[1.0]], sort_results=True)
    assert (list(distances[0]), list(indices[0])) == ([0, 1, 2], [1, 2, 0])
    distances, indices = model.radius_neighbors([[1.0]])
    assert dict(zip(indices[0], distances[0], strict=True)) == {0: 2, 1: 0, 2: 1}


def test_radius_over_several_blocks_of_queries(rng, monkeypatch):
    model = NearestNeighbors(radius=0.3).fit(rng.random((300, 2)))
    expected = model.radius_neighbors_graph(mode="distance").toarray()
    monkeypatch.setattr("fastnets.models.data.arrays.BLOCK_BYTES", 1)
    assert_array_equal(model.radius_neighbors_graph(mode="distance").toarray(), expected)


def test_dtypes():
    model = NearestNeighbors(1).fit(np.array([[1], [200]], np.uint8))
    assert model.kneighbors(np.ones((1, 1), np.float32))[0].dtype == np.float32
    assert model.kneighbors([[1 + 2**-40]])[0] == 2**-40


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda r: np.exp(-r)])
def test_averages_equal_scikit_learns(rng, weights):
    X, y, labels = rng.random((300, 3)), rng.random((300, 2)), rng.choice(list("abc"), 300)
    for Q in (None, np.vstack([rng.random((40, 3)), X[:3]])):
        ours = KNeighborsRegressor(weights=weights).fit(X, y)
        theirs = sklearn_neighbors.KNeighborsRegressor(weights=weights).fit(X, y)
        assert_allclose(ours.predict(Q), theirs.predict(Q))
        ours = KNeighborsClassifier(weights=weights).fit(X, labels)
        theirs = sklearn_neighbors.KNeighborsClassifier(weights=weights).fit(X, labels)
        assert_allclose(ours.predict_proba(Q), theirs.predict_proba(Q))
        assert_array_equal(ours.predict(Q), theirs.predict(Q))


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_several_columns_of_labels(rng, weights):
    X, Q = rng.random((200, 3)), rng.random((30, 3))
    labels = np.column_stack([rng.choice(list(names), 200) for names in ("ab", "cdef", "g")])
    ours = KNeighborsClassifier(weights=weights).fit(X, labels)
    theirs = sklearn_neighbors.KNeighborsClassifier(weights=weights).fit(X, labels)
    assert_array_equal(ours.predict(Q), theirs.predict(Q))
    assert_allclose(np.hstack(ours.predict_proba(Q)), np.hstack(theirs.predict_proba(Q)))
    assert [list(names) for names in ours.classes_] == [["a", "b"], list("cdef"), ["g"]]


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_sample_weights_count_as_copies(rng, weights):
    X, y, copies = rng.random((200, 2)), rng.random(200), rng.poisson(0.3, 200)
    model = KNeighborsRegressor(weights=weights)
    expected = model.fit(X.repeat(copies, axis=0), y.repeat(copies)).predict(X)
    assert_allclose(model.fit(X, y, copies).predict(X), expected)
    assert_allclose(model.fit(X, y, copies * 1e6).predict(X), expected)
    unweighted = model.fit(X, y).predict(X + 0.1)
    assert_allclose(model.fit(X, y, np.full(200, 1e-9)).predict(X + 0.1), unweighted)


def test_a_tie_between_whole_weights_goes_to_the_first_class():
    X, copies = np.arange(10.0)[:, None], [3, 1, 1, 1, 2, 2, 1, 1, 1, 1]
    model = KNeighborsClassifier(10).fit(X, list("abbbcdeeee"), copies)
    assert_array_equal(model.predict_proba([[0.0]]), [[0.3, 0.3, 0.2, 0.2, 0]])
    assert model.predict([[0.0]]) == "a"


def test_constant_target_and_constant_column(rng):
    X = np.column_stack([rng.random(50), np.full(50, 7.0)])
    model = KNeighborsRegressor(weights="distance").fit(X, np.full(50, 1000))
    assert_allclose(model.predict(X + 0.01), 1000, rtol=1e-15)


def test_the_model_owns_its_data_and_survives_pickle_and_threads(rng):
    X, y, Q = rng.random((3000, 9)), rng.random(3000), rng.random((500, 9))
    model = KNeighborsRegressor().fit(X, y)
    stored, expected = pickle.dumps(model), model.predict(Q)
    X[:], y[:] = 0, 0
    assert_array_equal(model.predict(Q), expected)
    with ThreadPoolExecutor(8) as pool:
        for predictions in pool.map(pickle.loads(stored).predict, [Q] * 8):
            assert_array_equal(predictions, expected)


def test_predict_streams(rng, tmp_path):
    Q = np.memmap(tmp_path / "queries", np.uint8, "w+", shape=(200_000, 2))
    model = KNeighborsRegressor(50).fit(rng.random((60, 2)), rng.random(60))
    expected = model.predict(Q[:1])
    tracemalloc.start()
    predictions = model.predict(Q)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (predictions == expected).all()
    assert peak < len(Q) * 50 * 16 / 3
