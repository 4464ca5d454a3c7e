"""Vectorised, parallel Numba kernels for learning real-valued functions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# At once, so that it sees any later fork, upgrade or limit on threads.
from fastnets import runtime  # noqa: F401

if TYPE_CHECKING:
    from fastnets.models.encoders.thermometer import ThermometerEncoder as ThermometerEncoder
    from fastnets.models.interpolation.interpolator import RBFInterpolator as RBFInterpolator
    from fastnets.models.linear.regressor import LinearRegressor as LinearRegressor
    from fastnets.models.local.lowess import lowess as lowess
    from fastnets.models.local.regressor import (
        LocallyWeightedRegressor as LocallyWeightedRegressor,
    )
    from fastnets.models.mlp.augmentation import RandomRotation as RandomRotation
    from fastnets.models.mlp.augmentation import RandomShift as RandomShift
    from fastnets.models.mlp.autoencoder import Autoencoder as Autoencoder
    from fastnets.models.mlp.classifier import MLPClassifier as MLPClassifier
    from fastnets.models.mlp.regressor import MLPRegressor as MLPRegressor
    from fastnets.models.mlp.resizing import grow as grow
    from fastnets.models.mlp.resizing import prune as prune
    from fastnets.models.neighbors.averages import KNeighborsClassifier as KNeighborsClassifier
    from fastnets.models.neighbors.averages import KNeighborsRegressor as KNeighborsRegressor
    from fastnets.models.neighbors.nearest import NearestNeighbors as NearestNeighbors
    from fastnets.models.pairwise.functions import kernel_matrix as kernel_matrix
    from fastnets.models.pairwise.functions import kernel_matvec as kernel_matvec
    from fastnets.models.pairwise.functions import kernel_operator as kernel_operator
    from fastnets.models.rbf.features import RBFFeatures as RBFFeatures
    from fastnets.models.rbf.network import RBFNetworkClassifier as RBFNetworkClassifier
    from fastnets.models.rbf.network import RBFNetworkRegressor as RBFNetworkRegressor
    from fastnets.models.rbf.separability import (
        separability_probability as separability_probability,
    )
    from fastnets.models.regularization.network import (
        RegularizationNetwork as RegularizationNetwork,
    )
    from fastnets.models.tables.encoder import TableEncoder as TableEncoder
    from fastnets.models.tables.estimators import TabularClassifier as TabularClassifier
    from fastnets.models.tables.estimators import TabularRegressor as TabularRegressor
    from fastnets.models.training.descent import DivergenceError as DivergenceError
    from fastnets.storage.errors import ModelFileError as ModelFileError
    from fastnets.storage.files import load as load
    from fastnets.storage.files import save as save

__version__ = "0.1.0"

# Names load on first use, so that the functions never wait for scikit-learn.
_HOMES = {
    "Autoencoder": "models.mlp.autoencoder",
    "DivergenceError": "models.training.descent",
    "KNeighborsClassifier": "models.neighbors.averages",
    "KNeighborsRegressor": "models.neighbors.averages",
    "LinearRegressor": "models.linear.regressor",
    "LocallyWeightedRegressor": "models.local.regressor",
    "MLPClassifier": "models.mlp.classifier",
    "MLPRegressor": "models.mlp.regressor",
    "ModelFileError": "storage.errors",
    "NearestNeighbors": "models.neighbors.nearest",
    "RBFFeatures": "models.rbf.features",
    "RBFInterpolator": "models.interpolation.interpolator",
    "RBFNetworkClassifier": "models.rbf.network",
    "RBFNetworkRegressor": "models.rbf.network",
    "RandomRotation": "models.mlp.augmentation",
    "RandomShift": "models.mlp.augmentation",
    "RegularizationNetwork": "models.regularization.network",
    "TableEncoder": "models.tables.encoder",
    "TabularClassifier": "models.tables.estimators",
    "TabularRegressor": "models.tables.estimators",
    "ThermometerEncoder": "models.encoders.thermometer",
    "grow": "models.mlp.resizing",
    "kernel_matrix": "models.pairwise.functions",
    "kernel_matvec": "models.pairwise.functions",
    "kernel_operator": "models.pairwise.functions",
    "load": "storage.files",
    "lowess": "models.local.lowess",
    "prune": "models.mlp.resizing",
    "save": "storage.files",
    "separability_probability": "models.rbf.separability",
}
_SUBMODULES = ("dask", "plot", "reference")

__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]  # help() would import the submodules, and so their extras.
