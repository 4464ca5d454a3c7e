"""Interpolation of scattered data."""
