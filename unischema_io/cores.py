"""How much may run at once, and running that much."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def usable_cores() -> int:
    """The cores that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError), open("/sys/fs/cgroup/cpu.max") as limits:
        quota, period = map(int, limits.read().split())
        cores = min(cores, -(-quota // period))
    return cores


class Threads(ThreadPoolExecutor):
    """Python's pool refuses work once the main thread has ended. Here the caller then does it, so that a
    write on another thread, or in an exit handler, still finishes.
    """

    def submit(self, work: Callable[..., R], /, *args: Any, **kwargs: Any) -> Future[R]:
        try:
            return super().submit(work, *args, **kwargs)
        except RuntimeError as error:
            if "after interpreter shutdown" not in str(error):
                raise
        done: Future[R] = Future()
        try:
            done.set_result(work(*args, **kwargs))
        except Exception as error:
            done.set_exception(error)
        return done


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
