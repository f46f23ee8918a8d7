"""Which reader each item of a mix comes from, as a pure function of the seed and the item's number."""

from collections.abc import Sequence
from itertools import count

import numpy as np

from unischema_io.readers.planning import order

_AT_ONCE = 2**14


class Draws:
    def __init__(self, weights: Sequence[float], seed: int) -> None:
        ends = np.cumsum(weights)
        self._ends = (ends / ends[-1] * 2**53).astype(np.uint64)
        self._key = order.derive_key("mix", seed)
        self._first, self._ready = -_AT_ONCE, [0]

    def __getitem__(self, number: int) -> int:
        if not 0 <= number - self._first < _AT_ONCE:
            self._first, self._ready = number, self._between(number, number + _AT_ONCE).tolist()
        return self._ready[number - self._first]

    def tally(self, start: int, stop: int) -> list[int]:
        """How often each reader is drawn."""
        counts = np.zeros(len(self._ends), np.int64)
        for first in range(start, stop, _AT_ONCE):
            counts += np.bincount(self._between(first, min(stop, first + _AT_ONCE)), minlength=len(counts))
        return counts.tolist()

    def length(self, start: int, limits: Sequence[float]) -> int | None:
        """The draws from `start` until one falls on a reader that has given its limit. None if none will."""
        left = np.array(limits, float)
        if np.isinf(left[np.diff(self._ends.astype(np.int64), prepend=0) > 0]).all():
            return None
        for first in count(start, _AT_ONCE):
            drawn = self._between(first, first + _AT_ONCE)
            counts = np.bincount(drawn, minlength=len(left))
            if ended := np.flatnonzero(counts > left).tolist():
                return first - start + int(min(np.flatnonzero(drawn == at)[int(left[at])] for at in ended))
            left -= counts
        return None

    def _between(self, start: int, stop: int) -> np.ndarray:
        points = order.hash_each(self._key, np.arange(start, stop)) >> np.uint64(11)
        return np.searchsorted(self._ends, points, "right")
