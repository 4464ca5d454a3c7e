"""The only code that knows older formats. It works on plain nodes, and imports no model."""

from collections.abc import Callable
from typing import Any

from fastnets.storage.encoding import Node
from fastnets.storage.migrations import format_1

_FROM_VERSION: dict[int, Callable[[Node], Node]] = {1: format_1.to_format_2}
VERSION = max(_FROM_VERSION) + 1

LATER_PARAMETERS: dict[str, dict[str, Any]] = {}
"""By model: each parameter that a released file may lack, with the value that acts as before."""


def migrated(model: Node, version: int) -> Node:
    for older in range(version, VERSION):
        model = _FROM_VERSION[older](model)
    if later := LATER_PARAMETERS.get(model.kind):
        attributes = Node("attributes", later | model.fields["attributes"].fields)
        return Node(model.kind, model.fields | {"attributes": attributes})
    return model
