"""Axes, their labels and their legends. Users' text appears as written."""

from collections.abc import Mapping
from typing import Any

from matplotlib import pyplot
from matplotlib.axes import Axes

# Matplotlib would otherwise read dollars and backslashes in users' names as formulas.
VERBATIM: dict[str, Any] = {"parse_math": False, "usetex": False}


def axes_or_new(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def name_axes(ax: Axes, *names: str) -> None:
    for axis, name in zip((ax.xaxis, ax.yaxis), names, strict=False):
        if name:
            axis.set_label_text(name, **VERBATIM)


def add_to_legend(ax: Axes, entries: Mapping[Any, Any]) -> None:
    if (earlier := ax.get_legend()) is not None:
        texts = [text.get_text() for text in earlier.get_texts()]
        entries = {**dict(zip(earlier.legend_handles, texts, strict=True)), **entries}
    # The labels go in afterwards: Matplotlib before 3.10 drops any that start with an underscore.
    blanks = [""] * len(entries)
    legend = ax.legend(list(entries), blanks, fontsize="small", ncols=1 + (len(entries) > 10))
    for text, label in zip(legend.get_texts(), entries.values(), strict=True):
        text.set(text=str(label), **VERBATIM)
