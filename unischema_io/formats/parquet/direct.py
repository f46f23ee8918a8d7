"""Column chunks whose bytes in the file already are an Arrow buffer.

A chunk of fixed-width values without nulls, stored plain and uncompressed in one page, ends with exactly
those values. The writer notes where they start and their CRC-32 in the piece's locator. The reader then
needs no footer and no decoding, and checks the very bytes that it hands on.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io._native import PlainChunks
from unischema_io.formats.base import Piece
from unischema_io.formats.parquet.cells import CellChunk, cell_table, stored_bytes
from unischema_io.formats.parquet.lists import ListChunk, plain_lists, with_checksums
from unischema_io.formats.parquet.nulls import NullsChunk, present_values
from unischema_io.formats.unify import widened
from unischema_io.storage.store import Store

ENTRY = np.dtype([("start", "<i8"), ("width", "<u4"), ("crc", "<u4")])
# Marks the `width` of a chunk that has a table, and is then its length. Its `crc` is the distance to that.
HAS_CELLS = 2**31
_DECODED, _FIXED, _CELLS = range(3)
_FIRST_WIDTHS = np.array([1, HAS_CELLS], np.uint32)  # Of the last two.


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
        given, rest = divmod(len(piece.locator), ENTRY.itemsize)
        if rest != 4 or 0 < given < len(piece.file.columns):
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


def table_of(column: pa.Array) -> tuple[np.ndarray, int] | None:
    """What lets any other plain column be read directly, and the bytes with which its chunk ends."""
    has_holes = column.null_count and _is_stored_as_is(column.type) and column.type.byte_width in (4, 8)
    if parts := present_values(column) if has_holes else plain_lists(column):
        return with_checksums(*parts), len(parts[1])
    table = cell_table(column)
    return None if table is None else (table, stored_bytes(table))


class DirectReader:
    """Reads what it can of a piece. If a checksum differs it reads nothing, so that a decode can say why."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._last: _Request | None = None

    def read(self, piece: Piece, columns: pa.Schema, rows: np.ndarray | None) -> pa.RecordBatch | None:
        """These rows, or all, of some of these columns, in any order."""
        entries = Locator.of(piece).entries
        if not len(entries):
            return None
        ways, request = _FIRST_WIDTHS.searchsorted(entries["width"], "right").tolist(), self._last
        if request is None or not request.is_for(piece.file.columns, ways, columns):
            request = self._last = _Request(piece.file.columns, ways, columns)
        if not request.fixed and not request.cells:
            return None
        # On a remote store a mixed read would wait for two requests in turn.
        if request.is_mixed and not (self._store.is_local or (request.cells and rows is not None)):
            return None
        plain = None
        if request.fixed:
            plain = PlainChunks(entries.take(request.places).view(np.uint8), request.widths, piece.rows)
        chunks = []
        for field, place in request.cells:
            start, width, distance = entries[place].tolist()
            chunks.append(_chunk(field.type, (piece, start, width - HAS_CELLS, start + distance)))
        wanted = [plain.spans() if plain else [], *(chunk.ranges(rows) for chunk in chunks)]
        buffers = iter(self._store.read_ranges(piece.file, list(chain.from_iterable(wanted))))
        spans, *fetched = (list(islice(buffers, len(ranges))) for ranges in wanted)
        batch: Any = None
        if plain:
            capsule = plain.batch([np.frombuffer(span, np.uint8) for span in spans], rows, spans)
            if capsule is None:
                return None
            batch = pa.record_batch(_Exported(request.fixed, capsule))
        if not chunks:
            return batch
        found = [chunk.read(self._store, own, rows) for chunk, own in zip(chunks, fetched, strict=True)]
        if any(column is None for column in found):
            return None
        return pa.RecordBatch.from_arrays((batch.columns if plain else []) + found, schema=request.all)


def _chunk(kind: pa.DataType, where: tuple[Piece, int, int, int]) -> CellChunk | ListChunk | NullsChunk:
    if isinstance(kind, pa.LargeListType):
        return ListChunk(*where, kind)
    return CellChunk(*where) if pa.types.is_large_binary(kind) else NullsChunk(*where, kind)


class _Request:
    """How some columns are read. Piece after piece is asked the same, and pyarrow is slow to list them."""

    def __init__(self, stored: Sequence[str], ways: list[int], columns: pa.Schema) -> None:
        self._stored, self._ways, self._columns = stored, ways, columns
        places = {name: place for place, name in enumerate(stored)}
        by_way: list[list[tuple[pa.Field, int]]] = [[], [], []]
        for field in columns:
            by_way[ways[places[field.name]]].append((field, places[field.name]))
        self.is_mixed = bool(by_way[_DECODED])
        self.cells = [(field.with_type(widened(field.type)), place) for field, place in by_way[_CELLS]]
        self.fixed = pa.schema([field for field, _ in by_way[_FIXED]])
        self.all = pa.schema([*self.fixed, *(field for field, _ in self.cells)])
        self.places = np.array([place for _, place in by_way[_FIXED]], np.int64)
        self.widths = list(map(arrays.cell_width, self.fixed.types))

    def is_for(self, stored: Sequence[str], ways: list[int], columns: pa.Schema) -> bool:
        return columns is self._columns and ways == self._ways and stored == self._stored


@dataclass
class _Exported:
    schema: pa.Schema
    capsule: object

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        return self.schema.__arrow_c_schema__(), self.capsule


def _is_stored_as_is(kind: pa.DataType) -> bool:
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return bool(kind.byte_width >= 4)
    if pa.types.is_timestamp(kind):
        return bool(kind.unit != "s")  # Parquet has no seconds.
    return bool(pa.types.is_fixed_size_binary(kind) or pa.types.is_date32(kind) or pa.types.is_duration(kind))
