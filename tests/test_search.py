"""The searches against their twin. Small whole numbers make every distance exact, and many tie."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastnets.kernels.distances import EUCLIDEAN
from fastnets.kernels.neighbors.candidates import Neighbors
from fastnets.kernels.neighbors.grid_codes import COARSE, FINE
from fastnets.kernels.neighbors.grid_search import build_grid, search_grid, widened_grid
from fastnets.kernels.neighbors.tree_build import build_tree
from fastnets.kernels.neighbors.tree_search import TreeSearch
from fastnets.models.neighbors.search import SearchIndex
from fastnets.reference import neighbors as twin

both_algorithms = pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])


def lattice(rng, n, d, dtype, side=12):
    return rng.integers(side, size=(n, d)).astype(dtype)


def assert_matches_twin(points, queries, k, algorithm, metric="euclidean"):
    distances, indices = SearchIndex(points, algorithm, metric).query(queries, k, None)
    expected = twin.kneighbors(points, queries, k, metric)
    assert distances.dtype == points.dtype
    assert_array_equal(indices, expected[1])
    assert_allclose(distances, expected[0], rtol=np.finfo(points.dtype).eps)


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("euclidean", [5, 2]),
        ("manhattan", [7, 2]),
        ("chebyshev", [4, 2]),
        ("cosine", [1 - 4 / 32**0.5, 2]),
    ],
)
def test_twin_by_hand(metric, expected):
    points = np.array([[4.0, 4.0], [-1.0, 0.0]])
    assert_allclose(twin.distances(points, np.array([[1.0, 0.0]]), metric), [expected])


@pytest.mark.kernel
@both_algorithms
@pytest.mark.parametrize(
    ("n", "d", "k"),
    [
        (1, 1, 1),
        (31, 2, 31),
        (32, 3, 8),
        (33, 1, 9),
        (256, 3, 17),
        (257, 7, 1),
        (2049, 4, 15),
        (3000, 17, 3),
        (3000, 2, 1100),
        (17000, 5, 100),
    ],
)
def test_matches_twin(rng, dtype, algorithm, n, d, k):
    assert_matches_twin(lattice(rng, n, d, dtype), lattice(rng, 13, d, dtype), k, algorithm)


@both_algorithms
@pytest.mark.parametrize("metric", ["manhattan", "chebyshev"])
def test_other_metrics(rng, algorithm, metric):
    assert_matches_twin(
        lattice(rng, 999, 5, float), lattice(rng, 20, 5, float), 7, algorithm, metric
    )


@pytest.mark.kernel
@given(
    n=st.integers(1, 3000),
    d=st.integers(1, 20),
    k=st.integers(1, 70),
    n_queries=st.integers(1, 40),
    side=st.sampled_from([1, 2, 5, 200]),
    seed=st.integers(0, 99),
)
def test_any_shape(dtype, n, d, k, n_queries, side, seed):
    rng = np.random.default_rng(seed)
    points, queries = lattice(rng, n, d, dtype, side), lattice(rng, n_queries, d, dtype, side + 2)
    for algorithm in ("kd_tree", "brute"):
        assert_matches_twin(points, queries, min(k, n), algorithm)


CLOUDS = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "offset": lambda rng, shape: 3e4 + rng.standard_normal(shape),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape) ** 3,
    "sorted": lambda rng, shape: np.sort(rng.random(shape), axis=0),
    "tight clusters": lambda rng, shape: (
        rng.random(shape) + 1e5 * rng.integers(3, size=(shape[0], 1))
    ),
    "one wide column": lambda rng, shape: rng.random(shape) * np.r_[1e4, np.ones(shape[1] - 1)],
}


@pytest.mark.parametrize("cloud", CLOUDS)
def test_same_bits_from_any_algorithm_batch_or_team(rng, dtype, cloud):
    points = CLOUDS[cloud](rng, (12_000, 13)).astype(dtype)
    queries = np.vstack([CLOUDS[cloud](rng, (600, 13)), points[:9], 50 * points[:9]]).astype(dtype)
    expected = SearchIndex(points, "kd_tree", n_jobs=1).query(queries, 6, 1)
    assert_allclose(expected[0][::20], twin.kneighbors(points, queries[::20], 6)[0], rtol=1e-6)
    for algorithm in ("kd_tree", "brute", "auto"):
        index = SearchIndex(points, algorithm)
        assert_array_equal(index.query(queries, 6, 2), expected)
        assert_array_equal(index.query(queries[77:78], 6, 2), [part[77:78] for part in expected])


def test_many_sweeps_and_batches(rng):
    points, queries = lattice(rng, 9000, 500, np.float32), lattice(rng, 7, 500, np.float32)
    assert_matches_twin(points, queries, 3, "brute")
    assert_matches_twin(points, queries, 300, "brute")
    assert_matches_twin(
        lattice(rng, 40, 2, np.float32), lattice(rng, 9000, 2, np.float32), 2, "brute"
    )


@pytest.mark.kernel
@pytest.mark.parametrize("code", [FINE, COARSE], ids=["fine", "coarse"])
@pytest.mark.parametrize("d", [5, 31, 32, 33, 100])
def test_what_a_grid_proves_is_true(rng, code, d):
    points, queries = lattice(rng, 900, d, np.float32), lattice(rng, 60, d, np.float32)
    # Rows that drive the sums to their limits, in step with each other and against.
    for rows in (points, queries):
        rows[:2] = [[300], [-300]]
        rows[2:4, :4] = [[300], [-300]]
    found = Neighbors.empty(queries, 3)
    is_proven = (
        search_grid(build_grid(code, points, 1), points, queries, np.inf, 800, found, 1) < 800
    )
    assert is_proven.mean() > 0.8
    assert_array_equal(found[1][is_proven], twin.kneighbors(points, queries, 3)[1][is_proven])


def test_a_large_job_tries_the_coarse_grid(rng, monkeypatch):
    monkeypatch.setattr("fastnets.models.neighbors.search.BYTES_ARE_QUICKER", True)
    points, queries = lattice(rng, 30_000, 64, np.float32), lattice(rng, 1000, 64, np.float32)
    queries[1:4] *= 9
    index = SearchIndex(points, "brute")
    indices = index.query(queries, 2, None)[1]
    assert index._coarse_lengths[2] > 0
    assert_array_equal(indices[:20], twin.kneighbors(points, queries[:20], 2)[1])
    assert_array_equal(indices[:999], SearchIndex(points, "brute").query(queries[:999], 2, None)[1])


def test_grid_proves_ordinary_queries_and_no_others(rng):
    points = rng.standard_normal((4000, 24), np.float32)
    points[:50] = points[0] + 1e-5 * points[:50]
    queries = np.vstack([points[0] + 1e-6, rng.standard_normal((30, 24), np.float32)])
    found = Neighbors.empty(queries, 5)
    grid = build_grid(FINE, points, 1)
    is_proven = search_grid(grid, points, queries, np.inf, 12, found, 1) < 12
    assert not is_proven[0]
    assert is_proven.mean() > 0.9

    far = rng.standard_normal((300, 24), np.float32) + 3
    arguments = points, far, np.inf, 12, Neighbors.empty(far, 5), 1
    assert (search_grid(grid, *arguments) == 12).all()
    assert (search_grid(widened_grid(grid, points, far, 1), *arguments) < 12).mean() > 0.9
    assert_array_equal(
        *(SearchIndex(points, name).query(far, 5, None) for name in ("brute", "kd_tree"))
    )


@both_algorithms
@pytest.mark.parametrize("radius", [0.0, 3.0, 9.0, np.inf])
def test_radius(rng, dtype, algorithm, radius):
    points, queries = lattice(rng, 2700, 4, dtype), lattice(rng, 270, 4, dtype)
    offsets, distances, indices = SearchIndex(points, algorithm).query_radius(queries, radius, None)
    table, order = twin.kneighbors(points, queries, len(points))
    assert_array_equal(np.diff(offsets), (table <= radius).sum(axis=1))
    assert_array_equal(indices, order[table <= radius])
    assert_allclose(distances, table[table <= radius], rtol=1e-7)


@pytest.mark.kernel
@pytest.mark.parametrize("by_distance", [True, False])
def test_wide_radius_with_growing_lists(rng, dtype, by_distance):
    points = lattice(rng, 9001, 3, dtype)
    queries = lattice(rng, 300, 3, dtype) + np.linspace(9, 0, 300, dtype=dtype).round()[:, None]
    index, radius = SearchIndex(points, "brute"), float(np.sqrt(dtype(50)))
    offsets, distances, indices = index.query_radius(queries, radius, None, by_distance)
    table = twin.distances(points, queries).astype(dtype)
    rows = np.arange(300).repeat(np.diff(offsets))
    assert_array_equal(distances, table[rows, indices])
    assert_array_equal(np.sort(rows * 9001 + indices), np.flatnonzero(table <= radius))
    if by_distance:
        assert_array_equal(np.lexsort([indices, distances, rows]), np.arange(len(rows)))


@pytest.mark.parametrize("unit", [1e-300, 1e300])
def test_wide_radius_where_squares_overflow_or_underflow(rng, unit):
    points = rng.standard_normal((900, 2))
    found = SearchIndex(points * unit).query_radius(points[:40] * unit, 2 * unit, None)
    table, order = twin.kneighbors(points, points[:40], 900)
    assert_array_equal(found[2], order[table <= 2])
    assert_allclose(found[1] / unit, table[table <= 2], rtol=1e-12)


def test_repeated_points_cost_no_more_than_distinct_ones(rng):
    def leaves_read(points):
        tree, queries = build_tree(points, None), np.vstack([points[:200], points[:200] + 0.01])
        return TreeSearch(EUCLIDEAN, tree)(queries, np.inf, Neighbors.empty(queries, 5), None)

    repeated = rng.random((9, 3))[rng.integers(9, size=300_000)]
    assert leaves_read(repeated) <= 2 * leaves_read(rng.random((300_000, 3)))
    for algorithm in ("kd_tree", "brute"):
        assert_array_equal(
            SearchIndex(repeated, algorithm).query(repeated[:5], 5, None),
            twin.kneighbors(repeated, repeated[:5], 5),
        )


@both_algorithms
@pytest.mark.parametrize("unit", [1e-300, 1e-160, 1e160, 1e300])
def test_squares_that_overflow_or_underflow(rng, algorithm, unit):
    points, queries = rng.standard_normal((900, 5)), rng.standard_normal((9, 5))
    index, expected = SearchIndex(points * unit, algorithm), twin.kneighbors(points, queries, 3)
    distances, indices = index.query(queries * unit, 3, None)
    assert_array_equal(indices, expected[1])
    assert_allclose(distances / unit, expected[0], rtol=1e-14)
    counts = np.diff(index.query_radius(queries * unit, 1.5 * unit, None)[0])
    assert_array_equal(counts, (twin.distances(points, queries) <= 1.5).sum(axis=1))


def test_huge_and_tiny_values_together():
    index = SearchIndex(np.array([[1.7e308], [3e-200], [1e-200], [1.0]]), "brute")
    assert_array_equal(index.query(np.zeros((1, 1)), 4, 1)[0], [[1e-200, 3e-200, 1, 1.7e308]])
    with pytest.raises(ValueError, match="too large for float64"):
        index.query(np.array([[-1.7e308]]), 4, 1)


@pytest.mark.parametrize(("rank", "builds_tree"), [(2, True), (24, False)])
def test_auto_follows_the_dimension_of_the_data(rng, rank, builds_tree):
    points = rng.standard_normal((20_000, rank)) @ rng.standard_normal((rank, 24))
    index = SearchIndex(points)
    index.query(points[:10], 5, None)
    assert index._tree is None
    index.query(points, 5, None)
    assert (index._tree is not None) == builds_tree


def test_no_tree_is_tried_where_none_can_prune(rng, monkeypatch):
    monkeypatch.delattr("fastnets.models.neighbors.search.build_tree")
    points = rng.standard_normal((8000, 48))
    assert_array_equal(SearchIndex(points).query(points[:4000], 1, None)[1][:, 0], range(4000))


def test_locality_order(rng):
    points = rng.random((5000, 2))
    order = SearchIndex(points).locality_order(points)
    assert_array_equal(np.sort(order), np.arange(5000))
    assert np.abs(np.diff(points[order], axis=0)).mean() < 0.05
