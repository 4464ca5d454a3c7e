import tracemalloc

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import eye_array
from scipy.sparse.linalg import aslinearoperator, cg

from fastnets import kernel_matrix, kernel_matvec, kernel_operator
from fastnets.kernels.kernel_matrix import Expansion, fill_kernel_matrix, pack_centers
from fastnets.kernels.radial import RADIAL_FUNCTIONS
from fastnets.reference import kernel_matrix as twin

GAUSSIAN = RADIAL_FUNCTIONS["gaussian"]


def assert_rounding_apart(found, expected, dtype):
    assert found.shape == expected.shape
    assert_allclose(found, expected, rtol=0, atol=32 * np.finfo(dtype).eps * abs(expected).max())


def test_twin_by_hand():
    X, Y = np.array([[0, 0], [3, 4]]), np.array([[0, 0]])
    assert_allclose(twin.kernel_matvec(X, Y, [2], sigma=5), [2, 2 * np.exp(-0.5)])


@pytest.mark.parametrize("kernel", RADIAL_FUNCTIONS)
def test_twin_gradient_matches_finite_differences(rng, kernel):
    X, Y, weights = rng.random((4, 3)), rng.random((5, 3)), rng.random((5, 2))
    steps = [
        [twin.kernel_matvec(X + h * axis, Y, weights, kernel, 1.5) for axis in np.eye(3)]
        for h in (1e-6, -1e-6)
    ]
    expected = np.moveaxis(np.subtract(*steps), 0, -1) / 2e-6
    assert_allclose(twin.expansion_gradient(X, Y, weights, kernel, 1.5), expected, atol=1e-8)


@pytest.mark.kernel
@given(n=st.integers(1, 40), m=st.integers(1, 600), d=st.integers(1, 20), t=st.integers(1, 70))
@example(n=700, m=257, d=2, t=1)
@example(n=7, m=310_000, d=2, t=2)  # More than one span.
@example(n=13, m=513, d=130, t=3)  # More than one block, and by products.
def test_kernels_match_twins(dtype, n, m, d, t):
    rng = np.random.default_rng(n + m)
    X, Y = (rng.random((size, d)).astype(dtype) for size in (n, m))
    X += 1  # Terms of one sign, so that no sum cancels.
    weights, sigma = rng.random((m, t)), d**0.5
    centers, out = pack_centers(GAUSSIAN, Y, sigma, None), np.full((n, m + 1), 7, dtype)
    fill_kernel_matrix(X, centers, out, None)
    assert_rounding_apart(out[:, :m], twin.kernel_matrix(X, Y, sigma=sigma), dtype)
    assert_array_equal(out[:, m], 7)
    expansion = Expansion(centers, weights)
    values, gradients = expansion.values(X, None), expansion.gradients(X, None)
    assert_rounding_apart(values, twin.kernel_matvec(X, Y, weights, sigma=sigma), dtype)
    assert_rounding_apart(gradients, twin.expansion_gradient(X, Y, weights, sigma=sigma), dtype)
    assert_array_equal(expansion.values(X[-1:], 1), values[-1:])


@pytest.mark.kernel
@given(
    n=st.integers(1, 9), m=st.integers(1, 200), d=st.integers(1, 20), order=st.sampled_from("CF")
)
@example(n=2, m=70_001, d=3, order="F")
def test_few_against_many_match_the_twin(dtype, n, m, d, order):
    rng = np.random.default_rng(m)
    few, many = (np.array(rng.random((size, d)), dtype, order=order) for size in (n, m))
    expected = twin.kernel_matrix(few, many, sigma=d**0.5)
    assert_rounding_apart(kernel_matrix(few, many, sigma=d**0.5), expected, dtype)
    assert_rounding_apart(kernel_matrix(many, few, sigma=d**0.5), expected.T, dtype)


@pytest.mark.parametrize("kernel", RADIAL_FUNCTIONS)
def test_every_kernel_with_widths_and_a_norm(rng, kernel):
    X, Y, C = rng.random((9, 3)), rng.random((21, 3)), rng.random((2, 3))
    widths = np.array([1.0, 2, 4])  # Their geometric mean is 2.
    for options, mapping in [
        ({"sigma": 2}, np.eye(3)),
        ({"sigma": [2, 2, 2], "norm": C}, C),
        ({"sigma": widths}, np.diag(2 / widths)),
        ({"sigma": widths, "norm": C}, C * 2 / widths),
    ]:
        expected = twin.kernel_matrix(X @ mapping.T, Y @ mapping.T, kernel, 2)
        assert_rounding_apart(kernel_matrix(X, Y, kernel=kernel, **options), expected, float)


@pytest.mark.kernel
@given(n=st.integers(1, 500), d=st.integers(1, 40), k=st.integers(1, 40))
def test_norm_of_any_shape(n, d, k):
    rng = np.random.default_rng(n)
    X, C = rng.random((n, d)), rng.normal(size=(k, d)) / (d * k) ** 0.5
    assert_rounding_apart(kernel_matrix(X, norm=C), twin.kernel_matrix(X @ C.T, X @ C.T), float)


@pytest.mark.parametrize(
    "options", [{"sigma": 0.5**0.5}, {"sigma": [0.5**0.5, 3]}, {"norm": [[2**0.5, 0]]}]
)
def test_far_from_the_origin(options):
    X, expected = 1.7e9 + np.arange(6.0)[:, None] * [1, 0], np.exp(-(np.arange(6) ** 2))
    assert_allclose(kernel_matrix(X, **options)[0], expected, rtol=1e-13)
    assert_allclose(kernel_matvec(X, X, np.eye(6)[0], **options), expected, rtol=1e-13)


@pytest.mark.parametrize("sigma", [4, np.linspace(3, 5, 16)])
def test_float32_clusters_far_apart(sigma):
    X = np.repeat(np.r_[30000:30008, -30000:-29992], 16).reshape(16, 16).astype(np.float32)
    found = kernel_matrix(X, sigma=sigma)
    assert found.dtype == np.float32
    assert_allclose(
        found, twin.kernel_matrix(X / np.float64(sigma), X / np.float64(sigma)), atol=3e-7
    )


@pytest.mark.parametrize("kernel", ["gaussian", "exponential"])
@pytest.mark.parametrize("sigma", [0.01, 1, 3, 30])
def test_near_copies_in_many_dimensions(rng, kernel, sigma):
    X = rng.normal(1000, size=(40, 64)).astype(np.float32)
    Y = X + rng.normal(0, 1e-3, X.shape).astype(np.float32)
    found = kernel_matrix(X, Y, kernel=kernel, sigma=sigma)
    assert_rounding_apart(found, twin.kernel_matrix(X, Y, kernel, sigma), np.float32)


@pytest.mark.parametrize("d", [7, 150])
@pytest.mark.parametrize("weighted", [False, True])
def test_copies_are_exactly_zero_apart(rng, dtype, d, weighted):
    X = rng.normal(50, size=(301, d)).astype(dtype)
    options = {"sigma": d**0.5, "norm": rng.normal(size=(d, d)) / d if weighted else None}
    K = kernel_matrix(X, **options)
    assert_array_equal(K, K.T)
    assert_array_equal(K, kernel_matrix(X, X.copy(), n_jobs=1, **options))
    assert_array_equal(np.diag(K), 1)
    assert kernel_matrix(X[5:6], X, **options)[0, 5] == 1


@pytest.mark.parametrize("kernel", ["gaussian", "multiquadric", "inverse_multiquadric"])
@pytest.mark.parametrize(
    ("kind", "unit"), [("f8", 1e300), ("f8", 1e-300), ("f4", 1e30), ("f4", 1e-30)]
)
def test_extreme_units(rng, kernel, kind, unit):
    X = (rng.random((5, 2)) * unit).astype(kind)
    found = kernel_matrix(X, kernel=kernel, sigma=unit)
    expected = twin.kernel_matrix(X.astype(float) / unit, X.astype(float) / unit, kernel)
    assert_rounding_apart(found, expected * unit ** RADIAL_FUNCTIONS[kernel].sigma_power, kind)


def test_overflow_is_zero_or_an_error():
    X = [[-1e308], [1e308]]
    for kernel in ("gaussian", "exponential", "matern32", "matern52", "wendland"):
        assert_array_equal(kernel_matrix(X, kernel=kernel), np.eye(2))
    with pytest.raises(ValueError, match="overflows float64"):
        kernel_matrix(X, kernel="cubic")
    with pytest.raises(ValueError, match="overflows float32"):
        kernel_matrix(np.float32([[0], [1e20]]), kernel="cubic")
    with pytest.raises(ValueError, match="overflows float64"):
        kernel_matvec([[0]], [[0], [0]], [1e308, 1e308])


def test_dtypes_and_layouts(rng):
    X = rng.integers(5, size=(20, 6))
    expected = twin.kernel_matrix(X, X)
    for given_X, kind in [
        (X.astype(np.uint8), "f4"),
        (X.tolist(), "f8"),
        (np.asfortranarray(X, ">f4"), "f4"),
        (np.repeat(X, 2, axis=1).astype(float)[:, ::2], "f8"),
    ]:
        assert kernel_matrix(given_X).dtype == kind
        assert_rounding_apart(kernel_matrix(given_X), expected, kind)
        assert kernel_matvec(given_X, None, np.ones(20, "f4")).dtype == kind


@pytest.mark.parametrize("n", [1, 3])
def test_few_rows_against_many(rng, n):
    X, Y = rng.random((n, 20)), rng.random((1500, 20))
    assert_rounding_apart(kernel_matrix(X, Y), twin.kernel_matrix(X, Y), float)


def test_out(rng, dtype, tmp_path):
    X, Y = rng.random((50, 3)), rng.random((33, 3))
    mapped = np.lib.format.open_memmap(tmp_path / "K.npy", "w+", dtype, (50, 33))
    for out in (mapped, np.empty((33, 50), dtype).T, np.empty((50, 66), dtype)[:, ::2]):
        assert kernel_matrix(X, Y, out=out) is out
        assert_rounding_apart(out, twin.kernel_matrix(X, Y), dtype)
    mapped.flush()
    assert_array_equal(np.load(tmp_path / "K.npy"), out)


@pytest.mark.slow
def test_more_than_2_to_the_31_entries(rng, tmp_path):
    X = rng.random((46_400, 2), np.float32)
    out = np.memmap(tmp_path / "K", np.float32, "w+", shape=(len(X), len(X)))
    (tmp_path / "K").unlink()  # pytest would keep the file.
    kernel_matrix(X, out=out)
    rows = [0, 23_141, 46_281, 46_282, 46_399]
    assert out.size > 2**31
    assert_rounding_apart(out[rows], twin.kernel_matrix(X[rows], X), np.float32)


def test_matvec_streams_in_linear_memory(tmp_path):
    X = np.memmap(tmp_path / "X", np.uint8, "w+", shape=(200_000, 100))
    kernel_matvec(X[:9], X[:30], np.ones(30))
    tracemalloc.start()
    found = kernel_matvec(X, X[:30], np.ones(30))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(found, 30)
    assert peak < 30e6


def test_operator(rng):
    X, Y, v = rng.random((30, 2)), rng.random((20, 2)), rng.random((30, 3))
    K, operator, square = twin.kernel_matrix(X, Y), kernel_operator(X, Y), kernel_operator(X)
    regular = twin.kernel_matrix(X, X) + np.eye(30)
    X[:] = 0
    assert_allclose(operator @ v[:20], K @ v[:20])
    assert_allclose(operator.T @ v[:, 0], K.T @ v[:, 0])
    assert_allclose(operator.H @ (v * 1j + 1), K.T @ (v * 1j + 1))
    solution, _ = cg(square + aslinearoperator(eye_array(30)), v[:, 0], rtol=1e-12)
    assert_allclose(regular @ solution, v[:, 0])


SQUARE = np.eye(2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": [[0, 0], [1, np.nan]]}, "X contains NaN in row 1"),
        ({"Y": [[-np.inf, 0]]}, "Y contains infinity"),
        ({"X": np.empty((0, 2))}, "X is empty"),
        ({"X": [1, 2]}, "X must be 2-D"),
        ({"X": eye_array(2)}, "X is sparse"),
        ({"Y": [[1]]}, "X has 2 features, but Y has 1"),
        ({"kernel": "rbf"}, "kernel must be one of"),
        ({"sigma": 0}, "sigma must be"),
        ({"sigma": [1, np.nan]}, "sigma must be"),
        ({"sigma": [1, 2, 3]}, "each of the 2 features"),
        ({"norm": np.eye(3)}, "norm has 3 columns"),
        ({"norm": [[1, np.nan]]}, "norm contains NaN"),
        ({"out": np.empty((2, 3))}, "out has shape"),
        ({"out": np.empty((2, 2), int)}, "out must be a float32"),
        ({"out": np.broadcast_to(0.0, (2, 2))}, "read-only"),
        ({"out": SQUARE}, "overlaps"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"X": np.zeros((3_000_000, 1))}, "kernel_matvec"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((ValueError, TypeError, MemoryError), match=message):
        kernel_matrix(**{"X": SQUARE} | arguments)


@pytest.mark.parametrize("weights", [[1], [1, np.nan], 1, np.ones((2, 0)), np.ones((2, 1, 1))])
def test_bad_weights(weights):
    with pytest.raises(ValueError, match="weights"):
        kernel_matvec(SQUARE, SQUARE, weights)


@pytest.mark.parametrize("function", [kernel_matrix, kernel_operator])
def test_swapped_columns_are_refused(function):
    frame = pytest.importorskip("pandas").DataFrame(np.eye(2), columns=["a", "b"])
    with pytest.raises(ValueError, match="columns"):
        function(frame, frame[["b", "a"]])
