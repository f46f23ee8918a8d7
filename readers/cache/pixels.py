"""Decoded images, for `cache_decoded`.

Images arrive in shuffled order, from several processes, so a field has one entry that grows. Native code
reads and writes it. This module opens it, finds it room, and knows which rows need no second check.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import cachetools
import numpy as np
import pyarrow as pa

from unischema_io._native import PixelFile
from unischema_io.codecs.base import Share
from unischema_io.codecs.image_cells import CachedRows
from unischema_io.errors import CellError
from unischema_io.readers.cache.entries import signature
from unischema_io.readers.cache.space import Space
from unischema_io.readers.diagnostics import Diagnostics
from unischema_io.readers.images import ImagePipeline

# Room is taken ahead, to spare the ledger: a share of what was used so far, up to a size.
_SPARE_SHARE, _MOST_SPARE_BYTES = 1 / 32, 2**26
_FULL_SECONDS = 1  # How long a full cache is not asked again.

# For each entry, the slots that this process has checked since anything wrote to it.
_checked: cachetools.LRUCache[str, tuple[object, np.ndarray]] = cachetools.LRUCache(16)
_checked_lock = threading.Lock()


class CachedPixels:
    """Runs a field's pipeline, starting from cached pixels where there are some."""

    def __init__(
        self, pipeline: ImagePipeline, space: Space, name: str, rows: int, diagnostics: Diagnostics
    ) -> None:
        self._pipeline, self._space, self._name, self._diagnostics = pipeline, space, name, diagnostics
        self._slots = rows * PixelFile.SLOTS_PER_ROW
        self._lock = threading.Lock()
        self._inode, self._spare, self._used, self._full_until = 0, range(0), 0, 0.0

    def run(self, column: pa.Array, row_ids: np.ndarray, keys: np.ndarray, share: Share, defers: bool) -> Any:
        """As `ImagePipeline.run`, or as `run_deferred`."""
        run = self._pipeline.run_deferred if defers else self._pipeline.run
        try:
            return self._run_cached(partial(run, column, keys, share), row_ids)
        except CellError:
            # Only whole images are kept, so this damage may lie outside the crop, where it does no harm.
            return run(column, keys, share)

    def _run_cached(self, run: Callable[[CachedRows], Any], row_ids: np.ndarray) -> Any:
        with self._opened() as descriptor:
            status = os.fstat(descriptor)
            has_room = status.st_size and time.monotonic() >= self._full_until
            reserve = partial(self._reserve, descriptor, status.st_ino) if has_room else None
            file = PixelFile(descriptor, self._checked_slots(status), reserve)
            found = run(CachedRows(file, row_ids))
            if file.has_trusted and signature("", os.fstat(descriptor)) != signature("", status):
                file = PixelFile(descriptor, np.zeros(self._slots, np.uint8), reserve)
                found = run(CachedRows(file, row_ids))
        self._diagnostics.count("decoded_cache_hits", file.hits)
        self._diagnostics.count("decoded_cache_misses", file.misses)
        return found

    @contextmanager
    def _opened(self) -> Iterator[int]:
        """The entry, or an empty file if there can be none."""
        path, size = self._space.entry(self._name), self._slots * PixelFile.SLOT_BYTES
        with suppress(OSError):
            if os.stat(path).st_size < size:
                self._space.discard(self._name)
        self._space.create(self._name, size, lambda _: None)
        with ExitStack() as held:
            try:
                file = held.enter_context(open(path, "r+b", 0))
            except OSError:
                file = held.enter_context(open(os.devnull, "rb", 0))
            yield file.fileno()

    def _checked_slots(self, status: os.stat_result) -> np.ndarray:
        current = signature(self._name, status)
        with _checked_lock:
            if self._name not in _checked or _checked[self._name][0] != current:
                _checked[self._name] = current, np.zeros(self._slots, np.uint8)
            return _checked[self._name][1]

    def _reserve(self, descriptor: int, inode: int, size: int) -> int:
        with self._lock:
            if size > len(self._spare) or inode != self._inode:
                wanted = size * (1 + min(int(self._used * _SPARE_SHARE), _MOST_SPARE_BYTES) // size)
                try:
                    start = self._space.extend(descriptor, wanted)
                except OSError:  # No room costs speed alone.
                    self._full_until = time.monotonic() + _FULL_SECONDS
                    return -1
                self._inode, self._spare = inode, range(start, start + wanted)
            start, self._spare, self._used = self._spare.start, self._spare[size:], self._used + size
            return start
