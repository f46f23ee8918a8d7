"""Arrays in the bytes that MXNet serialises an NDArray to."""

import struct
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io import limits
from unischema_io.codecs.checked import CheckedCodec
from unischema_io.codecs.columns import binary_parts, bytes_column, objects
from unischema_io.codecs.exact import exactly
from unischema_io.codecs.faults import each_cell
from unischema_io.codecs.nesting import as_arrays, wrong_shape
from unischema_io.codecs.types import is_bytes
from unischema_io.errors import CellError
from unischema_io.fields import UnischemaField, shape_fits

CODES = {np.dtype(name): code for code, name in enumerate(["f4", "f8", "f2", "u1", "i4", "i1", "i8", "?"])}
_BFLOAT16 = 12
DTYPES = {code: dtype for dtype, code in CODES.items()} | {_BFLOAT16: np.dtype("f4")}  # As they are read.

_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DENSE, _ROW_SPARSE, _CSR = range(3)
_CPU = 1, 0
_MOST_DIMENSIONS = 32


class MxnetArrayCodec(CheckedCodec):
    """Stores each array as MXNet does. It reads every version, and gives sparse arrays as dense ones.

    A field of the type `object` and the shape `()` holds arrays of any dtype and shape.
    """

    def storage_type(self, field: UnischemaField) -> pa.DataType:
        if field.dtype not in CODES and (field.numpy_dtype is not np.object_ or field.shape):
            raise self.misfit(field, f"arrays of {', '.join(map(str, CODES))}")
        return pa.binary()

    def encode_present(self, field: UnischemaField, values: Any) -> pa.Array:
        if isinstance(values, pa.Array) and is_bytes(values.type):  # Stored cells.
            self.decode_present(field, values)
            return values.cast(pa.binary())
        if field.dtype == object:
            cells = values
        elif not field.shape:
            cells = exactly(values, field.dtype)[:, None]  # MXNet's usual mode has no scalars.
        else:
            cells = as_arrays(field, values)
        return bytes_column(each_cell(save_array, cells))

    def decode_present(self, field: UnischemaField, column: pa.Array) -> np.ndarray:
        data, offsets = binary_parts(column)
        files = np.split(data, offsets[1:-1])[: len(column)]
        cells = each_cell(lambda file: _fitted(field, load_array(file)), files)
        if field.dtype == object or None in field.shape:
            return objects(cells, len(cells))
        shape: Any = field.shape
        return np.array(cells, field.dtype).reshape(len(cells), *shape)


def save_array(value: Any) -> bytes:
    array = np.asarray(value)
    if array.dtype not in CODES:
        raise CellError(0, f"MXNet has no arrays of {array.dtype}")
    version = _V2 if array.ndim else _V3
    numbers = version, _DENSE, array.ndim, *array.shape, *_CPU, CODES[array.dtype]
    return struct.pack(f"<I2i{array.ndim}q3i", *numbers) + array.tobytes()


def load_array(data: np.ndarray) -> np.ndarray | None:
    """The array in these bytes. MXNet also has a form for no array."""
    cursor = _Cursor(data)
    version = cursor.number("<u4")
    storage = cursor.number("<i4") if version in (_V2, _V3) else _DENSE
    if storage not in (_DENSE, _ROW_SPARSE, _CSR):
        raise CellError(0, f"an NDArray has the unknown storage type {storage}")
    stored_shape = cursor.shape() if storage != _DENSE else None
    shape = cursor.shape() if version in (_V1, _V2, _V3) else cursor.sizes(version, "<u4")
    if shape is None or (not shape and version != _V3):
        return None
    cursor.take("<i4", (2,))  # The device.
    code = cursor.number("<i4")
    indexes = [(cursor.number("<i4"), cursor.shape()) for _ in range(storage)]
    values = cursor.values(code, shape if storage == _DENSE else stored_shape)
    parts = [exactly(cursor.values(*index).reshape(-1), np.dtype(np.int64)) for index in indexes]
    if cursor.position != len(data):
        raise CellError(0, f"an NDArray of the shape {shape} is followed by other bytes")
    return _expanded(shape, values, parts) if parts else values


class _Cursor:
    def __init__(self, data: np.ndarray) -> None:
        self._data, self.position = data, 0

    def take(self, dtype: Any, shape: tuple[int, ...]) -> np.ndarray:
        start, self.position = self.position, self.position + prod(shape) * np.dtype(dtype).itemsize
        if self.position > len(self._data) or min(shape, default=0) < 0:
            raise CellError(0, f"an NDArray is cut off, or its {len(self._data)} bytes are not one")
        return self._data[start : self.position].view(dtype).reshape(shape)

    def number(self, dtype: str) -> int:
        return int(self.take(dtype, ()))

    def sizes(self, rank: int, dtype: str) -> tuple[int, ...]:
        if rank > _MOST_DIMENSIONS:
            raise CellError(0, f"an NDArray has {rank} dimensions, or its bytes are not one")
        return tuple(self.take(dtype, (rank,)).tolist())

    def shape(self) -> tuple[int, ...] | None:
        rank = self.number("<i4")
        return None if rank == -1 else self.sizes(rank, "<i8")

    def values(self, code: int, shape: tuple[int, ...] | None) -> np.ndarray:
        if code not in DTYPES or shape is None:
            raise CellError(0, f"an NDArray has the dtype {code} and the shape {shape}, which cannot be read")
        if code == _BFLOAT16:
            high_halves = self.take("<u2", shape)
            return np.left_shift(high_halves, 16, out=np.empty(shape, "u4"), dtype="u4").view("f4")
        return self.take(DTYPES[code], shape).copy()  # Aligned, and writable.


def _expanded(shape: tuple[int, ...], values: np.ndarray, indexes: list[np.ndarray]) -> np.ndarray:
    if prod(shape) * values.itemsize > limits.DECOMPRESSED_BYTES:
        raise CellError(0, f"a sparse NDArray of the shape {shape} is above the limit of 2 GiB when dense")
    if any(index.min(initial=0) < 0 for index in indexes):
        raise CellError(0, "a sparse NDArray has a negative index")
    dense = np.zeros(shape, values.dtype)
    if len(indexes) == _CSR:  # From each row's first entry to each entry's row.
        indexes[0] = np.searchsorted(indexes[0], np.arange(len(indexes[1])), "right") - 1
    if values.size:
        dense[tuple(indexes)] = values
    return dense


def _fitted(field: UnischemaField, array: np.ndarray | None) -> np.ndarray | None:
    if field.dtype == object:
        return array
    if array is None or array.dtype != field.dtype:
        raise CellError(
            0, f"expected an NDArray of {field.dtype}, got {None if array is None else array.dtype}"
        )
    if not shape_fits(array.shape, field.shape) and (field.shape or array.shape != (1,)):
        raise CellError(0, wrong_shape(field.shape, array.shape))
    return array if field.shape else array.reshape(())
