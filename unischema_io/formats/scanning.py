"""Finds the pieces of a file that stores no row counts, on all cores and only once."""

import threading
from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import cachetools

from unischema_io.cores import Threads, usable_cores
from unischema_io.errors import DatasetError
from unischema_io.formats.base import FileListing, FormatReader
from unischema_io.storage.files import DataFile, last_change
from unischema_io.storage.store import Store

# A piece holds the rows that start within one such stretch, so the cut depends on the data alone.
SPAN_BYTES = 2**22

_REMOTE_SCANS = 16
_scans: cachetools.LRUCache[object, FileListing] = cachetools.LRUCache(
    2**19, getsizeof=lambda listing: min(2**17, len(listing.rows) + 8)
)
_scans_lock = threading.Lock()


class Span(NamedTuple):
    """The rows in the bytes from `start` to `end`, and whatever else the format learned of them."""

    start: int
    end: int
    rows: int
    notes: Any = None


class ScanningReader(FormatReader):
    """A format whose files must be read to be listed. The process remembers what it has scanned."""

    def __init__(self, store: Store, options: Mapping[str, Any]) -> None:
        super().__init__(store, options)
        self.files_at_once = usable_cores() if store.is_local else _REMOTE_SCANS
        self._turns = threading.Semaphore(self.files_at_once)
        self._reading = type(self), ascii(sorted(options.items()))

    @abstractmethod
    def scan(self, file: DataFile) -> FileListing:
        """As `list_pieces`."""

    def list_pieces(self, file: DataFile) -> FileListing:
        if not file.version:
            return self.scan(file)
        changed = last_change(file.path) if self.store.is_local else None
        key = self._reading, self.store.url(file.path), file.size, file.version, changed
        with _scans_lock:
            listing = _scans.get(key)
        if listing is None:
            listing = self.scan(file)
            with _scans_lock:
                _scans[key] = listing
        return listing

    def scan_spans(
        self, start: int, size: int, scan_from: Callable[[int, int, int | None], Span]
    ) -> list[Span]:
        """Cut the bytes from `start`, where a row begins, to `size` into spans that have rows.

        `scan_from(start, stop, rows_before)` takes the rows that begin before `stop`, to the end of the last.
        With `rows_before` a row is known to begin at `start`. With None it guesses where the first row after
        `start` begins. A guess counts only if the span before it ends there, so data that looks like a
        boundary costs time and nothing else.
        """

        def guess(bounds: tuple[int, int]) -> Span | None:
            with self._turns, suppress(DatasetError):
                return scan_from(*bounds, 0 if bounds[0] == start else None)
            return None

        firsts = range(start - start % SPAN_BYTES, size, SPAN_BYTES)
        stretches = [(max(first, start), min(first + SPAN_BYTES, size)) for first in firsts]
        spans, position, rows = [], start, 0
        pool = Threads(self.files_at_once, "unischema-io-scan")
        try:
            guesses = (pool.map if len(stretches) > 1 else map)(guess, stretches)
            for (_, stop), span in zip(stretches, guesses, strict=True):
                if position < stop:
                    span = span if span and span.start == position else scan_from(position, stop, rows)
                    position, rows = span.end, rows + span.rows
                    spans.append(span)
        finally:
            pool.shutdown(cancel_futures=True)
        return [span for span in spans if span.rows]


def forget_scans() -> None:
    """Make this process scan every file again."""
    with _scans_lock:
        _scans.clear()
