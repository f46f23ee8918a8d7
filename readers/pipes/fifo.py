"""A channel, and the FIFO of one of its epochs."""

import errno
import fcntl
import os
import select
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta

from unischema_io.arguments import whole_number

_BLOCK = 2**20  # Blocks have one size, so that nothing depends on how the writer cuts its data.
_POLL_SECONDS = 0.02

_next_ids: dict[str, int] = {}
_open_channels: set[str] = set()
_lock = threading.Lock()


class SageMakerPipe:
    """A channel in Pipe mode, such as `/opt/ml/input/data/train`. Epoch n is read from the FIFO `train_n`.

    Args:
        path: the channel, without a FIFO's number.
        timeout: the seconds to wait for a FIFO, for its writer, or for more data. None waits for ever.
        fifo_id: the number of the first FIFO. By default, the first that this process has not yet read.
        shuffle_window: the rows that a shuffle holds. By default, as many as take 64 MiB.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        timeout: float | timedelta | None = 60,
        fifo_id: int | None = None,
        shuffle_window: int | None = None,
    ) -> None:
        self.path = os.path.abspath(path)
        self.timeout = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        if self.timeout is not None and not self.timeout > 0:
            raise ValueError(f"timeout must be above 0, or None, but is {timeout!r}.")
        self.shuffle_window = (
            None if shuffle_window is None else whole_number("shuffle_window", shuffle_window, 1)
        )
        self._first_id = None if fifo_id is None else whole_number("fifo_id", fifo_id, 0)

    def __repr__(self) -> str:
        return f"SageMakerPipe({self.path!r})"

    def open_next(self) -> "Fifo":
        """The FIFO of the next epoch. Nothing waits until it is read."""
        with _lock:
            if self.path in _open_channels:
                raise RuntimeError(f"Another reader has the channel {self.path} open. Close that one first.")
            if self._first_id is not None:
                _next_ids[self.path], self._first_id = self._first_id, None
            _open_channels.add(self.path)
            return Fifo(self.path, _next_ids.get(self.path, 0), self.timeout)


class Fifo:
    """One thread may read it while another closes it."""

    def __init__(self, channel: str, number: int, timeout: float | None) -> None:
        self.path = f"{channel}_{number}"
        self.bytes_read = 0
        self.closed = threading.Event()
        self._channel, self._number, self._timeout = channel, number, timeout
        self._descriptor: int | None = None
        self._lock = threading.RLock()

    def blocks(self) -> Iterator[bytes]:
        block = bytearray()
        while part := self._read(_BLOCK - len(block)):
            block += part
            if len(block) == _BLOCK:
                yield bytes(block)
                block.clear()
        if block:
            yield bytes(block)

    def close(self) -> None:
        was_closed = self.closed.is_set()
        self.closed.set()
        with self._lock:
            if self._descriptor is not None:
                os.close(self._descriptor)
                self._descriptor = None
        if not was_closed:
            _open_channels.discard(self._channel)

    def _read(self, size: int) -> bytes:
        began = time.monotonic()
        while self._timeout is None or time.monotonic() - began < self._timeout:
            with self._lock:
                if self.closed.is_set():
                    raise RuntimeError("The reader was closed.")
                if (part := self._try_read(size)) is not None:
                    self.bytes_read += len(part)
                    return part
        if self._descriptor is None:
            problem = "did not appear"
        else:
            problem = f"had no more data after byte {self.bytes_read}" if self.bytes_read else "had no data"
        message = f"The FIFO {problem} within {self._timeout:g} s. To wait longer, raise the pipe's timeout"
        raise TimeoutError(errno.ETIMEDOUT, message, self.path)

    def _try_read(self, size: int) -> bytes | None:
        if self._descriptor is None:
            try:
                self._descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
            except FileNotFoundError:
                self.closed.wait(_POLL_SECONDS)
                return None
            _widen(self._descriptor)
        # Without this wait, a FIFO whose writer has yet to open it would look as if it had ended.
        waiting = select.poll()
        waiting.register(self._descriptor, select.POLLIN)
        is_ready = bool(waiting.poll(_POLL_SECONDS * 1000))
        part = None
        with suppress(BlockingIOError):  # A writer is there, but silent.
            part = os.read(self._descriptor, size)
            if not part and not is_ready:
                return None
        # Once its writer has come a FIFO is used up: if we close it, SageMaker goes on to the next.
        _next_ids[self._channel] = self._number + 1
        return part


def _widen(descriptor: int) -> None:
    """Lets the writer run a block ahead, where the system allows it."""
    with suppress(AttributeError, OSError):
        fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _BLOCK)
