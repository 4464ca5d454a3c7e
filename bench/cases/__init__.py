"""The case table, one module for each family."""

from bench.case import TABLE
from bench.cases import kernels, linear, local, mlp, neighbors, rbf, real, small, techniques, use

__all__ = [
    "TABLE",
    "kernels",
    "linear",
    "local",
    "mlp",
    "neighbors",
    "rbf",
    "real",
    "small",
    "techniques",
    "use",
]
