"""Loads planned windows ahead of their use, and hands out their rows in the planned order."""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Protocol, TypeVar
from weakref import WeakSet

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io.readers.diagnostics import Diagnostics
from unischema_io.readers.planning.plan import Stretch
from unischema_io.readers.planning.tape import Run
from unischema_io.readers.pool import Pool
from unischema_io.readers.shuffled import Columns, ShuffledRows

_AHEADS_WITH_STREAMS = 2.5  # Cohorts that are held whole also have the budget of open streams.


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

    def steps_together(self, sizes: list[int]) -> int: ...

    def claim(self, count: int) -> Callable[[], pa.RecordBatch]: ...

    def load_ahead(self, is_idle: bool) -> None: ...


class _Span(Protocol):
    start: int
    stop: int


Span = TypeVar("Span", bound=_Span)


def claim_ranges(
    loads: deque[Span], count: int, load_next: Callable[[], object]
) -> Iterator[tuple[Span, int, int]]:
    """Take `count` rows off the front of the loads, adding more as they run out."""
    while count:
        if not loads:
            load_next()
        load = loads[0]
        start, stop = load.start, min(load.stop, load.start + count)
        count, load.start = count - (stop - start), stop
        if stop == load.stop:
            loads.popleft()
        yield load, start, stop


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

    copies = False  # Whether what is taken has buffers of its own.

    def put(self, part: int, batches: list[pa.RecordBatch]) -> None:
        self._table = pa.Table.from_batches(batches)

    def take(self, start: int, stop: int) -> list[pa.RecordBatch]:
        return list(self._table.slice(start, stop - start).to_batches())


@dataclass(eq=False)
class _LoadedWindow:
    rows: ShuffledRows | _InOrder
    bytes: int
    whole_bytes: int
    start: int
    stop: int
    loads: list[Future[None]] = field(default_factory=list)
    has_arrived: bool = False

    def take(self, start: int, stop: int, diagnostics: Diagnostics) -> list[pa.RecordBatch]:
        if not self.has_arrived:
            diagnostics.sample_queue("read", sum(load.done() for load in self.loads), len(self.loads))
            for load in self.loads:
                load.result()
            self.has_arrived = True
        with diagnostics.timing("shuffle"):
            return self.rows.take(start, stop)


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

    def steps_together(self, sizes: list[int]) -> int:
        """How many of these steps to claim at once. Rows of two large windows would be copied twice."""
        window = self._loaded[0] if self._loaded else None
        if window is None or not window.rows.copies or window.stop < 2 * sum(sizes):
            return len(sizes)
        return max(1, bisect_right(list(accumulate(sizes)), window.stop - window.start))

    def claim(self, count: int) -> Callable[[], pa.RecordBatch]:
        """Reserve the next rows. The function returned waits for them, and copies them into a new batch."""
        takes: list[Callable[[], list[pa.RecordBatch]]] = []
        for window, start, stop in claim_ranges(self._loaded, count, self._load_next):
            take, count = partial(window.take, start, stop, self._diagnostics), count - (stop - start)
            # A window's end is taken before the next window loads, which can then have its memory.
            takes.append(self._pool.compute(take).result if count and window.rows.copies else take)
        return partial(self._collect, takes, len(takes) == 1 and window.rows.copies)

    def load_ahead(self, is_idle: bool) -> None:
        """Start on as many windows as keep every reader busy, within the budget."""
        while self._upcoming is not None and self._pool.readers:
            ahead = list(self._loaded)[1:]
            if ahead and sum(len(window.loads) for window in ahead) >= 2 * self._pool.readers:
                return
            # Fresh memory costs more than a local disk's delay, so only idle workers begin a large window.
            is_local, is_large = self._pool.readers == self._pool.workers, len(self._upcoming[0].cohort) > 1
            if is_local and is_large and (len(self._resident) > 1 or not is_idle):
                return
            if sum(window.bytes for window in self._loaded) + self._upcoming[0].bytes > self._ahead_bytes:
                return
            # Wide cells stay in their pieces, so a whole cohort is freed only with its last window.
            pinned = self._loaded[-1].whole_bytes if self._loaded and self._columns.wide else 0
            if pinned + self._upcoming[0].whole_bytes > _AHEADS_WITH_STREAMS * self._ahead_bytes:
                return
            self._load_next()

    def _collect(self, takes: list[Callable[[], list[pa.RecordBatch]]], is_copy: bool) -> pa.RecordBatch:
        batches = [batch for take in takes for batch in take()]
        with self._diagnostics.timing("shuffle"):
            return batches[0] if is_copy else pa.concat_batches(batches)

    def _load_next(self) -> None:
        """Load the next window. If its pieces are held whole, the cohort's other windows load with it."""
        assert self._upcoming is not None
        window = self._upcoming[0]
        if window.cohort is not self._cohort:
            self._cohort, self._streams = window.cohort, {}
        parts: defaultdict[int, list[tuple[Run, _LoadedWindow]]] = defaultdict(list)
        while self._upcoming is not None and self._upcoming[0].cohort is self._cohort:
            window, start, stop = self._upcoming
            rows = _InOrder() if window.key is None else ShuffledRows(self._columns, window)
            self._loaded.append(loaded := _LoadedWindow(rows, window.bytes, window.whole_bytes, start, stop))
            self._resident.add(loaded)
            for index, run in window.unfinished_parts(start):
                parts[index].append((run, loaded))
            self._upcoming = next(self._windows, None)
            if not window.whole_bytes:
                break
        for index, own in parts.items():
            is_open = index in self._streams
            stream, before = self._streams.pop(index) if is_open else (self._open(own[0][0].piece), None)
            load = self._pool.read(self._load, stream, before, index, [(run, each.rows) for run, each in own])
            for _, loaded in own:
                loaded.loads.append(load)
            if window.number + 1 < window.count:
                self._streams[index] = stream, load

    def _open(self, piece: int) -> Stream:
        return Stream(self._source.read(piece), self._pool)

    def _load(
        self,
        stream: Stream,
        before: Future[None] | None,
        index: int,
        parts: list[tuple[Run, ShuffledRows | _InOrder]],
    ) -> None:
        if before is not None:
            before.result()
        for run, rows in parts:
            with self._diagnostics.timing("read"):
                is_range = run.leftover is None
                batches = stream.read(run.start, run.stop) if is_range else stream.pick(run.ordinals())
            with self._diagnostics.timing("shuffle"):
                rows.put(index, batches)
