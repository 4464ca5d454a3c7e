"""Plain values as a JSON tree and a table of plain arrays.

None, booleans, integers, strings, finite floats and lists stand for themselves. Anything else is
an object with one key, which says what it is.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastnets.runtime import Array

_BIT_GENERATORS = "MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"
_PLAIN_DTYPES = "biufcSUMm"
_KINDS = {"array", "scalar", "objects", "float", "bytes", "tuple", "dict"}
_KINDS |= {"generator", "random_state"}


@dataclass(frozen=True)
class Node:
    """A model or a record, as the name that files know it by and its plain fields."""

    kind: str
    fields: dict[str, Any]


class Encoder:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}

    def encode(self, value: Any, owner: str) -> Any:
        """``owner`` is the attribute or field that holds the value."""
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
        if isinstance(value, Node):
            return {value.kind: {k: self.encode(v, k) for k, v in value.fields.items()}}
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


def decode(node: Any, arrays: Mapping[str, Array]) -> Any:
    if isinstance(node, list):
        return [decode(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    [(kind, content)] = node.items()
    if kind not in _KINDS:
        return Node(kind, {name: decode(value, arrays) for name, value in content.items()})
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


def _bit_generator(state: dict[str, Any]) -> np.random.BitGenerator:
    # NumPy takes these two positions on trust.
    is_within = 0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4
    if state["bit_generator"] not in _BIT_GENERATORS or not is_within:
        raise ValueError("It holds an unknown or malformed random generator.")
    bits = getattr(np.random, state["bit_generator"])(0)
    bits.state = state
    return bits
