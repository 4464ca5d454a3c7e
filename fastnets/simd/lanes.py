"""One register while a formula is being compiled: each operation on it emits an instruction."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from fastnets.simd.tile import call_llvm, element_type

Operator = Callable[["Lanes", Any], "Lanes"]


def _arithmetic(on_floats: str | None, on_integers: str | None) -> Operator:
    def apply(self: "Lanes", other: Any) -> "Lanes":
        operands = self.value, self.coerce(other).value
        instruction = on_floats if self.is_float else on_integers
        if instruction is None:
            raise TypeError(f"{self.dtype} lanes have no {on_floats or on_integers}")
        # Fusing a product with a sum is the only liberty: NaN and rounding tricks survive it.
        flags = ("contract",) if self.is_float else ()
        return self.holding(getattr(self.builder, instruction)(*operands, flags=flags))

    return apply


def _reflected(operator: Operator) -> Operator:
    return lambda self, other: operator(self.coerce(other), self)


def _comparison(symbol: str) -> Any:
    def apply(self: "Lanes", other: Any) -> "Lanes":
        builder = self.builder
        on_floats = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
        compare = on_floats if self.is_float else builder.icmp_signed
        return Lanes(builder, compare(symbol, self.value, self.coerce(other).value), types.boolean)

    return apply


class Lanes:
    __array_ufunc__ = None  # NumPy scalars defer to the reflected operators.

    def __init__(self, builder: Any, value: Any, dtype: Any) -> None:
        self.builder, self.value, self.dtype = builder, value, dtype

    @property
    def is_float(self) -> bool:
        return isinstance(self.dtype, types.Float)

    @property
    def bits(self) -> int:
        return self.dtype.bitwidth

    def holding(self, value: Any) -> "Lanes":
        return Lanes(self.builder, value, self.dtype)

    def coerce(self, other: Any) -> "Lanes":
        """``other`` as lanes like these, if it is a Python number."""
        if isinstance(other, Lanes):
            if other.dtype != self.dtype:
                raise TypeError(f"cannot combine {self.dtype} lanes with {other.dtype} lanes")
            return other
        number = float(other) if self.is_float else int(other)
        return self.holding(self.value.type([number] * self.value.type.count))

    def llvm(self, name: str, *others: Any) -> "Lanes":
        operands = [self.coerce(other).value for other in others]
        return self.holding(call_llvm(self.builder, name, self.value.type, self.value, *operands))

    def reinterpreted(self) -> "Lanes":
        """The bits of floats as integers, or of integers as floats."""
        dtype = getattr(types, f"{'int' if self.is_float else 'float'}{self.bits}")
        register = ir.VectorType(element_type(dtype), self.value.type.count)
        return Lanes(self.builder, self.builder.bitcast(self.value, register), dtype)

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__ = _arithmetic("fsub", "sub")
    __rsub__ = _reflected(__sub__)
    __truediv__ = _arithmetic("fdiv", None)
    __rtruediv__ = _reflected(__truediv__)
    __and__ = _arithmetic(None, "and_")
    __or__ = _arithmetic(None, "or_")
    __xor__ = _arithmetic(None, "xor")
    __lshift__ = _arithmetic(None, "shl")
    __rshift__ = _arithmetic(None, "lshr")
    __lt__, __le__, __eq__ = _comparison("<"), _comparison("<="), _comparison("==")
    __gt__, __ge__, __ne__ = _comparison(">"), _comparison(">="), _comparison("!=")

    def __neg__(self) -> "Lanes":
        return self.holding(self.builder.fneg(self.value)) if self.is_float else 0 - self

    def __invert__(self) -> "Lanes":
        return self ^ -1

    def __abs__(self) -> "Lanes":
        return self.llvm("llvm.fabs.{}")

    def __pow__(self, exponent: int) -> "Lanes":
        return self if exponent == 1 else self ** (exponent - 1) * self

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on lanes; use where()")
