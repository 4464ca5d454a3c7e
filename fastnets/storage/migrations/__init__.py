"""The only code that knows older formats. It works on plain nodes, and imports no model."""

from collections.abc import Callable
from typing import Any

from fastnets.storage.encoding import Node
from fastnets.storage.migrations import format_1

_FROM_VERSION: dict[int, Callable[[Node], Node]] = {1: format_1.to_format_2}
VERSION = max(_FROM_VERSION) + 1

LATER_PARAMETERS: dict[str, dict[str, Any]] = {
    "LocallyWeightedRegressor": {"norm": None},
    "MLPRegressor": {"quantile": 0.5},
    "RBFFeatures": {"norm": None},
    "RBFNetworkClassifier": {"class_weight": None, "loss": "squared_error", "norm": None},
    "RBFNetworkRegressor": {"norm": None},
}
"""By model: each parameter that a released file may lack, with the value that acts as before."""


def migrated(model: Node, version: int) -> Node:
    for older in range(version, VERSION):
        model = _FROM_VERSION[older](model)
    return _with_later_parameters(model)


def _with_later_parameters(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_with_later_parameters, value))
    if not isinstance(value, Node):
        return value
    fields = {name: _with_later_parameters(each) for name, each in value.fields.items()}
    if later := LATER_PARAMETERS.get(value.kind):
        fields["attributes"] = Node("attributes", later | fields["attributes"].fields)
    return Node(value.kind, fields)
