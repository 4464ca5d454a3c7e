"""Plain NumPy twins of the kernels: slow, short and independent of the code that they check.

Each twin is in the module that has its kernel's name.
"""
