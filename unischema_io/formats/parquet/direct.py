"""Column chunks whose bytes in the file already are an Arrow buffer.

A chunk of fixed-width values without nulls, stored plain and uncompressed in one page, ends with exactly
those values. The writer notes where they start and their CRC-32 in the piece's locator. The reader then
needs no footer and no decoding, and checks the very bytes that it hands on.
"""

from collections.abc import Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io._native import crc32_ranges
from unischema_io.formats.base import Piece
from unischema_io.formats.parquet.cells import CellChunk
from unischema_io.storage.base import Range
from unischema_io.storage.store import Store

ENTRY = np.dtype([("start", "<i8"), ("width", "<u4"), ("crc", "<u4")])
# Marks the `width` of a `CellChunk`, which is then its length. Its `crc` is the distance to its table.
HAS_CELLS = 2**31
_LARGEST_HEADER = 4096


class Locator(NamedTuple):
    footer_crc: int | None  # Of the file's footer, which no page's checksum covers.
    # For each column of the file, with a width of 0 if it needs decoding. Or none at all.
    entries: np.ndarray
    headers: np.ndarray  # Of every page, with its length as the width, if any column needs decoding.

    def to_bytes(self) -> bytes:
        return (self.footer_crc or 0).to_bytes(4, "little") + self.entries.tobytes() + self.headers.tobytes()

    @classmethod
    def of(cls, piece: Piece) -> "Locator":
        if piece.locator is None:
            return cls(None, np.empty(0, ENTRY), np.empty(0, ENTRY))
        if len(piece.locator) % ENTRY.itemsize != 4 or 4 < len(piece.locator) < ENTRY.itemsize * len(
            piece.file.columns
        ):
            raise pa.ArrowInvalid("its locator in the manifest has the wrong length")
        entries, count = np.frombuffer(piece.locator[4:], ENTRY), len(piece.file.columns)
        return cls(int.from_bytes(piece.locator[:4], "little"), entries[:count], entries[count:])


def plain_values(column: pa.Array) -> np.ndarray | None:
    """The column in Parquet's plain encoding, a row of bytes for each cell, if it can be read directly."""
    kind = column.type
    if column.null_count or not (_is_stored_as_is(kind) or pa.types.is_integer(kind)):
        return None
    if not _is_stored_as_is(kind):
        column = column.cast(pa.int32())  # Parquet has no narrower integers.
    return arrays.view(column, np.uint8, (column.type.byte_width,))


def checksums(data: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    out = np.empty(len(starts), np.uint32)
    crc32_ranges(data, starts, lengths, out)
    return out


def read_columns(
    store: Store, piece: Piece, types: Sequence[pa.DataType], entries: np.ndarray, rows: np.ndarray | None
) -> list[pa.Array] | None:
    """These rows of these columns, or None if a checksum differs, so that a full decode can say why."""
    has_cells = entries["width"] >= HAS_CELLS
    chunks = {
        index: CellChunk(piece, start, width - HAS_CELLS, start + distance)
        for index, (start, width, distance) in zip(
            has_cells.nonzero()[0].tolist(), entries[has_cells].tolist(), strict=True
        )
    }
    # Neighbours are read and checked in one call each: forty calls would mostly wait for the GIL.
    fixed = (~has_cells).nonzero()[0]
    fixed = fixed[entries["start"][fixed].argsort()]
    starts, lengths = entries["start"][fixed], entries["width"][fixed].astype(np.int64) * piece.rows
    breaks = (starts[1:] - (starts + lengths)[:-1] > _LARGEST_HEADER).nonzero()[0] + 1
    runs = list(map(slice, [0, *breaks], [*breaks, len(fixed)])) if len(fixed) else []
    spans: list[Range] = [
        (int(starts[run.start]), int((starts[run] + lengths[run]).max() - starts[run.start])) for run in runs
    ]
    wanted = [chunk.ranges(rows) for chunk in chunks.values()]
    fetched = iter(store.read_ranges(piece.file, [*spans, *chain.from_iterable(wanted)]))
    columns: list[pa.Array] = [None] * len(types)
    for run, (first, _), data in zip(runs, spans, fetched, strict=False):
        own, offsets = fixed[run], starts[run] - first
        if (checksums(np.frombuffer(data, np.uint8), offsets, lengths[run]) != entries["crc"][own]).any():
            return None
        widths = entries["width"][own]
        if rows is not None:
            data, offsets = _picked(data, offsets, widths, rows)
        count = piece.rows if rows is None else len(rows)
        for index, offset, width in zip(own.tolist(), offsets.tolist(), widths.tolist(), strict=True):
            columns[index] = _as_array(data.slice(offset, width * count), types[index], count)
    for (index, chunk), ranges in zip(chunks.items(), wanted, strict=True):
        columns[index] = chunk.read(store, list(islice(fetched, len(ranges))), types[index], rows)
        if columns[index] is None:
            return None
    return columns


def _picked(
    data: pa.Buffer, offsets: np.ndarray, widths: np.ndarray, rows: np.ndarray
) -> tuple[pa.Buffer, np.ndarray]:
    """Only these rows of the columns at `offsets`, and where each column then starts."""
    out = pa.allocate_buffer(int(widths.sum()) * len(rows))
    starts, used = np.empty_like(offsets), 0
    for width in sorted(set(widths.tolist()), reverse=True):
        alike, cell = widths == width, np.dtype(f"u{width}" if width in (4, 8) else f"V{width}")
        at_any_byte = np.ndarray(data.size - width + 1, cell, data, strides=(1,))
        found = at_any_byte[offsets[alike, None] + rows * width]
        np.ndarray(found.shape, cell, out, used)[:] = found
        starts[alike] = used + np.arange(len(found)) * (len(rows) * width)
        used += found.nbytes
    return out, starts


def _is_stored_as_is(kind: pa.DataType) -> bool:
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return bool(kind.byte_width >= 4)
    if pa.types.is_timestamp(kind):
        return bool(kind.unit != "s")  # Parquet has no seconds.
    return bool(pa.types.is_fixed_size_binary(kind) or pa.types.is_date32(kind) or pa.types.is_duration(kind))


def _as_array(values: pa.Buffer, kind: pa.DataType, rows: int) -> pa.Array:
    if values.size == rows * kind.byte_width:
        return pa.Array.from_buffers(kind, rows, [None, values], 0)
    return arrays.wrap(np.frombuffer(values, np.int32).astype(kind.to_pandas_dtype()))
