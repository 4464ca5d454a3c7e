"""A first layer of shared weights: convolution without padding, max pooling, then the activation.

Images are ``[row, column, channel]``, so a line of a filter covers consecutive inputs. A filter's
parameters are its lines, each padded to whole vectors, then one vector that starts with its bias.
Pooled units are ``[place, filter]``. Each has a twin among the ``winners``, whose value is the
input at which its best window starts.
"""

from typing import Any, NamedTuple

from fastnets.kernels.mlp.activations import activate
from fastnets.kernels.mlp.layout import Net, Work, panel_row, panel_tile
from fastnets.kernels.optimizer import GRADIENT, follow_gradient, rescaled
from fastnets.kernels.training import Slab
from fastnets.runtime import Array, compiled
from fastnets.simd import (
    TILE_ROWS,
    Panel,
    Rows,
    accumulate,
    add_product,
    lane_numbers,
    load,
    load_column,
    load_rows,
    store,
    store_tile,
    where,
    width,
    zeros,
)


class Convolution(NamedTuple):
    layer: Array
    """One layer: ``n_out`` filters, ``out_stride`` apart, whose lines are ``in_stride`` apart."""
    windows: Array
    """``windows[place]`` lists the inputs at which the windows of one pool start."""
    n_lines: int
    n_taps: int
    image_stride: int
    winners: int


@compiled
def convolve(convolution: Any, net: Net, work: Work, panel: int) -> None:
    if convolution is None:
        return
    layer, like, values = convolution.layer[0], panel_row(work.values), work.values
    lanes = width(like)
    for place, windows in enumerate(convolution.windows):
        unit = panel * net.n_units + place * layer.n_out
        pooled, winners = (unit + layer.target) * lanes, (unit + convolution.winners) * lanes
        for window in windows:
            # The deltas are free until the slopes come.
            _filter(convolution, work, (panel * net.n_units + net.inputs + window) * lanes, pooled)
            for at in range(0, layer.n_out * lanes, lanes):
                best, new = load(values, pooled + at, like), load(work.deltas, pooled + at, like)
                wins = ~(new <= best) | (like + window == windows[0])
                store(values, pooled + at, where(wins, new, best))
                store(values, winners + at, where(wins, window, load(values, winners + at, like)))
        for at in range(pooled, pooled + layer.n_out * lanes, lanes):
            value, slope = activate(layer, load(values, at, like))
            store(values, at, value)
            store(work.deltas, at, slope)


@compiled
def _filter(convolution: Convolution, work: Work, window_at: int, out_at: int) -> None:
    layer, like = convolution.layer[0], panel_tile(work.values)
    lanes, n_filters, stride = width(like), layer.n_out, layer.out_stride
    for f in range(0, n_filters, TILE_ROWS):
        bias_at = f * stride + convolution.n_lines * layer.in_stride
        total = like + load_column(work.parameters, bias_at, stride, like, n_filters - f)
        for line in range(convolution.n_lines):
            taps = Rows(
                work.parameters, f * stride + line * layer.in_stride, stride, 1, n_filters - f
            )
            pixels = Panel(work.values, window_at + line * convolution.image_stride * lanes, lanes)
            total = accumulate(add_product, total, taps, pixels, convolution.n_taps)
        store_tile(work.deltas, out_at + f * lanes, lanes, total, n_filters - f, lanes)


@compiled
def filter_count(convolution: Any) -> int:
    if convolution is None:
        return 0
    return convolution.layer[0].n_out


@compiled
def learn_filter(
    convolution: Any, f: int, net: Net, work: Work, state: Array, n_rows: int, slab: Slab
) -> None:
    """Only a pool's best window has a gradient, so this goes example by example."""
    if convolution is None:
        return
    layer, like, gradient = convolution.layer[0], zeros(state, TILE_ROWS, 1), state[GRADIENT]
    lanes, n_lines, line_stride = width(panel_row(state)), convolution.n_lines, layer.in_stride
    start = f * layer.out_stride
    bias_at, bias = start + n_lines * line_stride, 0.0
    for line in range(0, n_lines, TILE_ROWS):
        for tap in range(0, convolution.n_taps, width(like)):
            at, total, bias = start + line * line_stride + tap, like, 0.0
            for row in range(n_rows):
                unit_at = (row // lanes * net.n_units + f) * lanes + row % lanes
                corner = row * net.n_units + net.inputs + line * convolution.image_stride + tap
                for place in range(len(convolution.windows)):
                    here = unit_at + place * layer.n_out * lanes
                    delta = work.deltas[here + layer.target * lanes]
                    window = corner + int(work.values[here + convolution.winners * lanes])
                    pixels = load_rows(
                        work.rows, window, convolution.image_stride, like, n_lines - line
                    )
                    total += pixels * delta
                    bias += delta
            total = where(lane_numbers(like) + tap < convolution.n_taps, total, like)
            if not slab.opens:
                total += load_rows(gradient, at, line_stride, like, n_lines - line)
            store_tile(gradient, at, line_stride, total, n_lines - line, width(like))
    gradient[bias_at] = bias + (0 if slab.opens else gradient[bias_at])
    if slab.closes:
        follow_gradient(slab.step, state, start, bias_at)
        follow_gradient(rescaled(slab.step, 1.0, 0.0), state, bias_at, start + layer.out_stride)


@compiled
def propagate_to_pixels(convolution: Any, net: Net, work: Work, n_rows: int) -> None:
    """Adds the pooled units' deltas in the first panel to those of the inputs."""
    if convolution is None:
        return
    layer, lanes = convolution.layer[0], width(panel_row(work.values))
    for unit in range(len(convolution.windows) * layer.n_out):
        start = unit % layer.n_out * layer.out_stride
        for row in range(n_rows):
            delta = work.deltas[(layer.target + unit) * lanes + row]
            window = net.inputs + int(work.values[(convolution.winners + unit) * lanes + row])
            for line in range(convolution.n_lines):
                for tap in range(convolution.n_taps):
                    weight = work.parameters[start + line * layer.in_stride + tap]
                    pixel = window + line * convolution.image_stride + tap
                    work.deltas[pixel * lanes + row] += weight * delta
