"""Column chunks of large binary cells, such as photos, of which any can be read and checked alone.

Stored plain and uncompressed in one page, such a chunk ends with its cells, each after four bytes of length.
The writer puts a table of their lengths and CRC-32s after the row group, where other readers never look.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from unischema_io._native import crc32_ranges, join_with_crc32
from unischema_io.codecs.columns import binary_parts, offsets_of
from unischema_io.formats.base import Piece
from unischema_io.storage.base import Range
from unischema_io.storage.store import Store

_CELL = np.dtype([("length", "<u4"), ("crc", "<u4")])
_PREFIX_BYTES = 4
_SMALLEST_MEAN_CELL = 2**13


def cell_table(column: pa.Array) -> np.ndarray | None:
    """The table for a column that is worth one."""
    if column.null_count or column.type not in (pa.binary(), pa.large_binary()):
        return None
    data, bounds = binary_parts(column)
    starts, lengths = bounds[:-1], np.diff(bounds)
    if lengths.sum() < _SMALLEST_MEAN_CELL * max(len(column), 1):
        return None
    table, crcs = np.empty(len(column), _CELL), np.empty(len(column), np.uint32)
    crc32_ranges(data, starts, lengths, crcs)
    table["length"], table["crc"] = lengths, crcs
    return table


def stored_bytes(table: np.ndarray) -> int:
    return int(table["length"].sum(dtype=np.int64)) + _PREFIX_BYTES * len(table)


class CellChunk(NamedTuple):
    piece: Piece
    start: int
    length: int
    table_start: int

    def ranges(self, rows: np.ndarray | None) -> list[Range]:
        """What to fetch first: the table, and the whole chunk if most of it is wanted."""
        table = self.table_start, self.piece.rows * _CELL.itemsize
        return (
            [table, (self.start, self.length)] if rows is None or 2 * len(rows) > self.piece.rows else [table]
        )

    def read(self, store: Store, fetched: list[pa.Buffer], rows: np.ndarray | None) -> pa.Array | None:
        """These rows, given the `ranges`. None if the table or a cell is damaged."""
        table = np.frombuffer(fetched[0], _CELL)
        if stored_bytes(table) != self.length:
            return None
        picks = slice(None) if rows is None else rows
        stops = np.cumsum(table["length"].astype(np.int64) + _PREFIX_BYTES)[picks]
        table = table[picks]
        places = zip((stops - table["length"]).tolist(), table["length"].tolist(), strict=True)
        if len(fetched) > 1:
            chunk = np.frombuffer(fetched[1], np.uint8)
            cells = [chunk[start : start + length] for start, length in places]
        else:
            wanted = [(self.start + start, length) for start, length in places]
            cells = [np.frombuffer(cell, np.uint8) for cell in store.read_ranges(self.piece.file, wanted)]
        offsets = offsets_of(table["length"])
        joined, crcs = pa.allocate_buffer(int(offsets[-1])), np.empty(len(table), np.uint32)
        join_with_crc32(cells, np.frombuffer(joined, np.uint8), crcs)
        if not np.array_equal(crcs, table["crc"]):
            return None
        return pa.Array.from_buffers(pa.large_binary(), len(table), [None, pa.py_buffer(offsets), joined], 0)
