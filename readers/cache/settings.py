"""Where a cache lies and how large it may grow, from a reader's options."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress

from unischema_io.readers.cache.space import Space
from unischema_io.readers.options import ReaderOptions

_SHARED_MEMORY = "/dev/shm"


def open_space(options: ReaderOptions, names: Iterable[str]) -> Space:
    """A lease on the cache that the options describe, which keeps these sources and kinds."""
    in_memory = options.cache_type == "memory"
    if in_memory:
        parent = _SHARED_MEMORY if os.path.isdir(_SHARED_MEMORY) else tempfile.gettempdir()
    else:
        parent = os.fspath(options.cache_location or os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    # A folder of our own, so that nothing else in the location is ever touched.
    path = os.path.abspath(os.path.expanduser(f"{parent}/unischema-io-cache-{os.getuid()}"))

    def limit(used: int) -> int:
        half_the_room = (shutil.disk_usage(path).free + used) // 2
        return options.cache_size_limit or (
            min(half_the_room, _memory() // 4) if in_memory else half_the_room
        )

    return Space(path, limit, in_memory, names)


def _memory() -> int:
    """The machine's memory, or the container's."""
    size = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for file in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError), open(file) as quota:
            size = min(size, int(quota.read()))
    return size
