"""Reads JSON Lines: by pyarrow where that gives the values as written, and otherwise line by line."""

import json
import math
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io import arrays, limits
from unischema_io._native import count_json_keys
from unischema_io.arguments import unique_keys
from unischema_io.codecs.faults import CONVERSION_ERRORS
from unischema_io.codecs.types import is_list
from unischema_io.errors import DecodeError
from unischema_io.formats.text.findings import Findings, Kind
from unischema_io.formats.text.framing import NOT_UTF8, Lines, Rows
from unischema_io.formats.text.options import JsonOptions
from unischema_io.formats.text.reader import BLOCK_BYTES, Faults, Layout, LineReader, infinite_rows


class _Spelled(float):
    """A number that keeps its digits, for a column of text or decimals."""

    text: str

    def __init__(self, text: str) -> None:
        self.text = text


_KINDS = {bool: Kind.BOOLEAN, float: Kind.FLOAT, str: Kind.TEXT, list: Kind.LIST, dict: Kind.OBJECT}
_INFINITE_FROM = {16: 2**16 - 2**4, 32: 2**128 - 2**103, 64: math.inf}  # By a float's bits.
_TEXT = pa.string(), pa.large_string()


class JsonReader(LineReader):
    extensions, options_type = (".jsonl", ".ndjson", ".json"), JsonOptions

    def declared(self, layout: Layout) -> dict[str, pa.DataType]:
        return dict(self.options.column_types)

    def survey(self, rows: Rows, layout: Layout) -> Findings:
        findings: Findings = {}
        with suppress(ValueError):
            table = _by_pyarrow(rows, None)
            cells = zip(table.column_names, table.columns, strict=True)
            return {"fields": {name: _of_column(arrays.single_array(each)) for name, each in cells}}
        for row in range(len(rows)):
            with suppress(ValueError):
                _note(findings, _load(rows, row), 0)
        return findings

    def columns(
        self, layout: Layout, findings: Findings, reopen: Callable[[], Lines]
    ) -> dict[str, pa.DataType]:
        if len(findings.get("fields", ())) > limits.COLUMNS:
            raise DecodeError(f"{reopen().url} has more keys than the limit of {limits.COLUMNS} columns.")
        if not findings.get("fields"):
            lines = reopen()
            rows = lines.peek(layout.framing, BLOCK_BYTES, most=1)
            if len(rows):
                fault = _line_by_line(rows)[1].get(0, "it has no keys")
                raise DecodeError(
                    f"{lines.url} is not JSON Lines, which has one whole object on each line. "
                    f"See line {rows.lines[0]}: {fault}."
                )
        return {name: self.options.column_types.get(name, pa.null()) for name in findings.get("fields", {})}

    def parse(self, rows: Rows, layout: Layout, columns: pa.Schema) -> tuple[list[pa.Array], Faults]:
        with suppress(ValueError, NotImplementedError):
            cells = list(map(arrays.single_array, _by_pyarrow(rows, columns).columns))
            if not any(map(_has_infinity, cells)):
                return cells, {}
        objects, faults = _line_by_line(rows)
        return [_column([each.get(c.name) for each in objects], c, faults) for c in columns], faults


def _line_by_line(rows: Rows) -> tuple[list[dict[str, Any]], Faults]:
    objects: list[dict[str, Any]] = []
    faults: Faults = {}
    for row in range(len(rows)):
        try:
            objects.append(_load(rows, row))
        except ValueError as error:
            objects.append({})
            faults[row] = str(error)
    return objects, faults


def _by_pyarrow(rows: Rows, columns: pa.Schema | None) -> pa.Table:
    import pyarrow.json

    if not len(rows) or (rows.first_bytes != ord("{")).any():
        raise ValueError("A line is no object.")
    content = rows.joined()
    if columns is None and count_json_keys(np.frombuffer(content, np.uint8)) > limits.OBJECT_KEYS:
        raise ValueError("The keys may be data, and pyarrow would make a column of each.")
    table = pyarrow.json.read_json(
        pa.BufferReader(content),
        pyarrow.json.ReadOptions(use_threads=False, block_size=content.size + 1),
        pyarrow.json.ParseOptions(
            explicit_schema=columns, unexpected_field_behavior="infer" if columns is None else "ignore"
        ),
    )
    table.validate(full=True)  # The parser passes bytes that are not UTF-8.
    if len(table) != len(rows):
        raise ValueError("Objects and lines do not match.")
    return table


def _has_infinity(cells: pa.Array) -> bool:
    if pa.types.is_struct(cells.type):
        return any(map(_has_infinity, cells.flatten()))
    return _has_infinity(cells.flatten()) if is_list(cells.type) else bool(infinite_rows(cells))


def _of_column(cells: pa.Array, depth: int = 1) -> Findings:
    """Raises ValueError where pyarrow may have changed a value."""
    import pyarrow.compute as pc

    kind = cells.type
    if cells.null_count == len(cells):
        return {}
    if depth >= limits.JSON_COLUMN_DEPTH:
        return {"kinds": Kind.TEXT}
    if pa.types.is_list(kind):
        return {"kinds": Kind.LIST, "item": _of_column(cells.flatten(), depth + 1)}
    if pa.types.is_struct(kind):
        parts = zip(kind, cells.flatten(), strict=True)
        return {"kinds": Kind.OBJECT, "fields": {f.name: _of_column(part, depth + 1) for f, part in parts}}
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        return {"kinds": Kind.BOOLEAN if pa.types.is_boolean(kind) else Kind.TEXT}
    low, high = pc.min_max(cells).as_py().values()
    if pa.types.is_integer(kind):
        return {"kinds": _of_integer(low) | _of_integer(high)}
    if max(-low, high) >= 2**53:
        raise ValueError("This may have been an integer.")
    return {"kinds": Kind.FLOAT}


def _of_integer(value: int) -> int:
    if not -(2**63) <= value < 2**64:
        return Kind.TEXT
    beyond = Kind.BEYOND_FLOAT * (abs(value) > 2**53) | Kind.BEYOND_SIGNED * (value >= 2**63)
    return Kind.INTEGER | Kind.NEGATIVE * (value < 0) | beyond


def _note(findings: Findings, value: Any, depth: int) -> None:
    if value is None:
        return
    if isinstance(value, _Spelled):
        value = value.text if math.isinf(value) else float(value)
    kind = Kind.TEXT if depth >= limits.JSON_COLUMN_DEPTH else _KINDS.get(type(value)) or _of_integer(value)
    findings["kinds"] = findings.get("kinds", 0) | kind
    for item in value if kind == Kind.LIST else ():
        _note(findings.setdefault("item", {}), item, depth + 1)
    for name, field in value.items() if kind == Kind.OBJECT else ():
        _note(findings.setdefault("fields", {}).setdefault(name, {}), field, depth + 1)


def parse_json(text: str, keeps_digits: bool = False) -> Any:
    """Raises ValueError, with what is wrong."""
    try:
        return (_SPELLING_DECODER if keeps_digits else _DECODER).decode(text)
    except UnicodeError:
        raise ValueError(NOT_UTF8) from None
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON at character {error.pos + 1} ({error.msg})") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _load(rows: Rows, row: int) -> dict[str, Any]:
    """Raises ValueError, with what is wrong."""
    try:
        value = parse_json(rows.text(row).tobytes().decode(), keeps_digits=True)
    except UnicodeError:
        raise ValueError(NOT_UTF8) from None
    if not isinstance(value, dict):
        raise ValueError("it is not a JSON object")
    return value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = unique_keys(pairs)
    "".join(found).encode()  # Half of a surrogate pair cannot name a column.
    return found


_encode = json.JSONEncoder(ensure_ascii=False).encode
_DECODER = json.JSONDecoder(object_pairs_hook=_object)
_SPELLING_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=_Spelled)


def _column(values: list[Any], column: pa.Field, faults: Faults) -> pa.Array:
    kind = column.type
    with suppress(*CONVERSION_ERRORS, RecursionError):
        return pa.array([_fitted(value, kind) for value in values], kind)
    cells = []
    for row, value in enumerate(values):
        try:
            cells.append(pa.array([_fitted(value, kind)], kind))
        except (*CONVERSION_ERRORS, RecursionError):
            faults.setdefault(row, f"{column.name!r} is {_shown(value)}, which is no {kind}")
            cells.append(pa.nulls(1, kind))
    return pa.concat_arrays(cells)


def _shown(value: Any) -> str:
    with suppress(RecursionError):
        return json.dumps(value)[:60]
    return "nested too deeply"


def _as_json(value: Any) -> str:
    """As `json.dumps`, which would round numbers that have many digits, and make large ones infinite."""
    if isinstance(value, list):
        return f"[{', '.join(map(_as_json, value))}]"
    if isinstance(value, dict):
        members = map("{}: {}".format, map(_encode, value), map(_as_json, value.values()))
        return f"{{{', '.join(members)}}}"
    return value.text if isinstance(value, _Spelled) else _encode(value)


def _fitted(value: Any, kind: pa.DataType) -> Any:
    """The value as `pa.array` takes it for this type. In a column of text, any other value is its JSON."""
    if value is None:
        return None
    if kind in _TEXT:
        return value if isinstance(value, str) else _as_json(value)
    if is_list(kind) and isinstance(value, list):
        return [_fitted(item, kind.value_type) for item in value]
    if pa.types.is_struct(kind) and isinstance(value, dict):
        return {field.name: _fitted(value.get(field.name), field.type) for field in kind}
    if pa.types.is_temporal(kind) and isinstance(value, str):
        return pa.scalar(value).cast(kind)
    if pa.types.is_decimal(kind):
        return Decimal(value.text if isinstance(value, _Spelled) else str(value))
    if pa.types.is_floating(kind) and type(value) in (int, _Spelled):
        if abs(value) >= _INFINITE_FROM[kind.bit_width]:
            raise OverflowError
        return float(value)
    is_cut = pa.types.is_integer(kind) and isinstance(value, float) and not value.is_integer()
    if is_cut or pa.types.is_nested(kind) or isinstance(value, bool) != pa.types.is_boolean(kind):
        raise TypeError("pyarrow would change this value without a word.")
    return value
