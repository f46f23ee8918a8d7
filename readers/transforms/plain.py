"""Keeps a block whole through a batch transform, for as long as its results need no conversion."""

from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise, takewhile
from typing import Any

import numpy as np

from unischema_io import arrays
from unischema_io.fields import UnischemaField
from unischema_io.readers.blocks import Block


class PlainResults:
    """Those of a block's first steps: arrays of each field's dtype and shape, with no row added or lost."""

    def __init__(self, block: Block, fields: Mapping[str, UnischemaField]) -> None:
        self.steps = 0
        self._block, self._rows = block, slice(0, 0)
        self._fields: list[tuple[str, np.dtype, Any]] = [
            (name, f.dtype, f.shape) for name, f in fields.items()
        ]
        self._alike = {  # The others cannot stay, even if the function recasts its own view and returns that.
            name
            for name, dtype, shape in self._fields
            if (own := block.columns.get(name)) is not None and (own.dtype, own.shape[1:]) == (dtype, shape)
        }
        self._changed: dict[str, np.ndarray] = {}

    def batches(self) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
        """Each step's first row id and its columns, as far as its result could be kept."""
        columns = self._block.columns
        if any(dtype.hasobject or None in shape for _, dtype, shape in self._fields):
            return
        if any(type(column) is not np.ndarray for column in columns.values()):
            return
        for start, stop in pairwise(accumulate(takewhile(bool, self._block.sizes), initial=0)):
            rows = self._rows = slice(start, stop)
            yield self._block.row_ids.item(start), {name: each[rows] for name, each in columns.items()}

    def keep(self, given: Mapping[str, np.ndarray], result: Mapping[str, Any]) -> bool:
        """Add the result of the current step, if it is plain."""
        rows, changed = self._rows, self._changed
        size = (rows.stop - rows.start,)
        for name, dtype, shape in self._fields:
            values = result[name]
            if type(values) is not np.ndarray or values.dtype != dtype or values.shape != size + shape:
                return False
            if dtype.kind in "Mm" and np.isnat(values).any():  # A null.
                return False
            if name not in changed:
                if values is given.get(name) and name in self._alike:
                    continue
                changed[name] = arrays.allocate((len(self._block.row_ids), *shape), dtype)
                if rows.start:
                    changed[name][: rows.start] = self._block.columns[name][: rows.start]
            changed[name][rows] = values  # A copy, since the function may keep what it returned.
        self.steps += 1
        return True

    def blocks(self) -> list[Block]:
        """One with the steps that were kept, if any were."""
        if not self.steps:
            return []
        whole = self._block.columns | self._changed
        sizes = self._block.sizes[: self.steps]
        rows = slice(sum(sizes))
        columns = {name: whole[name][rows] for name, _, _ in self._fields}
        return [Block(columns, sizes, self._block.row_ids[rows], self._block.epoch)]
