"""Finishes each offset of a batch of windows as if it were a batch of rows, and joins the items."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io.errors import SchemaError
from unischema_io.named_tuples import record_type
from unischema_io.readers.blocks import SKIPPED, Block, Convert, Deferred
from unischema_io.readers.diagnostics import Diagnostics
from unischema_io.readers.finishing import Finisher, Output
from unischema_io.readers.ngram.spec import NGram
from unischema_io.readers.options import ReaderOptions
from unischema_io.readers.pool import Pool
from unischema_io.readers.prefetch import Task
from unischema_io.schema import Unischema


class WindowFinisher:
    def __init__(
        self,
        ngram: NGram,
        stored: Unischema,
        options: ReaderOptions,
        make: Callable[[Unischema, ReaderOptions], Finisher],
        diagnostics: Diagnostics,
    ) -> None:
        self._diagnostics = diagnostics
        whole = make(stored, options)
        self.schema = whole.schema
        self._finishers: dict[int, Finisher] = {}
        self.stored: dict[int, list[str]] = {}  # The columns that each offset reads.
        self._names: dict[int, list[str]] = {}  # The fields that it yields.
        made = {tuple(stored.fields): whole}
        lengths = {f"{name}_length": name for name in options.pad or ()}
        for offset in filter(ngram.fields.get, ngram.fields):
            listed = ngram.get_field_names_at_timestep(offset)
            # A transform gets the fields of all offsets, as in Petastorm.
            read = tuple(name for name in stored.fields if name in listed or options.transform_spec)
            if read not in made:
                made[read] = make(stored.create_schema_view(read), _narrowed(options, read))
            self._finishers[offset], self.stored[offset] = made[read], list(read)
            found = made[read].schema.fields
            unlisted = stored.fields.keys() - listed
            added = [name for name in found if name not in listed and lengths.get(name, name) not in unlisted]
            self._names[offset] = [*(name for name in listed if name in found), *added]
        self.decoders = [pair for finisher in made.values() for pair in finisher.decoders]
        if not any(self._names.values()):
            raise SchemaError("The NGram selects no field.")
        fields = {
            offset: [self.schema.fields[n] for n in self._names.get(offset, ())] for offset in ngram.fields
        }
        self.ngram = replace(ngram, fields=fields)

    def finish(self, output: Output, batch: pa.RecordBatch, task: Task, pool: Pool) -> tuple[list[Any], int]:
        decoded, ids, first = {}, {}, 0
        for offset, finisher in self._finishers.items():
            own = batch.select(range(first, first := first + len(self.stored[offset]) + 1))
            decoded[offset] = finisher.decode(output, own, task, pool)
            ids[offset] = arrays.view(own.columns[-1], np.int64)
        if any(len(block.row_ids) < len(batch) for block in decoded.values()):
            decoded = _without_broken_windows(decoded, ids, task.sizes)
        blocks = {}
        for offset, block in decoded.items():
            shaped = self._finishers[offset].shape(output, block, task, keeps_rows=True)
            names = self._names[offset]
            blocks[offset] = [replace(part, columns=_chosen(part, names)) for part in shaped]
        with self._diagnostics.timing("convert"):
            items = convert_windows(output.convert, self.ngram, blocks)
        return items, sum(block.bytes for parts in blocks.values() for block in parts)


def convert_windows(convert: Convert, ngram: NGram, blocks: Mapping[int, list[Block]]) -> list[Any]:
    """An `{offset: item}` for each step, from the blocks of each offset."""
    items = {
        offset: [item for block in parts for item in convert(block)]
        for offset, parts in blocks.items()
        if parts[0].columns
    }
    first = next(iter(items.values()))
    offsets, nothing = ngram.offsets, [record_type(())()] * len(first)
    windows = zip(*(items.get(offset, nothing) for offset in offsets), strict=True)
    return [
        SKIPPED if item is SKIPPED else dict(zip(offsets, window, strict=True))
        for item, window in zip(first, windows, strict=True)
    ]


def _chosen(block: Block, names: list[str]) -> dict[Any, Any]:
    deferred = [key for key in block.columns if isinstance(key, Deferred)]
    return {key: block.columns[key] for key in (*names, *deferred)}


def _narrowed(options: ReaderOptions, names: tuple[str, ...]) -> ReaderOptions:
    """The options without what they say of other fields."""
    by_field = {option: getattr(options, option) for option in ("augment", "fill_nulls", "pad")}
    narrowed: dict[str, Any] = {
        option: {name: value for name, value in values.items() if name in names}
        for option, values in by_field.items()
        if isinstance(values, Mapping)
    }
    return replace(options, **narrowed)


def _without_broken_windows(
    decoded: dict[int, Block], ids: Mapping[int, np.ndarray], sizes: list[int]
) -> dict[int, Block]:
    """A window goes if a row of it was skipped."""
    is_left = {offset: np.isin(ids[offset], block.row_ids) for offset, block in decoded.items()}
    is_whole = np.all(list(is_left.values()), axis=0)
    steps = np.repeat(np.arange(len(sizes)), sizes)[is_whole]
    shortened, kept = np.bincount(steps, minlength=len(sizes)).tolist(), {}
    for offset, block in decoded.items():
        rows = np.flatnonzero(is_whole[is_left[offset]])
        columns = {name: column[rows] for name, column in block.columns.items()}
        kept[offset] = replace(block, columns=columns, sizes=shortened, row_ids=block.row_ids[rows])
    return kept
