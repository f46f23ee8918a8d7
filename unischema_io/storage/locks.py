"""Has the processes of a machine take turns at a local folder."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def locked_folder(path: str) -> Iterator[int]:
    """Wait for the folder's lock, and yield its descriptor. A process that dies lets go of it."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        try:
            yield descriptor
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing would not unlock it if a fork has a copy.
    finally:
        os.close(descriptor)
