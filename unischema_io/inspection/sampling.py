"""Chooses the rows that statistics are taken from: all of a small dataset, and some from all over a large."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io.formats.catalog import Catalog
from unischema_io.formats.sweep import sweep
from unischema_io.inspection.columns import ColumnStatistics
from unischema_io.readers.planning.order import spread_permutation

MOST_BYTES = 256 << 20
_MOST_LOCAL_PIECES, _MOST_REMOTE_PIECES = 2048, 256
_PLACES = 32  # The sample comes from this many pieces at least.
_GATHERED_BYTES, _GATHERED_BATCHES = 16 << 20, 256
_COLUMNAR = ("parquet", "images", "carbondata")  # The others read whole rows for any column.


class Coverage(NamedTuple):
    rows: int  # Bad ones included.
    bad_rows: int
    first_fault: str | None


def spread_pieces(catalog: Catalog) -> np.ndarray:
    """The pieces that have rows, in an order of which any beginning is spread over the dataset."""
    pieces = np.flatnonzero(catalog.rows)
    return pieces[spread_permutation(0, len(pieces))]


def feed(
    catalog: Catalog,
    columns: Sequence[ColumnStatistics],
    most_rows: int | None,
    most_bytes: int,
    advance: Callable[[int], object],
) -> Coverage:
    """Give the columns about `most_rows` rows, reading about `most_bytes`. With None, give them all."""
    names = [column.field.name for column in columns]
    pieces, share, piece_bytes = spread_pieces(catalog), 1.0, np.inf
    if most_rows is not None and len(pieces):
        pieces = pieces[: _MOST_LOCAL_PIECES if catalog.store.is_local else _MOST_REMOTE_PIECES]
        share = min(1, most_rows / catalog.rows[pieces[:_PLACES]].sum())
        pieces = pieces[: max(_PLACES, np.searchsorted(np.cumsum(catalog.rows[pieces]), most_rows, "right"))]
        if catalog.format not in _COLUMNAR:
            pieces = pieces[: max(1, np.searchsorted(np.cumsum(catalog.bytes[pieces]), MOST_BYTES, "right"))]
        piece_bytes = most_bytes / min(_PLACES, len(pieces))
    random = np.random.default_rng(0)
    rows = bad_rows = size = held = 0
    first_fault, gathered = None, []
    for part in sweep(catalog, names, pieces, piece_bytes):
        if most_rows is not None and size >= 2 * most_bytes:
            break
        advance(len(part.ids) + len(part.bad_ids))
        size, bad_rows = size + part.batch.nbytes, bad_rows + len(part.bad_ids)
        if len(part.bad_ids) and first_fault is None:
            first_fault = catalog.describe_row(~int(part.bad_ids[0]))
        gathered.append((part if share == 1 else part.only(random.random(len(part.ids)) < share)).batch)
        rows += len(gathered[-1]) + len(part.bad_ids)
        if (held := held + gathered[-1].nbytes) >= _GATHERED_BYTES or len(gathered) >= _GATHERED_BATCHES:
            _add(columns, gathered)
            gathered, held = [], 0
    _add(columns, gathered)
    return Coverage(rows, bad_rows, first_fault)


def _add(columns: Sequence[ColumnStatistics], batches: list[pa.RecordBatch]) -> None:
    if batches:
        for column, cells in zip(columns, pa.Table.from_batches(batches).columns, strict=True):
            column.add(arrays.single_array(cells))
