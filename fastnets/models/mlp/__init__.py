"""Multilayer networks: the estimators, and the plain description of a network that they share."""
