"""The instructions beneath ``parallel``: jobs, calls by address and atomic counters.

A job is a few integers and a task's arguments, on the stack of the thread that posts it. Its
worker, ``worker(job, thread)``, claims and runs tasks until none is left.
"""

from typing import Any

from numba import types
from numba.core import cgutils

from fastnets.runtime.routine import Emitter, primitive
from fastnets.runtime.target import FEATURES

NEXT_INDEX, FAILED, _STOP, _ARGUMENTS = range(4)


def _procedure_pointer(context: Any, n_arguments: int) -> Any:
    procedure = types.ExternalFunctionPointer(types.void(*[types.intp] * n_arguments), None)
    return context.get_function_pointer_type(procedure)


def _field(builder: Any, address: Any, field: Any) -> Any:
    return builder.gep(builder.inttoptr(address, cgutils.intp_t.as_pointer()), [field])


@primitive
def call_address(address: Any, *integers: Any) -> tuple[Any, Emitter]:
    def emit(context: Any, builder: Any, address: Any, *values: Any) -> None:
        builder.call(builder.inttoptr(address, _procedure_pointer(context, len(values))), values)

    return types.void, emit


@primitive
def on_stack(integers: Any) -> tuple[Any, Emitter]:
    """The address of a copy of a tuple, which lasts as long as the caller."""

    def emit(context: Any, builder: Any, value: Any) -> Any:
        return builder.ptrtoint(cgutils.alloca_once_value(builder, value), cgutils.intp_t)

    return types.intp, emit


@primitive
def read(address: Any, field: Any) -> tuple[Any, Emitter]:
    def emit(context: Any, builder: Any, *place: Any) -> Any:
        return builder.load_atomic(_field(builder, *place), "seq_cst", 8)

    return types.intp, emit


@primitive
def write(address: Any, field: Any, value: Any) -> tuple[Any, Emitter]:
    def emit(context: Any, builder: Any, address: Any, field: Any, value: Any) -> None:
        builder.store_atomic(value, _field(builder, address, field), "seq_cst", 8)

    return types.void, emit


@primitive
def add(address: Any, field: Any, amount: Any) -> tuple[Any, Emitter]:
    """Returns the value before."""

    def emit(context: Any, builder: Any, address: Any, field: Any, amount: Any) -> Any:
        return builder.atomic_rmw("add", _field(builder, address, field), amount, "seq_cst")

    return types.intp, emit


@primitive
def pause() -> tuple[Any, Emitter]:
    """Leaves the core to its other hardware thread for a moment."""

    def emit(context: Any, builder: Any) -> None:
        if "+sse2" in FEATURES:
            builder.call(builder.module.declare_intrinsic("llvm.x86.sse2.pause", fnty=nothing), [])

    nothing = cgutils.ir.FunctionType(cgutils.ir.VoidType(), [])
    return types.void, emit


@primitive
def worker_for(task: Any, job_type: Any) -> tuple[Any, Emitter]:
    """The address of the worker for jobs like (first index, 0, stop, arguments)."""
    callee = task.routine.subroutine(types.intp, types.intp, *job_type[_ARGUMENTS])

    def emit(context: Any, builder: Any, task: Any, job: Any) -> Any:
        context.add_linking_libs([callee.library])
        name = builder.module.get_unique_name("worker")
        signature = _procedure_pointer(context, 2).pointee
        worker = cgutils.get_or_insert_function(builder.module, signature, name)
        worker.linkage = "internal"
        _emit_worker(context, type(builder)(worker.append_basic_block()), callee, job.type)
        return builder.ptrtoint(worker, cgutils.intp_t)

    return types.intp, emit


def _emit_worker(context: Any, builder: Any, callee: Any, job_layout: Any) -> None:
    address, thread = builder.function.args
    job = builder.inttoptr(address, job_layout.as_pointer())
    fields = [cgutils.gep_inbounds(builder, job, 0, field) for field in range(_ARGUMENTS + 1)]
    one = cgutils.intp_t(1)
    claim, work, done = (builder.append_basic_block() for _ in range(3))
    builder.branch(claim)
    with builder.goto_block(claim):
        index = builder.atomic_rmw("add", fields[NEXT_INDEX], one, "monotonic")
        builder.cbranch(builder.icmp_signed("<", index, builder.load(fields[_STOP])), work, done)
    with builder.goto_block(work):
        values = index, thread, *cgutils.unpack_tuple(builder, builder.load(fields[_ARGUMENTS]))
        status, _ = context.call_internal_no_propagate(
            builder, callee.fndesc, callee.signature, values
        )
        with builder.if_then(status.is_error, likely=False):
            builder.store(one, fields[FAILED])
        builder.branch(claim)
    with builder.goto_block(done):
        builder.ret(context.get_dummy_value())
