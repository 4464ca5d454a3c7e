"""Exact neighbour search, and the models that average over neighbours."""

import numpy as np

from bench.case import Job, cases, fit_predict, row
from bench.datasets import blobs, clusters, fashion_mnist, letter, points, waves

TREES = ("scipy", "pykdtree", "napf")


def repeated(n, d, dtype, seed=0):
    """Rows drawn from nine distinct points."""
    return points(9, d, dtype)[np.random.default_rng(seed).integers(9, size=n)]


def search(lib, n, d, k, per_query, dtype=np.float64, cloud=points, **options):
    """Time the queries alone: one for every `per_query` points."""
    index = lib.NearestNeighbors(n_neighbors=k, **options).fit(cloud(n, d, dtype))
    Q = cloud(max(1, n // per_query), d, dtype, seed=1)
    flops = 2 * n * len(Q) * d if options.get("algorithm") == "brute" else None
    return Job(lambda: index.kneighbors(Q), lambda found: found[0], flops=flops, dtype=dtype)


@cases(
    row("d16", d=16, target=2.5),
    row("d64", d=64, target=2.5, quick=True, subset={"twin": 10_000}, growth=2),
    row("d784", d=784, target=2.5),
    row("d37-float64", d=37, n=50_000, dtype=np.float64, rivals=("sklearnex", "sklearn")),
    *(
        row(metric, d=16, n=30_000, metric=metric, rivals=("sklearn",))
        for metric in ("manhattan", "chebyshev", "cosine")
    ),
    row("norm", d=16, norm=points(16, 16), rivals=()),
    n=100_000,
    rivals=("sklearnex", "faiss"),
    tolerance=1e-4,
)
def brute(lib, n, dtype=np.float32, **settings):
    return search(lib, n, k=10, per_query=20, dtype=dtype, algorithm="brute", **settings)


@cases(
    row("d3-uniform", target=3, quick=True, subset={"twin": 5000}, growth=2),
    row("d3-clustered", target=3, cloud=clusters),
    row("d8-uniform", target=3, n=250_000, d=8, per_query=10),
    row("d8-clustered", target=3, n=250_000, d=8, per_query=10, cloud=clusters),
    row("k1", k=1),
    row("k100", n=100_000, k=100),
    row("k1000", k=1000, per_query=200),
    row("one-query", per_query=1_000_000),
    row("small", n=1000, per_query=1),
    row("repeated", n=300_000, per_query=300, cloud=repeated, rivals=("scipy",)),
    row("d5-float32", n=250_000, d=5, k=7, dtype=np.float32),
    n=1_000_000,
    rivals=TREES,
    tolerance=1e-5,
)
def tree_query(lib, n, d=3, k=16, per_query=5, **settings):
    return search(lib, n, d, min(k, n), per_query, algorithm="kd_tree", **settings)


@cases(n=1_000_000, rivals=TREES, target=1.5, tolerance=1e-9)
def tree_build(lib, n):
    X, index = points(n, 3), lib.NearestNeighbors(n_neighbors=16, algorithm="kd_tree")
    return Job(lambda: index.fit(X), lambda built: built.kneighbors(points(100, 3, seed=1))[0])


@cases(row("d6", d=6), row("d12", d=12), n=50_000, rivals=("sklearn",), tolerance=1e-6)
def auto(lib, n, d):
    return search(lib, n, d, k=5, per_query=10)


@cases(
    row("letter", data=letter, n=16_000),
    row("fashion-mnist", data=fashion_mnist, n=60_000),
    rivals=("sklearnex", "sklearn"),
    tolerance=1e-3,
)
def real(lib, n, data):
    """Fit and query with default settings."""
    split, index = data(n), lib.NearestNeighbors(n_neighbors=10)
    X, Q = split.X.astype(np.float32), split.X_test[:2000].astype(np.float32)
    return Job(lambda: index.fit(X).kneighbors(Q), lambda found: found[0])


@cases(
    row("radius", method="radius_neighbors", answer=lambda found: [len(i) for i in found[1]]),
    row("radius-graph", method="radius_neighbors_graph"),
    row("k-graph", method="kneighbors_graph"),
    n=100_000,
    rivals=("sklearn",),
    tolerance=0,
)
def leave_self_out(lib, n, method, answer=lambda graph: graph.sum(axis=0)):
    index = lib.NearestNeighbors(n_neighbors=10, radius=(3 / n) ** (1 / 3)).fit(points(n, 3))
    return Job(getattr(index, method), answer)


@cases(
    row("regressor", model="KNeighborsRegressor", data=waves),
    row("classifier", model="KNeighborsClassifier", data=blobs),
    n=200_000,
    rivals=("sklearn",),
)
def predict(lib, n, model, data):
    return fit_predict(getattr(lib, model)(n_neighbors=10, weights="distance"), data(n, 5))


@cases(
    row("mean", model="KNeighborsRegressor", method="predict"),
    row("vote", model="KNeighborsClassifier", method="predict_proba"),
    n=200_000,
    rivals=("sklearn",),
    tolerance=1e-9,
)
def weighting(lib, n, model, method):
    """Many neighbours among few points in a plane, where the search costs least."""
    X, Q = points(2000, 2), points(n, 2, seed=1)
    fitted = getattr(lib, model)(n_neighbors=50, weights="distance").fit(X, (9 * X[:, 0]) // 1)
    return Job(lambda: getattr(fitted, method)(Q))
