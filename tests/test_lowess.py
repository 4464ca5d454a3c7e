import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastnets import LocallyWeightedRegressor, lowess
from fastnets.reference import lowess as twin

LINE_X = np.arange(30.0)
LINE_Y = 2 * LINE_X + 1


def wave(rng, n):
    x = rng.uniform(0, 10, n)
    return x, np.sin(x) + 0.3 * rng.standard_t(3, n)


@pytest.mark.parametrize("smooth", [lowess, twin.lowess])
@pytest.mark.parametrize("number", range(8))
def test_matches_r(truth, smooth, number):
    case = json.loads((truth / "r_lowess" / "cases.json").read_text())[number]
    table = np.genfromtxt(truth / "r_lowess" / case["file"], delimiter=",", names=True)
    found = smooth(
        table["x"], table["y"], span=case["f"], robust_iter=case["iter"], delta=case["delta"]
    )
    assert_allclose(found, table[case["column"]], rtol=0, atol=1e-11)


def test_matches_nist(truth):
    x, y, fitted = np.loadtxt(truth / "nist_loess" / "example.csv", delimiter=",", skiprows=1).T
    assert_allclose(lowess(x, y, span=1 / 3, robust_iter=0), fitted, rtol=0, atol=5e-5)


def test_twin_by_hand():
    w = (1 - 1 / 8) ** 3
    found = twin.line_at(0, np.arange(-2.0, 3), np.array([9, 1, 0, 1, 9]), np.ones(5), 5)
    assert found == pytest.approx(2 * w / (1 + 2 * w))


@pytest.mark.kernel
@given(
    n=st.integers(150, 900),
    span=st.floats(0.15, 1.2),
    delta=st.sampled_from([0, 0.1, 3]),
    decimals=st.sampled_from([1, 15]),
    weighted=st.booleans(),
    elsewhere=st.booleans(),
)
def test_matches_twin(n, span, delta, decimals, weighted, elsewhere):
    rng = np.random.default_rng(n)
    x, y = wave(rng, n)
    x = x.round(decimals)
    options = {
        "span": span,
        "robust_iter": n % 3,
        "delta": delta,
        "sample_weight": rng.integers(0, 5, n) if weighted else None,
        "x_new": rng.uniform(-1, 11, 37) if elsewhere else None,
    }
    assert_allclose(lowess(x, y, **options), twin.lowess(x, y, **options), atol=1e-10)


@pytest.mark.kernel
@pytest.mark.parametrize("span", [0.01, 0.75])
def test_long_windows_of_skewed_points_match_twin(rng, span):
    x, y = wave(rng, 60_000)
    x = np.exp(x / 2)
    options = {"span": span, "robust_iter": 0, "x_new": x[:20]}
    assert_allclose(lowess(x, y, **options), twin.lowess(x, y, **options), atol=1e-12)


def test_same_bits_on_any_threads(rng):
    x, y = wave(rng, 30_000)
    assert_array_equal(lowess(x, y, n_jobs=1), lowess(x, y, n_jobs=2))


@pytest.mark.parametrize("signs", [np.tile([-1, 1], 15), np.tile(np.repeat([-1, 1], 5), 3)])
def test_every_tied_point_counts(signs):
    x = np.repeat([0.0, 1, 2], 10)
    assert_allclose(lowess(x, 10 * x + signs, span=0.2), 10 * x, atol=1e-12)
    assert_allclose(lowess(x, 10 * x + signs, span=0.2, x_new=[0.4, 1.5]), [4, 15])


def test_continues_a_line():
    new = np.array([-3, 10.5, 35, 18_500, -1e9])
    assert_allclose(lowess(LINE_X, LINE_Y, x_new=new), 2 * new + 1)


@pytest.mark.parametrize(("noise", "tolerance"), [(0, 1e-9), (1e-3, 0.05)])
def test_rejects_an_outlier_from_a_clean_line(rng, noise, tolerance):
    y = LINE_Y + noise * rng.normal(size=30)
    y[15] += 100
    assert lowess(LINE_X, y, span=0.5)[15] == pytest.approx(31, abs=tolerance)


def test_rejects_outliers_of_two_sizes_from_a_clean_line():
    x = np.arange(100.0)
    y = x + 1e6 * (x == 20) + 100 * (x == 70)
    assert_allclose(lowess(x, y, span=0.15), x, atol=1e-6)


@pytest.mark.parametrize("noise", [0, 1e-3])
@pytest.mark.parametrize("rows", [[0], [1], [100, 102], range(100, 105), [199]])
def test_rejects_bursts_and_outliers_at_the_ends(rng, noise, rows):
    x = np.arange(200.0)
    y = 2 * x + noise * rng.normal(size=200) + 100 * np.isin(x, rows)
    assert_allclose(lowess(x, y, span=0.2), 2 * x, atol=0.01)
    model = LocallyWeightedRegressor(span=0.2, robust_iter=3).fit(x[:, None], y)
    assert_allclose(model.predict(x[:, None]), 2 * x, atol=0.01)


def peak(n, width):
    x = np.arange(float(n))
    return x, 100 * np.exp(-(((x - n // 2) / width) ** 2))


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize(
    ("n", "width", "span"), [(200, 10, 0.05), (1000, 30, 0.03), (200, 4, 0.05)]
)
def test_keeps_a_clean_peak_as_r_does(rng, n, width, span, noise):
    x, y = peak(n, width)
    y += noise * rng.normal(size=n)
    assert_allclose(lowess(x, y, span=span), twin.lowess(x, y, span), atol=1e-6)
    assert lowess(x, y, span=span)[n // 2] > (95 if width >= 10 else 80)


def test_tells_an_outlier_from_a_peak():
    x, y = peak(1000, 30)
    assert_allclose(lowess(x, y + 100 * (x == 100), span=0.03), y, atol=3.5)


@pytest.mark.parametrize(("noise", "outlier"), [(0, 0), (0.01, 0), (0.01, 300)])
def test_the_estimators_robust_passes_keep_a_clean_peak(rng, noise, outlier):
    x, y = peak(200, 10)
    seen = y + noise * rng.normal(size=200) + outlier * (x == 102)
    model = LocallyWeightedRegressor(span=0.05, robust_iter=3).fit(x[:, None], seen)
    assert_allclose(model.predict(x[:, None]), y, atol=4.5)  # The plain fit is 3.5 too low.


def test_with_four_neighbours_a_window_without_weight_returns_y_as_in_r():
    x = [0.110558, 0.11569502, 0.34644256, 0.50947627, 0.60589598, 0.62764456, 0.6584733, 0.9952521]
    y = [2.1103329, 2.1154371, 1.3395539, 1.4877201, 1.5694988, 0.5872399, 3.6119101, 1.8388962]
    in_r = [2.1212626, 2.1042491, 1.3401549, 1.4877201, 1.5694988, 0.5872399, 3.6119101, 1.8388962]
    assert_allclose(lowess(x, y, span=0.57), in_r, atol=1e-6)


def test_row_order_does_not_matter_among_few_tied_neighbours(rng):
    x, y = rng.normal(size=200).round(1), rng.standard_t(2, 200)
    assert_allclose(lowess(x[::-1], y[::-1], span=0.01)[::-1], lowess(x, y, span=0.01), atol=1e-9)


def test_bridges_a_stretch_without_weight():
    weights = np.abs(LINE_X - 15) > 6
    found = lowess(LINE_X, np.where(weights, LINE_Y, 0), span=0.2, sample_weight=weights)
    assert found[15] == pytest.approx(31)


@pytest.mark.parametrize(("unit", "offset"), [(1e-300, 0), (1e300, 0), (1, 1.7e9)])
def test_any_units(rng, unit, offset):
    x, y = (np.round(values * 1024) / 1024 for values in wave(rng, 2000))
    found = lowess(x * unit + offset, y * unit, sample_weight=np.full(2000, unit))
    assert_allclose(found / unit, lowess(x, y), atol=1e-11)


def test_tiny_and_constant_inputs():
    assert_array_equal(lowess([1], [5]), [5])
    assert_allclose(lowess([2, 1], [5, 7]), [5, 7])
    assert_allclose(lowess([3, 3, 3], [1, 2, 6], robust_iter=0, x_new=[0, 3]), 3)
    assert_array_equal(lowess(LINE_X, np.full(30, 1000)), 1000)


def test_keeps_dtype_and_inputs(rng, dtype):
    x, y = (values.astype(dtype) for values in wave(rng, 100))
    x.flags.writeable = y.flags.writeable = False
    found = lowess(x[::2, None], y[::2])
    assert found.dtype == dtype
    assert_allclose(found, twin.lowess(x[::2].astype(float), y[::2].astype(float)), atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": [0, np.nan, 2]}, "x contains NaN"),
        ({"y": [0, np.inf, 2]}, "y contains infinity"),
        ({"y": [0, 1]}, "x has 3 values, but y has 2"),
        ({"x": []}, "x is empty"),
        ({"x_new": [[1, 2]]}, "x_new must be 1-D"),
        ({"span": 0}, "span"),
        ({"delta": -1}, "delta"),
        ({"robust_iter": 1.5}, "robust_iter"),
        ({"sample_weight": [1, -1, 1]}, "sample_weight"),
        ({"y": [0, 1e300, 2e300], "span": 1, "x_new": [1e300], "x": [0, 1, 1.5]}, "overflows"),
    ],
)
def test_names_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        lowess(**{"x": [0, 1, 2], "y": [0, 1, 2], **change})


def test_does_not_import_scikit_learn(run_python):
    code = "import sys, fastnets; fastnets.lowess([0, 1], [0, 1]); print('sklearn' in sys.modules)"
    assert run_python(code) == "False"
