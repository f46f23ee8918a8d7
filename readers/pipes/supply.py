"""The stored rows of one epoch, read ahead on a thread of their own, since a pipe may keep it waiting."""

import queue
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa

from unischema_io.readers.pipes.fifo import Fifo

_POLL_SECONDS = 0.02


class Supply:
    def __init__(self, batches: Iterator[pa.RecordBatch], fifo: Fifo) -> None:
        self._fifo = fifo
        self._stopping = threading.Event()
        self._ready: queue.Queue[pa.RecordBatch | BaseException | None] = queue.Queue(1)
        self._held: deque[pa.RecordBatch] = deque()
        self._rows, self._has_ended = 0, False
        self._failure: BaseException | None = None
        threading.Thread(target=self._produce, args=[batches], name="unischema-io-pipe", daemon=True).start()

    def take(self, size: int, steps: int, waits: bool) -> pa.RecordBatch | None:
        """Up to `steps` whole steps of `size` rows, or the epoch's last rows. None if there are none yet."""
        while self._rows < size * steps and not self._has_ended:
            if not self._receive(waits and self._rows < size):
                break
        if self._failure is not None and self._rows < size:
            if waits:
                raise self._failure
            return None
        count = min(steps, self._rows // size) * size or self._rows * self._has_ended
        self._rows -= count
        parts = []
        while count:
            parts.append((batch := self._held.popleft()).slice(0, min(count, len(batch))))
            count -= len(parts[-1])
            if len(parts[-1]) < len(batch):
                self._held.appendleft(batch.slice(len(parts[-1])))
        return pa.concat_batches(parts) if parts else None  # A copy, which keeps no larger batch alive.

    def put_back(self, batch: pa.RecordBatch) -> None:
        self._held.appendleft(batch)
        self._rows += len(batch)

    def close(self) -> None:
        self._stopping.set()
        self._fifo.close()

    def _receive(self, waits: bool) -> bool:
        while not self._stopping.is_set():
            try:
                found = self._ready.get(waits, _POLL_SECONDS)
            except queue.Empty:
                if waits:
                    continue
                return False
            if isinstance(found, pa.RecordBatch):
                self._held.append(found)
                self._rows += len(found)
            else:
                self._has_ended, self._failure = True, found
            return True
        raise RuntimeError("The reader was closed.")

    def _produce(self, batches: Iterator[pa.RecordBatch]) -> None:
        failure = None
        try:
            for batch in batches:
                if not self._send(batch):
                    break
        except BaseException as error:
            failure = error
        self._fifo.close()
        self._send(failure)

    def _send(self, found: pa.RecordBatch | BaseException | None) -> bool:
        while not self._stopping.is_set():
            with suppress(queue.Full):
                self._ready.put(found, timeout=_POLL_SECONDS)
                return True
        return False
