"""Exact neighbour search: a kd-tree, a tiled scan, and shortlists on integer grids."""
