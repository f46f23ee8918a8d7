"""Picks rows out of many record batches into a new one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io._native import PackedRows, gather, unpack_rows

_VARIABLE = 0  # The native layout of binary and text with 64-bit offsets. Any other is a width in bytes.


class Packed(NamedTuple):
    """A batch of which most rows will be picked, with its narrow columns turned into rows."""

    packer: "Packer"
    narrow: PackedRows
    rest: pa.RecordBatch


class Packer:
    def __init__(self, schema: pa.Schema) -> None:
        self.schema = schema
        widths = [_layout(kind) for kind in schema.types]
        narrow = [(index, width) for index, width in enumerate(widths) if width in (1, 2, 4, 8)]
        self.narrow = sorted(narrow, key=lambda column: -column[1])  # Equal widths move together.
        self.rest = [index for index, width in enumerate(widths) if width not in (1, 2, 4, 8)]

    def pack(self, batch: pa.RecordBatch) -> Packed:
        narrow = PackedRows(batch.__arrow_c_array__()[1], self.narrow, pa.allocate_buffer)
        return Packed(self, narrow, batch.select(self.rest))


class Gatherer:
    """Holds batches of one schema, all packed or none. Flat columns go natively, others by pyarrow."""

    def __init__(self, batches: Sequence[pa.RecordBatch] | Sequence[Packed]) -> None:
        self._packs = [batch.narrow for batch in batches if isinstance(batch, Packed)]
        rests = [batch.rest if isinstance(batch, Packed) else batch for batch in batches]
        if isinstance(batches[0], Packed):
            packer = batches[0].packer
            self._schema, places = packer.schema, packer.rest
            self._places = [index for index, _ in packer.narrow]
        else:
            self._schema, places = rests[0].schema, list(range(rests[0].num_columns))
            self._places = []
        self._types = self._schema.types
        layouts = [_layout(self._types[place]) for place in places]
        self._flat = [(index, layout) for index, layout in enumerate(layouts) if layout is not None]
        self._places += [places[index] for index, _ in self._flat]
        self._exported = [batch.__arrow_c_array__()[1] for batch in rests] if self._flat else []
        nested = [index for index, layout in enumerate(layouts) if layout is None]
        self._nested_places = [places[index] for index in nested]
        self._nested = [batch.select(nested) for batch in rests] if nested else []

    def take(self, chunks: np.ndarray, rows: np.ndarray) -> pa.RecordBatch:
        """Row `rows[i]` of batch `chunks[i]`, for each i, in buffers that nothing else refers to."""
        gathered = unpack_rows(self._packs, chunks, rows, pa.allocate_buffer) if self._packs else []
        if self._flat:
            gathered += gather(self._exported, self._flat, chunks, rows, pa.allocate_buffer)
        columns = [None] * len(self._types)
        for place, buffers in zip(self._places, gathered, strict=True):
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


def _layout(kind: pa.DataType) -> int | None:
    """How native code gathers the type, if it does."""
    if kind.id in (pa.large_binary().id, pa.large_string().id):
        return _VARIABLE
    return None if pa.types.is_boolean(kind) else arrays.cell_width(kind) or None
