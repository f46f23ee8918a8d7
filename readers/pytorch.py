"""Batches as dicts of PyTorch tensors."""

from typing import TYPE_CHECKING, Any

import numpy as np

from unischema_io.errors import DatasetError
from unischema_io.extras import require
from unischema_io.readers.adapter import Adapter, batch_form
from unischema_io.readers.blocks import Block
from unischema_io.readers.reader import Reader

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")


class DataLoader(Adapter):
    """Yields dicts of tensors. Text, decimals and structs come as lists, ragged cells as lists of tensors."""

    def __init__(self, reader: Reader, batch_size: int | None = None) -> None:
        super().__init__(reader, batch_form(reader, _as_dicts, batch_size))


def _as_dicts(block: Block) -> list[Any]:
    split = [_split(name, column, block) for name, column in block.columns.items()]
    return [dict(zip(block.columns, values, strict=True)) for values in zip(*split, strict=True)]


def _split(name: str, column: np.ndarray, block: Block) -> Any:
    if column.dtype != object:
        return _tensor(name, column).split_with_sizes(list(block.sizes))
    cells = np.split(np.asarray(column), np.cumsum(block.sizes)[:-1])
    return [
        [_tensor(name, c) if isinstance(c, np.ndarray) and c.dtype != object else c for c in part]
        for part in cells
    ]


def _tensor(name: str, values: np.ndarray) -> torch.Tensor:
    if isinstance(values, np.ma.MaskedArray):
        if values.dtype.kind != "f" and values.mask.any():
            raise DatasetError(f"Field {name!r} has nulls, which a tensor cannot hold. Pass fill_nulls.")
        values = values.data
    return torch.from_numpy(values.view(np.int64) if values.dtype.kind in "mM" else values)
