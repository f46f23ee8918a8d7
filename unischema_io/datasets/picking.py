"""Has the read engine deliver any list of rows, given by their ids."""

import hashlib
import threading
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import cachetools
import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io.formats.catalog import Catalog
from unischema_io.readers.diagnostics import Diagnostics
from unischema_io.readers.engine import Engine
from unischema_io.readers.gather import Gatherer
from unischema_io.readers.options import ReaderOptions
from unischema_io.readers.planning.plan import Ordering, Planner

_JUMPS_PER_PIECE = 4
_LARGE_ROW_BYTES = 2**13


class Picker:
    """Reads stored rows by id. Pieces that were read for scattered rows are kept for a while."""

    def __init__(self, engine: Engine) -> None:
        if engine.ngram is not None:
            raise TypeError("An NGram is for make_reader. A Dataset takes field names.")
        self.selection, self._catalog = engine.selection, engine.catalog
        self.selection.counts  # noqa: B018 - It must have counted before it reads.
        self._most_bytes = 2 * engine.budget.window_bytes
        self._recent: cachetools.LRUCache[int, list[pa.RecordBatch]] = cachetools.LRUCache(
            self._most_bytes, lambda batches: sum(batch.get_total_buffer_size() for batch in batches)
        )
        self._lock = threading.Lock()
        # Small rows are checked by the whole column, so keeping their pieces pays even if few are met again.
        worth = self._most_bytes * (1 if self.selection.row_bytes > _LARGE_ROW_BYTES else 4)
        self._keeps_all = self._catalog.rows.sum() * self.selection.row_bytes <= worth
        self._last_piece = -1

    def pieces_of(self, ids: np.ndarray) -> np.ndarray:
        return self._catalog.first_row_id.searchsorted(ids, "right") - 1

    def ascending(self, piece: int, ids: np.ndarray, keep: bool = False) -> Iterator[pa.RecordBatch]:
        """Rows of one piece. With `keep` they are copies, which may be handed out."""
        rows = ids - self._catalog.first_row_id[piece]
        # Unless the piece is likely to be asked for again, it is cheaper to fetch these rows alone.
        comes_again = keep and (self._keeps_all or piece == self._last_piece or piece in self._recent)
        self._last_piece = piece
        picks = not comes_again and self.selection.may_pick(piece, len(rows))
        if picks and (picked := self.selection.pick(piece, rows)) is not None:
            yield pa.concat_batches([picked]) if keep else picked
            return
        for batch in self._kept(piece) if keep else self.selection.read(piece):
            count = int(rows.searchsorted(len(batch)))
            own, rows = rows[:count], rows[count:] - len(batch)
            if count and not keep and (np.diff(own) == 1).all():
                yield batch.slice(own[0], count)
            elif count:
                yield batch.take(arrays.wrap(own))
            if not len(rows):
                return

    def scattered(self, ids: np.ndarray) -> pa.RecordBatch:
        """Rows in any order. Each of their pieces is read once."""
        if len(ids) == 1:
            return next(self.ascending(int(self.pieces_of(ids)[0]), ids, keep=True))
        by_id = np.argsort(ids)
        pieces, starts = np.unique(self.pieces_of(ids[by_id]), return_index=True)
        batches: list[pa.RecordBatch] = []
        for piece, own in zip(pieces.tolist(), np.split(ids[by_id], starts[1:]), strict=True):
            batches += self.ascending(piece, own, keep=True)
        places = np.empty_like(by_id)
        places[by_id] = np.arange(len(ids))
        return Gatherer([pa.concat_batches(batches)]).take(np.zeros(len(ids), np.int32), places)

    def _kept(self, piece: int) -> Any:
        if self._catalog.rows[piece] * self.selection.row_bytes > self._most_bytes:
            return self.selection.read(piece)
        with self._lock:
            batches = self._recent.get(piece)
        if batches is None:
            batches = list(self.selection.read(piece))
            with self._lock:
                if self._recent.getsizeof(batches) <= self._most_bytes:
                    self._recent[piece] = batches
        return batches


class PickedRows:
    """The engine's `Rows`. Its pieces are stretches of the list: runs within a stored piece, or windows."""

    def __init__(self, picker: Picker, ids: np.ndarray, window_bytes: int) -> None:
        self._picker, self._ids = picker, ids
        self.columns, self.row_bytes = picker.selection.columns, picker.selection.row_bytes
        pieces = picker.pieces_of(ids)
        starts = np.flatnonzero((np.diff(pieces, prepend=-1) != 0) | (np.diff(ids, prepend=0) < 0))
        self._is_scattered = len(starts) > _JUMPS_PER_PIECE * np.count_nonzero(np.bincount(pieces))
        if self._is_scattered:
            starts = np.arange(0, len(ids), max(1, int(window_bytes / 2 / (self.row_bytes + 40))))
        self._starts, self._pieces = starts, pieces[starts]
        self.counts = np.diff(starts, append=len(ids))

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self._ids.tobytes()).digest()

    @property
    def fingerprint(self) -> list[object]:
        return [self.digest.hex()]

    def read(self, piece: int) -> Iterator[pa.RecordBatch]:
        ids = self._ids[self._starts[piece] :][: self.counts[piece]]
        if self._is_scattered:
            yield self._picker.scattered(ids)
        else:
            yield from self._picker.ascending(int(self._pieces[piece]), ids)


class PickingEngine(Engine):
    def __init__(self, catalog: Catalog, options: ReaderOptions, ids: np.ndarray) -> None:
        super().__init__(catalog, options, Diagnostics())
        # Rows that will be shuffled anyway are read in stored order.
        self.rows: Any = PickedRows(
            Picker(self), np.sort(ids) if options.shuffle else ids, self.budget.window_bytes
        )

    def planner(self, ordering: Ordering) -> Planner:
        if self.options.shuffle == "global":
            return super().planner(ordering)
        counts = self.rows.counts
        return Planner(counts, counts, (counts * self.rows.row_bytes).astype(np.int64), ordering)
