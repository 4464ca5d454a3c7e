import json
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from stored_models import FOLDER, RECIPES

import fastnets as fn
from fastnets.models.data import arrays
from fastnets.storage.files import VERSION

EPOCH = {"max_iter": 1, "tol": None, "early_stopping": True, "random_state": 0}
RBF = {"n_centers": 8, "sigma": 4.0}
STREAMING_FITS = {
    "linear": fn.LinearRegressor(),
    "delta_rule": fn.LinearRegressor(solver="sgd", **EPOCH),
    "mlp": fn.MLPRegressor((8,), **EPOCH),
    "mlp_classifier": fn.MLPClassifier((8,), **EPOCH),
    "autoencoder": fn.Autoencoder(2, hidden_layer_sizes=(), **EPOCH),
    "rbf": fn.RBFNetworkRegressor(**RBF, random_state=0),
    "rbf_classifier": fn.RBFNetworkClassifier(**RBF, random_state=0),
    "rbf_adam": fn.RBFNetworkRegressor(**RBF, solver="adam", **EPOCH),
}
# Kernels read the first where it lies. The others are converted, block by block.
LAYOUTS = [
    ("<f8", False),
    (">i4", True),
    *(
        pytest.param((kind, False), marks=pytest.mark.slow)
        for kind in ("u1", "i2", "f2", "f4", "?")
    ),
]


def mapped(path, shape, dtype="f8", is_fortran=False):
    """A read-only map of random numbers, written in blocks."""
    rng = np.random.default_rng(0)
    X = np.lib.format.open_memmap(path, "w+", dtype, shape, is_fortran)
    for rows in arrays.row_slices(len(X), 8 * shape[1]):
        X[rows] = rng.integers(0, 4, X[rows].shape, np.uint8)
    X.flush()
    return np.load(path, mmap_mode="r")


def with_peak(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(arrays, "BLOCK_BYTES", 2**16)


@pytest.fixture(scope="module", params=LAYOUTS, ids=str)
def table(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("maps") / "X.npy"
    yield mapped(path, (1_000_000, 8), *request.param)
    path.unlink()


@pytest.mark.parametrize("name", STREAMING_FITS)
def test_fits_stream(name, table, small_blocks):
    model, y = STREAMING_FITS[name], table[:, :2].sum(axis=1, dtype=np.float64)
    y = y.astype(int) if is_classifier(model) else y
    expected = clone(model).fit(np.array(table, arrays.compute_dtype(table), order="C"), y)
    found, peak = with_peak(lambda: clone(model).fit(table, y))
    assert peak < 0.45 * 8 * table.size
    apply = "transform" if name == "autoencoder" else "predict"
    assert_allclose(*(getattr(m, apply)(table[:99]) for m in (found, expected)), 1e-5, 1e-5)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("name", RECIPES)
def test_predictions_stream(name, layout, tmp_path, small_blocks):
    model = fn.load(FOLDER / f"v{VERSION}" / f"{name}.npz")
    X = mapped(tmp_path / "X.npy", (60_000, 3), *layout)
    for method in ("predict", "predict_proba", "transform", "kneighbors", "__call__"):
        if apply := getattr(model, method, None):
            expected = np.asarray(apply(np.array(X[-5000:], arrays.compute_dtype(X))))
            apply(X[:9])  # Compiling for this dtype takes memory too.
            found, peak = with_peak(lambda: apply(X))
            found = np.asarray(found)
            assert peak - found.nbytes < 0.9 * 8 * X.size, method
            check = assert_allclose if found.dtype.kind == "f" else assert_array_equal
            check(found[:, -5000:] if method == "kneighbors" else found[-5000:], expected)


def test_a_kernel_matrix_fills_a_memory_map(tmp_path, rng):
    X = rng.normal(size=(1000, 3))
    expected = fn.kernel_matrix(X)
    out = np.lib.format.open_memmap(tmp_path / "K.npy", "w+", np.float64, expected.shape)
    assert with_peak(lambda: fn.kernel_matrix(X, out=out))[1] < out.nbytes / 10
    assert_array_equal(np.load(tmp_path / "K.npy"), expected)


@pytest.fixture
def big_file(tmp_path):
    yield tmp_path / "big.npy"
    (tmp_path / "big.npy").unlink(missing_ok=True)


@pytest.mark.slow
def test_a_table_of_more_than_two_billion_entries(big_file):
    X = mapped(big_file, (2**25 + 5000, 64), np.uint8)
    y = X[:, 0] + np.float32(2) * X[:, -1]
    for name in ("linear", "delta_rule"):
        model = clone(STREAMING_FITS[name]).fit(X, y)
        assert_allclose(model.predict(X)[-5000:], y[-5000:], atol=1e-2)


@pytest.mark.slow
@pytest.mark.skipif(not sys.platform.startswith("linux"), reason="needs Linux")
def test_two_gigabytes_train_in_600_megabytes(big_file, run_python):
    """The map's own pages do not count: the system drops them when it needs to."""
    mapped(big_file, (2**24, 16))
    code = f"""
        import json, re, sys, threading, time
        sys.path += [{str(FOLDER)!r}, {str(FOLDER.parent)!r}]
        import numpy as np
        from test_large_data import STREAMING_FITS
        X, peaks = np.load({str(big_file)!r}, mmap_mode="r"), {{}}
        y = X[:, 0].astype(np.uint8)

        def watch():
            while True:
                kilobytes = re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1]
                peaks[name] = max(peaks.get(name, 0), int(kilobytes) * 1024 / 1e6)
                time.sleep(0.01)

        name = "linear"
        threading.Thread(target=watch, daemon=True).start()
        for name, model in STREAMING_FITS.items():
            model.fit(X, y)
        print(json.dumps(peaks))
    """
    megabytes = json.loads(run_python(code))
    print(megabytes)
    assert megabytes.keys() == STREAMING_FITS.keys()
    assert max(megabytes.values()) < 600
