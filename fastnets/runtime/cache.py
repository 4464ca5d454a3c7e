"""Numba's disk cache, made safe: never stale, and never the reason that a call fails."""

import gc
import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any

from numba import njit
from numba.core import caching, config

from fastnets.runtime.target import FEATURES, VECTOR_BYTES

_SOURCES = [
    source
    for folder in ("runtime", "simd", "kernels")
    for source in sorted((Path(__file__).parents[1] / folder).rglob("*.py"))
]


def _build_digest() -> bytes:
    """All that shapes machine code. Numba itself watches only a function's own file."""
    settings = config.CPU_NAME, sorted(FEATURES), VECTOR_BYTES, config.BOUNDSCHECK, config.OPT
    digest = hashlib.sha256(repr(settings).encode())
    for source in _SOURCES:
        digest.update(source.read_bytes())
    return digest.digest()


def _stamps() -> list[tuple[int, int, int]] | None:
    try:
        return [(each.st_ino, each.st_size, each.st_mtime_ns) for each in map(Path.stat, _SOURCES)]
    except OSError:
        return None


_STAMPS_AT_IMPORT, _DIGEST = _stamps(), _build_digest()


class _ForgivingCache(caching.FunctionCache):
    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except Exception:  # A damaged pickle can raise anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):  # A full disk, or a damaged index that cannot be replaced.
            super().save_overload(signature, result)


def compile_cached(function: Callable[..., Any], argument_types: Any, **options: Any) -> Any:
    """Numba's compile result for one signature, from disk where possible."""
    if config.DISABLE_JIT:
        raise RuntimeError(
            "fastnets cannot run with NUMBA_DISABLE_JIT set, because its kernels use vector "
            "instructions that exist only in compiled code. Unset it. fastnets.reference has "
            "plain NumPy versions to step through."
        )
    variant = hashlib.sha256(_DIGEST + repr((argument_types, options)).encode())
    # The name keys both the cache files and the symbols, so each variant gets its own.
    renamed = FunctionType(function.__code__, function.__globals__, function.__name__)
    renamed.__qualname__ = f"{function.__qualname__}_{variant.hexdigest()[:16]}"
    dispatcher = njit(**options)(renamed)
    # After an upgrade, this process may hold any mixture of old and new modules, which no key fits.
    if _stamps() == _STAMPS_AT_IMPORT:
        with suppress(RuntimeError):  # No directory is writable.
            dispatcher._cache = _ForgivingCache(renamed)
    was_collecting = gc.isenabled()
    gc.disable()  # Collections among the compiler's many objects cost a tenth of its time.
    try:
        dispatcher.compile(argument_types)
    finally:
        if was_collecting:
            gc.enable()
    return dispatcher.overloads[argument_types]
