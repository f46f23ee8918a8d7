"""Petastorm's three PyTorch loaders. The reader's workers make whole batches for them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np

from unischema_io.arguments import whole_number
from unischema_io.extras import require
from unischema_io.petastorm.values import stacked
from unischema_io.petastorm.weighted_sampling_reader import mix_rows
from unischema_io.readers.adapter import Adapter, batch_form
from unischema_io.readers.blocks import Block, Convert
from unischema_io.readers.pytorch.tensors import as_dicts, as_row_dicts
from unischema_io.readers.readable import Readable

torch = require("torch", "torch")

_CASTS = {np.dtype(old): new for old, new in (("uint16", np.int32), ("uint32", np.int64), ("bool", np.uint8))}
_LOADED_ROWS = 1024


def decimal_friendly_collate(batch: Sequence[Any]) -> Any:
    """torch's `default_collate`, except that decimals and strings stay lists."""
    first = batch[0]
    if isinstance(first, Decimal | str | bytes):
        return batch
    if isinstance(first, Mapping):
        return {name: decimal_friendly_collate([row[name] for row in batch]) for name in first}
    if isinstance(first, Sequence):
        return [decimal_friendly_collate(cells) for cells in zip(*batch, strict=True)]
    return torch.utils.data.default_collate(list(batch))


class _Loader(Adapter):
    """A program's own function runs on the thread that iterates, where it may use a GPU or a generator."""

    def __init__(
        self,
        reader: Readable,
        batch_size: int,
        capacity: int,
        convert: Convert,
        finish: Callable[[Any], Any] | None,
    ) -> None:
        super().__init__(reader, batch_form(reader, convert, batch_size))
        self.batch_size, self.shuffling_queue_capacity, self._finish = batch_size, capacity, finish
        if capacity:
            mix_rows(reader)

    def __iter__(self) -> Iterator[Any]:
        batches, finish = super().__iter__(), self._finish
        if finish is None:
            return batches
        if self.reader.ngram is None:
            return map(finish, batches)
        return ({offset: part and finish(part) for offset, part in window.items()} for window in batches)


class DataLoader(_Loader):
    """Yields dicts of tensors, or what `collate_fn` makes of a list of rows. Each pass is a new epoch."""

    def __init__(
        self,
        reader: Readable,
        batch_size: int = 1,
        collate_fn: Callable[[list[dict[str, Any]]], Any] = decimal_friendly_collate,
        shuffling_queue_capacity: int = 0,
    ) -> None:
        self.collate_fn = collate_fn
        own = None if collate_fn is decimal_friendly_collate else collate_fn
        super().__init__(
            reader, batch_size, shuffling_queue_capacity, _as_row_lists if own else _as_tensors, own
        )


class BatchedDataLoader(_Loader):
    """Yields dicts of tensors, or of what `transform_fn` makes of each column of numbers."""

    def __init__(
        self,
        reader: Readable,
        batch_size: int = 1,
        transform_fn: Callable[[np.ndarray], Any] | None = None,
        shuffling_queue_capacity: int = 0,
    ) -> None:
        self.transform_fn = transform_fn or torch.as_tensor
        finish = transform_fn and partial(_transformed, transform_fn)
        super().__init__(reader, batch_size, shuffling_queue_capacity, _as_tensors, finish)


class InMemBatchedDataLoader:
    """Loads every row, or the first `rows_capacity`, and stops the reader. A pass has `num_epochs` epochs."""

    def __init__(
        self,
        reader: Readable,
        batch_size: int = 1,
        transform_fn: Callable[[np.ndarray], Any] | None = None,
        num_epochs: int = 1,
        seed: int = 0,
        rows_capacity: int | None = None,
        shuffle: bool = False,
    ) -> None:
        if rows_capacity is None and reader.options.num_epochs is None:
            raise ValueError("A reader with num_epochs=None never ends. Give rows_capacity, or num_epochs=1.")
        if reader.ngram is not None:
            raise ValueError("InMemBatchedDataLoader holds rows. For an NGram, use DataLoader.")
        self._batch_size = whole_number("batch_size", batch_size, 1)
        self._num_epochs, self._seed, self._shuffle = num_epochs, seed, shuffle
        self._rows, parts = 0, []
        with BatchedDataLoader(reader, _LOADED_ROWS, transform_fn) as loader:
            for batch in loader:
                room = None if rows_capacity is None else rows_capacity - self._rows
                parts.append({name: column[:room] for name, column in batch.items()})
                self._rows += len(next(iter(parts[-1].values())))
                if self._rows == rows_capacity:
                    break
        self._columns = {name: _joined([part[name] for part in parts]) for name in (parts or [{}])[0]}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for epoch in range(self._num_epochs if self._rows else 0):
            generator = torch.Generator().manual_seed(self._seed + epoch)
            order = (
                torch.randperm(self._rows, generator=generator) if self._shuffle else torch.arange(self._rows)
            )
            for rows in order.split(self._batch_size):
                yield {
                    name: [column[row] for row in rows.tolist()] if isinstance(column, list) else column[rows]
                    for name, column in self._columns.items()
                }

    def __len__(self) -> int:
        return -(-self._rows // self._batch_size) * self._num_epochs

    def __enter__(self) -> "InMemBatchedDataLoader":
        return self

    def __exit__(self, *_: object) -> None:
        """The reader was stopped already."""


def _as_tensors(block: Block) -> list[Any]:
    columns = {name: _cast(stacked(column)) for name, column in block.columns.items()}
    batches = as_dicts(replace(block, columns=columns))
    for name in [name for name, column in columns.items() if column.dtype == object]:
        for batch in batches:
            batch[name] = _stacked_tensors(batch[name])
    return batches


def _as_row_lists(block: Block) -> list[Any]:
    columns = {name: _cast(column) for name, column in block.columns.items()}
    steps = replace(block, columns=columns).steps()
    return [as_row_dicts(replace(step, sizes=[1] * step.sizes[0])) for step in steps]


def _cast(column: Any) -> Any:
    if isinstance(column, np.ndarray) and column.dtype in _CASTS:
        return column.astype(_CASTS[column.dtype])
    if isinstance(column, np.ndarray) and column.dtype == object and column.ndim == 1:
        cells = np.asarray(column)
        for row, cell in enumerate(cells.tolist()):
            if type(cell) is np.ndarray and cell.dtype in _CASTS:
                cells[row] = _cast(cell)
    return column


def _stacked_tensors(cells: list[Any]) -> Any:
    """Cells of one shape are one tensor. Others stay a list."""
    is_alike = cells and all(torch.is_tensor(cell) and cell.shape == cells[0].shape for cell in cells)
    return torch.stack(cells) if is_alike else cells


def _transformed(transform_fn: Callable[[np.ndarray], Any], batch: dict[str, Any]) -> dict[str, Any]:
    return {
        name: transform_fn(each.numpy()) if torch.is_tensor(each) else each for name, each in batch.items()
    }


def _joined(parts: list[Any]) -> Any:
    if all(torch.is_tensor(part) and part.shape[1:] == parts[0].shape[1:] for part in parts):
        return torch.cat(parts)
    return [cell for part in parts for cell in part]
