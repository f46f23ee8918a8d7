"""Fields of one number, text, decimal or time per row."""

from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io._native import make_strings
from unischema_io.arrays import view
from unischema_io.codecs.base import Share, Values, work_alone
from unischema_io.codecs.checked import CheckedCodec
from unischema_io.codecs.columns import as_column, filled, find_nulls, null_filler, objects
from unischema_io.codecs.exact import exactly, numpy_type_of, to_numpy
from unischema_io.codecs.faults import each_cell, refuse, show, whole_column
from unischema_io.codecs.periods import is_period
from unischema_io.codecs.types import (
    arrow_type_of,
    decimal_type,
    is_bytes,
    is_text,
    spark_type_of,
    type_to_text,
)
from unischema_io.errors import CellError, SchemaError
from unischema_io.fields import UnischemaField

DECIMAL_PRECISION, DECIMAL_SCALE = 38, 18  # Spark's, for a Python Decimal.
_OBJECT_COLUMNS = {
    np.str_: pa.string(),
    np.bytes_: pa.binary(),
    Decimal: pa.decimal128(DECIMAL_PRECISION, DECIMAL_SCALE),
}


class ScalarCodec(CheckedCodec):
    """Stores one value per row in an ordinary column, which SQL and predicates can read.

    Args:
        spark_type: the column's type, as a Spark type, an Arrow type or the name of either.
            By default it follows from the field's dtype.
        precision, scale: the digits of a `Decimal` field, in all and after the point; 38 and 18 by default.
        unit: the unit of a field that is declared as plain `np.datetime64` or `np.timedelta64`.
        timezone: marks timestamps as instants, shown in this zone by other tools. We read them as UTC.
    """

    def __init__(
        self,
        spark_type: Any = None,
        *,
        precision: int | None = None,
        scale: int | None = None,
        unit: str | None = None,
        timezone: str | None = None,
    ) -> None:
        self.arrow_type = None if spark_type is None else arrow_type_of(spark_type)
        if precision is not None or scale is not None:
            precision, scale = DECIMAL_PRECISION if precision is None else precision, scale or 0
            if spark_type is not None or not 0 <= scale <= precision or not 1 <= precision <= 76:
                raise SchemaError(
                    "ScalarCodec takes either a type or a precision of 1 to 76 and a scale of 0 to that. "
                    f"Got {spark_type=}, {precision=}, {scale=}"
                )
            self.arrow_type = decimal_type(precision, scale)
        if unit not in (None, *["Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as"]):
            raise SchemaError(f"{unit!r} is not one of NumPy's time units, such as 'D', 's', 'us' or 'ns'")
        self._unit, self.timezone = unit, timezone

    @property
    def unit(self) -> str | None:
        """The time unit that was given, else that of the column."""
        stored = None if self.arrow_type is None else numpy_type_of(self.arrow_type)
        implied = np.datetime_data(stored)[0] if stored is not None and stored.kind in "Mm" else None
        return self._unit or implied

    def settings(self) -> dict[str, Any]:
        stored = None if self.arrow_type is None else type_to_text(self.arrow_type)
        given = {"spark_type": stored, "unit": self._unit, "timezone": self.timezone}
        return {name: value for name, value in given.items() if value is not None}

    def spark_dtype(self) -> Any:
        """The column's Spark type, if one was given."""
        return None if self.arrow_type is None else spark_type_of(self.arrow_type)

    def storage_type(self, field: UnischemaField) -> pa.DataType:
        if field.shape or field.numpy_dtype is np.object_:
            raise self.misfit(field, "one number, text, decimal or time, of shape ()")
        natural = self._natural_type(field)
        if self.arrow_type is None:
            return natural
        if not _can_hold(self.arrow_type, natural, field.dtype):
            raise self.misfit(field, f"{self.arrow_type} here")
        return self.arrow_type

    def _natural_type(self, field: UnischemaField) -> pa.DataType:
        """The closest type that Parquet keeps and Spark reads."""
        dtype = field.dtype
        if dtype.kind == "O":
            return _OBJECT_COLUMNS[field.numpy_dtype]
        if dtype.kind == "c":
            return pa.binary(dtype.itemsize)
        if dtype.kind not in "Mm":
            # Parquet spends four bytes on a short integer too, so this is as small as the bare bits.
            return pa.float32() if dtype == np.float16 else pa.from_numpy_dtype(dtype)
        unit = np.datetime_data(dtype)[0]
        if dtype.kind == "m":
            if unit in ("W", "D", "h", "m"):
                return pa.duration("s")
            return pa.duration(unit) if unit in ("s", "ms", "us", "ns") else pa.int64()
        if unit in ("Y", "M", "W", "D"):
            return pa.date32()
        if unit in ("h", "m", "s", "ms", "us"):
            return pa.timestamp("us" if unit == "us" else "ms", self.timezone)
        return pa.int64()

    def logical_column(self, field: UnischemaField, column: pa.Array) -> pa.Array:
        if column.type == pa.float16():
            return column.cast(pa.float32())  # Arrow cannot compare half floats.
        if column.type == pa.int64() and field.dtype.kind in "Mm":
            unit, count = np.datetime_data(field.dtype)
            if count == 1 and unit in ("s", "ms", "us", "ns"):
                is_instant = field.dtype.kind == "M"
                return column.view(pa.timestamp(unit, self.timezone) if is_instant else pa.duration(unit))
        if field.numpy_dtype is np.bytes_ and is_text(column.type):
            return column.cast(pa.large_binary())
        return column

    def keeps_numbers(self, field: UnischemaField) -> bool:
        """Whether the field holds numbers, and its column has their very type."""
        stored = numpy_type_of(self.storage_type(field)) if field.dtype.kind in "iuf" else None
        return stored is not None and stored == field.dtype

    def encode_column(self, field: UnischemaField, values: Values) -> pa.Array:
        column = as_column(values)
        is_ready = (
            isinstance(column, pa.Array)
            and column.type == self.storage_type(field)
            and (field.nullable or not column.null_count)
            and (field.numpy_dtype in (np.str_, np.bytes_) or self.keeps_numbers(field))
        )
        return column if is_ready else super().encode_column(field, column)

    def encode_present(self, field: UnischemaField, values: Any) -> pa.Array:
        stored, dtype = self.storage_type(field), field.dtype
        if isinstance(values, np.ndarray) and values.ndim != 1:
            raise CellError(0, f"expected a scalar, got an array of shape {values.shape[1:]}")
        if dtype.kind == "O":
            return _encode_objects(field, values, stored)
        if isinstance(values, pa.Array):
            # Spark sees the stored form of these.
            if values.type == pa.int64() and dtype.kind in "Mm" and _counts_time(stored):
                values = values.view(stored)
                values = self.decode_present(field, values) if stored == pa.int64() else values
            elif dtype.kind == "c" and is_bytes(values.type):
                return _cast(values, stored)
        return _store_numbers(exactly(values, dtype), stored)

    def decode_column(self, field: UnischemaField, column: pa.Array, share: Share = work_alone) -> np.ndarray:
        dtype = field.dtype
        nulls = find_nulls(column) if column.null_count else None
        if field.numpy_dtype in (np.str_, np.bytes_):
            values = self.decode_present(field, column)
        elif dtype.kind in "biuf" and (source := numpy_type_of(column.type)) is not None and source == dtype:
            values = to_numpy(column, dtype)
            values = values if nulls is None else filled(values, nulls, null_filler(dtype))
        else:
            return super().decode_column(field, column, share)
        return values if nulls is None else np.ma.MaskedArray(values, nulls)

    def decode_present(self, field: UnischemaField, column: pa.Array) -> np.ndarray:
        dtype, kind = field.dtype, column.type
        if dtype.kind == "O":
            if field.numpy_dtype is Decimal and not pa.types.is_decimal(kind):
                return objects(each_cell(Decimal, column.to_pylist()), len(column))
            if field.numpy_dtype is not Decimal and is_text(kind) != (field.numpy_dtype is np.str_):
                column = _cast(column, pa.large_binary() if is_text(kind) else pa.large_string())
            return whole_column(_as_objects, column)
        if dtype.kind == "c":
            return view(_cast(column, pa.binary(dtype.itemsize)), dtype)
        if dtype.kind in "Mm" and kind == pa.int64():
            return view(column, dtype)
        return exactly(_cast(column, self._natural_type(field)) if is_text(kind) else column, dtype)


def _as_objects(column: pa.Array) -> np.ndarray:
    holds_text = is_text(column.type)
    if not (holds_text or is_bytes(column.type)):
        return objects(column.to_pylist(), len(column))
    cells = np.empty(len(column), object)
    column = _cast(column, pa.large_string() if holds_text else pa.large_binary())
    make_strings(column.__arrow_c_array__()[1], holds_text, cells)
    return cells


def _counts_time(stored: pa.DataType) -> bool:
    return stored == pa.int64() or pa.types.is_duration(stored)


def _can_hold(stored: pa.DataType, natural: pa.DataType, dtype: np.dtype) -> bool:
    """Whether a column of the type `stored` makes sense for values whose own column is `natural`."""
    stored_dtype = numpy_type_of(stored)
    kind = "" if stored_dtype is None else stored_dtype.kind
    if dtype.kind in "Mm":
        return kind == dtype.kind or stored == pa.int64()
    if dtype.kind in "biuf":
        return kind in tuple("biuf") or pa.types.is_decimal(stored) or is_text(stored)
    if pa.types.is_decimal(natural):
        return pa.types.is_decimal(stored) or is_text(stored)
    return stored == natural if dtype.kind == "c" else is_text(stored) or is_bytes(stored)


def _cast(column: pa.Array, kind: pa.DataType) -> pa.Array:
    return column if column.type == kind else whole_column(lambda part: part.cast(kind), column)


def _store_numbers(values: np.ndarray, stored: pa.DataType) -> pa.Array:
    dtype = numpy_type_of(stored)
    if values.dtype.kind == "b" and stored == pa.bool_():
        data = np.packbits(values, bitorder="little")
    elif values.dtype.kind == "c" or (values.dtype.kind in "Mm" and stored == pa.int64()):
        data = values
    elif dtype is None or dtype.kind == "b":
        column = _cast(pa.array(values), stored)
        restored = exactly(_cast(column, pa.from_numpy_dtype(values.dtype)), values.dtype)
        changed = (restored != values) & (values == values)
        refuse(changed, lambda index: f"{values[index]} would change if stored as {stored}")
        return column
    elif stored == pa.date32():
        days = exactly(values, dtype).view(np.int64)
        data = days.astype(np.int32)
        refuse(data != days, lambda index: f"{values[index]} is outside the range of a Parquet date")
    else:
        data = exactly(values, dtype)
    buffer = pa.py_buffer(np.ascontiguousarray(data).view(np.uint8))
    column = pa.Array.from_buffers(stored, len(values), [None, buffer], 0)
    if is_period(stored):
        refuse(exactly(column, data.dtype) != data, lambda _: f"store it as a time, and not as {stored}")
    return column


def _encode_objects(field: UnischemaField, values: Any, stored: pa.DataType) -> pa.Array:
    declared = field.numpy_dtype
    if isinstance(values, pa.Array):
        of_kind = {np.str_: is_text, np.bytes_: is_bytes, Decimal: pa.types.is_decimal}[declared]
        if of_kind(values.type) or values.type == stored:
            return _cast(values, stored)
        values = values.to_pylist()
    elif isinstance(values, np.ndarray):
        values = list(values) if values.dtype.kind in "Mm" else values.tolist()
    plain = {np.str_: str, np.bytes_: bytes, Decimal: Decimal}[declared]
    if set(map(type, values)) != {plain}:
        values = each_cell(lambda value: _as_plain(value, plain), values)
    if plain is Decimal and is_text(stored):
        values = list(map(str, values))
    direct = pa.binary() if plain is bytes and is_text(stored) else stored
    return _cast(whole_column(lambda part: pa.array(part, direct, from_pandas=False), values), stored)


def _as_plain(value: Any, plain: type) -> Any:
    """pyarrow would cut NumPy's strings at a NUL, and would take text for bytes and bytes for text."""
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value.item()
    if plain is str and isinstance(value, str):
        return str.__str__(value)
    if plain is bytes and isinstance(value, bytes | bytearray | memoryview):
        return b"".join([value])
    if plain is Decimal and isinstance(value, Decimal | int | np.integer):
        return Decimal(int(value)) if isinstance(value, np.integer) else Decimal(value)
    raise CellError(0, f"expected {plain.__name__}, got the {type(value).__name__} {show(value)}")
