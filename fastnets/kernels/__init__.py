"""Compiled loops: arrays in, results into the caller's arrays."""
