"""How much may run at once, and running that much."""

import atexit
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

Task = tuple[Future[Any], Callable[[], Any]]


def usable_cores() -> int:
    """The cores that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError), open("/sys/fs/cgroup/cpu.max") as limits:
        quota, period = map(int, limits.read().split())
        cores = min(cores, -(-quota // period))
    return cores


class Threads(Executor):
    """A pool that serves for as long as any thread of the program runs.

    Python's own refuses work once the main thread has ended, which would stop a job on another thread. With
    no threads, and in exit handlers, a task runs at once in the caller's thread.
    """

    def __init__(self, most: int, name: str = "unischema-io", begin: Callable[[], object] = object) -> None:
        self._most, self._name, self._begin = most, name, begin
        self._tasks: SimpleQueue[Task | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._idle = threading.Semaphore(0)
        self._lock = threading.RLock()  # The collector may shut a pool down in the middle of `submit`.
        self._is_shut = False
        weakref.finalize(self, self._tasks.put, None).atexit = False

    def submit(self, work: Callable[..., R], /, *args: Any, **kwargs: Any) -> Future[R]:
        task: Task = Future(), partial(work, *args, **kwargs)
        with self._lock:
            if self._is_shut:
                raise RuntimeError("These threads were shut down.")
            if self._has_thread():
                self._tasks.put(task)
                return task[0]
        run_task(*task, caught=Exception)  # An interrupt must reach the caller.
        return task[0]

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock, suppress(Empty):
            self._is_shut = True
            while cancel_futures:
                if task := self._tasks.get_nowait():
                    task[0].cancel()
        self._tasks.put(None)
        for thread in self._threads if wait else ():
            thread.join()

    def _has_thread(self) -> bool:
        if _is_exiting.is_set():
            return False
        if len(self._threads) < self._most and not self._idle.acquire(blocking=False):
            serve = partial(_serve, self._tasks, self._idle, self._begin)
            thread = threading.Thread(target=serve, name=f"{self._name}_{len(self._threads)}", daemon=True)
            with suppress(RuntimeError):  # From Python 3.12, no thread starts in an exit handler.
                thread.start()
                self._threads.append(thread)
                _serving[thread] = self._tasks
        return bool(self._threads)


def run_task(future: Future[R], work: Callable[[], R], caught: type[BaseException] = BaseException) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except caught as error:
            future.set_exception(error)


def _serve(tasks: SimpleQueue[Task | None], idle: threading.Semaphore, begin: Callable[[], object]) -> None:
    begin()
    while task := tasks.get():
        run_task(*task)
        del task  # Its rows are not kept while this thread waits.
        idle.release()
    tasks.put(None)  # For the next thread.


@atexit.register
def _end_threads() -> None:
    """A thread that is still in a library's native code when Python ends can abort the process."""
    _is_exiting.set()
    for thread, tasks in [*_serving.items()]:
        tasks.put(None)
        thread.join()


_is_exiting = threading.Event()
_serving: weakref.WeakKeyDictionary[threading.Thread, SimpleQueue[Task | None]] = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_serving.clear)


def map_ahead(work: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """As `map`, on threads, and only a few results ahead of the consumer."""
    pending: deque[Future[R]] = deque()
    pool = Threads(threads, "unischema-io-map")
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


# In CPython 3.11, two threads in `ast.parse` at once can raise SystemError.
parsing_python = threading.RLock()
os.register_at_fork(
    before=parsing_python.acquire,
    after_in_parent=parsing_python.release,
    after_in_child=parsing_python.release,
)
