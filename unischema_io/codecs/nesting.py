"""Takes columns of arrays apart, into shapes and one flat run of items."""

from collections.abc import Mapping, Set
from itertools import chain
from math import prod
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.arrays import view, wrap
from unischema_io.codecs.columns import as_column, find_nulls, offsets_of
from unischema_io.codecs.exact import exactly
from unischema_io.codecs.faults import CONVERSION_ERRORS, each_cell, owner, refuse, renumbered, show
from unischema_io.codecs.types import is_list
from unischema_io.errors import CellError
from unischema_io.fields import UnischemaField, shape_fits

Shape = tuple[int | None, ...]


def wrong_shape(declared: Shape, found: Any) -> str:
    """The reason to refuse a cell of the shape `found`."""
    return f"expected shape {declared}, got {tuple(map(int, found))}"


def check_shapes(field: UnischemaField, shapes: np.ndarray) -> None:
    """Refuse a cell whose shape, a row of `shapes`, does not have the field's fixed sizes."""
    for axis, size in enumerate(field.shape):
        if size is not None:
            refuse(shapes[:, axis] != size, lambda index: wrong_shape(field.shape, shapes[index]))


def as_nested_lists(column: pa.Array, shape: Shape) -> pa.Array:
    """Arrow's tensors, and flat lists that stand for a fixed shape, as one level of lists per dimension."""
    if isinstance(column.type, pa.FixedShapeTensorType):
        stored_shape, order = column.type.shape, column.type.permutation
        items = column.storage.flatten()
        shape = tuple(stored_shape[axis] for axis in order or range(len(stored_shape)))
        if order:
            positions = np.arange(len(items)).reshape(len(column), *stored_shape)
            items = items.take(wrap(positions.transpose(0, *(axis + 1 for axis in order)).ravel()))
    elif (
        len(shape) > 1 and None not in shape and is_list(column.type) and not is_list(column.type.value_type)
    ):
        lengths, items = unnest(column)
        refuse(lengths != prod(shape), lambda index: wrong_shape(shape, [lengths[index]]))  # type: ignore[arg-type]
    else:
        return column
    for depth in reversed(range(len(shape))):
        count = len(column) * prod(shape[:depth])  # type: ignore[arg-type]
        items = pa.LargeListArray.from_arrays(wrap(np.arange(count + 1) * (shape[depth] or 0)), items)
    return items


def unnest(cells: Any) -> tuple[np.ndarray, Any]:
    """The length of each cell, and all their items in one column. No cell may be null."""
    if isinstance(cells, pa.Array):
        if not len(cells):
            return np.zeros(0, np.int64), cells.flatten() if is_list(cells.type) else cells
        if not is_list(cells.type):
            raise CellError(0, f"expected a list or an array, got {cells.type}")
        if isinstance(cells, pa.FixedSizeListArray):
            size = cells.type.list_size
            items = cells.values.slice(cells.offset * size, len(cells) * size)
            return np.full(len(cells), size), as_column(items)
        if isinstance(cells, pa.ListViewArray | pa.LargeListViewArray):
            return cells.sizes.to_numpy().astype(np.int64), as_column(cells.flatten())
        offsets = view(cells.offsets, np.int64 if isinstance(cells, pa.LargeListArray) else np.int32)
        items = cells.values.slice(offsets[0], offsets[-1] - offsets[0])
        return np.subtract(offsets[1:], offsets[:-1], dtype=np.int64), as_column(items)
    if isinstance(cells, np.ndarray) and cells.ndim > 1:
        items = cells.reshape(cells.shape[0] * cells.shape[1], *cells.shape[2:])
        return np.full(len(cells), cells.shape[1]), as_column(items)
    if not set(map(type, cells)) <= {list, tuple}:
        cells = each_cell(as_sequence, cells)
    elif (floats := _as_float_lists(cells)) is not None:
        return unnest(floats)
    lengths = np.fromiter(map(len, cells), np.int64, len(cells))
    if set(map(type, cells)) == {np.ndarray} and len({(cell.dtype, cell.shape[1:]) for cell in cells}) == 1:
        return lengths, as_column(np.concatenate(cells))
    return lengths, list(chain.from_iterable(cells))


def _as_float_lists(cells: Any) -> pa.Array | None:
    """pyarrow is the fastest at lists of floats. None if the items have to be looked at one by one."""
    if not (len(cells) and cells[0] and type(cells[0][0]) is float):
        return None
    try:
        lists = pa.array(cells, pa.large_list(pa.float64()))
    except CONVERSION_ERRORS:
        return None
    # pyarrow takes NumPy's largest unsigned integers for negative ones.
    items = view(lists.values, np.float64)
    suspect = ((items < 0) & (items == np.trunc(items))).any()
    return None if suspect and np.uint64 in set(map(type, chain.from_iterable(cells))) else lists


def as_sequence(cell: Any) -> Any:
    """A cell as something that has a length and items."""
    if hasattr(cell, "toArray"):  # A Spark ML vector.
        return cell.toArray()
    if hasattr(cell, "__array__"):
        cell = np.asarray(cell) if isinstance(cell, np.matrix) else np.asanyarray(cell)
        if cell.ndim:
            return cell
    elif hasattr(cell, "__len__") and not isinstance(cell, str | bytes | bytearray | Mapping | Set):
        return cell
    raise CellError(0, f"expected a list or an array, got {show(cell)}")


def as_array(cell: Any, declared: Shape) -> np.ndarray:
    """One cell as an array of a fitting shape. Python's values stay objects, so that none changes."""
    array = cell if type(cell) is np.ndarray and not cell.ndim else as_sequence(cell) if declared else cell
    if not isinstance(array, np.ndarray):
        array = np.array(array, object)
        if not array.size and array.ndim < len(declared):  # An empty list says nothing of what it would hold.
            array = array.reshape(*array.shape, *(size or 0 for size in declared[array.ndim :]))
    if not shape_fits(array.shape, declared):
        raise CellError(0, wrong_shape(declared, array.shape))
    return array


def flatten(field: UnischemaField, cells: Any) -> tuple[np.ndarray, np.ndarray]:
    """The shape of each cell, as a row of a matrix, and all their items in C order, checked and converted."""
    if isinstance(cells, pa.Array):
        shapes, items = _flatten_arrow(as_nested_lists(cells, field.shape), field.shape)
    elif isinstance(cells, np.ndarray):
        if not shape_fits(cells.shape[1:], field.shape):
            raise CellError(0, wrong_shape(field.shape, cells.shape[1:]))
        shapes, items = np.tile(np.array(cells.shape[1:], np.int64), (len(cells), 1)), cells.reshape(-1)
    elif len(field.shape) == 1 and set(map(type, cells)) <= {list, tuple}:
        lengths, items = unnest(cells)
        shapes = lengths[:, None]
    else:
        shapes, items = _flatten_arrays(field, cells)
    check_shapes(field, shapes)
    with renumbered(lambda item: owner(offsets_of(shapes.prod(axis=1)))(item)):
        return shapes, np.ascontiguousarray(exactly(items, field.dtype))


def as_arrays(field: UnischemaField, cells: Any) -> list[np.ndarray]:
    """Each cell as an array, checked and converted."""
    shapes, items = flatten(field, cells)
    return list(map(np.reshape, np.split(items, offsets_of(shapes.prod(axis=1))[1:-1]), shapes))


def _flatten_arrays(field: UnischemaField, cells: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    ndim = len(field.shape)
    alike = set(map(type, cells)) == {np.ndarray} and len(set(map(attrgetter("dtype", "ndim"), cells))) == 1
    if not alike or cells[0].ndim != ndim:
        cells = each_cell(lambda cell: as_array(cell, field.shape), cells)
    shapes = np.fromiter(chain.from_iterable(map(attrgetter("shape"), cells)), np.int64, len(cells) * ndim)
    if not alike:
        cells = each_cell(lambda cell: exactly(cell.reshape(-1), field.dtype), cells)
    return shapes.reshape(len(cells), ndim), np.concatenate(cells, axis=None if ndim != 1 else 0)


def _flatten_arrow(column: pa.Array, declared: Shape) -> tuple[np.ndarray, pa.Array]:
    shapes = np.tile(np.array([size or 0 for size in declared], np.int64), (len(column), 1))
    items = column
    for axis in range(len(declared)):
        counts = shapes[:, :axis].prod(axis=1)
        offsets = offsets_of(counts)
        with renumbered(owner(offsets)):
            if (nulls := find_nulls(items)) is not None:
                raise CellError(int(nulls.argmax()), "holds a null list, which only ListCodec can store")
            lengths, items = unnest(items)
            shapes[counts > 0, axis] = lengths[offsets[:-1][counts > 0]]
            uneven = lengths != np.repeat(shapes[:, axis], counts)
            refuse(uneven, lambda _: "holds lists of different lengths, which only ListCodec can store")
    return shapes, items
