"""Column chunks whose bytes in the file already are an Arrow buffer.

A chunk of fixed-width values without nulls, stored plain and uncompressed in one page, ends with exactly
those values. The writer notes where they start and their CRC-32 in the piece's locator. The reader then
needs no footer and no decoding, and checks the very bytes that it hands on.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io._native import crc32_ranges
from unischema_io.formats.base import Piece
from unischema_io.storage.store import Store

ENTRY = np.dtype([("start", "<i8"), ("width", "<u4"), ("crc", "<u4")])
_LARGEST_HEADER = 4096


class Locator(NamedTuple):
    footer_crc: int | None  # Of the file's footer, which no page's checksum covers.
    entries: (
        np.ndarray
    )  # For each column of the file, with a width of 0 if it needs decoding. Or none at all.

    def to_bytes(self) -> bytes:
        entries = self.entries.tobytes() if self.entries["width"].any() else b""
        return (self.footer_crc or 0).to_bytes(4, "little") + entries

    @classmethod
    def of(cls, piece: Piece) -> "Locator":
        if piece.locator is None:
            return cls(None, np.empty(0, ENTRY))
        return cls(int.from_bytes(piece.locator[:4], "little"), np.frombuffer(piece.locator[4:], ENTRY))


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
    store: Store, piece: Piece, types: Sequence[pa.DataType], entries: np.ndarray
) -> list[pa.Array] | None:
    """Read these columns, or return None if a checksum differs, so that a full decode can say why."""
    places = sorted(
        (start, width * piece.rows, crc, index) for index, (start, width, crc) in enumerate(entries.tolist())
    )
    # Neighbours are read and checked in one call each: forty calls would mostly wait for the GIL.
    runs = [[places[0]]]
    for before, place in pairwise(places):
        if place[0] - before[0] - before[1] > _LARGEST_HEADER:
            runs.append([])
        runs[-1].append(place)
    spans = [(run[0][0], run[-1][0] + run[-1][1] - run[0][0]) for run in runs]
    columns: list[pa.Array] = [None] * len(types)
    for run, (first, _), data in zip(runs, spans, store.read_ranges(piece.file, spans), strict=True):
        starts, lengths, crcs, _ = zip(*run, strict=True)
        found = checksums(np.frombuffer(data, np.uint8), np.array(starts) - first, np.array(lengths))
        if tuple(found.tolist()) != crcs:
            return None
        for start, length, _, index in run:
            columns[index] = _as_array(data.slice(start - first, length), types[index], piece.rows)
    return columns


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
