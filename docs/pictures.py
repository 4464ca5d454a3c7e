"""Draws docs/images/: `python docs/pictures.py` for all pictures, or with the names of some."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.cbook import get_sample_data
from PIL import Image
from sklearn.datasets import load_diabetes, load_digits, load_iris, load_wine

import fastnets
from fastnets import plot

DIABETES = "Diabetes data: Efron, Hastie, Johnstone and Tibshirani, from scikit-learn"
WINE = "Wine data: M. Forina et al., from scikit-learn"
TERRAIN = "Terrain around the Jacksboro fault, from Matplotlib's sample data"


def diabetes(*features):
    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    X = X.rename(columns={"bmi": "body mass index", "bp": "blood pressure"})
    return X[list(features) or X.columns], y.rename("progression after a year")


def labelled(bundle, *features):
    return bundle.data[list(features)], bundle.target_names[bundle.target]


def terrain(n_sites=None):
    """A square of the map, or some random points of it."""
    heights = get_sample_data("jacksboro_fault_dem.npz")["elevation"][:-121:-1, 160:280]
    rows, columns = np.indices(heights.shape, float).reshape(2, -1)
    table = pd.DataFrame({"x (cells)": columns, "y (cells)": rows})
    table["height (m)"] = heights.ravel().astype(float)
    table = table.sample(n_sites, random_state=0) if n_sites else table
    return table.iloc[:, :2], table.iloc[:, 2]


def linear(left, right):
    X, y = diabetes("body mass index")
    plot.fitted_curve(fastnets.LinearRegressor().fit(X, y), X, y, ax=left)
    for label, batch_size in ("per sample", 1), ("whole batch", "full"):
        model = fastnets.LinearRegressor(solver="sgd", batch_size=batch_size, random_state=0)
        plot.training_curves(model.fit(*diabetes()), label=label, ax=right)
    right.set_xlim(0, 60)
    return "Least squares", "The delta rule, on all ten features", DIABETES


def mlp(left, right):
    X, y = labelled(load_wine(as_frame=True), "alcohol", "flavanoids")
    plot.decision_regions(fastnets.MLPClassifier(random_state=0).fit(X, y), X, y, ax=left)
    model = fastnets.MLPClassifier(random_state=0).fit(*load_digits(return_X_y=True))
    plot.training_curves(model, ax=right)
    credit = "Wine data: M. Forina et al. Digits: E. Alpaydin. Both from scikit-learn"
    return "Three cultivars of wine", "Learning handwritten digits", credit


def neighbors(left, right):
    X, y = labelled(load_iris(as_frame=True), "sepal length (cm)", "sepal width (cm)")
    for k, ax in (1, left), (25, right):
        plot.decision_regions(fastnets.KNeighborsClassifier(k).fit(X, y), X, y, ax=ax)
    return "One neighbour", "25 neighbours", "Iris data: R. A. Fisher, from scikit-learn"


def local_regression(left, right):
    X, y = terrain()
    row = X["y (cells)"] == 60
    X, y = X.loc[row, ["x (cells)"]], y[row]
    model = fastnets.LocallyWeightedRegressor(span=0.25, degree=2, alpha=0).fit(X, y)
    plot.fitted_curve(model, X, y, ax=left)
    X, y = diabetes("body mass index", "blood pressure")
    plot.surface(fastnets.LocallyWeightedRegressor(span=0.5).fit(X, y), X, y, ax=right)
    return "Local parabolas, span 0.25", "Local planes, span 0.5", f"{TERRAIN}\n{DIABETES}"


def kernels(left, right):
    X, y = terrain()
    rows = X[X["y (cells)"] == 60].sample(35, random_state=0).index
    X, y = X.loc[rows, ["x (cells)"]], y[rows]
    model = fastnets.RegularizationNetwork().fit(X, y)
    plot.fitted_curve(model, X, y, ax=left)
    plot.alpha_curve(model, ax=right)
    return "35 heights along a line", "How the fit chose α", TERRAIN


def interpolation(left, right):
    for n_sites, ax in (100, left), (1000, right):
        X, y = terrain(n_sites)
        plot.surface(fastnets.RBFInterpolator(X, y), X, y, ax=ax)
    right.collections[-1].set(sizes=[1.5], color="white", linewidth=0, array=None)
    return "A thin-plate spline through 100 heights", "Through 1,000", TERRAIN


def rbf_networks(left, right):
    X, y = labelled(load_wine(as_frame=True), "alcohol", "flavanoids")
    model = fastnets.RBFNetworkClassifier(6, covariance="full", solver="direct", random_state=0)
    plot.decision_regions(model.fit(X, y), X, y, ax=left)
    plot.centers(model, ax=left)
    X, y = terrain(3000)
    model = fastnets.RBFNetworkRegressor(16, covariance="full", random_state=0).fit(X, y)
    plot.surface(model, X, ax=right).collections[0].colorbar.set_label(y.name)
    plot.centers(model, color="white", ax=right)
    return "Units shaped by their clusters", "Units shaped by training", f"{WINE}\n{TERRAIN}"


def draw(picture):
    figure, axes = pyplot.subplots(1, 2, figsize=(9, 3.8), dpi=100, layout="constrained")
    *titles, credit = picture(*axes)
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title(title, fontsize="medium")
    figure.supxlabel(credit, x=0.995, ha="right", fontsize="x-small", color="0.4")
    figure.canvas.draw()
    image = Image.fromarray(np.asarray(figure.canvas.buffer_rgba())).convert("RGB")
    path = Path(__file__).parent / "images" / f"{picture.__name__.replace('_', '-')}.png"
    image.quantize(method=Image.Quantize.MAXCOVERAGE).save(path, optimize=True)  # A third the size.


if __name__ == "__main__":
    pyplot.switch_backend("agg")
    for picture in linear, mlp, neighbors, local_regression, kernels, interpolation, rbf_networks:
        if picture.__name__ in sys.argv[1:] or not sys.argv[1:]:
            draw(picture)
