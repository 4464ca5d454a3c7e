"""Regularization networks."""
