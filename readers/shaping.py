"""`fill_nulls` and `pad`: the options that make a column fit a tensor."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np

from unischema_io import arrays
from unischema_io._native import pad_rows
from unischema_io.codecs import ListCodec, SparseCodec
from unischema_io.codecs.columns import bytes_of, filled, is_word, objects
from unischema_io.errors import SchemaError
from unischema_io.fields import UnischemaField
from unischema_io.readers.blocks import Block
from unischema_io.readers.blocks import cells as row_cells
from unischema_io.readers.decode import field_named
from unischema_io.schema import Unischema


class FillNulls:
    """Takes a value for each field, or one for all the fields of numbers that can hold a null."""

    def __init__(self, schema: Unischema, values: Any) -> None:
        if not isinstance(values, Mapping):
            values = {name: values for name, field in schema.fields.items() if _has_null_numbers(field)}
        fields = {name: field_named(schema, name, "fill_nulls") for name in values}
        self._fills = [(field, _fitting(field, values[name], "fill_nulls")) for name, field in fields.items()]
        required = {name: field._replace(nullable=False) for name, field in fields.items()}
        self.schema = Unischema(schema.name, {**schema.fields, **required}.values())

    def __call__(self, block: Block) -> Block:
        whole = {field.name: _filled(block.columns[field.name], field, value) for field, value in self._fills}
        return replace(block, columns={**block.columns, **whole})


class PadRagged:
    """Pads each batch to its own longest cell. A length has an entry for each free dimension."""

    def __init__(self, schema: Unischema, values: Mapping[str, Any]) -> None:
        self._pads = {}
        fields = dict(schema.fields)
        for name, value in values.items():
            field = field_named(schema, name, "pad")
            # An inferred shape is fixed where the cells happened to have one length.
            free = [axis for axis, size in enumerate(field.shape) if size is None] or [0]
            if not field.shape or isinstance(field.codec, SparseCodec):
                raise SchemaError(f"pad names {name!r}, whose shape {field.shape} has no free dimension.")
            if f"{name}_length" in fields:
                raise SchemaError(f"pad would add {name}_length, but a field already has that name.")
            self._pads[name] = field, _fitting(field, value, "pad"), free
            length_shape = () if len(free) == 1 else (len(free),)
            fields[f"{name}_length"] = UnischemaField(
                f"{name}_length", np.int64, length_shape, None, field.nullable
            )
        self.schema = Unischema(schema.name, fields.values())

    def __call__(self, block: Block) -> Block:
        columns = dict(block.columns)
        for name, (field, value, free) in self._pads.items():
            cells = (
                np.asarray(columns[name]).tolist()
                if columns[name].dtype == object
                else row_cells(columns[name])
            )
            nulls = [row for row, cell in enumerate(cells) if cell is None]
            for row in nulls:
                cells[row] = _blank(field, value)
            sizes = map(len, cells) if len(field.shape) == 1 else chain(*map(attrgetter("shape"), cells))
            shapes = np.array(list(sizes), np.int64).reshape(len(cells), len(field.shape))
            columns[name] = _stacked(cells, shapes, field, value)
            lengths = np.ascontiguousarray(shapes[:, free[0] if len(free) == 1 else free])
            if nulls:
                lengths = np.ma.array(lengths)
                lengths[nulls] = np.ma.masked
            columns[f"{name}_length"] = lengths
        return replace(block, columns=columns)


def _has_null_numbers(field: UnischemaField) -> bool:
    return field.dtype.kind in "biufc" and (field.nullable or isinstance(field.codec, ListCodec))


def _fitting(field: UnischemaField, value: Any, option: str) -> Any:
    """The value in the field's dtype. NumPy alone would wrap -1 or truncate 0.5 without a word."""
    if field.dtype == object:
        return value
    try:
        with np.errstate(all="ignore"):
            fitted = np.asarray(value).astype(field.dtype)
        fits = value is not None and fitted.ndim <= len(field.shape)
        if fits and (field.dtype.kind not in "biu" or np.all(fitted == value)):
            return fitted[()]
    except (TypeError, ValueError, OverflowError):
        pass
    raise SchemaError(f"{option} gives {value!r} for field {field.name!r}, which holds {field.dtype}.")


def _blank(field: UnischemaField, value: Any) -> Any:
    """What stands in for a null cell. Its free dimensions are empty, unless the value is a whole cell."""
    if not field.shape or np.ndim(value) == len(field.shape):
        return value
    return np.full([size or 0 for size in field.shape], value, field.dtype)


def _filled(column: Any, field: UnischemaField, value: Any) -> Any:
    if not isinstance(column, np.ndarray):
        return column
    if column.dtype != object:
        is_masked = isinstance(column, np.ma.MaskedArray)
        return filled(np.asarray(column), np.ma.getmaskarray(column), value) if is_masked else column
    cells = np.asarray(column).ravel().tolist()
    if column.ndim > 1 or not field.shape:
        return objects((value if cell is None else cell for cell in cells), len(cells)).reshape(column.shape)
    item = field._replace(shape=())
    return objects(
        (_blank(field, value) if c is None else _filled(c, item, value) for c in cells), len(cells)
    )


def _stacked(cells: list[np.ndarray], shapes: np.ndarray, field: UnischemaField, value: Any) -> np.ndarray:
    longest = map(max, shapes.max(0, initial=0).tolist(), [size or 0 for size in field.shape])
    shape = len(cells), *longest
    out = np.empty(shape, object) if field.dtype == object else arrays.allocate(shape, field.dtype)
    is_masked = bool(set(map(type, cells)) - {np.ndarray})
    is_plain = not is_masked and out.ndim == 2 and is_word(out.dtype) and isinstance(value, np.generic)
    is_alike = is_plain and list(map(attrgetter("dtype"), cells)).count(out.dtype) == len(cells)
    if is_alike and pad_rows(cells, bytes_of(np.array(value)), bytes_of(out)):
        return out
    out[...] = value
    if is_masked:
        out = np.ma.array(out)
    if None in field.shape[1:]:
        for row, cell in enumerate(cells):
            out[row][tuple(map(slice, cell.shape))] = cell
    else:
        for row, cell in enumerate(cells):
            out[row, : len(cell)] = cell
    return out
