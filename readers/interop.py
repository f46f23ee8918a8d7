"""Batches for other libraries: pandas, SciPy, DLPack, and anything that reads an Arrow stream."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.arrays import allocate, view, wrap
from unischema_io.codecs import ListCodec, ScalarCodec, SparseCodec, codec_for
from unischema_io.codecs.base import Codec
from unischema_io.codecs.columns import with_nulls
from unischema_io.errors import DatasetError, SchemaError
from unischema_io.extras import require
from unischema_io.fields import UnischemaField
from unischema_io.readers.adapter import Adapter, as_reader, tensor_values
from unischema_io.readers.blocks import SKIPPED, Block, Form
from unischema_io.readers.readable import Readable
from unischema_io.readers.reader import Reader
from unischema_io.readers.recipe import Recipe
from unischema_io.readers.transforms.conforming import conform
from unischema_io.readers.transforms.frames import to_frame

_ALIGNMENT = 64  # With less, TensorFlow aborts the process.
_MIXED_ROWS = 1024  # In a record batch of a mix or a pipe of rows.


def to_pandas(batch: Any) -> Any:
    """A batch as a data frame. Arrays become cells, and integers with nulls take pandas' nullable types."""
    return to_frame(_columns(batch))


def to_scipy(batch: Any, fields: str | Sequence[str] | None = None) -> Any:
    """Fields of a batch, all by default, side by side in one CSR matrix. Each cell is flattened."""
    sparse, columns = require("scipy.sparse", "sparse"), _columns(batch)
    parts = {}
    for name in [fields] if isinstance(fields, str) else fields or columns:
        column = columns[name]
        if isinstance(column, np.ndarray):
            values = _numbers(name, column)
            values = values.astype(np.float32) if values.dtype == np.float16 else values
            column = sparse.csr_matrix(values.reshape(len(values), prod(values.shape[1:])))
        parts[name] = column
    dtype = np.result_type(*(part.dtype for part in parts.values()))
    for name, part in parts.items():
        if part.dtype.kind in "iu" and (part.data.astype(dtype).real.astype(part.dtype) != part.data).any():
            raise DatasetError(
                f"Field {name!r} has integers that a matrix of {dtype} would round. Leave it out."
            )
    return (
        next(iter(parts.values())) if len(parts) == 1 else sparse.hstack(list(parts.values()), format="csr")
    )


def to_dlpack(batch: Any) -> dict[str, Any]:
    """A DLPack capsule for each field. It shares the batch's memory where that is writable and aligned."""
    if np.lib.NumpyVersion(np.__version__) < "1.25.0":
        raise RuntimeError(
            "to_dlpack needs NumPy 1.25 or later: an older one's capsules may crash the process when they "
            "are freed. For MXNet, use make_mx_iter."
        )
    capsules = {}
    for name, column in _columns(batch).items():
        values = _numbers(name, column)
        if values.ctypes.data % _ALIGNMENT:
            values, unaligned = allocate(values.shape, values.dtype), values
            values[...] = unaligned
        capsules[name] = values.__dlpack__()
    return capsules


def to_arrow(reader: Readable) -> pa.RecordBatchReader:
    """The rest of a reader's pass as record batches of decoded values, without any padding.

    The reader does not move, so each stream has the same rows. A mix or a pipe does move.
    """
    if as_reader(reader).ngram is not None:
        raise ValueError(
            "An Arrow stream has no place for an NGram's offsets. Iterate over the reader itself."
        )
    fields = [field._replace(nullable=True) for field in reader.schema.fields.values()]
    kinds = (_as_arrow(field, np.empty(0, field.dtype)).type for field in fields)
    schema = pa.schema(zip(reader.schema.fields, kinds, strict=True))
    convert = partial(
        _record_batches, fields, schema, reader.batched_output or not isinstance(reader, Reader)
    )
    if isinstance(reader, Reader):
        batches = _from_twin(reader, reader.state_dict(), reader.form._replace(convert=convert))
    else:
        batches = iter(Adapter(reader, Form(convert, True, reader.form.batch_size or _MIXED_ROWS)))
    return pa.RecordBatchReader.from_batches(schema, batches)


def _from_twin(reader: Reader, state: Mapping[str, Any], form: Form) -> Iterator[pa.RecordBatch]:
    # An SQL engine opens a stream for the schema alone, and two at once for a self-join.
    with Recipe.of(reader).open() as twin:
        twin.load_state_dict(state)
        yield from iter(partial(twin.take, form), None)


def _record_batches(
    fields: Sequence[UnischemaField], schema: pa.Schema, batched: bool, block: Block
) -> list[Any]:
    """A record batch for each step. Where the steps are rows, the first has them all."""
    columns = [_as_arrow(field, block.columns[field.name]) for field in fields]
    whole = pa.RecordBatch.from_arrays(columns, schema=schema)[: len(block.row_ids) - block.padding]
    if batched:
        return list(map(whole.slice, accumulate(block.sizes, initial=0), block.sizes))
    return [whole, *[SKIPPED] * (len(block.sizes) - 1)]


def _as_arrow(field: UnischemaField, column: Any) -> pa.Array:
    is_plain = field.dtype.kind in "biuf" and not isinstance(field.codec, SparseCodec)
    if not is_plain or None in field.shape or 0 in field.shape:
        codec = _codec_for_sql(field)
        array = codec.logical_column(field, codec.encode_column(field, column))
        return _as_pairs(array, field.dtype) if field.dtype.kind == "c" else array
    if column.dtype == object:  # A row reader's column that has nulls.
        column = conform(field, column.tolist())
    items = np.asarray(column).ravel()
    holes = np.ma.getmaskarray(column) if np.ma.is_masked(column) else None
    array = wrap(items.astype(np.float32) if items.dtype == np.float16 else items)  # DuckDB has no float16.
    if holes is not None:
        array = with_nulls(array.filter(wrap(~holes.ravel())), holes.ravel())
    for axis in reversed(range(len(field.shape))):
        nulls = None if axis or holes is None else wrap(np.asarray(holes.reshape(len(holes), -1).all(1)))
        array = pa.FixedSizeListArray.from_arrays(array, field.shape[axis], mask=nulls)
    return array


def _as_pairs(array: pa.Array, dtype: np.dtype) -> pa.Array:
    """Arrow has no complex numbers, so the bytes of each become a struct of `real` and `imag`."""
    if isinstance(array, pa.ListArray):
        return pa.ListArray.from_arrays(array.offsets, _as_pairs(array.values, dtype), mask=array.is_null())
    numbers = view(array, dtype)
    parts = [wrap(numbers.real.copy()), wrap(numbers.imag.copy())]
    return pa.StructArray.from_arrays(parts, ["real", "imag"], mask=array.is_null())


def _codec_for_sql(field: UnischemaField) -> Codec:
    """The field's own codec if it stores values as they are, and else one that does."""
    codec = codec_for(field)
    if isinstance(codec, ScalarCodec | SparseCodec) or field.numpy_dtype is np.object_:
        return codec
    if isinstance(codec, ListCodec) and field.dtype.kind in "OMm":  # It knows their precision or zone.
        return codec
    return ListCodec() if field.shape else ScalarCodec()


def _columns(batch: Any) -> Mapping[str, Any]:
    columns = batch._asdict() if hasattr(batch, "_asdict") else batch
    if not isinstance(columns, Mapping) or not all(getattr(each, "ndim", 0) for each in columns.values()):
        raise TypeError("Pass one batch of make_batch_reader, or a dict of some of its columns.")
    return columns


def _numbers(name: str, column: Any) -> np.ndarray:
    if not isinstance(column, np.ndarray) or column.dtype.kind in "OSU":
        raise SchemaError(
            f"Field {name!r} is not a dense array of numbers. Leave it out, or if its cells differ in shape, "
            f"give the reader pad={{{name!r}: value}}."
        )
    return tensor_values(name, column)
