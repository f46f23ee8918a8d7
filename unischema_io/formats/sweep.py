"""Reads stored columns in stored order, for tools that have no need of a reader."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io.cores import map_ahead, usable_cores
from unischema_io.formats.bad_rows import marked_rows, split_marks
from unischema_io.formats.catalog import Catalog

_BATCH_BYTES = 4 << 20
_LARGEST_READ_AHEAD = 32 << 20
_MOST_THREADS = 8


class Swept(NamedTuple):
    batch: pa.RecordBatch
    ids: np.ndarray
    bad_ids: np.ndarray  # Of the rows that were left out, since their format could not read them.

    def only(self, kept: np.ndarray) -> "Swept":
        if kept.all():
            return self
        return Swept(self.batch.filter(arrays.wrap(kept)), self.ids[kept], self.bad_ids)


def sweep(
    catalog: Catalog, names: Sequence[str], pieces: np.ndarray | None = None, piece_bytes: float = np.inf
) -> Iterator[Swept]:
    """These fields of some pieces, or of all. A piece is left once `piece_bytes` of it have been read."""
    stored = catalog.schema.as_arrow_schema()
    columns = pa.schema([stored.field(name) for name in names])

    def read(piece: int) -> Iterator[Swept]:
        first, size = int(catalog.first_row_id[piece]), 0
        batch_rows = int(catalog.rows[piece]) * _BATCH_BYTES // max(int(catalog.bytes[piece]), _BATCH_BYTES)
        for batch in catalog.read(piece, columns, max(1, batch_rows), marks_bad=True):
            batch, marks = split_marks(batch)
            ids, good = np.arange(first, first := first + len(batch)), np.ones(len(batch), bool)
            if marks is not None:
                good[marked_rows(marks)] = False
            yield Swept(batch, ids, ids[~good]).only(good)
            if (size := size + batch.nbytes) >= piece_bytes:
                return

    pieces = np.flatnonzero(catalog.rows) if pieces is None else pieces
    if catalog.bytes[pieces].max(initial=0) > _LARGEST_READ_AHEAD:
        return chain.from_iterable(map(read, pieces.tolist()))
    threads = min(usable_cores(), _MOST_THREADS) if catalog.store.is_local else _MOST_THREADS
    return chain.from_iterable(map_ahead(lambda piece: list(read(piece)), pieces.tolist(), threads))
