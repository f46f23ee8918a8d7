"""What the workers of torch's DataLoader agree on: where each pass begins.

torch gives each worker a copy of the dataset, which a persistent one keeps. So this is shared memory.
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
        self._memory.value = json.dumps({"upcoming": upcoming, "passes": [], "unwatched": None}).encode()

    def restart(self, upcoming: State) -> None:
        """Have the next pass begin here."""
        with self._opened() as book:
            book.update(upcoming=upcoming, unwatched=None)

    def advance(self, start: State, following: State) -> None:
        """The pass from `start` was more than a peek. A choice of the next that was made since stands."""
        with self._opened() as book:
            if book["upcoming"] == start:
                book["upcoming"] = following

    def upcoming(self) -> State:
        with self._opened() as book:
            return book["upcoming"]

    def unwatched(self) -> tuple[State, int] | None:
        """The start of the last pass and its workers, if they began it by themselves."""
        with self._opened() as book:
            return book["unwatched"]

    def announce(self) -> State:
        """The start of a pass whose consumer is watched. Whoever watches it will `advance`."""
        with self._opened() as book:
            book.update(announced=book["upcoming"], unwatched=None)
            return book["announced"]

    def join(
        self,
        crew: int,
        worker: int,
        workers: int,
        following: Callable[[State], State] | None,
        start: State | None,
    ) -> State:
        """The start of this crew's first pass that the worker has not joined, or else of a new one.

        That is the one announced, unless `following` is given, which tells where the next begins. A worker
        may know its `start` already.
        """
        with self._opened() as book:
            for entry in book["passes"]:
                if entry["crew"] == [crew, workers] and worker not in entry["joined"]:
                    entry["joined"].append(worker)
                    return start or entry["start"]
            start = start or book["upcoming" if following else "announced"]
            if following:
                book.update(upcoming=following(start), unwatched=(start, workers))
            entry = {"crew": [crew, workers], "joined": [worker], "start": start}
            book["passes"] = [*book["passes"], entry][-_PASSES_KEPT:]
            return start

    @contextmanager
    def _opened(self) -> Iterator[dict[str, Any]]:
        with self._memory.get_lock():
            book = json.loads(self._memory.value)
            yield book
            self._memory.value = json.dumps(book).encode()
