"""The benchmarks of fastnets: see docs/benchmarks.md.

asv imports every module of this package. Code that needs more than fastnets' own dependencies
therefore lives in `comparison/`, `rivals/` and `tables/`, which have no `__init__.py`.
"""
