"""Entries that are written once: an Arrow stream or other bytes, and a checksum that includes the name."""

import fcntl
import mmap
import os
import signal
import struct
import threading
import zlib

import cachetools
import numpy as np
import pyarrow as pa

from unischema_io._native import continue_crc32
from unischema_io.readers.cache.space import Space, write_at

_TRAILER = struct.Struct("<QI")  # The content's length and checksum.
_SMALLEST_REMEMBERED = 2**18

# The large entries that this process has checked, and that nothing has written to since.
_checked: cachetools.LRUCache[tuple[object, ...], bool] = cachetools.LRUCache(2**14)
_checked_lock = threading.Lock()


def signature(name: str, status: os.stat_result) -> tuple[object, ...]:
    return name, status.st_ino, status.st_size, status.st_ctime_ns


def load(space: Space, name: str, maps: bool = False) -> pa.Buffer | None:
    """An entry's content, or None if it is absent or damaged.

    Use `maps` only for a moment's look, since whoever wants to change the file waits for the content to go.
    """
    path = space.entry(name)
    try:
        before = signature(name, os.stat(path))
        data = np.frombuffer((maps and _mapped(path)) or _read(path), np.uint8)
        status = os.stat(path)  # Afterwards, so that a change during the read is noticed.
    except (OSError, ValueError, pa.ArrowException):
        return None
    size, current = len(data) - _TRAILER.size, signature(name, status)
    with _checked_lock:
        is_checked = _checked.get(current)
    if not is_checked or len(data) != status.st_size:
        if size < 0 or data[size:].tobytes() != _trailer(name, data[:size]):
            space.discard(name)
            return None
        if size >= _SMALLEST_REMEMBERED and before == current:  # Else what was checked is already gone.
            with _checked_lock:
                _checked[current] = True
    return pa.py_buffer(data).slice(0, size)


def save(space: Space, name: str, content: pa.Buffer | bytes, insist: bool = False) -> bool:
    """Returns whether the entry is now there."""
    data = np.frombuffer(content, np.uint8)

    def fill(descriptor: int) -> None:
        write_at(descriptor, data.data, 0)
        write_at(descriptor, _trailer(name, data), len(data))

    return space.create(name, len(data) + _TRAILER.size, fill, insist)


def load_batch(space: Space, name: str, maps: bool = False) -> pa.RecordBatch | None:
    content = load(space, name, maps)
    return None if content is None else pa.ipc.open_stream(content).read_next_batch()


def save_batch(space: Space, name: str, batch: pa.RecordBatch, insist: bool = False) -> bool:
    measured = pa.MockOutputStream()
    _write_stream(measured, batch)
    content = pa.allocate_buffer(measured.size())
    _write_stream(pa.FixedSizeBufferWriter(content), batch)
    return save(space, name, content, insist)


def _read(path: str) -> pa.Buffer:
    with pa.OSFile(path) as file:
        return file.read_buffer()


def _mapped(path: str) -> mmap.mmap | None:
    """Touching a mapping whose file was cut short kills the process, so this one keeps writers waiting."""
    with open(path, "rb", 0) as file:
        try:
            # A lease lasts as long as the mapping. Its usual signal would kill too, and SIGURG is ignored.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:  # Someone has it open for writing.
            return None
        except (AttributeError, OSError):  # This system or disk has no leases.
            pass
        return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)


def _write_stream(sink: pa.NativeFile, batch: pa.RecordBatch) -> None:
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)


def _trailer(name: str, data: np.ndarray) -> bytes:
    return _TRAILER.pack(len(data), zlib.crc32(name.encode(), continue_crc32(data, 0)))
