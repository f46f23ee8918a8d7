"""Moves between Arrow and NumPy that copy nothing and do not import pandas, as pyarrow's own would."""

from collections.abc import Sequence
from math import inf, prod

import numpy as np
import numpy.typing as npt
import pyarrow as pa

# Older pools map a larger buffer anew each time, in small pages.
_POOL_KEEPS_BELOW = 2**25 if pa.cpp_version_info.major < 27 else inf


def allocate(shape: Sequence[int], dtype: npt.DTypeLike) -> np.ndarray:
    """An uninitialised array in Arrow's pool, which aligns to 64 bytes and reuses warm pages."""
    dtype = np.dtype(dtype)
    size = prod(shape) * dtype.itemsize
    if size < _POOL_KEEPS_BELOW:
        return np.ndarray(shape, dtype, pa.allocate_buffer(size))
    memory = np.empty(size + 64, np.uint8)  # NumPy asks for huge pages, which are six times as quick to fill.
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % 64)


def wrap(values: np.ndarray) -> pa.Array:
    """A vector of numbers or booleans as an Arrow array."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    return pa.Array.from_buffers(
        pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(data)], 0
    )


def view(column: pa.Array, dtype: npt.DTypeLike, shape: tuple[int, ...] = ()) -> np.ndarray:
    """The cells of a fixed-width column, each of `shape`. What lies under a null is unspecified."""
    dtype = np.dtype(dtype)
    if not len(column):
        return np.empty((0, *shape), dtype)
    offset = column.offset * prod(shape) * dtype.itemsize
    return np.ndarray((len(column), *shape), dtype, column.buffers()[1], offset)


def is_true(column: pa.Array) -> np.ndarray:
    """A boolean column as NumPy booleans, with null as false."""
    if not len(column):
        return np.zeros(0, bool)
    validity, values = column.buffers()
    packed = np.frombuffer(values, np.uint8, (column.offset + len(column) + 7) // 8)
    if column.null_count:
        packed = packed & np.frombuffer(validity, np.uint8, len(packed))
    return np.unpackbits(packed, bitorder="little")[column.offset : column.offset + len(column)].view(bool)


def single_array(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One contiguous array, copied only if it is in several chunks."""
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def empty_table(schema: pa.Schema) -> pa.Table:
    """`Schema.empty_table` fails on an extension type within a struct or a list."""
    return pa.Table.from_arrays([pa.nulls(0, kind) for kind in schema.types], schema=schema)


def cell_width(kind: pa.DataType) -> int:
    """The bytes of a cell, or 0 if they vary."""
    is_fixed = pa.types.is_primitive(kind) or isinstance(kind, pa.FixedSizeBinaryType)
    return -(-kind.bit_width // 8) if is_fixed and not pa.types.is_null(kind) else 0
