"""MXNet's `DataIter` protocol over a reader."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import mxnet as mx
import numpy as np

from unischema_io._native import stack_columns
from unischema_io.arrays import allocate
from unischema_io.errors import SchemaError
from unischema_io.readers.adapter import Adapter, as_reader, batch_form, begin_pass
from unischema_io.readers.blocks import Block, Form
from unischema_io.readers.decode import field_named
from unischema_io.readers.mxnet.arrays import Rows, as_ndarray, cast, full_batches, mxnet_dtype
from unischema_io.readers.readable import Readable

Fields = str | Sequence[str] | Mapping[str, str | Sequence[str]] | None


class ReaderIter(Adapter, mx.io.DataIter):
    """Every batch is full, and `pad` counts its filler. `reset()`, like a new loop, begins a new epoch."""

    def __init__(
        self, reader: Readable, form: Form, data: list[mx.io.DataDesc], label: list[mx.io.DataDesc]
    ) -> None:
        super().__init__(reader, form)
        self.batch_size, self.provide_data, self.provide_label = form.batch_size or 1, data, label
        self.default_bucket_key: int | None = None
        self._batches: Iterator[Rows] | None = None
        self._current = mx.io.DataBatch(None)
        self._whole: list[np.ndarray] | None = None
        self._shared: list[mx.nd.NDArray] = []

    def __iter__(self) -> "ReaderIter":
        self.reset()
        return self

    def reset(self) -> None:
        """Go on to the next epoch. After one batch at most, which was only a look, begin this one again."""
        begin_pass(self.reader)
        self._batches = None

    def next(self) -> mx.io.DataBatch:
        """The next batch. At the end it raises `StopIteration`, until `reset()`."""
        if self._batches is None:
            self._batches = self._arranged(super().__iter__())
        try:
            rows = next(self._batches)
        except StopIteration:
            raise
        except BaseException:
            # That ended the generator, which must not pass for the end of the epoch. The step is tried again.
            self._batches = self._arranged(self._iterate(self._passes))
            raise
        self._current = self._batch_of(rows)
        return self._current

    def iter_next(self) -> bool:
        """Move to the next batch, which the `get` methods then describe. False at the end."""
        return next(self, None) is not None

    def getdata(self) -> list[mx.nd.NDArray]:
        """The inputs of the current batch."""
        return self._current.data

    def getlabel(self) -> list[mx.nd.NDArray]:
        """The labels of the current batch."""
        return self._current.label

    def getpad(self) -> int:
        """How many rows at the end of the current batch are filler."""
        return self._current.pad

    def getindex(self) -> np.ndarray:
        """The row ids of the current batch."""
        return self._current.index

    def set_epoch(self, epoch: int) -> None:
        """Begin the next pass with this epoch. A state that was just loaded in it keeps its place."""
        super().set_epoch(epoch)
        self._batches = None

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Have the next batch be the one that followed a saved position."""
        super().load_state_dict(state)
        self._batches = None

    def _arranged(self, batches: Iterator[Rows]) -> Iterator[Rows]:
        return batches

    def _ndarrays(self, rows: Rows) -> list[mx.nd.NDArray]:
        if rows.whole is None:
            return list(map(as_ndarray, rows.arrays))
        if rows.whole is not self._whole:  # Sharing an array costs four times as much as slicing one.
            self._whole, self._shared = rows.whole, list(map(as_ndarray, rows.whole))
        return [array[rows.start : rows.start + self.batch_size] for array in self._shared]

    def _batch_of(self, rows: Rows) -> mx.io.DataBatch:
        arrays, inputs = self._ndarrays(rows), len(self.provide_data)
        described, key = [*self.provide_data, *self.provide_label], None
        if self.default_bucket_key is not None:
            described, key = _with_shapes(described, rows), rows.arrays[self._bucketed].shape[1]
        data, label = arrays[:inputs], arrays[inputs:]
        return mx.io.DataBatch(
            data, label, rows.padding, rows.ids, key, described[:inputs], described[inputs:]
        )

    def _settle_shapes(self) -> None:
        """Where padded fields vary in length, bind to the shapes of the first batch."""
        described, inputs = [*self.provide_data, *self.provide_label], len(self.provide_data)
        free = [place for place, each in enumerate(described) if None in each.shape]
        if free and (rows := next(super().__iter__(), None)):
            self.reader.rewind()
            described = _with_shapes(described, rows)
            self.provide_data, self.provide_label = described[:inputs], described[inputs:]
            self._bucketed, self.default_bucket_key = free[0], described[free[0]].shape[1]


def make_mx_iter(
    reader: Readable,
    data: Fields,
    label: Fields = None,
    batch_size: int | None = None,
    dtype: Any = "float32",
) -> ReaderIter:
    """A reader as an `mx.io.DataIter`. Sparse fields come as `CSRNDArray`.

    Args:
        data: A field, which feeds the input `data`; a list of fields, which feed inputs of their own names;
            or a dict from an input's name to its field, or to a list of scalar fields to stack as a matrix.
        label: Likewise. A single field feeds `softmax_label`.
        batch_size: Replaces the reader's own. A row reader's is 1.
        dtype: That of every array, or a dict by input. `None` keeps a field's own, widened if MXNet lacks it.
            An integer that would change, or a float that would overflow, is refused.
    """
    if as_reader(reader).ngram is not None:
        raise ValueError("A DataIter has no place for an NGram's offsets. Iterate over the reader itself.")
    size = batch_form(reader, reader.form.convert, batch_size).batch_size
    size = size or getattr(reader, "batch_size", None)
    if size is None:
        raise ValueError("MXNet binds to one batch size, and this reader has none. Pass batch_size.")
    data_inputs = [_input(reader, *pair, dtype) for pair in _by_input(data, "data").items()]
    label_inputs = [_input(reader, *pair, dtype) for pair in _by_input(label, "softmax_label").items()]
    every = [*data_inputs, *label_inputs]
    names = [each.name for each in every]
    if isinstance(dtype, Mapping) and (unknown := [name for name in dtype if name not in names]):
        raise ValueError(f"The keys of dtype must be among the inputs {names}, but it has {unknown}.")
    form = batch_form(reader, partial(_convert, every, size), size)
    described = ([each.describe(size) for each in inputs] for inputs in (data_inputs, label_inputs))
    iterator = ReaderIter(reader, form, *described)
    iterator._settle_shapes()
    return iterator


@dataclass(frozen=True)
class _Input:
    name: str
    fields: str | Sequence[str]
    dtype: np.dtype
    shape: tuple[int | None, ...]

    def describe(self, size: int) -> mx.io.DataDesc:
        return mx.io.DataDesc(self.name, (size, *self.shape), self.dtype.type)

    def array(self, block: Block) -> Any:
        if isinstance(self.fields, str):
            return cast(self.fields, block.columns[self.fields], self.dtype)
        columns = [cast(name, block.columns[name], self.dtype) for name in self.fields]
        matrix = allocate((len(block.row_ids), len(columns)), self.dtype)
        stack_columns([each.view(np.uint8) for each in columns], self.dtype.itemsize, matrix.view(np.uint8))
        return matrix


def _by_input(fields: Fields, default_name: str) -> Mapping[str, str | Sequence[str]]:
    if isinstance(fields, str):
        return {default_name: fields}
    return fields if isinstance(fields, Mapping) else {name: name for name in fields or ()}


def _input(reader: Readable, name: str, names: str | Sequence[str], dtype: Any) -> _Input:
    wanted = dtype.get(name, "float32") if isinstance(dtype, Mapping) else dtype
    listed = [names] if isinstance(names, str) else names
    fields = [field_named(reader.schema, each, f"The input {name!r}") for each in listed]
    common = np.result_type(*(mxnet_dtype(field.name, field.dtype, wanted) for field in fields))
    common = mxnet_dtype(name, common, wanted)
    if not isinstance(names, str):
        if shaped := [field.name for field in fields if field.shape]:
            raise SchemaError(f"Only scalar fields can be stacked as the input {name!r}, not {shaped}.")
        return _Input(name, names, common, (len(names),))
    if None in fields[0].shape and names not in (reader.options.pad or ()):
        raise SchemaError(
            f"The cells of field {names!r} differ in shape, which an NDArray cannot hold. "
            f"Give the reader pad={{{names!r}: value}}, or for images an augment that crops or resizes."
        )
    return _Input(name, names, common, fields[0].shape)


def _convert(inputs: Sequence[_Input], size: int, block: Block) -> list[Rows]:
    arrays: list[Any] = []
    for each in inputs:
        array, earlier = each.array(block), [other.fields for other in inputs[: len(arrays)]]
        # An autoencoder's label must not change when noise is added to its input in place.
        arrays.append(array.copy() if each.fields in earlier else array)
    return full_batches(block, arrays, size)


def _with_shapes(described: Sequence[mx.io.DataDesc], rows: Rows) -> list[mx.io.DataDesc]:
    pairs = zip(described, rows.arrays, strict=True)
    return [mx.io.DataDesc(each.name, array.shape, each.dtype) for each, array in pairs]
