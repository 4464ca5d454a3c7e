"""A model's state as a JSON tree and a table of plain arrays.

None, booleans, integers, strings, finite floats and lists stand for themselves. Anything else is
an object with one key, which says what it is.
"""

import inspect
import math
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

import fastnets
from fastnets.models.data import norm, scaling
from fastnets.models.estimator import labels
from fastnets.models.estimator.state import Stateful
from fastnets.models.interpolation import interpolants, polynomial_tail
from fastnets.models.local import sites, smoother
from fastnets.models.mlp import architecture, network
from fastnets.models.neighbors import space
from fastnets.models.rbf import layer, rates
from fastnets.models.solvers import kernel_system
from fastnets.models.training import progress, units
from fastnets.runtime import Array

# Files hold these names, so a name stays when its class moves or is renamed.
MODELS: dict[str, type] = {
    "Autoencoder": fastnets.Autoencoder,
    "KNeighborsClassifier": fastnets.KNeighborsClassifier,
    "KNeighborsRegressor": fastnets.KNeighborsRegressor,
    "LinearRegressor": fastnets.LinearRegressor,
    "LocallyWeightedRegressor": fastnets.LocallyWeightedRegressor,
    "MLPClassifier": fastnets.MLPClassifier,
    "MLPRegressor": fastnets.MLPRegressor,
    "NearestNeighbors": fastnets.NearestNeighbors,
    "RBFFeatures": fastnets.RBFFeatures,
    "RBFInterpolator": fastnets.RBFInterpolator,
    "RBFNetworkClassifier": fastnets.RBFNetworkClassifier,
    "RBFNetworkRegressor": fastnets.RBFNetworkRegressor,
    "RegularizationNetwork": fastnets.RegularizationNetwork,
    "ThermometerEncoder": fastnets.ThermometerEncoder,
}
PARTS: dict[str, type] = {
    "classes": labels.Classes,
    "coordinates": norm.Coordinates,
    "interpolation_problem": interpolants.Problem,
    "kernel_solution": kernel_system.Solution,
    "local_settings": smoother.LocalSettings,
    "local_sites": sites.Sites,
    "mlp_architecture": architecture.Architecture,
    "mlp_filters": architecture.Filters,
    "mlp_network": network.Network,
    "moments": scaling.Moments,
    "polynomial_tail": polynomial_tail.PolynomialTail,
    "progress": progress.Progress,
    "rbf_layer": layer.HiddenLayer,
    "rbf_sizes": rates.Sizes,
    "scaling": scaling.Scaling,
    "search_space": space.SearchSpace,
    "units": units.Units,
}
_NAMES = {cls: name for name, cls in (MODELS | PARTS).items()}
_BIT_GENERATORS = "MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"
_PLAIN_DTYPES = "biufcSUMm"
_KINDS = {"array", "scalar", "objects", "float", "bytes", "tuple", "dict"}
_KINDS |= {"generator", "random_state"}


class Encoder:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}

    def encode(self, value: Any, owner: str) -> Any:
        """``owner`` is the model's attribute that holds the value."""
        if isinstance(value, np.generic):
            return {"scalar": self.encode(np.asarray(value), owner)}
        if value is None or isinstance(value, int | str):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else {"float": repr(value)}
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        if isinstance(value, list | range):
            return [self.encode(item, owner) for item in value]
        if isinstance(value, tuple):
            return {"tuple": self.encode(list(value), owner)}
        if isinstance(value, Mapping):
            return {"dict": self.encode([list(pair) for pair in value.items()], owner)}
        if type(value) in _NAMES:
            state = _state_of(value).items()
            return {_NAMES[type(value)]: {k: self.encode(v, owner or k) for k, v in state}}
        if isinstance(value, np.random.RandomState):
            return {"random_state": self.encode(value.get_state(legacy=False), owner)}
        if isinstance(value, np.random.Generator):
            return {"generator": self.encode(value.bit_generator.state, owner)}
        if hasattr(value, "__array__") and not callable(value):
            return self._encode_array(np.asarray(value), owner)
        what = "a function" if callable(value) else f"a {type(value).__name__}"
        raise TypeError(
            f"Cannot save {owner}: it holds {what}, but files take only numbers and text. "
            "Replace it (a schedule can be a list with a value for each epoch), or use pickle."
        )

    def _encode_array(self, array: Array, owner: str) -> Any:
        if array.dtype.kind not in _PLAIN_DTYPES:
            return {"objects": [list(array.shape), self.encode(array.ravel().tolist(), owner)]}
        for name, known in self.arrays.items():
            if known is array:
                return {"array": name}
        name = f"{len(self.arrays)}.{owner}"
        self.arrays[name] = array if array.flags.forc else array.copy()
        return {"array": name}


def _state_of(value: Any) -> dict[str, Any]:
    if isinstance(value, Stateful):
        return value.__getstate__()
    return {field.name: getattr(value, field.name) for field in fields(value)}


def decode(node: Any, arrays: Mapping[str, Array]) -> Any:
    if isinstance(node, list):
        return [decode(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    [(kind, content)] = node.items()
    if kind in MODELS or kind in PARTS:
        state = {name: decode(value, arrays) for name, value in content.items()}
        return _model(MODELS[kind], state) if kind in MODELS else PARTS[kind](**state)
    if kind not in _KINDS:
        raise ValueError(f"It holds a {kind!r}, which this version of fastnets does not know.")
    match kind, decode(content, arrays):
        case "array", str(name) if arrays[name].dtype.kind in _PLAIN_DTYPES:
            return arrays[name]
        case "scalar", np.ndarray(ndim=0) as array:
            return array[()]
        case "objects", [list(shape), list(items)]:
            return np.fromiter(items, object, len(items)).reshape(shape)
        case "float", str(text):
            return float(text)
        case "bytes", str(text):
            return bytes.fromhex(text)
        case "tuple", list(items):
            return tuple(items)
        case "dict", list(pairs):
            return dict(pairs)
        case "generator", dict(state):
            return np.random.Generator(_bit_generator(state))
        case "random_state", dict(state):
            random_state = np.random.RandomState(_bit_generator(state))
            random_state.set_state(state)
            return random_state
    raise ValueError(f"It holds a malformed {kind!r}.")


def _model(cls: type, state: dict[str, Any]) -> Any:
    """Parameters that are newer than the file take their defaults."""
    for name in state:
        if hasattr(inspect.getattr_static(cls, name, None), "__get__"):
            raise ValueError(f"Its {name} would hide a method or property.")
    parameters = inspect.signature(cls).parameters.values()
    model: Any = object.__new__(cls)
    vars(model).update(state)
    for parameter in parameters:
        vars(model).setdefault(parameter.name, parameter.default)
    return model


def _bit_generator(state: dict[str, Any]) -> np.random.BitGenerator:
    # NumPy takes these two positions on trust.
    is_within = 0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4
    if state["bit_generator"] not in _BIT_GENERATORS or not is_within:
        raise ValueError("It holds an unknown or malformed random generator.")
    bits = getattr(np.random, state["bit_generator"])(0)
    bits.state = state
    return bits
