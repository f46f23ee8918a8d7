"""Arrays as Parquet lists, one level per dimension."""

from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.arrays import wrap
from unischema_io.codecs.checked import CheckedCodec
from unischema_io.codecs.columns import find_nulls, objects, offsets_of
from unischema_io.codecs.faults import owner, refuse, renumbered
from unischema_io.codecs.nesting import as_nested_lists, unnest
from unischema_io.codecs.scalar import ScalarCodec
from unischema_io.codecs.types import arrow_type_of, is_list, type_to_text
from unischema_io.fields import UnischemaField


class ListCodec(CheckedCodec):
    """Stores arrays as lists, which SQL can look into. Items may be null, and inner lists may be uneven.

    Args:
        arrow_type: the type of the whole column. By default it is a `list` for each dimension.
        item_options: `precision`, `scale`, `unit` or `timezone` of the items, as for `ScalarCodec`.
    """

    def __init__(self, arrow_type: Any = None, **item_options: Any) -> None:
        self.arrow_type = leaf = None if arrow_type is None else arrow_type_of(arrow_type)
        while leaf is not None and (is_list(leaf) or isinstance(leaf, pa.FixedShapeTensorType)):
            leaf = leaf.value_type
        self._item_options = item_options
        self._items = ScalarCodec(leaf, **item_options)

    @property
    def unit(self) -> str | None:
        """The items' time unit."""
        return self._items.unit

    def settings(self) -> dict[str, Any]:
        stored = {} if self.arrow_type is None else {"arrow_type": type_to_text(self.arrow_type)}
        return {**stored, **{name: value for name, value in self._item_options.items() if value is not None}}

    def storage_type(self, field: UnischemaField) -> pa.DataType:
        if not field.shape or field.numpy_dtype is np.object_:
            raise self.misfit(field, "arrays of numbers, text, decimals or times")
        stored = self._items.storage_type(field._replace(shape=()))
        for _ in field.shape:
            stored = pa.list_(stored)
        if self.arrow_type is None:
            return stored
        depth = _depth(self.arrow_type)
        if depth != len(field.shape) and (depth != 1 or None in field.shape):
            raise self.misfit(field, f"{self.arrow_type} here")
        return self.arrow_type

    def logical_column(self, field: UnischemaField, column: pa.Array) -> pa.Array:
        return column.storage if isinstance(column, pa.ExtensionArray) else column

    def encode_present(self, field: UnischemaField, values: Any) -> pa.Array:
        if isinstance(values, pa.Array):
            values = as_nested_lists(values, field.shape)
        lengths, items = unnest(values)
        _check_lengths(field, lengths)
        offsets = offsets_of(lengths)
        inner = _inner_field(field)
        codec = self._inner_codec() if inner.shape else self._items
        with renumbered(owner(offsets)):
            column = pa.LargeListArray.from_arrays(wrap(offsets), codec.encode_column(inner, items))
        return _as_stored(column, self.storage_type(field))

    def _inner_codec(self) -> "ListCodec":
        inner = ListCodec()
        inner._items = self._items
        return inner

    def decode_present(self, field: UnischemaField, column: pa.Array) -> np.ndarray:
        column = as_nested_lists(column, field.shape)
        lengths, items = unnest(column)
        _check_lengths(field, lengths)
        offsets = offsets_of(lengths)
        inner = _inner_field(field)
        with renumbered(owner(offsets)):
            flat = (self if inner.shape else self._items).decode_column(inner, items)
        if None not in field.shape:
            return flat.reshape(len(column), *field.shape)
        data = np.asarray(flat)
        cells = objects([data[a:b] for a, b in pairwise(offsets.tolist())], len(column))
        holes = np.zeros(len(cells), bool)
        if flat is not data:  # Only a cell that has a null of its own is masked.
            is_hole = np.ma.getmaskarray(flat).any(axis=tuple(range(1, flat.ndim)))
            holes = np.diff(offsets_of(is_hole)[offsets]) > 0
            for index in np.flatnonzero(holes):
                cells[index] = flat[offsets[index] : offsets[index + 1]]
        if None in inner.shape:
            for index in np.flatnonzero(~holes):
                cells[index] = _stacked(cells[index], inner)
        return cells


def _inner_field(field: UnischemaField) -> UnischemaField:
    """The field of the cells' parts along their first dimension. It needs no checking, which takes time."""
    return tuple.__new__(UnischemaField, (field.name, field.numpy_dtype, field.shape[1:], field.codec, True))


def _depth(kind: pa.DataType) -> int:
    if isinstance(kind, pa.FixedShapeTensorType):
        return 1
    return 1 + _depth(kind.value_type) if is_list(kind) else 0


def _check_lengths(field: UnischemaField, lengths: np.ndarray) -> None:
    if (size := field.shape[0]) is not None:
        refuse(lengths != size, lambda index: f"expected a length of {size}, got {lengths[index]}")


def _stacked(parts: np.ndarray, inner: UnischemaField) -> np.ndarray:
    """One array where the parts of a cell have one shape. Otherwise they stay a vector of arrays."""
    if not len(parts):
        return np.empty((0, *(size or 0 for size in inner.shape)), inner.dtype)
    if len({part.shape for part in parts}) > 1 or parts[0].ndim != len(inner.shape):
        return parts
    return np.array(list(parts)) if set(map(type, parts)) == {np.ndarray} else np.ma.stack(list(parts))


def _as_stored(column: pa.Array, stored: pa.DataType) -> pa.Array:
    """Nested lists as the column's own type, which may be a flat list or Arrow's tensor."""
    while _depth(column.type) > _depth(stored):
        lengths, rows = unnest(column)
        if (nulls := find_nulls(rows)) is not None:
            with renumbered(owner(offsets_of(lengths))):
                refuse(nulls, lambda _: f"holds a null list, which {stored} cannot store")
        row_lengths, items = unnest(rows)
        column = pa.LargeListArray.from_arrays(wrap(offsets_of(row_lengths)[offsets_of(lengths)]), items)
    if not isinstance(stored, pa.FixedShapeTensorType):
        return column.cast(stored)
    items, order = column.flatten(), stored.permutation
    if order:
        positions = np.arange(len(items)).reshape(len(column), *(stored.shape[axis] for axis in order))
        items = items.take(wrap(positions.transpose(0, *(np.argsort(order) + 1)).ravel()))
    return stored.wrap_array(pa.FixedSizeListArray.from_arrays(items, type=stored.storage_type))
