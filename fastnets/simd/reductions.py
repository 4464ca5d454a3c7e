"""From a tile to one number."""

import operator
from typing import Any

from llvmlite import ir
from numba import types

from fastnets.runtime import primitive
from fastnets.runtime.routine import Emitter
from fastnets.simd.formula import maximum, minimum
from fastnets.simd.lanes import Lanes
from fastnets.simd.tile import INT32, unpack


def _fold_registers(builder: Any, tile: Any, value: Any, combine: Any) -> Lanes:
    parts = [Lanes(builder, register, tile.dtype) for register in unpack(builder, value)]
    while len(parts) > 1:
        parts = [*parts[2:], combine(parts[0], parts[1])]
    return parts[0]


def _reduction(tile: Any, combine: Any) -> tuple[Any, Emitter]:
    def emit(context: Any, builder: Any, value: Any) -> Any:
        folded = _fold_registers(builder, tile, value, combine)
        while (half := folded.value.type.count // 2) > 0:
            picks = [ir.VectorType(INT32, half)([*range(at, at + half)]) for at in (0, half)]
            halves = [builder.shuffle_vector(folded.value, folded.value, pick) for pick in picks]
            folded = combine(*map(folded.holding, halves))
        return builder.extract_element(folded.value, INT32(0))

    return tile.dtype, emit


@primitive
def lane_sum(tile: Any) -> tuple[Any, Emitter]:
    return _reduction(tile, operator.add)


@primitive
def lane_min(tile: Any) -> tuple[Any, Emitter]:
    return _reduction(tile, minimum)


@primitive
def lane_max(tile: Any) -> tuple[Any, Emitter]:
    return _reduction(tile, maximum)


@primitive
def any_lane(mask: Any) -> tuple[Any, Emitter]:
    def emit(context: Any, builder: Any, value: Any) -> Any:
        folded = _fold_registers(builder, mask, value, operator.or_).value
        bits = builder.bitcast(folded, ir.IntType(mask.lanes))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean, emit
