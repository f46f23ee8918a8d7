"""Column chunks of lists of numbers, such as tokens or embeddings, that need no decoding.

Stored plain and uncompressed in one page, such a chunk ends with all its items. The writer puts the lists'
lengths after the row group, and then a CRC-32 of the lengths and one of the items.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io._native import continue_crc32
from unischema_io.codecs.columns import offsets_of
from unischema_io.codecs.nesting import unnest
from unischema_io.formats.base import Piece
from unischema_io.storage.base import Range
from unischema_io.storage.store import Store

_NUMBER = np.dtype("<u4")
CHECKSUM_BYTES = 8
_ITEMS = (pa.int32(), pa.uint32(), pa.int64(), pa.uint64(), pa.float32(), pa.float64())
_SMALLEST_MEAN_LIST = 64  # Bytes. The table would add too much to shorter ones.


def plain_lists(column: pa.Array) -> tuple[np.ndarray, np.ndarray] | None:
    """The lengths and the items' bytes, for a column that is worth a table."""
    if not pa.types.is_list(column.type) or column.type.value_type not in _ITEMS or column.null_count:
        return None
    lengths, items = unnest(column)
    data = arrays.view(items, np.uint8, (items.type.byte_width,)).reshape(-1)
    is_worth_it = not items.null_count and len(data) >= _SMALLEST_MEAN_LIST * max(len(column), 1)
    return (lengths.astype(_NUMBER), data) if is_worth_it else None


def with_checksums(table: np.ndarray, items: np.ndarray) -> np.ndarray:
    """The table's bytes as they are stored."""
    crcs = np.array([continue_crc32(part.view(np.uint8), 0) for part in (table, items)], _NUMBER)
    return np.concatenate([table.view(np.uint8), crcs.view(np.uint8)])


class ListChunk(NamedTuple):
    piece: Piece
    start: int
    length: int
    table_start: int
    kind: pa.LargeListType

    def ranges(self, rows: np.ndarray | None) -> list[Range]:
        table = self.table_start, self.piece.rows * _NUMBER.itemsize + CHECKSUM_BYTES
        return [table, (self.start, self.length)]

    def read(self, store: Store, fetched: list[pa.Buffer], rows: np.ndarray | None) -> pa.Array | None:
        """These rows, given the `ranges`. None if anything is damaged."""
        table, data = (np.frombuffer(each, np.uint8) for each in fetched)
        lengths, item = table[:-CHECKSUM_BYTES].view(_NUMBER), self.kind.value_type
        offsets = offsets_of(lengths)
        is_whole = offsets[-1] * item.byte_width == self.length
        if not is_whole or not np.array_equal(table, with_checksums(lengths, data)):
            return None
        items = pa.Array.from_buffers(item, offsets[-1], [None, fetched[1]], 0)
        lists = pa.Array.from_buffers(self.kind, len(lengths), [None, pa.py_buffer(offsets)], 0, 0, [items])
        return lists if rows is None else lists.take(arrays.wrap(rows))
