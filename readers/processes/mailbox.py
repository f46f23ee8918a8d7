"""Memory that a reader shares with one worker. It holds one message at a time.

It has no name, so it cannot outlive the two. It is not part of /dev/shm, and is not mapped, so running out of
it is an error and never a signal.
"""

import os
import pickle
import tempfile
from typing import Any, BinaryIO

import pyarrow as pa

_SMALL_BYTES = 2**12  # Smaller arrays travel inside the pickle.


def create() -> BinaryIO:
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("unischema-io"), "r+b")
    return tempfile.TemporaryFile()


def dumps(value: Any, **options: Any) -> bytes:
    """A pickle that may hold lambdas, and classes that were defined in a script."""
    import cloudpickle

    return cloudpickle.dumps(value, protocol=5, **options)


def put(memory: BinaryIO, message: Any) -> list[int]:
    """Write the message, and return the sizes of its parts."""
    parts: list[Any] = []

    def is_inside(buffer: pickle.PickleBuffer) -> bool:
        is_small = buffer.raw().nbytes < _SMALL_BYTES
        if not is_small:
            parts.append(buffer.raw())
        return is_small

    parts.insert(0, dumps(message, buffer_callback=is_inside))
    _rewind(memory)
    memory.writelines(parts)
    memory.flush()
    return list(map(len, parts))


def take(memory: BinaryIO, sizes: list[int]) -> Any:
    """The message, in memory of its own that the next one does not overwrite."""
    head, *buffers = parts = [memoryview(pa.allocate_buffer(size)) for size in sizes]
    _rewind(memory)
    for part in parts:
        memory.readinto(part)  # type: ignore[attr-defined]
    return pickle.loads(head, buffers=buffers)


def _rewind(memory: BinaryIO) -> None:
    memory.seek(0, os.SEEK_END)  # Makes Python drop its buffer, since the other process has moved the file.
    memory.seek(0)
