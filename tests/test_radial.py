import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import null_space
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.preprocessing import PolynomialFeatures

from fastnets.kernels.radial import RADIAL_FUNCTIONS, log_sigma_slope
from fastnets.reference import radial as twin
from fastnets.runtime import compiled
from fastnets.runtime.target import FEATURES
from fastnets.simd import load, store, width, zeros

each_kernel = pytest.mark.parametrize("kernel", RADIAL_FUNCTIONS)


@compiled
def tabulate(radial, squared, sigmas, out):
    like = zeros(squared)
    for i in range(0, len(squared), width(like)):
        r2, sigma = load(squared, i, like), load(sigmas, i, like)
        value, slope = radial.value(r2, sigma), radial.slope(r2, sigma)
        store(out, i, value)
        store(out, len(squared) + i, slope)
        store(out, 2 * len(squared) + i, log_sigma_slope(value, slope, r2, radial.sigma_power))


@pytest.mark.parametrize(
    ("kernel", "r", "sigma", "expected"),
    [
        ("multiquadric", 3, 4, 5),
        ("inverse_multiquadric", 3, 4, 0.2),
        ("inverse_quadratic", 6, 2, 0.1),
        ("wendland", 1, 2, 3 / 16),
        ("wendland", 3, 2, 0),
        ("linear", 6, 2, 3),
        ("cubic", 6, 2, 27),
        ("quintic", 6, 2, 243),
        ("thin_plate_spline", 2 * np.e, 2, np.e**2),
    ],
)
def test_twin_by_hand(kernel, r, sigma, expected):
    assert twin.value(kernel, r, sigma) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("kernel", "outside"),
    [
        ("gaussian", RBF(1.5)),
        ("exponential", Matern(1.5, nu=0.5)),
        ("matern32", Matern(1.5, nu=1.5)),
        ("matern52", Matern(1.5, nu=2.5)),
    ],
)
def test_twin_matches_scikit_learn(rng, kernel, outside):
    X = rng.normal(size=(9, 2))
    assert_allclose(twin.value(kernel, cdist(X, X), 1.5), outside(X))


@each_kernel
def test_twin_slope_matches_finite_differences(kernel):
    squared, h = np.linspace(0.1, 4, 20), 1e-6
    above, below = (twin.value(kernel, np.sqrt(squared + step), 1.5) for step in (h, -h))
    assert_allclose(twin.slope(kernel, np.sqrt(squared), 1.5), (above - below) / (2 * h), atol=1e-8)


@pytest.mark.kernel
@each_kernel
def test_formulas_match_twin(rng, kernel, dtype):
    squared, sigmas = (rng.uniform(low, 3, 64).astype(dtype) for low in (0.01, 0.7))
    squared[0], out = 0, np.empty((3, 64), dtype)
    tabulate(RADIAL_FUNCTIONS[kernel], squared, sigmas, out)
    r, sigmas, h = np.sqrt(squared, dtype=float), sigmas.astype(float), 1e-6
    tolerance = dict.fromkeys(("rtol", "atol"), 16 * np.finfo(dtype).eps)
    assert np.isfinite(out).all()
    assert_allclose(out[0], twin.value(kernel, r, sigmas), **tolerance)
    assert_allclose(out[1, 1:], twin.slope(kernel, r, sigmas)[1:], **tolerance)
    above, below = (twin.value(kernel, r, sigmas * np.exp(step)) for step in (h, -h))
    assert_allclose(out[2], (above - below) / (2 * h), rtol=1e-5, atol=1e-6)


@each_kernel
def test_stated_definiteness_holds(rng, kernel):
    radial, X = RADIAL_FUNCTIONS[kernel], rng.normal(size=(40, 3))
    matrix = radial.sign * twin.value(kernel, cdist(X, X), 1.5)
    assert (np.linalg.eigvalsh(matrix)[0] > 0) == radial.is_positive_definite(3)
    if radial.min_degree >= 0:
        allowed = null_space(PolynomialFeatures(radial.min_degree).fit_transform(X).T)
        assert np.linalg.eigvalsh(allowed.T @ matrix @ allowed)[0] > 0


@pytest.mark.kernel
def test_gaussian_keeps_its_digits_down_to_underflow(dtype):
    info = np.finfo(dtype)
    squared, out = (
        np.linspace(0, -2 * np.log(2 * info.tiny), 4096, dtype=dtype),
        np.empty((3, 4096), dtype),
    )
    squared[-2:] = np.inf, np.nan
    tabulate(RADIAL_FUNCTIONS["gaussian"], squared, np.ones_like(squared), out)
    exponent = squared[:-2].astype(float) / 2
    # Each rounding in the exponent costs half an ulp a unit: its factor, and an unfused product.
    roundings = 1 if {"+fma", "+neon"} & FEATURES else 2
    errors = abs(out[0, :-2] / np.exp(-exponent) - 1)
    assert (errors < (4 + roundings * exponent / 2) * info.eps).all()
    assert_array_equal(out[0, [0, -2, -1]], [1, 0, np.nan])


@each_kernel
def test_stated_steepness_holds(kernel):
    slopes = abs(twin.slope(kernel, np.geomspace(1e-9, 1e9, 99), 1.0))
    stated = RADIAL_FUNCTIONS[kernel].steepness
    assert slopes.max() == pytest.approx(stated) if stated < np.inf else slopes.max() > 20


@each_kernel
def test_stated_order_holds(kernel):
    radial, s = RADIAL_FUNCTIONS[kernel], np.linspace(0.1, 3, 9)
    polyharmonic = s**radial.order * (1 if radial.order % 2 else np.log(s))
    assert np.allclose(twin.value(kernel, s, 1.0), polyharmonic) == radial.is_polyharmonic
