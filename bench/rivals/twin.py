"""The NumPy twins of `fastnets.reference`, under the names and arguments that the cases use."""

from fastnets.reference.kernel_matrix import kernel_matrix, kernel_matvec
from fastnets.reference.lowess import lowess

__all__ = ["kernel_matrix", "kernel_matvec", "lowess"]
