"""A block: the decoded rows of some consecutive steps. Working by the block spreads fixed costs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain, repeat
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from unischema_io.named_tuples import record_type

_LATE_VIEWS, _FEWEST_LATE_STEPS = 2048, 32
_FEWEST_MASKED_STEPS = 512  # To cut a masked array takes as long as to make 300 cells.


class Deferred(NamedTuple):
    """What is left to do to an image column that is still uint8 with its channels last.

    It is the key of one more column: the matrices of `ImagePipeline.run_deferred`, with no items where the
    field has no colour step. Only a `Form` that defers colour meets it.
    """

    field: str
    dtype: np.dtype
    channels_first: bool
    mixes_channels: bool  # If not, each matrix is diagonal but for its last column.


@dataclass(frozen=True)
class Block:
    columns: dict[Any, Any]  # Arrays as a batch holds them, by field name or `Deferred`.
    sizes: Sequence[int]  # The rows of each step. A row reader's are 1, or 0 where it skipped the row.
    row_ids: np.ndarray
    epoch: int
    padding: int = 0  # How many rows at the end of the last step are repeats.

    def steps(self, at_once: int = 1) -> Iterator["Block"]:
        """A block for each step, or for each run of so many."""
        rows = slice(0, 0)
        for first in range(0, len(self.sizes), at_once):
            sizes, is_last = self.sizes[first : first + at_once], first + at_once >= len(self.sizes)
            rows = slice(rows.stop, rows.stop + sum(sizes))
            columns = {name: rows_of(column, rows) for name, column in self.columns.items()}
            yield Block(columns, sizes, self.row_ids[rows], self.epoch, self.padding * is_last)

    def padded(self, repeats: int, borrowed: bool) -> "Block":
        """A one-step block with its rows repeated. A row borrowed from another step is padding too."""
        size = self.sizes[0]
        if not size:
            return self
        rows = np.arange(size + repeats) % size
        columns = {name: column[rows] for name, column in self.columns.items()}
        padding = repeats + size * borrowed
        return replace(self, columns=columns, sizes=[len(rows)], row_ids=self.row_ids[rows], padding=padding)

    @property
    def bytes(self) -> int:
        return sum(map(_bytes, self.columns.values()))


# Turns a block into an item for each of its steps. It runs on the workers, but see `LateItems`.
Convert = Callable[[Block], list[Any]]


@dataclass(frozen=True)
class LateItems:
    """Items that are mere views of a block, which the consumer's thread makes a few at a time.

    That needs the GIL wherever it runs. Here the views die young and in the cache, and making them costs
    about what freeing a worker's would.
    """

    block: Block
    convert: Convert

    @staticmethod
    def suit(block: Block, are_rows: bool) -> bool:
        columns = block.columns.values()
        are_plain = (type(column) is np.ndarray and column.dtype.kind not in "OSU" for column in columns)
        return are_rows or (len(block.sizes) > 1 and all(are_plain))

    def __len__(self) -> int:
        return len(self.block.sizes)

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self.portions())

    def portions(self) -> Iterator[list[Any]]:
        columns = self.block.columns.values()
        fewest = _FEWEST_MASKED_STEPS if any(map(np.ma.isMaskedArray, columns)) else _FEWEST_LATE_STEPS
        steps = max(fewest, _LATE_VIEWS // max(len(columns), 1))
        return map(self.convert, self.block.steps(steps) if len(self) > steps else [self.block])


class Form(NamedTuple):
    """How a consumer takes a pass. A reader has its own, and an adapter brings another."""

    convert: Convert
    batched: bool
    batch_size: int | None = None  # Without one, a batch is about a row group.
    defers_colour: bool = False  # Colour, dtype and layout may be left to the consumer, as `Deferred`.
    reads_ahead: bool = False  # The consumer takes items before they are used.
    only_cuts: bool = False  # For plain arrays, `convert` only makes views.

    def check_position(self, taken: int) -> None:
        """Refuse to save the position after `taken` items, if some of them may not have been used."""
        if self.reads_ahead and taken:
            raise ValueError(
                "TensorFlow reads ahead of your loop, so the reader cannot tell which rows were used. Save "
                "dataset.state_dict(steps_consumed=n), where n counts the elements used in this pass."
            )


# A row reader's item for a step whose row was skipped.
SKIPPED = object()


def as_batches(block: Block) -> list[Any]:
    bounds = list(map(slice, accumulate(block.sizes, initial=0), accumulate(block.sizes)))
    cutters = (
        column.__getitem__ if type(column) is np.ndarray else partial(rows_of, column)
        for column in block.columns.values()
    )
    return _records(block, [map(cut, bounds) for cut in cutters])


def as_rows(block: Block) -> list[Any]:
    rows = _records(block, map(lazy_cells, block.columns.values()))
    if len(rows) == len(block.sizes):
        return rows
    remaining = iter(rows)
    return [next(remaining) if size else SKIPPED for size in block.sizes]


def cells(column: Any) -> list[Any]:
    """A batch's column as a row holds it: NumPy scalars and arrays, and None for a null."""
    return list(lazy_cells(column))


def lazy_cells(column: Any) -> Iterable[Any]:
    """As `cells`. Zipped, they are made and later freed row by row, which keeps them in the CPU's cache."""
    if isinstance(column, np.ma.MaskedArray):
        mask = np.ma.getmaskarray(column)
        if column.ndim == 1:
            return map(getitem, zip(np.asarray(column), repeat(None)), mask.tolist())
        found = list(column.data)
        for row in rows_with_holes(column).tolist():
            found[row] = None if mask[row].all() else column[row]
        return found
    if isinstance(column, np.ndarray):
        return column.tolist() if column.ndim == 1 and column.dtype == object else column
    return [rows_of(column, slice(row, row + 1)) for row in range(column.shape[0])]


def rows_with_holes(column: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.ma.getmaskarray(column).any(tuple(range(1, column.ndim))))


def rows_of(column: Any, rows: Any) -> Any:
    """`column[rows]`. A CSR matrix is cut here, since SciPy's own slice looks at each entry's column."""
    if isinstance(column, np.ma.MaskedArray):
        # Only these rows decide whether they are masked, since the length of a block depends on timing.
        data, mask = np.asarray(column)[rows], np.ma.getmaskarray(column)[rows]
        may_hold_null = np.count_nonzero(mask) or 0 in mask.shape[1:]  # An empty cell has nothing to mask.
        return np.ma.MaskedArray(data, mask) if may_hold_null else data
    if isinstance(column, np.ndarray) or not isinstance(rows, slice):
        return column[rows]
    start, stop, _ = rows.indices(column.shape[0])
    starts = column.indptr[start : stop + 1]
    entries = slice(starts[0], starts[-1])
    parts = column.data[entries].copy(), column.indices[entries].copy(), starts - starts[0]
    return type(column)(parts, (stop - start, column.shape[1]))


def _records(block: Block, values: Iterable[Iterable[Any]]) -> list[Any]:
    rows = zip(*values, strict=True) if block.columns else [()] * len(block.sizes)
    records = list(map(partial(tuple.__new__, record_type(tuple(block.columns))), rows))
    if block.padding and records:
        records[-1]._padding = block.padding
    return records


def _bytes(column: Any) -> int:
    if not isinstance(column, np.ndarray):
        return int(column.data.nbytes + column.indices.nbytes)
    if column.dtype != object or not column.size:
        return column.nbytes
    sample = np.asarray(column).ravel()[:: -(-column.size // 16)]
    sizes = [cell.nbytes + 112 if isinstance(cell, np.ndarray) else cell.__sizeof__() for cell in sample]
    return column.nbytes + sum(sizes) * column.size // len(sample)
