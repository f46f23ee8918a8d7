"""How much may run at once."""

import os
from contextlib import suppress


def usable_cores() -> int:
    """The cores that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError), open("/sys/fs/cgroup/cpu.max") as limits:
        quota, period = map(int, limits.read().split())
        cores = min(cores, -(-quota // period))
    return cores
