"""The elements of a dataset, on both sides of the one Python call that fetches them."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, groupby, pairwise, repeat
from operator import itemgetter
from typing import Any

import numpy as np
import tensorflow as tf

from unischema_io.readers.blocks import SKIPPED, Block
from unischema_io.readers.readable import Readable
from unischema_io.readers.tensorflow.columns import column_for
from unischema_io.records import record_type

_PADDING = "_padding"


class Elements:
    """An element is a named tuple, or with an NGram a dict of them by offset.

    `as_batches` and `as_rows` run on the workers. `pack_batch` and `pack_rows` give arrays of `types`, from
    whose tensors `batch` and `rows` build elements.
    """

    def __init__(self, reader: Readable, batched: bool) -> None:
        padded = reader.options.pad if batched and reader.options.pad else {}
        fields, ngram = reader.schema.fields, reader.ngram
        self._names: dict[int | None, list[str]] = (
            {None: list(fields)}
            if ngram is None
            else {offset: ngram.get_field_names_at_timestep(offset) for offset in ngram.offsets}
        )
        self._columns = {
            name: column_for(fields[name], name in padded) for names in self._names.values() for name in names
        }
        self._counts_padding = batched and reader.options.last_batch == "pad"
        self.types = [
            kind for names in self._names.values() for n in names for kind in self._columns[n].types
        ]
        self.types += [tf.int64] * self._counts_padding

    def as_batches(self, block: Block) -> list[Any]:
        """For each step, the arrays of each field and the count of repeated rows."""
        bounds = [slice(*pair) for pair in pairwise(accumulate(block.sizes, initial=0))]
        by_field = [
            map(self._columns[name].flatten, map(column.__getitem__, bounds))
            for name, column in self._cleaned(block).items()
        ]
        batches = map(dict, map(zip, repeat(block.columns), zip(*by_field, strict=True)))
        return list(zip(batches, [*repeat(0, len(bounds) - 1), block.padding], strict=True))

    def as_rows(self, block: Block) -> list[Any]:
        """For each step, its block's columns and its place in them. Rows are cut apart in the graph."""
        rows = zip(repeat(self._cleaned(block)), range(len(block.row_ids)))
        return [next(rows) if size else SKIPPED for size in block.sizes]

    def pack_batch(self, item: Any) -> list[np.ndarray]:
        arrays = []
        for offset, names in self._names.items():
            if names:
                fields, padding = item if offset is None else item[offset]
                arrays += [array for name in names for array in fields[name]]
        return [*arrays, np.array(padding, np.int64)] if self._counts_padding else arrays

    def pack_rows(self, items: Sequence[Any]) -> list[np.ndarray]:
        arrays = []
        for offset, names in self._names.items():
            runs = _runs(items if offset is None else [item[offset] for item in items]) if names else []
            for name in names:
                column, parts = self._columns[name], [columns[name][rows] for columns, rows in runs]
                arrays += column.flatten(parts[0] if len(parts) == 1 else column.join(parts))
        return arrays

    def batch(self, tensors: Sequence[tf.Tensor], size: int | None) -> Any:
        parts = iter(tensors)
        padding = tf.ensure_shape(tensors[-1], ()) if self._counts_padding else None
        return self._element(lambda name: self._columns[name].batch(parts, size), padding)

    def rows(self, tensors: Sequence[tf.Tensor]) -> tf.data.Dataset:
        parts = iter(tensors)
        names = [name for names in self._names.values() for name in names]
        to_slice, builders = zip(*(self._columns[name].rows(parts) for name in names), strict=True)
        if all(map(tf.is_tensor, to_slice)):  # Then no function need run for each row.
            whole = iter(to_slice)
            return tf.data.Dataset.from_tensor_slices(self._element(lambda _: next(whole)))

        @tf.autograph.experimental.do_not_convert
        def row(*slices: Any) -> Any:
            cells = (build(each) for build, each in zip(builders, slices, strict=True))
            return self._element(lambda _: next(cells))

        return tf.data.Dataset.from_tensor_slices(to_slice).map(row)

    def _cleaned(self, block: Block) -> dict[str, Any]:
        return {name: self._columns[name].clean(column) for name, column in block.columns.items()}

    def _element(self, tensor_of: Callable[[str], Any], padding: tf.Tensor | None = None) -> Any:
        records = {}
        for offset, names in self._names.items():
            values = map(tensor_of, names)
            if padding is None or not names:
                records[offset] = record_type(tuple(names))(*values)
            else:
                records[offset] = _padded_type(tuple(names))(*values, padding)
        return records.get(None, records)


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
