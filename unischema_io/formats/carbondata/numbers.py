"""Pages of numbers. Each stores its least and greatest value, and what is decoded has to agree with them."""

import struct
from enum import IntEnum
from typing import Any

import numpy as np

from unischema_io.formats.carbondata.columns import Column, Type, Unconfirmed
from unischema_io.formats.carbondata.thrift import Cursor


class Encoding(IntEnum):
    DICTIONARY, DELTA, RLE, INVERTED_INDEX, BIT_PACKED, DIRECT_DICTIONARY, DIRECT_COMPRESS = range(7)
    ADAPTIVE_INTEGRAL, ADAPTIVE_DELTA_INTEGRAL, RLE_INTEGRAL, DIRECT_STRING = range(7, 11)
    ADAPTIVE_FLOATING, BOOL_BYTE, ADAPTIVE_DELTA_FLOATING = range(11, 14)
    DIRECT_COMPRESS_VARCHAR, INT_LENGTH_COMPLEX_CHILD_BYTE_ARRAY = range(14, 16)


# By the type numbers of an encoder's metadata, which are not those of the schema.
_WIDTHS = {2: 8, 3: 1, 4: 2, 5: 4, 7: 8, 8: 8, 14: 1, 16: 3}
_DOUBLE, _DECIMAL = 8, 10


def decode_numbers(
    column: Column, encoding: Encoding, metadata: bytes, content: bytes, present: np.ndarray
) -> np.ndarray:
    """int64, or float64 for a column of doubles."""
    meta = Cursor(metadata)
    meta.take(meta.big_endian(2))
    declared = meta.big_endian(1)
    meta.take(9)
    stored, decimals = meta.big_endian(1), meta.big_endian(4)
    meta.take(1)
    if stored not in _WIDTHS or (declared not in _WIDTHS and declared != _DECIMAL):
        raise Unconfirmed(f"numbers of type {declared} stored as type {stored}")
    high, low = _bound(meta, declared), _bound(meta, declared)
    values = np.frombuffer(content, "<f8") if stored == _DOUBLE else _integers(content, _WIDTHS[stored])
    if len(values) != len(present):
        raise ValueError(f"a page has {len(values)} numbers for {len(present)} rows")
    is_double = column.type == Type.DOUBLE
    if stored == _DOUBLE and not is_double:
        raise Unconfirmed(f"a column of {column.type.name} stored as doubles")
    if encoding == Encoding.ADAPTIVE_DELTA_INTEGRAL and stored != _DOUBLE:
        values = int(high) - values
    elif encoding == Encoding.ADAPTIVE_FLOATING and is_double:
        values = values / 10.0**decimals
    elif encoding not in (Encoding.ADAPTIVE_INTEGRAL, Encoding.DIRECT_COMPRESS):
        raise Unconfirmed(f"the encoding {encoding.name}")
    if column.type != Type.BOOLEAN and not _has_bounds(values[present], low, high, not present.all()):
        raise ValueError(f"a page of {encoding.name} does not decode to its own bounds, {low} and {high}")
    return values.astype(np.float64 if is_double else np.int64)


def _has_bounds(values: np.ndarray, low: Any, high: Any, has_nulls: bool) -> bool:
    if not len(values := values[values == values]):  # No bound counts NaN.
        return True
    least, greatest = values.min().item(), values.max().item()
    # A null may have been counted as a zero.
    return (low, high) in [(least, greatest), *[(min(least, 0), max(greatest, 0))] * has_nulls]


def _bound(meta: Cursor, declared: int) -> int | float:
    if declared == _DOUBLE:
        return float(struct.unpack(">d", meta.take(8))[0])
    if declared == _DECIMAL:  # A scale, and then the unscaled value.
        return int.from_bytes(meta.take(meta.big_endian(2))[1:], "big", signed=True)
    return meta.big_endian(_WIDTHS[declared])


def _integers(content: bytes, width: int) -> np.ndarray:
    padded = np.zeros((len(content) // width, 8), np.uint8)
    padded[:, 8 - width :] = np.frombuffer(content, np.uint8).reshape(-1, width)
    return padded.view("<i8")[:, 0] >> 8 * (8 - width)
