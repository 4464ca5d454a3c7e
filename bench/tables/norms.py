"""Compare the models that learn their norm with CatBoost on the numeric tables."""

import argparse
import time
from contextlib import suppress

import pandas as pd
from scipy.stats import gmean
from sklearn.metrics import root_mean_squared_error

import fastnets as fn
from bench.datasets import MISSING
from bench.tables.contenders import CONTENDERS
from bench.tables.frames import GROUPS, Source

# The most rows that each gets, and the most for the geometric mean of its error over CatBoost's.
MODELS = {
    "regularization": (fn.RegularizationNetwork(), 12_000, 0.9),
    "rbf": (fn.RBFNetworkRegressor(random_state=0), None, 1.05),
    "local": (fn.LocallyWeightedRegressor(), None, 1.05),
}


def compare(source: Source, names: list[str], seed: int, n_jobs: int) -> dict[str, float]:
    X, y, X_test, y_test = source.split(seed)
    rival = CONTENDERS["catboost"](False, n_jobs)
    rival.fit(rival.prepare(X), y)
    theirs = root_mean_squared_error(y_test, rival.model.predict(rival.prepare(X_test)))
    row = {}
    for name in names:
        model, most, _ = MODELS[name]
        model.set_params(n_jobs=n_jobs).fit(X[:1600], y[:1600]).predict(X_test[:99])  # Compiles.
        start = time.perf_counter()
        found = model.fit(X[:most], y[:most]).predict(X_test)
        row[f"{name} seconds"] = time.perf_counter() - start
        row[f"{name} error"] = root_mean_squared_error(y_test, found) / theirs
    return row


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.tables.norms", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--seed", type=int, default=0, help="picks the test rows")
    parser.add_argument("--threads", type=int, default=2)
    options, rows = parser.parse_args(), {}
    for source in GROUPS["numeric"]:
        with suppress(*MISSING):
            rows[source.name] = compare(source, options.only, options.seed, options.threads)
    if not rows:
        raise SystemExit("The data or CatBoost is not installed.")
    table = pd.DataFrame(rows).T
    table.loc["geometric mean"] = means = table.apply(gmean)
    print(table.to_string(float_format="%.3f"))
    for name in options.only:
        print(f"{name}: error {means[f'{name} error']:.3f} (at most {MODELS[name][2]})")


if __name__ == "__main__":
    main()
