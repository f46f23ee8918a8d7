"""Keeps the pool working on the next blocks, within a budget, and yields them in order.

It has no thread of its own: work is topped up whenever the consumer takes a block.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from itertools import takewhile, tee
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from unischema_io.readers.blocks import LateItems
from unischema_io.readers.budget import Budget
from unischema_io.readers.diagnostics import Diagnostics
from unischema_io.readers.feed import RowFeed
from unischema_io.readers.planning.plan import RankPlan, Stretch
from unischema_io.readers.pool import Pool

# A block is as long as spreads its fixed costs, and as short as keeps the workers evenly busy. Its length is
# measured as the pass goes, which is safe because it changes neither the order nor the batches.
_BLOCK_SECONDS, _BLOCK_BYTES, _COLUMN_BYTES, _GROWTH = 0.02, 2**23, 3 * 2**18, 16
_MOST_STEPS = 2**14
_COLUMN_SECONDS = 0.0003  # Each column adds to the fixed costs.
_MOST_WAITING = 16  # A block may take this many times as long as its work, while others have the GIL.


class Task(NamedTuple):
    """What a worker must know to turn some stored rows into the items of consecutive steps."""

    epoch: int
    sizes: list[int]
    repeats: int = 0  # The task is one step, to be padded with this many rows.
    borrowed: bool = False  # The task is one step, whose row is padding too.


Finished = tuple[list[Any] | LateItems, int]  # The items of a task, and the bytes that they hold.
Finish = Callable[[pa.RecordBatch, Task, Pool], Finished]


class _Done(NamedTuple):
    items: list[Any] | LateItems
    bytes: int
    seconds: float
    columns: int


class Prefetcher:
    def __init__(
        self,
        open_feed: Callable[[Iterator[Stretch]], RowFeed],
        stretches: Iterator[Stretch],
        finish: Finish,
        pool: Pool,
        budget: Budget,
        diagnostics: Diagnostics,
    ) -> None:
        self._stretches, ahead = tee(stretches)
        self._feed = open_feed(ahead)
        self._finish, self._pool, self._budget, self._diagnostics = finish, pool, budget, diagnostics
        self._stretch = next(self._stretches, None)
        self._running: deque[Future[_Done]] = deque()
        self._portions: Iterator[list[Any]] = iter(())
        self._block_steps, self._in_flight = 1, 1  # Until a block has shown what a step costs.

    @property
    def ready(self) -> int:
        """The blocks that wait to be taken."""
        return sum(future.done() for future in self._running.copy())

    def next_block(self) -> list[Any] | None:
        """An item for each of the next steps, or None at the end."""
        if (portion := next(self._portions, None)) is not None:
            return portion
        ready = sum(1 for _ in takewhile(Future.done, self._running))
        self._pool.note_lead(max(0, ready - 1))
        self._top_up(is_idle=1 < self.ready == len(self._running))
        if not self._running:
            return None
        self._diagnostics.sample_queue(
            "output", sum(future.done() for future in self._running), len(self._running)
        )
        with self._diagnostics.timing("wait"):
            done = self._running.popleft().result()
        self._resize(done)
        if self._pool.workers:
            self._top_up(is_idle=False)
        self._portions = done.items.portions() if isinstance(done.items, LateItems) else iter([done.items])
        return next(self._portions)

    def _resize(self, done: _Done) -> None:
        steps, most_blocks = len(done.items), 2 * self._pool.workers
        step_bytes = max(done.bytes / steps, 1)
        wanted_bytes = max(_BLOCK_BYTES, done.columns * _COLUMN_BYTES)
        block_bytes = min(wanted_bytes, self._budget.prefetch_bytes / (most_blocks + 1))
        block_seconds = max(_BLOCK_SECONDS, done.columns * _COLUMN_SECONDS)
        if 2 * steps < self._block_steps and done.seconds < block_seconds and done.bytes < block_bytes:
            return  # A block that was cut short shows mostly its fixed costs.
        affordable = min(block_bytes / step_bytes, block_seconds * steps / max(done.seconds, 1e-6))
        fitting = max(1, min(int(affordable), _MOST_STEPS, _GROWTH * max(steps, self._block_steps)))
        self._block_steps = 2 ** (fitting.bit_length() - 1)  # Blocks of equal size reuse each other's memory.
        self._in_flight = max(
            1, min(most_blocks, int(self._budget.prefetch_bytes / (step_bytes * self._block_steps)) - 1)
        )

    def _top_up(self, is_idle: bool) -> None:
        while self._stretch is not None and len(self._running) < self._in_flight:
            plan, first, last = self._stretch
            task = _cut_task(plan, first, min(last, first + self._block_steps))
            del task.sizes[self._feed.steps_together(task.sizes) :]
            self._running.append(self._pool.compute(self._work, self._feed.claim(sum(task.sizes)), task))
            first += len(task.sizes)
            self._stretch = Stretch(plan, first, last) if first < last else next(self._stretches, None)
        self._feed.load_ahead(is_idle)

    def _work(self, collect: Callable[[], pa.RecordBatch], task: Task) -> _Done:
        batch = collect()
        started, worked = time.perf_counter(), time.thread_time()
        items, size = self._finish(batch, task, self._pool)
        # Counting the wait for the GIL would shorten the blocks, which makes more of it. But a transform
        # may sleep, or run in another process, so the clock counts too.
        waiting = min(self._pool.workers or 1, _MOST_WAITING)
        seconds = max(time.thread_time() - worked, (time.perf_counter() - started) / waiting)
        return _Done(items, max(size, batch.get_total_buffer_size()), seconds, batch.num_columns)


def _cut_task(plan: RankPlan, first: int, last: int) -> Task:
    """A task of the first of these steps. A step that needs padding is a task of its own."""
    sizes = np.diff(plan.steps.positions(plan.rank, first, last)).tolist()
    full = plan.steps.batch_size or 1
    if plan.steps.last_batch != "pad" or sizes[-1] == full:
        return Task(plan.epoch, sizes)
    if len(sizes) > 1:
        return Task(plan.epoch, sizes[:-1])
    rows = max(1, sizes[0])
    return Task(plan.epoch, [rows], full - rows, borrowed=not sizes[0])
