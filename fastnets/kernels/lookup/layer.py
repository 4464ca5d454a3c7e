"""A dense layer on thermometer codes and one-hot levels, at the cost of two rows for each input.

An input is a place among its knots: 2.25 lies a quarter of the way from knot 2 to knot 3. Its codes
times the weights W are linear between knots, so a table T of their values at the knots gives

    net = bias + Σ over the inputs of (1 − part) T[first + whole] + part T[first + whole + 1]

An input's table is zero at one row, its anchor. Each other row has a link to a row nearer to that:

    T[row] = T[parent] + step · step_scale · W[row] + run · line_scale · W[anchor]

So W[row] weighs one bit of a thermometer that reads outwards from the anchor, and W[anchor] weighs
the number itself. A level is linked straight to its anchor. Each input learns its two scales, which
lets weight decay switch it off whole. The optimiser steps W, and T is summed again for each batch.

Rows are ``n_units`` long, which is a multiple of ``UNIT_MULTIPLE``.
"""

from typing import NamedTuple

import numpy as np

from fastnets.runtime import Array, compiled, inlined
from fastnets.simd import Tile, fma, keep_rolled, lane_sum, load, store, width, zeros

UNIT_MULTIPLE = 64

LINK = np.dtype(
    [
        *((name, np.intp) for name in ("row", "parent", "anchor", "input")),
        *((name, np.float32) for name in ("step", "run")),
    ]
)


class Lookup(NamedTuple):
    firsts: Array
    """Each input's first row."""
    links: Array
    """Parents come before their children."""
    n_rows: int
    n_units: int


class Weights(NamedTuple):
    """The layer's parameters, or their gradient."""

    rows: Array
    biases: Array
    scales: Array
    """Each input's line scale, then its step scale."""


@inlined
def weights_in(lookup: Lookup, flat: Array) -> Weights:
    biases_at = lookup.n_rows * lookup.n_units
    scales_at = biases_at + lookup.n_units
    return Weights(flat[:biases_at], flat[biases_at:scales_at], flat[scales_at:])


@inlined
def unit_row(like: Array) -> Tile:
    return zeros(like, 1, 4)


@compiled
def sum_table(lookup: Lookup, weights: Weights, table: Array) -> None:
    """Rows without a link are left as they are, which must be zero."""
    like, n = unit_row(table), lookup.n_units
    for link in lookup.links:
        row, parent, anchor = link.row * n, link.parent * n, link.anchor * n
        run = link.run * weights.scales[2 * link.input]
        step = link.step * weights.scales[2 * link.input + 1]
        for unit in range(0, n, width(like)):
            total = load(table, parent + unit, like)
            total = fma(load(weights.rows, anchor + unit, like), run, total)
            store(table, row + unit, fma(load(weights.rows, row + unit, like), step, total))
            keep_rolled()


@inlined
def look_up(firsts: Array, places: Array, table: Array, biases: Array, out: Array) -> None:
    """One example's net inputs."""
    like, n = unit_row(table), len(biases)
    for unit in range(0, n, width(like)):
        total = load(biases, unit, like)
        for j in range(len(firsts)):
            whole = np.intp(places[j])
            at, part = (firsts[j] + whole) * n + unit, places[j] - np.float32(whole)
            total = fma(load(table, at, like), 1 - part, total)
            if part:
                total = fma(load(table, at + n, like), part, total)
            keep_rolled()
        store(out, unit, total)


@inlined
def add_deltas(firsts: Array, places: Array, deltas: Array, table: Array, biases: Array) -> None:
    """Adds one example to the gradients of the table and of the biases."""
    like, n = unit_row(table), len(biases)
    for unit in range(0, n, width(like)):
        delta = load(deltas, unit, like)
        store(biases, unit, load(biases, unit, like) + delta)
        for j in range(len(firsts)):
            whole = np.intp(places[j])
            at, part = (firsts[j] + whole) * n + unit, places[j] - np.float32(whole)
            store(table, at, fma(delta, 1 - part, load(table, at, like)))
            if part:
                store(table, at + n, fma(delta, part, load(table, at + n, like)))
            keep_rolled()


@compiled
def follow_links(lookup: Lookup, weights: Weights, table: Array, gradient: Weights) -> None:
    """Backpropagates through ``sum_table``, from the table's gradient, which it uses up."""
    like, n = unit_row(table), lookup.n_units
    clear(gradient.rows)
    clear(gradient.scales)
    for index in range(len(lookup.links) - 1, -1, -1):
        link = lookup.links[index]
        row, parent, anchor = link.row * n, link.parent * n, link.anchor * n
        run = link.run * weights.scales[2 * link.input]
        step = link.step * weights.scales[2 * link.input + 1]
        along_line = along_step = like
        for unit in range(0, n, width(like)):
            total = load(table, row + unit, like)
            store(table, row + unit, like)
            store(table, parent + unit, load(table, parent + unit, like) + total)
            store(gradient.rows, row + unit, total * step)
            line = fma(total, run, load(gradient.rows, anchor + unit, like))
            store(gradient.rows, anchor + unit, line)
            along_line = fma(total, load(weights.rows, anchor + unit, like), along_line)
            along_step = fma(total, load(weights.rows, row + unit, like), along_step)
            keep_rolled()
        gradient.scales[2 * link.input] += link.run * lane_sum(along_line)
        gradient.scales[2 * link.input + 1] += link.step * lane_sum(along_step)


@inlined
def clear(values: Array) -> None:
    for at in range(len(values)):
        values[at] = 0
