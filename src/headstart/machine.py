"""The cores and memory that this process may use, container limits included."""

import ctypes
import math
import os
import platform
from contextlib import suppress
from pathlib import Path

import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def usable_cores() -> int:
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1
    version_1 = zip(_limits("cpu", "cpu.cfs_quota_us"), _limits("cpu", "cpu.cfs_period_us"), strict=False)
    quotas = [*_limits("", "cpu.max"), *(quota + period for quota, period in version_1)]
    return min([cores, *(math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit())])


def usable_memory() -> int:
    """Bytes that are free now, or the container's limit where that is less."""
    limits = _limits("", "memory.max") + _limits("memory", "memory.limit_in_bytes")
    return min([psutil.virtual_memory().available, *(int(limit) for (limit,) in limits if limit.isdigit())])


def keep_freed_memory() -> None:
    """Stop glibc from returning each update's large tensors to the system, only to fault them in again at the next."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 256 << 20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


def never_interrupt() -> None:
    """When this thread, or one that it starts, is woken, let the waker run on: it has other lanes still to start."""
    with suppress(AttributeError, OSError):  # only Linux has this, and a sandbox may refuse it
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"


def _limits(controller: str, file_name: str) -> list[list[str]]:
    """The words of a limit file, in our control group and in each above it. Version 2 has no controller name."""
    lines = OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []
    groups = [Path(path) for _, names, path in (line.split(":", 2) for line in lines) if controller in names.split(",")]
    folders = [
        CGROUP_ROOT / controller / above.relative_to("/") for group in groups for above in (group, *group.parents)
    ]
    return [(folder / file_name).read_text().split() for folder in folders if (folder / file_name).exists()]
