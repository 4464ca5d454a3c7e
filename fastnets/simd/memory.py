"""Moves tiles between registers and C-ordered arrays, converting the dtype if they differ.

Offsets and strides count elements from the array's start, whatever its shape. A ``count``,
``n_rows`` or ``n_columns`` marks a ragged edge: nothing past it is touched, and a value larger
than the tile is harmless.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastnets.runtime import primitive
from fastnets.runtime.routine import Emitter
from fastnets.simd.tile import (
    INT32,
    broadcast,
    call_llvm,
    convert,
    element_type,
    pack,
    unpack,
)

INDEX = cgutils.intp_t


class _Access:
    """Emits the reads and writes of one array in tiles of one type."""

    def __init__(self, context: Any, builder: Any, array_type: Any, array: Any, tile: Any) -> None:
        if array_type.layout != "C":
            raise TypeError("vector loads and stores need a C-contiguous array")
        self.context, self.builder, self.tile = context, builder, tile
        self.array = context.make_array(array_type)(context, builder, array)
        self.dtype = array_type.dtype
        self.register = ir.VectorType(element_type(self.dtype), tile.lanes)
        self.alignment = self.dtype.bitwidth // 8

    def pointer(self, offset: Any, count: Any) -> Any:
        builder = self.builder
        if self.context.enable_boundscheck:  # Numba's own checks do not see these accesses.
            with builder.if_then(builder.icmp_signed(">", count, INDEX(0))):
                for index in (offset, builder.add(offset, builder.sub(count, INDEX(1)))):
                    cgutils.do_boundscheck(self.context, builder, index, self.array.nitems)
        return builder.gep(self.array.data, [offset])

    def _registers(self, offset: Any, count: Any) -> list[tuple[Any, Any]]:
        """The address of each register of a row, and its mask if the row is ragged."""
        builder, lanes = self.builder, self.tile.lanes
        used = INDEX(self.tile.width) if count is None else self.at_most(count, self.tile.width)
        start, places = self.pointer(offset, used), []
        for first in range(0, self.tile.width, lanes):
            pointer = builder.bitcast(
                builder.gep(start, [INDEX(first)]), self.register.as_pointer()
            )
            numbers = ir.VectorType(INT32, lanes)(list(range(first, first + lanes)))
            limit = count and broadcast(builder, builder.trunc(used, INT32), lanes)
            places.append((pointer, count and builder.icmp_signed("<", numbers, limit)))
        return places

    def at_most(self, value: Any, limit: int) -> Any:
        return call_llvm(self.builder, "llvm.smin.i64", INDEX, value, INDEX(limit))

    def read_row(self, offset: Any, count: Any = None) -> list[Any]:
        builder, registers = self.builder, []
        for pointer, mask in self._registers(offset, count):
            if mask is None:
                register = builder.load(pointer, align=self.alignment)
            else:
                operands = pointer, INT32(self.alignment), mask, self.register(None)
                register = call_llvm(builder, "llvm.masked.load.{}.p0", self.register, *operands)
            registers.append(convert(builder, register, self.dtype, self.tile.dtype))
        return registers

    def write_row(self, offset: Any, registers: list[Any], count: Any = None) -> None:
        builder = self.builder
        for (pointer, mask), value in zip(self._registers(offset, count), registers, strict=True):
            register = convert(builder, value, self.tile.dtype, self.dtype)
            if mask is None:
                builder.store(register, pointer, align=self.alignment)
            else:
                operands = register, pointer, INT32(self.alignment), mask
                call_llvm(builder, "llvm.masked.store.{}.p0", ir.VoidType(), *operands)

    def row_offset(self, offset: Any, stride: Any, row: Any) -> Any:
        return self.builder.add(offset, self.builder.mul(stride, row))

    def clamped_offset(self, offset: Any, stride: Any, row: int, n_rows: Any) -> Any:
        """Where a row starts, or the last one if it lies past the edge."""
        last = self.builder.sub(n_rows, INDEX(1))
        return self.row_offset(offset, stride, self.at_most(last, row)) if row else offset

    def branch(
        self, n_rows: Any, n_columns: Any, whole: Callable[[], Any], ragged: Callable[[], Any]
    ) -> None:
        """Masked accesses are slow on many CPUs, so a whole tile has a path of its own."""
        builder = self.builder
        is_whole = builder.and_(
            builder.icmp_signed(">=", n_rows, INDEX(self.tile.rows)),
            builder.icmp_signed(">=", n_columns, INDEX(self.tile.width)),
        )
        with builder.if_else(is_whole, likely=True) as (then, otherwise):
            with then:
                whole()
            with otherwise:
                ragged()

    def spilled_row(self, spill: Any, row: Any) -> Any:
        row_type = ir.ArrayType(self.tile.register, self.tile.columns)
        return self.builder.gep(self.builder.bitcast(spill, row_type.as_pointer()), [row])

    def read_tile(self, offset: Any, stride: Any, n_rows: Any, n_columns: Any) -> Any:
        builder, rows = self.builder, self.tile.rows
        blank = self.context.get_value_type(self.tile)(None)
        result, spill = (cgutils.alloca_once(builder, blank.type) for _ in range(2))

        def whole() -> None:
            starts = [self.row_offset(offset, stride, INDEX(row)) for row in range(rows)]
            builder.store(pack(builder, [r for at in starts for r in self.read_row(at)]), result)

        def ragged() -> None:
            builder.store(blank, spill)
            with cgutils.for_range(builder, self.at_most(n_rows, rows)) as loop:
                row = self.read_row(self.row_offset(offset, stride, loop.index), n_columns)
                builder.store(pack(builder, row), self.spilled_row(spill, loop.index))
            builder.store(builder.load(spill), result)

        self.branch(n_rows, n_columns, whole, ragged)
        return builder.load(result)

    def write_tile(self, offset: Any, stride: Any, value: Any, n_rows: Any, n_columns: Any) -> None:
        builder, rows, columns = self.builder, self.tile.rows, self.tile.columns

        def whole() -> None:
            registers = unpack(builder, value)
            for row in range(rows):
                at = self.row_offset(offset, stride, INDEX(row))
                self.write_row(at, registers[row * columns : (row + 1) * columns])

        def ragged() -> None:
            spill = cgutils.alloca_once_value(builder, value)
            with cgutils.for_range(builder, self.at_most(n_rows, rows)) as loop:
                row = unpack(builder, builder.load(self.spilled_row(spill, loop.index)))
                self.write_row(self.row_offset(offset, stride, loop.index), row, n_columns)

        self.branch(n_rows, n_columns, whole, ragged)


@primitive
def load(array: Any, offset: Any, like: Any, count: Any = None) -> tuple[Any, Emitter]:
    """One row of a tile like ``like``. Lanes past ``count`` are zero."""
    row = like.but(rows=1)

    def emit(context: Any, builder: Any, data: Any, at: Any, _: Any, count: Any = None) -> Any:
        access = _Access(context, builder, array, data, row)
        if count is None:
            return pack(builder, access.read_row(at))
        return access.read_tile(at, INDEX(0), INDEX(1), count)

    return row, emit


@primitive
def store(array: Any, offset: Any, row: Any, count: Any = None) -> tuple[Any, Emitter]:
    """Writes a vector, or a tile of one row."""

    def emit(context: Any, builder: Any, data: Any, at: Any, value: Any, count: Any = None) -> None:
        access = _Access(context, builder, array, data, row)
        if count is None:
            access.write_row(at, unpack(builder, value))
        else:
            access.write_tile(at, INDEX(0), value, INDEX(1), count)

    return types.void, emit


@primitive
def load_tile(
    array: Any, offset: Any, stride: Any, like: Any, n_rows: Any, n_columns: Any
) -> tuple[Any, Emitter]:
    """A tile whose rows lie ``stride`` apart. What lies past an edge is zero."""

    def emit(context: Any, builder: Any, data: Any, at: Any, step: Any, _: Any, *edges: Any) -> Any:
        return _Access(context, builder, array, data, like).read_tile(at, step, *edges)

    return like, emit


@primitive
def store_tile(
    array: Any, offset: Any, stride: Any, tile: Any, n_rows: Any, n_columns: Any
) -> tuple[Any, Emitter]:
    def emit(context: Any, builder: Any, data: Any, *values: Any) -> None:
        _Access(context, builder, array, data, tile).write_tile(*values)

    return types.void, emit


@primitive
def load_column(
    array: Any, offset: Any, stride: Any, like: Any, n_rows: Any
) -> tuple[Any, Emitter]:
    """One number for each row of ``like``, in every lane. Rows past the edge repeat the last."""
    column = like.but(columns=1)

    def emit(context: Any, builder: Any, data: Any, at: Any, step: Any, _: Any, count: Any) -> Any:
        access, registers = _Access(context, builder, array, data, column), []
        for row in range(column.rows):
            start = access.clamped_offset(at, step, row, count)
            number = builder.load(access.pointer(start, INDEX(1)))
            number = context.cast(builder, number, array.dtype, column.dtype)
            registers.append(broadcast(builder, number, column.lanes))
        return pack(builder, registers)

    return column, emit


@primitive
def load_rows(array: Any, offset: Any, stride: Any, like: Any, n_rows: Any) -> tuple[Any, Emitter]:
    """A tile of whole rows, without a branch. Rows past the edge repeat the last."""

    def emit(context: Any, builder: Any, data: Any, at: Any, step: Any, _: Any, count: Any) -> Any:
        access = _Access(context, builder, array, data, like)
        starts = [access.clamped_offset(at, step, row, count) for row in range(like.rows)]
        return pack(builder, [register for start in starts for register in access.read_row(start)])

    return like, emit


@primitive
def gather(array: Any, offset: Any, picks: Any, first: Any, like: Any) -> tuple[Any, Emitter]:
    """One row of a tile like ``like``, whose lane j is at ``offset + picks[first + j]``."""
    row = like.but(rows=1)

    def emit(context: Any, builder: Any, data: Any, at: Any, table: Any, start: Any, _: Any) -> Any:
        access = _Access(context, builder, array, data, row)
        places = _Access(context, builder, picks, table, row).pointer(start, INDEX(row.width))
        registers = [access.register(None)] * row.columns
        for j in range(row.width):  # Most CPUs do these loads faster than a gather instruction.
            place = builder.add(at, builder.load(builder.gep(places, [INDEX(j)])))
            number = builder.load(access.pointer(place, INDEX(1)))
            column, lane = divmod(j, row.lanes)
            registers[column] = builder.insert_element(registers[column], number, INT32(lane))
        return pack(builder, [convert(builder, r, array.dtype, row.dtype) for r in registers])

    return row, emit


@primitive
def prefetch(array: Any, offset: Any) -> tuple[Any, Emitter]:
    """Starts fetching an element's cache line. Any offset is safe."""

    def emit(context: Any, builder: Any, data: Any, at: Any) -> None:
        start = context.make_array(array)(context, builder, data).data
        pointer = builder.bitcast(builder.gep(start, [at]), cgutils.voidptr_t)
        for_reading, keep_close, is_data = INT32(0), INT32(3), INT32(1)
        call_llvm(
            builder, "llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, keep_close, is_data
        )

    return types.void, emit
