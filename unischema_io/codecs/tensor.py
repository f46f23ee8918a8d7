"""Arrays of numbers as their bare bytes, which are read without a copy."""

from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.arrays import view
from unischema_io.codecs.checked import CheckedCodec
from unischema_io.codecs.columns import binary_column, binary_parts, each_cell, objects, offsets_of, refuse
from unischema_io.codecs.nesting import flatten, wrong_shape
from unischema_io.codecs.types import is_bytes
from unischema_io.errors import CellError
from unischema_io.fields import UnischemaField, shape_fits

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
        if _has_header(field):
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
        if _has_header(field):
            cells = each_cell(
                lambda span: _with_header(field, data[span[0] : span[1]]), pairwise(offsets.tolist())
            )
            return objects(cells, len(column))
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


def _has_header(field: UnischemaField) -> bool:
    free = field.shape.count(None)
    return free > 1 or (free == 1 and 0 in field.shape)


def _with_header(field: UnischemaField, cell: np.ndarray) -> np.ndarray:
    start = len(field.shape) * _SIZE.itemsize
    shape = cell[:start].view(_SIZE).tolist()
    if not shape_fits(shape, field.shape) or min(shape) < 0:
        raise CellError(0, wrong_shape(field.shape, shape))
    return cell[start:].view(field.dtype).reshape(shape)
