"""How much more memory this process can have."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from fastnets.runtime.cores import thread_count

_MEMBERSHIPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller, which version 2 leaves blank: the limit, the usage, and the prefix of statistics.
_GROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
_ADDRESSES_PER_THREAD = 2**27  # For a stack, a heap and BLAS's buffers, which it cannot do without.


def free_memory() -> int:
    """In bytes: the least that the machine, a container and ``ulimit`` leave."""
    limited = [*_left_in_groups(), *_left_by_ulimit()] if sys.platform == "linux" else []
    return max(min([psutil.virtual_memory().available, *limited]), 0)


def _left_in_groups() -> Iterator[int]:
    """Every enclosing control group may set a limit. A container sees its own group as the root."""
    with suppress(OSError):
        for line in _MEMBERSHIPS.read_text().splitlines():
            _, controller, path = line.split(":", 2)
            if controller in _GROUP_FILES:
                group = Path(path.lstrip("/"))
                for folder in (group, *group.parents):
                    with suppress(OSError, ValueError):  # It is hidden, or its limit is "max".
                        yield _left_in(_GROUPS / controller / folder, *_GROUP_FILES[controller])


def _left_in(group: Path, limit: str, usage: str, prefix: str) -> int:
    """The usage includes cached files, which the system gives up on demand."""
    left = int((group / limit).read_text()) - int((group / usage).read_text())
    counts = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
    return left + sum(int(counts.get(f"{prefix}{age}_file", 0)) for age in ("active", "inactive"))


def _left_by_ulimit() -> Iterator[int]:
    process = psutil.Process()
    used = process.memory_info()
    for kind, size in (psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data):
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            yield limit - size - _ADDRESSES_PER_THREAD * thread_count(None)
