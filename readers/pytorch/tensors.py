"""Turns a block into dicts of tensors. It runs on the workers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise, repeat
from typing import Any

import numpy as np
import torch

from unischema_io.readers.adapter import tensor_values
from unischema_io.readers.blocks import SKIPPED, Block, as_rows, rows_of

# Makes a tensor of each array.
Place = Callable[[list[np.ndarray]], Iterable[torch.Tensor]]


def in_place(arrays: list[np.ndarray]) -> Iterable[torch.Tensor]:
    return map(torch.from_numpy, arrays)


def as_dicts(block: Block, place: Place = in_place) -> list[dict[Any, Any]]:
    """A dict for each step. The arrays of all its columns are placed in one call."""
    arrays: list[np.ndarray] = []
    sizes = list(block.sizes)
    splitters = [_splitter(name, column, sizes, arrays) for name, column in block.columns.items()]
    tensors = iter(place(arrays))
    steps = zip(*[split(tensors) for split in splitters], strict=True) if splitters else [()] * len(sizes)
    return list(map(dict, map(zip, repeat(block.columns), steps)))


def as_row_dicts(block: Block) -> list[Any]:
    return [row if row is SKIPPED else row._asdict() for row in as_rows(block)]


class PaddedBatch(dict):
    """A batch under `last_batch="pad"`. Its last `_padding` rows are repeats.

    The count belongs to the class, since DDP and Lightning rebuild a batch from its type and its items.
    """

    _padding = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return with_padding, (dict(self), self._padding)


def with_padding(batch: Any, padding: int) -> Any:
    """A `PaddedBatch` of a dict. Whatever else a `collate_fn` made is left as it is."""
    return _padded_type(padding)(batch) if type(batch) is dict else batch


@lru_cache(maxsize=256)
def _padded_type(padding: int) -> type[PaddedBatch]:
    return type("PaddedBatch", (PaddedBatch,), {"_padding": padding})


def _splitter(
    name: Any, column: Any, sizes: list[int], arrays: list[np.ndarray]
) -> Callable[[Iterator[torch.Tensor]], Sequence[Any]]:
    """Add the column's arrays to `arrays`. Given their tensors, the result makes each step's value."""
    if isinstance(column, np.ndarray) and column.dtype.kind not in "OSU":
        arrays.append(tensor_values(name, column))
        # Unlike views, these parts count their versions apart: autograd lets each be changed in place.
        return lambda tensors: next(tensors).unsafe_split_with_sizes(sizes)
    bounds = list(pairwise(accumulate(sizes, initial=0)))
    if not isinstance(column, np.ndarray):
        matrices = [rows_of(column, slice(start, stop)) for start, stop in bounds]
        for matrix in matrices:
            matrix.sum_duplicates()  # torch trusts each row's indices to be sorted and distinct.
            arrays += matrix.indptr, matrix.indices, matrix.data
        return lambda tensors: [_csr(tensors, matrix.shape) for matrix in matrices]
    cells, places = column.tolist(), list[tuple[list[Any], int]]()
    _gather(name, cells, arrays, places)

    def split(tensors: Iterator[torch.Tensor]) -> list[list[Any]]:
        for items, index in places:
            items[index] = next(tensors)
        return [cells[start:stop] for start, stop in bounds]

    return split


def _gather(name: str, items: list[Any], arrays: list[np.ndarray], places: list[Any]) -> None:
    """Add the arrays of numbers among the items to `arrays`, and their list and index to `places`."""
    has_arrays = any(issubclass(kind, np.ndarray) for kind in set(map(type, items)))
    for index, item in enumerate(items if has_arrays else ()):
        if isinstance(item, np.ndarray) and item.dtype.kind in "OSU":
            items[index] = item.tolist()
            _gather(name, items[index], arrays, places)  # Lists that differ in length are arrays in an array.
        elif isinstance(item, np.ndarray):
            arrays.append(tensor_values(name, item))
            places.append((items, index))


def _csr(tensors: Iterator[torch.Tensor], shape: tuple[int, int]) -> torch.Tensor:
    return torch.sparse_csr_tensor(next(tensors), next(tensors), next(tensors), shape, check_invariants=False)
