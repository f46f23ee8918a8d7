"""A column of images as the native library takes it, and the batch that it fills."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from unischema_io._native import PixelFile, read_image_shapes, render_images
from unischema_io.arrays import allocate
from unischema_io.codecs.base import Share
from unischema_io.codecs.columns import binary_parts, find_nulls, masked, objects, offsets_of, select
from unischema_io.codecs.faults import renumbered
from unischema_io.errors import CellError
from unischema_io.fields import UnischemaField

STAGE_NUMBERS = 17
_ALIGNMENT = 64


class CachedRows(NamedTuple):
    """Where a cache keeps a column's images, as they are after the first `fixed_stages`."""

    file: PixelFile
    row_ids: np.ndarray
    fixed_stages: int = 0

    def select(self, rows: Any) -> "CachedRows":
        return self._replace(row_ids=self.row_ids[rows])


class ImageCells(NamedTuple):
    """Image `i` is `data[ranges[i, 0] : ranges[i, 1]]`, of height, width and channels `shapes[i]`."""

    data: np.ndarray
    ranges: np.ndarray
    shapes: np.ndarray
    is_encoded: bool
    dtype: np.dtype

    @classmethod
    def of_files(cls, field: UnischemaField, column: pa.Array) -> "ImageCells":
        """Read JPEG and PNG headers. Refuses a file that is cut off or does not fit the field."""
        data, offsets = binary_parts(column)
        ranges, shapes = ranges_of(offsets), np.empty((len(column), 3), np.int64)
        declared = [size or 0 for size in with_channels(field.shape)]
        _raise_fault(read_image_shapes(data, ranges, declared, field.dtype.itemsize, shapes))
        return cls(data, ranges, shapes, True, field.dtype)

    @classmethod
    def of_arrays(cls, field: UnischemaField, images: np.ndarray) -> "ImageCells":
        """From a decoded column: one array, which is not copied, or an object array."""
        if images.dtype == object:
            shapes = np.array([with_channels(image.shape) for image in images], np.int64).reshape(-1, 3)
            data = np.concatenate([np.empty(0, field.dtype), *(image.reshape(-1) for image in images)])
        else:
            shapes = np.full((len(images), 3), with_channels(images.shape[1:]), np.int64)
            data = images.reshape(-1)
        offsets = offsets_of(shapes.prod(axis=1) * field.dtype.itemsize)
        return cls(data.view(np.uint8), ranges_of(offsets), shapes, False, field.dtype)

    def render_into(
        self,
        out: np.ndarray,
        starts: np.ndarray,
        share: Share,
        stages: np.ndarray | None = None,
        means: np.ndarray | None = None,
        cached: CachedRows | None = None,
    ) -> None:
        """Write image `i`, after `stages[i]`, at byte `starts[i]`. `means` takes each stage's mean colour."""
        steps = np.empty((len(starts), 0, STAGE_NUMBERS), np.int64) if stages is None else stages

        def work(start: int, stop: int) -> None:
            part = slice(start, stop)
            cells = self.data, self.ranges[part], self.shapes[part], self.is_encoded, self.dtype.itemsize
            measured = None if means is None else means[part]
            kept = cached.select(part) if cached else ()
            _raise_fault(render_images(*cells, steps[part], out, starts[part], measured, *kept), start)

        if len(starts):
            share(work, len(starts))


def new_batch(
    declared: tuple[Any, ...], shapes: np.ndarray, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Room for images of `shapes`: the column as a batch holds it, its bytes, and where each image starts."""
    if None not in declared:
        batch = allocate((len(shapes), *declared), dtype)
        return batch, batch.reshape(-1).view(np.uint8), np.arange(len(shapes)) * batch.strides[0]
    offsets = offsets_of(-(-shapes.prod(axis=1) * dtype.itemsize // _ALIGNMENT) * _ALIGNMENT)
    memory = allocate([int(offsets[-1])], np.uint8)
    places = zip(shapes[:, : len(declared)].tolist(), offsets[:-1].tolist(), strict=True)
    images = [np.ndarray(shape, dtype, memory, start) for shape, start in places]
    return objects(images, len(images)), memory, offsets[:-1]


def around_nulls(column: pa.Array, decode: Callable[[pa.Array, Any], np.ndarray]) -> np.ndarray:
    """Call `decode` with the cells that are present and an index that picks their rows, and mask the rest."""
    nulls = find_nulls(column)
    if nulls is None:
        return decode(column, slice(None))
    rows = np.flatnonzero(~nulls)
    with renumbered(rows.__getitem__):
        return masked(decode(select(column, ~nulls), rows), nulls)


def with_channels(shape: tuple[Any, ...]) -> tuple[Any, ...]:
    """Height, width and channels, also of a grey image with two dimensions."""
    return shape if len(shape) == 3 else (*shape, 1)


def ranges_of(offsets: np.ndarray) -> np.ndarray:
    """The start and stop of cells that lie end to end."""
    return np.column_stack([offsets[:-1], offsets[1:]])


def _raise_fault(fault: tuple[int, str] | None, first_row: int = 0) -> None:
    if fault:
        raise CellError(first_row + fault[0], fault[1])
