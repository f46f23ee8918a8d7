"""Local record files through memory maps, so that a scan touches only headers and parsing copies only once."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from unischema_io._native import VanishedData, guard_mappings
from unischema_io.errors import DatasetError
from unischema_io.formats.streams import RangeStream
from unischema_io.storage.files import DataFile
from unischema_io.storage.local import LocalStore
from unischema_io.storage.store import Store

_SMALLEST_MAPPED = 2**18
_FLAGS = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)  # One large read, rather than many faults.


def open_range(store: Store, file: DataFile, start: int = 0, stop: int | None = None) -> RangeStream:
    """Only the native record functions may look at its bytes: they alone survive a file that shrinks."""
    return (_MappedStream if isinstance(store, LocalStore) else RangeStream)(store, file, start, stop)


@contextmanager
def naming_vanished(url: str) -> Iterator[None]:
    try:
        yield
    except VanishedData as error:
        raise DatasetError(f"Cannot read {url}: {error}. Open the dataset again.") from None


class _MappedStream(RangeStream):
    def skip(self, size: int) -> None:
        self._store.open_input(self._file).close()  # Raises if the file has changed meanwhile.
        super().skip(size)

    def _extend(self, size: int) -> None:
        start, size = self.position, min(size, self.stop - self.position)
        if size < _SMALLEST_MAPPED or size <= len(self._held) or start + size > self._file.size:
            super()._extend(size)
            return
        guard_mappings()
        before = start % mmap.ALLOCATIONGRANULARITY
        with self._store.open_input(self._file) as file:
            try:
                mapping = mmap.mmap(file.fileno(), before + size, _FLAGS, mmap.PROT_READ, offset=start - before)
            except (OSError, ValueError):  # Some mounted file systems cannot map.
                super()._extend(size)
                return
        self._store.count(size)
        self._held = np.frombuffer(mapping, np.uint8)[before:]
