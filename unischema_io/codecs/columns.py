"""Small operations on columns, whether they are Python lists, NumPy arrays or Arrow arrays."""

from collections.abc import Iterable, Sequence
from itertools import compress, repeat
from operator import is_
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io._native import fill_holes
from unischema_io.arrays import allocate, is_true, single_array, view, wrap

# By name, so that pandas need not be imported.
_NULL_TYPE_NAMES = frozenset({"NoneType", "NAType", "NaTType", "MaskedConstant"})
_NUMPY_INSIDE = ("SparseDtype", "NumpyEADtype", "PandasDtype")
_TIME_SCALARS = (np.datetime64, np.timedelta64)


def as_column(values: Any) -> Any:
    """A list, a NumPy array or a plain Arrow array, from whatever holds a column."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        column = single_array(values)
        if isinstance(column, pa.DictionaryArray):
            return as_column(column.dictionary_decode())
        if isinstance(column, pa.StringViewArray):
            return column.cast(pa.large_string())
        return column.cast(pa.large_binary()) if isinstance(column, pa.BinaryViewArray) else column
    if (plain := of_series(values)) is not values:
        return as_column(plain)
    if hasattr(values, "tocsr"):
        return values.tocsr()
    if not hasattr(values, "__array__"):
        return values if isinstance(values, list) else list(values)
    array = np.asarray(values) if isinstance(values, np.matrix) else np.asanyarray(values)
    return array.tolist() if array.ndim == 1 and array.dtype.kind in "OT" else array


def of_series(values: Any) -> Any:
    """A column of pandas or polars as a NumPy or Arrow array. Anything else is left as it is.

    Their own way to NumPy turns integers with a null into floats.
    """
    if isinstance(values, pa.ChunkedArray) or len(getattr(values, "shape", ())) != 1:
        return values
    if not hasattr(values, "isna"):
        return pa.chunked_array(values) if hasattr(values, "__arrow_c_stream__") else values
    if not isinstance(values.dtype, np.dtype) and type(values.dtype).__name__ not in _NUMPY_INSIDE:
        return pa.array(values)
    array = np.asarray(values)
    if array.dtype == object and (missing := np.asarray(values.isna())).any():
        return np.where(missing, np.array(None), array)  # pandas writes NaN for a missing object.
    return array


def is_null(value: Any) -> bool:
    """Whether a Python value stands for a null. NaN does not."""
    return type(value).__name__ in _NULL_TYPE_NAMES or (type(value) in _TIME_SCALARS and np.isnat(value))


def find_nulls(column: Any) -> np.ndarray | None:
    """Which cells are null, or None if none is."""
    if isinstance(column, pa.Array):
        if not column.null_count:
            return None
        if column.null_count == len(column):
            return np.ones(len(column), bool)
        valid = pa.Array.from_buffers(pa.bool_(), len(column), [None, column.buffers()[0]], 0, column.offset)
        return ~is_true(valid)
    if isinstance(column, list):
        kinds = set(map(type, column))
        suspects = {kind for kind in kinds if kind.__name__ in _NULL_TYPE_NAMES or kind in _TIME_SCALARS}
        if not suspects:
            return None
        found = map(is_, column, repeat(None)) if suspects == {type(None)} else map(is_null, column)
        nulls = np.fromiter(found, bool, len(column))
    elif not isinstance(column, np.ndarray) or not column.size:
        return None
    elif column.ndim == 1 and column.dtype.kind in "Mm":
        nulls = np.isnat(np.asarray(column)) | np.ma.getmaskarray(column)
    elif type(column) is not np.ndarray and np.ma.is_masked(column):
        nulls = np.ma.getmaskarray(column).reshape(len(column), -1).min(axis=1)
    else:
        return None
    return nulls if nulls.any() else None


def select(column: Any, keep: np.ndarray) -> Any:
    """The cells where `keep` is true."""
    if isinstance(column, pa.Array):
        return column.filter(wrap(keep))
    return list(compress(column, keep.tolist())) if isinstance(column, list) else column[keep]


def with_nulls(present: pa.Array, nulls: np.ndarray) -> pa.Array:
    """The column that has a null wherever `nulls` says, and the cells of `present` elsewhere."""
    buffers = [wrap(~nulls).buffers()[1], pa.py_buffer(np.cumsum(~nulls, dtype=np.int64) - 1)]
    return present.take(pa.Array.from_buffers(pa.int64(), len(nulls), buffers))


def null_filler(dtype: np.dtype) -> np.ndarray:
    """What lies under a mask: NaN, NaT, None or zero."""
    return np.array({"f": np.nan, "c": np.nan, "M": "NaT", "m": "NaT", "O": None}.get(dtype.kind, 0), dtype)


def filled(values: np.ndarray, holes: np.ndarray, filler: Any) -> np.ndarray:
    """As `np.where(holes, filler, values)`, which branches on every cell and is far slower."""
    if not is_word(values.dtype) or np.ndim(filler) or holes.shape != values.shape:
        return np.where(holes, filler, values)
    out = allocate(values.shape, values.dtype)
    fill_holes(bytes_of(values), holes.ravel(), bytes_of(np.array(filler, values.dtype)), bytes_of(out))
    return out


def is_word(dtype: np.dtype) -> bool:
    """Whether native code can move such a value as one integer."""
    return dtype.kind in "biufcMm" and dtype.itemsize in (1, 2, 4, 8)


def bytes_of(values: np.ndarray) -> np.ndarray:
    return values.ravel().view(np.uint8)


def masked(present: np.ndarray, nulls: np.ndarray) -> np.ndarray:
    """As `with_nulls`, for a decoded column."""
    data = np.full((len(nulls), *present.shape[1:]), null_filler(present.dtype))
    mask = np.ones(data.shape, bool)
    data[~nulls] = present
    mask[~nulls] = np.ma.getmask(present)
    return np.ma.MaskedArray(data, mask)


def objects(cells: Iterable[Any], count: int) -> np.ndarray:
    """A vector of objects, also where they are arrays of one shape."""
    return np.fromiter(cells, object, count)


def offsets_of(lengths: Any) -> np.ndarray:
    """Where runs of these lengths start, and where the last ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def binary_parts(column: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of a binary column's cells, end to end, and their offsets. The bytes are not copied."""
    if pa.types.is_fixed_size_binary(column.type):
        width = column.type.byte_width
        return view(column, np.uint8, (width,)).reshape(-1), np.arange(len(column) + 1) * width
    if not len(column):
        return np.empty(0, np.uint8), np.zeros(1, np.int64)
    _, offset_buffer, data = column.buffers()
    dtype = np.dtype(np.int64 if column.type in (pa.large_binary(), pa.large_string()) else np.int32)
    offsets = np.frombuffer(offset_buffer, dtype, len(column) + 1, column.offset * dtype.itemsize)
    first, last = offsets[0], offsets[-1]
    return np.frombuffer(data or b"", np.uint8)[first:last], offsets.astype(np.int64) - first


def binary_column(data: np.ndarray, offsets: np.ndarray) -> pa.Array:
    """The inverse of `binary_parts`."""
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers).cast(pa.binary())


def bytes_column(cells: Sequence[bytes]) -> pa.Array:
    """As `pa.array`, which would import pandas."""
    return binary_column(np.frombuffer(b"".join(cells), np.uint8), offsets_of(list(map(len, cells))))
