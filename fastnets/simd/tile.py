"""The one vector type: a tile of ``rows`` × ``columns`` registers. A vector is a 1 × 1 tile."""

from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from fastnets.runtime import VECTOR_BYTES, primitive
from fastnets.runtime.routine import Emitter

Tile: TypeAlias = Any
"""Annotates tiles, vectors and masks in compiled code."""

INT32 = ir.IntType(32)


class TileType(types.Type):
    def __init__(self, dtype: Any, lanes: int, rows: int = 1, columns: int = 1) -> None:
        self.dtype, self.lanes, self.rows, self.columns = dtype, lanes, rows, columns
        super().__init__(f"Tile_{dtype}_{rows}x{columns}x{lanes}")

    def but(self, **changes: Any) -> "TileType":
        shape = {"lanes": self.lanes, "rows": self.rows, "columns": self.columns}
        return TileType(**{"dtype": self.dtype, **shape, **changes})

    @property
    def width(self) -> int:
        return self.columns * self.lanes

    @property
    def register(self) -> ir.VectorType:
        return ir.VectorType(element_type(self.dtype), self.lanes)


@register_model(TileType)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, tile: TileType) -> None:
        super().__init__(manager, tile, ir.ArrayType(tile.register, tile.rows * tile.columns))


def element_type(dtype: Any) -> ir.Type:
    if isinstance(dtype, types.Float):
        return ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType()
    return ir.IntType(1 if dtype == types.boolean else dtype.bitwidth)


def broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT32, lanes)(None))


def convert(builder: Any, register: Any, source: Any, target: Any) -> Any:
    """A register of dtype ``source`` as one of dtype ``target``."""
    result = ir.VectorType(element_type(target), register.type.count)
    if register.type == result:
        return register
    signed = getattr(source, "signed", False)
    if isinstance(source, types.Float) and isinstance(target, types.Float):
        cast = builder.fpext if target.bitwidth > source.bitwidth else builder.fptrunc
    elif isinstance(source, types.Float):
        cast = builder.fptosi
    elif isinstance(target, types.Float):
        cast = builder.sitofp if signed else builder.uitofp
    elif result.element.width < register.type.element.width:
        cast = builder.trunc
    else:
        cast = builder.sext if signed else builder.zext
    return cast(register, result)


def call_llvm(builder: Any, name: str, result: ir.Type, *operands: Any) -> Any:
    """Calls an LLVM intrinsic. A ``{}`` in its name stands for its first vector type."""
    operand_types = [operand.type for operand in operands]
    for candidate in (result, *operand_types):
        if isinstance(candidate, ir.VectorType):
            name = name.format(f"v{candidate.count}{candidate.element.intrinsic_name}")
    function = builder.module.globals.get(name) or ir.Function(
        builder.module, ir.FunctionType(result, operand_types), name
    )
    return builder.call(function, operands)


def lane_count(dtype: Any) -> int:
    """For Python: how many numbers of a NumPy dtype fill a vector."""
    return VECTOR_BYTES // np.dtype(dtype).itemsize


def _dtype_of(like: Any) -> Any:
    return (
        like.instance_type if isinstance(like, types.NumberClass) else getattr(like, "dtype", like)
    )


@primitive
def zeros(like: Any, rows: Any = None, columns: Any = None) -> tuple[Any, Emitter]:
    """A zero vector, or tile of constant shape. ``like`` is an array, tile, float or dtype."""
    dtype = _dtype_of(like)
    lanes = like.lanes if isinstance(like, TileType) else VECTOR_BYTES * 8 // dtype.bitwidth
    shape = () if rows is None else (rows.literal_value, columns.literal_value)
    tile = TileType(dtype, lanes, *shape)
    return tile, lambda context, *_: context.get_value_type(tile)(None)


@primitive
def long_vector(like: Any, n_registers: Any) -> tuple[Any, Emitter]:
    """Zeros in several registers that act as one, so that a long formula's steps interleave."""
    vector = zeros.define(like)[0]
    return zeros.define(vector.but(lanes=vector.lanes * n_registers.literal_value))


@primitive
def zeros_like(tile: Any) -> tuple[Any, Emitter]:
    return tile, lambda context, *_: context.get_value_type(tile)(None)


@primitive
def one_lane(like: Any) -> tuple[Any, Emitter]:
    """A zero vector of one lane, with which vector code serves a single number."""
    tile = TileType(_dtype_of(like), 1)
    return tile, lambda context, *_: context.get_value_type(tile)(None)


@primitive
def width(tile: Any) -> tuple[Any, Emitter]:
    """How many numbers a row of the tile holds."""
    return types.intp, lambda context, *_: context.get_constant(types.intp, tile.width)


@primitive
def height(tile: Any) -> tuple[Any, Emitter]:
    return types.intp, lambda context, *_: context.get_constant(types.intp, tile.rows)


@primitive
def astype(tile: Any, like: Any) -> tuple[Any, Emitter]:
    """The same lanes in the dtype of ``like``."""
    result = tile.but(dtype=_dtype_of(like))

    def emit(context: Any, builder: Any, value: Any, _: Any) -> Any:
        registers = unpack(builder, value)
        return pack(builder, [convert(builder, r, tile.dtype, result.dtype) for r in registers])

    return result, emit


@primitive
def lane_numbers(like: Any) -> tuple[Any, Emitter]:
    """0, 1, 2, … along one row of ``like``."""
    numbers = np.arange(like.width).reshape(like.columns, like.lanes).tolist()
    return like.but(rows=1), lambda _, builder, __: pack(builder, [*map(like.register, numbers)])


def unpack(builder: Any, tile: Any) -> list[Any]:
    """A tile's registers, row by row."""
    return [builder.extract_value(tile, position) for position in range(tile.type.count)]


def pack(builder: Any, registers: list[Any]) -> Any:
    tile = ir.ArrayType(registers[0].type, len(registers))(ir.Undefined)
    for position, register in enumerate(registers):
        tile = builder.insert_value(tile, register, position)
    return tile
