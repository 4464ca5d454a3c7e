"""Local regression: ``lowess`` and ``LocallyWeightedRegressor``."""
