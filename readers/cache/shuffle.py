"""`shuffle="global"`: a uniform permutation of the selected rows, gathered from the cache.

The epoch is planned as one piece in stored order, so shards, steps and resuming work as they always do. Here
each planned position goes through the epoch's permutation, and becomes a row of the cached table.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from unischema_io.readers.budget import Budget
from unischema_io.readers.cache.table import Table
from unischema_io.readers.diagnostics import Diagnostics
from unischema_io.readers.feed import claim_ranges
from unischema_io.readers.gather import Gatherer
from unischema_io.readers.planning import order
from unischema_io.readers.planning.plan import Ordering, RankPlan, Stretch
from unischema_io.readers.pool import Pool

_SMALLEST_LOAD_BYTES, _INDEX_BYTES = 2**23, 64


@dataclass
class _Load:
    """Some upcoming rows. The i-th is row `rows[i]` of the gatherer's batch `chunks[i]`."""

    loading: Future[tuple[Gatherer, np.ndarray, np.ndarray]]
    start: int
    stop: int

    def take(self, start: int, stop: int) -> pa.RecordBatch:
        gatherer, chunks, rows = self.loading.result()
        return gatherer.take(chunks[start:stop], rows[start:stop])


class GlobalFeed:
    """Hands out rows as a `Feed` does.

    The first segments stay in memory, as far as the budget goes. Each of the others is mapped only while a
    load's rows are copied out of it, so resident memory does not grow with the table.
    """

    def __init__(
        self,
        table: Table,
        ordering: Ordering,
        budget: Budget,
        diagnostics: Diagnostics,
        stretches: Iterator[Stretch],
        pool: Pool,
    ) -> None:
        self._table, self._ordering, self._pool, self._diagnostics = table, ordering, pool, diagnostics
        self._total = int(table.starts[-1])
        row_bytes = table.bytes // max(self._total, 1) + 1
        self._kept = int(np.searchsorted(table.starts, budget.limit * 3 // 8 // row_bytes, "right")) - 1
        self._held: dict[int, pa.RecordBatch] = {}
        self._holding = [threading.Lock() for _ in range(self._kept)]
        # Opening a segment pays only for many rows, so a load is as large as it may be if any is not kept.
        size = budget.window_bytes // 2
        size = min(size, _SMALLEST_LOAD_BYTES) if self._kept == len(table.starts) - 1 else size
        self._picks = self._pick(stretches, max(1, size // (row_bytes + _INDEX_BYTES)))
        self._loads: deque[_Load] = deque()

    def steps_together(self, sizes: list[int]) -> int:
        return len(sizes)

    def claim(self, count: int) -> Callable[[], pa.RecordBatch]:
        ranges = list(claim_ranges(self._loads, count, self._load_next))
        return lambda: self._collect(ranges)

    def load_ahead(self, is_idle: bool) -> None:
        while self._pool.workers and len(self._loads) < 3 and self._load_next():
            pass

    def _collect(self, ranges: list[tuple[_Load, int, int]]) -> pa.RecordBatch:
        for load, _, _ in ranges:
            load.loading.result()
        with self._diagnostics.timing("shuffle"):
            batches = [load.take(start, stop) for load, start, stop in ranges]
            return batches[0] if len(batches) == 1 else pa.concat_batches(batches)

    def _pick(self, stretches: Iterator[Stretch], most: int) -> Iterator[tuple[RankPlan, int, int]]:
        """Ranges of positions, of at most `most` rows."""
        for plan, first, last in stretches:
            start, stop = (plan.steps.position(plan.rank, step) for step in (first, last))
            for run in plan.tape.cut([(start, stop)])[0].runs():
                yield from ((plan, at, min(at + most, run.stop)) for at in range(run.start, run.stop, most))
            if plan.steps.position(plan.rank, last - 1) == plan.steps.rows(plan.rank):
                yield plan, 0, 1  # A padded step with no row of its own borrows one.

    def _load_next(self) -> bool:
        for plan, start, stop in self._picks:
            self._loads.append(_Load(self._pool.read(self._load, plan, start, stop), 0, stop - start))
            return True
        return False

    def _permute(self, plan: RankPlan, start: int, stop: int) -> np.ndarray:
        key = order.derive_key("global", self._ordering.cut_seed, plan.epoch)
        first, last = plan.steps.share(plan.rank)
        if self._ordering.seed == self._ordering.cut_seed or not first <= start < stop <= last:
            return order.permutation_range(key, self._total, start, stop)
        # Ranks that drew their own seeds agree on the shares, and each orders its own.
        own_key = order.derive_key("global", self._ordering.seed, plan.epoch)
        places = order.permutation_range(own_key, last - first, start - first, stop - first) + first
        return order.permutation_at(key, self._total, places)

    def _load(self, plan: RankPlan, start: int, stop: int) -> tuple[Gatherer, np.ndarray, np.ndarray]:
        with self._diagnostics.timing("read"):
            rows = self._permute(plan, start, stop)
            segments = np.searchsorted(self._table.starts, rows, "right") - 1
            rows -= self._table.starts[segments]
            by_segment = np.argsort(
                segments.astype(np.min_scalar_type(len(self._table.starts))), kind="stable"
            )
            groups = np.split(by_segment, np.flatnonzero(np.diff(segments[by_segment])) + 1)
            batches, chunks = [], np.empty(len(rows), np.int32)
            for chunk, picks in enumerate(groups):
                self._pool.check_running()
                number = int(segments[picks[0]])
                batch = self._segment(number)
                if number >= self._kept:
                    batch = Gatherer([batch]).take(np.zeros(len(picks), np.int32), rows[picks])
                    rows[picks] = np.arange(len(picks))
                chunks[picks] = chunk
                batches.append(batch)
            return Gatherer(batches), chunks, rows

    def _segment(self, number: int) -> pa.RecordBatch:
        if number >= self._kept:
            return self._table.segment(number, maps=True)
        with self._holding[number]:
            if number not in self._held:
                self._held[number] = self._table.segment(number)
            return self._held[number]
