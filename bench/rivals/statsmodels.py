"""statsmodels."""

from statsmodels.nonparametric import smoothers_lowess


def lowess(x, y, span, robust_iter, delta):
    return smoothers_lowess.lowess(y, x, span, robust_iter, delta, return_sorted=False)
