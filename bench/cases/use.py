"""Using a model: predictions, slopes, streams, frames, files and Dask."""

from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench.case import Job, cases, fit, row
from bench.cases.rbf import FIXED
from bench.cases.training import ADAM
from bench.datasets import blobs, points, waves

MODELS = {
    "linear": lambda lib: lib.LinearRegressor(),
    "mlp": lambda lib: lib.MLPRegressor(hidden_layer_sizes=(100,), **ADAM),
    "neighbors": lambda lib: lib.KNeighborsRegressor(n_neighbors=5),
    "regularization": lambda lib: lib.RegularizationNetwork(fit_intercept=False, **FIXED),
    "rbf": lambda lib: lib.RBFNetworkRegressor(centers=waves(100, 8).X, **FIXED),
}


def fitted(lib, model, n=2000):
    X, y, *_ = waves(min(n, 2000), 8)
    return MODELS[model](lib).fit(X, y)


@cases(
    *(row(name, model=name) for name in MODELS if name != "mlp"),
    row("mlp", model="mlp", target=8, quick=True),
    n=2000,
    rivals=("sklearn",),
)
def one_row(lib, n, model):
    trained, (*_, X_test, y_test) = fitted(lib, model, n), waves(n, 8)
    x = X_test[:1]
    return Job(lambda: trained.predict(x), lambda _: trained.predict(X_test), y_test)


@cases(*(row(name, model=name) for name in MODELS), n=50_000, rivals=("sklearn",))
def predict(lib, n, model):
    trained, (X, y, *_) = fitted(lib, model), waves(n, 8)
    return Job(lambda: trained.predict(X), truth=y)


@cases(*(row(name, model=name) for name in ("mlp", "regularization", "rbf")), n=50_000)
def gradient(lib, n, model):
    trained, X = fitted(lib, model), waves(n, 8).X
    return Job(lambda: trained.gradient(X))


@cases(n=5000, rivals=("sklearn_gp",), tolerance=1e-6)
def predict_std(lib, n):
    trained, X = fitted(lib, "regularization"), waves(n, 8).X
    return Job(lambda: trained.predict(X, return_std=True))


@cases(n=200_000, rivals=("sklearn",))
def predict_proba(lib, n):
    X, y, *_ = blobs(n, 16, np.float32)
    trained = lib.MLPClassifier(hidden_layer_sizes=(100,), **ADAM).fit(X[:20_000], y[:20_000])
    return Job(lambda: trained.predict_proba(X), lambda p: p.argmax(axis=1), y)


@cases(n=51_200, rivals=("sklearn",))
def partial_fit(lib, n):
    X, y, X_test, y_test = waves(n, 8)

    def stream():
        model = MODELS["mlp"](lib)
        for start in range(0, n, 512):
            model.partial_fit(X[start : start + 512], y[start : start + 512])
        return model

    return Job(stream, lambda model: model.predict(X_test), y_test)


FRAMES = row("pandas", package="pandas"), row("polars", package="polars")


def as_frame(X, package):
    return import_module(package).DataFrame(dict(zip("abcdefgh", X.T, strict=True)))


@cases(*FRAMES, n=1_000_000, rivals=("sklearn",))
def frame(lib, n, package):
    X, y, *_ = waves(n, 8)
    table = as_frame(X, package)
    return Job(lambda: lib.LinearRegressor().fit(table, y).predict(table), truth=y)


@cases(*FRAMES, n=2000, rivals=("sklearn",), target=8)
def one_row_of_frame(lib, n, package):
    X, y, X_test, y_test = waves(n, 8)
    trained, rows = MODELS["mlp"](lib).fit(as_frame(X, package), y), as_frame(X_test, package)
    x = rows[:1]
    return Job(lambda: trained.predict(x), lambda _: trained.predict(rows), y_test)


@cases(*(row(name, model=name) for name in ("linear", "mlp", "rbf")), n=200_000)
def memory_map(lib, n, model):
    data, folder = waves(n, 8), TemporaryDirectory()
    np.save(Path(folder.name, "X.npy"), data.X)
    X = np.load(Path(folder.name, "X.npy"), mmap_mode="r")
    X.folder = folder  # The file lives as long as the array.
    return fit(MODELS[model](lib), data._replace(X=X))


@cases(n=1_000_000)
def save_and_load(lib, n):
    X, y, X_test, y_test = waves(n, 8)
    model = MODELS["neighbors"](lib).fit(X, y)

    def round_trip():
        with TemporaryDirectory() as folder:
            lib.save(model, Path(folder, "model.npz"))
            return lib.load(Path(folder, "model.npz"))

    return Job(round_trip, lambda loaded: loaded.predict(X_test[:100]), y_test[:100])


def sharded(*arrays):
    import dask.array as da

    return [da.from_array(a, chunks=(len(a) // 4 + 1, *a.shape[1:])) for a in arrays]


@cases(*(row(name, model=name) for name in ("linear", "mlp", "rbf")), n=200_000)
def dask_fit_predict(lib, n, model):
    from fastnets.dask import fit, predict

    data = waves(n, 8)
    X, y = sharded(data.X, data.y)
    return Job(lambda: np.asarray(predict(fit(MODELS[model](lib), X, y), X)), truth=data.y)


@cases(n=200_000)
def dask_kneighbors(lib, n):
    from fastnets.dask import kneighbors

    [X], Q = sharded(points(n, 3)), points(n // 10, 3, seed=1)
    return Job(lambda: np.asarray(kneighbors(X, Q, 10)[0]))


@cases(n=16_000)
def dask_matvec(lib, n):
    from fastnets.dask import kernel_matvec

    X, Y, weights = sharded(points(n, 3), points(n, 3, seed=1), np.ones(n))
    return Job(lambda: np.asarray(kernel_matvec(X, Y, weights, sigma=0.3)))
