"""Functions that compiled code can call, and take as arguments.

A routine's Numba type is its name, and its value is empty. Passing one to a kernel therefore
selects a variant at compile time, costs nothing at run time, and can be cached.
"""

from collections.abc import Callable
from functools import update_wrapper
from typing import Any, ClassVar

from numba import types
from numba.core.imputils import lower_constant
from numba.core.typing import signature
from numba.extending import NativeValue, lower_builtin, models, register_model, typeof_impl, unbox

Emitter = Callable[..., Any]
"""Writes a call's code, given Numba's context, an IR builder and the arguments' values."""


class Routine:
    """A module-level function whose subclass says how a call to it becomes code."""

    by_name: ClassVar[dict[str, "Routine"]] = {}

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function)
        self.function = function
        self.name = f"{function.__module__}.{function.__qualname__}"
        Routine.by_name[self.name] = self

    def define(self, *argument_types: Any) -> tuple[Any, Emitter]:
        """The result type of a call with these argument types, and the emitter of that call."""
        raise NotImplementedError

    def accept(self, argument_type: Any) -> Any:
        """The type in which an argument arrives. Constants do not make variants by default."""
        return types.unliteral(argument_type)

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError(f"{self.name} can only be called from compiled code")

    def __reduce__(self) -> str:
        return self.function.__qualname__


class primitive(Routine):
    """Decorates a function of argument types that returns a result type and an emitter.

    Integers arrive as ``intp``, except constants, whose type has a ``literal_value``.
    """

    def define(self, *argument_types: Any) -> tuple[Any, Emitter]:
        return self.function(*argument_types)

    def accept(self, argument_type: Any) -> Any:
        if isinstance(argument_type, types.IntegerLiteral):
            return argument_type
        if isinstance(argument_type, types.Integer):
            return types.intp
        return types.unliteral(argument_type)


class RoutineType(types.Callable, types.Dummy):
    @property
    def routine(self) -> Routine:
        return Routine.by_name[self.name]

    def get_call_type(self, context: Any, argument_types: Any, keywords: Any) -> Any:
        if keywords:
            raise TypeError(f"compiled code must pass the arguments of {self.name} by position")
        accepted = [self.routine.accept(argument) for argument in argument_types]
        return signature(self.routine.define(*accepted)[0], *accepted, recvr=self)

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return [], True

    def get_impl_key(self, call_signature: Any) -> Any:
        return RoutineType


register_model(RoutineType)(models.OpaqueModel)


@typeof_impl.register(Routine)
def _type_routine(routine: Routine, context: Any) -> RoutineType:
    return RoutineType(routine.name)


@lower_constant(RoutineType)
def _lower_routine(context: Any, builder: Any, routine_type: Any, routine: Routine) -> Any:
    return context.get_dummy_value()


@unbox(RoutineType)
def _unbox_routine(routine_type: Any, routine: Any, unboxer: Any) -> NativeValue:
    return NativeValue(unboxer.context.get_dummy_value())


@lower_builtin(RoutineType, RoutineType, types.VarArg(types.Any))
def _lower_call(context: Any, builder: Any, call_signature: Any, values: Any) -> Any:
    callee, *argument_types = call_signature.args
    result = callee.routine.define(*argument_types)[1](context, builder, *values[1:])
    return context.get_dummy_value() if result is None else result
