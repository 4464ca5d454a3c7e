"""Keeps some lanes and drops the rest, without a branch. A set of lanes is an integer's bits."""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastnets.runtime import VECTOR_BYTES, primitive
from fastnets.runtime.routine import Emitter
from fastnets.simd.formula import minimum
from fastnets.simd.lanes import Lanes
from fastnets.simd.memory import INDEX, _Access
from fastnets.simd.tile import INT32, call_llvm, pack, unpack, zeros

_BYTE = ir.IntType(8)


@primitive
def zero_row(like: Any, length: Any) -> tuple[Any, Emitter]:
    """A tile of one row that holds ``length`` numbers, a constant power of two, on any CPU."""
    vector = zeros.define(like)[0]
    lanes = min(vector.lanes, length.literal_value)
    row = vector.but(lanes=lanes, columns=length.literal_value // lanes)
    return row, lambda context, *_: context.get_value_type(row)(None)


@primitive
def lane_bits(mask: Any) -> tuple[Any, Emitter]:
    """Bit j is lane j of a mask of one row, which has at most 64 lanes."""

    def emit(context: Any, builder: Any, value: Any) -> Any:
        bits = INDEX(0)
        for column, register in enumerate(unpack(builder, value)):
            part = builder.zext(builder.bitcast(register, ir.IntType(mask.lanes)), INDEX)
            bits = builder.or_(bits, builder.shl(part, INDEX(column * mask.lanes)))
        return bits

    return types.intp, emit


@primitive
def row_bits(mask: Any) -> tuple[Any, Emitter]:
    """Bit i says whether any lane is set in row i of a mask."""

    def emit(context: Any, builder: Any, value: Any) -> Any:
        bits = INDEX(0)
        for position, register in enumerate(unpack(builder, value)):
            lanes = builder.bitcast(register, ir.IntType(mask.lanes))
            is_set = builder.zext(builder.icmp_unsigned("!=", lanes, lanes.type(0)), INDEX)
            bits = builder.or_(bits, builder.shl(is_set, INDEX(position // mask.columns)))
        return bits

    return types.intp, emit


@primitive
def column_min(tile: Any) -> tuple[Any, Emitter]:
    """Folds each row's registers into one, keeping the smallest in each lane."""

    def emit(context: Any, builder: Any, value: Any) -> Any:
        parts = [Lanes(builder, register, tile.dtype) for register in unpack(builder, value)]
        starts = range(0, len(parts), tile.columns)
        return pack(builder, [reduce(minimum, parts[i : i + tile.columns]).value for i in starts])

    return tile.but(columns=1), emit


@primitive
def bit_count(bits: Any) -> tuple[Any, Emitter]:
    return types.intp, lambda _, builder, value: builder.ctpop(value)


@primitive
def highest_bit(bits: Any) -> tuple[Any, Emitter]:
    """The position of the highest set bit, or −1."""

    def emit(context: Any, builder: Any, value: Any) -> Any:
        return builder.sub(INDEX(63), builder.ctlz(value, cgutils.false_bit))

    return types.intp, emit


@primitive
def store_selected(array: Any, offset: Any, row: Any, bits: Any) -> tuple[Any, Emitter]:
    """Writes the chosen lanes side by side, in order, and returns the offset after them.

    It may overwrite as many elements as the whole row holds.
    """
    vector = row.but(columns=1)
    compress = _compress_natively if VECTOR_BYTES == 64 else _compress_by_table

    def emit(context: Any, builder: Any, data: Any, at: Any, value: Any, chosen: Any) -> Any:
        access = _Access(context, builder, array, data, vector)
        for column, register in enumerate(unpack(builder, value)):
            shifted = builder.lshr(chosen, INDEX(column * row.lanes))
            part = builder.and_(shifted, INDEX(2**row.lanes - 1))
            access.write_row(at, [compress(builder, register, part, row.dtype.bitwidth // 32)])
            at = builder.add(at, builder.ctpop(part))
        return at

    return types.intp, emit


def _compress_natively(builder: Any, register: Any, bits: Any, words_per_lane: int) -> Any:
    lanes = register.type.count
    mask_type = ir.VectorType(ir.IntType(1), lanes)
    mask = builder.bitcast(builder.trunc(bits, ir.IntType(lanes)), mask_type)
    name = "llvm.experimental.vector.compress.{}"
    # Filling up from the source avoids a false dependency on some CPUs.
    return call_llvm(builder, name, register.type, register, mask, register)


def _compress_by_table(builder: Any, register: Any, bits: Any, words_per_lane: int) -> Any:
    """Looks up where each 32-bit word comes from. LLVM makes one permutation of the picks."""
    lanes = register.type.count
    n_words = lanes * words_per_lane
    name = f"compress_{lanes}x{words_per_lane}"
    table = builder.module.globals.get(name)
    if table is None:
        sources = bytearray()
        for chosen in range(2**lanes):
            sources.extend(sorted(range(n_words), key=lambda w: ~chosen >> w // words_per_lane & 1))
        contents = cgutils.make_bytearray(sources)
        table = cgutils.global_constant(builder, name, contents, linkage="linkonce_odr")
    words_type = ir.VectorType(INT32, n_words)
    entries = builder.bitcast(table, ir.VectorType(_BYTE, n_words).as_pointer())
    picks = builder.zext(builder.load(builder.gep(entries, [bits]), align=1), words_type)
    words, result = builder.bitcast(register, words_type), words_type(None)
    for word in map(INT32, range(n_words)):
        picked = builder.extract_element(words, builder.extract_element(picks, word))
        result = builder.insert_element(result, picked, word)
    return builder.bitcast(result, register.type)
