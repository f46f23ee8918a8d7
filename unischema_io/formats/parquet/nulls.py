"""Column chunks of numbers with nulls that need no decoding.

Stored plain and uncompressed in one page, such a chunk ends with the values that are present. The writer puts
Arrow's validity bits after the row group, with the same checksums as follow the lengths of lists.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io._native import spread_present
from unischema_io.formats.base import Piece
from unischema_io.formats.parquet.lists import CHECKSUM_BYTES
from unischema_io.storage.base import Range
from unischema_io.storage.store import Store


def present_values(column: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The validity bits, and the bytes of the values that they stand for."""
    bits = np.packbits(arrays.is_true(column.is_valid()), bitorder="little")
    return bits, arrays.view(column.drop_null(), np.uint8, (column.type.byte_width,)).reshape(-1)


class NullsChunk(NamedTuple):
    piece: Piece
    start: int
    length: int
    table_start: int
    kind: pa.DataType

    def ranges(self, rows: np.ndarray | None) -> list[Range]:
        return [(self.table_start, -(-self.piece.rows // 8) + CHECKSUM_BYTES), (self.start, self.length)]

    def read(self, store: Store, fetched: list[pa.Buffer], rows: np.ndarray | None) -> pa.Array | None:
        """These rows, given the `ranges`. None if anything is damaged."""
        table, present = (np.frombuffer(each, np.uint8) for each in fetched)
        cells = spread_present(table, present, self.piece.rows, self.kind.byte_width, pa.allocate_buffer)
        if cells is None:
            return None
        column = pa.Array.from_buffers(self.kind, self.piece.rows, [pa.py_buffer(table.copy()), cells])
        return column if rows is None else column.take(arrays.wrap(rows))
