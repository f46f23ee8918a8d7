"""How each kind of field crosses into TensorFlow: as plain arrays, from which the graph builds its tensor."""

from collections.abc import Callable, Iterator, Sequence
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
    """A batch is a `RaggedTensor` up to the last free dimension. A row is a plain tensor."""

    def __init__(self, field: UnischemaField) -> None:
        super().__init__(field)
        self.types = [self.dtype, tf.int64]
        self._depth = 1 + max(axis for axis, size in enumerate(field.shape) if size is None)

    def clean(self, column: Any) -> Any:
        cells = np.asarray(column).tolist() if column.ndim == 1 else list(column)
        if any(cell is None for cell in cells):
            raise self._has_nulls()
        if self.field.dtype.kind in "OmM" or any(type(cell) is not np.ndarray for cell in cells):
            cells = list(map(self._values, cells))
        return objects(cells, len(cells))

    def flatten(self, column: Any) -> list[np.ndarray]:
        cells = column.tolist()
        shapes = np.array([cell.shape for cell in cells], np.int64).reshape(-1, len(self.field.shape))
        items = np.concatenate(cells, axis=None) if cells else np.empty(0, self.dtype.as_numpy_dtype)
        return [items, shapes]

    def batch(self, parts: Parts, size: int | None) -> Any:
        items, shapes = self._shaped(parts)
        shape, depth = self.field.shape, self._depth
        counts = tf.math.cumprod(shapes[:, :depth], axis=1, exclusive=True)  # Of each cell's lists, by axis.
        inner = shape[depth:]
        values = tf.reshape(
            items, (-1 if all(inner) else tf.reduce_sum(counts[:, -1] * shapes[:, depth - 1]), *inner)
        )
        for axis in reversed(range(depth)):
            if shape[axis] is None:
                lengths = tf.repeat(shapes[:, axis], counts[:, axis]) if axis else shapes[:, 0]
                lengths.set_shape([None if axis else size])
                values = tf.RaggedTensor.from_row_lengths(values, lengths, validate=False)
            else:
                lists = tf.reduce_sum(counts[:, axis]) if axis or size is None else size
                values = tf.RaggedTensor.from_uniform_row_length(values, shape[axis], lists, validate=False)
        return values

    def rows(self, parts: Parts) -> tuple[Any, Callable[[Any], Any]]:
        items, shapes = self._shaped(parts)
        sizes = tf.reduce_prod(shapes, axis=1)

        def cell(slices: Any) -> tf.Tensor:
            stop, size, shape = slices
            return tf.ensure_shape(tf.reshape(items[stop - size : stop], shape), self.field.shape)

        return (tf.cumsum(sizes), sizes, shapes), cell

    def _shaped(self, parts: Parts) -> tuple[tf.Tensor, tf.Tensor]:
        items, shapes = next(parts), next(parts)
        items.set_shape([None])
        shapes.set_shape([None, len(self.field.shape)])
        return items, shapes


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


def column_for(field: UnischemaField, is_padded: bool) -> Dense:
    if isinstance(field.codec, SparseCodec):
        return Sparse(field)
    return Ragged(field) if None in field.shape and not is_padded else Dense(field)


def _tf_dtype(field: UnischemaField) -> tf.DType:
    if field.numpy_dtype is np.object_:
        raise SchemaError(
            f"Field {field.name!r} holds objects, such as structs or maps, which no tensor can. "
            "Leave it out with schema_fields, or take it apart with a transform_spec."
        )
    return {"O": tf.string, "m": tf.int64, "M": tf.int64}.get(field.dtype.kind) or tf.as_dtype(field.dtype)
