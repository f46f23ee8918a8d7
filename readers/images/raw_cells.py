"""Decoded images as a binary column, for caches: int32 height, width and channels, then the pixels."""

from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.arrays import allocate, view
from unischema_io.codecs.columns import binary_parts, offsets_of
from unischema_io.codecs.faults import refuse
from unischema_io.codecs.image_cells import ImageCells, ranges_of, with_channels
from unischema_io.fields import UnischemaField

# Raise this when the same steps give other pixels, or the cells change, so that caches start afresh.
PIXELS_VERSION = 1
_SHAPE_BYTES = 12


def new_raw_cells(_: Any, shapes: np.ndarray, dtype: np.dtype) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """As `new_batch`, but the room is in a column of raw cells."""
    offsets = offsets_of(_SHAPE_BYTES + shapes.prod(axis=1) * dtype.itemsize)
    memory = allocate([int(offsets[-1])], np.uint8)
    memory[offsets[:-1, None] + np.arange(_SHAPE_BYTES)] = shapes.astype("<i4").view(np.uint8)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(memory)]
    return pa.Array.from_buffers(pa.large_binary(), len(shapes), buffers), memory, offsets[:-1] + _SHAPE_BYTES


def read_raw_cells(field: UnischemaField, column: pa.Array) -> ImageCells:
    """The images of such a column, or of a `large_list_view` of its bytes, checked and not copied."""
    data, cells = _byte_ranges(column)
    ranges = cells + np.array([_SHAPE_BYTES, 0])
    outside = (cells[:, 0] < 0) | (cells[:, 1] > len(data))
    refuse(outside | (ranges[:, 0] > ranges[:, 1]), lambda _: "the cached pixels are cut off")
    shapes = data[cells[:, :1] + np.arange(_SHAPE_BYTES)].view("<i4").astype(np.int64)
    declared = np.array([size or 0 for size in with_channels(field.shape)])
    misfits = ((declared > 0) & (shapes != declared)).any(axis=1)
    misfits |= shapes.prod(axis=1, dtype=float) * field.dtype.itemsize != ranges[:, 1] - ranges[:, 0]
    refuse(misfits, lambda _: "the cached pixels do not fit their shape")
    return ImageCells(data, ranges, shapes, False, field.dtype)


def _byte_ranges(column: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    if not pa.types.is_large_list_view(column.type):
        data, offsets = binary_parts(column)
        return data, ranges_of(offsets)
    starts = view(column.offsets, np.int64)
    return view(column.values, np.uint8), np.column_stack([starts, starts + view(column.sizes, np.int64)])
