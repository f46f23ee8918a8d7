"""The elements of a dataset, on both sides of the Python call that fetches a chunk of them.

The call costs as much as several batches do, so a chunk has many elements wherever the graph can cut them
apart cheaply. Each kind of `Elements` converts blocks on the workers, packs their items as arrays of `types`,
and unpacks the tensors of those in the graph.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, groupby, repeat
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from unischema_io.named_tuples import record_type
from unischema_io.readers.blocks import SKIPPED, Block, rows_of
from unischema_io.readers.readable import Readable
from unischema_io.readers.tensorflow.columns import column_for

_PADDING = "_padding"
_CHUNK_ROWS, _CHUNK_BYTES = 1024, 2**22


class Elements(ABC):
    """An element is a named tuple, or with an NGram a dict of them by offset."""

    def __init__(self, reader: Readable, batched: bool) -> None:
        padded = reader.options.pad or {}
        fields, ngram = reader.schema.fields, reader.ngram
        self._names: dict[int | None, list[str]] = (
            {None: list(fields)}
            if ngram is None
            else {offset: ngram.get_field_names_at_timestep(offset) for offset in ngram.offsets}
        )
        self._order = [name for names in self._names.values() for name in names]
        self._columns = {name: column_for(fields[name], batched, name in padded) for name in self._order}
        self.types = [kind for name in self._order for kind in self._columns[name].types]

    @abstractmethod
    def convert(self, block: Block) -> list[Any]:
        """An item for each step."""

    @abstractmethod
    def followers(self, item: Any) -> int:
        """How many of the next items may share a chunk with this one."""

    @abstractmethod
    def pack(self, items: Sequence[Any]) -> list[np.ndarray]:
        """The arrays of a chunk."""

    @abstractmethod
    def unpack(self, tensors: Sequence[tf.Tensor], batch_size: int | None) -> tf.data.Dataset:
        """The elements of a chunk. `batch_size` is given where it is static."""

    def _cleaned(self, block: Block) -> dict[str, Any]:
        return {name: self._columns[name].clean(column) for name, column in block.columns.items()}

    def _by_offset(self, items: Sequence[Any]) -> Iterator[tuple[list[str], Sequence[Any]]]:
        """The fields of each offset that has any, and its part of each item."""
        for offset, names in self._names.items():
            if names:
                yield names, items if offset is None else [item[offset] for item in items]

    def _element(self, tensor_of: Callable[[str], Any], padding: tf.Tensor | None = None) -> Any:
        records = {}
        for offset, names in self._names.items():
            values = map(tensor_of, names)
            if padding is None or not names:
                records[offset] = record_type(tuple(names))(*values)
            else:
                records[offset] = _padded_type(tuple(names))(*values, padding)
        return records.get(None, records)


class Rows(Elements):
    """A row's item is its block's columns and its place in them."""

    def __init__(self, reader: Readable) -> None:
        super().__init__(reader, batched=False)
        self._affordable = 1

    def convert(self, block: Block) -> list[Any]:
        rows = zip(repeat(self._cleaned(block)), range(len(block.row_ids)))
        return [next(rows) if size else SKIPPED for size in block.sizes]

    def followers(self, item: Any) -> int:
        return self._affordable - 1

    def pack(self, items: Sequence[Any]) -> list[np.ndarray]:
        arrays = []
        for names, rows in self._by_offset(items):
            runs = _runs(rows)
            for name in names:
                column, parts = self._columns[name], [columns[name][run] for columns, run in runs]
                arrays += column.flatten(parts[0] if len(parts) == 1 else column.join(parts))
        row_bytes = 1 + sum(array.nbytes for array in arrays) // len(items)
        self._affordable = max(1, min(_CHUNK_ROWS, _CHUNK_BYTES // row_bytes))
        return arrays

    def unpack(self, tensors: Sequence[tf.Tensor], batch_size: int | None) -> tf.data.Dataset:
        parts = iter(tensors)
        to_slice, builders = zip(*(self._columns[name].rows(parts) for name in self._order), strict=True)
        if all(map(tf.is_tensor, to_slice)):  # Then no function need run for each row.
            whole = iter(to_slice)
            return tf.data.Dataset.from_tensor_slices(self._element(lambda _: next(whole)))

        @tf.autograph.experimental.do_not_convert
        def row(*slices: Any) -> Any:
            cells = (build(each) for build, each in zip(builders, slices, strict=True))
            return self._element(lambda _: next(cells))

        return tf.data.Dataset.from_tensor_slices(to_slice).map(row)


class _Step(NamedTuple):
    arrays: Mapping[str, Sequence[np.ndarray]]  # By field.
    padding: int
    later: int  # Where the arrays are stacks: how many of their batches follow this one.


class Batches(Elements):
    """Batches of fixed shapes cross as stacks, which are views of their block. Others cross one by one."""

    def __init__(self, reader: Readable) -> None:
        super().__init__(reader, batched=True)
        self._stacks = all(column.is_fixed for column in self._columns.values())
        self._is_mix = hasattr(reader, "readers")  # Its next item may be of another reader's block.
        self._counts_padding = reader.options.last_batch == "pad"
        self.types += [tf.int64] * self._counts_padding

    def convert(self, block: Block) -> list[Any]:
        columns, steps = self._cleaned(block), list[_Step]()
        runs = [(size, len(list(same))) for size, same in groupby(block.sizes)]
        runs = runs if self._stacks else [(size, 1) for size in block.sizes]
        starts = accumulate((size * count for size, count in runs), initial=0)
        for (size, count), start in zip(runs, starts, strict=False):
            arrays = {}
            for name, column in columns.items():
                rows = rows_of(column, slice(start, start + size * count))
                rows = rows.reshape(count, size, *rows.shape[1:]) if self._stacks else rows
                arrays[name] = self._columns[name].flatten(rows)
            steps += [_Step(arrays, 0, later) for later in reversed(range(count))]
        return [*steps[:-1], steps[-1]._replace(padding=block.padding)]

    def followers(self, item: Any) -> int:
        return 0 if self._is_mix else min(steps[0].later for _, steps in self._by_offset([item]))

    def pack(self, items: Sequence[Any]) -> list[np.ndarray]:
        arrays = []
        for names, steps in self._by_offset(items):
            chunk = slice(-1 - steps[0].later, -steps[-1].later or None) if self._stacks else slice(None)
            arrays += [array[chunk] for name in names for array in steps[0].arrays[name]]
        if self._counts_padding:
            arrays.append(np.array([step.padding for step in steps], np.int64))
        return arrays

    def unpack(self, tensors: Sequence[tf.Tensor], batch_size: int | None) -> tf.data.Dataset:
        parts = iter(tensors)
        paddings = tf.ensure_shape(tensors[-1], [None]) if self._counts_padding else None
        if self._stacks:
            stacks = self._element(lambda name: self._columns[name].stack(parts, batch_size), paddings)
            return tf.data.Dataset.from_tensor_slices(stacks)
        padding = None if paddings is None else paddings[0]
        return tf.data.Dataset.from_tensors(
            self._element(lambda name: self._columns[name].batch(parts, batch_size), padding)
        )


def _runs(rows: Sequence[tuple[Mapping[str, Any], int]]) -> list[tuple[Mapping[str, Any], slice]]:
    """The stretches of rows that come from one block."""
    if rows[0][0] is rows[-1][0] and rows[-1][1] - rows[0][1] == len(rows) - 1:
        return [(rows[0][0], slice(rows[0][1], rows[-1][1] + 1))]
    groups = (list(group) for _, group in groupby(rows, lambda row: id(row[0])))
    return [(group[0][0], slice(group[0][1], group[-1][1] + 1)) for group in groups]


@lru_cache(maxsize=256)
def _padded_type(names: tuple[str, ...]) -> type:
    """`_padding` as one more field, since tf.data keeps nothing else of a tuple."""
    return type("Record", (record_type((*names, _PADDING)),), {_PADDING: property(itemgetter(-1))})
