"""Picks rows out of many record batches into a new one."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io._native import gather

_VARIABLE = 0  # The native layout of binary and text with 64-bit offsets. Any other is a width in bytes.


class Gatherer:
    """Holds batches of one schema. Flat columns are gathered natively, and the others by pyarrow."""

    def __init__(self, batches: Sequence[pa.RecordBatch]) -> None:
        self._schema = batches[0].schema
        self._types = self._schema.types
        layouts = list(map(native_layout, self._types))
        self._flat = [(index, layout) for index, layout in enumerate(layouts) if layout is not None]
        self._exported = [batch.__arrow_c_array__()[1] for batch in batches] if self._flat else []
        self._nested_places = [index for index, layout in enumerate(layouts) if layout is None]
        self._nested = [batch.select(self._nested_places) for batch in batches] if self._nested_places else []

    def take(self, chunks: np.ndarray, rows: np.ndarray) -> pa.RecordBatch:
        """Row `rows[i]` of batch `chunks[i]`, for each i, in buffers that nothing else refers to."""
        columns = [None] * len(self._types)
        gathered = gather(self._exported, self._flat, chunks, rows, pa.allocate_buffer) if self._flat else []
        for (place, _), buffers in zip(self._flat, gathered, strict=True):
            columns[place] = pa.Array.from_buffers(self._types[place], len(rows), buffers)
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
