"""Prints the cost model of neighbour search beside what one core of this machine takes.

Only ratios decide anything, so the model holds if the last column is much the same in every row.
"""

import math
from functools import partial
from timeit import repeat

import numpy as np

from bench.datasets import points
from fastnets.kernels.distances import EUCLIDEAN
from fastnets.kernels.neighbors.candidates import Neighbors
from fastnets.kernels.neighbors.tree_build import build_tree
from fastnets.kernels.neighbors.tree_search import TreeSearch
from fastnets.models.neighbors.costs import TRIAL_K, Costs
from fastnets.models.neighbors.search import SearchIndex, scan_nearest

N_QUERIES = 500


def work_and_cycles(X, Q, k):
    costs, search = Costs(*X.shape, X.itemsize), TreeSearch(EUCLIDEAN, build_tree(X, 1))
    n_leaves = search(Q, math.inf, Neighbors.empty(Q, TRIAL_K), 1) / len(Q)
    in_tree = partial(search, Q, math.inf, Neighbors.empty(Q, k), 1)
    on_grid = partial(SearchIndex(X, "brute").query, Q, k, 1)
    return {
        "tree build": (partial(build_tree, X, 1), costs.tree_build()),
        "tree query": (in_tree, len(Q) * costs.tree_query(k, n_leaves)),
        "direct scan": (partial(scan_nearest, X, Q, k, 1), len(Q) * costs.scan(k, False)),
        "grid scan": (on_grid, len(Q) * costs.scan(k, True)),
    }


if __name__ == "__main__":
    print(f"{'':12}{'points':>8}{'features':>9}{'k':>4}{'ms':>8}{'cycles per ns':>15}")
    for n, d, k in (20_000, 8, 5), (100_000, 12, 40), (50_000, 32, 10):
        X, Q = points(n, d, np.float32), points(N_QUERIES, d, np.float32, seed=1)
        for name, (work, cycles) in work_and_cycles(X, Q, k).items():
            seconds = min(repeat(work, number=1, repeat=5))
            print(f"{name:12}{n:8}{d:9}{k:4}{1e3 * seconds:8.1f}{cycles / seconds / 1e9:15.1f}")
