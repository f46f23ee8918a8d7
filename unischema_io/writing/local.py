"""The engine that writes in this process."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, pairwise, takewhile
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.cores import Threads, usable_cores
from unischema_io.errors import SchemaError
from unischema_io.inference import infer_schema
from unischema_io.named_tuples import Record, as_mapping
from unischema_io.schema import Unischema
from unischema_io.writing.chunks import Columns, batch_columns, columns_in, transposed
from unischema_io.writing.encoding import encode_batches, is_compressed
from unischema_io.writing.files import PIECE_BYTES, piece_bytes_of
from unischema_io.writing.frames import frame_columns, is_frame, joint_sample
from unischema_io.writing.partition import write_encoded
from unischema_io.writing.progress import advancing, progress_bar
from unischema_io.writing.shuffle import shuffled
from unischema_io.writing.task import PartitionResult, WriteTask
from unischema_io.writing.values import size_of, snapshot

_RANGE_BYTES = 128 << 20
_FEWEST_PIECES = 4  # Of a file that is made only to share the work.
_MOST_FILES_AT_ONCE = 8
_SAMPLE_ROWS = 1000
_SAMPLE_BYTES = 32 << 20


class LocalEngine:
    def __init__(self, data: Any) -> None:
        self._whole: Any = None  # All the data as columns, where it is in memory.
        self._declared: Unischema | pa.Schema | None = None
        self._items: Iterable[Any]
        # A Dataset may have its rows as they are to be stored, and then no JPEG is encoded again.
        self._stored = getattr(type(data), "stored_batches", None) and data.stored_batches
        if hasattr(data, "to_frame") and not is_frame(data):
            data = data.to_frame()
        elif isinstance(data, np.ndarray) and data.dtype.names:
            data = {name: data[name] for name in data.dtype.names}
        elif isinstance(data, Record) and data._padding:
            data = batch_columns(data)
        elif isinstance(data, list):
            data = transposed(data) or data

        if is_frame(data) or isinstance(data, Mapping | Record):
            self._whole = Columns(frame_columns(data) if is_frame(data) else as_mapping(data) or {})
            self._items = [self._whole]
        elif isinstance(data, pa.Table | pa.RecordBatch):
            self._whole, self._items = data, [data]
        elif isinstance(getattr(data, "schema", None), Unischema):
            is_batched = getattr(data, "batched_output", False)
            self._items = map(batch_columns, data) if is_batched else _without_padding(data)
            self._declared = data.schema
        elif hasattr(data, "__arrow_c_stream__"):
            stream = pa.RecordBatchReader.from_stream(data)
            self._items, self._declared = stream, stream.schema
        elif isinstance(data, Iterable) and not isinstance(data, str | bytes):
            self._items = data
        else:
            raise TypeError(
                f"Cannot write a {type(data).__name__}. The first argument is the data: an iterable of "
                "dicts, a dict of arrays, a pandas frame, an Arrow table or stream, or a Spark or Dask "
                "collection."
            )

    def infer_schema(self) -> Unischema:
        if self._declared is not None:
            return self._declared if isinstance(self._declared, Unischema) else infer_schema(self._declared)
        if self._whole is not None:
            return infer_schema(self._whole, complete=True)
        sample, complete = self._sample()
        if not sample:
            raise SchemaError(
                "There are no rows to infer a schema from. Pass a schema to write an empty dataset."
            )
        if columns_in(sample[0]) is None:
            return infer_schema(sample, complete=complete)
        tables = [columns for columns in map(columns_in, sample) if columns is not None]
        if len(sample) == 1:
            return infer_schema(tables[0], complete=complete)
        return infer_schema(joint_sample(tables, _SAMPLE_ROWS))

    def _sample(self) -> tuple[Sequence[Any], bool]:
        """The first items, which will still be written, and whether there are no more."""
        if isinstance(self._items, Sequence):
            return self._items, True
        sample: list[Any] = []
        size = 0
        rest = iter(self._items)
        for item in rest:
            columns = columns_in(item)
            named = as_mapping(item) if columns is None else columns
            size += size_of(item if named is None else dict(named))
            if len(sample) + 1 >= _SAMPLE_ROWS or size >= _SAMPLE_BYTES:
                self._items = chain(sample, [item], rest)
                return [*sample, item], False
            copy = item if named is None else snapshot(dict(named))
            sample.append(copy if columns is None else Columns(copy))
        self._items = sample
        return sample, True

    def run(
        self, task: WriteTask, *, shuffle: bool, seed: int | None, progress: bool | None
    ) -> list[PartitionResult]:
        with progress_bar(progress, self._row_count()) as advance:
            ranges = [] if shuffle or task.partition_by else self._ranges(task)
            if len(ranges) > 1:
                return self._write_together(task, ranges, advance)
            stored = self._stored and self._stored(task.schema)
            batches = advancing(stored or encode_batches(task.schema, self._items), advance)
            return [
                write_encoded(task, shuffled(batches, np.random.default_rng(seed)) if shuffle else batches, 0)
            ]

    def _ranges(self, task: WriteTask) -> list[slice]:
        """Where to cut arrays in memory into files.

        The machine has no say, since row groups decide a read's order.
        """
        columns = list((columns_in(self._whole) or {}).values())
        if is_compressed(task.schema) or not all(
            isinstance(cells, np.ndarray | pa.Array | pa.ChunkedArray) and getattr(cells, "ndim", 1)
            for cells in columns
        ):
            return []
        if len(lengths := set(map(len, columns))) != 1:
            return []
        size = sum(cells.nbytes for cells in columns)
        shares = min(_MOST_FILES_AT_ONCE, size // (_FEWEST_PIECES * max(PIECE_BYTES, piece_bytes_of(task))))
        count = max(-(-size // _RANGE_BYTES), shares)
        cuts = np.unique(np.linspace(0, lengths.pop(), count + 1).astype(np.int64)).tolist()
        return [slice(start, stop) for start, stop in pairwise(cuts)]

    def _write_together(
        self, task: WriteTask, ranges: Sequence[slice], advance: Callable[[int], object]
    ) -> list[PartitionResult]:
        columns = columns_in(self._whole) or {}
        has_failed = False

        def write(index: int, rows: slice) -> PartitionResult:
            part = Columns({name: cells[rows] for name, cells in columns.items()})
            batches = advancing(encode_batches(task.schema, [part], first_row=rows.start), advance)
            result = write_encoded(task, takewhile(lambda _: not has_failed, batches), index)
            entries = [replace(entry, continues=entry.continues or index > 0) for entry in result.entries]
            return replace(result, entries=entries)

        with Threads(min(usable_cores(), _MOST_FILES_AT_ONCE), "unischema-io-write") as pool:
            try:
                return list(pool.map(write, range(len(ranges)), ranges))
            except BaseException:
                has_failed = True
                raise

    def _row_count(self) -> int | None:
        if isinstance(self._whole, Columns):
            first = next(iter(self._whole.values()), None)
            return (
                len(first)
                if isinstance(first, list | pa.Array)
                else next(iter(getattr(first, "shape", ())), None)
            )
        if self._whole is not None:
            return len(self._whole)
        rows = self._items
        return len(rows) if isinstance(rows, Sequence) and rows and type(rows[0]) is dict else None


def _without_padding(rows: Iterable[Any]) -> Iterator[Any]:
    return (row for row in rows if not getattr(row, "_padding", 0))
