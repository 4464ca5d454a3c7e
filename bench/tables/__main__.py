"""Compare the tabular models with CatBoost's and LightGBM's defaults, and check the targets."""

import argparse
import threading
import time
import timeit
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import psutil
from scipy.stats import gmean
from sklearn.metrics import log_loss, root_mean_squared_error

from bench.datasets import MISSING
from bench.tables.contenders import CONTENDERS, Fastnets
from bench.tables.frames import GROUPS, Source

# The most for the geometric mean of the error over CatBoost's, and for any one table.
ERROR_TARGETS = {"numeric": (0.85, 1.12), "mixed": (0.97, 1.08), "unseen": (0.97, 1.08)}


def measure(name: str, source: Source, seed: int, n_jobs: int) -> dict[str, float]:
    X, y, X_test, y_test = source.split(seed)
    contender = CONTENDERS[name](source.classifies, n_jobs)
    X, X_test, model = contender.prepare(X), contender.prepare(X_test), contender.model
    predict = model.predict_proba if source.classifies else model.predict
    start = time.perf_counter()
    contender.fit(X, y)
    found = predict(X_test)
    seconds, row = time.perf_counter() - start, X_test.iloc[[0]]
    result = {
        "error": (log_loss if source.classifies else root_mean_squared_error)(y_test, found),
        "seconds": seconds,
        "row": min(timeit.repeat(lambda: predict(row), number=5, repeat=40)) / 5,
    }
    if hasattr(model, "predict_interval"):
        low, high = model.predict_interval(X_test, 0.9)
        is_within = ((low <= y_test) & (y_test <= high))[found.argsort(kind="stable")]
        result |= {
            "cover": is_within.mean(),
            "fifth": min(map(np.mean, np.array_split(is_within, 5))),
        }
    return result


def compare(source: Source, seed: int, n_jobs: int) -> dict[str, Any]:
    ours, catboost, lightgbm = (measure(name, source, seed, n_jobs) for name in CONTENDERS)
    return {
        "table": source.name.rpartition("/")[2],
        "error": ours["error"] / catboost["error"],
        "LightGBM's error": lightgbm["error"] / catboost["error"],
        "time": ours["seconds"] / catboost["seconds"],
        "LightGBM's time": lightgbm["seconds"] / catboost["seconds"],
        "one row": catboost["row"] / ours["row"],
        "seconds": ours["seconds"],
        "90% cover": ours.get("cover", np.nan),
        "worst fifth": ours.get("fifth", np.nan),
    }


def report(group: str, seed: int, n_jobs: int) -> None:
    rows = []
    for source in GROUPS[group]:
        with suppress(*MISSING):
            rows.append(compare(source, seed, n_jobs))
    if not rows:
        print(f"\n{group}: the data or a rival is not installed")
        return
    table, (mean, worst) = pd.DataFrame(rows).set_index("table"), ERROR_TARGETS[group]
    table.loc["geometric mean"] = means = table.apply(gmean, nan_policy="omit")
    print(f"\n{group}: ratios to CatBoost\n{table.to_string(float_format='%.3f', na_rep='')}")
    print(
        f"Error {means['error']:.3f} (at most {mean}), worst {table['error'].max():.3f} ({worst})"
    )
    print(f"Time {means['time']:.2f} (at most 1)")
    print(f"One row {means['one row']:.1f}x (at least 3), worst {table['one row'].min():.1f}x")
    print(f"Cover up to {table['90% cover'].max():.3f} (at most 0.94)", end=", ")
    print(f"worst fifth {table['worst fifth'].min():.3f} (at least 0.82)", flush=True)


def long_frame(n_rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Fifteen numbers, four categories of up to 5,000 levels and a date."""
    rng = np.random.default_rng(0)
    columns: dict[str, Any] = {f"x{j}": rng.standard_normal(n_rows) for j in range(15)}
    y = np.sin(2 * columns["x0"]) + columns["x1"] * columns["x2"] + rng.normal(0, 0.5, n_rows)
    for size in (3, 20, 200, 5000):
        codes = rng.integers(size, size=n_rows)
        columns[f"c{size}"] = pd.Categorical.from_codes(codes, [f"v{k}" for k in range(size)])
        y += rng.normal(0, 0.5, size)[codes]
    columns["date"] = rng.integers(1.6e9, 1.7e9, n_rows).astype("M8[s]")
    return pd.DataFrame(columns, copy=False), y


def report_scale(n_rows: int, n_jobs: int) -> None:
    (frame, y), process, done = long_frame(n_rows), psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.02):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    Fastnets(False, n_jobs).fit(frame, y)
    seconds = time.perf_counter() - start
    done.set()
    extra = (max(sizes) - sizes[0]) / frame.memory_usage(deep=True).sum()
    print(f"{n_rows:,} rows: {seconds:.1f} s, and {extra:.2f} of the frame's memory (under 2)")


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.tables", description=__doc__)
    parts = [*GROUPS, "scale"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seed", type=int, default=0, help="picks the test rows")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    frame, y = long_frame(500)
    for classifies in (False, True):  # Compiles.
        Fastnets(classifies, options.threads).fit(frame, y > 0 if classifies else y)
    for part in options.only:
        if part in GROUPS:
            report(part, options.seed, options.threads)
        else:
            for n_rows in (1_000_000, 10_000_000):
                report_scale(n_rows, options.threads)


if __name__ == "__main__":
    main()
