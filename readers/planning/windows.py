"""Cuts a rank's tape into windows: the rows that are in memory, and mixed, together.

Neighbouring runs form a cohort. A cohort that is too large for one window is dealt over several, each with an
equal part of every run, so that large pieces stream side by side.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from unischema_io.readers.planning import order
from unischema_io.readers.planning.tape import Leftover, Run, Tape

_FEWEST_RUNS = 16
# A cohort grows to this many runs and this many rows while they fit one window, but stops at _MOST_RUNS so
# that the first batch of a dataset of tiny files comes soon.
_WANTED_RUNS, _WANTED_ROWS, _MOST_RUNS = 32, 8192, 256
_STREAMS_PER_WINDOW = 4  # Open streams may hold this many times a window's bytes.
_IN_ORDER_WINDOW_BYTES = 2**24
_INDEX_BYTES = 20  # A row's id, and where its wide cells are.
_SMALLEST_ROW_BYTES = 256  # Covers those, and keeps a default window to a million rows.


@dataclass(frozen=True)
class Window:
    """A part of each run of a cohort. Each part is permuted, and the parts are merged at random."""

    cohort: Tape
    number: int
    count: int  # Of windows in the cohort.
    key: int | None  # None keeps the stored order.
    bytes: int
    whole_bytes: int = 0  # Of the cohort's pieces, if they are too small to stream and all fit the budget.

    @property
    def parts(self) -> Tape:
        cohort = self.cohort
        return Tape(cohort.pieces, self._cut(self.number), self._cut(self.number + 1), cohort.leftovers)

    def unfinished_parts(self, consumed: int) -> Iterator[tuple[int, Run]]:
        """Each part, with its index, that has rows left once `consumed` rows of this window are gone."""
        parts = self.parts
        left = parts.sizes
        if self.key is not None and consumed:
            left = left - order.merge_counts(self.key, left, consumed)
        return compress(enumerate(parts.runs()), left.tolist())

    def part_key(self, index: int) -> int:
        return order.derive_key(self.key or 0, index)

    def places(self, index: int, size: int) -> np.ndarray:
        """For each row of a part, how many of the part's rows come before it."""
        return order.permutation(self.part_key(index), size)

    def between(self, start: int, stop: int) -> Tape:
        """The rows that this window gives from `start` to `stop`."""
        parts = self.parts
        if self.key is None:  # In stored order a cohort is one run.
            return replace(parts, starts=parts.starts + start, stops=parts.starts + stop)
        firsts, lasts = (order.merge_counts(self.key, parts.sizes, at).tolist() for at in (start, stop))
        return Tape.of_runs(
            [
                Run(run.piece, 0, last - first, Leftover(run, self.part_key(index), first, last))
                for index, (run, first, last) in enumerate(zip(parts.runs(), firsts, lasts, strict=True))
            ]
        )

    def remainder(self, consumed: int) -> Tape:
        """What is left of the whole cohort once `consumed` rows of this window are gone."""
        parts = self.parts
        if self.key is None or not consumed:
            return replace(self.cohort, starts=parts.starts + consumed).without_empty_runs()
        unread = self.between(consumed, int(parts.sizes.sum()))
        return Tape.join([unread, replace(self.cohort, starts=parts.stops)]).without_empty_runs()

    def _cut(self, number: int) -> np.ndarray:
        return self.cohort.starts + self.cohort.sizes * number // self.count


@dataclass(frozen=True)
class WindowCutter:
    piece_rows: np.ndarray
    piece_bytes: np.ndarray
    window_bytes: int
    stream_bytes: int  # What a piece holds while it streams; a smaller piece is held whole.

    def windows(self, tape: Tape, key: int | None, position: int) -> Iterator[tuple[Window, int, int]]:
        """From the window that holds `position` on: each window, and which of its rows are to come."""
        for _, window, start, stop in self._walk(tape, key, position):
            yield window, start, stop

    def remainder(self, tape: Tape, key: int | None, position: int) -> Tape:
        """The rows that come at `position` or later."""
        for after, window, start, _ in self._walk(tape, key, position):
            return Tape.join([window.remainder(start), tape[after:]])
        return tape[:0]

    def between(self, tape: Tape, key: int | None, start: int, stop: int) -> Tape:
        """The rows that come at these positions."""
        if start >= stop:
            return tape[:0]
        after_head, head, first, size = next(self._walk(tape, key, start))
        after_tail, tail, last, _ = next(self._walk(tape, key, stop - 1))
        if (after_head, head.number) == (after_tail, tail.number):
            return head.between(first, last + 1).without_empty_runs()
        middle = tape[np.arange(after_head - len(head.cohort), after_tail)]
        middle.starts[: len(head.cohort)] = head.parts.stops
        middle.stops[-len(tail.cohort) :] = tail.parts.starts
        return Tape.join([head.between(first, size), middle, tail.between(0, last + 1)]).without_empty_runs()

    def _walk(self, tape: Tape, key: int | None, position: int) -> Iterator[tuple[int, Window, int, int]]:
        sizes = tape.sizes
        rows = _running(sizes)
        # Whole numbers throughout, so that every machine cuts alike.
        row_bytes = -(-self.piece_bytes[tape.pieces] // self.piece_rows[tape.pieces])
        held = _running(sizes * np.maximum(row_bytes, _SMALLEST_ROW_BYTES))
        limit = self.window_bytes if key is not None else min(self.window_bytes, _IN_ORDER_WINDOW_BYTES)
        for first, after in self._cohorts(tape, held, rows, key, position):
            if rows[after] <= position:
                continue
            cohort, cohort_bytes = tape[first:after], int(held[after] - held[first])
            count = min(max(1, -(-cohort_bytes // limit)), int(cohort.sizes.max()))
            start, whole = int(rows[first]), self._whole_bytes(cohort) if key is not None and count > 1 else 0
            for number in range(count):
                stop = int(rows[first] + (sizes[first:after] * (number + 1) // count).sum())
                if stop > max(start, position):
                    window_key = None if key is None else order.derive_key(key, first, number)
                    window = Window(cohort, number, count, window_key, cohort_bytes // count, whole)
                    yield after, window, max(0, position - start), stop - start
                start = stop

    def _whole_bytes(self, cohort: Tape) -> int:
        sizes = self.piece_bytes[cohort.pieces]
        held = sizes.sum() + cohort.sizes.sum() * _INDEX_BYTES
        fits = sizes.max() <= self.stream_bytes and held <= _STREAMS_PER_WINDOW * self.window_bytes
        return int(held) if fits else 0

    def _cohorts(
        self, tape: Tape, held: np.ndarray, rows: np.ndarray, key: int | None, position: int
    ) -> Iterator[tuple[int, int]]:
        if key is None:
            yield from ((index, index + 1) for index in range(_last_within(rows, 0, position), len(tape)))
            return
        source_rows = _running(self.piece_rows[tape.pieces])
        streams = _running(np.minimum(self.piece_bytes[tape.pieces], self.stream_bytes))
        first = 0
        while first < len(tape):
            fitting = _last_within(held, first, self.window_bytes)
            wanted = max(first + _WANTED_RUNS, _last_within(source_rows, first, _WANTED_ROWS))
            possible = max(
                fitting, first + 1, _last_within(streams, first, _STREAMS_PER_WINDOW * self.window_bytes)
            )
            after = min(possible, max(first + _FEWEST_RUNS, min(wanted, fitting, first + _MOST_RUNS)))
            if len(tape) - after < _FEWEST_RUNS:  # Too few would be left to mix: take them, or share evenly.
                after = len(tape) if possible == len(tape) else min(after, (first + len(tape) + 1) // 2)
            yield first, after
            first = after


def _running(values: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(values)])


def _last_within(running: np.ndarray, first: int, amount: int) -> int:
    """The end of the longest stretch from `first` whose sum is at most `amount`."""
    return int(running.searchsorted(running[first] + amount, "right")) - 1
