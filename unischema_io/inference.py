"""Schemas for data that comes without one."""

import datetime
from collections.abc import Mapping
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.arrays import empty_table
from unischema_io.codecs import ArrowCodec, ListCodec, ScalarCodec, SparseCodec, codec_for
from unischema_io.codecs.arrow import scalar_type_of
from unischema_io.codecs.columns import as_column, find_nulls, select
from unischema_io.codecs.foreign import field_of_stored, plain_type, shape_and_item
from unischema_io.codecs.nesting import as_sequence, unnest
from unischema_io.codecs.scalar import DECIMAL_PRECISION, DECIMAL_SCALE
from unischema_io.errors import CellError, SchemaError
from unischema_io.fields import UnischemaField
from unischema_io.named_tuples import as_mapping
from unischema_io.schema import Unischema

_NAME = "inferred_schema"


def schema_of_stored(arrow_schema: pa.Schema, name: str = _NAME) -> Unischema:
    """The schema that reads someone else's columns, all of them, with the values that pyarrow gives."""
    return Unischema(name, map(field_of_stored, arrow_schema))


def infer_schema(sample: Any, *, complete: bool = False, name: str = _NAME) -> Unischema:
    """A schema for writing rows like those of `sample`.

    Args:
        sample: a list of dicts, a dict of columns, a pandas frame, or an Arrow schema, table or batch.
        complete: whether the sample is all of the data. Then arrays of one shape get a fixed shape, and a
            field without nulls is not nullable. Otherwise only what the types themselves promise is assumed.
    """
    if isinstance(sample, pa.Schema):
        sample, complete = empty_table(sample), False
    if isinstance(sample, pa.Table | pa.RecordBatch):
        pairs = zip(sample.schema, sample.columns, strict=True)
        return Unischema(name, [_infer_field(f.name, cells, complete, f.nullable) for f, cells in pairs])
    columns = dict(sample.items()) if hasattr(sample, "items") else _columns_of(sample)
    if not columns:
        raise SchemaError("There is no column to infer a schema from. Pass a schema")
    return Unischema(name, [_infer_field(key, cells, complete) for key, cells in columns.items()])


def _columns_of(rows: Any) -> dict[str, list[Any]]:
    dicts = [as_mapping(row) or row for row in rows]
    if strays := [row for row in dicts if not isinstance(row, Mapping)]:
        raise SchemaError(
            f"A row must be a dict from field names to values, not a {type(strays[0]).__name__}"
        )
    return {key: [row.get(key) for row in dicts] for key in dict.fromkeys(chain.from_iterable(dicts))}


def _infer_field(name: str, cells: Any, complete: bool, may_be_null: bool = True) -> UnischemaField:
    if isinstance(cells, str | bytes | Mapping) or getattr(cells, "ndim", None) == 0 or np.isscalar(cells):
        raise SchemaError(f"Column {name!r} must be a list or an array, not a {type(cells).__name__}")
    if isinstance(cells, pa.ChunkedArray) and _is_flat_list(cells.type):
        chunks = (chunk.drop_null() for chunk in cells.chunks)
        lengths = np.concatenate([np.arange(0), *(unnest(chunk)[0] for chunk in chunks)])
        field, has_nulls = _of_arrow(name, pa.nulls(0, cells.type), False), cells.null_count > 0
        field = field._replace(shape=(_common_size(lengths, complete),)) if field.shape else field
    elif isinstance(cells, pa.ChunkedArray) and not shape_and_item(cells.type)[0]:
        # The type says all, and the chunks may be too large to join.
        field, has_nulls = _of_arrow(name, pa.nulls(0, plain_type(cells.type)), False), cells.null_count > 0
        has_nulls |= pa.types.is_dictionary(cells.type) and any(c.dictionary.null_count for c in cells.chunks)
    else:
        column = as_column(cells)
        nulls = find_nulls(column)
        try:
            field = _of_present(name, column if nulls is None else select(column, ~nulls), complete)
        except CellError as error:
            raise _cannot_infer(name, error.reason) from error
        has_nulls = nulls is not None
    nullable = has_nulls or (may_be_null and not complete)
    return field._replace(nullable=nullable and not isinstance(field.codec, SparseCodec))


def _is_flat_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType) and pa.types.is_primitive(kind.value_type)


def _cannot_infer(name: str, reason: str) -> SchemaError:
    return SchemaError(f"Cannot infer the type of {name!r}: {reason}. Convert its values, or pass a schema")


def _of_present(name: str, column: Any, complete: bool) -> UnischemaField:
    if isinstance(column, pa.Array):
        return _of_arrow(name, column, complete)
    if isinstance(column, list):
        return _of_python(name, column, complete)
    if hasattr(column, "tocsr"):
        return UnischemaField(name, column.dtype, column.shape[1:], SparseCodec())
    if column.dtype.kind == "O":
        return _of_lists(name, column, complete)
    has_holes = column.ndim > 1 and np.ma.is_masked(column)
    return UnischemaField(name, column.dtype, column.shape[1:], ListCodec() if has_holes else None)


def _of_arrow(name: str, column: pa.Array, complete: bool) -> UnischemaField:
    kind = plain_type(column.type)
    shape, item = shape_and_item(kind)
    dtype = np.dtype("M8[D]") if pa.types.is_date(item) else scalar_type_of(item)
    if dtype is None:
        return UnischemaField(name, object, (), ArrowCodec(kind))
    options: dict[str, Any] = {"timezone": item.tz} if getattr(item, "tz", None) else {}
    if dtype is Decimal:
        options = {
            "precision": max(item.precision - min(item.scale, 0), item.scale),
            "scale": max(item.scale, 0),
        }
    if not shape:
        return UnischemaField(name, dtype, (), ScalarCodec(**options) if options else None)
    if isinstance(kind, pa.FixedShapeTensorType):
        return UnischemaField(
            name, dtype, shape, ListCodec() if column.storage.flatten().null_count else None
        )
    sizes = []
    for size in shape:
        lengths, column = unnest(column.drop_null())
        sizes.append(_common_size(lengths, complete) if size is None else size)
    return UnischemaField(name, dtype, sizes, ListCodec(**options))


def _common_size(sizes: np.ndarray, complete: bool) -> int | None:
    return int(sizes[0]) if complete and len(sizes) and sizes[0] and (sizes == sizes[0]).all() else None


def _of_python(name: str, cells: list[Any], complete: bool) -> UnischemaField:
    if not cells:
        return UnischemaField(name, object, (), ArrowCodec(pa.null()))
    examples = list(dict(zip(map(type, cells), cells, strict=True)).values())
    if all(as_mapping(cell) is not None for cell in examples):
        dicts = [as_mapping(cell) or {} for cell in cells]
        return UnischemaField(name, object, (), ArrowCodec(_of_dicts(name, dicts, complete)))
    if any(
        hasattr(cell, "tocsr") or (hasattr(cell, "toArray") and hasattr(cell, "indices")) for cell in examples
    ):
        first = cells[0]
        dtype, size = (first.dtype, first.shape[-1]) if hasattr(first, "tocsr") else (np.float64, len(first))
        return UnischemaField(name, dtype, (size,), SparseCodec())
    if any(isinstance(cell, list | tuple | range) for cell in examples):
        return _of_lists(name, cells, complete)
    if any(_is_array(cell) for cell in examples):
        return _of_arrays(name, cells, complete)
    return _of_scalars(name, cells, examples, complete)


def _is_array(cell: Any) -> bool:
    return hasattr(cell, "toArray") or (hasattr(cell, "__array__") and not isinstance(cell, np.generic))


def _of_arrays(name: str, cells: list[Any], complete: bool) -> UnischemaField:
    arrays = [np.asanyarray(as_sequence(cell) if hasattr(cell, "toArray") else cell) for cell in cells]
    shapes = {array.shape for array in arrays}
    if len(set(map(len, shapes))) > 1:
        raise _cannot_infer(
            name, f"it has arrays of the shapes {min(shapes, key=len)} and {max(shapes, key=len)}"
        )
    dtypes = {array.dtype for array in arrays if array.size} or {arrays[0].dtype}
    if arrays[0].ndim and (np.dtype(object) in dtypes or any(map(np.ma.is_masked, arrays))):
        return _of_lists(name, arrays, complete)
    shape = [_common_size(sizes, complete) for sizes in np.array(list(shapes)).T]
    return UnischemaField(name, _common_dtype(name, dtypes), shape)


def _of_lists(name: str, cells: Any, complete: bool) -> UnischemaField:
    lengths, items = unnest(cells)
    item = _infer_field(name, items, complete)
    if item.numpy_dtype is np.object_:
        return item._replace(codec=ArrowCodec(pa.list_(item.codec.arrow_type)))
    codec = item.codec if isinstance(item.codec, ListCodec) else ListCodec(**_item_options(item.codec))
    return UnischemaField(name, item.numpy_dtype, (_common_size(lengths, complete), *item.shape), codec)


def _item_options(codec: ScalarCodec | None) -> dict[str, Any]:
    if codec is None:
        return {}
    stored = codec.arrow_type
    return {"precision": stored.precision, "scale": stored.scale} if stored else {"timezone": codec.timezone}


def _of_dicts(name: str, cells: list[Mapping[Any, Any]], complete: bool) -> pa.DataType:
    def type_of(part: str, values: list[Any]) -> pa.DataType:
        field = _infer_field(f"{name}.{part}", values, complete)
        if field.dtype.kind == "c":
            raise _cannot_infer(field.name, "a dict cannot hold complex numbers")
        if field.shape and field.codec is None:
            field = field._replace(codec=ListCodec())
        stored = codec_for(field).storage_type(field)
        return (
            pa.from_numpy_dtype(field.dtype) if field.dtype.kind in "Mm" and stored == pa.int64() else stored
        )

    keys = list(dict.fromkeys(chain.from_iterable(cells)))
    if keys and all(isinstance(key, str) for key in keys):
        return pa.struct([(key, type_of(key, [cell.get(key) for cell in cells])) for key in keys])
    items = [item for cell in cells for item in cell.values()]
    return pa.map_(type_of("key", keys) if keys else pa.string(), type_of("value", items))


def _of_scalars(name: str, cells: list[Any], examples: list[Any], complete: bool) -> UnischemaField:
    if all(isinstance(cell, datetime.time) for cell in examples):
        return UnischemaField(name, object, (), ArrowCodec(pa.time64("us")))
    if all(isinstance(cell, Decimal | int) for cell in examples) and Decimal in map(type, examples):
        return _of_decimals(name, cells, complete)
    if any(isinstance(cell, np.datetime64 | np.timedelta64) or hasattr(cell, "asm8") for cell in examples):
        examples = cells  # Each has a unit of its own.
    dtype = _common_dtype(name, {_dtype_of(name, cell) for cell in examples})
    if dtype == np.int64:
        numbers = cells if set(map(type, examples)) == {int} else list(map(int, cells))
        low, high = min(numbers), max(numbers)
        if low < -(2**63) or high >= 2**63:
            fits = low >= 0 and high < 2**64
            return UnischemaField(name, np.uint64) if fits else _of_decimals(name, cells, True)
    zoned = {getattr(cell, "tzinfo", None) is not None for cell in cells} if dtype.kind == "M" else set()
    if len(zoned) > 1:
        raise _cannot_infer(name, "some of its times have a zone and some have none")
    return UnischemaField(name, dtype, (), ScalarCodec(timezone="UTC") if True in zoned else None)


def _dtype_of(name: str, value: Any) -> np.dtype:
    if isinstance(value, np.generic) or hasattr(value, "asm8"):
        return getattr(value, "asm8", value).dtype
    if isinstance(value, bytearray | memoryview):
        return np.dtype(bytes)
    for kind in (bool, int, float, complex, str, bytes, datetime.datetime, datetime.date, datetime.timedelta):
        if isinstance(value, kind):
            return np.dtype(UnischemaField(name, kind).numpy_dtype)
    raise _cannot_infer(name, f"it holds a {type(value).__name__}, which needs a codec")


def _common_dtype(name: str, dtypes: set[np.dtype]) -> np.dtype:
    if len({"number" if dtype.kind in "biufc" else dtype.kind for dtype in dtypes}) > 1:
        raise _cannot_infer(name, f"it mixes {' and '.join(sorted({dtype.name for dtype in dtypes}))}")
    common = np.result_type(*dtypes)
    # NumPy's answer to uint64 with a signed integer is a float, which would lose digits.
    return np.dtype(np.int64) if common.kind == "f" and all(d.kind in "biu" for d in dtypes) else common


def _of_decimals(name: str, cells: list[Any], complete: bool) -> UnischemaField:
    numbers = [Decimal(cell if isinstance(cell, Decimal) else int(cell)) for cell in cells]
    finite = [number for number in numbers if number.is_finite()] or [Decimal(0)]
    whole = max(0, *(number.adjusted() + 1 for number in finite))
    scale = max(0, *(-int(number.as_tuple().exponent) for number in finite))
    if not complete:
        scale = max(scale, min(DECIMAL_SCALE, DECIMAL_PRECISION - whole))
    if whole + scale > 76:
        raise _cannot_infer(name, f"its numbers need {whole + scale} digits, and a decimal column has 76")
    codec = ScalarCodec(precision=max(DECIMAL_PRECISION, whole + scale), scale=scale)
    return UnischemaField(name, Decimal, (), codec)
