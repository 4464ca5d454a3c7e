import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge, RidgeCV
from threadpoolctl import threadpool_info

from fastnets.models.solvers.conjugate_gradients import conjugate_gradients
from fastnets.models.solvers.ridge_path import RidgePath, alphas_for
from fastnets.runtime.resources import blas_threads, refuse_oversized


def test_ridge_path_matches_refitting(rng):
    G, y = rng.normal(size=(30, 5)), rng.normal(size=(30, 2))
    U, singular, Vt = np.linalg.svd(G, full_matrices=False)
    path, residuals = (
        RidgePath(singular**2, U.T @ y, alphas_for(singular[0] ** 2, 1e-3)),
        y - U @ U.T @ y,
    )
    outside = RidgeCV(path.alphas, fit_intercept=False, store_cv_results=True).fit(G, y)
    errors = path.leave_one_out(U, residuals, 1 - (U**2).sum(axis=1))
    assert_allclose(errors, outside.cv_results_.sum(axis=(0, 1)))
    assert path.best(errors) == outside.alpha_

    hats = [G @ np.linalg.solve(G.T @ G + alpha * np.eye(5), G.T) for alpha in path.alphas]
    expected = [((y - hat @ y) ** 2).sum() / (1 - hat.trace() / 30) ** 2 for hat in hats]
    assert_allclose(path.generalized(30, 0, (residuals**2).sum()), expected)

    other, targets = rng.normal(size=(9, 5)), rng.normal(size=(9, 2))
    fits = [Ridge(alpha, fit_intercept=False).fit(G, y) for alpha in path.alphas]
    expected = [((fit.predict(other) - targets) ** 2).sum() for fit in fits]
    assert_allclose(path.validation(other @ Vt.T * singular, targets), expected)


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


def test_oversized_work_is_refused():
    with pytest.raises(MemoryError, match=r"This needs 1,000,000\.0 GB.*Do less"):
        refuse_oversized(10**15, "This", "Do less.")


def test_blas_is_limited():
    with blas_threads(1):
        pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    assert all(pool["num_threads"] == 1 for pool in pools)
