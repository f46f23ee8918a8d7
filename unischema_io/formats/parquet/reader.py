"""Reads row groups of any Parquet file."""

import threading
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import cachetools
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from unischema_io import arrays, limits
from unischema_io.formats.base import FileListing, FormatReader, Piece
from unischema_io.formats.options import FormatOptions
from unischema_io.formats.parquet import direct
from unischema_io.formats.parquet.expansion import ExpansionGuard
from unischema_io.formats.parquet.footer import READ_OPTIONS, TAIL_BYTES, Footer
from unischema_io.formats.parquet.headers import check_headers
from unischema_io.formats.parquet.streaming import ReadAhead
from unischema_io.storage.base import RangeReader
from unischema_io.storage.files import DataFile
from unischema_io.storage.store import Store

_CACHED_BYTES = 2**20
_FOOTER_BYTES = 2**23  # As stored; parsed footers take several times as much.


@dataclass(frozen=True)
class _Options(FormatOptions):
    drop_int96_nanoseconds: bool = False
    max_hidden_bytes: int = limits.PARQUET_HIDDEN_BYTES

    def __post_init__(self) -> None:
        self.check_count("max_hidden_bytes", 0)


class ParquetReader(FormatReader):
    extensions = (".parquet", ".parq", ".pq")
    piece_name = "row group"
    is_columnar = True

    def __init__(self, store: Store, options: Mapping[str, Any]) -> None:
        super().__init__(store, options)
        checked = _Options.checked(options)
        self._open_footer = partial(Footer, store, drops_nanoseconds=checked.drop_int96_nanoseconds)
        self._footers: cachetools.LRUCache[DataFile, Footer] = cachetools.LRUCache(
            _FOOTER_BYTES, getsizeof=lambda footer: min(footer.size, _FOOTER_BYTES // 4)
        )
        self._footer = cachetools.cached(
            self._footers, key=lambda file, crc=None: file, condition=threading.Condition()
        )(lambda file, crc=None: self._open_footer(file, crc))
        self._guard = ExpansionGuard(store, checked.max_hidden_bytes)
        self._direct = direct.DirectReader(store)

    def list_pieces(self, file: DataFile) -> FileListing:
        # On a local disk, keeping thousands of footers costs more than reading one again.
        return (self._open_footer if self.store.is_local else self._footer)(file, None).listing()

    def statistics(self, file: DataFile, column: str) -> Mapping[str, pa.Array]:
        return self._footer(file).statistics(column)

    def read(self, piece: Piece, columns: pa.Schema, batch_rows: int) -> Iterator[pa.RecordBatch]:
        found = self._direct.read(piece, columns, None)
        if found is None:
            yield from self._decode(piece, columns.names, batch_rows)
        elif found.num_columns == len(columns):
            yield found
        else:
            first = 0
            for batch in self._decode(piece, _missing(columns, found), batch_rows):
                yield _side_by_side(found.slice(first, len(batch)), batch, columns)
                first += len(batch)

    def pick(self, piece: Piece, columns: pa.Schema, rows: np.ndarray) -> pa.RecordBatch | None:
        found = self._direct.read(piece, columns, rows)
        if found is None or found.num_columns == len(columns):
            return found
        rest = pa.concat_batches(list(self._decode(piece, _missing(columns, found), piece.rows)))
        return (
            _side_by_side(found, rest.take(arrays.wrap(rows)), columns) if len(rest) == piece.rows else None
        )

    def _decode(self, piece: Piece, names: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        # A tiny file of another tool is read in one request and parsed once. Its footer is not kept.
        if not piece.index and piece.locator is None and piece.file.size <= TAIL_BYTES:
            [content] = self.store.read_ranges(piece.file, [(0, piece.file.size)])
            footer = self._open_footer(piece.file, None, tail=bytes(content))
            if not footer.may_have_nanoseconds:
                source = pa.BufferReader(content)
                chunks = footer.varying_chunks(0)
                rows = min(batch_rows, self._guard.safe_rows(piece, footer, chunks, source.read_at, source))
                file = pq.ParquetFile(source, **READ_OPTIONS)
                batches = file.iter_batches(rows, [0], names, use_threads=False)
                return self._guard.counted(piece, batches, batch_rows, footer.has_dictionaries)
        footer = self._footer(piece.file, direct.Locator.of(piece).footer_crc)
        batches = self._decode_row_group(piece, footer, names, batch_rows)
        if piece.locator is not None:  # We wrote it, and measured it then.
            return batches
        return self._guard.counted(piece, batches, batch_rows, footer.has_dictionaries)

    def _decode_row_group(
        self, piece: Piece, footer: Footer, names: Sequence[str], batch_rows: int
    ) -> Iterator[pa.RecordBatch]:
        ranges, headers = footer.ranges(piece.index, names), direct.Locator.of(piece).headers
        size, is_local = sum(length for _, length in ranges), self.store.is_local
        is_streamed = batch_rows < piece.rows and size > _CACHED_BYTES
        fetched = None if is_local or is_streamed else _Fetched(self.store, piece.file, ranges)
        if len(headers):
            read = fetched.parts if fetched else partial(self.store.read_ranges, piece.file)
            check_headers(headers, ranges, read)
        if is_local:
            self.store.count(size)
            source = self.store.open_input(piece.file)
        else:
            source = pa.PythonFile(fetched or ReadAhead(self.store, piece.file, ranges), "r")
        with source:
            if piece.locator is None and (is_local or fetched):  # Else each page would cost a request.
                chunks, read_at = footer.varying_chunks(piece.index, names), (fetched or source).read_at
                batch_rows = min(batch_rows, self._guard.safe_rows(piece, footer, chunks, read_at, source))
            is_whole = batch_rows >= piece.rows
            buffer_size = 0 if is_whole or fetched else 2**16
            file = pq.ParquetFile(
                source, metadata=footer.metadata, buffer_size=buffer_size, **footer.read_options
            )
            if not is_whole:
                yield from file.iter_batches(batch_rows, [piece.index], names, use_threads=False)
                return
            whole = _decode_whole(file, piece, names, size)
        del file, source, fetched  # Their buffers are several times the size of the rows.
        yield from whole


def _decode_whole(
    file: pq.ParquetFile, piece: Piece, names: Sequence[str], size: int
) -> list[pa.RecordBatch]:
    """pyarrow reads all its columns before it decodes any. A few at a time are then still in the cache."""
    step = max(1, len(names) * _CACHED_BYTES // max(size, 1))
    parts = []
    for first in range(0, len(names), step):
        own = names[first : first + step]
        batches = list(file.iter_batches(max(piece.rows, 1), [piece.index], own, use_threads=False))
        if step >= len(names):
            return batches
        part = batches[0] if len(batches) == 1 else pa.concat_batches(batches)
        # To pyarrow the name "a.b" also means a part of the struct "a", which must not replace the whole.
        parts.append(part if part.num_columns == len(own) else part.select(own))
    columns = [column for part in parts for column in part.columns]
    return [
        pa.RecordBatch.from_arrays(
            columns, schema=pa.schema([field for part in parts for field in part.schema])
        )
    ]


def _missing(columns: pa.Schema, found: pa.RecordBatch) -> list[str]:
    present = set(found.schema.names)
    return [name for name in columns.names if name not in present]


def _side_by_side(left: pa.RecordBatch, right: pa.RecordBatch, columns: pa.Schema) -> pa.RecordBatch:
    found = dict(zip(left.schema.names + right.schema.names, left.columns + right.columns, strict=True))
    return pa.RecordBatch.from_arrays([found[name] for name in columns.names], columns.names)


class _Fetched(RangeReader):
    """A remote file with some ranges fetched together, ahead of pyarrow asking for them one by one."""

    def __init__(self, store: Store, file: DataFile, ranges: Sequence[tuple[int, int]]) -> None:
        super().__init__(store, file)
        self._ahead = dict(zip(ranges, store.read_ranges(file, ranges), strict=True))
        self._ranges = sorted(ranges)

    def parts(self, wanted: Sequence[tuple[int, int]]) -> list[pa.Buffer]:
        """Each begins in one of the ranges."""
        holders = (self._ranges[bisect_left(self._ranges, (start + 1,)) - 1] for start, _ in wanted)
        return [
            self._ahead[own][start - own[0] :][:length]
            for own, (start, length) in zip(holders, wanted, strict=True)
        ]

    def read_at(self, length: int, start: int) -> bytes:
        return bytes(self.parts([(start, length)])[0])

    def fetch(self, wanted: tuple[int, int]) -> pa.Buffer:
        return self._ahead.pop(wanted, None) or super().fetch(wanted)
