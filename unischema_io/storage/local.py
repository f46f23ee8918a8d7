"""The local disk, and bytes in memory, without fsspec."""

import errno
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote

import pyarrow as pa

from unischema_io.storage.base import Store, WritableStore
from unischema_io.storage.files import DataFile
from unischema_io.storage.paths import is_hidden, lies_in, parent_of

T = TypeVar("T")

FILE_SCHEME = re.compile(r"(?:file|local):(?://(?:localhost(?=/))?|(?=/))")
_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)


class LocalStore(WritableStore):
    is_local = True
    _cheap_gap = 16 << 10

    def resolve(self, url: str) -> str:
        if scheme := FILE_SCHEME.match(url):
            url = url[scheme.end() :]
            # `Path.as_uri` escapes, but Spark does not, and its folders have escapes in their names.
            url = url if os.path.lexists(url) else unquote(url)
        return os.path.abspath(os.path.expanduser(url))

    def children(self, folder: str) -> tuple[list[DataFile], list[str]]:
        files, folders = [], []
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
            for entry in entries:
                try:
                    if not entry.is_dir():
                        files.append(_describe(entry.path, entry.stat()))
                    elif not (entry.is_symlink() and _leads_back(entry.path)):
                        folders.append(entry.path)
                except FileNotFoundError:
                    # A link that leads nowhere is kept, so that reading it fails.
                    if entry.is_symlink() and not is_hidden(entry.name):
                        files.append(_describe(entry.path, entry.stat(follow_symlinks=False)))
        return files, folders

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(folder)
        except (FileNotFoundError, NotADirectoryError):
            return []

    def stat(self, path: str) -> DataFile | None:
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return None if stat.S_ISDIR(status.st_mode) else _describe(path, status)

    def _fill(self, file: DataFile, targets: Sequence[tuple[int, memoryview]]) -> None:
        descriptor = os.open(file.path, os.O_RDONLY)
        try:
            for offset, target in targets:
                done = 0
                while done < len(target):
                    count = os.preadv(descriptor, [target[done:]], offset + done)
                    if not count:
                        raise self._changed(file)
                    done += count
                self.count(done)
            self._check_unchanged(file, descriptor)
        finally:
            os.close(descriptor)

    def open_input(self, file: DataFile) -> pa.NativeFile:
        stream = pa.OSFile(file.path)
        self._check_unchanged(file, file.path)  # `fileno` fails in pyarrow 23.
        return stream

    def _check_unchanged(self, file: DataFile, opened: int | str) -> None:
        status = os.stat(opened)
        if status.st_size != file.size or file.version not in ("", str(status.st_mtime_ns)):
            raise self._changed(file)

    def read_bytes(self, path: str) -> bytes:
        content = Path(path).read_bytes()
        self.count(len(content))
        return content

    def create(self, path: str, content: bytes) -> bool:
        draft = os.path.join(parent_of(path), f".{os.urandom(8).hex()}.tmp")
        try:
            _in_folder(draft, lambda: _write_new(draft, content))
            try:
                os.link(draft, path)
            except OSError as error:
                if error.errno not in _NO_HARD_LINKS:
                    raise
                _write_new(path, content)
        except FileExistsError:
            # Over NFS a link that was made can be reported as failed.
            return self.read_bytes(path) == content
        finally:
            self.delete([draft])
        return True

    @contextmanager
    def open_output(self, path: str) -> Iterator[pa.NativeFile]:
        with _in_folder(path, lambda: pa.OSFile(path, "wb")) as sink:
            yield sink

    def delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            with suppress(FileNotFoundError):
                os.unlink(path)

    def rename(self, source: str, target: str) -> None:
        _in_folder(target, lambda: os.rename(source, target))

    def flush(self, paths: Iterable[str]) -> None:
        """Wait until these files or folders would outlast a power cut."""
        for path in paths:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def remove_empty_folders(self, folders: Iterable[str], root: str) -> None:
        """Remove the folders and their parents below `root`, as far as they are empty."""
        for folder in folders:
            with suppress(OSError):
                while len(folder) > len(root):
                    with suppress(FileNotFoundError):
                        os.rmdir(folder)
                    folder = parent_of(folder)


class BytesStore(Store):
    """Files that the user holds in memory."""

    is_local = True

    def __init__(self, contents: Sequence[bytes | bytearray | memoryview]) -> None:
        super().__init__()
        self.contents = {f"<bytes {index}>": bytes(content) for index, content in enumerate(contents)}

    def resolve(self, url: str) -> str:
        return url

    def children(self, folder: str) -> tuple[list[DataFile], list[str]]:
        return [], []

    def stat(self, path: str) -> DataFile:
        from hashlib import sha256

        return DataFile(path, len(self.contents[path]), sha256(self.contents[path]).hexdigest())

    def _fill(self, file: DataFile, targets: Sequence[tuple[int, memoryview]]) -> None:
        for offset, target in targets:
            target[:] = memoryview(self.contents[file.path])[offset : offset + len(target)]
            self.count(len(target))

    def open_input(self, file: DataFile) -> pa.NativeFile:
        return pa.BufferReader(self.contents[file.path])


def _describe(path: str, status: os.stat_result) -> DataFile:
    return DataFile(path, status.st_size, str(status.st_mtime_ns))


def _leads_back(link: str) -> bool:
    """Whether following this link to a folder would go round in circles."""
    target = os.path.realpath(link)
    return any(lies_in(os.path.realpath(passed), target) for passed in Path(link).parents)


def _write_new(path: str, content: bytes) -> None:
    try:
        with open(path, "xb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
    except OSError as error:
        error.filename = path
        raise


def _in_folder(path: str, make: Callable[[], T]) -> T:
    """Call `make`, creating the folder of `path` if need be.

    Another job may remove it again while it is empty.
    """
    for _ in range(5):
        with suppress(FileNotFoundError):
            return make()
        with suppress(FileNotFoundError, FileExistsError):
            os.makedirs(parent_of(path), exist_ok=True)
    return make()
