"""The folder of a cache, and how the processes that share it keep within its limit.

An entry's name is `<source>-<kind>-<place>`: the file or dataset it comes from, what it holds, and where in
the source. Each user holds a lease, a locked file that lists its sources and kinds. Only entries outside
every lease are evicted, so a scan never pushes out its own data. A ledger counts the bytes. Room is taken
by growing a file under the ledger's lock, so the files' sizes can always replace a lost count.
"""

import errno
import fcntl
import os
import re
import secrets
import struct
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from unischema_io.storage.locks import locked_folder

_BLOCK = 4096
_LEDGER, _COUNT = "ledger", struct.Struct("<qq")  # The count, and its complement as a check.
_LEASE = re.compile(r"([0-9a-f]{16})\.lease")
_ENTRY = re.compile(r"([0-9a-f]{24})-([0-9a-f]{24})-[0-9-]+\.(?:entry|([0-9a-f]{16})-\d+\.part)")
_UNUSABLE = (errno.EACCES, errno.EPERM, errno.ENOTDIR, errno.EEXIST, errno.EROFS)


class _Locking(threading.local):
    """The collector may end a lease on a thread that holds a ledger's lock. That has to wait."""

    postponed: list[Callable[[], None]] | None = None


_locking = _Locking()


class Space:
    """One user's lease on a folder. The entries of a `transient` one last only while someone needs them."""

    def __init__(self, path: str, limit: Callable[[int], int], transient: bool, names: Iterable[str]) -> None:
        """`limit` is given the bytes in use. `names` are the sources and kinds to keep."""
        self.path, self.limit = path, 0
        self._id = secrets.token_hex(8)
        self._next_sweep = 0.0
        self._lease: list[int] = []
        self.close = weakref.finalize(self, _leave, path, self._id, self._lease, transient, os.getpid())
        try:
            with _ledger(path, create=True) as ledger:
                used = _sweep(path, _everything) if transient else _read_count(path, ledger)
                self.limit = limit(used)
                self._lease.append(os.open(f"{path}/{self._id}.lease", os.O_RDWR | os.O_CREAT, 0o600))
                fcntl.flock(self._lease[0], fcntl.LOCK_EX)
                _list_in(self._lease[0], names, True, used, ledger)
        except OSError as error:
            if error.errno in _UNUSABLE:
                self.close.detach()  # Tidying up would write to a folder that may be another user's.
                advice = f"{error.strerror}. Give a cache_location that you can write to"
                raise OSError(error.errno, advice, path) from None
            self.limit = 0  # The disk is full. What is there can still be read.

    def keep(self, names: Iterable[str], alone: bool = False) -> None:
        """Keep these sources and kinds too, or these `alone`."""
        with suppress(OSError), _ledger(self.path) as ledger:
            for lease in self._lease:
                _list_in(lease, names, alone, _read_count(self.path, ledger), ledger)

    def entry(self, name: str) -> str:
        return f"{self.path}/{name}.entry"

    def create(self, name: str, size: int, fill: Callable[[int], None], insist: bool = False) -> bool:
        """Add an entry whole, unless it is there or has no room. `fill` writes it to a descriptor."""
        if os.path.exists(self.entry(name)):
            return True
        part = f"{self.path}/{name}.{self._id}-{threading.get_ident()}.part"
        try:
            with self._room(size, insist), open(part, "xb", 0, opener=_private) as file:
                file.truncate(size)
            with open(part, "r+b", 0) as file:
                fill(file.fileno())
            os.link(part, self.entry(name))
        except OSError as error:
            return isinstance(error, FileExistsError)
        finally:
            with suppress(OSError):
                os.unlink(part)
        return True

    def extend(self, descriptor: int, size: int) -> int:
        """Lengthen an entry, and return where the new room starts. Raises `OSError` if there is none."""
        with self._room(size, insist=False):
            start = _blocks(os.fstat(descriptor).st_size)
            os.ftruncate(descriptor, start + size)
        return start

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Keep other users from long work that this one is doing for them all."""
        with ExitStack() as held:
            with suppress(OSError):  # Without the lock, the work may only be done twice.
                held.enter_context(locked_folder(self.path))
            yield

    def discard(self, name: str) -> None:
        with suppress(OSError):
            os.unlink(self.entry(name))
        self._next_sweep = 0.0

    @contextmanager
    def _room(self, size: int, insist: bool) -> Iterator[None]:
        size = _blocks(size)
        with _ledger(self.path) as ledger:
            used = _read_count(self.path, ledger)
            if used + size > self.limit >= size and (insist or time.monotonic() >= self._next_sweep):
                started = time.monotonic()
                # A tenth more than is needed, so that the folder is not listed for every entry.
                used = _sweep(self.path, lambda total: total + size > self.limit * 0.9)
                _write_count(ledger, used)
                if used + size > self.limit:
                    self._next_sweep = started + 1 + 100 * (time.monotonic() - started)
            if used + size > self.limit or not self._lease:
                raise OSError(errno.ENOSPC, "The cache is full")
            _write_count(ledger, used + size)
            yield


def write_at(descriptor: int, content: bytes | memoryview, offset: int) -> None:
    rest = memoryview(content).cast("B")
    while rest:
        written = os.pwrite(descriptor, rest, offset)
        rest, offset = rest[written:], offset + written


def _list_in(lease: int, names: Iterable[str], alone: bool, used: int, ledger: int) -> None:
    listed, before = "".join(f"{name}\n" for name in names).encode(), os.fstat(lease).st_size
    start = 0 if alone else before
    _write_count(ledger, used - _blocks(before) + _blocks(start + len(listed)))
    os.ftruncate(lease, start)
    write_at(lease, listed, start)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _blocks(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


def _everything(total: int) -> bool:
    return True


@contextmanager
def _ledger(path: str, create: bool = False) -> Iterator[int]:
    """Lock the folder against every other thread and process."""
    postponed: list[Callable[[], None]] = []
    _locking.postponed = postponed
    try:
        while True:
            if create:
                _make_folder(path)
            try:
                ledger = _private(f"{path}/{_LEDGER}", os.O_RDWR | os.O_CREAT)
            except FileNotFoundError:
                if create:  # The last user of a transient folder has just removed it.
                    continue
                raise
            try:
                fcntl.flock(ledger, fcntl.LOCK_EX)
                if os.fstat(ledger).st_nlink:
                    yield ledger
                    return
            finally:
                fcntl.flock(ledger, fcntl.LOCK_UN)  # Closing would not unlock it if a fork has a copy.
                os.close(ledger)
    finally:
        _locking.postponed = None
        for work in postponed:
            work()


def _make_folder(path: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with suppress(FileExistsError):
        os.mkdir(path, 0o700)
    with suppress(FileNotFoundError):
        if os.lstat(path).st_uid not in (os.getuid(), 0) or (
            os.path.islink(path) and not os.path.isdir(path)
        ):
            raise PermissionError(errno.EACCES, "The folder is not yours")
        if os.stat(path).st_mode & 0o077:  # Others could add entries, and some entries are pickles.
            with suppress(PermissionError):  # A mount that has no owners.
                os.chmod(path, 0o700)


def _read_count(path: str, ledger: int) -> int:
    with suppress(struct.error):
        used, check = _COUNT.unpack(os.pread(ledger, _COUNT.size, 0))
        if used == ~check:
            return int(used)
    return _sweep(path, lambda total: False)


def _write_count(ledger: int, used: int) -> None:
    write_at(ledger, _COUNT.pack(used, ~used), 0)


def _sweep(path: str, is_crowded: Callable[[int], bool]) -> int:
    """Remove what dead users left, and entries that nobody needs, oldest first. Returns the bytes in use."""
    names = os.listdir(path)
    leases = {found[1]: _read_lease(f"{path}/{found[0]}") for found in map(_LEASE.fullmatch, names) if found}
    living = {user: set(listed.split()) for user, listed in leases.items() if listed is not None}
    total, unneeded = _BLOCK + sum(_blocks(len(listed or "")) for listed in leases.values()), []
    for found in filter(None, map(_ENTRY.fullmatch, names)):
        (source, kind, writer), file = found.groups(), f"{path}/{found[0]}"
        with suppress(FileNotFoundError):
            if writer and writer not in living:
                os.unlink(file)
                continue
            # A part that was published since the listing is counted under its new name.
            status = os.stat(
                file if not writer or os.path.exists(file) else f"{file.rsplit('.', 2)[0]}.entry"
            )
            total += _blocks(status.st_size)
            if not writer and not any(source in kept and kind in kept for kept in living.values()):
                unneeded.append((max(status.st_atime, status.st_mtime), file, _blocks(status.st_size)))
    for _, file, size in sorted(unneeded):
        if not is_crowded(total):
            break
        with suppress(FileNotFoundError):
            os.unlink(file)
        total -= size
    return total


def _read_lease(file: str) -> str | None:
    """What a lease lists. One whose holder has died is removed."""
    with suppress(FileNotFoundError), open(file, encoding="latin-1") as lease:
        try:
            fcntl.flock(lease, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return lease.read()
        os.unlink(file)
    return None


def _leave(path: str, user: str, lease: list[int], transient: bool, process: int) -> None:
    if _locking.postponed is not None:
        _locking.postponed.append(lambda: _leave(path, user, lease, transient, process))
        return
    if process != os.getpid():  # A fork has only borrowed the lease.
        return
    with suppress(OSError):
        os.unlink(f"{path}/{user}.lease")
    with suppress(OSError), _ledger(path) as ledger:
        held = sum(_blocks(os.fstat(descriptor).st_size) for descriptor in lease)
        used = _sweep(path, _everything) if transient else _read_count(path, ledger) - held
        if transient and os.listdir(path) == [_LEDGER]:
            os.unlink(f"{path}/{_LEDGER}")
            os.rmdir(path)
        else:
            _write_count(ledger, used)
    while lease:
        os.close(lease.pop())
