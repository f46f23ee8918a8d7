"""The tape: rows in reading order, held as runs within pieces and never row by row.

A row is named by its piece and its ordinal among that piece's selected rows.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unischema_io.readers.planning import order


class Run(NamedTuple):
    """Rows `start` to `stop` of a piece or, after an elastic resume, of what was left of an earlier run."""

    piece: int
    start: int
    stop: int
    leftover: "Leftover | None" = None

    def ordinals(self) -> np.ndarray:
        if self.leftover is None:
            return np.arange(self.start, self.stop)
        return self.leftover.ordinals()[self.start : self.stop]


class Leftover(NamedTuple):
    """The rows of a shuffled run that had not been consumed: those whose turns were `first` to `last`."""

    run: Run
    key: int
    first: int
    last: int

    def ordinals(self) -> np.ndarray:
        ordinals = self.run.ordinals()
        turns = order.permutation(self.key, len(ordinals))
        return ordinals[(self.first <= turns) & (turns < self.last)]


@dataclass(frozen=True)
class Tape:
    """Runs as parallel arrays, so that a million of them are cut and permuted at NumPy's speed."""

    pieces: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    leftovers: np.ndarray

    @classmethod
    def of_pieces(cls, counts: np.ndarray) -> "Tape":
        pieces = np.flatnonzero(counts)
        return cls(pieces, np.zeros_like(pieces), counts[pieces], np.empty(len(pieces), object))

    @classmethod
    def of_runs(cls, runs: Sequence[Run]) -> "Tape":
        numbers = np.array([run[:3] for run in runs], np.int64).reshape(-1, 3)
        leftovers = np.fromiter((run.leftover for run in runs), object, len(runs))
        return cls(numbers[:, 0], numbers[:, 1], numbers[:, 2], leftovers)

    @classmethod
    def join(cls, tapes: Iterable["Tape"]) -> "Tape":
        return cls(*map(np.concatenate, zip(*(tape._arrays() for tape in tapes), strict=True)))

    @property
    def sizes(self) -> np.ndarray:
        return self.stops - self.starts

    def __len__(self) -> int:
        return len(self.pieces)

    def __getitem__(self, index: slice | np.ndarray) -> "Tape":
        return Tape(*(array[index] for array in self._arrays()))

    def runs(self) -> list[Run]:
        return list(map(Run, *(array.tolist() for array in self._arrays())))

    def permuted(self, key: int) -> "Tape":
        """In a random order that takes from all parts of the dataset in turn."""
        return self[np.argsort(self.pieces, kind="stable")[order.spread_permutation(key, len(self))]]

    def without_empty_runs(self) -> "Tape":
        return self[np.flatnonzero(self.sizes)]

    def cut(self, ranges: Iterable[tuple[int, int]]) -> list["Tape"]:
        """The rows at each range of positions."""
        ends = np.cumsum(self.sizes)
        return [self._between(ends, start, stop) if start < stop else self[:0] for start, stop in ranges]

    def _between(self, ends: np.ndarray, start: int, stop: int) -> "Tape":
        first, last = np.searchsorted(ends, [start, stop - 1], "right")
        part = self[np.arange(first, last + 1)]
        part.starts[0] = self.stops[first] - (ends[first] - start)
        part.stops[-1] -= ends[last] - stop
        return part

    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.pieces, self.starts, self.stops, self.leftovers
