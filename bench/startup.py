"""For asv: the time from a fresh interpreter to each model's first result."""

FIRST_RESULTS = {
    "kernel_matrix": "kernel_matrix(X)",
    "kernel_matvec": "kernel_matvec(X, X, y)",
    "lowess": "lowess(X[:, 0], y)",
    "NearestNeighbors": "NearestNeighbors().fit(X).kneighbors(X)",
    "RBFInterpolator": "RBFInterpolator(X, y)(X)",
    "RBFFeatures": "RBFFeatures().fit_transform(X)",
    "Autoencoder": "Autoencoder(2).fit_transform(X)",
    **{
        model: f"{model}().fit(X, {'y > 1.5' if 'Classifier' in model else 'y'}).predict(X)"
        for model in (
            "LinearRegressor",
            "KNeighborsRegressor",
            "LocallyWeightedRegressor",
            "MLPRegressor",
            "MLPClassifier",
            "RegularizationNetwork",
            "RBFNetworkRegressor",
            "RBFNetworkClassifier",
        )
    },
}
EMPTY_CACHE = """
import os, tempfile
cache = tempfile.TemporaryDirectory()
os.environ["NUMBA_CACHE_DIR"] = cache.name
"""


def script(model: str) -> str:
    return f"""
import fastnets, numpy
X = numpy.random.default_rng(0).random((200, 3))
y = X.sum(axis=1)
fastnets.{FIRST_RESULTS[model]}
"""


class FirstResult:
    params = tuple(FIRST_RESULTS)
    param_names = ("model",)
    rounds = 1
    timeout = 300

    def timeraw_cold(self, model):
        return script(model), EMPTY_CACHE

    timeraw_cold.repeat = 2
    timeraw_cold.warmup_time = 0

    def timeraw_warm(self, model):
        return script(model)

    timeraw_warm.repeat = 5
    timeraw_warm.warmup_time = 0.1  # One untimed run, which fills the cache.
