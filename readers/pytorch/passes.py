"""Passes that begin at a saved state, of which each of torch's workers reads a share."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from unischema_io.readers.blocks import SKIPPED
from unischema_io.readers.planning.checkpoint import Checkpoint
from unischema_io.readers.planning.plan import Ranges
from unischema_io.readers.planning.turns import Turns
from unischema_io.readers.pytorch.ledger import State
from unischema_io.readers.reader import Reader


@dataclass
class Pass:
    start: State
    workers: int  # None of torch's, if it runs in this process.
    steps: int | None = 0  # Those taken, with those of skipped rows, if they can be known.
    is_in_order: bool = True
    read: int = 0  # By this process. torch may have lost some of them in a batch that failed.
    has_ended: bool = False
    following: State | None = None  # The start of the next, once this was more than a peek.
    crew: int = field(default_factory=partial(secrets.randbits, 53))  # Names the workers that it starts.


class Share(Iterator[Any]):
    """A worker's items. It tries a step that failed again, where a generator would seem to have ended."""

    def __init__(self, reader: Reader, current: Pass, worker: int) -> None:
        self._read, self._pass = partial(_read, reader, current, worker), current
        self._items = self._read()

    def __next__(self) -> Any:
        while True:
            try:
                item = next(self._items)
            except BaseException:
                self._items = self._read()
                raise
            self._pass.read += 1
            if item is not SKIPPED:
                return item


def _read(reader: Reader, current: Pass, worker: int) -> Iterator[Any]:
    done = current.read
    for first, last in _turns(reader, current.start, current.workers).share(worker):
        if first + done < last:
            with held_at(reader, current.start):
                items = reader.read_steps(first + done, last, with_skipped=True)
            yield from items
        done = max(0, first + done - last)


def state_at(reader: Reader, first: int, left: Ranges | None) -> dict[str, Any]:
    state = reader.state_dict(first)
    return state if left is None else Checkpoint.from_dict(state).with_gaps(left).to_dict()


@contextmanager
def held_at(reader: Reader, state: State) -> Iterator[Ranges | None]:
    """Hold the reader at the state. Gives the steps that workers left, if those are still the same."""
    saved, left = Checkpoint.from_dict(state).without_gaps()
    with reader.lock:  # A prefetch may be reading on another thread.
        reader.load_state_dict(saved.to_dict())
        if left is not None and Checkpoint.from_dict(reader.state_dict()).layout != saved.layout:
            reader.load_state_dict(state)
            left = None
        yield left


def reloaded(reader: Reader, state: State) -> State:
    with held_at(reader, state) as left:
        return state_at(reader, 0, left)


def state_after(reader: Reader, start: State, steps: int, workers: int) -> dict[str, Any]:
    with reader.lock:
        return state_at(reader, *_turns(reader, start, workers).after(steps))


def _turns(reader: Reader, start: State, workers: int) -> Turns:
    with held_at(reader, start) as left:
        return Turns(reader.epoch_lengths(), left, max(1, workers))


def start_of_next(reader: Reader, start: State, steps: int = 1) -> State:
    """The start of the pass after this one. After an endless one, that depends on the steps taken."""
    with held_at(reader, start):
        if (epochs := reader.options.num_epochs) is None:
            reader.set_epoch(state_after(reader, start, steps - 1, 1)["epoch"] + 1)
        else:
            reader.set_epoch(reader.first_epoch + epochs)
        return reader.state_dict()
