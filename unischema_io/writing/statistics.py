"""A piece's row in the piece table."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.arrays import view
from unischema_io.codecs.columns import filled, find_nulls
from unischema_io.schema import Unischema

_LONGEST_BOUND = 64  # Characters.
_NUMBERS = {pa.from_numpy_dtype(dtype).id: dtype for dtype in map(np.dtype, "bhiqBHIQfd")}
_ORDERED = (
    pa.types.is_boolean,
    pa.types.is_date,
    pa.types.is_decimal,
    pa.types.is_time,
    pa.types.is_timestamp,
)


class Statistician:
    """Describes pieces that hold the fields of `schema`."""

    def __init__(self, schema: Unischema) -> None:
        self._scalars = [
            column for column in schema.as_arrow_schema() if not schema.fields[column.name].shape
        ]

    def describe(self, piece: pa.RecordBatch, size: int) -> dict[str, Any]:
        row: dict[str, Any] = {"rows": piece.num_rows, "bytes": size}
        for column in self._scalars:
            cells = piece[column.name]
            low, high, nans = _bounds(cells)
            row[f"nulls:{column.name}"] = cells.null_count
            row[f"min:{column.name}"], row[f"max:{column.name}"], row[f"nans:{column.name}"] = low, high, nans
        return row

    def table(self, rows: Sequence[dict[str, Any]]) -> pa.Table:
        kinds = {"rows": pa.int64(), "bytes": pa.int64(), "locator": pa.binary()}
        for column in self._scalars:
            kinds |= {f"{key}:{column.name}": column.type for key in ("min", "max")}
            kinds |= {f"{key}:{column.name}": pa.int64() for key in ("nulls", "nans")}
        columns = {name: [row[name] for row in rows] for name in kinds}
        known = {
            name: values for name, values in columns.items() if any(value is not None for value in values)
        }
        return pa.table({name: pa.array(values, kinds[name]) for name, values in known.items()})


def _bounds(cells: pa.Array) -> tuple[Any, Any, int | None]:
    """The least and the greatest value, leaving out nulls and NaN, and the number of NaN."""
    kind = cells.type
    dtype = _NUMBERS.get(kind.id)
    is_float = dtype is not None and dtype.kind == "f"
    if dtype is not None and cells.null_count < len(cells):
        values = view(cells, dtype)  # NumPy's loops are several times faster.
        if (nulls := find_nulls(cells)) is not None:
            values = filled(values, nulls, values[nulls.argmin()])
        low = values.min().item()
        if not math.isnan(low):
            return low, values.max().item(), 0 if is_float else None
    import pyarrow.compute as pc

    is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind)
    nans = None
    if is_float:
        is_nan = pc.is_nan(cells)
        nans = pc.sum(is_nan, min_count=0).as_py()
        cells = cells.filter(pc.invert(is_nan)) if nans else cells
    elif not (is_text or pa.types.is_integer(kind) or any(test(kind) for test in _ORDERED)):
        return None, None, None
    if cells.null_count == len(cells):
        return None, None, nans
    low, high = pc.min_max(cells).values()
    if is_text:
        return low.as_py()[:_LONGEST_BOUND], _short_upper_bound(high.as_py()), None
    return low, high, nans


def _short_upper_bound(text: str) -> str | None:
    """Text that is not less than `text`. Code points and UTF-8 bytes sort alike."""
    if len(text) <= _LONGEST_BOUND:
        return text
    start = text[:_LONGEST_BOUND].rstrip("\U0010ffff")
    if not start:
        return None
    return start[:-1] + ("\ue000" if start[-1] == "\ud7ff" else chr(ord(start[-1]) + 1))
