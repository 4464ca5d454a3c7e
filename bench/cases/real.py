"""Default settings on raw, real data, against scikit-learn with scaling and a grid search."""

from bench import datasets
from bench.case import Job, cases, fit_predict, row
from bench.cases.techniques import CONVOLUTION

DIAMONDS = row("diamonds", data=datasets.diamonds, n=43_152, task="Regressor")
FLIGHTS = row("flights", data=datasets.flights, n=261_877, task="Regressor")
LETTER = row("letter", data=datasets.letter, n=16_000, task="Classifier")
FASHION = row("fashion", data=datasets.fashion_mnist, n=60_000, task="Classifier")
DIGITS = row("digits", data=datasets.digits, n=1438, task="Classifier", quick=True)
NO_WORSE = {"rivals": ("sklearn_tuned",), "slack": 1, "once": True}


@cases(DIAMONDS, FLIGHTS, rivals=("sklearn",), tolerance=1e-6)
def linear(lib, n, data, task):
    return fit_predict(getattr(lib, f"Linear{task}")(), data(n))


@cases(DIAMONDS, FLIGHTS, LETTER, FASHION, DIGITS, **NO_WORSE)
def mlp(lib, n, data, task):
    return fit_predict(getattr(lib, f"MLP{task}")(random_state=0), data(n))


@cases(DIAMONDS, LETTER, FASHION, DIGITS, target=1, **NO_WORSE)
def rbf(lib, n, data, task):
    return fit_predict(getattr(lib, f"RBFNetwork{task}")(random_state=0), data(n))


@cases(DIAMONDS, **NO_WORSE)
def local(lib, n, data, task):
    return fit_predict(getattr(lib, f"LocallyWeighted{task}")(), data(n))


@cases(
    row("per-sample", solver="sgd", batch_size=1),
    row("convolution", convolution=CONVOLUTION),
    n=60_000,
)
def fashion(lib, n, **options):
    model = lib.MLPClassifier(max_iter=10, random_state=0, **options)
    return fit_predict(model, datasets.fashion_mnist(n))


@cases(n=110_906, rivals=("scipy",), slack=1.01)
def terrain(lib, n):
    X, y, X_test, y_test = datasets.terrain(n)
    return Job(lambda: lib.RBFInterpolator(X, y, neighbors=32)(X_test), truth=y_test)
