"""What passes between Python and the native record code. The numbers and orders here are the same there."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io.codecs.columns import binary_parts, find_nulls
from unischema_io.codecs.types import is_bytes, is_text

RAGGED = -1


class Section(IntEnum):
    FEATURE, LABEL, HEADER, DATA, EXTRA = range(5)


class Type(IntEnum):
    NONE, FLOAT32, FLOAT64, INT32, INT64, UINT64, BYTES, TEXT, ARRAY = range(9)


class Place(NamedTuple):
    """Where in a record a feature lies."""

    section: Section
    key: str


class Slot(NamedTuple):
    """A feature as the schema wants it."""

    section: Section
    key: bytes
    type: Type  # INT64 and UINT64 stand for integers of any width.
    width: int  # An item's bytes in memory, or 0 for strings of any length.
    length: int = 1  # A row's items, or RAGGED.
    shape: tuple[int, ...] = ()  # A free size is -1.
    is_sparse: bool = False
    is_optional: bool = False


class Cells(NamedTuple):
    """A feature's values in many rows, to be written."""

    present: np.ndarray | None
    offsets: np.ndarray | None  # Of each row's items, if they are ragged.
    values: np.ndarray  # As bytes.
    starts: np.ndarray | None = None  # Of each string in `values`.
    positions: np.ndarray | None = None  # Of each item in a sparse vector.


class Parsed(NamedTuple):
    """The same as it is read, in Arrow's layouts with 64-bit offsets."""

    validity: pa.Buffer | None
    offsets: pa.Buffer
    values: pa.Buffer
    starts: pa.Buffer
    positions: pa.Buffer

    @property
    def row_offsets(self) -> np.ndarray:
        return np.frombuffer(self.offsets, np.int64)


def slot_for(place: Place, kind: pa.DataType, length: int, is_optional: bool) -> Slot:
    """The slot for items of a type that `is_item` accepts."""
    if _is_string(kind):
        type, width = Type.BYTES, 0
    elif pa.types.is_boolean(kind):
        type, width = Type.UINT64, 1
    elif pa.types.is_floating(kind):
        type, width = (Type.FLOAT64, 8) if kind == pa.float64() else (Type.FLOAT32, 4)
    elif isinstance(kind, pa.FixedSizeBinaryType) or pa.types.is_interval(kind):  # Decimals too.
        type, width = Type.BYTES, kind.byte_width
    else:
        type, width = Type.UINT64 if pa.types.is_unsigned_integer(kind) else Type.INT64, kind.byte_width
    return Slot(place.section, place.key.encode(), type, width, length, is_optional=is_optional)


def is_item(kind: pa.DataType) -> bool:
    """Whether a value of this type is one number or one string."""
    is_fixed = pa.types.is_primitive(kind) or isinstance(kind, pa.FixedSizeBinaryType)
    return _is_string(kind) or (is_fixed and not pa.types.is_null(kind))


def present_in(column: pa.Array) -> np.ndarray | None:
    nulls = find_nulls(column)
    return None if nulls is None else ~nulls


def items_out(items: pa.Array) -> tuple[np.ndarray, np.ndarray | None]:
    """The `values` and `starts` of these items."""
    kind = items.type
    if _is_string(kind):
        return binary_parts(items)
    if pa.types.is_boolean(kind):
        return arrays.is_true(items).view(np.uint8), None
    if kind == pa.float16():
        return arrays.view(items, np.float16).astype(np.float32).view(np.uint8), None
    return arrays.view(items, np.uint8, (kind.byte_width,)).reshape(-1), None


def items_in(parsed: Parsed, kind: pa.DataType, count: int, validity: pa.Buffer | None = None) -> pa.Array:
    """The inverse of `items_out`. Strings come in their large variant."""
    values = parsed.values
    if _is_string(kind):
        large = pa.large_string() if is_text(kind) else pa.large_binary()
        return pa.Array.from_buffers(large, count, [validity, parsed.starts, values])
    if pa.types.is_boolean(kind):
        values = pa.py_buffer(np.packbits(np.frombuffer(values, np.uint8), bitorder="little"))
    elif kind == pa.float16():
        values = pa.py_buffer(np.frombuffer(values, np.float32).astype(np.float16))
    return pa.Array.from_buffers(kind, count, [validity, values])


def _is_string(kind: pa.DataType) -> bool:
    if pa.types.is_fixed_size_binary(kind):
        return False
    return is_text(kind) or is_bytes(kind)
