"""Stored rows in the forms that a shuffle needs.

When shuffle output is lost, Spark and Dask compute that part again, and its rows may then come in another
order. Each row must still go where it went before, or some would be written twice and others never. So a
partition is first put in an order that depends on its values alone.

The values may differ too, as where a column is random. So what a partition sends carries checksums, and its
last part takes away their sum. What arrives then adds up to zero only if it is all of one computation. The
first part goes to the same place each time, so neither two computations nor none can pass for one.
"""

import pickle
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unischema_io.codecs.types import is_list
from unischema_io.errors import DatasetError
from unischema_io.formats.unify import widened
from unischema_io.writing.task import PartitionResult


def if_balanced(written: Sequence[tuple[PartitionResult, int]]) -> list[PartitionResult]:
    """The results, each of which comes with the sum of the checksums that its partition received."""
    if sum(received for _, received in written) % 2**64:
        raise DatasetError(
            "Part of the shuffle was lost, and the input gave other rows when it was computed again. No row "
            "was added. Write again, or first store the input without shuffle=True and shuffle that."
        )
    return [result for result, _ in written]


def packed_rows(batch: pa.RecordBatch | pa.Table) -> Iterator[bytes]:
    """Each row as bytes, which are the same for the same values."""
    columns = [column.cast(_python_type(column.type)).to_pylist() for column in batch.columns]
    return map(pickle.dumps, zip(*columns, strict=True))


def unpacked_rows(rows: Iterable[bytes], schema: pa.Schema) -> pa.RecordBatch:
    """The inverse of `packed_rows`, for one row or more."""
    columns = zip(schema.types, zip(*map(pickle.loads, rows), strict=True), strict=True)
    return pa.record_batch(
        [pa.array(cells, _python_type(kind)).cast(kind) for kind, cells in columns], schema
    )


def _python_type(kind: pa.DataType) -> pa.DataType:
    """A type whose values Python holds exactly. A `datetime` lacks Arrow's range and precision."""
    if isinstance(kind, pa.BaseExtensionType):
        return _python_type(kind.storage_type)
    if pa.types.is_struct(kind):
        return pa.struct([(part.name, _python_type(part.type)) for part in kind])
    if pa.types.is_map(kind):
        return pa.map_(_python_type(kind.key_type), _python_type(kind.item_type))
    if is_list(kind):
        return pa.list_(_python_type(kind.value_type))
    if pa.types.is_temporal(kind):
        return pa.int32() if kind.bit_width == 32 else pa.int64()
    return kind


def dealt(
    batches: Sequence[pa.RecordBatch], hands: int, random: np.random.Generator
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Deal the rows at random. The same rows in any order, with the same generator, give the same hands."""
    if not sum(map(len, batches)):
        return
    wide = pa.schema([column.with_type(widened(column.type)) for column in batches[0].schema])
    rows = pa.concat_batches([batch.cast(wide) for batch in batches])
    turns = random.permutation(hands)  # Where rows are fewer than hands, any hand is as likely to get one.
    order = _order_by_value(pa.table(rows))[random.permutation(len(rows))]
    for hand, picks in zip(turns, np.array_split(order, hands), strict=True):
        if len(picks):
            yield int(hand), rows.take(picks)


def _order_by_value(table: pa.Table) -> np.ndarray:
    keys = [column for column in table.columns if _is_sortable(column.type)]
    # Nested values are slow to compare, and matter only among rows that are otherwise equal.
    if len(keys) < table.num_columns and not (keys and _are_distinct(_numbered(keys))):
        keys = [pa.array(packed_rows(table), pa.large_binary())]
    sortable = _numbered(keys)
    return pc.sort_indices(sortable, [(name, "ascending") for name in sortable.column_names]).to_numpy()


def _is_sortable(kind: pa.DataType) -> bool:
    return not (pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType) or kind == pa.float16())


def _numbered(columns: Sequence[pa.Array]) -> pa.Table:
    """Arrow reads a key's name as a path."""
    return pa.table({f"c{position}": column for position, column in enumerate(columns)})


def _are_distinct(table: pa.Table) -> bool:
    return len(table.group_by(table.column_names, use_threads=False).aggregate([])) == len(table)
