"""Single stored rows, for loops such as `dataset[i]`."""

import threading
from contextlib import suppress
from typing import Any

import cachetools
import numpy as np

from unischema_io.codecs import ListCodec, ScalarCodec, TensorCodec, codec_for
from unischema_io.datasets.picking import Picker
from unischema_io.errors import DecodeError
from unischema_io.fields import UnischemaField
from unischema_io.readers.blocks import Block
from unischema_io.readers.engine import Engine
from unischema_io.readers.finishing import Output
from unischema_io.readers.pool import Pool
from unischema_io.readers.prefetch import Task

_RUN_BYTES, _MOST_ROWS = 2**16, 1024
_COLUMN_BYTES = 512  # What a column holds beside its cells.


class Neighbours:
    """With cheap codecs a run of rows decodes about as fast as one, so recent runs are kept."""

    def __init__(self, engine: Engine, picker: Picker, pool: Pool) -> None:
        self._engine, self._picker, self._pool = engine, picker, pool
        self._size = int(engine.catalog.rows.sum())
        fields = [field for stored, _ in engine.finisher.decoders for field in stored.fields.values()]
        is_cheap = not engine.options.augment and all(map(_is_cheap, fields))
        self._rows = min(int(_RUN_BYTES / max(picker.selection.row_bytes, 1)), _MOST_ROWS) * is_cheap
        self._recent: cachetools.FIFOCache[int, Block] = cachetools.FIFOCache(
            engine.budget.window_bytes, lambda block: block.bytes + _COLUMN_BYTES * len(block.columns)
        )
        self._lock = threading.Lock()

    def row(self, position: int) -> dict[str, Any] | None:
        """The row, sharing nothing that can change. None if it must be read alone."""
        if self._rows < 2:
            return None
        run, row = divmod(position, self._rows)
        with self._lock:
            block = self._recent.get(run)
        if block is None:
            try:
                block = self._decode(run)
            except DecodeError:  # The fault may be a neighbour's.
                return None
            with self._lock, suppress(ValueError):  # It may be larger than the whole cache.
                self._recent[run] = block
        return {name: _own(column[row]) for name, column in block.columns.items()}

    def _decode(self, run: int) -> Block:
        ids = np.arange(run * self._rows, min((run + 1) * self._rows, self._size))
        output, task = Output(lambda block: [block], True, 0, is_row_reader=True), Task(0, [1] * len(ids))
        [block], _ = self._engine.finisher.finish(output, self._picker.scattered(ids), task, self._pool)
        return block


def _is_cheap(field: UnischemaField) -> bool:
    """Also whether a shallow copy of a cell shares nothing."""
    kind = type(codec_for(field))
    return kind in (ScalarCodec, TensorCodec) or (kind is ListCodec and len(field.shape) == 1)


def _own(cell: Any) -> Any:
    return (cell.copy() if cell is not np.ma.masked else None) if isinstance(cell, np.ndarray) else cell
