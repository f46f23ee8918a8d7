"""Loads planned windows ahead of their use, and hands out their rows in the planned order."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar
from weakref import WeakSet

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io.readers.diagnostics import Diagnostics
from unischema_io.readers.planning import order
from unischema_io.readers.planning.plan import Stretch
from unischema_io.readers.planning.tape import Run
from unischema_io.readers.pool import Pool
from unischema_io.readers.shuffled import Columns, ShuffledRows


class Rows(Protocol):
    """The rows to be read, piece by piece. The last column is the row's id."""

    @property
    def columns(self) -> pa.Schema: ...

    @property
    def row_bytes(self) -> float: ...

    @property
    def counts(self) -> np.ndarray: ...

    def read(self, piece: int) -> Iterator[pa.RecordBatch]: ...


class RowFeed(Protocol):
    """Hands out the rows of planned steps. `Feed` says what the methods do."""

    def claim(self, count: int) -> Callable[[], pa.RecordBatch]: ...

    def load_ahead(self) -> None: ...


class _Span(Protocol):
    start: int
    stop: int


Span = TypeVar("Span", bound=_Span)


def claim_ranges(
    loads: deque[Span], count: int, load_next: Callable[[], object]
) -> list[tuple[Span, int, int]]:
    """Take `count` rows off the front of the loads, adding more as they run out."""
    ranges = []
    while count:
        if not loads:
            load_next()
        load = loads[0]
        stop = min(load.stop, load.start + count)
        ranges.append((load, load.start, stop))
        count, load.start = count - (stop - load.start), stop
        if stop == load.stop:
            loads.popleft()
    return ranges


class Stream:
    """Reads forward through one piece, from one window to the next."""

    def __init__(self, batches: Iterator[pa.RecordBatch], pool: Pool) -> None:
        self._batches, self._pool = batches, pool
        self._rest: pa.RecordBatch | None = None
        self._position = 0

    def read(self, start: int, stop: int) -> list[pa.RecordBatch]:
        found = []
        while self._position < stop:
            self._pool.check_running()
            batch = next(self._batches) if self._rest is None else self._rest
            first, used = max(0, start - self._position), min(len(batch), stop - self._position)
            if first < used:
                found.append(batch if used - first == len(batch) else batch.slice(first, used - first))
            self._rest = batch.slice(used) if used < len(batch) else None
            self._position += used
        return found

    def pick(self, ordinals: np.ndarray) -> list[pa.RecordBatch]:
        """Only these rows, which ascend."""
        found, first = [], int(ordinals[0])
        for batch in self.read(first, int(ordinals[-1]) + 1):
            low, high = ordinals.searchsorted([first, first + len(batch)])
            found.append(batch.take(arrays.wrap(ordinals[low:high] - first)))
            first += len(batch)
        return found


class _InOrder:
    """The rows of a window that is not shuffled, which has one part."""

    def put(self, part: int, batches: list[pa.RecordBatch]) -> None:
        self._table = pa.Table.from_batches(batches)

    def take(self, start: int, stop: int) -> list[pa.RecordBatch]:
        return list(self._table.slice(start, stop - start).to_batches())


@dataclass(eq=False)
class _LoadedWindow:
    rows: ShuffledRows | _InOrder
    loads: list[Future[None]]
    bytes: int
    start: int
    stop: int
    has_arrived: bool = False

    def wait(self, diagnostics: Diagnostics) -> None:
        if not self.has_arrived:
            diagnostics.sample_queue("read", sum(load.done() for load in self.loads), len(self.loads))
            for load in self.loads:
                load.result()
            self.has_arrived = True


class Feed:
    def __init__(
        self,
        source: Rows,
        pool: Pool,
        ahead_bytes: int,
        diagnostics: Diagnostics,
        stretches: Iterator[Stretch],
    ) -> None:
        windows = (window for plan, first, last in stretches for window in plan.windows(first, last))
        self._source, self._windows, self._pool, self._diagnostics = source, windows, pool, diagnostics
        self._ahead_bytes = ahead_bytes
        self._loaded: deque[_LoadedWindow] = deque()
        self._resident: WeakSet[_LoadedWindow] = WeakSet()  # Those too that blocks in flight still need.
        self._upcoming = next(windows, None)
        self._cohort: object = None
        self._streams: dict[int, tuple[Stream, Future[None] | None]] = {}
        self._columns = Columns(source.columns)

    def claim(self, count: int) -> Callable[[], pa.RecordBatch]:
        """Reserve the next rows. The function returned waits for them, and copies them into a new batch."""
        ranges = claim_ranges(self._loaded, count, self._load_next)
        return lambda: self._collect(ranges)

    def load_ahead(self) -> None:
        """Start on as many windows as keep every reader busy, within the budget."""
        while self._upcoming is not None and self._pool.readers:
            ahead = list(self._loaded)[1:]
            if ahead and sum(len(window.loads) for window in ahead) >= 2 * self._pool.readers:
                return
            # Fresh memory costs more than a local disk's delay, so a large window waits for the last one's.
            is_local, is_large = self._pool.readers == self._pool.workers, len(self._upcoming[0].cohort) > 1
            if is_local and is_large and len(self._resident) > 1:
                return
            if sum(window.bytes for window in self._loaded) + self._upcoming[0].bytes > self._ahead_bytes:
                return
            self._load_next()

    def _collect(self, ranges: list[tuple[_LoadedWindow, int, int]]) -> pa.RecordBatch:
        for window, _, _ in ranges:
            window.wait(self._diagnostics)
        with self._diagnostics.timing("shuffle"):
            taken = [window.rows.take(start, stop) for window, start, stop in ranges]
            if len(taken) == 1 and isinstance(taken[0], pa.RecordBatch):
                return taken[0]
            return pa.concat_batches(
                [b for each in taken for b in (each if isinstance(each, list) else [each])]
            )

    def _load_next(self) -> None:
        assert self._upcoming is not None
        window, start, stop = self._upcoming
        if window.cohort is not self._cohort:
            self._cohort, self._streams = window.cohort, {}
        runs = window.parts
        unread = runs.sizes
        if window.key is not None and start:  # A resumed pass does not fetch what it has finished.
            unread = unread - order.merge_counts(window.key, unread, start)
        rows = _InOrder() if window.key is None else ShuffledRows(self._columns, window)
        loads = []
        for index, run in enumerate(runs.runs()):
            if unread[index]:
                is_open = index in self._streams
                stream, before = self._streams.pop(index) if is_open else (self._open(run.piece), None)
                loads.append(self._pool.read(self._load, stream, before, run, partial(rows.put, index)))
                if window.number + 1 < window.count:
                    self._streams[index] = stream, loads[-1]
        self._loaded.append(_LoadedWindow(rows, loads, window.bytes, start, stop))
        self._resident.add(self._loaded[-1])
        self._upcoming = next(self._windows, None)

    def _open(self, piece: int) -> Stream:
        return Stream(self._source.read(piece), self._pool)

    def _load(
        self,
        stream: Stream,
        before: Future[None] | None,
        run: Run,
        put: Callable[[list[pa.RecordBatch]], None],
    ) -> None:
        if before is not None:
            before.result()
        with self._diagnostics.timing("read"):
            batches = (
                stream.read(run.start, run.stop) if run.leftover is None else stream.pick(run.ordinals())
            )
        with self._diagnostics.timing("shuffle"):
            put(batches)
