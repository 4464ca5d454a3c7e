import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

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
@example(n=13, m=513, d=130, t=3)  # More than one block.
def test_kernels_match_twins(dtype, n, m, d, t):
    rng = np.random.default_rng(n + m)
    X, Y = (rng.random((size, d)).astype(dtype) for size in (n, m))
    X += 1  # Terms of one sign, so that no sum cancels.
    weights, sigmas = rng.random((m, t)), rng.uniform(1, 2, m) * d**0.5
    centers, out = pack_centers(Y, sigmas, None), np.full((n, m + 1), 7, dtype)
    fill_kernel_matrix(GAUSSIAN, X, centers, out, None)
    assert_rounding_apart(out[:, :m], twin.kernel_matrix(X, Y, sigma=sigmas), dtype)
    assert_array_equal(out[:, m], 7)
    expansion = Expansion(GAUSSIAN, centers, weights)
    values, gradients = expansion.values(X, None), expansion.gradients(X, None)
    assert_rounding_apart(values, twin.kernel_matvec(X, Y, weights, sigma=sigmas), dtype)
    assert_rounding_apart(gradients, twin.expansion_gradient(X, Y, weights, sigma=sigmas), dtype)
    assert_array_equal(expansion.values(X[-1:], 1), values[-1:])
