import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression

import fastnets
from fastnets import plot

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
AWKWARD = [r"_cost in $\bad{$", "$5 to $10"]


@pytest.fixture(autouse=True)
def _figures():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


@pytest.fixture
def wave(rng):
    x = rng.uniform(0, 6, (200, 1))
    return x, np.sin(x[:, 0]) + rng.normal(0, 0.2, 200)


@pytest.fixture
def plane(rng):
    X = rng.uniform([0, 10], [1, 30], (100, 2))
    return X, X @ [3.0, 0.1]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def drawn_text(ax):
    """The SVG, in which text that was read as a formula is no longer in one piece."""
    svg = io.StringIO()
    with pyplot.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg, format="svg")
    return svg.getvalue()


def test_training_curves_align_with_their_epochs(plane):
    X, y = plane
    model = fastnets.LinearRegressor(solver="sgd", max_iter=3, tol=None, warm_start=True).fit(X, y)
    assert legend(plot.training_curves(model)) == ["training"]
    training, validation = plot.training_curves(model.fit(X, y, X_val=X, y_val=y)).lines
    assert training.get_xydata().T.tolist() == [[1, 2, 3, 4, 5, 6], model.loss_curve_]
    assert validation.get_xydata().T.tolist() == [[4, 5, 6], model.validation_curve_]


def test_models_share_axes_and_legend(plane):
    model = fastnets.LinearRegressor(solver="sgd", max_iter=3, tol=None).fit(*plane)
    ax = pyplot.subplots()[1]
    for label in AWKWARD:
        assert plot.training_curves(model, label=label, ax=ax) is ax
    assert legend(ax) == AWKWARD
    assert all(f">{label}<" in drawn_text(ax) for label in AWKWARD)
    assert len(pyplot.get_fignums()) == 1


@pytest.mark.parametrize("name", ["RegularizationNetwork", "RBFNetworkRegressor"])
def test_alpha_curve_marks_the_least_error(name, wave):
    model = getattr(fastnets, name)(alpha="gcv", random_state=0).fit(*wave)
    ax = plot.alpha_curve(model)
    curve, mark = (line.get_xydata() for line in ax.lines)
    np.testing.assert_array_equal(curve.T, [model.alphas_, model.alpha_errors_])
    np.testing.assert_allclose(mark, [[model.alpha_, model.alpha_errors_.min()]])
    assert legend(ax)[0] == "generalised cross-validation"


@pytest.mark.parametrize("name", ["RegularizationNetwork", "LocallyWeightedRegressor"])
def test_interval_covers_its_share_of_new_data(name, wave, rng):
    model = getattr(fastnets, name)().fit(*wave)
    ax = plot.fitted_curve(model, *wave, confidence=0.8)
    grid, curve = ax.lines[0].get_data()
    np.testing.assert_allclose(curve, model.predict(grid[:, None]))
    (band,) = ax.collections[1].get_paths()
    x = rng.uniform(grid[0], grid[-1], 4000)
    fresh = np.column_stack([x, np.sin(x) + rng.normal(0, 0.2, 4000)])
    assert band.contains_points(fresh).mean() == pytest.approx(0.8, abs=0.06)
    assert legend(ax) == ["fit", "80% prediction interval"]
    assert legend(plot.fitted_curve(model, *wave, confidence=None)) == ["fit"]


def test_indefinite_kernel_has_no_interval(wave):
    model = fastnets.RegularizationNetwork("multiquadric").fit(*wave)
    assert legend(plot.fitted_curve(model, *wave)) == ["fit"]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_series_and_many_targets(frame, wave):
    X = frame({AWKWARD[0]: wave[0][:, 0]})
    Y = frame({AWKWARD[0]: wave[1], AWKWARD[1]: -wave[1]})
    ax = plot.fitted_curve(fastnets.LocallyWeightedRegressor().fit(X, Y), X[AWKWARD[0]], Y)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), -ax.lines[1].get_ydata())
    assert legend(ax)[:2] == AWKWARD
    assert drawn_text(ax).count(f">{AWKWARD[0]}<") == 2


def test_large_data_is_sampled_in_pairs():
    x = np.arange(100_000)
    ax = plot.fitted_curve(lambda rows: 2 * rows, x, 2 * x)
    points = ax.collections[0].get_offsets()
    assert len(points) == 5000
    np.testing.assert_array_equal(points[:, 1], 2 * points[:, 0])
    assert ax.lines[0].get_xdata()[[0, -1]].tolist() == [0, 99_999]


def test_surface_puts_each_height_in_its_band(plane):
    X, y = pd.DataFrame(plane[0], columns=AWKWARD), pd.Series(plane[1], name="$^$")
    ax = plot.surface(LinearRegression().fit(X, y), X, y)
    filled, points = ax.collections
    bands = np.searchsorted(filled.levels, y) - 1 + (filled.extend in ("min", "both"))
    paths = filled.get_paths()
    assert all(paths[band].contains_point(row) for band, row in zip(bands, plane[0], strict=True))
    assert (points.norm.vmin, points.norm.vmax) == (filled.norm.vmin, filled.norm.vmax)
    assert all(f">{name}<" in drawn_text(ax) for name in [*AWKWARD, "$^$"])


def test_constant_surface_over_a_constant_feature():
    ax = plot.surface(lambda rows: np.full(len(rows), 1000.0), [[0, 0], [0, 1]], [1000, 1000])
    assert ax.get_xlim() == (-1, 1)
    assert any(path.contains_point((0.1, 0.4)) for path in ax.collections[0].get_paths())


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_decision_regions(frame, plane):
    X = frame(dict(zip(AWKWARD, plane[0].T, strict=True)))
    y = np.where(plane[0][:, 1] > 20, *AWKWARD)
    ax = plot.decision_regions(LogisticRegression().fit(X, y), X, y, resolution=20)
    (image,), (points,) = ax.images, ax.collections
    assert legend(ax) == sorted(AWKWARD)
    keys = dict(zip(legend(ax), ax.get_legend().legend_handles, strict=True))
    np.testing.assert_allclose(points.get_facecolors(), [keys[label].get_color() for label in y])
    for row, label in (-1, AWKWARD[0]), (0, AWKWARD[1]):
        assert np.allclose(image.get_array()[row], 0.7 + 0.3 * keys[label].get_color())
    assert image.origin == "lower"
    np.testing.assert_allclose(np.mean(ax.get_ylim()), 20, atol=0.5)
    assert all(drawn_text(ax).count(f">{name}<") == 2 for name in AWKWARD)


@pytest.mark.parametrize("n_classes", [15, 30])
def test_every_class_has_its_own_colour_even_if_the_model_never_saw_it(n_classes, plane):
    X, y = plane[0], np.arange(100) % n_classes
    ax = plot.decision_regions(DummyClassifier().fit(X[:5], y[:5]), X, y, resolution=5)
    assert len(np.unique(ax.collections[0].get_facecolors(), axis=0)) == n_classes


@pytest.mark.parametrize("covariance", ["spherical", "full"])
def test_ellipses_follow_the_units_own_values(covariance, rng):
    X = rng.normal(size=(300, 2)) @ [[1, 0.8], [0, 0.5]] * [1e-9, 1e9]
    model = fastnets.RBFFeatures(3, covariance=covariance, random_state=0).fit(X)
    _, outlines, marks = plot.centers(model, X, n_sigmas=2).collections
    np.testing.assert_array_equal(marks.get_offsets(), model.centers_)
    values = [model.transform(path.vertices)[:, j] for j, path in enumerate(outlines.get_paths())]
    np.testing.assert_allclose(values, np.full((3, 121), np.exp(-2)))


def test_wide_units_do_not_shrink_the_data(plane):
    model = fastnets.RBFFeatures(3, sigma=1000.0, random_state=0).fit(plane[0])
    assert np.ptp(plot.centers(model, plane[0]).get_xlim()) < 2
    assert np.ptp(plot.centers(model).get_xlim()) > 2000


def test_bad_requests_name_the_cause_and_open_no_figure(plane):
    X, y = plane
    regressor, classifier = LinearRegression().fit(X, y), DummyClassifier().fit(X, y > 3)
    wide = fastnets.RBFFeatures(2).fit(np.hstack([X, X]))
    for message, function, *arguments in [
        ("needs 1 feature, but X has 2", plot.fitted_curve, regressor, X),
        ("y has 2 targets", plot.fitted_curve, np.sin, y, X),
        ("needs a regressor", plot.fitted_curve, classifier, y),
        ("needs a regressor", plot.surface, classifier, X),
        ("one target", plot.surface, np.sin, X),
        ("X contains NaN", plot.surface, regressor, X * np.nan),
        ("X has 100 rows, but y has 5", plot.surface, regressor, X, y[:5]),
        ("needs a classifier", plot.decision_regions, regressor, X),
        ("multilabel", plot.decision_regions, DummyClassifier().fit(X, X > 0.5), X),
        ("the model has 4", plot.centers, wide),
        ("an RBF network", plot.centers, regressor),
        ("iterative solver", plot.training_curves, regressor),
        ("alpha='loo'", plot.alpha_curve, regressor),
    ]:
        with pytest.raises(ValueError, match=message):
            function(*arguments)
    with pytest.raises(NotFittedError):
        plot.training_curves(fastnets.MLPRegressor())
    assert not pyplot.get_fignums()


@pytest.mark.parametrize(
    "model",
    [
        fastnets.LocallyWeightedRegressor(),
        fastnets.RegularizationNetwork(),
        fastnets.RBFNetworkRegressor(random_state=0),
        fastnets.TabularRegressor(n_members=2, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_relevance_ranks_the_inputs_in_any_units(model, rng):
    values = rng.normal(size=(400, 4)) * [1, 1e6, 1e-6, 0]
    frame = pd.DataFrame(values, columns=["noise", r"$\cost$", "tiny", "still"])
    y = np.sin(2e-6 * values[:, 1]) + 3e5 * values[:, 2]
    ax = plot.relevance(model.fit(frame, y), most=3)
    ax.figure.canvas.draw()
    assert [label.get_text() for label in ax.get_yticklabels()][:2] == [r"$\cost$", "tiny"]
    assert ax.patches[0].get_width() > 0.5 > 0.05 > ax.patches[2].get_width()


@pytest.mark.parametrize(
    "model",
    [
        fastnets.LocallyWeightedRegressor(),
        fastnets.RegularizationNetwork(),
        fastnets.RBFNetworkRegressor(random_state=0),
        fastnets.RBFFeatures(random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_relevance_is_not_misled_by_a_sentinel(model, rng):
    X = rng.uniform(-1, 1, (400, 3))
    y = np.sin(2 * X[:, 0]) + X[:, 1] ** 2 + rng.normal(0, 0.05, 400)
    X[0, 2] = 9999
    ax = plot.relevance(model.fit(X, y))
    assert ax.get_yticklabels()[2].get_text() == "x2"
    assert ax.patches[2].get_width() < 0.1


def test_relevance_needs_a_norm_or_importances():
    with pytest.raises(ValueError, match="LinearRegressor has neither"):
        plot.relevance(fastnets.LinearRegressor().fit([[0], [1]], [0, 1]))
