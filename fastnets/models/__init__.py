"""The public API: checks input, holds fitted state and runs the kernels."""
