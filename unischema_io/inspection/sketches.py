"""Summaries of any number of values, in bounded memory. They are exact while the values are few."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from unischema_io.readers.planning.order import hash_each

_KEPT_HASHES = 4096
_KEPT_NUMBERS = 20_000
_COUNTED_VALUES = 2000
_BINS = 24


class Distinct:
    """Keeps the smallest hashes. How close together they lie tells how many there are, to about 2%."""

    def __init__(self) -> None:
        self._smallest = np.empty(0, np.uint64)

    @property
    def is_exact(self) -> bool:
        return len(self._smallest) < _KEPT_HASHES

    def add(self, keys: np.ndarray) -> None:
        hashes = hash_each(0, keys)
        hashes = hashes if self.is_exact else hashes[hashes < self._smallest[-1]]
        if len(hashes):
            ordered = np.sort(np.concatenate([self._smallest, hashes]))  # Many times faster than np.union1d.
            self._smallest = ordered[np.append(True, ordered[1:] != ordered[:-1])][:_KEPT_HASHES].copy()

    def count(self) -> int:
        if self.is_exact:
            return len(self._smallest)
        return round((_KEPT_HASHES - 1) * 2**64 / int(self._smallest[-1]))


class Tally:
    """How often each value occurs, until there are too many of them."""

    def __init__(self) -> None:
        self.counts: Counter[Any] | None = Counter()

    def takes(self, distinct: int) -> bool:
        if distinct > _COUNTED_VALUES:
            self.counts = None
        return self.counts is not None

    def add(self, values: Iterable[Any], counts: np.ndarray) -> None:
        assert self.counts is not None
        self.counts.update(dict(zip(values, counts.tolist(), strict=True)))
        self.takes(len(self.counts))


class Spread:
    """The range and mean of finite numbers, and a uniform sample of them."""

    def __init__(self) -> None:
        self.count = 0
        self.low: Any = None
        self.high: Any = None
        self._mean, self._share, self._sample = 0.0, 1.0, np.empty(0)
        self._random = np.random.default_rng(0)
        self._is_whole = True

    @property
    def is_exact(self) -> bool:
        return self._share == 1

    def add(self, values: np.ndarray) -> None:
        if not len(values):
            return
        low, high = values.min(), values.max()
        self.low = min(low, self.low) if self.count else low
        self.high = max(high, self.high) if self.count else high
        self._is_whole &= values.dtype.kind in "biu"
        numbers = values.astype(np.float64)
        self.count += len(numbers)
        self._mean = self._mean * (1 - len(numbers) / self.count) + float((numbers / self.count).sum())
        while self.count * self._share > _KEPT_NUMBERS:
            self._share /= 2
            self._sample = self._sample[self._random.random(len(self._sample)) < 0.5]
        kept = self._random.choice(numbers, self._random.binomial(len(numbers), self._share), replace=False)
        self._sample = np.concatenate([self._sample, kept])

    def figures(self, prefix: str = "") -> dict[str, Any]:
        if not self.count:
            return {}
        median = np.median(self._sample / 2) * 2
        found = {"min": self.low, "max": self.high, "mean": self._mean, "median": median}
        return {prefix + name: value for name, value in found.items()}

    def histogram(self) -> list[int]:
        """Counts in bins of equal width, from the least value to the greatest."""
        low, high = np.array([self.low, self.high]).astype(np.float64).tolist()
        if low / 2 == high / 2:
            return [self.count]
        bins = _BINS
        if self._is_whole:  # Each bin takes as many whole numbers as the others.
            width = -((low - high - 1) // _BINS)
            bins = int(-((low - high - 1) // width))
            high = low + bins * width
            low, high = low - 0.5, high - 0.5
        places = (self._sample / 2 - low / 2) / (high / 2 - low / 2)  # Halved, so that nothing overflows.
        counts = np.bincount(np.minimum(places * bins, bins - 1).astype(np.int64), minlength=bins)
        return [round(count * self.count / len(places)) for count in counts.tolist()]
