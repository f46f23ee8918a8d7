"""Parquet files of one column, made by hand so that they expand hugely and their footers may say anything."""

import struct

import pyarrow as pa

_I32, _I64, _BINARY, _LIST, _STRUCT = 5, 6, 8, 9, 12
_INT64, _BYTE_ARRAY = 2, 6
_REQUIRED, _REPEATED = 0, 2
_PLAIN, _RLE, _DELTA_BYTE_ARRAY, _RLE_DICTIONARY = 0, 3, 7, 8
_ZSTD = 6


class Long(int):
    """An i64 of Thrift. A plain int is an i32."""


def dictionary_file(entry, values, rows=None, **footer):
    """`entry` again and again: once in each row, or in one list if `rows` is 1."""
    return _repeating(struct.pack("<I", len(entry)) + entry, _BYTE_ARRAY, values, rows, footer)


def list_file(values, **footer):
    """One row, which is a list of zeros."""
    return _repeating(bytes(8), _INT64, values, 1, footer)


def delta_file(rows, as_list=False, **footer):
    """Each value is the one before it, and one more byte. They may all be in one list."""

    def counting(first, step):
        blocks = (_varint(2 * step) + bytes(4)) * -(-(rows - 1) // 128)
        return b"".join(map(_varint, (128, 4, rows, 2 * first))) + blocks

    body = _one_list(rows) * as_list + counting(0, 1) + counting(1, 0) + b"a" * rows
    page, repetition = _data_page(body, rows, _DELTA_BYTE_ARRAY), _REPEATED if as_list else _REQUIRED
    return _file([page], _BYTE_ARRAY, repetition, 1 if as_list else rows, rows, **footer)


def _one_list(values):
    levels = _run(1, 0) + _run(values - 1, 1), _run(values, 1)
    return b"".join(struct.pack("<I", len(each)) + each for each in levels)


def _repeating(entry, kind, values, rows, footer):
    body = _one_list(values) * bool(rows) + b"\x01" + _run(values, 0)
    pages = [_page(entry, {1: 2, 7: {1: 1, 2: _PLAIN}}), _data_page(body, values, _RLE_DICTIONARY)]
    return _file(pages, kind, _REPEATED if rows else _REQUIRED, rows or values, values, **footer)


def _run(count, value):
    return _varint(2 * count) + bytes([value])


def _data_page(body, values, encoding):
    return _page(body, {1: 0, 5: {1: values, 2: encoding, 3: _RLE, 4: _RLE}})


def _page(body, header):
    stored = pa.compress(body, "zstd", asbytes=True)
    head = _thrift(header | {2: len(body), 3: len(stored)})[1]
    return head + stored, len(head) + len(body)


def _file(pages, kind, repetition, rows, values, says=None, groups=1):
    """`says` replaces fields of the chunk's ColumnMetaData. All row groups have the very same pages."""
    stored = b"".join(page for page, _ in pages)
    chunk = {
        1: kind,
        2: [_RLE_DICTIONARY if len(pages) > 1 else _DELTA_BYTE_ARRAY],
        3: [b"x"],
        4: _ZSTD,
        5: Long(values),
    }
    chunk |= {7: Long(len(stored))}
    chunk |= {6: Long(sum(size for _, size in pages)), 9: Long(4 + len(stored) - len(pages[-1][0]))}
    chunk |= {11: Long(4 * (len(pages) > 1))} | {key: Long(value) for key, value in (says or {}).items()}
    group = {1: [{2: Long(4), 3: chunk}], 2: chunk[6], 3: Long(rows)}
    schema = [{4: b"schema", 5: 1}, {1: kind, 3: repetition, 4: b"x"}]
    footer = _thrift({1: 1, 2: schema, 3: Long(rows * groups), 4: [group] * groups})[1]
    return b"PAR1" + stored + footer + struct.pack("<I", len(footer)) + b"PAR1"


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _thrift(value):
    """Its type and its bytes."""
    if isinstance(value, int):
        return _I64 if isinstance(value, Long) else _I32, _varint(2 * value)
    if isinstance(value, bytes):
        return _BINARY, _varint(len(value)) + value
    if isinstance(value, list):
        kinds, items = zip(*map(_thrift, value), strict=True)
        return _LIST, bytes([0xF0 | kinds[0]]) + _varint(len(items)) + b"".join(items)
    fields = ((key, *_thrift(item)) for key, item in value.items())
    return _STRUCT, b"".join(bytes([kind]) + _varint(2 * key) + item for key, kind, item in fields) + b"\0"
