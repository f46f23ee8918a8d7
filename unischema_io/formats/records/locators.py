"""Where a piece of a record file lies."""

import struct
from enum import IntEnum
from typing import NamedTuple

import pyarrow as pa

_LAYOUT = struct.Struct("<5qIB")


class Origin(IntEnum):
    """How the piece was found or made. It decides how its bytes are read and checked."""

    SCANNED, INDEXED, COMPRESSED_FILE, WRITTEN, WRITTEN_DEFLATED = range(5)


class Locator(NamedTuple):
    start: int  # In the file's content, which is what comes out of its compression.
    stop: int
    first_record: int
    stored_start: int = 0  # In the file, for a piece that was deflated.
    stored_stop: int = 0
    crc: int = 0  # The CRC-32 of the content of a piece that we wrote.
    origin: int = Origin.SCANNED

    def to_bytes(self) -> bytes:
        return _LAYOUT.pack(*self)

    @classmethod
    def from_bytes(cls, packed: bytes | None) -> "Locator":
        if len(packed or b"") != _LAYOUT.size:
            raise pa.ArrowInvalid("the manifest does not say where its records lie")
        return cls(*_LAYOUT.unpack(packed or b""))
