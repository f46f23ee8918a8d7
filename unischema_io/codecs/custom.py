"""The base of a user's own codec."""

import json
from abc import abstractmethod
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.codecs.arrow import ArrowCodec
from unischema_io.codecs.checked import CheckedCodec
from unischema_io.codecs.columns import objects
from unischema_io.codecs.exact import exactly
from unischema_io.codecs.faults import each_cell
from unischema_io.codecs.foreign import field_of_stored
from unischema_io.codecs.nesting import as_array, flatten
from unischema_io.codecs.scalar import ScalarCodec
from unischema_io.codecs.types import arrow_type_of
from unischema_io.fields import UnischemaField

_TUPLE = "__tuple__"


class DataframeColumnCodec(CheckedCodec):
    """Derive from this, and write `encode` and `decode` for one cell. Neither ever sees a null.

    A dataset keeps the class's name and the instance's attributes, if they are JSON values or tuples of
    them. A reader finds the class among those that its process has defined. To keep something else,
    override `settings` and `from_settings`.
    """

    @abstractmethod
    def encode(self, unischema_field: UnischemaField, value: Any) -> Any:
        """The stored form of one value: bytes, unless `spark_dtype` says otherwise."""

    @abstractmethod
    def decode(self, unischema_field: UnischemaField, value: Any) -> Any:
        """The inverse of `encode`."""

    def spark_dtype(self) -> Any:
        """The stored column's type: a Spark type, an Arrow type or the name of either."""
        return pa.binary()

    def settings(self) -> dict[str, Any] | None:
        try:
            text = json.dumps(_mark_tuples(vars(self)), allow_nan=False)
        except (TypeError, ValueError, RecursionError):
            return None
        return json.loads(text)

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> "DataframeColumnCodec":
        if cls.settings is not DataframeColumnCodec.settings:
            return cls(**settings)
        codec = cls.__new__(cls)
        attributes = json.loads(json.dumps(settings), object_hook=_restore_tuple)
        vars(codec).update(attributes)
        return codec

    def storage_type(self, field: UnischemaField) -> pa.DataType:
        return arrow_type_of(self.spark_dtype())

    def encode_present(self, field: UnischemaField, values: Any) -> pa.Array:
        if isinstance(values, pa.Array):
            # The codec gets arrays whichever engine brought the rows.
            as_given = field_of_stored(pa.field(field.name, values.type))
            values = (as_given.codec or ScalarCodec()).decode_column(as_given, values)
        cells = each_cell(lambda value: self.encode(field, value), values)
        return ArrowCodec(self.storage_type(field)).encode_column(_as_objects(field), cells)

    def decode_present(self, field: UnischemaField, column: pa.Array) -> np.ndarray:
        stored = ArrowCodec(column.type).decode_present(field, column)
        cells = each_cell(lambda value: self.decode(field, value), stored)
        shape: Any = field.shape
        if None in shape or (field.dtype.kind == "O" and not shape):
            return objects(cells, len(cells))
        if field.dtype.kind == "O" or not cells:
            arrays = each_cell(lambda cell: as_array(cell, shape), cells)
            return np.array(arrays, field.dtype).reshape(len(cells), *shape)
        return flatten(field, cells)[1].reshape(len(cells), *shape) if shape else exactly(cells, field.dtype)


def _as_objects(field: UnischemaField) -> UnischemaField:
    return field._replace(numpy_dtype=object, shape=())


def _mark_tuples(value: Any) -> Any:
    """Raises `TypeError` for what JSON would give back as something else."""
    kind = type(value)
    if kind is dict and _TUPLE not in value and all(type(key) is str for key in value):
        return {key: _mark_tuples(item) for key, item in value.items()}
    if kind in (list, tuple):
        items = list(map(_mark_tuples, value))
        return items if kind is list else {_TUPLE: items}
    if value is None or kind in (str, int, float, bool):
        return value
    raise TypeError(kind)


def _restore_tuple(stored: dict[str, Any]) -> Any:
    return tuple(stored[_TUPLE]) if _TUPLE in stored else stored
