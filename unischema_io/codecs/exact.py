"""Conversions of numbers and times that refuse to change a value. Only floats may be rounded."""

import datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.arrays import is_true, view
from unischema_io.codecs.columns import find_nulls, is_null
from unischema_io.codecs.faults import each_cell, refuse, renumbered, show, whole_column
from unischema_io.codecs.periods import is_period, period_starts, period_type
from unischema_io.errors import CellError

_NUMBERS = "biufc"
_FIXED_WIDTH: dict[int, np.dtype] = {
    pa.from_numpy_dtype(code).id: np.dtype(code)
    for code in ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
}
_NULL_ITEM = "holds a null or masked item, which only ListCodec can store"


def numpy_type_of(kind: pa.DataType) -> np.dtype | None:
    """The dtype for an Arrow type of numbers, dates, timestamps or durations. None for any other."""
    if isinstance(kind, pa.TimestampType):
        return np.dtype(f"M8[{kind.unit}]")
    if isinstance(kind, pa.DurationType):
        return np.dtype(f"m8[{kind.unit}]")
    if pa.types.is_date(kind):
        return np.dtype("M8[D]" if kind == pa.date32() else "M8[ms]")
    if is_period(kind):
        return period_type(kind.freq)
    return _FIXED_WIDTH.get(kind.id)


def to_numpy(column: pa.Array, dtype: np.dtype) -> np.ndarray:
    """A column whose `numpy_type_of` is `dtype`. What lies under a null is unspecified."""
    if dtype.kind == "b":
        return is_true(column)
    if dtype.kind == "M" and column.type == pa.date32():
        return view(column, np.int32).astype(dtype)
    if dtype.kind == "M" and is_period(column.type):
        return period_starts(view(column, np.int64), column.type.freq)
    return view(column, dtype)


def exactly(values: Any, dtype: np.dtype) -> np.ndarray:
    """A flat list, NumPy array or Arrow array as `dtype`. Raises `CellError` if a value would change."""
    if isinstance(values, pa.Array):
        return _from_arrow(values, dtype)
    if isinstance(values, list):
        return _from_python(values, dtype)
    if type(values) is not np.ndarray:
        refuse(np.ma.getmaskarray(values), lambda _: _NULL_ITEM)
        values = np.asarray(values)
    if values.dtype == dtype or not len(values):
        return values if values.dtype == dtype else np.empty(0, dtype)
    if values.dtype.kind == "O":
        return _from_python(values.tolist(), dtype)
    if values.dtype.kind in _NUMBERS and dtype.kind in _NUMBERS:
        with np.errstate(all="ignore"):
            converted, changed = _cast_numbers(values, dtype)
    elif values.dtype.kind == dtype.kind:
        converted, changed = _cast_times(values, dtype)
    else:
        raise CellError(0, _wrong_type(values[0], dtype))
    refuse(changed, lambda index: f"{show(values[index])} would change if stored as {dtype.name}")
    return converted


def _wrong_type(value: Any, dtype: np.dtype) -> str:
    if is_null(value):
        return _NULL_ITEM
    return f"expected {dtype.name}, got the {type(value).__name__} {show(value)}"


def _cast_numbers(values: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The values as `dtype`, and which of them that changes."""
    if values.dtype.kind == "c" or dtype.kind == "c":
        part = np.empty(0, dtype).real.dtype
        real, changed = _cast_numbers(values.real, part)
        if dtype.kind != "c":
            return real, changed | (values.imag != 0)
        return values.astype(dtype), changed | _cast_numbers(values.imag, part)[1]
    converted = values.astype(dtype)
    if values.dtype.kind == dtype.kind == "f":
        infinite = np.isinf(converted)
        return converted, infinite & np.isfinite(values) if infinite.any() else infinite
    changed = converted.astype(values.dtype) != values
    # A cast out of range wraps or saturates, and the cast back may undo that.
    if dtype.kind in "iu" and values.dtype.kind == "f":
        changed |= _outside(values, dtype)
    elif dtype.kind == "f" and values.dtype.kind in "iu":
        changed |= _outside(converted, values.dtype)
    elif dtype.kind in "iu":
        changed |= (values < 0) != (converted < 0)
    return converted, changed


def _outside(floats: np.ndarray, integers: np.dtype) -> np.ndarray:
    limits, wide = np.iinfo(integers), floats.astype(np.float64, copy=False)
    return (wide < float(limits.min)) | (wide >= float(limits.max + 1))


def _cast_times(values: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    if not np.can_cast(values.dtype, dtype, "same_kind"):
        raise CellError(0, f"{show(values[0])} has no fixed length in {dtype.name}")
    converted = whole_column(lambda part: part.astype(dtype), values)
    restored = whole_column(lambda part: part.astype(values.dtype), converted)
    return converted, (restored != values) & ~np.isnat(values)


def _from_arrow(column: pa.Array, dtype: np.dtype) -> np.ndarray:
    if (nulls := find_nulls(column)) is not None:
        raise CellError(int(nulls.argmax()), _NULL_ITEM)
    if (source := numpy_type_of(column.type)) is not None:
        return exactly(to_numpy(column, source), dtype)
    if pa.types.is_decimal(column.type) and dtype.kind in "iu":
        wide = pa.from_numpy_dtype(np.dtype(f"{dtype.kind}8"))
        return _from_arrow(whole_column(lambda part: part.cast(wide), column), dtype)
    return _from_python(column.to_pylist(), dtype)


def _from_python(values: list[Any], dtype: np.dtype) -> np.ndarray:
    """Values are converted type by type, because NumPy's common type for a mixture may lose digits."""
    kinds = set(map(type, values))
    if len(kinds) == 1 and not kinds & {np.datetime64, np.timedelta64}:
        return _of_one_type(values, dtype)
    groups: dict[Any, list[int]] = {}
    for index, value in enumerate(values):
        groups.setdefault(value.dtype.str if isinstance(value, np.generic) else type(value), []).append(index)
    converted = np.empty(len(values), dtype)
    for indices in groups.values():
        with renumbered(indices.__getitem__):
            converted[indices] = _of_one_type([values[index] for index in indices], dtype)
    return converted


def _of_one_type(values: list[Any], dtype: np.dtype) -> np.ndarray:
    first = values[0]
    if isinstance(first, float):
        return exactly(np.fromiter(values, np.float64, len(values)), dtype)
    if isinstance(first, bool | complex | np.generic):
        return exactly(np.array(values), dtype)
    if dtype.kind in _NUMBERS and isinstance(first, int):
        try:
            return exactly(np.fromiter(values, np.int64, len(values)), dtype)
        except OverflowError:
            return _from_python(each_cell(_as_numpy_number, values), dtype)
    if dtype.kind in _NUMBERS and isinstance(first, Decimal):
        return _from_python(each_cell(_as_numpy_number, values), dtype)
    if dtype.kind in "Mm" and hasattr(first, "asm8"):  # pandas' times hold nanoseconds.
        return _from_python([value.asm8 for value in values], dtype)
    if dtype.kind in "Mm" and isinstance(first, datetime.date | datetime.timedelta):
        return _from_arrow(whole_column(pa.array, values), dtype)
    if hasattr(first, "__array__") and not is_null(first):
        return _from_python(each_cell(lambda value: _only_item(value, dtype), values), dtype)
    raise CellError(0, _wrong_type(first, dtype))


def _as_numpy_number(value: Any) -> Any:
    """A large integer or a decimal as a number of 64 bits."""
    if isinstance(value, Decimal) and not value.is_finite():
        return float(value)
    if -(2**63) <= value < 2**64 and value == int(value):
        return np.int64(int(value)) if value < 0 else np.uint64(int(value))
    rounded = float(value)
    if rounded != value and not (abs(value) < 2**53 and Decimal(repr(rounded)) == value):
        raise CellError(0, f"{show(value)} has too many digits for a number of 64 bits")
    return rounded


def _only_item(value: Any, dtype: np.dtype) -> Any:
    array = np.asanyarray(value)
    if array.ndim:
        raise CellError(0, f"expected one {dtype.name}, got an array of shape {array.shape}")
    return array[()]
