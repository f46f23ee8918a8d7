"""Columns of any other Arrow type, whose cells are Python objects."""

from collections.abc import Mapping
from datetime import date, datetime, time
from decimal import Decimal
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.arrays import view, wrap
from unischema_io.codecs.checked import CheckedCodec
from unischema_io.codecs.columns import find_nulls, objects, offsets_of, select
from unischema_io.codecs.exact import exactly, numpy_type_of
from unischema_io.codecs.faults import among_present, each_cell, owner, refuse, renumbered, show, whole_column
from unischema_io.codecs.nesting import unnest
from unischema_io.codecs.periods import is_period
from unischema_io.codecs.scalar import ScalarCodec
from unischema_io.codecs.types import arrow_type_of, is_bytes, is_list, is_text, type_to_text
from unischema_io.errors import CellError
from unischema_io.fields import UnischemaField
from unischema_io.named_tuples import as_mapping

_DAY_NANOSECONDS = 86_400 * 10**9


class ArrowCodec(CheckedCodec):
    """Stores a field of the type `object` as any Arrow type. Structs and maps are read as dicts."""

    def __init__(self, arrow_type: Any) -> None:
        self.arrow_type = arrow_type_of(arrow_type)

    def settings(self) -> dict[str, Any]:
        return {"arrow_type": type_to_text(self.arrow_type)}

    def __repr__(self) -> str:
        return f"ArrowCodec({self.arrow_type})"

    def storage_type(self, field: UnischemaField) -> pa.DataType:
        if field.shape or field.numpy_dtype is not np.object_:
            raise self.misfit(field, "fields of the type object and the shape ()")
        return self.arrow_type

    def encode_present(self, field: UnischemaField, values: Any) -> pa.Array:
        kind = self.arrow_type
        if isinstance(values, pa.Array) and values.type == kind:
            return values
        if kind == pa.null():
            raise CellError(0, "a value, but the field's type was inferred from nulls alone. Pass a schema")
        if (scalar := scalar_type_of(kind)) is not None:
            return ScalarCodec(kind).encode_column(UnischemaField(field.name, scalar), values)
        if is_list(kind):
            lengths, items = unnest(values)
            offsets = offsets_of(lengths)
            with renumbered(owner(offsets)):
                column = pa.LargeListArray.from_arrays(wrap(offsets), _encode(kind.value_field, items))
            return whole_column(lambda part: part.cast(kind), column)
        cells = _to_python(values) if isinstance(values, pa.Array) else list(values)
        if kind == pa.time64("ns"):
            return _encode_nanoseconds(cells)
        if pa.types.is_struct(kind):
            return _encode_structs(kind, cells)
        if pa.types.is_map(kind):
            return _encode_maps(kind, cells)
        column = whole_column(lambda part: pa.array(part, kind), cells)
        if pa.types.is_time(kind):  # pyarrow drops the zone and the digits that do not fit.
            each_cell(_check_unchanged, zip(cells, column.to_pylist(), strict=True))
        return column

    def decode_present(self, field: UnischemaField, column: pa.Array) -> np.ndarray:
        return objects(_to_python(column), len(column))


def scalar_type_of(kind: pa.DataType) -> Any:
    """The `numpy_dtype` of a field that `ScalarCodec` stores as `kind`. None if there is no such field."""
    if is_text(kind):
        return np.str_
    if is_bytes(kind):
        return np.bytes_
    return Decimal if pa.types.is_decimal(kind) else numpy_type_of(kind)


def _encode(part: pa.Field, values: Any) -> pa.Array:
    """A part of the cells, checked as a field of its own would be."""
    try:
        return ArrowCodec(part.type).encode_column(
            UnischemaField("", object, (), None, part.nullable), values
        )
    except CellError as error:
        raise CellError(error.index, f"in {part.name!r}: {error.reason}") from error.__cause__


def _encode_structs(kind: pa.StructType, cells: list[Any]) -> pa.Array:
    names = {part.name for part in kind}

    def as_dict(cell: Any) -> Mapping[str, Any]:
        if (named := as_mapping(cell)) is None:
            raise CellError(0, f"expected a dict, got {show(cell)}")
        if extra := named.keys() - names:
            raise CellError(0, f"the keys {sorted(extra, key=str)} are not in {kind}")
        return named

    dicts = each_cell(as_dict, cells)
    parts = [_encode(part, [cell.get(part.name) for cell in dicts]) for part in kind]
    return pa.Array.from_buffers(kind, len(cells), [None], children=parts)


def _encode_maps(kind: pa.MapType, cells: list[Any]) -> pa.Array:
    pairs = each_cell(
        lambda cell: [(key, item) for key, item in (cell.items() if isinstance(cell, Mapping) else cell)],
        cells,
    )
    lengths, entries = unnest(pairs)
    offsets = offsets_of(lengths)
    with renumbered(owner(offsets)):
        keys = _encode(kind.key_field, [key for key, _ in entries])
        items = _encode(kind.item_field, [item for _, item in entries])
    return pa.MapArray.from_arrays(wrap(offsets).cast(pa.int32()), keys, items, type=kind)


def _encode_nanoseconds(cells: list[Any]) -> pa.Array:
    """Times of day, each a `datetime.time` or the time since midnight."""

    def since_midnight(cell: Any) -> Any:
        return datetime.combine(date.min, cell) - datetime.min if isinstance(cell, time) else cell

    counts = exactly(each_cell(since_midnight, cells), np.dtype("m8[ns]")).view(np.int64)
    refuse((counts < 0) | (counts >= _DAY_NANOSECONDS), lambda at: f"{show(cells[at])} is not within a day")
    return wrap(counts).view(pa.time64("ns"))


def _check_unchanged(pair: tuple[Any, Any]) -> None:
    if pair[0] != pair[1]:
        raise CellError(0, f"{show(pair[0])} would change to {show(pair[1])}")


def _to_python(column: pa.Array) -> list[Any]:
    """As `to_pylist`, but maps are dicts, and a time that Python cannot hold is NumPy's."""
    kind = column.type
    if (nulls := find_nulls(column)) is not None:
        with among_present(nulls):
            present = iter(_to_python(select(column, ~nulls)))
        return [None if null else next(present) for null in nulls.tolist()]
    if pa.types.is_struct(kind) and kind.num_fields:
        names, parts = [part.name for part in kind], map(_to_python, column.flatten())
        make: Any = dict if len(set(names)) == len(names) else list  # Pairs lose no member.
        return [make(zip(names, row, strict=True)) for row in zip(*parts, strict=True)]
    if pa.types.is_map(kind) or is_list(kind):
        is_map = pa.types.is_map(kind)
        entries = pa.struct([kind.key_field, kind.item_field]) if is_map else None
        lengths, items = unnest(column.cast(pa.list_(entries)) if is_map else column)
        offsets = offsets_of(lengths)
        with renumbered(owner(offsets)):
            flat = list(zip(*map(_to_python, items.flatten()), strict=True)) if is_map else _to_python(items)
        cells = [flat[a:b] for a, b in pairwise(offsets.tolist())]
        return list(map(_as_dict, cells)) if is_map else cells
    if kind == pa.time64("ns"):
        return list(view(column, np.dtype("m8[ns]")))
    if (dtype := numpy_type_of(kind)) is not None and dtype.kind in "Mm":
        if getattr(kind, "unit", None) == "ns" or is_period(kind):
            return list(exactly(column, dtype))
        try:
            return column.to_pylist()
        except (OverflowError, ValueError):
            return [_time_to_python(column[index : index + 1], dtype) for index in range(len(column))]
    return whole_column(lambda part: part.to_pylist(), column)


def _time_to_python(cell: pa.Array, dtype: np.dtype) -> Any:
    try:
        return cell[0].as_py()
    except (OverflowError, ValueError):
        return exactly(cell, dtype)[0]


def _as_dict(pairs: list[tuple[Any, Any]]) -> Any:
    """A map whose keys repeat, or cannot be a dict's, stays a list of pairs, so that nothing is lost."""
    if pairs and isinstance(pairs[0][0], dict | list):
        return pairs
    mapping = dict(pairs)
    return mapping if len(mapping) == len(pairs) else pairs
