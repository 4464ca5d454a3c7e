"""What holds for every public model and function, whatever its family."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from traceback import extract_tb

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

import fastnets as fn

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

BRIEF = {"max_iter": 3, "random_state": 0}
ESTIMATORS = {
    "linear": fn.LinearRegressor(),
    "delta rule": fn.LinearRegressor(solver="sgd", **BRIEF),
    "mlp": fn.MLPRegressor(7, **BRIEF),
    "mlp classifier": fn.MLPClassifier(7, **BRIEF),
    "autoencoder": fn.Autoencoder(hidden_layer_sizes=7, **BRIEF),
    "thermometer": fn.ThermometerEncoder(),
    "neighbors": fn.NearestNeighbors(2),
    "knn": fn.KNeighborsRegressor(2, weights="distance"),
    "knn classifier": fn.KNeighborsClassifier(2),
    "local": fn.LocallyWeightedRegressor(),
    "regularization": fn.RegularizationNetwork(),
    "rbf": fn.RBFNetworkRegressor(random_state=0),
    "rbf by steps": fn.RBFNetworkRegressor(solver="adam", **BRIEF),
    "rbf classifier": fn.RBFNetworkClassifier(random_state=0),
    "rbf features": fn.RBFFeatures(random_state=0),
}
# These take missing cells, and match columns by name.
TABULAR = {
    "table encoder": fn.TableEncoder(),
    "tabular": fn.TabularRegressor(n_members=1, random_state=0),
    "tabular classifier": fn.TabularClassifier(n_members=1, random_state=0),
}
every_strict_estimator = pytest.mark.parametrize("name", [*ESTIMATORS])
ESTIMATORS |= TABULAR
FUNCTIONS = {
    "kernel_matrix": lambda X, y, Q: fn.kernel_matrix(Q, X),
    "kernel_matvec": lambda X, y, Q: fn.kernel_matvec(Q, X, y),
    "kernel_operator": lambda X, y, Q: fn.kernel_operator(Q, X) @ np.asarray(y),
    "lowess": lambda X, y, Q: fn.lowess(np.asarray(X)[:, 0], y, x_new=np.asarray(Q)[:, 0]),
    "interpolator": lambda X, y, Q: fn.RBFInterpolator(X, y)(Q),
    "local interpolator": lambda X, y, Q: fn.RBFInterpolator(X, y, neighbors=12)(Q),
}
WEIGHTED = [
    name for name in ESTIMATORS if name not in ("thermometer", "neighbors", "table encoder")
]
every_estimator = pytest.mark.parametrize("name", ESTIMATORS)
everything = pytest.mark.parametrize("name", [*ESTIMATORS, *FUNCTIONS])

# Whole numbers are classes and targets alike.
X, Q = np.random.default_rng(0).normal(size=(2, 60, 3))
Y = np.digitize(X[:, 0] + X[:, 1], [-0.5, 0.5]).astype(float)


def answer(model, Q):
    for method in ("predict_proba", "predict", "transform"):
        if hasattr(model, method):
            return getattr(model, method)(Q)
    return np.hstack(model.kneighbors(Q))


def run(name, X, y, Q, *weights):
    if name in FUNCTIONS:
        return FUNCTIONS[name](X, y, Q)
    return answer(clone(ESTIMATORS[name]).fit(X, y, *weights), Q)


@cache
def expected(name):
    return run(name, X.copy(), Y.copy(), Q.copy())


def test_no_estimator_is_left_out():
    public = [getattr(fn, name) for name in fn.__all__]
    classes = {
        each for each in public if isinstance(each, type) and issubclass(each, BaseEstimator)
    }
    assert classes == set(map(type, ESTIMATORS.values()))


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    return np.frombuffer(bytearray(b"." + array.tobytes()), offset=1).reshape(array.shape)


FORMS = {
    "plain": np.copy,
    "list": np.ndarray.tolist,
    "pandas": lambda a: (pd.Series if a.ndim == 1 else pd.DataFrame)(a, np.arange(len(a))[::-1]),
    "nullable": lambda a: (pd.Series if a.ndim == 1 else pd.DataFrame)(a, dtype="Float64"),
    "polars": lambda a: pl.Series(a) if a.ndim == 1 else pl.DataFrame(a),
    "read-only": read_only,
    "strided": lambda a: np.repeat(a[::-1], 2, axis=-1)[::-1][..., ::2],
    "fortran": lambda a: np.array(a, order="F"),
    "big-endian": lambda a: a.astype(">f8"),
    "unaligned": unaligned,
}


@everything
@pytest.mark.parametrize("form", FORMS)
def test_any_form_gives_the_same_result_and_is_left_alone(name, form):
    inputs = [FORMS[form](array) for array in (X, Y, Q)]
    assert_array_equal(run(name, *inputs), expected(name))
    assert_array_equal(np.column_stack(inputs), np.column_stack([X, Y, Q]))


@everything
def test_memory_maps_give_the_same_result(name, tmp_path):
    for stem, array in {"X": X, "y": Y, "Q": Q}.items():
        np.save(tmp_path / stem, array)
    maps = (np.load(tmp_path / f"{stem}.npy", mmap_mode="r") for stem in "XyQ")
    assert_array_equal(run(name, *maps), expected(name))


@pytest.mark.parametrize("name", WEIGHTED)
def test_weights_are_left_alone_and_the_model_owns_its_data(name):
    originals = X, Y, np.arange(60.0) % 3
    inputs = [array.copy() for array in originals]
    model = clone(ESTIMATORS[name]).fit(*inputs)
    for array, original in zip(inputs, originals, strict=True):
        assert_array_equal(array, original)
        array[:] = 7
    assert_array_equal(answer(model, Q), answer(clone(model).fit(*originals), Q))


@every_strict_estimator
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_swapped_columns_are_refused(name, frame):
    table = frame(dict(zip("abc", X.T, strict=True)))
    model = clone(ESTIMATORS[name]).fit(table, Y)
    methods = (
        "predict predict_proba predict_interval gradient transform kneighbors radius_neighbors"
    )
    for method in filter(None, (getattr(model, each, None) for each in methods.split())):
        with pytest.raises(ValueError, match="same order"):
            method(table[["b", "a", "c"]])


@every_strict_estimator
def test_a_failed_fit_changes_nothing(name):
    model, spoilt = clone(ESTIMATORS[name]), X[:, :2].copy()
    spoilt[-1, -1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        model.fit(spoilt, Y)
    assert vars(model).keys() == vars(clone(model)).keys()
    with pytest.raises(NotFittedError):
        answer(model, Q)
    model.fit(X, Y)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(spoilt, Y + 1)
    assert_array_equal(answer(model, Q), expected(name))


@every_estimator
def test_sparse_input_is_refused(name):
    with pytest.raises(TypeError, match="sparse"):
        run(name, sparse.csr_array(X), Y, Q)


@pytest.mark.parametrize("name", [*ESTIMATORS, "interpolator"])
def test_threads_can_share_a_model(name):
    """It is fresh from a pickle, so they also race to build whatever it derives."""
    is_estimator = name in ESTIMATORS
    model = clone(ESTIMATORS[name]).fit(X, Y) if is_estimator else fn.RBFInterpolator(X, Y)
    ask = answer if is_estimator else fn.RBFInterpolator.__call__
    shared = pickle.loads(pickle.dumps(model))
    queries = [np.tile(Q + k, (1 + k % 4 * 15, 1)) for k in range(24)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda rows: ask(shared, rows), queries))
    for rows, result in zip(queries, results, strict=True):
        assert_array_equal(result, ask(model, rows))


@every_estimator
def test_grid_search_in_two_processes(name):
    model = ESTIMATORS[name]
    grid = {"n_bits": [3, 4]} if name == "thermometer" else {"n_jobs": [1, None]}
    grid = {} if name == "table encoder" else grid
    searches = [
        GridSearchCV(model, grid, scoring=scorer(), cv=2, n_jobs=n_jobs, error_score="raise")
        for n_jobs in (1, 2)
    ]
    scores = [search.fit(X, Y).cv_results_["mean_test_score"] for search in searches]
    assert_allclose(*scores, rtol=1e-6)


def scorer():
    """A local function travels by value, so the workers need not import this file."""

    def score(model, X, y):
        if hasattr(model, "score"):
            return model.score(X, y)
        return np.mean(model.transform(X) if hasattr(model, "transform") else model.kneighbors(X))

    return score


@st.composite
def tables(draw, shape, dtype):
    """Normal or much repeated values, in any units, perhaps with one extreme entry."""
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    values = rng.normal(size=shape) if draw(st.booleans()) else rng.integers(3, size=shape) * 1.0
    if np.dtype(dtype).kind != "f":
        return (abs(values) * draw(st.sampled_from([1, 50]))).astype(dtype)
    limits = np.finfo(dtype)
    sizes = st.sampled_from(
        [1.0, 0.0, *map(float, (limits.max / 99, limits.max**0.5, limits.tiny))]
    )
    values = values * draw(st.just(1.0) | sizes) + draw(st.just(0.0) | sizes)
    if draw(st.booleans()):
        ends = [limits.max, limits.min, limits.smallest_subnormal, limits.max**0.5]
        values.flat[rng.integers(values.size)] = draw(st.sampled_from(ends))
    return values.astype(dtype)


@pytest.mark.kernel
@everything
@pytest.mark.filterwarnings("ignore")
@settings(max_examples=30)
@given(data=st.data())
def test_no_input_crashes_or_gives_nan(name, data):
    n, m = (data.draw(st.sampled_from([33, 1, 2, 3, 7, 17, 65, 201])) for _ in range(2))
    d = data.draw(st.sampled_from([3, 1, 2, 5, 9, 17, 33]))
    # Native integers would each compile code of their own; big-endian ones are converted.
    dtype = data.draw(st.sampled_from(["f8", "f4", "f2", "?", ">i8"]))
    form = FORMS[data.draw(st.sampled_from(["plain", "read-only", "strided", "fortran"]))]
    X, Q = (form(data.draw(tables((rows, d), dtype))) for rows in (n, m))
    is_wild = "classifier" not in name and data.draw(st.booleans())
    y = data.draw(tables(n, np.float64)) if is_wild else np.arange(n) % 3.0
    has_weights = name in WEIGHTED and data.draw(st.booleans())
    weights = [abs(data.draw(tables(n, np.float64)))] if has_weights else []
    try:
        result = run(name, X, y, Q, *weights)
    except ValueError as error:
        # A refusal of our own is fine. Divergence, or what leaks from NumPy or SciPy, is not.
        is_ours = extract_tb(error.__traceback__)[-1].filename.startswith(fn.__path__[0])
        if not is_ours or isinstance(error, fn.DivergenceError):
            raise
    else:
        assert len(result) == m
        assert np.isfinite(result).all()


def test_numpy_integers_act_like_integers(rng):
    X, y = rng.random((50, 2)), rng.random(50)
    for make in (
        lambda whole: fn.LocallyWeightedRegressor(degree=whole(2)),
        lambda whole: fn.MLPRegressor(max_iter=2, tol=None, random_state=whole(3)),
    ):
        plain, numpy = (make(whole).fit(X, y).predict(X) for whole in (int, np.int64))
        assert np.array_equal(plain, numpy)


def test_a_count_is_not_taken_for_centres(rng):
    with pytest.raises(ValueError, match="centers must be 2-D"):
        fn.RBFNetworkRegressor(centers=10).fit(rng.random((50, 2)), rng.random(50))


def test_help_needs_no_extras(run_python):
    code = """
        import pydoc, sys, fastnets
        sys.modules["dask"] = sys.modules["matplotlib"] = None
        print(pydoc.render_doc(fastnets, renderer=pydoc.plaintext))
    """
    assert "kernel_matrix(" in run_python(code)
