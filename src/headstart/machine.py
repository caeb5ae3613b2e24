"""The cores and memory that this process may use, container limits included."""

import ctypes
import math
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from headstart.errors import UsageError

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def usable_cores() -> int:
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1
    version_1 = zip(_limits("cpu", "cpu.cfs_quota_us"), _limits("cpu", "cpu.cfs_period_us"), strict=False)
    quotas = [*_limits("", "cpu.max"), *(quota + period for quota, period in version_1)]
    return min([cores, *(math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit())])


def usable_memory() -> int:
    """Bytes that this process can still take: the least that the machine, its container and `ulimit` leave it."""
    version_2 = _room_in_groups("", "memory.max", "memory.current", ("active_file", "inactive_file"))
    version_1 = _room_in_groups(
        "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
    )
    return max(0, min([psutil.virtual_memory().available, *version_2, *version_1, *_room_under_ulimit()]))


def check_memory(needed: int, what: str, fix: str = "") -> None:
    if needed > (free := usable_memory()):
        raise UsageError(
            f"{what} needs {gigabytes(needed)} of memory, and {gigabytes(free)} is available. {fix}".strip()
        )


def keep_freed_memory() -> None:
    """Stop glibc from returning each update's large tensors to the system, only to fault them in again at the next."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 256 << 20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


def never_interrupt() -> None:
    """Keep this thread and its children from preempting the thread that wakes them: it has more envs to step."""
    with suppress(AttributeError, OSError):  # only Linux has this, and a sandbox may refuse it
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"


def _room_in_groups(controller: str, limit_file: str, usage_file: str, cache_keys: tuple[str, ...]) -> Iterator[int]:
    """A group's usage includes its page cache, which the kernel gives up on demand."""
    for folder in _groups(controller):
        if (limit := "".join(_words(folder / limit_file))).isdigit():
            words = _words(folder / "memory.stat")
            cache = sum(int(size) for key, size in zip(words[::2], words[1::2], strict=True) if key in cache_keys)
            yield int(limit) - max(0, sum(map(int, _words(folder / usage_file))) - cache)


def _room_under_ulimit() -> Iterator[int]:
    process = psutil.Process()
    if hasattr(process, "rlimit"):  # only where the system enforces these
        used = process.memory_info()
        for resource, size in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                yield limit - size


def _limits(controller: str, file_name: str) -> list[list[str]]:
    return [words for folder in _groups(controller) if (words := _words(folder / file_name))]


def _groups(controller: str) -> list[Path]:
    """The folders of our control group and of each above it. Version 2 has no controller name."""
    lines = OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []
    groups = [Path(path) for _, names, path in (line.split(":", 2) for line in lines) if controller in names.split(",")]
    return [CGROUP_ROOT / controller / above.relative_to("/") for group in groups for above in (group, *group.parents)]


def _words(path: Path) -> list[str]:
    return path.read_text().split() if path.exists() else []
