"""Vectors that are mostly zero."""

from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.arrays import wrap
from unischema_io.codecs.base import Share, work_alone
from unischema_io.codecs.checked import CheckedCodec
from unischema_io.codecs.columns import find_nulls, offsets_of
from unischema_io.codecs.exact import exactly
from unischema_io.codecs.faults import each_cell, owner, refuse, renumbered
from unischema_io.codecs.nesting import flatten, unnest, wrong_shape
from unischema_io.errors import CellError
from unischema_io.extras import require
from unischema_io.fields import UnischemaField


class SparseCodec(CheckedCodec):
    """Stores vectors of a fixed length as a struct of two lists, `indices` and `values`.

    It takes a SciPy matrix for a column. For a cell it takes a SciPy row, a Spark ML vector, a dense vector
    or a dict of `indices` and `values`. A batch is a SciPy CSR matrix, so a cell cannot be null.
    """

    def storage_type(self, field: UnischemaField) -> pa.DataType:
        dtype = field.dtype
        if len(field.shape) != 1 or None in field.shape or dtype.kind not in "biuf" or dtype == np.float16:
            raise self.misfit(field, "real numbers other than float16, in a shape such as (1000,)")
        index = pa.from_numpy_dtype(_index_dtype(field))
        return pa.struct([("indices", pa.list_(index)), ("values", pa.list_(pa.from_numpy_dtype(dtype)))])

    def encode_column(self, field: UnischemaField, values: Any) -> pa.Array:
        return super().encode_column(field._replace(nullable=False), values)

    def encode_present(self, field: UnischemaField, values: Any) -> pa.Array:
        if hasattr(values, "indptr"):
            if values.shape[1:] != field.shape:
                raise CellError(0, wrong_shape(field.shape, values.shape[1:]))
            offsets, indices, data = values.indptr.astype(np.int64), values.indices, values.data
        elif isinstance(values, list):
            offsets, indices, data = _from_cells(field, values)
        elif isinstance(values, pa.StructArray):
            is_spark_vector = "size" in values.type.names
            offsets, indices, data = (
                _from_cells(field, values.to_pylist()) if is_spark_vector else _from_lists(values)
            )
        else:
            dense = flatten(field, values)[1].reshape(len(values), field.shape[0] or 0)
            rows, indices = np.nonzero(dense)
            offsets, data = offsets_of(np.count_nonzero(dense, axis=1)), dense[rows, indices]
        parts = _checked(field, offsets, indices, data)
        lists = [pa.LargeListArray.from_arrays(wrap(offsets), wrap(part)) for part in parts]
        return pa.StructArray.from_arrays(lists, ["indices", "values"]).cast(self.storage_type(field))

    def decode_column(self, field: UnischemaField, column: pa.Array, share: Share = work_alone) -> Any:
        if (nulls := find_nulls(column)) is not None:
            refuse(nulls, lambda _: "a null, which a sparse matrix cannot hold")
        return self.decode_present(field, column)

    def decode_present(self, field: UnischemaField, column: pa.Array) -> Any:
        offsets, indices, data = _from_lists(column)
        indices, data = _checked(field, offsets, indices, data)
        # SciPy sorts in place, so it gets arrays of its own.
        matrix = require("scipy.sparse", "sparse").csr_matrix
        return matrix((data, indices, offsets), shape=(len(column), *field.shape), copy=True)


def _index_dtype(field: UnischemaField) -> np.dtype:
    return np.dtype(np.int32 if (field.shape[0] or 0) < 2**31 else np.int64)


def _checked(
    field: UnischemaField, offsets: np.ndarray, indices: Any, data: Any
) -> tuple[np.ndarray, np.ndarray]:
    """SciPy trusts its indices, and would write out of bounds."""
    with renumbered(owner(offsets)):
        positions = exactly(indices, _index_dtype(field))
        outside = (positions < 0) | (positions >= field.shape[0])
        refuse(outside, lambda item: f"the index {positions[item]} is outside the shape {field.shape}")
        return positions, exactly(data, field.dtype)


def _paired(indices: Any, values: Any) -> tuple[np.ndarray, Any, Any]:
    (counts, all_indices), (lengths, all_values) = unnest(indices), unnest(values)
    refuse(counts != lengths, lambda index: f"{counts[index]} indices, but {lengths[index]} values")
    return offsets_of(counts), all_indices, all_values


def _from_lists(column: pa.StructArray) -> tuple[np.ndarray, Any, Any]:
    if sorted(column.type.names) != ["indices", "values"]:
        raise CellError(0, f"expected a struct of indices and values, got {column.type}")
    parts = column.field("indices"), column.field("values")
    for part in parts:
        if (nulls := find_nulls(part)) is not None:
            refuse(nulls, lambda _: "the indices or the values are null")
    return _paired(*parts)


def _from_cells(field: UnischemaField, cells: list[Any]) -> tuple[np.ndarray, Any, Any]:
    pairs = each_cell(lambda cell: _entries(field, cell), cells)
    return _paired([indices for indices, _ in pairs], [values for _, values in pairs])


def _entries(field: UnischemaField, cell: Any) -> tuple[Any, Any]:
    """The indices and values of one cell."""
    if hasattr(cell, "tocsr"):
        row = cell.tocsr()
        shape, entries = row.shape[1:] if row.shape[:-1] == (1,) else row.shape, (row.indices, row.data)
    elif hasattr(cell, "indices") and hasattr(cell, "toArray"):
        shape, entries = (cell.size,), (cell.indices, cell.values)
    elif isinstance(cell, dict) and cell.get("indices") is not None:
        shape, entries = (cell.get("size", field.shape[0]),), (cell["indices"], cell["values"])
    else:
        dense = flatten(field, [cell["values"] if isinstance(cell, dict) else cell])[1]
        return np.flatnonzero(dense), dense[dense != 0]
    if shape != field.shape:
        raise CellError(0, wrong_shape(field.shape, shape))
    return entries
