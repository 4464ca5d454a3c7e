"""``python -m fastnets``: each family on real and on generated data, beside its NumPy twin."""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import load_diabetes

import fastnets
from fastnets.reference import kernel_matrix, linear, local_regression, mlp, rbf_network
from fastnets.reference.optimizer import Optimizer

Array = np.ndarray

EPOCHS, N_UNITS = 10, 64
PER_SAMPLE: dict[str, Any] = {"solver": "sgd", "batch_size": 1, "momentum": 0, "random_state": 0}
PER_SAMPLE |= {"max_iter": EPOCHS, "tol": None, "early_stopping": False}
TWIN_STEPS, TWIN_QUERIES = 300, 20
ROW = "{:<32}{:>11}{:>11}{:>10}  {}"


class Data(NamedTuple):
    X: Array
    y: Array
    X_test: Array
    y_test: Array


class Trial(NamedTuple):
    """``twin`` does the share ``twin_share`` of the work of ``predict``."""

    name: str
    predict: Callable[[], Array]
    twin: Callable[[], Any]
    twin_share: float
    twin_work: str


def data_sets() -> Iterator[tuple[str, Data]]:
    X, y = load_diabetes(return_X_y=True)
    yield "Diabetes (Efron and others, from scikit-learn)", hold_out(X / X.std(axis=0), y, 100)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(101_000, 4))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * np.tanh(X[:, 2]) + rng.normal(0, 0.1, len(X))
    yield "Generated, with noise of 0.1", hold_out(X, y, 1000)


def hold_out(X: Array, y: Array, n_test: int) -> Data:
    return Data(X[n_test:], y[n_test:], X[:n_test], y[:n_test])


def trials(data: Data) -> Iterator[Trial]:
    X, y, X_test, _ = data
    (n, d), rng, rule = X.shape, np.random.default_rng(0), Optimizer(1e-3)
    steps = X[:TWIN_STEPS], (y[:TWIN_STEPS, None] - y.mean()) / y.std()
    of_steps = TWIN_STEPS / (EPOCHS * n), f"{TWIN_STEPS} steps"
    of_queries = TWIN_QUERIES / len(X_test), f"{TWIN_QUERIES} test rows"

    def fitting(model: Any) -> Callable[[], Array]:
        return lambda: model.fit(X, y).predict(X_test)

    yield Trial(
        "Linear regression",
        fitting(fastnets.LinearRegressor()),
        lambda: linear.least_squares(X, y[:, None]),
        1,
        "all rows",
    )

    coefs = [rng.normal(0, 0.1, shape) for shape in [(d, N_UNITS), (N_UNITS, 1)]]
    layers = mlp.Network(coefs, [np.zeros(N_UNITS), np.zeros(1)], ["relu", "identity"])
    yield Trial(
        "Per-sample backpropagation",
        fitting(fastnets.MLPRegressor(N_UNITS, learning_rate_init=0.003, **PER_SAMPLE)),
        lambda: layers.train(*steps, rule),
        *of_steps,
    )

    yield Trial(
        "Locally weighted regression",
        fitting(fastnets.LocallyWeightedRegressor(n_neighbors=150, alpha=0)),
        lambda: local_regression.coefficients(
            X, y, X_test[:TWIN_QUERIES], np.ones(n), n_neighbors=150
        ),
        *of_queries,
    )

    def smooth(matrix: Callable[..., Array], queries: Array) -> Array:
        weights = matrix(queries, X, sigma=d**0.5 * n ** (-1 / (d + 2)))
        return np.einsum("ij,j->i", weights, y) / weights.sum(axis=1)

    yield Trial(
        "Gaussian kernel matrix",
        lambda: np.hstack([smooth(fastnets.kernel_matrix, q) for q in X_test.reshape(-1, 100, d)]),
        lambda: smooth(kernel_matrix.kernel_matrix, X_test[:TWIN_QUERIES]),
        *of_queries,
    )

    units = rbf_network.Network.start(X[:N_UNITS], d**0.5)
    optimizers = rbf_network.optimizers_for(rule, (rule.rate,) * 3)
    yield Trial(
        "Per-sample RBF network",
        fitting(
            fastnets.RBFNetworkRegressor(N_UNITS, centers="random", sigma=d**0.5 / 2, **PER_SAMPLE)
        ),
        lambda: units.train_epoch(*steps, optimizers, 1, np.ones(TWIN_STEPS)),
        *of_steps,
    )


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def main() -> None:
    print(f"fastnets {fastnets.__version__}. The first run compiles each kernel before its row.")
    print("Errors are root mean squares on test rows. Times are to fit and predict, once compiled.")
    for title, data in data_sets():
        print(f"\n{title}: {len(data.X):,} rows of {data.X.shape[1]} features")
        print(ROW.format("", "Test error", "Time", "Speed-up", "NumPy twin timed on"))
        for trial in trials(data):
            trial.predict()
            seconds, predictions = timed(trial.predict)
            speed_up = timed(trial.twin)[0] / trial.twin_share / seconds
            error = np.sqrt(np.mean((predictions - data.y_test) ** 2))
            cells = f"{error:.3f}", f"{1000 * seconds:.1f} ms", f"{speed_up:.1f}x"
            print(ROW.format(trial.name, *cells, trial.twin_work), flush=True)
            time.sleep(0.2)  # NumPy's idle threads would spin against the next trial's.


if __name__ == "__main__":
    main()
