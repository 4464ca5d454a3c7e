"""The ``compiled`` and ``inlined`` decorators, with which every kernel is written.

Compiled code cannot allocate, so it counts no references, and its arithmetic is strict IEEE.
"""

from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

from numba import from_dtype, typeof, types
from numpy import ndarray
from numpy.typing import NDArray

from fastnets.runtime.cache import compile_cached
from fastnets.runtime.pipeline import OPTIONS, KernelCompiler, compile_subroutine
from fastnets.runtime.routine import Emitter, Routine

Array: TypeAlias = NDArray[Any]


class compiled(Routine):
    """Decorates a function that Python or compiled code calls. It compiles on first use.

    Arguments are positional: arrays, numbers, None, routines, and tuples or named tuples of these.
    Compiled callers may leave out those that default to None.
    Read-only arrays share the code of writable ones, so callers must own what a kernel writes.
    """

    always_inline = False

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._entry_points: dict[Hashable, Any] = {}
        self._subroutines: dict[Hashable, Any] = {}

    def __call__(self, *arguments: Any) -> Any:
        return self.specialize(*arguments)(*arguments)

    def specialize(self, *arguments: Any) -> Callable[..., Any]:
        """The machine code for arguments like these. It checks nothing, so it is quick to call."""
        key = _fingerprint(arguments)
        if (result := self._entry_points.get(key)) is None:
            argument_types = tuple(map(_numba_type, arguments))
            result = compile_cached(
                self.function, argument_types, nogil=True, pipeline_class=KernelCompiler, **OPTIONS
            )
            result = self._entry_points.setdefault(key, result)
        return result.entry_point

    def subroutine(self, *argument_types: Any) -> Any:
        """The compile result that other compiled code links to."""
        if argument_types not in self._subroutines:
            self._subroutines[argument_types] = compile_subroutine(
                self.function, argument_types, self.always_inline
            )
        return self._subroutines[argument_types]

    def define(self, *argument_types: Any) -> tuple[Any, Emitter]:
        n_omitted = self.function.__code__.co_argcount - len(argument_types)
        n_omitted = min(n_omitted, len(self.function.__defaults__ or ()))
        callee = self.subroutine(*argument_types, *[types.none] * n_omitted)

        def emit(context: Any, builder: Any, *values: Any) -> Any:
            context.add_linking_libs([callee.library])
            values += (context.get_dummy_value(),) * n_omitted
            return context.call_internal(builder, callee.fndesc, callee.signature, values)

        return callee.signature.return_type, emit


class inlined(compiled):
    """Like ``compiled``, but merged into each caller: for inner loops, and to pass tiles."""

    always_inline = True


def _fingerprint(values: tuple[Any, ...]) -> Hashable:
    """Tells apart the values that ``_numba_type`` does, in a fraction of its time."""
    marks: list[Any] = []
    groups = [values]
    for group in groups:  # Nested tuples join the queue, which is quicker than recursion.
        for value in group:
            kind = type(value)
            if kind is int or kind is float:
                marks.append(kind)
            elif kind is ndarray or isinstance(value, ndarray):
                marks += value.ndim, value.dtype, value.flags.c_contiguous
            elif isinstance(value, tuple):
                marks += kind, len(value)
                groups.append(value)
            else:
                marks.append(value if isinstance(value, Routine) else kind)
    return tuple(marks)


def _numba_type(value: Any) -> Any:
    if isinstance(value, ndarray):
        layout = "C" if value.flags.c_contiguous else "A"
        return types.Array(from_dtype(value.dtype), value.ndim, layout)
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([_numba_type(item) for item in value], type(value))
    return typeof(value)
