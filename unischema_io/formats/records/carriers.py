"""How a field's stored column travels in records, as lists of numbers or of strings."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io.codecs import codec_for
from unischema_io.codecs.columns import binary_parts, offsets_of
from unischema_io.codecs.nesting import unnest
from unischema_io.fields import UnischemaField
from unischema_io.formats.records.slots import (
    RAGGED,
    Cells,
    Parsed,
    Place,
    Slot,
    Type,
    items_in,
    items_out,
    present_in,
    slot_for,
)


class Carrier(ABC):
    slots: Sequence[Slot]

    @abstractmethod
    def take_apart(self, column: pa.Array) -> list[Cells]:
        """The cells of each slot."""

    @abstractmethod
    def put_together(self, parts: Sequence[Parsed], rows: int) -> pa.Array:
        """The column, from what was read for each slot."""


def stored_type(field: UnischemaField) -> pa.DataType:
    return codec_for(field).storage_type(field)


class Single(Carrier):
    """One number or string a row."""

    def __init__(self, place: Place, field: UnischemaField, type: Type | None = None) -> None:
        self._kind = stored_type(field)
        slot = slot_for(place, self._kind, 1, field.nullable)
        self.slots = [slot._replace(type=type or slot.type)]

    def take_apart(self, column: pa.Array) -> list[Cells]:
        return [Cells(present_in(column), None, *items_out(column))]

    def put_together(self, parts: Sequence[Parsed], rows: int) -> pa.Array:
        return items_in(parts[0], self._kind, rows, parts[0].validity)


class Tensor(Carrier):
    """The cells of `TensorCodec` as their numbers. At most one dimension is free."""

    def __init__(self, place: Place, field: UnischemaField) -> None:
        self._kind, self._dtype = stored_type(field), field.dtype
        self._is_ragged = None in field.shape
        shape = tuple(-1 if size is None else size for size in field.shape)
        length = RAGGED if self._is_ragged else prod(shape)
        slot = slot_for(place, pa.from_numpy_dtype(field.dtype), length, field.nullable)
        self.slots = [slot._replace(shape=shape)]

    def take_apart(self, column: pa.Array) -> list[Cells]:
        values, offsets = binary_parts(column)
        if self._dtype == np.float16:
            values = values.view(np.float16).astype(np.float32).view(np.uint8)
        return [
            Cells(present_in(column), offsets // self._dtype.itemsize if self._is_ragged else None, values)
        ]

    def put_together(self, parts: Sequence[Parsed], rows: int) -> pa.Array:
        (parsed,), values = parts, parts[0].values
        if self._dtype == np.float16:
            values = pa.py_buffer(np.frombuffer(values, np.float32).astype(np.float16))
        if not self._is_ragged:
            return pa.Array.from_buffers(self._kind, rows, [parsed.validity, values])
        offsets = pa.py_buffer(parsed.row_offsets * self._dtype.itemsize)
        return pa.Array.from_buffers(pa.large_binary(), rows, [parsed.validity, offsets, values])


class SparseTensor(Carrier):
    """The cells of `SparseCodec` as SageMaker's values, keys and shape."""

    def __init__(self, place: Place, field: UnischemaField) -> None:
        self._kind = stored_type(field)
        self._index, self._item = (part.type.value_type for part in self._kind)
        slot = slot_for(place, self._item, RAGGED, field.nullable)
        self.slots = [slot._replace(shape=(field.shape[0] or 0,), is_sparse=True)]

    def take_apart(self, column: pa.Array) -> list[Cells]:
        (lengths, indices), (_, values) = map(unnest, column.flatten())
        positions = arrays.view(indices, f"i{self._index.byte_width}").astype(np.int64)
        return [Cells(present_in(column), offsets_of(lengths), items_out(values)[0], None, positions)]

    def put_together(self, parts: Sequence[Parsed], rows: int) -> pa.Array:
        (parsed,), count = parts, int(parts[0].row_offsets[-1])
        offsets = pa.py_buffer(parsed.row_offsets.astype(np.int32))
        indices = pa.Array.from_buffers(self._index, count, [None, parsed.positions])
        lists = [
            pa.Array.from_buffers(pa.list_(items.type), rows, [None, offsets], children=[items])
            for items in (indices, items_in(parsed, self._item, count))
        ]
        return pa.Array.from_buffers(self._kind, rows, [parsed.validity], children=lists)


class Converted(Carrier):
    """A field whose values travel as those of another field would. The codecs refuse what would change."""

    def __init__(self, field: UnischemaField, travels_as: UnischemaField, carrier: Carrier) -> None:
        self._fields, self._carrier, self.slots = (field, travels_as), carrier, carrier.slots

    def take_apart(self, column: pa.Array) -> list[Cells]:
        return self._carrier.take_apart(_convert(column, *self._fields))

    def put_together(self, parts: Sequence[Parsed], rows: int) -> pa.Array:
        return _convert(self._carrier.put_together(parts, rows), *reversed(self._fields))


def _convert(column: pa.Array, source: UnischemaField, target: UnischemaField) -> pa.Array:
    values: Any = codec_for(source).decode_column(source, column)
    if source.dtype.kind == "f" and target.dtype.kind in "biu":  # They were whole numbers when written.
        values = (
            [cell.astype(target.dtype) for cell in values]
            if None in source.shape
            else values.astype(target.dtype)
        )
    return arrays.single_array(codec_for(target).encode_column(target, values))
