"""Decodes the pages of one column in one blocklet."""

import struct
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from unischema_io import arrays, limits
from unischema_io.codecs.columns import binary_parts, offsets_of, with_nulls
from unischema_io.formats.carbondata.columns import STRINGS, Column, Type, Unconfirmed
from unischema_io.formats.carbondata.numbers import Encoding, decode_numbers
from unischema_io.formats.carbondata.thrift import Cursor, Struct

_NULL_TEXT = b"@NU#LL$!"
_NULL_CODE = 1
_FIRST_DAY = 2**30 - 1
_LONG_LENGTHS = {Encoding.DIRECT_COMPRESS_VARCHAR, Encoding.INT_LENGTH_COMPLEX_CHILD_BYTE_ARRAY}
_OF_BYTES = {Encoding.DIRECT_COMPRESS, Encoding.RLE, *_LONG_LENGTHS}
_OF_DATES = {Encoding.DICTIONARY, Encoding.DIRECT_DICTIONARY, Encoding.RLE}


class Chunk:
    """Raises `Unconfirmed`, or ValueError or LookupError for damage."""

    def __init__(self, column: Column, content: bytes, children: Sequence["Chunk"] = ()) -> None:
        cursor = Cursor(content)
        self._column, self._children, self._meta = column, children, cursor.struct()
        self._body = memoryview(content)[cursor.position :]
        self.page_rows: list[int] = [page[11] for page in self._meta[1]]
        if max(self.page_rows, default=0) > limits.CARBON_PAGE_ROWS:
            raise ValueError(f"a page claims more rows than the limit of {limits.CARBON_PAGE_ROWS}")

    def page(self, number: int) -> pa.Array:
        column, page = self._column, self._meta[1][number]
        kind, encodings = column.arrow_type(), set(map(_encoding, page.get(8, ())))
        if Encoding.INVERTED_INDEX in encodings or page.get(4):
            raise Unconfirmed("the encoding INVERTED_INDEX")
        stored = self._body[self._meta[2][number] :][: self._meta[3][number]]
        content = _decompress(page, stored[: page[3]])
        runs = np.frombuffer(stored[page[3] :][: page.get(5, 0)], ">i4")
        if len(runs) and (runs.min() < 0 or runs.sum(dtype=np.int64) != page[11]):
            raise ValueError("the run lengths of a page do not add up to its rows")
        if column.type in STRINGS:
            _confirm(encodings, _OF_BYTES)
            is_long = column.type != Type.STRING or bool(encodings & _LONG_LENGTHS)
            cells = self._coded(content) if 4 in self._meta else _strings(content, is_long)
        elif column.type == Type.DATE:
            _confirm(encodings, _OF_DATES)
            days = np.frombuffer(content, ">i4").astype(np.int32)
            cells = _masked(days - _FIRST_DAY, days != _NULL_CODE)
        elif column.type == Type.ARRAY:
            _confirm(encodings, _OF_BYTES - {Encoding.RLE})
            cells = _lists(content, self._children[0].page(number))
        else:
            cells = self._numbers(page, encodings, content)
        if len(runs):
            cells = _picked(cells, arrays.wrap(np.repeat(np.arange(len(cells)), runs)))
        if len(cells) != page[11] and column.place >= 0:  # A child may count the rows of its parent.
            raise ValueError(f"a page has {len(cells)} values for {page[11]} rows")
        return cells.cast(kind)

    def _numbers(self, page: Struct, encodings: set[Encoding], content: bytes) -> pa.Array:
        if len(encodings) != 1 or not page.get(9):
            raise Unconfirmed(f"numbers with the encodings {sorted(each.name for each in encodings)}")
        presence, kind = page.get(6, {}), self._column.arrow_type()
        if presence.get(1):
            raise Unconfirmed("a bitmap of the values that are present")
        present = np.ones(page[11], bool)
        present[_set_bits(_decompress(page, presence[2]) if 2 in presence else b"")] = False
        values = decode_numbers(self._column, min(encodings), page[9][0], content, present)
        if not pa.types.is_decimal(kind):
            return _masked(values, present)
        wide = np.column_stack([values, values >> 63])[present]
        return with_nulls(pa.Array.from_buffers(kind, len(wide), [None, pa.py_buffer(wide)]), ~present)

    def _coded(self, content: bytes) -> pa.Array:
        """Values from the local dictionary, which holds those of the codes that this blocklet uses."""
        codes = np.frombuffer(content, np.uint8).reshape(-1, 3) @ np.array([2**16, 2**8, 1])
        used = self._used_codes
        if not np.isin(codes[codes != _NULL_CODE], used).all():
            raise ValueError("a page has a code that its dictionary lacks")
        return _picked(self._dictionary, _masked(np.searchsorted(used, codes), codes != _NULL_CODE))

    @cached_property
    def _used_codes(self) -> np.ndarray:
        return _set_bits(_decompress(self._meta[1][0], self._meta[4][3]))

    @cached_property
    def _dictionary(self) -> pa.Array:
        content = _decompress(self._meta[1][0], self._meta[4][2])
        values = _strings(content, self._column.type != Type.STRING)
        if len(values) != len(self._used_codes):
            raise ValueError(f"a dictionary has {len(values)} values for {len(self._used_codes)} codes")
        return values


def _encoding(number: int) -> Encoding:
    if number not in set(Encoding):
        raise Unconfirmed(f"encoding number {number}")
    return Encoding(number)


def _confirm(encodings: set[Encoding], confirmed: set[Encoding]) -> None:
    if others := encodings - confirmed:
        raise Unconfirmed(f"the encoding {min(others).name}")


def _decompress(page: Struct, stored: bytes | memoryview) -> bytes:
    name = page[1].get(4, b"snappy").decode()
    if name != "snappy":
        raise Unconfirmed(f"the compressor {name!r}")
    size = Cursor(bytes(stored[:10])).varint()
    if size > min(limits.DECOMPRESSED_BYTES, 32 * len(stored)):  # More than snappy can make of so little.
        raise ValueError(f"a page of {len(stored)} bytes claims to hold {size}")
    return bytes(pa.decompress(stored, size, "snappy", asbytes=True)) if size else b""


def _set_bits(bitmap: bytes) -> np.ndarray:
    return np.flatnonzero(np.unpackbits(np.frombuffer(bitmap, np.uint8), bitorder="little"))


def _masked(values: np.ndarray, present: np.ndarray) -> pa.Array:
    return arrays.wrap(values) if present.all() else with_nulls(arrays.wrap(values[present]), ~present)


def _picked(cells: pa.Array, places: pa.Array) -> pa.Array:
    """Runs and dictionaries can make much of little."""
    if pa.types.is_binary(cells.type):
        lengths = arrays.wrap(np.diff(binary_parts(cells)[1])).take(places).drop_null()
        if arrays.view(lengths, np.int64).sum() > limits.DECOMPRESSED_BYTES:
            raise ValueError(f"a page unpacks to more than the limit of {limits.DECOMPRESSED_BYTES} bytes")
    return cells.take(places)


def _strings(content: bytes, is_long: bool) -> pa.Array:
    """Each value follows its length."""
    length = struct.Struct(">I" if is_long else ">H")
    cells, at = [], 0
    while at + length.size <= len(content):
        start = at + length.size
        at = start + length.unpack_from(content, at)[0]
        cells.append(None if (cell := content[start:at]) == _NULL_TEXT else cell)
    if at != len(content):
        raise ValueError("the lengths of a page's strings do not add up")
    return pa.array(cells, pa.binary())


def _lists(content: bytes, items: pa.Array) -> pa.Array:
    if len(content) % 8:
        raise Unconfirmed("arrays that are empty or null")
    counts, firsts = np.frombuffer(content, ">i4").reshape(-1, 2).T
    offsets = offsets_of(counts)
    if counts.min(initial=1) < 1 or offsets[-1] != len(items) or (firsts != offsets[:-1]).any():
        raise Unconfirmed("arrays that are empty or null, or whose items do not lie in order")
    return pa.LargeListArray.from_arrays(arrays.wrap(offsets), items)
