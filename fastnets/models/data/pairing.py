"""Tells when Dask would bring rows and their targets in different orders."""

from collections.abc import Iterator, Mapping
from typing import Any

_UNORDERED = "barrier", "shuffle-barrier"
_BY_PARTITION = "taskshuffle", "simpleshuffle", "broadcastjoin"
_MERGE = "blockwisemerge"


def unsteady_steps(values: Any) -> frozenset[Any]:
    """The tasks of a Dask collection whose order of rows holds only within this one graph.

    The default shuffles order rows anew each time. Other steps order them by their partitions, and
    Dask joins Parquet files into partitions by how many columns are read.
    """
    if not hasattr(values, "__dask_graph__"):
        return frozenset()
    from dask.utils import key_split

    values = values.to_delayed()[0] if hasattr(values, "to_dask_array") else values
    graph = values.__dask_graph__() or {}
    steps = {key for key in graph if key_split(key) in _UNORDERED}
    if any("read_parquet" in key_split(key) for key in graph):
        tasks = dict(_unfused(graph))
        steps.update(key for key in tasks if key_split(key) in _BY_PARTITION)
        merges = {key: task for key, task in tasks.items() if key_split(key) == _MERGE}
        steps.update(_reordering(merges))
    return frozenset(steps)


def _unfused(graph: Mapping[Any, Any]) -> Iterator[tuple[Any, Any]]:
    for key, task in graph.items():
        yield key, task
        if getattr(task, "args", ()) and isinstance(task.args[0], dict):
            yield from _unfused(task.args[0])


def _reordering(merges: dict[Any, Any]) -> list[Any]:
    """None, if each looks something up for a left side of its own, whose order pandas keeps."""
    lookups = {
        (key[0], getattr(task.args[0], "key", None))
        for key, task in merges.items()
        if getattr(task, "kwargs", {}).get("how") in ("left", "inner")
    }
    return [] if len(lookups) == len(merges) else list(merges)


def refuse_unsteady(values: Any, name: str) -> None:
    if unsteady_steps(values):
        raise ValueError(
            f"{name} comes from a Dask shuffle (set_index, sort_values, a merge), whose order "
            "changes each time. Call frame.compute() before taking columns, or use fastnets.dask."
        )


def refuse_unpaired(arguments: Mapping[str, Any]) -> None:
    """For a call that computes each of its arguments apart. Rows alone may come in any order."""
    for rows, *companions in ("X", "y", "sample_weight", "hints"), ("X_val", "y_val"):
        if any(arguments.get(name) is not None for name in companions):
            refuse_unsteady(arguments.get(rows), rows)
