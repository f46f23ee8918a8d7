"""The selected rows as one table in the cache, in which `shuffle="global"` finds any row at once.

The table is cut into large segments that hold all columns, so that a random pick opens few entries. A group
of neighbouring pieces makes one segment, and a piece that is too large for one makes several.
"""

import os
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from unischema_io.arrays import cell_width
from unischema_io.errors import DatasetError
from unischema_io.formats.catalog import Catalog
from unischema_io.readers.budget import Budget
from unischema_io.readers.cache import entries
from unischema_io.readers.cache.space import Space
from unischema_io.readers.diagnostics import Diagnostics
from unischema_io.readers.feed import Rows, Stream
from unischema_io.readers.pool import Pool

_LARGEST_SEGMENT_BYTES, _ID_BYTES = 2**27, 8


class Table:
    """`starts` has each segment's first position, and then the number of rows."""

    def __init__(
        self,
        source: Rows,
        catalog: Catalog,
        budget: Budget,
        space: Space,
        names: tuple[str, str],
        diagnostics: Diagnostics,
    ) -> None:
        """`names` are the source and kind of the entries."""
        self._source, self._space, self._names, self._diagnostics = source, space, names, diagnostics
        self._budget, self._piece_bytes = budget, catalog.bytes
        segment_bytes = min(_LARGEST_SEGMENT_BYTES, budget.limit // 16)
        share_read = source.row_bytes * catalog.rows.sum() / max(catalog.bytes.sum(), 1)
        row_bytes = (catalog.bytes * share_read // np.maximum(catalog.rows, 1)).astype(np.int64) + _ID_BYTES
        self._pieces = np.flatnonzero(source.counts)
        counts = source.counts[self._pieces]
        sizes = counts * row_bytes[self._pieces]
        self._firsts = np.concatenate([[0], np.cumsum(counts)])
        is_large = sizes > segment_bytes
        begins = np.diff((np.cumsum(sizes) - sizes) // segment_bytes, prepend=-1) > 0
        self._groups = np.append(np.flatnonzero(begins | is_large), len(counts))
        cuts = [
            np.arange(self._firsts[i], self._firsts[i + 1], max(1, segment_bytes * counts[i] // sizes[i]))
            for i in np.flatnonzero(is_large)
        ]
        self.starts = np.unique(np.concatenate([self._firsts[self._groups], *cuts])).astype(np.int64)
        self.bytes = int(sizes.sum())

    def fill(self, pool: Pool) -> None:
        """Add the segments that are absent. Processes take turns, so that each row is fetched once."""
        for group in range(len(self._groups) - 1):
            if not self._has(group):
                with self._space.turn():
                    if not self._has(group):
                        self._fill_group(group, pool)

    def segment(self, number: int, maps: bool = False) -> pa.RecordBatch:
        batch = entries.load_batch(self._space, self._name(number), maps)
        if batch is not None:
            self._diagnostics.count("cache_hits")
            return batch
        group = int(np.searchsorted(self._firsts[self._groups], self.starts[number], "right")) - 1
        with self._space.turn(), Pool(0, False) as in_line:  # A worker must not wait for later tasks.
            batch = entries.load_batch(self._space, self._name(number))
            if batch is None:
                batch = next(rows for each, rows in self._read_group(group, in_line) if each == number)
                self._save(number, batch)
        return batch

    def _name(self, number: int) -> str:
        return f"{'-'.join(self._names)}-{self.starts[number]}-{self.starts[number + 1]}"

    def _segments(self, group: int) -> range:
        return range(*np.searchsorted(self.starts, self._firsts[self._groups[group : group + 2]]))

    def _has(self, group: int) -> bool:
        return all(os.path.exists(self._space.entry(self._name(number))) for number in self._segments(group))

    def _fill_group(self, group: int, pool: Pool) -> None:
        if self.starts[-1] * sum(map(cell_width, self._source.columns.types)) > self._space.limit:
            raise self._too_large()  # Before hours of reading, where that is certain.
        for number, batch in self._read_group(group, pool):
            if not self._save(number, batch):
                self._space.keep(self._names, alone=True)  # The predicate's columns matter less than this.
                if not self._save(number, batch):
                    raise self._too_large()

    def _save(self, number: int, batch: pa.RecordBatch) -> bool:
        self._diagnostics.count("cache_misses")
        return entries.save_batch(self._space, self._name(number), batch, insist=True)

    def _read_group(self, group: int, pool: Pool) -> Iterator[tuple[int, pa.RecordBatch]]:
        pieces = self._pieces[slice(*self._groups[group : group + 2])].tolist()
        segments = self._segments(group)
        if len(segments) == 1:
            yield segments[0], self._read_whole(pieces, pool)
            return
        stream = Stream(self._source.read(pieces[0]), pool)
        bounds = self.starts[segments.start : segments.stop + 1] - self.starts[segments.start]
        for number, (start, stop) in zip(segments, pairwise(bounds.tolist()), strict=True):
            yield number, pa.concat_batches(stream.read(start, stop))

    def _read_whole(self, pieces: list[int], pool: Pool) -> pa.RecordBatch:
        found = {}

        def read(piece: int) -> None:
            found[piece] = Stream(self._source.read(piece), pool).read(0, int(self._source.counts[piece]))

        stream_bytes = self._budget.stream_bytes(len(self._source.columns))
        held = min(stream_bytes, int(self._piece_bytes[pieces].max()))
        pool.read_each(read, pieces, self._budget.limit // 2 // max(held, 1))
        return pa.concat_batches([batch for piece in pieces for batch in found[piece]])

    def _too_large(self) -> DatasetError:
        return DatasetError(
            f'shuffle="global" keeps the selected rows in the cache, but their {self.bytes:,} bytes or so do '
            f"not fit {self._space.path}, whose limit is {self._space.limit:,}. Raise cache_size_limit, pass "
            'cache_type="local-disk" with a cache_location that has room, or use shuffle=True.'
        )
