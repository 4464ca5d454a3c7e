"""Keeps rows with their targets when Dask reorders them.

Dask optimises each selection of columns into a computation of its own, even within one graph, and
the rows of each may come out in another order. So what frames share is first fixed as plain tasks.
"""

from collections import defaultdict
from typing import Any

import dask.array as da
import numpy as np

from fastnets.dask.arrays import as_rows, blocks_of, compute, task
from fastnets.models.data.pairing import unsteady_steps


def in_step(**collections: Any) -> list[Any]:
    """Collections whose rows belong together. Frames with a common source become arrays."""
    given = {k: v for k, v in collections.items() if not (v is None or np.isscalar(v))}
    frames = {k: v for k, v in given.items() if hasattr(v, "to_dask_array")}
    shared = _on_shared_tasks(frames) if len(frames) > 1 else {}
    arrays = {name: as_rows(frame, name, needs_sizes=False) for name, frame in shared.items()}
    if len(given) > 1 and len({*map(unsteady_steps, (given | arrays).values())}) > 1:
        raise ValueError(
            f"The rows of {' and '.join(given)} cannot be paired, because they do not come from "
            "the same shuffle (set_index, sort_values, a merge), whose order changes each time. "
            "Pass columns of one Dask frame, or call frame.persist() before taking them from it."
        )
    return list((collections | _with_sizes(arrays)).values())


def _on_shared_tasks(frames: dict[str, Any]) -> dict[str, Any]:
    """The frames again, or none if they share nothing."""
    from dask.dataframe.dask_expr import new_collection

    roots, fixed = [frame.expr for frame in frames.values()], set[str]()
    while forks := [fork for fork in _forks(roots) if fork[0]._name not in fixed]:
        source, users = min(forks, key=lambda fork: len(list(fork[0].walk())))
        tasks = _as_tasks(_needed_of(source, users))
        roots = [root.substitute(source, tasks) for root in roots]
        fixed.add(tasks._name)
    return dict(zip(frames, map(new_collection, roots), strict=True)) if fixed else {}


def _forks(roots: list[Any]) -> list[tuple[Any, list[Any]]]:
    """The expressions at which the roots part ways, each with its users. A root's user is None."""
    nodes, owners, users = {}, defaultdict(set), defaultdict[str, list[Any]](list)
    for owner, root in enumerate(roots):
        users[root._name].append(None)
        for node in root.walk():
            nodes[node._name] = node
            owners[node._name].add(owner)
            for source in node.dependencies():
                users[source._name].append(node)
    return [
        (node, users[name])
        for name, node in nodes.items()
        if len(owners[name]) > 1
        and any(user is None or owners[user._name] != owners[name] for user in users[name])
        and node.ndim > 0
    ]


def _needed_of(source: Any, users: list[Any]) -> Any:
    """Without the columns that nothing selects, which then are never read."""
    from dask.dataframe.dask_expr._expr import Projection

    if source.ndim == 1 or not all(isinstance(user, Projection) for user in users):
        return source
    return source[list(dict.fromkeys(column for user in users for column in user.columns))]


def _as_tasks(source: Any) -> Any:
    """Dask's whole optimiser would also change the partitions, which later steps may count on."""
    import dask.dataframe as dd

    lowered = source.simplify().lower_completely()
    graph, keys = lowered.__dask_graph__(), lowered.__dask_keys__()
    return dd.from_graph(graph, source._meta, lowered.divisions, keys, "shared").expr


def _with_sizes(arrays: dict[str, da.Array]) -> dict[str, da.Array]:
    """One pass counts the rows of them all."""
    sizes = compute([[task(len)(block) for block in blocks_of(each)] for each in arrays.values()])
    return {
        name: da.Array(array.dask, array.name, (tuple(own), *array.chunks[1:]), array.dtype)
        for (name, array), own in zip(arrays.items(), sizes, strict=True)
    }
