"""Turns rows, frames and batches into chunks of columns that are small, and safe to keep."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.codecs.columns import of_series
from unischema_io.errors import EncodeError
from unischema_io.named_tuples import Record, as_mapping
from unischema_io.schema import Unischema
from unischema_io.writing.frames import frame_columns, is_frame
from unischema_io.writing.values import SMALL, size_of, snapshot

CHUNK_BYTES = 4 << 20
_CHUNK_ROWS = 2048  # For rows as Python objects.
_SAMPLED_CELLS = 64


class Columns(dict[str, Any]):
    """Says that a dict holds a column for each field, where it might be taken for one row."""


@dataclass(frozen=True)
class Chunk:
    columns: Sequence[Any]  # In the schema's order.
    first_row: int


def refusal(row: int, reason: str, partition: int | None) -> EncodeError:
    place = f"row {row}" if partition is None else f"row {row} of partition {partition}"
    return EncodeError(f"Cannot write {place}: {reason}")


def columns_in(item: Any) -> Mapping[str, Any] | None:
    """The columns of an item whose type says that it holds many rows."""
    if isinstance(item, pa.Table | pa.RecordBatch):
        columns = dict(zip(item.schema.names, item.columns, strict=True))
        if len(columns) < item.num_columns:
            raise EncodeError(f"Two columns have the same name: {item.schema.names}. Rename one of them.")
        return columns
    if isinstance(item, Columns):
        return item
    return frame_columns(item) if is_frame(item) else None


def transposed(rows: list[Any]) -> Columns | None:
    """The columns of dicts that have the same keys, and that are surely a row each."""
    if set(map(type, rows)) != {dict} or len(set(map(len, rows))) > 1:
        return None
    try:
        columns = Columns({name: list(map(itemgetter(name), rows)) for name in rows[0]})
    except KeyError:
        return None
    return columns if any(set(map(type, cells)) <= SMALL | {str} for cells in columns.values()) else None


def batch_columns(batch: Record) -> Columns:
    """A reader's batch without the rows that only pad it."""
    return Columns(
        {name: cells[: _length(cells) - batch._padding] for name, cells in batch._asdict().items()}
    )


def chunks_of(
    schema: Unischema, data: Iterable[Any], partition: int | None = None, first_row: int = 0
) -> Iterator[Chunk]:
    """A producer may reuse its buffers for the next item, so what it yields is copied."""
    chunker = _Chunker(schema, partition, first_row)
    is_lazy = not isinstance(data, list | tuple)
    names = list(schema.fields)
    pick = itemgetter(*names) if len(names) > 1 else lambda row: (row[names[0]],)
    scalar = chunker.first_scalar
    rows: list[Sequence[Any]] = []
    size = 0
    for item in data:
        try:
            values = pick(item) if type(item) is dict and len(item) == len(names) else None
        except KeyError:
            values = None
        if values is None or (scalar is not None and type(values[scalar]) is np.ndarray):
            if (columns := chunker.columns_of(item)) is not None:
                yield from chunker.of_rows(rows)
                rows, size = [], 0
                yield from chunker.of_columns(columns, copied=is_lazy)
                continue
            values = chunker.values_of(item, len(rows))
        if not SMALL.issuperset(map(type, values)):
            if is_lazy:
                values = [value if type(value) in SMALL else snapshot(value) for value in values]
            size += sum(map(size_of, values))
        rows.append(values)
        if size >= CHUNK_BYTES or len(rows) >= _CHUNK_ROWS:
            yield from chunker.of_rows(rows)
            rows, size = [], 0
    yield from chunker.of_rows(rows)


class _Chunker:
    def __init__(self, schema: Unischema, partition: int | None, first_row: int) -> None:
        self._fields = schema.fields
        self._partition = partition
        self._next_row = first_row
        scalars = (
            i for i, f in enumerate(schema.fields.values()) if not f.shape and f.numpy_dtype is not np.object_
        )
        self.first_scalar = next(scalars, None)

    def columns_of(self, item: Any) -> Mapping[str, Any] | None:
        """None if the item is one row. Arrays of one length, where a field takes a scalar, are columns."""
        if (columns := columns_in(item)) is not None:
            return columns
        named = as_mapping(item)
        if named is None or self.first_scalar is None or (len(named) < 2 and not isinstance(item, Record)):
            return None
        if not all(getattr(cells, "shape", ()) for cells in named.values()):
            return None
        if list(self._fields)[self.first_scalar] not in named or len(set(map(_length, named.values()))) > 1:
            return None
        return batch_columns(item) if isinstance(item, Record) else named

    def values_of(self, item: Any, offset: int) -> list[Any]:
        row = as_mapping(item)
        if row is None:
            raise self._refuse(f"a row is a dict or a named tuple, not a {type(item).__name__}", offset)
        self._check_names(row, offset)
        return [row.get(name) for name in self._fields]

    def of_rows(self, rows: Sequence[Sequence[Any]]) -> Iterator[Chunk]:
        if rows:
            yield Chunk(list(map(list, zip(*rows, strict=True))), self._next_row)
            self._next_row += len(rows)

    def of_columns(self, named: Mapping[str, Any], copied: bool) -> Iterator[Chunk]:
        self._check_names(named, 0)
        columns = {name: self._sliceable(name, cells) for name, cells in named.items()}
        lengths = {name: _length(cells) for name, cells in columns.items()}
        count = max(lengths.values(), default=0)
        if min(lengths.values(), default=0) != count:
            raise self._refuse(f"the columns differ in length: {lengths}", min(lengths.values()))
        step = max(1, -(-CHUNK_BYTES * count // max(1, sum(map(_column_size, columns.values())))))
        step *= min(1 + len(columns) // 8, 8)  # Every call to a codec has a price.
        for start in range(0, count, step):
            stop = min(start + step, count)
            parts = [
                columns[name][start:stop] if name in columns else [None] * (stop - start)
                for name in self._fields
            ]
            yield Chunk(list(map(snapshot, parts)) if copied else parts, self._next_row + start)
        self._next_row += count

    def _sliceable(self, name: str, cells: Any) -> Any:
        if (
            isinstance(cells, str | bytes | Mapping | set | frozenset)
            or not hasattr(cells, "__len__")
            or getattr(cells, "ndim", 1) == 0
        ):
            raise self._refuse(f"column {name!r} is a {type(cells).__name__}, not a list or an array", 0)
        cells = of_series(cells)
        if hasattr(cells, "tocsr"):
            return cells.tocsr()
        return cells if hasattr(cells, "__array__") or isinstance(cells, list) else list(cells)

    def _check_names(self, given: Mapping[str, Any], offset: int) -> None:
        if given.keys() == self._fields.keys():
            return
        problems = [
            f"field {name!r} is missing, and is not nullable"
            for name, field in self._fields.items()
            if name not in given and not field.nullable
        ]
        if unknown := [name for name in given if name not in self._fields]:
            problems.append(
                f"the schema has no field {', '.join(map(repr, unknown))}. Add it there, or leave it out"
            )
        if problems:
            raise self._refuse("; ".join(problems), offset)

    def _refuse(self, reason: str, offset: int) -> EncodeError:
        return refusal(self._next_row + offset, reason, self._partition)


def _length(cells: Any) -> int:
    return cells.shape[0] if hasattr(cells, "shape") else len(cells)


def _column_size(cells: Any) -> int:
    if isinstance(cells, list) or (isinstance(cells, np.ndarray) and cells.dtype.hasobject):
        sample = cells[:: max(1, len(cells) // _SAMPLED_CELLS)]
        return sum(map(size_of, sample)) * len(cells) // max(1, len(sample))
    return size_of(cells)
