"""The threads of one pass. Tasks start in the order given, so a task may wait for any earlier one."""

import atexit
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import cache, partial
from typing import Any, TypeVar

from unischema_io.cores import Task, Threads, run_task, usable_cores
from unischema_io.readers.closing import Closing
from unischema_io.readers.options import ReaderOptions
from unischema_io.storage.requests import abandoned

T = TypeVar("T")

_REMOTE_READERS = 32  # They mostly wait, so their number does not follow the cores.
_WORKERS_PER_LOCAL_READER = 8
# Each range of shared work takes the GIL, perhaps from a training loop. So ranges are short only at the
# start, when their cost is unknown, and at the end, where they keep the workers even.
_RANGES_PER_WORKER, _RANGE_SECONDS = 8, 0.05


class Pool(Closing):
    """With no workers, every task runs at once in the caller's thread."""

    def __init__(self, workers: int, is_remote: bool) -> None:
        self.workers = workers
        self.readers = max(workers, _REMOTE_READERS) if workers and is_remote else workers
        self._lead = 0
        self._reads: deque[Task] = deque()  # That no thread has begun.
        self._unoffered = 0  # How many of them the workers were not told of.
        self._stopping = threading.Event()
        threads = partial(Threads, begin=partial(abandoned.set, self._stopping))
        self._computing = self._reading = threads(workers)
        if self.readers > workers:
            self._reading = threads(self.readers, "unischema-io-read")
        elif workers > 3:
            self._reading = threads(max(2, workers // _WORKERS_PER_LOCAL_READER), "unischema-io-read")
        if workers:
            _threaded.add(self)
            _close_all_at_exit()

    @classmethod
    def for_options(cls, options: ReaderOptions, is_local: bool) -> "Pool":
        workers = options.workers_count or usable_cores()
        return cls(0 if options.reader_pool_type == "dummy" else workers, not is_local)

    def compute(self, work: Callable[..., T], *args: Any) -> Future[T]:
        return self._computing.submit(work, *args)

    def read(self, work: Callable[..., T], *args: Any) -> Future[T]:
        """On a local disk a few threads read beside the workers, which join in if the consumer would wait.

        Reading is largely Python, so all workers at it at once would mostly queue for the GIL.
        """
        if self._reading is self._computing or self.readers > self.workers:
            return self._reading.submit(work, *args)
        future: Future[T] = Future()
        self._reads.append((future, partial(work, *args)))
        self._reading.submit(self._read_next)
        self._unoffered += 1
        self.note_lead(self._lead)
        return future

    def note_lead(self, blocks: int) -> None:
        """So many blocks are ready ahead of the consumer. The more there are, the fewer threads hurry.

        All at once take the cores and the GIL from a training loop, and the GPU runs dry meanwhile.
        """
        self._lead = blocks
        if not blocks:
            count, self._unoffered = min(self._unoffered, len(self._reads)), 0
            for _ in range(count):
                self.compute(self._read_next)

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
        threads = 1
        while True:
            while threads < min(self.workers // (self._lead + 1), count):
                self.compute(job.help)
                threads += 1
            if not job.step():
                return job.finish()

    def close(self, wait: bool = True) -> None:
        # The collector may close a pool on one of its own threads, for which the others may be waiting.
        wait = wait and abandoned.get(None) is not self._stopping
        self._stopping.set()
        self._computing.shutdown(wait=False, cancel_futures=True)
        self._reading.shutdown(wait=False, cancel_futures=True)
        for future, _ in self._reads.copy():
            future.cancel()
        self._reading.shutdown(wait)
        self._computing.shutdown(wait)

    def _read_next(self) -> None:
        try:
            task = self._reads.popleft()
        except IndexError:
            return
        run_task(*task)


_threaded: weakref.WeakSet[Pool] = weakref.WeakSet()
os.register_at_fork(after_in_child=_threaded.clear)


@cache
def _close_all_at_exit() -> None:
    """Registered late so that it runs early, before the caches that workers write to are removed."""

    @atexit.register
    def close_all() -> None:
        for pool in list(_threaded):
            pool.close()


class _SharedJob:
    """Nobody waits for a range that has not begun, so a busy pool cannot deadlock on it."""

    def __init__(
        self, work: Callable[[int, int], None], count: int, parts: int, check: Callable[[], None]
    ) -> None:
        self._work: Callable[[int, int], None] | None = work
        self._check = check
        self._next, self._count = 0, count
        self._shortest = self._longest = max(1, -(-count // parts))
        self._running = 0
        self._failures: dict[int, BaseException] = {}
        self._changed = threading.Condition()

    def help(self) -> None:
        while self.step():
            pass

    def step(self) -> bool:
        """Work on the next range, if there is one."""
        with self._changed:
            if self._next == self._count or self._failures or self._work is None:
                return False
            work, start = self._work, self._next
            self._running += 1
            size = min(self._longest, (self._count - start) // (2 * self._running))
            self._next = stop = min(start + max(size, self._shortest), self._count)
        try:
            self._check()
            started = time.perf_counter()
            work(start, stop)
            self._longest = int((stop - start) * _RANGE_SECONDS / max(time.perf_counter() - started, 1e-6))
        except BaseException as error:
            self._failures[start] = error
        with self._changed:
            self._running -= 1
            self._changed.notify_all()
        return True

    def finish(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._running)
            self._work = None  # Helpers still in the queue must not keep the batch alive.
        if self._failures:
            raise self._failures[min(self._failures)]
