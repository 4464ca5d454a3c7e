"""Square tiles, of one vector for each lane: transposing them, and summing their rows."""

from typing import Any

from llvmlite import ir

from fastnets.runtime import Array, compiled, primitive
from fastnets.runtime.routine import Emitter
from fastnets.simd.memory import load_rows, store_tile
from fastnets.simd.microkernel import opaque
from fastnets.simd.tile import INT32, pack, unpack, width, zeros


@primitive
def square_tile(vector: Any) -> tuple[Any, Emitter]:
    tile = vector.but(rows=vector.lanes, columns=1)
    return tile, lambda context, *_: context.get_value_type(tile)(None)


def _exchange(builder: Any, upper: Any, lower: Any, run: int) -> list[Any]:
    """Swaps the odd runs of lanes in ``upper`` with the even runs in ``lower``."""
    lanes = upper.type.count
    firsts = [lane + (lanes - run if lane & run else 0) for lane in range(lanes)]
    picks = [ir.VectorType(INT32, lanes)([lane + shift for lane in firsts]) for shift in (0, run)]
    return [builder.shuffle_vector(upper, lower, pick) for pick in picks]


@primitive
def transposed(tile: Any) -> tuple[Any, Emitter]:
    def emit(context: Any, builder: Any, value: Any) -> Any:
        rows = unpack(builder, value)
        for run in (1 << level for level in range(tile.lanes.bit_length() - 1)):
            for row in (row for row in range(tile.lanes) if not row & run):
                rows[row], rows[row + run] = _exchange(builder, rows[row], rows[row + run], run)
        return pack(builder, rows)

    return tile, emit


@primitive
def row_sums(tile: Any) -> tuple[Any, Emitter]:
    """A vector whose lane i is the sum of row i."""

    def emit(context: Any, builder: Any, value: Any) -> Any:
        rows, run = unpack(builder, value), 1
        while len(rows) > 1:
            pairs = zip(rows[::2], rows[1::2], strict=True)
            rows, run = [builder.fadd(*_exchange(builder, *pair, run)) for pair in pairs], 2 * run
        return pack(builder, rows)

    return tile.but(rows=1), emit


@compiled
def transpose_block(
    source: Array,
    source_at: int,
    source_stride: int,
    target: Array,
    target_at: int,
    target_stride: int,
    n_rows: int,
    n_columns: int,
) -> None:
    """Transposes whole square tiles, so both sides must be padded to whole vectors."""
    like = square_tile(zeros(source))
    lanes = width(like)
    for j in range(0, n_columns, lanes):
        for i in range(0, n_rows, lanes):
            at = opaque(source_at + i * source_stride + j)
            tile = transposed(load_rows(source, at, opaque(source_stride), like, lanes))
            at = opaque(target_at + j * target_stride + i)
            store_tile(target, at, opaque(target_stride), tile, lanes, lanes)
