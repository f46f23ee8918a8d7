"""A large row group on a remote store, where pyarrow would wait for one small request after another."""

import weakref
from bisect import bisect_right
from collections import deque
from collections.abc import Sequence

import pyarrow as pa

from unischema_io.storage.base import Range, RangeReader
from unischema_io.storage.files import DataFile
from unischema_io.storage.store import Store

# A stream holds this much for each column chunk, or its part of an allowance that the open streams share.
_CHUNK_BYTES, _SHARED_BYTES = 2**20, 2**25
_LEAST_BYTES = 2**17
_open_streams: "weakref.WeakSet[ReadAhead]" = weakref.WeakSet()


class _Chunk:
    """`buffers` hold the bytes from `position` to `fetched`."""

    def __init__(self, start: int, length: int) -> None:
        self.position = self.fetched = start
        self.stop, self.length = start + length, length
        self.buffers: deque[pa.Buffer] = deque()

    def take(self, length: int) -> pa.Buffer:
        parts = []
        self.position += length
        while length:
            buffer = self.buffers.popleft()
            if buffer.size > length:
                self.buffers.appendleft(buffer[length:])
            parts.append(buffer[:length])
            length -= parts[-1].size
        return parts[0] if len(parts) == 1 else pa.py_buffer(b"".join(parts))


class ReadAhead(RangeReader):
    """When one column chunk runs dry, all that are low are topped up at once, each by its share."""

    def __init__(self, store: Store, file: DataFile, chunks: Sequence[Range]) -> None:
        super().__init__(store, file)
        self._starts = sorted(start for start, _ in chunks)
        self._chunks = [_Chunk(*chunk) for chunk in sorted(chunks)]
        self._length = sum(length for _, length in chunks)
        _open_streams.add(self)

    def fetch(self, wanted: Range) -> pa.Buffer:
        start, length = wanted
        chunk = self._chunks[bisect_right(self._starts, start) - 1]
        if start != chunk.position or not 0 < length <= chunk.stop - start:
            return super().fetch(wanted)
        if start + length > chunk.fetched:
            self._top_up(chunk, length)
        return chunk.take(length)

    def _top_up(self, dry: _Chunk, length: int) -> None:
        allowance = max(_CHUNK_BYTES * len(self._chunks), _SHARED_BYTES // len(_open_streams))
        ranges = {}
        for chunk in self._chunks:
            share = max(_LEAST_BYTES, allowance * chunk.length // self._length, length * (chunk is dry))
            stop = min(chunk.stop, chunk.position + share)
            if chunk is dry or (chunk.fetched < stop and chunk.fetched - chunk.position < share // 2):
                ranges[chunk] = chunk.fetched, stop - chunk.fetched
        for chunk, buffer in zip(
            ranges, self._store.read_ranges(self._file, list(ranges.values())), strict=True
        ):
            chunk.buffers.append(buffer)
            chunk.fetched += buffer.size
