"""How each kind of field crosses into TensorFlow: as plain arrays, from which the graph builds its tensor."""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any

import numpy as np
import tensorflow as tf

from unischema_io.codecs import SparseCodec
from unischema_io.codecs.columns import objects
from unischema_io.errors import DatasetError, SchemaError
from unischema_io.fields import UnischemaField
from unischema_io.readers.adapter import tensor_values

Parts = Iterator[tf.Tensor]


class Dense:
    """A field whose cells have one shape, at least within a batch."""

    def __init__(self, field: UnischemaField) -> None:
        self.field, self.dtype = field, _tf_dtype(field)
        self.types = [self.dtype]  # Of the arrays that `flatten` gives.
        self.is_fixed = None not in field.shape  # Then batches can be stacked.

    def clean(self, column: Any) -> Any:
        """The column with only such values as a tensor holds."""
        field = self.field
        if column.dtype == object and column.ndim == 1 and (field.shape or field.dtype != object):
            column = self._stacked(column.tolist())  # A row reader's column that has nulls.
        return self._values(column)

    def join(self, columns: Sequence[Any]) -> Any:
        """The rows of several clean columns."""
        return np.concatenate(columns)

    def flatten(self, column: Any) -> list[np.ndarray]:
        """The arrays that cross for a clean column."""
        return [column]

    def batch(self, parts: Parts, size: int | None) -> Any:
        """The tensor of a batch, from those of its arrays."""
        values = next(parts)
        values.set_shape((size, *self.field.shape))
        return values

    def stack(self, parts: Parts, size: int | None) -> tf.Tensor:
        """The tensor of several batches of one size."""
        values = next(parts)
        values.set_shape((None, size, *self.field.shape))
        return values

    def rows(self, parts: Parts) -> tuple[Any, Callable[[Any], Any]]:
        """Tensors to be sliced by row, and what makes a row's tensor of its slices."""
        return self.batch(parts, None), lambda cell: cell

    def _values(self, values: np.ndarray) -> np.ndarray:
        if self.dtype != tf.string:
            return tensor_values(self.field.name, values)
        items = np.asarray(values).ravel().tolist()
        if type(None) in set(map(type, items)):
            raise self._has_nulls()
        if self.field.dtype_name == "decimal":
            return objects((format(item, "f") for item in items), len(items)).reshape(values.shape)
        return np.asarray(values)

    def _joined(self, arrays: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(arrays, axis=None) if arrays else np.empty(0, self.dtype.as_numpy_dtype)

    def _stacked(self, cells: list[Any]) -> np.ndarray:
        if self.field.dtype.kind not in "fc" and any(cell is None for cell in cells):
            raise self._has_nulls()
        stacked = np.ma.masked_all((len(cells), *self.field.shape), self.field.dtype)
        for row, cell in enumerate(cells):
            if cell is not None:
                stacked[row] = cell
        return stacked

    def _has_nulls(self) -> DatasetError:
        name = self.field.name
        return DatasetError(
            f"Field {name!r} has nulls, which its tensor cannot hold. "
            f"Give the reader fill_nulls={{{name!r}: value}}, or a predicate that leaves them out."
        )


class Ragged(Dense):
    """A batch of free shapes: a `RaggedTensor` up to the last free dimension."""

    def __init__(self, field: UnischemaField) -> None:
        super().__init__(field)
        self._depth = 1 + max(axis for axis, size in enumerate(field.shape) if size is None)
        self.types = [self.dtype, *[tf.int64] * self._depth]

    def clean(self, column: Any) -> Any:
        return column

    def flatten(self, column: Any) -> list[np.ndarray]:
        """The items, and for each axis the lengths of its lists."""
        leaves: list[np.ndarray] = []
        lengths: list[list[int]] = [[] for _ in range(self._depth)]
        self._walk(_cells(column), len(self.field.shape), leaves, lengths)
        return [self._joined(leaves), *(np.array(own, np.int64) for own in lengths)]

    def _walk(self, cells: Any, ndim: int, leaves: list[np.ndarray], lengths: list[list[int]]) -> None:
        is_plain = self.field.dtype.kind not in "OmM"
        for cell in cells:
            if cell is None:
                raise self._has_nulls()
            lengths[0].append(len(cell))
            if cell.ndim < ndim:  # Its own lists differ in length.
                self._walk(cell, ndim - 1, leaves, lengths[1:])
                continue
            leaves.append(cell if is_plain and type(cell) is np.ndarray else self._values(cell))
            for axis in range(1, len(lengths)):
                lengths[axis] += [cell.shape[axis]] * prod(cell.shape[:axis])

    def batch(self, parts: Parts, size: int | None) -> Any:
        items, shape = next(parts), self.field.shape
        lengths = [tf.ensure_shape(next(parts), [None if axis else size]) for axis in range(self._depth)]
        values = tf.reshape(items, (tf.reduce_sum(lengths[-1]), *shape[self._depth :]))
        for axis, own in reversed(list(enumerate(lengths))):
            if shape[axis] is None:
                values = tf.RaggedTensor.from_row_lengths(values, own, validate=False)
            else:
                lists = tf.size(own, tf.int64) if axis or size is None else size
                values = tf.RaggedTensor.from_uniform_row_length(values, shape[axis], lists, validate=False)
        return values


class Shaped(Dense):
    """Rows of free shapes, each a plain tensor."""

    def __init__(self, field: UnischemaField) -> None:
        super().__init__(field)
        self.types = [self.dtype, tf.int64]

    def clean(self, column: Any) -> Any:
        cells = _cells(column)
        if any(cell is None for cell in cells):
            raise self._has_nulls()
        if any(cell.ndim < len(self.field.shape) for cell in cells):
            raise DatasetError(
                f"Field {self.field.name!r} has a cell whose lists differ in length, which a row's tensor "
                "cannot hold. Pass make_tf_dataset a batch_size, to get a RaggedTensor."
            )
        if self.field.dtype.kind in "OmM" or any(type(cell) is not np.ndarray for cell in cells):
            cells = list(map(self._values, cells))
        return objects(cells, len(cells))

    def flatten(self, column: Any) -> list[np.ndarray]:
        cells = column.tolist()
        shapes = np.array([cell.shape for cell in cells], np.int64).reshape(-1, len(self.field.shape))
        return [self._joined(cells), shapes]

    def rows(self, parts: Parts) -> tuple[Any, Callable[[Any], Any]]:
        items = tf.ensure_shape(next(parts), [None])
        shapes = tf.ensure_shape(next(parts), [None, len(self.field.shape)])
        sizes = tf.reduce_prod(shapes, axis=1)

        def cell(slices: Any) -> tf.Tensor:
            stop, size, shape = slices
            return tf.ensure_shape(tf.reshape(items[stop - size : stop], shape), self.field.shape)

        return (tf.cumsum(sizes), sizes, shapes), cell


class Sparse(Dense):
    """A `SparseTensor` whose indices are in order."""

    def __init__(self, field: UnischemaField) -> None:
        super().__init__(field)
        self.types, self.is_fixed = [self.dtype, tf.int64, tf.int64], False

    def clean(self, column: Any) -> Any:
        column.sum_duplicates()
        return column

    def join(self, columns: Sequence[Any]) -> Any:
        from scipy.sparse import vstack

        return vstack(columns, format="csr")

    def flatten(self, column: Any) -> list[np.ndarray]:
        starts = column.indptr.astype(np.int64)
        rows = np.repeat(np.arange(column.shape[0]), np.diff(starts))
        return [column.data, np.column_stack([rows, column.indices]), starts]

    def batch(self, parts: Parts, size: int | None) -> Any:
        values, indices, starts = self._shaped(parts)
        rows = tf.size(starts, tf.int64) - 1 if size is None else size
        matrix = tf.SparseTensor(indices, values, [rows, *self.field.shape])
        matrix.set_shape((size, *self.field.shape))
        return matrix

    def rows(self, parts: Parts) -> tuple[Any, Callable[[Any], Any]]:
        values, indices, starts = self._shaped(parts)

        def cell(bounds: Any) -> tf.SparseTensor:
            start, stop = bounds
            return tf.SparseTensor(indices[start:stop, 1:], values[start:stop], self.field.shape)

        return (starts[:-1], starts[1:]), cell

    def _shaped(self, parts: Parts) -> list[tf.Tensor]:
        return [tf.ensure_shape(next(parts), shape) for shape in ([None], [None, 2], [None])]


def column_for(field: UnischemaField, batched: bool, is_padded: bool) -> Dense:
    if isinstance(field.codec, SparseCodec):
        return Sparse(field)
    if None not in field.shape or (batched and is_padded):
        return Dense(field)
    return Ragged(field) if batched else Shaped(field)


def _cells(column: np.ndarray) -> list[Any]:
    return np.asarray(column).tolist() if column.ndim == 1 else list(column)


def _tf_dtype(field: UnischemaField) -> tf.DType:
    if field.numpy_dtype is np.object_:
        raise SchemaError(
            f"Field {field.name!r} holds objects, such as structs or maps, which no tensor can. "
            "Leave it out with schema_fields, or take it apart with a transform_spec."
        )
    return {"O": tf.string, "m": tf.int64, "M": tf.int64}.get(field.dtype.kind) or tf.as_dtype(field.dtype)
