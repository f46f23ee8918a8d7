"""A file's bytes from front to back, a block at a time, whether it is plain or compressed."""

import zlib
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io.errors import DecodeError
from unischema_io.storage.files import DataFile
from unischema_io.storage.store import Store

GZIP_MAGIC = b"\x1f\x8b\x08"
RAW_DEFLATE, GZIP_OR_ZLIB = -zlib.MAX_WBITS, 32 + zlib.MAX_WBITS

_INFLATED_BLOCK, _END_BYTES = 2**20, 2**16
_NOTHING = np.empty(0, np.uint8)


class ByteStream:
    """Reads forward through blocks of bytes. It holds only what was peeked at and not yet skipped."""

    def __init__(self, blocks: Iterable[bytes | pa.Buffer], position: int = 0) -> None:
        self.position = position
        self.stop: int | None = None  # If it is known.
        self._blocks = iter(blocks)
        self._held = _NOTHING

    def peek(self, size: int) -> np.ndarray:
        """The next bytes: at least `size` of them, unless the stream ends first."""
        if len(self._held) < size:
            self._extend(size)
        return self._held

    def skip(self, size: int) -> None:
        """Move past bytes that were peeked at."""
        self._held = self._held[size:] if size < len(self._held) else _NOTHING
        self.position += size

    def blocks(self, size: int = 2**20) -> Iterator[bytes]:
        """Move through the rest of the stream."""
        while len(data := self.peek(1 if self.stop is None else size)):
            self.skip(len(data))
            yield data.tobytes()

    def _extend(self, size: int) -> None:
        parts, count = [self._held] if len(self._held) else [], len(self._held)
        try:
            while count < size and (block := next(self._blocks, None)) is not None:
                parts.append(np.frombuffer(block, np.uint8))
                count += len(parts[-1])
        finally:  # What came before a failure tells where that was.
            if len(parts) > 1:
                parts = [np.concatenate(parts, out=arrays.allocate([count], np.uint8))]
            self._held = parts[0] if parts else _NOTHING


class RangeStream(ByteStream):
    """A part of a plain file. It reads what it holds again, which is cheaper than joining blocks."""

    def __init__(self, store: Store, file: DataFile, start: int = 0, stop: int | None = None) -> None:
        super().__init__((), start)
        self._store, self._file = store, file
        self.stop: int = file.size if stop is None else stop

    def _extend(self, size: int) -> None:
        size = min(size, self.stop - self.position)
        if size > len(self._held):
            self._held = np.frombuffer(
                self._store.read_ranges(self._file, [(self.position, size)])[0], np.uint8
            )


def blocks_of(store: Store, file: DataFile, start: int = 0, stop: int | None = None) -> Iterator[pa.Buffer]:
    """The bytes of a part of a file, as they are stored."""
    stop, size = file.size if stop is None else stop, 2**18 if store.is_local else 2**22
    for first in range(start, stop, size):
        yield store.read_ranges(file, [(first, min(size, stop - first))])[0]


def head_and_digest(store: Store, file: DataFile) -> tuple[pa.Buffer, int]:
    """A file's first bytes, and a checksum of both its ends."""
    size = min(file.size, _END_BYTES)
    head, tail = store.read_ranges(file, [(0, size), (file.size - size, size)])
    return head, zlib.crc32(tail, zlib.crc32(head))


def inflated(
    blocks: Iterable[bytes | pa.Buffer], url: str, window_bits: int = GZIP_OR_ZLIB
) -> Iterator[bytes]:
    """Decompress gzip, of any number of members, or zlib. Blocks stay small, whatever the ratio."""
    inflater, is_between, count = zlib.decompressobj(window_bits), True, 0
    for block in blocks:
        pending = bytes(block)
        while pending := pending.lstrip(b"\0") if is_between and count else pending:  # Tapes pad with zeros.
            try:
                while output := inflater.decompress(pending, _INFLATED_BLOCK):
                    count += len(output)
                    yield output
                    pending = b"" if inflater.eof else inflater.unconsumed_tail
            except zlib.error as error:
                raise DecodeError(f"{url} is damaged after byte {count} of its content: {error}") from error
            is_between, pending = inflater.eof, inflater.unused_data
            if is_between:
                inflater = zlib.decompressobj(window_bits)
    if not is_between and window_bits != RAW_DEFLATE:
        raise DecodeError(f"{url} is cut off: its compressed data stops at byte {count} of its content.")


def open_stream(store: Store, file: DataFile, is_compressed: bool) -> ByteStream:
    """The whole of a file's content."""
    if is_compressed:
        return ByteStream(inflated(blocks_of(store, file), store.url(file.path)))
    return RangeStream(store, file)
