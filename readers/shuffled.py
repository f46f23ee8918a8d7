"""One shuffle window in memory: each part is permuted as it arrives, and the parts are merged on demand."""

import threading

import numpy as np
import pyarrow as pa

from unischema_io._native import NarrowRows
from unischema_io.readers.gather import Gatherer, native_layout
from unischema_io.readers.planning import order
from unischema_io.readers.planning.windows import Window

_VIEW_TYPES = pa.FixedSizeBinaryType, pa.LargeListType


class Columns:
    """Narrow columns are moved twice, to stay in the CPU's cache. Wide ones are moved once, when taken."""

    def __init__(self, schema: pa.Schema) -> None:
        self.schema, self.types = schema, schema.types
        widths = enumerate(map(native_layout, self.types))
        narrow = {index: width for index, width in widths if width is not None and width in (1, 2, 4, 8)}
        self.narrow = sorted(narrow.items(), key=lambda column: -column[1])  # Equal widths move together.
        self.wide = [index for index in range(len(schema)) if index not in narrow]
        # Tensors and lists may be views of all the bytes that were read, of which the others are copies.
        self._views = [i for i in self.wide if type(self.types[i]) in _VIEW_TYPES]
        self._copies = [*narrow, *(i for i in self.wide if pa.types.is_large_binary(self.types[i]))]

    def wide_of(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The wide columns, without keeping much else in memory."""
        wide = batch.select(self.wide)
        if not self._views or 4 * _bytes(batch, self._copies) < _bytes(batch, self._views):
            return wide
        own = {index: pa.concat_arrays([batch.column(index)]) for index in self._views}
        columns = list(map(own.get, self.wide, wide.columns))
        return pa.RecordBatch.from_arrays(columns, schema=wide.schema)


def _bytes(batch: pa.RecordBatch, columns: list[int]) -> int:
    return int(batch.select(columns).get_total_buffer_size())


class ShuffledRows:
    """Each part has a stretch of places. Threads may put different parts at once, and then take at once."""

    copies = True

    def __init__(self, columns: Columns, window: Window) -> None:
        self._columns, self._window, self._sizes = columns, window, window.parts.sizes
        self._firsts, total = np.cumsum(self._sizes) - self._sizes, int(self._sizes.sum())
        self._narrow = NarrowRows(columns.narrow, len(self._sizes))
        self._wide: list[pa.RecordBatch] = []
        # For each place, which wide batch and which of its rows.
        self._chunks = np.empty(total if columns.wide else 0, np.int32)
        self._rows = np.empty(len(self._chunks), np.int64)
        self._gatherer: Gatherer | None = None
        self._lock = threading.Lock()

    def put(self, part: int, batches: list[pa.RecordBatch]) -> None:
        places, first = self._window.places(part, int(self._sizes[part])), int(self._firsts[part])
        self._narrow.put(
            part, [batch.__arrow_c_array__()[1] for batch in batches], places, pa.allocate_buffer
        )
        for batch in batches if self._columns.wide else ():
            own, places = places[: len(batch)], places[len(batch) :]
            wide = self._columns.wide_of(batch)
            with self._lock:
                chunk = len(self._wide)
                self._wide.append(wide)
            self._chunks[first:][own], self._rows[first:][own] = chunk, np.arange(len(own))

    def take(self, start: int, stop: int) -> list[pa.RecordBatch]:
        """These rows of the window's order, in buffers that nothing else refers to."""
        parts, rows = order.merge_picks(self._window.key or 0, self._sizes, start, stop)
        columns = self._columns
        found = [None] * len(columns.types)
        narrow = self._narrow.take(parts, rows, pa.allocate_buffer)
        for (index, _), buffers in zip(columns.narrow, narrow, strict=True):
            found[index] = pa.Array.from_buffers(columns.types[index], stop - start, buffers)
        if columns.wide:
            with self._lock:
                gatherer = self._gatherer = self._gatherer or Gatherer(self._wide)
            places = self._firsts.take(parts) + rows
            wide = gatherer.take(self._chunks.take(places), self._rows.take(places))
            for index, column in zip(columns.wide, wide.columns, strict=True):
                found[index] = column
        return [pa.RecordBatch.from_arrays(found, schema=columns.schema)]
