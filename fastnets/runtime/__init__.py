"""The one way to compile and cache, and the one way to go parallel."""

from fastnets.runtime.compiler import Array, compiled, inlined
from fastnets.runtime.cores import thread_count, usable_threads
from fastnets.runtime.parallel import Team, keep_together, launcher, run_tasks, spread, team_of
from fastnets.runtime.routine import Routine, primitive
from fastnets.runtime.target import CACHE_LINE_BYTES, VECTOR_BYTES, VECTOR_REGISTERS

__all__ = [
    "CACHE_LINE_BYTES",
    "VECTOR_BYTES",
    "VECTOR_REGISTERS",
    "Array",
    "Routine",
    "Team",
    "compiled",
    "inlined",
    "keep_together",
    "launcher",
    "primitive",
    "run_tasks",
    "spread",
    "team_of",
    "thread_count",
    "usable_threads",
]
