"""Picks rows out of many record batches into a new one."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io._native import gather

# Native layouts: binary or text with 64-bit offsets, and booleans. Any other is a width in bytes.
_VARIABLE, _BITS = 0, -1


class Gatherer:
    """Holds batches of one schema. Flat columns and lists of numbers are gathered natively."""

    def __init__(self, batches: Sequence[pa.RecordBatch]) -> None:
        self._schema = batches[0].schema
        self._types = self._schema.types
        layouts = [_layout_in(batches, index, kind) for index, kind in enumerate(self._types)]
        self._flat = [(index, layout) for index, layout in enumerate(layouts) if layout is not None]
        self._exported = [batch.__arrow_c_array__()[1] for batch in batches] if self._flat else []
        self._nested_places = [index for index, layout in enumerate(layouts) if layout is None]
        self._nested = [batch.select(self._nested_places) for batch in batches] if self._nested_places else []

    def take(self, chunks: np.ndarray, rows: np.ndarray) -> pa.RecordBatch:
        """Row `rows[i]` of batch `chunks[i]`, for each i, in buffers that nothing else refers to."""
        columns = [None] * len(self._types)
        gathered = gather(self._exported, self._flat, chunks, rows, pa.allocate_buffer) if self._flat else []
        for (place, _), buffers in zip(self._flat, gathered, strict=True):
            columns[place] = _as_array(self._types[place], len(rows), buffers)
        if self._nested:
            for place, column in zip(
                self._nested_places, self._take_nested(chunks, rows).columns, strict=True
            ):
                columns[place] = column
        return pa.RecordBatch.from_arrays(columns, schema=self._schema)

    def _take_nested(self, chunks: np.ndarray, rows: np.ndarray) -> pa.RecordBatch:
        # A take over chunks would first join them whole, so take from each, join, and restore the order.
        if len(self._nested) == 1:
            return self._nested[0].take(arrays.wrap(rows))
        by_chunk = np.argsort(chunks.astype(np.min_scalar_type(len(self._nested))), kind="stable")
        picks = np.split(rows[by_chunk], np.cumsum(np.bincount(chunks))[:-1])
        pairs = zip(self._nested, picks, strict=False)
        joined = pa.concat_batches([batch.take(arrays.wrap(own)) for batch, own in pairs if len(own)])
        places = np.empty_like(by_chunk)
        places[by_chunk] = np.arange(len(rows))
        return joined.take(arrays.wrap(places))


def native_layout(kind: pa.DataType) -> int | None:
    """How native code gathers the type, if it does."""
    if kind.id in (pa.large_binary().id, pa.large_string().id):
        return _VARIABLE
    return None if pa.types.is_boolean(kind) else arrays.cell_width(kind) or None


def _layout_in(batches: Sequence[pa.RecordBatch], index: int, kind: pa.DataType) -> int | None:
    if not isinstance(kind, pa.LargeListType | pa.FixedSizeListType):
        return _BITS if pa.types.is_boolean(kind) else native_layout(kind)
    width = native_layout(kind.value_type)
    items = (batch.column(index).values for batch in batches)
    if not width or any(each.null_count or each.offset for each in items):
        return None
    return width * getattr(kind, "list_size", 1) or None


def _as_array(kind: pa.DataType, count: int, buffers: list[pa.Buffer]) -> pa.Array:
    if not kind.num_fields:
        return pa.Array.from_buffers(kind, count, buffers)
    *own, data = buffers
    items = pa.Array.from_buffers(kind.value_type, data.size // kind.value_type.byte_width, [None, data])
    return pa.Array.from_buffers(kind, count, own, children=[items])
