"""Picks rows out of many record batches into a new one."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from unischema_io import _native, arrays

_VARIABLE = 0  # The native layout of binary and text with 64-bit offsets. Any other is a width in bytes.


class Gatherer:
    """Holds batches of one schema. Flat columns are gathered natively, and the rest by pyarrow."""

    def __init__(self, batches: Sequence[pa.RecordBatch]) -> None:
        self._schema = batches[0].schema
        self._types = self._schema.types
        layouts = [_layout(kind) for kind in self._types]
        self._flat = [(index, layout) for index, layout in enumerate(layouts) if layout is not None]
        self._nested = [index for index, layout in enumerate(layouts) if layout is None]
        self._exported = [batch.__arrow_c_array__()[1] for batch in batches]
        self._nested_batches = [batch.select(self._nested) for batch in batches] if self._nested else []

    def take(self, chunks: np.ndarray, rows: np.ndarray) -> pa.RecordBatch:
        """Row `rows[i]` of batch `chunks[i]`, for each i, in buffers that nothing else refers to."""
        columns = [None] * len(self._types)
        gathered = _native.gather(self._exported, self._flat, chunks, rows, pa.allocate_buffer)
        for (index, _), buffers in zip(self._flat, gathered, strict=True):
            columns[index] = pa.Array.from_buffers(self._types[index], len(rows), buffers)
        if self._nested:
            for index, column in zip(self._nested, self._take_nested(chunks, rows).columns, strict=True):
                columns[index] = column
        return pa.RecordBatch.from_arrays(columns, schema=self._schema)

    def _take_nested(self, chunks: np.ndarray, rows: np.ndarray) -> pa.RecordBatch:
        # A take over chunks would first join them whole, so take from each, join, and restore the order.
        if len(self._nested_batches) == 1:
            return self._nested_batches[0].take(arrays.wrap(rows))
        by_chunk = np.argsort(chunks.astype(np.min_scalar_type(len(self._nested_batches))), kind="stable")
        picks = np.split(rows[by_chunk], np.cumsum(np.bincount(chunks))[:-1])
        pairs = zip(self._nested_batches, picks, strict=False)
        joined = pa.concat_batches([batch.take(arrays.wrap(own)) for batch, own in pairs if len(own)])
        places = np.empty_like(by_chunk)
        places[by_chunk] = np.arange(len(rows))
        return joined.take(arrays.wrap(places))


def _layout(kind: pa.DataType) -> int | None:
    if kind.id in (pa.large_binary().id, pa.large_string().id):
        return _VARIABLE
    is_fixed = pa.types.is_primitive(kind) or isinstance(kind, pa.FixedSizeBinaryType)
    if is_fixed and not pa.types.is_null(kind) and kind.bit_width >= 8:
        return int(kind.byte_width)
    return None
