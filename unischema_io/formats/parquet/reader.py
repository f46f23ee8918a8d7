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

from unischema_io import arrays
from unischema_io.formats.base import FileListing, FormatReader, Piece
from unischema_io.formats.options import FormatOptions
from unischema_io.formats.parquet import direct
from unischema_io.formats.parquet.footer import Footer
from unischema_io.formats.parquet.headers import check_headers
from unischema_io.formats.parquet.streaming import ReadAhead
from unischema_io.storage.base import RangeReader
from unischema_io.storage.files import DataFile
from unischema_io.storage.store import Store

_FOOTER_BYTES = 2**23  # As stored; parsed footers take several times as much.

_Described = tuple[list[str], list[pa.DataType], np.ndarray]  # Names, types, and positions in the file.


@dataclass(frozen=True)
class _Options(FormatOptions):
    drop_int96_nanoseconds: bool = False


class ParquetReader(FormatReader):
    extensions = (".parquet", ".parq", ".pq")
    piece_name = "row group"

    def __init__(self, store: Store, options: Mapping[str, Any]) -> None:
        super().__init__(store, options)
        drops_nanoseconds = _Options.checked(options).drop_int96_nanoseconds
        self._footers: cachetools.LRUCache[DataFile, Footer] = cachetools.LRUCache(
            _FOOTER_BYTES, getsizeof=lambda footer: min(footer.size, _FOOTER_BYTES // 4)
        )
        self._footer = cachetools.cached(
            self._footers, key=lambda file, crc=None: file, condition=threading.Condition()
        )(lambda file, crc=None: Footer(store, file, crc, drops_nanoseconds))
        self._last_described: tuple[Sequence[str], pa.Schema, _Described] | None = None

    def list_pieces(self, file: DataFile) -> FileListing:
        # On a local disk, keeping thousands of footers costs more than reading one again.
        return (self._footer.__wrapped__ if self.store.is_local else self._footer)(file).listing()

    def statistics(self, file: DataFile, column: str) -> Mapping[str, pa.Array]:
        return self._footer(file).statistics(column)

    def read(self, piece: Piece, columns: pa.Schema, batch_rows: int) -> Iterator[pa.RecordBatch]:
        names = columns.names
        found = self._read_directly(piece, columns, None)
        if len(found) == len(names):
            yield pa.RecordBatch.from_arrays(list(found.values()), schema=columns)
            return
        first = 0
        for batch in self._decode(piece, [name for name in names if name not in found], batch_rows):
            cells = [found[name].slice(first, len(batch)) if name in found else batch[name] for name in names]
            yield pa.RecordBatch.from_arrays(cells, names)
            first += len(batch)

    def pick(self, piece: Piece, columns: pa.Schema, rows: np.ndarray) -> pa.RecordBatch | None:
        names = columns.names
        found = self._read_directly(piece, columns, rows)
        if not found:
            return None
        if rest := [name for name in names if name not in found]:
            decoded = pa.concat_batches(list(self._decode(piece, rest, piece.rows)))
            if len(decoded) != piece.rows:
                return None
            found |= zip(decoded.schema.names, decoded.take(arrays.wrap(rows)).columns, strict=True)
            return pa.RecordBatch.from_arrays([found[name] for name in names], names)
        return pa.RecordBatch.from_arrays(list(found.values()), schema=columns)

    def _read_directly(
        self, piece: Piece, columns: pa.Schema, rows: np.ndarray | None
    ) -> dict[str, pa.Array]:
        entries = direct.Locator.of(piece).entries
        if not len(entries):
            return {}
        names, types, positions = self._described(piece.file.columns, columns)
        entries = entries[positions]
        if not entries["width"].all():
            usable = entries["width"].nonzero()[0]
            saves_bytes = rows is not None and (entries["width"] >= direct.HAS_CELLS).any()
            # On a remote store a mixed read would wait for two requests in turn.
            if not len(usable) or not (self.store.is_local or saves_bytes):
                return {}
            names, types, entries = [names[i] for i in usable], [types[i] for i in usable], entries[usable]
        return dict(
            zip(names, direct.read_columns(self.store, piece, types, entries, rows) or (), strict=False)
        )

    def _described(self, stored: Sequence[str], columns: pa.Schema) -> _Described:
        """Piece after piece is asked for the same columns, and pyarrow is slow to list them."""
        last = self._last_described
        if last is None or last[0] is not stored or last[1] is not columns:
            positions, names = {name: position for position, name in enumerate(stored)}, columns.names
            described = names, columns.types, np.array([positions[name] for name in names])
            last = self._last_described = stored, columns, described
        return last[2]

    def _decode(self, piece: Piece, names: Sequence[str], batch_rows: int) -> Iterator[pa.RecordBatch]:
        locator = direct.Locator.of(piece)
        footer = self._footer(piece.file, locator.footer_crc)
        is_whole = batch_rows >= piece.rows
        ranges = footer.ranges(piece.index, names)
        fetched = _Fetched(self.store, piece.file, ranges) if is_whole and not self.store.is_local else None
        if len(locator.headers):
            read = fetched.parts if fetched else partial(self.store.read_ranges, piece.file)
            check_headers(locator.headers, ranges, read)
        if self.store.is_local:
            self.store.count(sum(length for _, length in ranges))
            source = self.store.open_input(piece.file)
        else:
            source = pa.PythonFile(fetched or ReadAhead(self.store, piece.file, ranges), "r")
        with source:
            file = pq.ParquetFile(
                source, metadata=footer.metadata, buffer_size=0 if is_whole else 2**16, **footer.read_options
            )
            batches = file.iter_batches(batch_rows, [piece.index], names, use_threads=False)
            if not is_whole:
                yield from batches
                return
            whole = list(batches)
        del file, batches, source, fetched  # Their buffers are several times the size of the rows.
        yield from whole


class _Fetched(RangeReader):
    """A remote file with some ranges fetched together, ahead of pyarrow asking for them one by one."""

    def __init__(self, store: Store, file: DataFile, ranges: Sequence[tuple[int, int]]) -> None:
        super().__init__(store, file)
        self._ahead = dict(zip(ranges, store.read_ranges(file, ranges), strict=True))

    def parts(self, wanted: Sequence[tuple[int, int]]) -> list[pa.Buffer]:
        """Each begins in one of the ranges."""
        ranges = sorted(self._ahead)
        holders = (ranges[bisect_left(ranges, (start + 1,)) - 1] for start, _ in wanted)
        return [
            self._ahead[own][start - own[0] :][:length]
            for own, (start, length) in zip(holders, wanted, strict=True)
        ]

    def fetch(self, wanted: tuple[int, int]) -> pa.Buffer:
        return self._ahead.pop(wanted, None) or super().fetch(wanted)
