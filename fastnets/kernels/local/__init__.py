"""Weighted polynomials, fitted around each query."""
