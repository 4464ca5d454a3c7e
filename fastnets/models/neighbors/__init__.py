"""Nearest neighbours: the estimators, and the index that other models share."""
