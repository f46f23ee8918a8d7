"""Arrays of numbers as their bare bytes, which are read without a copy."""

from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.arrays import view
from unischema_io.codecs.checked import CheckedCodec
from unischema_io.codecs.columns import binary_column, binary_parts, objects, offsets_of
from unischema_io.codecs.faults import refuse
from unischema_io.codecs.nesting import check_shapes, flatten
from unischema_io.codecs.types import is_bytes
from unischema_io.fields import UnischemaField

_SIZE = np.dtype("<i8")  # Eight bytes keep the items behind it aligned.


class TensorCodec(CheckedCodec):
    """The default for arrays of numbers and times: little-endian items in C order.

    A fixed shape makes a `fixed_size_binary` column and any other a `binary` one. Where a cell's length does
    not tell its shape, the cell starts with the size of each dimension as an int64.
    """

    def storage_type(self, field: UnischemaField) -> pa.DataType:
        if field.dtype.kind == "O":
            raise self.misfit(field, "numbers and times. ListCodec stores arrays of other values")
        width = 0 if None in field.shape else _fixed_bytes(field)
        return pa.binary(width) if width else pa.binary()  # Parquet has no fixed width of zero.

    def encode_present(self, field: UnischemaField, values: Any) -> pa.Array:
        stored = self.storage_type(field)
        if isinstance(values, pa.Array) and is_bytes(values.type):  # Stored cells, as Spark reads them.
            self.decode_present(field, values)
            return values.cast(stored)
        shapes, items = flatten(field, values)
        data = items.view(np.uint8)
        if stored != pa.binary():
            return pa.Array.from_buffers(stored, len(shapes), [None, pa.py_buffer(data)], 0)
        offsets = offsets_of(shapes.prod(axis=1) * items.itemsize)
        if has_header(field):
            headers = shapes.astype(_SIZE).view(np.uint8)
            cells = zip(headers, np.split(data, offsets[1:-1]), strict=True)
            data = np.concatenate([part for cell in cells for part in cell])
            offsets += np.arange(len(offsets)) * headers.shape[1]
        return binary_column(data, offsets)

    def decode_present(self, field: UnischemaField, column: pa.Array) -> np.ndarray:
        shape: Any = field.shape
        dtype, step, kind = field.dtype, _fixed_bytes(field), column.type
        if type(kind) is pa.FixedSizeBinaryType and kind.byte_width == step and None not in shape:
            return view(column, dtype, shape)
        data, offsets = binary_parts(column)
        if has_header(field):
            return _with_headers(field, data, offsets)
        lengths = np.diff(offsets)
        damaged = lengths % step != 0 if None in shape else lengths != step
        refuse(damaged, lambda index: f"{lengths[index]} bytes are no {dtype.name} array of shape {shape}")
        items = data.view(dtype)
        if None not in shape:
            return items.reshape(len(column), *shape)
        if shape[0] is None:
            rows = items.reshape(-1, *shape[1:])
            return objects([rows[a:b] for a, b in pairwise((offsets // step).tolist())], len(column))
        free = [-1 if size is None else size for size in shape]
        spans = pairwise((offsets // dtype.itemsize).tolist())
        return objects([items[a:b].reshape(free) for a, b in spans], len(column))


def _fixed_bytes(field: UnischemaField) -> int:
    """The bytes of a cell whose free dimensions are all one."""
    return prod([size for size in field.shape if size is not None]) * field.dtype.itemsize


def has_header(field: UnischemaField) -> bool:
    """Whether the cells of this field start with their shape."""
    free = field.shape.count(None)
    return free > 1 or (free == 1 and 0 in field.shape)


def _with_headers(field: UnischemaField, data: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    dtype, header = field.dtype, len(field.shape) * _SIZE.itemsize
    lengths = np.diff(offsets) - header
    refuse(lengths < 0, lambda _: "too short to hold the shape of an array")
    shapes = data[offsets[:-1, None] + np.arange(header)].view(_SIZE)
    # As floats, so that no product of damaged sizes wraps around to the right one.
    sizes = np.maximum(shapes, 1).prod(axis=1, dtype=float) * dtype.itemsize
    damaged = (shapes < 0).any(axis=1) | (sizes > 2**62) | (sizes * shapes.all(axis=1) != lengths)
    refuse(damaged, lambda index: f"{lengths[index]} bytes are no array of shape {shapes[index].tolist()}")
    check_shapes(field, shapes)
    cells = zip(shapes.tolist(), (offsets[:-1] + header).tolist(), strict=True)
    return objects([np.ndarray(shape, dtype, data, start) for shape, start in cells], len(shapes))
