"""Columns from pandas frames."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from unischema_io.arguments import first_repeat
from unischema_io.codecs.columns import as_column, find_nulls, of_series, select
from unischema_io.errors import SchemaError


def is_frame(data: Any) -> bool:
    return hasattr(data, "iloc") and hasattr(data, "columns")


def frame_columns(frame: Any) -> dict[str, Any]:
    """The frame's columns, after those of its index.

    An unnamed index of integers only counts rows, and is left out.
    """
    index, columns = frame.index, []
    for level, name in enumerate(index.names):
        values = index.get_level_values(level)
        if name is None and (values.dtype.kind in "iu" or not len(values)):
            continue
        if name is not None and name in frame.columns and frame[name].array.equals(values.array):
            continue
        default = "index" if index.nlevels == 1 else f"level_{level}"
        columns.append((default if name is None else str(name), values))
    columns += [(str(name), values) for name, values in frame.items()]
    if (twice := first_repeat(name for name, _ in columns)) is not None:
        raise SchemaError(f"The frame has {twice!r} twice among its columns and index. Rename one of them.")
    return {name: of_series(values) for name, values in columns}


def joint_sample(tables: Sequence[Mapping[str, Any]], rows: int) -> dict[str, Any]:
    """Columns whose inferred types fit all of these frames, from up to so many values of each."""
    names = dict.fromkeys(chain.from_iterable(tables))
    return {
        name: _joined([as_column(table[name]) for table in tables if name in table], rows) for name in names
    }


def _joined(columns: Sequence[Any], rows: int) -> Any:
    present = (
        column if (nulls := find_nulls(column)) is None else select(column, ~nulls) for column in columns
    )
    parts = [part[:rows] for part in present if hasattr(part, "tocsr") or len(part)]
    kinds = {str(getattr(part, "type", getattr(part, "dtype", "object"))) for part in parts}
    if len(kinds) < 2 and "object" not in kinds:
        return (parts or columns)[0]
    return [cell for part in parts for cell in (part.to_pylist() if isinstance(part, pa.Array) else part)]
