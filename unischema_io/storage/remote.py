"""Any file system that fsspec or pyarrow knows."""

import errno
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import IO, Any, TypeVar

import fsspec
import pyarrow as pa
from fsspec.implementations.arrow import ArrowFSWrapper

from unischema_io.storage.base import WritableStore
from unischema_io.storage.files import DataFile
from unischema_io.storage.paths import parent_of, without_secrets
from unischema_io.storage.requests import Requester, concurrently, is_busy, is_disconnected

T = TypeVar("T")
R = TypeVar("R")

PART_BYTES = 8 << 20

_VERSION_KEYS = (
    "ETag",
    "etag",
    "generation",
    "mtime",
    "LastModified",
    "last_modified",
    "Last-Modified",
    "created",
)
_CREATING = threading.Lock()  # fsspec's in-memory store looks, then writes.


class RemoteStore(WritableStore):
    _cheap_gap = 512 << 10
    _client: tuple[int, Any] | None = None

    def __init__(self, url: str, options: Mapping[str, Any], filesystem: Any) -> None:
        super().__init__()
        if filesystem is not None and not isinstance(filesystem, fsspec.AbstractFileSystem):
            filesystem = ArrowFSWrapper(filesystem, skip_instance_cache=True)
        self._url = url
        self._options = dict(options)
        self._filesystem = filesystem
        self._requester = Requester({**options, **getattr(filesystem, "storage_options", {})})
        # Web addresses keep their secrets here, and paths stay free of them.
        self._signed: dict[str, str] = {}
        shown = without_secrets(url.split("::")[0]).rstrip("/")
        path = self.resolve(url)
        self._prefix = shown.removesuffix(path) if shown.endswith(path) else ""

    @property
    def fs(self) -> Any:
        """The fsspec file system. Its connections do not survive a fork."""
        if self._client is None or self._client[0] != os.getpid():
            self._client = os.getpid(), self._filesystem or self._connect()
        return self._client[1]

    def _connect(self) -> Any:
        return fsspec.url_to_fs(self._url, **self._options)[0]

    def resolve(self, url: str) -> str:
        if self._filesystem is None:
            fs, path = fsspec.url_to_fs(url, **self._options)
            if fs.storage_options != self.fs.storage_options:
                raise ValueError(f"{without_secrets(url)} is not on the same server as the sources before it")
            return self._public(path)
        return self._public(self.fs._strip_protocol(url))

    def _public(self, path: str) -> str:
        public = (without_secrets(path) if "://" in path else path).rstrip("/") or path
        if public != path.rstrip("/"):
            self._signed[public] = path
        return public

    def url(self, path: str) -> str:
        return self._prefix + path

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        if self.fs.async_impl or isinstance(self.fs, ArrowFSWrapper):
            return concurrently(work, items)
        return super().map(work, items)

    def _send(self, path: str, method: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        """Call `method(path, ...)` until the store has answered."""
        return self._requester.send(
            self.url(path), partial(method, self._signed.get(path, path), *args, **kwargs)
        )

    def _look(self, method: Callable[..., T], path: str, **kwargs: Any) -> T | None:
        """Ask about a path afresh. None if it is not there."""
        self.fs.invalidate_cache()
        self.count(0)
        try:
            return self._send(path, method, **kwargs)
        except (FileNotFoundError, NotADirectoryError) as error:
            # fsspec's web client reports every failure as a missing file.
            if is_busy(error) or is_disconnected(error):
                raise
            return None

    def _describe(self, path: str, info: Mapping[str, Any]) -> DataFile:
        size = info.get("size")
        if size is None:
            size = self._send(path, self.fs.size)
        if size is None:
            raise OSError(
                errno.ESPIPE, "The server does not tell the size. Download the file", self.url(path)
            )
        # One file system may spell a version in two ways, in a listing and for a single file.
        version = next((info[key] for key in _VERSION_KEYS if info.get(key)), "")
        return DataFile(
            path, size, str(version.timestamp() if isinstance(version, datetime) else version).strip('"')
        )

    def children(self, folder: str) -> tuple[list[DataFile], list[str]]:
        files, folders = [], []
        # A web server would send a whole file as its own listing.
        if (
            "://" in folder
            and (info := self._look(self.fs.info, folder))
            and "html" not in info.get("mimetype", "")
        ):
            return [], []
        for info in self._look(self.fs.ls, folder, detail=True) or ():
            path = self._public(info["name"])
            if path == folder:
                continue
            if info["type"] == "directory":
                folders.append(path)
            else:
                files.append(self._describe(path, info))
        return files, folders

    def stat(self, path: str) -> DataFile | None:
        info = self._look(self.fs.info, path)
        return self._describe(path, info) if info and info["type"] != "directory" else None

    def _fill(self, file: DataFile, targets: Sequence[tuple[int, memoryview]]) -> None:
        def fill(part: tuple[int, memoryview]) -> None:
            offset, target = part
            if self._fetch(file, offset, target) != len(target):
                raise self._changed(file)
            self.count(len(target))

        parts = [
            (offset + start, target[start : start + PART_BYTES])
            for offset, target in targets
            for start in range(0, len(target), PART_BYTES)
        ]
        self.map(fill, parts)
        self._check_unchanged(file)

    def _fetch(self, file: DataFile, start: int, target: memoryview) -> int:
        """Fill the target from `start` on. Returns how many bytes the store sent."""
        stop = start + len(target)
        options = {"seekable": True} if isinstance(self.fs, ArrowFSWrapper) else {}
        content = self._send(file.path, self.fs.cat_file, start=start, end=stop, **options)
        content = content[start:stop] if len(content) == file.size else content  # Some servers ignore ranges.
        if len(content) == len(target):
            target[:] = content
        return len(content)

    def _check_unchanged(self, file: DataFile) -> None:
        # A listing may give a time in milliseconds, where the header of a single file has whole seconds.
        rounded = replace(file, version=re.sub(r"^(\d+)\.\d+$", r"\1.0", file.version))
        if file.version and self.stat(file.path) not in (file, rounded):
            raise self._changed(file)

    def read_bytes(self, path: str) -> bytes:
        content = self._send(path, self._get)
        self.count(len(content))
        return content

    def _get(self, path: str) -> bytes:
        return self.fs.cat_file(path)

    def create(self, path: str, content: bytes) -> bool:
        try:
            self._send(path, self._put_if_absent, content)
        except OSError:
            # Either another writer was first, or a try of ours landed and its answer was lost.
            with suppress(FileNotFoundError):
                return self.read_bytes(path) == content
            raise
        return True

    def _put_if_absent(self, path: str, content: bytes) -> None:
        self.fs.makedirs(parent_of(path), exist_ok=True)
        self.fs.invalidate_cache()
        with _CREATING:
            self.fs.pipe_file(path, content, mode="create")

    def creates_atomically(self, existing_path: str) -> bool:
        looks_then_writes = type(self.fs).pipe_file is fsspec.AbstractFileSystem.pipe_file
        native = self.fs.async_impl or not looks_then_writes
        return native and not self.create(existing_path, os.urandom(8).hex().encode())

    @contextmanager
    def open_output(self, path: str) -> Iterator[pa.NativeFile]:
        # The file waits on disk, so that an upload can be repeated and memory stays small.
        with tempfile.TemporaryFile() as spool, self._uploading(path, spool) as sink:
            yield pa.PythonFile(sink, mode="w")

    @contextmanager
    def _uploading(self, path: str, spool: IO[bytes]) -> Iterator[Any]:
        def copy(target: str) -> None:
            spool.seek(0)
            self.fs.makedirs(parent_of(target), exist_ok=True)
            with self.fs.open(target, "wb") as sink:
                shutil.copyfileobj(spool, sink, PART_BYTES)

        yield spool
        self._send(path, copy)

    def delete(self, paths: Iterable[str]) -> None:
        self.map(partial(self._look, self.fs.rm_file), paths)
