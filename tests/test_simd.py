from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastnets import simd
from fastnets.runtime import compiled

pytestmark = pytest.mark.kernel


@compiled
def apply(formula, x, out):
    like = simd.zeros(x)
    for at in range(0, len(x), simd.width(like)):
        simd.store(out, at, formula(simd.load(x, at, like, len(x) - at)), len(x) - at)


def evaluate(formula, x):
    out = np.empty_like(x)
    apply(formula, x, out)
    return out


@pytest.mark.parametrize("name", ["exp", "log", "tanh"])
def test_elementary_functions_are_within_four_ulp(name, dtype, rng):
    info = np.finfo(dtype)
    any_magnitude = np.exp(rng.uniform(np.log(info.smallest_subnormal), np.log(info.max), 50_000))
    wide = {
        "exp": rng.uniform(np.log(info.smallest_normal) + 0.5, np.log(info.max) - 1e-4, 50_000),
        "log": any_magnitude,
        "tanh": any_magnitude[any_magnitude > info.smallest_normal],
    }[name]
    x = np.concatenate([wide, rng.uniform(0 if name == "log" else -4, 4, 200_001)]).astype(dtype)
    exact = getattr(np, name)(x.astype(np.longdouble))
    ulps = abs(evaluate(getattr(simd, name), x) - exact) / np.spacing(abs(exact).astype(dtype))
    assert ulps.max() <= 4


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("exp", [0, 710, 1e30, np.inf, -800, -np.inf], [1, np.inf, np.inf, np.inf, 0, 0]),
        ("log", [1, 0, -0.0, -1, np.inf, -np.inf], [0, -np.inf, -np.inf, np.nan, np.inf, np.nan]),
        ("tanh", [0, 50, -1e30, np.inf, -np.inf], [0, 1, -1, 1, -1]),
    ],
)
def test_special_values(name, x, expected, dtype):
    nan_with_payload = np.full(dtype().itemsize, 255, np.uint8).view(dtype)
    x = np.concatenate([np.array([*x, np.nan], dtype), nan_with_payload])
    assert_array_equal(evaluate(getattr(simd, name), x), [*expected, np.nan, np.nan])


@compiled
def add_matrix_product(A, padded_B, out, n, m):
    stride = out.shape[1]
    total = simd.load_tile(out, 0, stride, simd.register_tile(out), n, m)
    left = simd.Rows(A, 0, A.shape[1], 1, n)
    right = simd.Panel(padded_B, 0, padded_B.shape[1])
    total = simd.accumulate(simd.add_product, total, left, right, A.shape[1])
    simd.store_tile(out, 0, stride, total, n, m)


def test_every_ragged_tile_touches_only_its_own(dtype, rng):
    width = simd.panel_width(dtype)
    for n in range(1, simd.TILE_ROWS + 1):
        for m in range(1, width + 1):
            A, B = (rng.integers(9, size=shape).astype(dtype) for shape in [(n, 5), (5, width)])
            out, expected = np.ones((2, simd.TILE_ROWS + 1, width + 1), dtype)
            expected[:n, :m] += A @ B[:, :m]
            add_matrix_product(A, B, out, n, m)
            assert_array_equal(out, expected)


@compiled
def reduce_three_vectors(x, like):
    row = simd.load(x, 0, simd.zeros(like, 1, 3))
    weighted = simd.lane_sum(row * simd.lane_numbers(row))
    found = simd.any_lane(row > 250), simd.any_lane((row == x[-1]) & ~(row < 0))
    return weighted, simd.lane_min(row), simd.lane_max(-row), found, simd.exp(like[0])


def test_reductions_conversions_and_scalars(dtype, rng):
    x = rng.integers(3, 250, 3 * simd.lane_count(dtype), np.uint8)
    *reduced, e = reduce_three_vectors(x, np.ones(1, dtype))
    assert reduced == [x @ np.arange(len(x)), x.min(), -int(x.min()), (False, True)]
    assert_allclose(e, np.e, rtol=2 * np.finfo(dtype).eps)


@compiled
def turn_and_sum(x, turned, sums):
    simd.transpose_block(x, 0, x.shape[1], turned, 0, len(x), len(x), x.shape[1])
    square = simd.square_tile(simd.zeros(x))
    simd.store(sums, 0, simd.row_sums(simd.load_rows(x, 0, x.shape[1], square, len(sums) - 1)))


def test_transposition_and_row_sums(dtype, rng):
    lanes = simd.lane_count(dtype)
    x = rng.integers(99, size=(2 * lanes, 3 * lanes)).astype(dtype)
    turned, sums = np.empty(x.T.shape, dtype), np.empty(lanes, dtype)
    turn_and_sum(x, turned, sums)
    assert_array_equal(turned, x.T)
    assert_array_equal(sums, x[[*range(lanes - 1), lanes - 2], :lanes].sum(axis=1))


def test_aligned_zeros():
    array = simd.aligned_zeros((3, 5), np.float32)
    assert array.ctypes.data % 64 == 0
    assert_array_equal(array, np.zeros((3, 5)))


class Parts(NamedTuple):
    first: simd.Part
    empty: simd.Part
    last: simd.Part


@compiled
def number_parts(scratch, lengths):
    for number, part in enumerate(simd.carve(scratch, lengths)):
        for i in range(len(part)):
            part[i] = number + 1


def test_carved_parts_follow_one_another():
    scratch = np.zeros(6)
    number_parts(scratch, Parts(2, 0, 3))
    assert_array_equal(scratch, [1, 1, 3, 3, 3, 0])


@compiled
def apply_one_of(number, formulas, x):
    return simd.lane_max(simd.switch(number, formulas, simd.zeros(np.float64) + x))


def test_switch_chooses_at_run_time():
    formulas = simd.sqrt, None, simd.log
    assert_allclose([apply_one_of(number, formulas, 4.0) for number in (0, 2)], [2, np.log(4)])
