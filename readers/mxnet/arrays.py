"""Batches as arrays that MXNet can share. Workers make those; only the consumer's thread calls MXNet."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import mxnet as mx
import numpy as np

from unischema_io.arrays import allocate
from unischema_io.errors import DatasetError, SchemaError
from unischema_io.readers.adapter import tensor_values
from unischema_io.readers.blocks import Block, rows_of

_OWN = tuple(map(np.dtype, ("?", "u1", "i1", "i4", "i8", "f2", "f4", "f8")))


class Rows(NamedTuple):
    """A batch, whose last `padding` rows are filler."""

    arrays: list[Any]
    ids: np.ndarray
    padding: int
    whole: list[np.ndarray] | None = None  # The arrays of a block, if these are their rows from `start`.
    start: int = 0

    def select(self, rows: Any, padding: int = 0) -> "Rows":
        return Rows([rows_of(array, rows) for array in self.arrays], self.ids[rows], padding)


def full_batches(block: Block, arrays: Sequence[Any], size: int) -> list[Rows]:
    """The block's steps, each made up to `size` with repeats of its rows. MXNet binds to one batch size."""
    whole, batches = Rows(list(arrays), block.row_ids, 0), []
    dense = whole.arrays if all(isinstance(array, np.ndarray) for array in arrays) else None
    for start, stop in pairwise(accumulate(block.sizes, initial=0)):
        padding = size - (stop - start) + block.padding * (stop == len(block.row_ids))
        if stop - start > size:
            raise DatasetError(
                f"A transform made {stop - start} rows of a batch of {size}, to which MXNet binds."
            )
        if stop - start == size:
            batches.append(whole.select(slice(start, stop), padding)._replace(whole=dense, start=start))
        elif stop > start:
            batches.append(whole.select(start + np.arange(size) % (stop - start), padding))
        else:
            batches.append(Rows([_zeros(array, size) for array in arrays], np.full(size, -1), size))
    return batches


def mxnet_dtype(name: str, own: np.dtype, wanted: Any) -> np.dtype:
    """`wanted`, or without one the nearest that MXNet has."""
    if own.kind not in "biufmM":
        raise SchemaError(f"Field {name!r} does not hold real numbers, which an NDArray needs.")
    if wanted is None:
        return own if own in _OWN else np.dtype("i4" if own.itemsize == 2 else "i8")
    if np.dtype(wanted) not in _OWN:
        raise ValueError(f"dtype must be one of {', '.join(map(str, _OWN))}, but is {wanted!r}.")
    return np.dtype(wanted)


def cast(name: str, column: Any, dtype: np.dtype) -> Any:
    """The column in this dtype. Floats may be rounded to a shorter float; any other change is refused."""
    if not isinstance(column, np.ndarray):
        column.sum_duplicates()  # MXNet trusts each row's indices to be sorted and distinct.
        return type(column)((cast(name, column.data, dtype), column.indices, column.indptr), column.shape)
    values = tensor_values(name, column)
    if values.dtype == dtype:
        return values
    changed = allocate(values.shape, dtype)
    with np.errstate(all="ignore"):
        changed[...] = values
        if not _is_kept(values, changed):
            value = values[_lost(values, changed)][0]
            raise DatasetError(
                f"Field {name!r} has the value {value}, which would change as {dtype}. Pass another dtype."
            )
    return changed


def as_ndarray(array: Any) -> mx.nd.NDArray:
    if not isinstance(array, np.ndarray):
        parts = array.data, array.indices, array.indptr
        return mx.nd.sparse.csr_matrix(parts, array.shape, mx.cpu(), array.dtype)
    if array.dtype.char in "?b" or not array.size:  # `from_numpy` has no code for these.
        return mx.nd.array(array, mx.cpu(), array.dtype)
    # Not `from_dlpack`: NumPy 1.23.2's capsule is freed without the GIL, which crashes the process.
    return mx.nd.from_numpy(array.view())  # It makes its argument read-only.


def _is_kept(values: np.ndarray, changed: np.ndarray) -> bool:
    if values.dtype == bool or not values.size:
        return True
    if values.dtype.kind == changed.dtype.kind == "f":
        if np.isfinite(changed).all():
            return True
    elif changed.dtype.kind == "f":
        exact = 2 ** (np.finfo(changed.dtype).nmant + 1)
        if np.iinfo(values.dtype).max <= exact or -exact <= values.min() <= values.max() <= exact:
            return True
    return not _lost(values, changed).any()


def _lost(values: np.ndarray, changed: np.ndarray) -> np.ndarray:
    if values.dtype.kind == changed.dtype.kind == "f":
        return np.isinf(changed) & np.isfinite(values)
    return (changed.astype(values.dtype) != values) | ((changed < 0) != (values < 0))


def _zeros(like: Any, rows: int) -> Any:
    shape = rows, *like.shape[1:]
    return (
        np.zeros(shape, like.dtype) if isinstance(like, np.ndarray) else type(like)(shape, dtype=like.dtype)
    )
