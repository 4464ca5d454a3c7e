"""fastlowess, set to R's conventions."""

from fastlowess import Lowess


def lowess(x, y, span, robust_iter, delta):
    smoother = Lowess(
        span,
        iterations=robust_iter,
        delta=delta,
        scaling_method="mar",
        boundary_policy="noboundary",
    )
    return smoother.fit(x, y).y
