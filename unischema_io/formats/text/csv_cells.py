"""Turns CSV rows into columns.

`_carefully` defines the result. Two quicker ways come first, and each gives up on whatever it might misread.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io._native import count_fields, parse_number_rows
from unischema_io.codecs.columns import with_nulls
from unischema_io.errors import SchemaError
from unischema_io.formats.text.framing import NOT_UTF8, Rows
from unischema_io.formats.text.options import CsvOptions
from unischema_io.formats.text.reader import Faults, Layout, as_text, cast, infinite_rows

_PLAIN_NUMBERS = {
    pa.from_numpy_dtype(dtype): dtype
    for dtype in map(np.dtype, ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"))
}
_NUMBER = re.compile(r"[-.\d]|nan|inf", re.IGNORECASE)  # How a null marker that parses would begin.
_INTEGER, _TIME = re.compile(r"-?[0-9]{1,40}"), re.compile(r"\d{4}-|\d\d:|-?\d+$")
_FLOAT = re.compile(r"[-+]?(\d*(\.\d*)?(e[-+]?\d+)?|nan.*|inf|infinity)", re.IGNORECASE)
_TEXT, _BYTES = (pa.string(), pa.large_string()), (pa.binary(), pa.large_binary())


def parse_rows(
    rows: Rows, layout: Layout, columns: pa.Schema, options: CsvOptions
) -> tuple[list[pa.Array], Faults]:
    index_of = {name: index for index, name in enumerate(layout.names)}
    if missing := [name for name in columns.names if name not in index_of]:
        raise SchemaError(f"The header has changed, and no longer has the column {missing[0]!r}.")
    types = {index_of[column.name]: column.type for column in columns}
    if not (options.max_field_length or options.thousands_separator or options.nan_values):
        is_usual = options.decimal_point == "." and not any(map(_NUMBER.match, options.null_values))
        if is_usual and (cells := _plain_numbers(rows, layout, types)):
            return cells, {}
        if not layout.skips_spaces:
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                nulls = ["", *options.null_values]
                cells = _read(rows, layout, types, null_values=nulls, decimal_point=options.decimal_point)
                if not any(map(infinite_rows, cells)):
                    return cells, {}
    return _carefully(rows, layout, types, options)


def _plain_numbers(rows: Rows, layout: Layout, types: dict[int, pa.DataType]) -> list[pa.Array] | None:
    if layout.framing.delimiter not in set(",;|\t ") or not all(t in _PLAIN_NUMBERS for t in types.values()):
        return None
    present = np.ones((len(types), len(rows)), np.uint8)
    described: list[Any] = [None] * len(layout.names)
    for place, (index, kind) in enumerate(types.items()):
        dtype = _PLAIN_NUMBERS[kind]
        described[index] = dtype.kind, arrays.allocate([len(rows) * dtype.itemsize], np.uint8), present[place]
    if not parse_number_rows(rows.data, rows.table, layout.framing, described):
        return None
    validity = [
        None if is_whole else arrays.wrap(own.view(bool)).buffers()[1]
        for own, is_whole in zip(present, present.min(axis=1).tolist(), strict=True)
    ]
    return [
        pa.Array.from_buffers(kind, len(rows), [valid, described[index][1].base])
        for valid, (index, kind) in zip(validity, types.items(), strict=True)
    ]


def _read(rows: Rows, layout: Layout, types: dict[int, pa.DataType], **spelling: Any) -> list[pa.Array]:
    from pyarrow import csv

    content, framing = rows.joined(), layout.framing
    names = list(map(str, range(len(layout.names))))
    table = csv.read_csv(
        pa.BufferReader(content),
        csv.ReadOptions(use_threads=False, block_size=content.size + 1, column_names=names),
        csv.ParseOptions(
            delimiter=framing.delimiter,
            quote_char=framing.quote or False,
            newlines_in_values=True,
            ignore_empty_lines=False,
        ),
        csv.ConvertOptions(
            column_types={names[index]: kind for index, kind in types.items()},
            include_columns=[names[index] for index in types],
            **spelling,
        ),
    )
    return list(map(arrays.single_array, table.columns))


def _carefully(
    rows: Rows, layout: Layout, types: dict[int, pa.DataType], options: CsvOptions
) -> tuple[list[pa.Array], Faults]:
    widths, expected = np.empty(len(rows), np.int64), len(layout.names)
    count_fields(rows.data, rows.table, layout.framing, widths)
    is_misfit = (widths != expected) & (rows.table[:, 1] > rows.table[:, 0])  # An empty line is all nulls.
    faults = {
        row: f"it has {widths[row]} fields, not {expected}" for row in np.flatnonzero(is_misfit).tolist()
    }
    if is_misfit.all():
        return [pa.nulls(len(rows), kind) for kind in types.values()], faults
    stored = _read(rows[~is_misfit], layout, dict.fromkeys(types, pa.large_binary()))
    columns = []
    for (index, kind), cells in zip(types.items(), stored, strict=True):
        cells = with_nulls(cells, is_misfit) if len(cells) < len(rows) else cells
        cells = _without_spaces(cells, layout.framing.quote) if layout.skips_spaces else cells
        values, bad = _convert(cells, kind, options)
        for row in bad:
            faults.setdefault(row, _describe(cells[row].as_py(), str(layout.names[index]), kind, options))
        columns.append(values)
    return columns, faults


def _without_spaces(cells: pa.Array, quote: str | None) -> pa.Array:
    """After a space, the parser has taken quotes for text."""
    import pyarrow.compute as pc

    trimmed = pc.replace_substring_regex(cells, "^ +", "", max_replacements=1)
    if not quote:
        return trimmed
    is_quoted = pc.and_(pc.starts_with(cells, " "), pc.starts_with(trimmed, quote))
    inside = pc.replace_substring(pc.binary_slice(trimmed, 1, -1), 2 * quote, quote)
    return pc.if_else(pc.and_(is_quoted, pc.ends_with(trimmed, quote)), inside, trimmed)


def _convert(cells: pa.Array, kind: pa.DataType, options: CsvOptions) -> tuple[pa.Array, list[int]]:
    """The values, and the places of the cells that have none of this type."""
    values, bad = (cells, []) if kind in _BYTES else as_text(cells)
    if kind in _BYTES or kind in _TEXT:
        values, more = _limited(values, options)
    else:
        values, more = cast(_respelled(values, kind, options), kind, _quick_test(kind))
        more += [row for row in infinite_rows(values) if b"inf" not in cells[row].as_py().lower()]
    return values, bad + more


def _respelled(text: pa.Array, kind: pa.DataType, options: CsvOptions) -> pa.Array:
    """As a cast takes it."""
    import pyarrow.compute as pc

    text = pc.ascii_trim(text, " \t")

    def replace(words: list[str], by: str | None) -> pa.Array:
        return pc.if_else(pc.is_in(text, pa.array(words, text.type)), pa.scalar(by, text.type), text)

    if pa.types.is_floating(kind):
        text = replace(list(options.nan_values), "nan")
    text = replace(["", *options.null_values], None)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        if separator := options.thousands_separator:
            text = pc.replace_substring_regex(text, re.escape(separator) + r"(\d{3})", r"\1")
        if options.decimal_point != ".":  # A point that is left is then no part of a number.
            text = pc.replace_substring(pc.replace_substring(text, ".", "?"), options.decimal_point, ".")
        text = pc.replace_substring_regex(text, r"^\+(\d)", r"\1")
    return text


def _quick_test(kind: pa.DataType) -> Callable[[str], object]:
    """It passes every cell that can be cast, and few others."""
    if pa.types.is_integer(kind):
        limits = np.iinfo(_PLAIN_NUMBERS[kind])
        return lambda cell: (
            limits.min <= int(cell) <= limits.max if _INTEGER.fullmatch(cell) else cell[:1] == "0"
        )
    if pa.types.is_boolean(kind):
        return lambda cell: cell.lower() in ("true", "false", "0", "1")
    return _TIME.match if pa.types.is_temporal(kind) else _FLOAT.fullmatch


def _limited(cells: pa.Array, options: CsvOptions) -> tuple[pa.Array, list[int]]:
    import pyarrow.compute as pc

    limit = options.max_field_length
    if limit is None:
        return cells, []
    too_long = np.flatnonzero(arrays.is_true(pc.greater(pc.binary_length(cells), limit))).tolist()
    if not too_long or options.max_field_length_handling != "truncate":
        return cells, too_long
    if cells.type in _BYTES:
        return pc.binary_slice(cells, 0, limit), []
    texts = cells.to_pylist()  # A character that the limit cuts is left out whole.
    return pa.array(
        [text and text.encode()[:limit].decode(errors="ignore") for text in texts], cells.type
    ), []


def _describe(cell: bytes, name: str, kind: pa.DataType, options: CsvOptions) -> str:
    if (kind in _TEXT or kind in _BYTES) and len(cell) > (options.max_field_length or len(cell)):
        return f"column {name!r} has {len(cell)} bytes, which is more than max_field_length"
    if kind in _TEXT:
        return f"column {name!r} cannot be read, since {NOT_UTF8}"
    return f"column {name!r} has {cell[:60].decode(errors='replace')!r}, which is no {kind}"
