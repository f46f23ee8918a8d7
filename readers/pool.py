"""The threads of one pass. Tasks start in the order given, so a task may wait for any earlier one."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from unischema_io.cores import usable_cores
from unischema_io.readers.options import ReaderOptions
from unischema_io.storage.requests import abandoned

T = TypeVar("T")

_REMOTE_READERS = 32  # They mostly wait, so their number does not follow the cores.
_RANGES_PER_WORKER = 8


class Pool:
    """With no workers, every task runs at once in the caller's thread."""

    def __init__(self, workers: int, is_remote: bool) -> None:
        self.workers = workers
        self.readers = max(workers, _REMOTE_READERS) if workers and is_remote else workers
        self._stopping = threading.Event()
        threads = partial(ThreadPoolExecutor, initializer=abandoned.set, initargs=(self._stopping,))
        self._computing: Executor = threads(workers, "unischema-io") if workers else _InLine()
        self._reading = self._computing
        if self.readers > workers:
            self._reading = threads(self.readers, "unischema-io-read")
        if workers:
            _threaded.add(self)

    @classmethod
    def for_options(cls, options: ReaderOptions, is_local: bool) -> "Pool":
        workers = options.workers_count or usable_cores()
        return cls(0 if options.reader_pool_type == "dummy" else workers, not is_local)

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def compute(self, work: Callable[..., T], *args: Any) -> Future[T]:
        return self._computing.submit(work, *args)

    def read(self, work: Callable[..., T], *args: Any) -> Future[T]:
        return self._reading.submit(work, *args)

    def read_each(self, work: Callable[[T], None], items: Iterable[T], at_once: int) -> None:
        """Run `work` on every item, a bounded number at a time, and raise the first failure."""
        running: deque[Future[None]] = deque()
        for item in items:
            if len(running) >= max(1, min(at_once, 4 * self.readers)):
                running.popleft().result()
            running.append(self.read(work, item))
        for future in running:
            future.result()

    def check_running(self) -> None:
        """Long tasks call this now and then, so that closing does not wait for them."""
        if self._stopping.is_set():
            raise RuntimeError("The reader was closed.")

    def share(self, work: Callable[[int, int], None], count: int) -> None:
        """A codec's `Share`: the caller works through the ranges, and workers that fall idle join in."""
        job = _SharedJob(work, count, max(1, self.workers) * _RANGES_PER_WORKER, self.check_running)
        for _ in range(min(self.workers, count) - 1):
            self.compute(job.help)
        job.finish()

    def close(self, wait: bool = True) -> None:
        self._stopping.set()
        self._computing.shutdown(wait=False, cancel_futures=True)
        self._reading.shutdown(wait, cancel_futures=True)
        self._computing.shutdown(wait)


_threaded: weakref.WeakSet[Pool] = weakref.WeakSet()


def _close_all() -> None:
    for pool in list(_threaded):
        pool.close(wait=False)


# Python finishes every queued task before it runs `atexit`. This hook, the executors' own, comes earlier.
with suppress(RuntimeError):  # The exit has already begun.
    threading._register_atexit(_close_all)  # type: ignore[attr-defined]
os.register_at_fork(after_in_child=_threaded.clear)


class _InLine(Executor):
    def submit(self, work: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        try:
            future.set_result(work(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


class _SharedJob:
    """Nobody waits for a range that has not begun, so a busy pool cannot deadlock on it."""

    def __init__(
        self, work: Callable[[int, int], None], count: int, parts: int, check: Callable[[], None]
    ) -> None:
        size = max(1, -(-count // parts))
        self._work: Callable[[int, int], None] | None = work
        self._check = check
        self._waiting = [(start, min(start + size, count)) for start in range(0, count, size)][::-1]
        self._running = 0
        self._failures: dict[int, BaseException] = {}
        self._changed = threading.Condition()

    def help(self) -> None:
        while True:
            with self._changed:
                if not self._waiting or self._failures or self._work is None:
                    return
                work, (start, stop) = self._work, self._waiting.pop()
                self._running += 1
            try:
                self._check()
                work(start, stop)
            except BaseException as error:
                self._failures[start] = error
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def finish(self) -> None:
        self.help()
        with self._changed:
            self._changed.wait_for(lambda: not self._running)
            self._work = None  # Helpers still in the queue must not keep the batch alive.
        if self._failures:
            raise self._failures[min(self._failures)]
