import signal
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge, RidgeCV

from fastnets import RBFInterpolator, RegularizationNetwork
from fastnets.models.solvers import factorizations
from fastnets.models.solvers.conjugate_gradients import conjugate_gradients
from fastnets.models.solvers.ridge_path import RidgePath, alphas_for


def test_ridge_path_matches_refitting(rng):
    G, y = rng.normal(size=(30, 5)), rng.normal(size=(30, 2))
    U, singular, Vt = np.linalg.svd(G, full_matrices=False)
    path, residuals = (
        RidgePath(singular**2, U.T @ y, alphas_for(singular[0] ** 2, 1e-3)),
        y - U @ U.T @ y,
    )
    outside = RidgeCV(path.alphas, fit_intercept=False, store_cv_results=True).fit(G, y)
    errors = path.leave_one_out(U, residuals, 1 - (U**2).sum(axis=1))
    assert_allclose(errors.sum(axis=1), outside.cv_results_.sum(axis=(0, 1)))
    assert path.best(errors) == outside.alpha_

    hats = [G @ np.linalg.solve(G.T @ G + alpha * np.eye(5), G.T) for alpha in path.alphas]
    expected = [((y - hat @ y) ** 2).sum() / (1 - hat.trace() / 30) ** 2 for hat in hats]
    assert_allclose(path.generalized(30, 0, (residuals**2).sum(axis=0)).sum(axis=1), expected)

    other, targets = rng.normal(size=(9, 5)), rng.normal(size=(9, 2))
    fits = [Ridge(alpha, fit_intercept=False).fit(G, y) for alpha in path.alphas]
    expected = [((fit.predict(other) - targets) ** 2).sum() for fit in fits]
    assert_allclose(path.validation(other @ Vt.T * singular, targets).sum(axis=1), expected)


def test_conjugate_gradients_solves_columns_of_any_size(rng):
    root = rng.normal(size=(40, 20))
    A, right = root.T @ root, rng.normal(size=(20, 3)) * [1e200, 1e-200, 0]
    solution, n_steps = conjugate_gradients(A.dot, lambda r: r, right, 1e-12, 99)
    assert_allclose(solution, np.linalg.solve(A, right))
    assert n_steps > 1
    assert conjugate_gradients(A.dot, np.linalg.inv(A).dot, right, 1e-12, 99)[1] == 1
    with pytest.warns(ConvergenceWarning, match="after 2 steps"):
        conjugate_gradients(A.dot, lambda r: r, right, 1e-12, 2)
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        conjugate_gradients((-A).dot, lambda r: r, right, 1e-12, 99)


@pytest.fixture
def small_blocks(monkeypatch):
    sizes = {"BLOCK": 40, "_CHOLESKY_PANEL": 24, "_LU_PANEL": 16, "_PIVOT_PANEL": 8}
    for name, size in {**sizes, "_REFLECTOR_PANEL": 4, "_WIDEST_TRIANGLE": 5}.items():
        monkeypatch.setattr(factorizations, name, size)


def lower_half(matrix):
    return np.asfortranarray(np.where(np.tri(len(matrix)), matrix, np.nan))


@given(n=st.integers(1, 150))
def test_cholesky_in_blocks_matches_numpy(small_blocks, dtype, n):
    root = np.random.default_rng(n).normal(size=(2 * n + 9, n))
    A = root.T @ root
    factor = factorizations.cholesky(lower_half(A.astype(dtype)))
    assert_allclose(factor, lower_half(np.linalg.cholesky(A)), atol=200 * np.finfo(dtype).eps)


@given(n=st.integers(1, 150))
def test_pivoted_solvers_in_blocks_match_numpy(small_blocks, n):
    A, right = np.hsplit(np.random.default_rng(n).normal(size=(n, n + 2)), [n])
    found = factorizations.general_solver(A.copy("F"))(right)
    assert_allclose(found, np.linalg.solve(A, right), atol=1e-9)
    found = factorizations.symmetric_solver(lower_half(A + A.T))(right)
    assert_allclose(found, np.linalg.solve(A + A.T, right), atol=1e-9)


@given(n=st.integers(1, 150), unit=st.sampled_from([1, 1e-200, 1e200]))
def test_eigh_in_blocks_matches_numpy(small_blocks, n, unit):
    A = np.random.default_rng(n).normal(size=(n, n))
    values, vectors = factorizations.eigh(lower_half(unit * (A + A.T)))
    assert_allclose(values / unit, np.linalg.eigvalsh(A + A.T), atol=1e-11)
    assert_allclose(vectors * (values / unit) @ vectors.T, A + A.T, atol=1e-11)


@pytest.mark.parametrize("name", ["definite_solver", "symmetric_solver", "general_solver"])
def test_factorizations_refuse_what_they_cannot_do(small_blocks, name):
    solver = getattr(factorizations, name)
    with pytest.raises(np.linalg.LinAlgError, match="working precision"):
        solver(np.diag(1.0 * (np.arange(100) != 90)).T)
    with pytest.raises(ValueError, match="Fortran"):
        solver(np.eye(3))


def test_a_direct_solve_shows_its_progress(small_blocks, rng, capsys):
    X = rng.normal(size=(100, 2))
    loud, quiet = (RegularizationNetwork(sigma=1, alpha=1, verbose=v) for v in (True, False))
    assert_array_equal(loud.fit(X, X[:, 0]).dual_coef_, quiet.fit(X, X[:, 0]).dual_coef_)
    assert "factorising: 100%" in capsys.readouterr().err


@pytest.mark.slow
def test_a_dense_solve_beyond_the_reach_of_threaded_lapack(rng):
    X = rng.random((26_000, 4))
    y = np.sin(X.sum(axis=1))
    assert_allclose(RBFInterpolator(X, y, n_jobs=2)(X[:50]), y[:50], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cholesky", "symmetric_solver", "general_solver", "eigh"])
def test_signals_get_through_during_a_factorization(rng, name):
    n = 4000 if name == "eigh" else 12_000
    matrix, ticks = rng.random((n, n)).T, [time.process_time()]
    matrix[np.diag_indices(n)] += n
    signal.signal(signal.SIGVTALRM, lambda *_: ticks.append(time.process_time()))
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.01, 0.01)
    getattr(factorizations, name)(matrix)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    gaps = np.diff([*ticks, time.process_time()])
    assert gaps.max() < gaps.sum() / 3
