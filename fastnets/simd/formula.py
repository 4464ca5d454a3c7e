"""Formulas: plain Python expressions that compiled code applies lane by lane.

A ``@lanewise`` function runs at compile time, once for each register, on ``Lanes``. Its arguments
broadcast as NumPy's do: scalars against tiles, and one row or one column against many.
"""

import operator
from functools import cache
from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from fastnets.runtime import Routine, primitive
from fastnets.runtime.routine import Emitter, RoutineType
from fastnets.simd.lanes import Lanes
from fastnets.simd.tile import INT32, TileType, broadcast, pack


class lanewise(Routine):
    """Decorates a formula of tiles, scalars and other formulas, with one result or a tuple.

    Scalars take the tiles' dtype. Scalars alone give scalars, in their narrowest float type.
    """

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    def define(self, *argument_types: Any) -> tuple[Any, Emitter]:
        return _define(self.function, argument_types)


@cache
def _define(function: Any, argument_types: tuple[Any, ...]) -> tuple[Any, Emitter]:
    tiles = [argument for argument in argument_types if isinstance(argument, TileType)]
    lanes = tiles[0].lanes if tiles else 1
    rows, columns = (max((getattr(t, axis) for t in tiles), default=1) for axis in _AXES)
    if any(
        t.lanes != lanes or t.rows not in (1, rows) or t.columns not in (1, columns) for t in tiles
    ):
        raise TypeError(f"cannot broadcast {tiles} in {function.__name__}")
    dtypes = [_lane_dtype(argument, argument_types) for argument in argument_types]

    def trace(builder: Any, registers: list[Any]) -> Any:
        operands = [
            argument.routine if dtype is None else Lanes(builder, register, dtype)
            for argument, register, dtype in zip(argument_types, registers, dtypes, strict=True)
        ]
        return function(*operands)

    # A rehearsal, in a module that is thrown away, reveals the results' types.
    draft = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "draft")
    blanks = [dtype and TileType(dtype, lanes).register(None) for dtype in dtypes]
    rehearsal = trace(ir.IRBuilder(draft.append_basic_block()), blanks)
    part_types = [
        TileType(part.dtype, lanes, rows, columns) if tiles else part.dtype
        for part in _as_tuple(rehearsal)
    ]
    is_tuple = isinstance(rehearsal, tuple)
    result_type = types.BaseTuple.from_types(part_types) if is_tuple else part_types[0]

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        def register(argument: Any, dtype: Any, value: Any, row: int, column: int) -> Any:
            if isinstance(argument, TileType):
                position = row % argument.rows * argument.columns + column % argument.columns
                return builder.extract_value(value, position)
            return dtype and broadcast(
                builder, context.cast(builder, value, argument, dtype), lanes
            )

        operands = list(zip(argument_types, dtypes, values, strict=True))
        traces = [
            _as_tuple(trace(builder, [register(*operand, *place) for operand in operands]))
            for place in product(range(rows), range(columns))
        ]
        parts = [
            pack(builder, [each.value for each in part])
            if tiles
            else builder.extract_element(part[0].value, INT32(0))
            for part in zip(*traces, strict=True)
        ]
        return context.make_tuple(builder, result_type, parts) if is_tuple else parts[0]

    return result_type, emit


_AXES = "rows", "columns"


def _as_tuple(result: Any) -> tuple[Lanes, ...]:
    return result if isinstance(result, tuple) else (result,)


def _lane_dtype(argument: Any, argument_types: tuple[Any, ...]) -> Any:
    """The dtype in which a formula sees an argument. None stands for a formula passed along."""
    if isinstance(argument, TileType):
        return argument.dtype
    if isinstance(argument, RoutineType):
        return None
    if argument == types.boolean:
        return argument
    peers = [each.dtype for each in argument_types if isinstance(each, TileType)]
    same_kind = [dtype for dtype in peers if type(dtype) is type(argument)]
    floats = [dtype for dtype in peers if isinstance(dtype, types.Float)]
    scalars = sorted(each for each in argument_types if isinstance(each, types.Float))
    return (*same_kind, *floats, *scalars, argument)[0]


@primitive
def switch(number: Any, formulas: Any, *arguments: Any) -> tuple[Any, Emitter]:
    """``formulas[number](*arguments)``, chosen at run time, so that one kernel serves them all.

    A place that is never chosen may hold None.
    """
    arguments = tuple(map(types.unliteral, arguments))
    cases = {i: f.routine.define(*arguments) for i, f in enumerate(formulas) if f != types.none}
    [result_type] = {each for each, _ in cases.values()}

    def emit(context: Any, builder: Any, chosen: Any, table: Any, *values: Any) -> Any:
        result = cgutils.alloca_once(builder, context.get_value_type(result_type))
        *blocks, end = (builder.append_basic_block() for _ in range(len(cases) + 1))
        jump = builder.switch(chosen, blocks[0])
        for block, (index, (_, case)) in zip(blocks, cases.items(), strict=True):
            jump.add_case(index, block)
            builder.position_at_end(block)
            builder.store(case(context, builder, *values), result)
            builder.branch(end)
        builder.position_at_end(end)
        return builder.load(result)

    return result_type, emit


@lanewise
def where(mask: Lanes, if_true: Any, if_false: Any) -> Lanes:
    """Picks lane by lane. In a formula, one of the choices may be a Python number."""
    model = if_true if isinstance(if_true, Lanes) else if_false
    choices = model.coerce(if_true).value, model.coerce(if_false).value
    return model.holding(mask.builder.select(mask.value, *choices))


@lanewise
def minimum(a: Lanes, b: Any) -> Lanes:
    """The smaller. A NaN in ``a`` survives; one in ``b`` does not."""
    return where(a > b, b, a)


@lanewise
def maximum(a: Lanes, b: Any) -> Lanes:
    """The larger. A NaN in ``a`` survives; one in ``b`` does not."""
    return where(a < b, b, a)


@lanewise
def fma(a: Lanes, b: Any, c: Any) -> Lanes:
    """a·b + c, rounded the same way wherever it is inlined."""
    return a.llvm("llvm.fmuladd.{}", b, c)


@lanewise
def sqrt(x: Lanes) -> Lanes:
    return x.llvm("llvm.sqrt.{}")


@lanewise
def copysign(magnitude: Lanes, sign: Lanes) -> Lanes:
    return magnitude.llvm("llvm.copysign.{}", sign)


def _extend_to_tiles(operation: Any, formula: Any, arity: int) -> None:
    def result_type(*operands: Any) -> Any:
        if any(isinstance(operand, TileType) for operand in operands):
            return _define(formula, tuple(map(types.unliteral, operands)))[0]
        return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emit = _define(formula, tuple(map(types.unliteral, signature.args)))[1]
        return emit(context, builder, *values)

    typer = (lambda a: result_type(a)) if arity == 1 else (lambda a, b: result_type(a, b))
    type_callable(operation)(lambda context: typer)
    for operands in product((TileType, types.Number), repeat=arity):
        if TileType in operands:
            lower_builtin(operation, *operands)(lower)


for _name in ("add", "sub", "mul", "truediv", "and_", "or_"):
    for _operation in (getattr(operator, _name), getattr(operator, f"i{_name.rstrip('_')}")):
        _extend_to_tiles(_operation, getattr(operator, _name), 2)
for _operation in (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne):
    _extend_to_tiles(_operation, _operation, 2)
for _operation in (operator.neg, operator.invert, abs):
    _extend_to_tiles(_operation, _operation, 1)
