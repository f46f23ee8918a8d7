"""Entries that are written once: an Arrow stream or other bytes, and a checksum that includes the name."""

import os
import struct
import threading
import weakref
import zlib

import cachetools
import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io.formats.parquet.direct import checksums
from unischema_io.readers.cache.space import Space, write_at

_TRAILER = struct.Struct("<QI")  # The content's length and checksum.
_SMALLEST_MAPPED = 2**18  # Less than this is quicker to copy.
_MOST_MAPPINGS = 4096  # Far below the kernel's limit. Beyond it, entries are copied.
_mappings: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()

# The large entries that this process has checked, and that nothing has written to since.
_checked: cachetools.LRUCache[tuple[object, ...], bool] = cachetools.LRUCache(2**14)
_checked_lock = threading.Lock()


def signature(name: str, status: os.stat_result) -> tuple[object, ...]:
    return name, status.st_ino, status.st_size, status.st_ctime_ns


def load(space: Space, name: str) -> pa.Buffer | None:
    """An entry's content, or None if it is absent or damaged. A mapping lasts as long as its buffer."""
    try:
        data, status = _read(space.entry(name))
    except (OSError, pa.ArrowException):
        return None
    size, current = len(data) - _TRAILER.size, signature(name, status)
    with _checked_lock:
        is_checked = _checked.get(current)
    if not is_checked:
        if size < 0 or data[size:].tobytes() != _trailer(name, data[:size]):
            space.discard(name)
            return None
        if size >= _SMALLEST_MAPPED:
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


def load_batch(space: Space, name: str) -> pa.RecordBatch | None:
    content = load(space, name)
    return None if content is None else pa.ipc.open_stream(content).read_next_batch()


def save_batch(space: Space, name: str, batch: pa.RecordBatch, insist: bool = False) -> bool:
    measured = pa.MockOutputStream()
    _write_stream(measured, batch)
    content = pa.allocate_buffer(measured.size())
    _write_stream(pa.FixedSizeBufferWriter(content), batch)
    return save(space, name, content, insist)


def _write_stream(sink: pa.NativeFile, batch: pa.RecordBatch) -> None:
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)


def _read(path: str) -> tuple[np.ndarray, os.stat_result]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        status = os.fstat(descriptor)
        if status.st_size < _SMALLEST_MAPPED or len(_mappings) >= _MOST_MAPPINGS:
            data = arrays.allocate([status.st_size], np.uint8)
            return data[: os.preadv(descriptor, [data.data], 0)], status
    finally:
        os.close(descriptor)
    with pa.memory_map(path) as file:  # Unlike Python's own mappings, pyarrow's keep no descriptor open.
        data = np.frombuffer(file.read_buffer(), np.uint8)
    _mappings[id(data)] = data
    return data, status


def _trailer(name: str, data: np.ndarray) -> bytes:
    checksum = int(checksums(data, np.zeros(1, np.int64), np.array([len(data)]))[0])
    return _TRAILER.pack(len(data), zlib.crc32(name.encode(), checksum))
