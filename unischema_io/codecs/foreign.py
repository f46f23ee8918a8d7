"""The field that reads a column which another tool stored."""

from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.arrays import view
from unischema_io.codecs.arrow import ArrowCodec, scalar_type_of
from unischema_io.codecs.columns import find_nulls, with_nulls
from unischema_io.codecs.lists import ListCodec
from unischema_io.codecs.periods import frequency_of, period_starts, period_type
from unischema_io.codecs.scalar import ScalarCodec
from unischema_io.codecs.types import is_list
from unischema_io.fields import UnischemaField


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type without dictionaries and views, which are ways to hold values and not kinds of value."""
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if kind in (pa.string_view(), pa.binary_view()):
        return pa.large_string() if kind == pa.string_view() else pa.large_binary()
    if pa.types.is_struct(kind):
        return pa.struct([part.with_type(plain_type(part.type)) for part in kind])
    if pa.types.is_map(kind):
        key, item = (part.with_type(plain_type(part.type)) for part in (kind.key_field, kind.item_field))
        return pa.map_(key, item, kind.keys_sorted)
    if is_list(kind):
        item = kind.value_field.with_type(plain_type(kind.value_type))
        if pa.types.is_fixed_size_list(kind):
            return pa.list_(item, kind.list_size)
        return pa.large_list(item) if pa.types.is_large_list(kind) else pa.list_(item)
    return kind


def shape_and_item(kind: pa.DataType) -> tuple[tuple[int | None, ...], pa.DataType]:
    """The dimensions that a type's lists make, and the type inside them."""
    if isinstance(kind, pa.FixedShapeTensorType):
        return tuple(kind.shape[axis] for axis in kind.permutation or range(len(kind.shape))), kind.value_type
    shape = []
    while is_list(kind):
        shape.append(kind.list_size if pa.types.is_fixed_size_list(kind) else None)
        kind = kind.value_type
    return tuple(shape), kind


def field_of_stored(column: pa.Field) -> UnischemaField:
    """A field whose stored type is the column's own, but for dictionaries, views and periods."""
    if frequency := frequency_of(column):
        return UnischemaField(column.name, period_type(frequency), (), None, column.nullable)
    kind = plain_type(column.type)
    shape, item = shape_and_item(kind)
    dtype = scalar_type_of(item)
    if dtype is None:
        return UnischemaField(column.name, object, (), ArrowCodec(kind), column.nullable)
    field = UnischemaField(column.name, dtype, shape, None, column.nullable)
    make: Any = ListCodec if shape else ScalarCodec
    if make().storage_type(field) != kind:
        return field._replace(codec=make(kind))
    return field._replace(codec=ListCodec()) if shape else field


def type_as_read(column: pa.Field) -> pa.DataType:
    """Its own, unless it holds periods."""
    return ScalarCodec().storage_type(field_of_stored(column)) if frequency_of(column) else column.type


def periods_as_times(numbers: pa.Array, frequency: str) -> pa.Array:
    """A column of periods as its `field_of_stored` stores it."""
    starts = period_starts(view(numbers.drop_null(), np.int64), frequency)
    times = ScalarCodec().encode_column(UnischemaField("", starts.dtype), starts)
    return times if (nulls := find_nulls(numbers)) is None else with_nulls(times, nulls)
