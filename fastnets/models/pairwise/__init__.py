"""Radial functions over all pairs of points."""
