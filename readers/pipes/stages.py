"""Selection and shuffle for rows that pass only once. The last column of a batch is the row's id."""

from collections.abc import Iterable, Iterator
from itertools import count

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io.errors import CellError, DatasetError
from unischema_io.formats.bad_rows import marked_rows, split_marks
from unischema_io.predicates import BoundPredicate
from unischema_io.readers.options import ReaderOptions
from unischema_io.readers.planning import order
from unischema_io.readers.selection import ROW_ID
from unischema_io.readers.skipping import Skipper

Batches = Iterator[pa.RecordBatch]


def numbered(batches: Batches, columns: pa.Schema, skipper: Skipper, url: str) -> Batches:
    """The good rows, as `columns` and with their ids. A bad one is raised after those before it."""
    first = 0
    for batch in batches:
        batch, marks = split_marks(batch)
        cells = [cells.cast(kind) for cells, kind in zip(batch.columns, columns.types, strict=True)]
        ids = arrays.wrap(np.arange(first, first := first + len(batch)))
        batch = pa.RecordBatch.from_arrays([*cells, ids], schema=columns.append(ROW_ID))
        if marks is not None:
            bad = marked_rows(marks).tolist()
            if not skipper.skips:
                yield batch.slice(0, bad[0])
            for row in bad:
                skipper.skip_or_raise(f"{url}, {marks[row].as_py()}")
            batch = batch.filter(marks.is_null())
        yield batch


def selected(batches: Batches, predicate: BoundPredicate | None, options: ReaderOptions, url: str) -> Batches:
    """The predicate, then `skip_rows`, `sample_ratio` and `max_rows`."""
    to_skip, left = options.skip_rows, options.max_rows
    sample_key = order.derive_key("sample", options.seed or 0)
    while left != 0 and (batch := next(batches, None)) is not None:
        if predicate is not None:
            try:
                batch = batch.filter(arrays.wrap(predicate.mask(batch)))
            except CellError as error:
                row = _ids(batch)[error.index]
                raise DatasetError(f"The predicate failed on {url}, row {row}: {error.reason}") from error
        batch, to_skip = batch.slice(min(to_skip, len(batch))), max(0, to_skip - len(batch))
        if options.sample_ratio is not None:
            draws = (order.hash_each(sample_key, _ids(batch)) >> np.uint64(11)) / 2**53
            batch = batch.filter(arrays.wrap(draws < options.sample_ratio))
        if left is not None:
            batch, left = batch.slice(0, min(left, len(batch))), max(0, left - len(batch))
        if len(batch):
            yield batch


def shuffled(batches: Iterable[pa.RecordBatch], key: int, most_rows: int | None, most_bytes: int) -> Batches:
    """Whenever the buffer is full, a random half of it leaves in random order."""
    held: list[pa.RecordBatch] = []
    turns, rows, size = count(), 0, 0

    def permuted() -> tuple[pa.RecordBatch, pa.Array]:
        whole = pa.concat_batches(held)
        held.clear()
        return whole, arrays.wrap(order.permutation(order.derive_key(key, next(turns)), len(whole)))

    for batch in batches:
        while len(batch):
            room = len(batch) if most_rows is None else min(len(batch), most_rows - rows)
            held.append(batch.slice(0, room))
            batch, rows, size = batch.slice(room), rows + room, size + held[-1].nbytes
            if size >= most_bytes or rows == most_rows:
                whole, places = permuted()
                held.append(whole.take(places[: rows // 2]))
                leaving = whole.take(places[rows // 2 :])
                del whole
                rows, size = len(held[0]), held[0].nbytes
                yield leaving
    if rows:
        whole, places = permuted()
        yield whole.take(places)


def _ids(batch: pa.RecordBatch) -> np.ndarray:
    return arrays.view(batch.column(batch.num_columns - 1), np.int64)
