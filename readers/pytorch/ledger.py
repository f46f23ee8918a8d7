"""What the workers of torch's DataLoader agree on: where each pass begins.

torch gives each worker a copy of the dataset, and tells the original of no pass. So this is shared memory.
"""

import json
import multiprocessing
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

State = Mapping[str, Any]

_BYTES = 2**18
_PASSES_KEPT = 4  # A slow worker of an abandoned pass may turn up after the next one has begun.


class Ledger:
    def __init__(self, upcoming: State) -> None:
        # A lock of the fork context could not be sent to a spawned worker.
        context: Any = multiprocessing.get_context("spawn")
        self._memory = context.Array("c", _BYTES)
        self._memory.value = json.dumps({"upcoming": upcoming, "passes": [], "current": None}).encode()

    def restart(self, upcoming: State) -> None:
        """Have the next pass begin here."""
        with self._opened() as book:
            book.update(upcoming=upcoming, current=None)

    def advance(self, upcoming: State) -> None:
        """The same, while the current pass goes on."""
        with self._opened() as book:
            book.update(upcoming=upcoming)

    def upcoming(self) -> State:
        with self._opened() as book:
            return book["upcoming"]

    def current(self) -> tuple[State, int] | None:
        """The start of the last pass that was begun, and its workers: none if it runs in this process."""
        with self._opened() as book:
            return book["current"]

    def begin_alone(self) -> State:
        with self._opened() as book:
            book["current"] = book["upcoming"], 0
            return book["upcoming"]

    def join(self, crew: int, worker: int, workers: int, following: Callable[[State], State]) -> State:
        """The start of this crew's first pass that the worker has not joined, or else of a new one."""
        with self._opened() as book:
            for entry in book["passes"]:
                if entry["crew"] == [crew, workers] and worker not in entry["joined"]:
                    entry["joined"].append(worker)
                    return entry["start"]
            start = book["upcoming"]
            entry = {"crew": [crew, workers], "joined": [worker], "start": start}
            passes = [*book["passes"], entry][-_PASSES_KEPT:]
            book.update(upcoming=following(start), current=(start, workers), passes=passes)
            return start

    @contextmanager
    def _opened(self) -> Iterator[dict[str, Any]]:
        with self._memory.get_lock():
            book = json.loads(self._memory.value)
            yield book
            self._memory.value = json.dumps(book).encode()
