"""What Spark and Dask do alike with partitions of Python objects: sample, encode and write them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from unischema_io.errors import SchemaError
from unischema_io.extras import require
from unischema_io.inference import infer_schema
from unischema_io.named_tuples import as_mapping
from unischema_io.schema import Unischema
from unischema_io.writing.encoding import encode_batches
from unischema_io.writing.frames import frame_columns, is_frame
from unischema_io.writing.values import size_of, snapshot

_SAMPLE_ROWS = 1000
_SAMPLE_BYTES = 4 << 20
_SAMPLED_AT_ONCE = 8


@dataclass(frozen=True)
class Stored:
    """Rows that are in stored form already. A partition holds nothing else, or none of these."""

    batch: pa.RecordBatch


def stored_batches(
    schema: Unischema, items: Iterable[Any], index: int, threads: int
) -> Iterator[pa.RecordBatch]:
    """A partition's rows, checked and encoded."""
    rest = iter(items)
    first = list(islice(rest, 1))
    if first and isinstance(first[0], Stored):
        return (item.batch for item in chain(first, rest))
    return encode_batches(schema, chain(first, rest), index, threads=threads)


@dataclass(frozen=True)
class Head:
    """The beginning of a partition."""

    items: list[Any]
    rows: int
    bytes: int
    is_whole: bool


def head_of(items: Iterable[Any]) -> Head:
    """Runs on an executor, so that no more than a sample leaves it."""
    kept: list[Any] = []
    rows = size = 0
    for item in items:
        if rows >= _SAMPLE_ROWS or size >= _SAMPLE_BYTES:
            return Head(kept, rows, size, is_whole=False)
        if isinstance(item, pa.Table | pa.RecordBatch):  # Its types say all.
            return Head([item.schema], _SAMPLE_ROWS, 0, is_whole=False)
        if not is_frame(item):
            row = as_mapping(item)
            kept.append(item if row is None else snapshot(dict(row)))
            rows, size = rows + 1, size + size_of(kept[-1])
        elif len(item):
            row_bytes = 1 + sum(map(size_of, frame_columns(item.iloc[:1]).values()))
            count = min(len(item), _SAMPLE_ROWS, 1 + _SAMPLE_BYTES // row_bytes)
            kept.append(item.iloc[:count].copy())
            rows, size = rows + count, size + count * row_bytes
            if count < len(item):
                return Head(kept, rows, size, is_whole=False)
    return Head(kept, rows, size, is_whole=True)


def infer_from_heads(
    heads_of: Callable[[range], Iterable[Head]], partitions: int, empty: Any = None
) -> Unischema:
    """A schema from the first partitions that have rows. If none has, the frame `empty` gives it."""
    heads: list[Head] = []
    while len(heads) < partitions:
        heads += heads_of(range(len(heads), min(partitions, len(heads) + (_SAMPLED_AT_ONCE if heads else 1))))
        if (
            sum(head.rows for head in heads) >= _SAMPLE_ROWS
            or sum(head.bytes for head in heads) >= _SAMPLE_BYTES
        ):
            break
    items = [item for head in heads for item in head.items]
    complete = len(heads) == partitions and all(head.is_whole for head in heads)
    if not items and empty is not None:
        return infer_schema(frame_columns(empty))
    if not items:
        raise SchemaError(
            "There are no rows to infer a schema from. Pass a schema to write an empty dataset."
        )
    if isinstance(items[0], pa.Schema):
        return infer_schema(items[0])
    sample = frame_columns(require("pandas", "pandas").concat(items)) if is_frame(items[0]) else items
    return infer_schema(sample, complete=complete)
