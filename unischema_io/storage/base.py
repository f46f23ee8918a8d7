"""What readers and writers ask of a place that holds files."""

import errno
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

import pyarrow as pa

from unischema_io.errors import DatasetError, DecodeError
from unischema_io.storage.files import DataFile
from unischema_io.storage.paths import METADATA, Selection, is_hidden, name_of

T = TypeVar("T")
R = TypeVar("R")
Range = tuple[int, int]  # Start and length.

_LONGEST_MERGED_READ = 32 << 20


@dataclass
class Tree:
    """What lies below a path."""

    files: list[DataFile] = field(default_factory=list)  # Those not hidden, sorted by path.
    roots: set[str] = field(default_factory=set)  # Folders that hold a dataset's metadata.
    metadata: dict[str, list[str]] = field(default_factory=dict)  # By root, its names, if they came for free.


class Store(ABC):
    """A file system. It is thread-safe, and pickles with its credentials so that executors can use it."""

    is_local: ClassVar[bool] = False
    _cheap_gap: ClassVar[int] = 0  # Reading this many unwanted bytes costs less than another request.

    def __init__(self) -> None:
        self.bytes_read = 0
        self.requests = 0
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_lock", "_client")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        Store.__init__(self)

    def url(self, path: str) -> str:
        """The path as messages show it, never with a secret."""
        return path

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Apply `work` to the items, many at a time where requests are slow."""
        return [work(item) for item in items]

    def read_ranges(self, file: DataFile, ranges: Sequence[Range]) -> list[pa.Buffer]:
        """Read each (start, length) into Arrow's pool. Raises if the file changed since it was listed."""
        spans: list[list[int]] = []
        span_of = [0] * len(ranges)
        for index in sorted(range(len(ranges)), key=ranges.__getitem__):
            start, length = ranges[index]
            stop = start + length
            if not 0 <= start <= stop <= file.size:
                raise DecodeError(
                    f"{self.url(file.path)} is cut short or damaged: "
                    f"it has {file.size} bytes, but bytes {start} to {stop} are needed"
                )
            if (
                spans
                and start - spans[-1][1] <= self._cheap_gap
                and stop - spans[-1][0] <= _LONGEST_MERGED_READ
            ):
                spans[-1][1] = max(spans[-1][1], stop)
            else:
                spans.append([start, stop])
            span_of[index] = len(spans) - 1
        buffers = [pa.allocate_buffer(stop - start) for start, stop in spans]
        targets = [
            (span[0], memoryview(data).cast("B"))
            for span, data in zip(spans, buffers, strict=True)
            if data.size
        ]
        self._fill(file, targets)
        return [
            buffers[span].slice(start - spans[span][0], length)
            for (start, length), span in zip(ranges, span_of, strict=True)
        ]

    def read_tail(self, file: DataFile, length: int) -> bytearray:
        """The file's last bytes, or all of a shorter one."""
        tail = bytearray(min(length, file.size))
        self._fill(file, [(file.size - len(tail), memoryview(tail))] if tail else [])
        return tail

    def open_input(self, file: DataFile) -> pa.NativeFile:
        """A seekable stream over the file."""
        return pa.PythonFile(RangeReader(self, file), mode="r")

    def walk(
        self, path: str, selection: Selection | None = None, hides: Callable[[str], bool] = is_hidden
    ) -> Tree:
        """List everything below a folder, or a single file. A path that is not there gives an empty tree."""
        tree = Tree()
        level = [path]
        while level:
            below = []
            for folder, (files, folders) in zip(level, self.map(self.children, level), strict=True):
                tree.files += [
                    file
                    for file in files
                    if not hides(name_of(file.path)) and (not selection or selection.holds(file.path))
                ]
                for child in folders:
                    if name_of(child) == METADATA:
                        tree.roots.add(folder)
                    elif not hides(name_of(child)) and (not selection or selection.may_hold(child)):
                        below.append(child)
            level = below
        if not tree.files and not tree.roots and (file := self.stat(path)):
            tree.files.append(file)
        tree.files.sort(key=lambda file: file.path)
        return tree

    def names(self, folder: str) -> list[str]:
        """The names of the files and folders in a folder, hidden ones too."""
        files, folders = self.children(folder)
        return [name_of(path) for path in [file.path for file in files] + folders]

    @abstractmethod
    def resolve(self, url: str) -> str:
        """The path that a URL of this store stands for."""

    @abstractmethod
    def children(self, folder: str) -> tuple[list[DataFile], list[str]]:
        """The files and the folders directly in a folder. Both are empty if there is no such folder."""

    @abstractmethod
    def stat(self, path: str) -> DataFile | None:
        """The file at `path`, if there is one."""

    @abstractmethod
    def _fill(self, file: DataFile, targets: Sequence[tuple[int, memoryview]]) -> None:
        """Fill each view with the bytes that begin at its offset."""

    def count(self, size: int) -> None:
        """Add one request of `size` bytes to the counters."""
        with self._lock:
            self.requests += 1
            self.bytes_read += size

    def _changed(self, file: DataFile) -> DatasetError:
        return DatasetError(f"{self.url(file.path)} changed while it was being read. Open the dataset again.")

    def not_found(self, path: str) -> FileNotFoundError:
        """The error for a path that is not there."""
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self.url(path))


class WritableStore(Store):
    """A store that can hold a dataset of ours."""

    @abstractmethod
    def read_bytes(self, path: str) -> bytes:
        """The whole of a small file."""

    @abstractmethod
    def create(self, path: str, content: bytes) -> bool:
        """Write a small file unless it exists, and say whether this call did.

        No two callers' content is equal.
        """

    @abstractmethod
    def open_output(self, path: str) -> AbstractContextManager[pa.NativeFile]:
        """A sink for a new file, which is complete once the block has ended without an error."""

    @abstractmethod
    def delete(self, paths: Iterable[str]) -> None:
        """Delete those of the files that exist."""

    def creates_atomically(self, existing_path: str) -> bool:
        """Whether `create` has one winner among racing callers. The file named may be overwritten."""
        return True


class RangeReader:
    """The file methods that `pa.PythonFile` calls."""

    closed = False

    def __init__(self, store: Store, file: DataFile) -> None:
        self._store = store
        self._file = file
        self._position = 0

    def read_buffer(self, size: int = -1) -> pa.Buffer:
        start = min(self._position, self._file.size)
        length = self._file.size - start if size < 0 else min(size, self._file.size - start)
        self._position += length
        return self.fetch((start, length))

    def fetch(self, wanted: Range) -> pa.Buffer:
        return self._store.read_ranges(self._file, [wanted])[0]

    def read(self, size: int = -1) -> bytes:
        return self.read_buffer(size).to_pybytes()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        self.closed = True
