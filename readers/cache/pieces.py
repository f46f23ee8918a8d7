"""Stored columns, read through the cache.

A column of a piece is a chain of entries, each named by its first row and saved as soon as its batch is
read. So a piece may be larger than memory, and a rank that reads only its start caches only that.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache

import pyarrow as pa

from unischema_io.formats.bad_rows import BAD_ROWS, split_marks
from unischema_io.formats.catalog import Catalog
from unischema_io.readers.cache import entries
from unischema_io.readers.cache.keys import digest
from unischema_io.readers.cache.space import Space
from unischema_io.readers.diagnostics import Diagnostics

_NOTHING = pa.nulls(0)


def column_kind(column: pa.Field) -> str:
    return _kind(column.name, str(column.type))


@lru_cache(4096)
def _kind(name: str, type_name: str) -> str:
    return digest("column", name, type_name)


class CachedPieces:
    """Reads as a catalog does. It saves the columns whose kinds are in `saved`."""

    def __init__(
        self,
        catalog: Catalog,
        space: Space,
        files: Sequence[str],
        saved: Collection[str],
        diagnostics: Diagnostics,
    ) -> None:
        self._catalog, self._space, self._files = catalog, space, files
        self._saved, self._diagnostics = saved, diagnostics

    def read(
        self, number: int, columns: pa.Schema, batch_rows: int, marks_bad: bool = False
    ) -> Iterator[pa.RecordBatch]:
        catalog = self._catalog
        if not columns:
            yield from catalog.read(number, columns, batch_rows, marks_bad)
            return
        file, piece = self._files[catalog.file_of[number]], catalog.index_in_file[number]
        kinds = list(map(column_kind, columns))
        position, rows = 0, int(catalog.rows[number])
        ahead: list[pa.Array] = [_NOTHING] * len(columns)  # Each column's rows from `position` on.
        missing: list[int] = []  # The columns that come from the store, from their first miss on.
        fetched: Iterator[pa.RecordBatch] = iter(())
        marks = None  # Of the fetched rows from `position` on. What has a bad row is never saved.
        while position < rows:
            names = [f"{file}-{kind}-{piece}-{position}" for kind in kinds]
            due = [index for index, cells in enumerate(ahead) if not len(cells) and index not in missing]
            found = {index: entries.load_batch(self._space, names[index]) for index in due}
            hits = {index: batch.column(0) for index, batch in found.items() if batch is not None}
            self._diagnostics.count("cache_hits", len(hits))
            ahead = [hits.get(index, cells) for index, cells in enumerate(ahead)]
            is_new_miss = len(hits) < len(due)
            if is_new_miss:
                missing = sorted({*missing, *due} - hits.keys())
                wanted = pa.schema([columns.field(index) for index in missing])
                fetched = _from_row(catalog.read(number, wanted, batch_rows, marks_bad), position)
            if missing and (is_new_miss or not len(ahead[missing[0]])):
                batch, marks = split_marks(next(fetched))
                self._diagnostics.count("cache_misses", len(missing))
                for place, index in enumerate(missing):
                    ahead[index] = batch.column(place)
                    if kinds[index] in self._saved and marks is None:
                        entries.save_batch(self._space, names[index], batch.select([place]))
            count = min(batch_rows, *map(len, ahead))
            batch = pa.RecordBatch.from_arrays([cells.slice(0, count) for cells in ahead], schema=columns)
            if marks is not None:
                batch, marks = batch.append_column(BAD_ROWS, marks.slice(0, count)), marks.slice(count)
            yield batch
            ahead = [cells.slice(count) if len(cells) > count else _NOTHING for cells in ahead]
            position += count


def _from_row(batches: Iterator[pa.RecordBatch], first: int) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        if first < len(batch):
            yield batch.slice(first) if first else batch
        first = max(0, first - len(batch))
