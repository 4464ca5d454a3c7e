import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import interpolate as outside
from scipy.linalg import LinAlgWarning

from fastnets import RBFInterpolator
from fastnets.reference import interpolation as twin

pytestmark = pytest.mark.filterwarnings("error")
both_ways = pytest.mark.parametrize("neighbors", [None, 15])
SHARED_KERNELS = (
    *("linear", "thin_plate_spline", "cubic", "quintic"),
    *("multiquadric", "inverse_multiquadric", "inverse_quadratic", "gaussian"),
)


def waves(X):
    return np.sin(4 * X).sum(axis=1)


@pytest.fixture
def sites(rng):
    return rng.random((60, 2))


@pytest.fixture
def queries(rng):
    return rng.random((25, 2))


def test_twin_matches_scipy(sites, queries):
    expected = outside.RBFInterpolator(sites, waves(sites), 9, 0.1)(queries)
    found = twin.interpolate_locally(
        sites, waves(sites), queries, 9, "thin_plate_spline", 1, 1, 0.1
    )
    assert_allclose(found, expected)


@pytest.mark.kernel
@given(k=st.integers(15, 50), d=st.integers(1, 4), degree=st.integers(-1, 2), t=st.integers(1, 10))
def test_matches_twin(k, d, degree, t):
    rng = np.random.default_rng(k)
    X, values, Q = rng.random((48, d)), rng.random((48, t)), rng.random((30, d))
    found = RBFInterpolator(X, values, k, 0.01, "gaussian", 2**0.5, degree)(Q)
    expected = twin.interpolate_locally(X, values, Q, k, "gaussian", 0.5, degree, 0.01)
    assert_allclose(found, expected, rtol=1e-8, atol=1e-9)


@both_ways
@pytest.mark.parametrize("kernel", SHARED_KERNELS)
def test_matches_scipy(rng, sites, queries, kernel, neighbors):
    values = rng.normal(size=(60, 2, 3)) + 1j * rng.normal(size=(60, 2, 3))
    for smoothing, degree in [(0.0, None), (rng.random(60), 3), (0.01, -1)]:
        arguments = 30 * sites, values, neighbors, smoothing, kernel, 0.3, degree
        expected = outside.RBFInterpolator(*arguments)(30 * queries)
        assert_allclose(RBFInterpolator(*arguments)(30 * queries), expected, rtol=1e-6)


def test_very_many_neighbors(rng):
    X, Q = rng.random((330, 2)), rng.random((5, 2)).repeat(2, axis=0)
    expected = outside.RBFInterpolator(X, waves(X), 310)(Q)
    assert_allclose(RBFInterpolator(X, waves(X), 310)(Q), expected)


@both_ways
def test_one_huge_smoothing_only_removes_its_site(sites, queries, neighbors):
    values, smoothing = waves(sites), np.where(np.arange(60) == 0, 1e18, 0)
    f = RBFInterpolator(sites, values + (smoothing > 0), neighbors, smoothing)
    assert_allclose(f(sites[1:]), values[1:], atol=1e-9)
    assert abs(f(sites[:1]) - values[0]) < 0.2


@both_ways
@pytest.mark.parametrize(("kernel", "degree"), [("thin_plate_spline", 3), ("gaussian", -1)])
def test_gradient_matches_finite_differences(sites, queries, kernel, degree, neighbors):
    values = np.column_stack([waves(sites), 50j * sites[:, 0] ** 2])
    f = RBFInterpolator(9 * sites, values, neighbors, 0, kernel, 1, degree)
    expected = [(f(9 * queries + h) - f(9 * queries - h)) / 2e-6 for h in 1e-6 * np.eye(2)]
    assert_allclose(f.gradient(9 * queries), np.stack(expected, axis=-1), rtol=1e-5, atol=1e-5)
    assert np.isfinite(f.gradient(9 * sites)).all()


@both_ways
def test_equal_sites_get_their_mean(sites, neighbors):
    values = waves(sites)
    f = RBFInterpolator(np.vstack([sites, sites[:1]]), np.r_[values, values[0] + 1], neighbors)
    assert_allclose(f(sites), values + 0.5 * (np.arange(60) == 0), atol=1e-9)


@both_ways
@pytest.mark.parametrize("kernel", ["thin_plate_spline", "cubic", "gaussian"])
def test_nearly_equal_sites_get_their_mean_and_a_warning(sites, kernel, neighbors):
    values = waves(sites)
    X, d = np.vstack([sites, sites[:1] + 1e-13]), np.r_[values, values[0] + 1]
    with pytest.warns(LinAlgWarning, match=r"misfit of 0\.[57]"):
        found = RBFInterpolator(X, d, neighbors, kernel=kernel, epsilon=8)(sites)
    assert_allclose(found, values + 0.5 * (np.arange(60) == 0), atol=1e-2)


@both_ways
def test_flat_kernel_is_reported(rng, sites, neighbors):
    with pytest.warns(LinAlgWarning, match="ill-conditioned"):
        found = RBFInterpolator(sites, rng.random(60), neighbors, 0, "gaussian", 0.01)(sites)
    assert abs(found).max() < 2


@pytest.mark.parametrize("angle", [0, 0.7])
def test_sites_on_parallel_lines(angle):
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    X = np.array([(x, y) for y in (0, 1, 2) for x in np.linspace(0, 1, 30)]) @ turn
    f = RBFInterpolator(X, X @ [2, 3] + 1, neighbors=6)
    on_and_between = np.array([[0.41, 1], [0.9, 2], [0.5, 0.3]]) @ turn
    assert_allclose(f(on_and_between), on_and_between @ [2, 3] + 1)
    assert_allclose(f.gradient(on_and_between), [[2, 3]] * 3)


@both_ways
def test_sites_on_one_line_say_nothing_of_the_rest(neighbors):
    X = np.linspace(0, 1, 30)[:, None] * [1, 2]
    with pytest.warns(LinAlgWarning, match="lie on a line"):
        found = RBFInterpolator(X, X[:, 0], neighbors)([[0.25, 0.5], [0, 1]])
    assert found[0] == pytest.approx(0.25)


@both_ways
def test_constant_column_changes_nothing(sites, queries, neighbors):
    wide_sites, wide_queries = (np.insert(X, 1, 1e9, axis=1) for X in (sites, queries))
    expected = RBFInterpolator(sites, waves(sites), neighbors)(queries)
    assert_allclose(RBFInterpolator(wide_sites, waves(sites), neighbors)(wide_queries), expected)


@both_ways
@pytest.mark.parametrize("epsilon", [3, "auto"])
def test_constant_values(sites, queries, neighbors, epsilon):
    f = RBFInterpolator(sites, np.full(60, 1000), neighbors, 0, "gaussian", epsilon)
    assert_array_equal(f(100 * queries), 1000)


@both_ways
@pytest.mark.parametrize("unit", [1e-300, 1e300])
def test_extreme_units(sites, queries, neighbors, unit):
    expected = RBFInterpolator(sites, waves(sites), neighbors)(queries)
    found = RBFInterpolator(sites * unit, waves(sites) * unit, neighbors)(queries * unit)
    assert_allclose(found / unit, expected)


def leave_one_out(X, d, neighbors, **options):
    misses = [
        outside.RBFInterpolator(np.delete(X, i, 0), np.delete(d, i), neighbors, **options)(X[[i]])
        for i in range(len(X))
    ]
    return np.mean((np.concatenate(misses) - d) ** 2)


@both_ways
@pytest.mark.parametrize("kernel", ["thin_plate_spline", "multiquadric"])
def test_automatic_smoothing_minimises_leave_one_out(rng, sites, kernel, neighbors):
    X, d = 40 * sites, waves(sites) + rng.normal(0, 0.2, 60)
    options = {"kernel": kernel, "epsilon": 0.2}
    f = RBFInterpolator(X, d, neighbors, "auto", **options)
    less, chosen, more = (
        leave_one_out(X, d, neighbors, smoothing=f.smoothing[0] * factor, **options)
        for factor in (0.25, 1, 4)
    )
    assert chosen < min(less, more)
    assert_allclose(f(X), outside.RBFInterpolator(X, d, neighbors, f.smoothing, **options)(X))


@both_ways
def test_automatic_epsilon_minimises_leave_one_out(sites, neighbors):
    X, d = 40 * sites, 1 / (1 + 30 * ((sites - 0.5) ** 2).sum(axis=1))
    f = RBFInterpolator(X, d, neighbors, kernel="gaussian", epsilon="auto")
    less, chosen, more = (
        leave_one_out(X, d, neighbors, kernel="gaussian", epsilon=f.epsilon * factor)
        for factor in (0.5**0.5, 1, 2**0.5)
    )
    assert chosen < min(less, more)
    assert_allclose(f(X), d, atol=1e-6)


@pytest.mark.parametrize("neighbors", [None, 30])
def test_both_automatic(rng, queries, neighbors):
    X = rng.random((200, 2))
    f = RBFInterpolator(
        X, waves(X) + rng.normal(0, 0.1, 200), neighbors, "auto", "gaussian", "auto"
    )
    assert np.std(f(queries) - waves(queries)) < 0.06


def test_too_many_sites_are_refused_naming_neighbors(rng):
    X = rng.random((1_000_000, 2))
    with pytest.raises(MemoryError, match="neighbors="):
        RBFInterpolator(X, X[:, 0])


@both_ways
def test_state_is_private_and_threads_change_nothing(rng, sites, neighbors):
    values, Q = waves(sites), rng.random((3000, 2))
    f = RBFInterpolator(sites, values, neighbors)
    sites[:] = values[:] = 0
    expected, twin_f = f(Q), pickle.loads(pickle.dumps(f))
    twin_f.n_jobs = 1
    assert expected.any()
    assert_array_equal(twin_f(Q), expected)
    assert_array_equal(twin_f(Q[7:8]), expected[7:8])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [[0], [1], [np.nan]]}, "y contains NaN in row 2"),
        ({"d": [0, np.inf, 1]}, "d contains infinity"),
        ({"d": np.ma.masked_equal([0, 1, 2], 1)}, "masked"),
        ({"y": np.empty((0, 1)), "d": []}, "y is empty"),
        ({"neighbors": 0}, "neighbors"),
        ({"neighbors": 1}, "At least 2"),
        ({"smoothing": -1}, "not negative"),
        ({"smoothing": "loo"}, "smoothing"),
        ({"epsilon": 0}, "epsilon"),
        ({"epsilon": 1e200, "kernel": "gaussian"}, "out of all proportion"),
        ({"degree": -2}, "degree"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        RBFInterpolator(**{"y": [[0], [1], [2]], "d": [0, 1, 0]} | arguments)


@both_ways
@pytest.mark.parametrize(("x", "message"), [(np.inf, "x contains infinity"), (1e300, "too far")])
def test_bad_queries(sites, neighbors, x, message):
    with pytest.raises(ValueError, match=message):
        RBFInterpolator(sites, waves(sites), neighbors)([[x, 0]])


def test_functions_do_not_import_scikit_learn(run_python):
    code = """
        import sys
        from fastnets import RBFInterpolator, kernel_operator, separability_probability
        print("sklearn" in sys.modules)
    """
    assert run_python(code) == "False"


@pytest.mark.parametrize(("kernel", "far"), [("cubic", 1e6), ("quintic", 1e4)])
def test_stray_site_does_not_spoil_the_rest(sites, queries, kernel, far):
    X = np.vstack([sites, [far, far]])
    with pytest.warns(LinAlgWarning, match="misfit"):
        f = RBFInterpolator(X, waves(X), kernel=kernel)
    usual = abs(RBFInterpolator(sites, waves(sites), kernel=kernel)(queries) - waves(queries)).max()
    assert abs(f(queries) - waves(queries)).max() < 3 * usual
    assert_allclose(f(sites), waves(sites), atol=1e-5)


def test_automatic_epsilon_ignores_a_stray_site(sites, queries):
    X = np.vstack([sites, [1e6, 1e6]])
    f = RBFInterpolator(X, waves(X), kernel="gaussian", epsilon="auto")
    assert np.std(f(queries) - waves(queries)) < 0.05


def test_copies_do_not_fool_automatic_smoothing(rng, sites, queries):
    noisy = waves(sites) + rng.normal(0, 0.2, len(sites))
    once = RBFInterpolator(sites, noisy, smoothing="auto")
    thrice = RBFInterpolator(np.tile(sites, (3, 1)), np.tile(noisy, 3), smoothing="auto")
    assert_allclose(thrice(queries), once(queries), atol=1e-8)


def test_swapped_columns_are_refused(sites):
    frame = pytest.importorskip("pandas").DataFrame(sites, columns=["a", "b"])
    with pytest.raises(ValueError, match="columns"):
        RBFInterpolator(frame, waves(sites))(frame[["b", "a"]])


@pytest.mark.parametrize("neighbors", [None, 15])
def test_empty_and_nan_queries_and_powers_are_scipys(sites, neighbors):
    values = np.c_[waves(sites), sites[:, 0] * 1j]
    ours = RBFInterpolator(sites, values, neighbors, degree=2)
    theirs = outside.RBFInterpolator(sites, values, degree=2)
    queries = np.array([sites[3], [np.nan, 0], sites[5]])
    assert_allclose(ours(queries), theirs(queries), atol=1e-7)
    assert np.isnan(ours.gradient(queries)).all(axis=(1, 2)).tolist() == [False, True, False]
    assert ours(queries[:0]).shape == theirs(queries[:0]).shape == (0, 2)
    assert ours.powers.tolist() == theirs.powers.tolist()
