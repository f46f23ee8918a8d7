"""Checks values that came from Python against a field, and gives them the form of a decoded column."""

from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io.codecs import SparseCodec, codec_for
from unischema_io.codecs.columns import as_column, find_nulls, is_null, masked, objects, select
from unischema_io.codecs.exact import exactly
from unischema_io.codecs.faults import among_present, each_cell, owner, refuse, renumbered, show
from unischema_io.codecs.foreign import field_of_stored
from unischema_io.codecs.nesting import as_array, wrong_shape
from unischema_io.errors import CellError
from unischema_io.extras import require
from unischema_io.fields import UnischemaField, shape_fits
from unischema_io.readers.blocks import cells

_OBJECT_TYPES = {np.str_: str, np.bytes_: bytes, Decimal: Decimal, np.object_: object}
_NUMBER_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


def conform(field: UnischemaField, values: Any, for_rows: bool = False) -> Any:
    """The column of `field` with these values. Raises `CellError` for one that does not fit."""
    column = as_column(values)
    if isinstance(column, pa.Array):
        stored = field_of_stored(pa.field(field.name, column.type))
        codec = codec_for(stored)
        column = as_column(codec.decode_column(stored, column.cast(codec.storage_type(stored))))
    if _is_sparse(field, column):
        return _sparse(field, column)
    nulls = find_nulls(column)
    if nulls is None:
        return _present(field, column)
    if not field.nullable:
        refuse(nulls, lambda _: "a null, but the field is not nullable")
    with among_present(nulls):
        present = _present(field, select(column, ~nulls))
    # For rows, since a mask cannot tell a null cell from one with no items.
    return masked(objects(cells(present), len(present)) if for_rows else present, nulls)


def edit_entry(name: str, value: Any, is_column: bool, nullable: bool = False) -> str:
    """The entry of `edit_fields` that would describe this cell or column, as a user would type it."""
    if is_column:
        column = as_column(value) if np.iterable(value) else [value]
        found = column.to_pylist() if isinstance(column, pa.Array) else column
        found = found if isinstance(found, list) else cells(found)
        present = [cell for cell in found if not is_null(cell)]
        nullable, value = nullable or len(present) < len(found), next(iter(present), None)
    try:
        array = value if hasattr(value, "tocsr") else np.asarray(value)
    except ValueError:
        array = np.empty((), object)
    words = {"U": "np.str_", "S": "np.bytes_", "b": "np.bool_", "O": "object"}
    words |= {"M": repr(array.dtype.name), "m": repr(array.dtype.name)}
    dtype = "Decimal" if isinstance(value, Decimal) else words.get(array.dtype.kind, f"np.{array.dtype.name}")
    shape = array.shape[-1:] if hasattr(value, "tocsr") else array.shape
    return f"({name!r}, {dtype}, {shape}, {nullable})"


def _is_sparse(field: UnischemaField, column: Any) -> bool:
    first = column[0] if isinstance(column, list) and column else column
    return isinstance(field.codec, SparseCodec) or hasattr(first, "tocsr")


def _sparse(field: UnischemaField, column: Any) -> Any:
    sparse = require("scipy.sparse", "sparse")
    if isinstance(column, list):
        refuse(np.array([not sparse.issparse(row) for row in column], bool), lambda _: "not a sparse row")
        column = sparse.vstack(column) if column else sparse.csr_matrix((0, *field.shape), dtype=field.dtype)
    if not sparse.issparse(column):
        raise CellError(0, "expected a sparse matrix")
    if not shape_fits(column.shape[1:], field.shape):
        raise CellError(0, wrong_shape(field.shape, column.shape[1:]))
    matrix = sparse.csr_matrix(column)
    with renumbered(owner(matrix.indptr)):
        return sparse.csr_matrix((_items(field, matrix.data), matrix.indices, matrix.indptr), matrix.shape)


def _present(field: UnischemaField, column: Any) -> np.ndarray:
    shape: Any = field.shape
    if isinstance(column, np.ndarray) and None not in shape:
        if column.shape[1:] != shape and len(column):
            raise CellError(0, wrong_shape(shape, column.shape[1:]))
        with renumbered(lambda item: item * len(column) // max(column.size, 1)):
            return _items(field, column).reshape(len(column), *shape)
    if not shape:
        return _scalars(field, column)
    found = each_cell(lambda cell: _cell(field, as_array(cell, shape)), column)
    if None in shape:
        return objects(found, len(found))
    if not found:
        return np.empty((0, *shape), field.dtype)
    if any(type(cell) is not np.ndarray for cell in found):
        return np.ma.stack(found)
    return np.stack(
        found, out=None if field.dtype == object else arrays.allocate((len(found), *shape), field.dtype)
    )


def _cell(field: UnischemaField, array: np.ndarray) -> np.ndarray:
    """Ragged cells may hold NumPy's own strings, as those of NdarrayCodec do."""
    is_text = array.dtype.kind in "US" and array.dtype.type is field.numpy_dtype
    return array if is_text and None in field.shape else _items(field, array)


def _items(field: UnischemaField, array: np.ndarray) -> np.ndarray:
    """An array of any shape, in the field's dtype."""
    if array.dtype == field.dtype and array.dtype != object:
        return array
    if np.ma.is_masked(array):
        holes = np.ma.getmaskarray(array).ravel()
        return masked(_items(field, np.asarray(array).ravel()[~holes]), holes).reshape(array.shape)
    flat = np.asarray(array).ravel()
    if object in (array.dtype, field.dtype):
        return _scalars(field, flat.tolist()).reshape(array.shape)
    if flat.size and not _may_hold(field.dtype, array.dtype):
        raise CellError(0, f"expected {field.dtype_name}, got {array.dtype.name}")
    return exactly(flat, field.dtype).reshape(array.shape)


def _scalars(field: UnischemaField, values: list[Any]) -> np.ndarray:
    wanted = _OBJECT_TYPES.get(field.numpy_dtype)
    if field.dtype != object:
        wrong = {kind for kind in set(map(type, values)) if not _may_hold(field.dtype, _number_dtype(kind))}
    else:
        wrong = {kind for kind in set(map(type, values)) if not issubclass(kind, wanted or object)}
    if wrong:
        index = next(index for index, value in enumerate(values) if type(value) in wrong)
        found = f"the {type(values[index]).__name__} {show(values[index])}"
        raise CellError(index, f"expected {field.dtype_name}, got {found}")
    return objects(values, len(values)) if field.dtype == object else exactly(values, field.dtype)


def _number_dtype(kind: type) -> np.dtype:
    is_number = kind in (bool, int, float, complex) or issubclass(kind, np.number)
    return np.dtype(kind if is_number else object)


def _may_hold(declared: np.dtype, found: np.dtype) -> bool:
    """Floats in an integer field are refused even when whole, so that the fault shows in the first batch."""
    return _NUMBER_RANKS.get(found.kind, 0) <= _NUMBER_RANKS.get(declared.kind, 3)
