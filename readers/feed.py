"""Loads planned windows ahead of their use, and hands out their rows in the planned order."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from unischema_io.readers.diagnostics import Diagnostics
from unischema_io.readers.gather import Gatherer, Packer
from unischema_io.readers.planning import order
from unischema_io.readers.planning.plan import Stretch
from unischema_io.readers.planning.tape import Run
from unischema_io.readers.planning.windows import Window
from unischema_io.readers.pool import Pool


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


class _Part(NamedTuple):
    """A loaded run. Shuffled, its i-th row is row `rows[i]` of batch `chunks[i]` (or of its only one)."""

    batches: list[Any]  # Packed if the run is shuffled.
    rows: np.ndarray = np.empty(0, np.int64)
    chunks: np.ndarray | None = None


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


class _LoadedWindow:
    def __init__(self, window: Window, parts: list[Future[_Part]], start: int, stop: int) -> None:
        self.parts, self.start, self.stop, self.bytes = parts, start, stop, window.bytes
        self.key, self._sizes = window.key, window.parts.sizes
        self._lock = threading.Lock()
        self._arrived: list[_Part] = []
        self._gatherer: Gatherer | None = None

    def wait(self, diagnostics: Diagnostics) -> None:
        if not self._arrived:
            diagnostics.sample_queue("read", sum(part.done() for part in self.parts), len(self.parts))
            self._arrived = [part.result() for part in self.parts]

    def take(self, start: int, stop: int) -> list[pa.RecordBatch]:
        parts = self._arrived
        if self.key is None:
            return pa.Table.from_batches(parts[0].batches).slice(start, stop - start).to_batches()
        with self._lock:
            gatherer = self._gatherer = self._gatherer or self._assemble(parts)
        chunks, rows = order.merge_order(self.key, self._sizes, start, stop)
        places = self._firsts.take(chunks) + rows
        chunks = chunks if self._chunks is None else self._chunks.take(places)
        return [gatherer.take(chunks, self._rows.take(places))]

    def _assemble(self, parts: list[_Part]) -> Gatherer:
        self._firsts = np.cumsum(self._sizes) - self._sizes
        self._rows = np.empty(self._sizes.sum(), np.int64)
        self._chunks = np.empty(len(self._rows), np.int32) if any(len(p.batches) > 1 for p in parts) else None
        first_chunk = 0
        for part, first in zip(parts, self._firsts.tolist(), strict=True):
            own = slice(first, first + len(part.rows))
            self._rows[own] = part.rows
            if self._chunks is not None:
                self._chunks[own] = first_chunk if part.chunks is None else part.chunks + first_chunk
            first_chunk += len(part.batches)
        return Gatherer([batch for part in parts for batch in part.batches])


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
        self._upcoming = next(windows, None)
        self._cohort: object = None
        self._streams: dict[int, tuple[Stream, Future[_Part]]] = {}
        self._packer = Packer(source.columns)
        nothing = pa.RecordBatch.from_arrays(
            [pa.nulls(0, c.type) for c in source.columns], schema=source.columns
        )
        self._empty: Future[_Part] = Future()
        self._empty.set_result(_Part([self._packer.pack(nothing)]))

    def claim(self, count: int) -> Callable[[], pa.RecordBatch]:
        """Reserve the next rows. The function returned waits for them, and copies them into a new batch."""
        ranges = []
        while count:
            if not self._loaded:
                self._load_next()
            window = self._loaded[0]
            stop = min(window.stop, window.start + count)
            ranges.append((window, window.start, stop))
            count, window.start = count - (stop - window.start), stop
            if stop == window.stop:
                self._loaded.popleft()
        return lambda: self._collect(ranges)

    def load_ahead(self) -> None:
        """Start on as many windows as keep every reader busy, within the budget."""
        while self._upcoming is not None and self._pool.readers:
            ahead = list(self._loaded)[1:]
            if ahead and sum(len(window.parts) for window in ahead) >= 2 * self._pool.readers:
                return
            if sum(window.bytes for window in self._loaded) + self._upcoming[0].bytes > self._ahead_bytes:
                return
            self._load_next()

    def _collect(self, ranges: list[tuple[_LoadedWindow, int, int]]) -> pa.RecordBatch:
        for window, _, _ in ranges:
            window.wait(self._diagnostics)
        with self._diagnostics.timing("shuffle"):
            batches = [batch for window, start, stop in ranges for batch in window.take(start, stop)]
            is_fresh = len(batches) == 1 and ranges[0][0].key is not None
            return batches[0] if is_fresh else pa.concat_batches(batches)

    def _load_next(self) -> None:
        assert self._upcoming is not None
        window, start, stop = self._upcoming
        if window.cohort is not self._cohort:
            self._cohort, self._streams = window.cohort, {}
        runs = window.parts
        unread = runs.sizes
        if window.key is not None and start:  # A resumed pass does not fetch what it has finished.
            unread = unread - order.merge_counts(window.key, unread, start)
        parts = [self._empty] * len(runs)
        for index, run in enumerate(runs.runs()):
            if unread[index]:
                is_open = index in self._streams
                stream, before = self._streams.pop(index) if is_open else (self._open(run.piece), self._empty)
                key = None if window.key is None else window.part_key(index)
                parts[index] = self._pool.read(self._load, stream, before, run, key)
                if window.number + 1 < window.count:
                    self._streams[index] = stream, parts[index]
        self._loaded.append(_LoadedWindow(window, parts, start, stop))
        self._upcoming = next(self._windows, None)

    def _open(self, piece: int) -> Stream:
        return Stream(self._source.read(piece), self._pool)

    def _load(self, stream: Stream, before: Future[_Part], run: Run, key: int | None) -> _Part:
        before.result()
        ordinals = None if run.leftover is None else run.ordinals()
        start, stop = (run.start, run.stop) if ordinals is None else (int(ordinals[0]), int(ordinals[-1]) + 1)
        with self._diagnostics.timing("read"):
            batches = stream.read(start, stop)
        if key is None:
            return _Part(batches)
        with self._diagnostics.timing("shuffle"):
            rows = order.permutation(key, run.stop - run.start)
            if ordinals is not None:
                rows = ordinals[rows] - start
            packed = [self._packer.pack(batch) for batch in batches]
            if len(batches) == 1:
                return _Part(packed, rows)
            sizes = np.array([len(batch) for batch in batches])
            chunks = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes).take(rows)
            return _Part(packed, rows - (np.cumsum(sizes) - sizes).take(chunks), chunks)
