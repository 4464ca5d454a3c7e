"""Keeps rows with their targets when Dask has shuffled them."""

from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from fastnets.dask.arrays import partition_reader, task
from fastnets.models.data.frames import unordered_shuffles


def in_step(**collections: Any) -> list[Any]:
    """Collections whose rows belong together, such that a shuffle moves them as one.

    Alone, each frame would be optimised into a shuffle of its own columns. Those become arrays.
    """
    given = {k: v for k, v in collections.items() if not (v is None or np.isscalar(v))}
    shuffles = {unordered_shuffles(each) for each in given.values()}
    if len(shuffles) <= 1:
        return list(collections.values())
    if all(hasattr(each, "to_dask_array") for each in given.values()):
        parts = _joint_partitions(list(given.values()))
        if parts and {*map(len, shuffles)} == {len(unordered_shuffles(parts[0]))}:
            for place, (name, frame) in enumerate(given.items()):
                collections[name] = _array_of([part[place] for part in parts], frame, name)
            return list(collections.values())
    raise ValueError(
        f"The rows of {' and '.join(given)} cannot be paired, because they do not come from the "
        "same shuffle (set_index, sort_values, a merge), whose order changes each time. Pass "
        "columns of one Dask frame, or call frame.persist() before taking them from it."
    )


def _joint_partitions(frames: list[Any]) -> list[Delayed]:
    """Each is a tuple with a partition of every frame. There are none if they do not match."""
    import dask.dataframe as dd

    if len({frame.npartitions for frame in frames}) > 1:
        return []
    return dd.map_partitions(
        _tuple, *frames, meta=(None, object), enforce_metadata=False
    ).to_delayed()


def _tuple(*partitions: Any) -> tuple[Any, ...]:
    return partitions


def _array_of(partitions: list[Delayed], frame: Any, name: str) -> da.Array:
    read = partition_reader(frame, name)
    like = frame.map_partitions(read)
    blocks = [da.from_delayed(task(read)(part), like.shape, like.dtype) for part in partitions]
    return da.concatenate(blocks, allow_unknown_chunksizes=True)
