"""Stages that decide where examples are worked out, and what becomes of those that fail."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count, islice
from queue import SimpleQueue
from typing import Any

import numpy as np

from unischema_io.arguments import check_choice, whole_number
from unischema_io.datasets.stages.base import Stage, Streaming
from unischema_io.datasets.stages.mapping import Items, Map
from unischema_io.readers.pool import Pool
from unischema_io.readers.processes import Processes

Exceptions = tuple[type[BaseException], ...]

_LOG = logging.getLogger("unischema_io")
_THREADS, _PROCESSES = ("t", "thread"), ("process", "mp", "dill_mp", "multiprocessing", "concurrent_mp")
_END = object()


@dataclass
class Workers:
    count: int
    buffer_size: int
    backend: str | bool

    def __post_init__(self) -> None:
        check_choice("backend", self.backend, (*_THREADS, *_PROCESSES, False))
        self.count = whole_number("num_workers", self.count, 1)
        self.buffer_size = whole_number("buffer_size", self.buffer_size, self.count)

    def __str__(self) -> str:
        return f"{self.count}, {self.buffer_size}, {self.backend!r}"

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """In order, with at most `buffer_size` results waiting."""
        pool = Pool(self.count if self.backend else 0, is_remote=False)
        with closing(Processes(self.backend in _PROCESSES)) as processes, pool:
            function = processes.offload(function)
            processes.start(self.count)

            def work(item: Any) -> Any:
                processes.attend(pool)
                return function(item)

            running = _submitted(partial(pool.compute, work), items)
            waiting = deque(islice(running, self.buffer_size))
            while waiting:
                yield waiting.popleft().result()
                waiting.extend(islice(running, 1))


@dataclass(eq=False, repr=False)
class ParMap(Map):
    workers: Workers

    def settings(self) -> str:
        return f"{super().settings()}, {self.workers}"

    def _mapped(self, examples: Iterable[Any]) -> Iterator[Any]:
        return self.workers.map(self.function, examples)


@dataclass(eq=False, repr=False)
class CatchException(Streaming):
    exceptions: Exceptions
    warn: bool
    size = None

    def __iter__(self) -> Iterator[Any]:
        return self._caught(self.input)

    def pairs(self) -> Iterator[tuple[str, Any]]:
        return self._caught(Items(self.inputs))

    def _caught(self, stage: Stage) -> Iterator[Any]:
        for position, call in enumerate(_calls(_by_position(stage.frozen(), "catch"))):
            try:
                example = call()
            except self.exceptions as error:
                if self.warn:
                    _LOG.warning("Dropping example %d: %r", position, error)
            else:
                yield example


@dataclass(eq=False, repr=False)
class Prefetch(Streaming):
    workers: Workers
    exceptions: Exceptions

    @cached_property
    def size(self) -> int | None:
        return None if self.exceptions else self.input.size

    def settings(self) -> str:
        return str(self.workers)

    def __iter__(self) -> Iterator[Any]:
        return self._fetched(self.input)

    def pairs(self) -> Iterator[tuple[str, Any]]:
        return self._fetched(Items(self.inputs))

    def _fetched(self, stage: Stage) -> Iterator[Any]:
        workers = self.workers
        if workers.count == 1 and workers.backend not in _PROCESSES and not self.exceptions:
            return _ahead(iter(stage), workers.buffer_size) if workers.backend else iter(stage)
        stage = _by_position(stage.frozen(), "prefetch with several workers, processes or exceptions")
        if workers.backend in _PROCESSES:
            positions = count() if stage.size is None else range(stage.size)
            found = workers.map(partial(_attempt, self.exceptions, stage.at), positions)
        else:
            found = workers.map(partial(_attempt, self.exceptions, lambda call: call()), _calls(stage))
        return (example for examples in found for example in examples)


def _ahead(examples: Iterator[Any], buffer_size: int) -> Iterator[Any]:
    """Iterates on one thread. A pool would need a task for each example, which costs several times more."""
    permits: SimpleQueue[bool] = SimpleQueue()
    ready: SimpleQueue[Any] = SimpleQueue()
    failures: list[BaseException] = []
    stopping = threading.Event()

    def work() -> None:
        try:
            for made, example in enumerate(examples, 1):
                ready.put(example)
                if stopping.is_set() or (made >= buffer_size and not permits.get()):
                    break
        except BaseException as error:
            failures.append(error)
        ready.put(_END)

    threading.Thread(target=work, name="unischema-io-prefetch", daemon=True).start()
    try:
        while (example := ready.get()) is not _END:
            permits.put(True)
            yield example
    finally:
        stopping.set()
        permits.put(False)
    if failures:
        raise failures.pop()


def _submitted(submit: Callable[[Any], Future[Any]], items: Iterable[Any]) -> Iterator[Future[Any]]:
    """A failure to get an item waits for its turn, behind the items before it."""
    try:
        yield from map(submit, items)
    except Exception as error:
        failed: Future[Any] = Future()
        failed.set_exception(error)
        yield failed


def _by_position(stage: Stage, purpose: str) -> Stage:
    if not stage.indexable:
        raise TypeError(
            f"{purpose} needs examples by position, and {stage} has none. Put it before any lazy filter, "
            "unbatch, bucket or buffered shuffle, or use map(function, num_workers=n)."
        )
    return stage


def _calls(stage: Stage) -> Iterator[Callable[[], Any]]:
    if stage.size is None:
        return (partial(stage.at, position) for position in count())
    return stage.take(np.arange(stage.size), deferred=True)


def _attempt(exceptions: Exceptions, function: Callable[[Any], Any], item: Any) -> list[Any]:
    try:
        return [function(item)]
    except exceptions:
        return []
