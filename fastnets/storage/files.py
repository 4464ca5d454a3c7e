"""Models in .npz files, without pickle. docs/storage.md describes the format."""

import hashlib
import json
import math
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from fastnets import __version__
from fastnets.runtime import Array
from fastnets.storage.encoding import Encoder, Node, decode
from fastnets.storage.errors import ModelFileError
from fastnets.storage.migrations import VERSION, migrated
from fastnets.storage.objects import built, described, is_storable
from fastnets.storage.replacing import replacing

FORMAT = "fastnets"


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model to one file. If that fails, an older file of that name stays whole.

    Parameters
    ----------
    model : a fastnets estimator, fitted or not, an RBFInterpolator, or a Pipeline of them
    path : str or path-like
        Used as given. The usual ending is ".npz".

    Raises
    ------
    TypeError
        If the model is not one of fastnets' own, or has a function for a parameter.
    """
    if not is_storable(model):
        raise TypeError(
            f"save takes one of fastnets' own models, then a path, but got {type(model).__name__}. "
            "Use pickle or joblib for subclasses and other estimators."
        )
    encoder = Encoder()
    tree = encoder.encode(described(model), "")
    header = {"format": FORMAT, "version": VERSION, "written_by": __version__, "model": tree}
    members: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    members |= encoder.arrays
    with replacing(path) as file:
        np.savez(file, **members, checksum=_checksum(members))


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that ``save`` wrote, on this or any other machine.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    The model, ready to predict or to train further.

    Raises
    ------
    ModelFileError
        If the file is damaged, is not a fastnets model, or needs a newer fastnets.
    """
    with Path(path).open("rb") as file:
        try:
            return _read_model(file, str(path))
        except (ModelFileError, MemoryError):
            raise
        except Exception as error:  # zipfile, NumPy and json raise many kinds between them.
            raise ModelFileError(
                f"{path} is damaged, or is not a fastnets model: {type(error).__name__}: {error}"
            ) from error


def _read_model(file: BinaryIO, name: str) -> Any:
    with zipfile.ZipFile(file) as archive:
        entries = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
        if not {"header", "checksum"} <= entries.keys():
            raise ModelFileError(f"{name} is not a fastnets model: it lacks a header or checksum.")
        if sum(entry.file_size for entry in entries.values()) > os.fstat(file.fileno()).st_size:
            raise ValueError("Its contents claim more bytes than it has.")
        header = json.loads(_read_array(archive, entries["header"]).tobytes())
        if header["format"] != FORMAT:
            raise ModelFileError(f"{name} is not a fastnets model, but {header['format']!r}.")
        if header["version"] > VERSION:
            raise ModelFileError(
                f"{name} has the newer format version {header['version']}, but fastnets "
                f"{__version__} reads up to version {VERSION}. Upgrade fastnets."
            )
        members = {key: _read_array(archive, entry) for key, entry in entries.items()}
    if not np.array_equal(members.pop("checksum"), _checksum(members)):
        raise ModelFileError(f"{name} is damaged or was edited: its checksum does not match.")
    native = {key: a.astype(a.dtype.newbyteorder("="), copy=False) for key, a in members.items()}
    node = decode(header["model"], native)
    if not isinstance(node, Node):
        raise ValueError(f"It holds a {type(node).__name__}.")
    model = built(migrated(node, header["version"]))
    if not is_storable(model):
        raise ValueError(f"It holds a {node.kind}.")
    return model


def _read_array(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Array:
    with archive.open(entry) as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        if math.prod(shape) * max(dtype.itemsize, 1) != entry.file_size - member.tell():
            raise ValueError(f"The size of {entry.filename} does not match its shape.")
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)


def _checksum(members: Mapping[str, Array]) -> Array:
    """Unlike the archive's own sums, this one notices a member that was replaced as a whole."""
    digest = hashlib.sha256()
    for name, array in sorted(members.items()):
        order = "F" if array.flags.fnc else "C"
        digest.update(f"{name} {array.dtype.str} {list(array.shape)} {order}\n".encode())
        digest.update(array.ravel("A").view(np.uint8).data)
    return np.frombuffer(digest.digest(), np.uint8)
