import math
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

from fastnets import separability_probability


@pytest.mark.parametrize(("N", "m"), [(1, 1), (3, 5), (4, 2), (9, 3), (1000, 30), (5000, 2450)])
def test_matches_exact_arithmetic(N, m):
    exact = Fraction(sum(math.comb(N - 1, k) for k in range(m)), 2 ** (N - 1))
    assert_allclose(separability_probability(N, m), float(exact), rtol=1e-12)


def test_one_half_at_twice_the_dimension():
    m = 10 ** np.arange(13)
    assert_allclose(separability_probability(2 * m, m), 0.5, rtol=1e-9)


@pytest.mark.parametrize(("N", "m"), [(5, 2), (7, 3), (7, 5)])
def test_covers_theorem_by_trying_every_labelling(rng, N, m):
    X = rng.normal(size=(N, m))
    separable = [
        linprog(
            np.zeros(m), X * np.array(labels)[:, None], -np.ones(N), bounds=(None, None)
        ).success
        for labels in product((-1, 1), repeat=N)
    ]
    assert np.mean(separable) == pytest.approx(separability_probability(N, m))


@pytest.mark.parametrize("bad", [0, -1, 2.5, np.nan, np.inf, [3, 0], "3"])
def test_refuses_what_is_no_count(bad):
    with pytest.raises(ValueError, match="n_patterns"):
        separability_probability(bad, 2)
