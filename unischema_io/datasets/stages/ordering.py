"""Stages that choose, join and reorder examples without looking at them."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, islice
from numbers import Integral
from typing import Any

import numpy as np

from unischema_io.arguments import first_repeat
from unischema_io.datasets.stages.base import Stage, Streaming
from unischema_io.readers.planning import order

_DRAWS_AT_ONCE = 1024


class Shuffler:
    """Draws from a seed, a NumPy generator or, given None, NumPy's global state."""

    def __init__(self, rng: Any) -> None:
        self._rng, self._draws = None if rng is np.random else rng, 0

    def permutation(self, count: int) -> np.ndarray:
        if isinstance(self._rng, Integral):
            self._draws += 1
            return order.permutation(order.derive_key("dataset", int(self._rng), self._draws), count)
        return (self._rng or np.random).permutation(count)


class View(Stage):
    """Some positions of its input."""

    positions: np.ndarray
    keeps_rows = True

    @cached_property
    def size(self) -> int:
        return len(self.positions)

    def __iter__(self) -> Iterator[Any]:
        return self.input.take(self.positions)

    def at(self, position: int) -> Any:
        return self.inputs[0].at(self.positions.item(position))

    def take(self, positions: np.ndarray, deferred: bool = False) -> Iterator[Any]:
        return self.input.take(self.positions[positions], deferred)

    def keys(self, unique: bool = True) -> tuple[str, ...]:
        return tuple(map(self.input.keys(unique).__getitem__, self.positions.data))

    def for_each_row(self, values_of: Callable[[Any], np.ndarray]) -> np.ndarray:
        return self.input.for_each_row(values_of)[self.positions]


@dataclass(eq=False, repr=False)
class Slice(View):
    positions: np.ndarray

    def settings(self) -> str:
        return f"[{', '.join(map(str, self.positions[:6]))}{', ...' * (self.size > 6)}]"


class Concatenate(Stage):
    keeps_rows = True

    @cached_property
    def indexable(self) -> bool:
        return all(each.indexable and each.size is not None for each in self.inputs)

    @cached_property
    def size(self) -> int | None:
        return None if any(each.size is None for each in self.inputs) else self._starts[-1]

    @cached_property
    def _starts(self) -> list[int]:
        return list(accumulate((each.size or 0 for each in self.inputs), initial=0))

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self.inputs)

    def at(self, position: int) -> Any:
        number = bisect_right(self._starts, position) - 1
        return self.inputs[number].at(position - self._starts[number])

    def take(self, positions: np.ndarray, deferred: bool = False) -> Iterator[Any]:
        numbers = np.searchsorted(self._starts, positions, "right") - 1
        by_input = np.split(positions[np.argsort(numbers, kind="stable")], np.cumsum(np.bincount(numbers)))
        parts = zip(self.inputs, by_input, self._starts, strict=False)
        found = [each.take(own - start, deferred) for each, own, start in parts]
        return map(next, map(found.__getitem__, numbers.data))

    def keys(self, unique: bool = True) -> tuple[str, ...]:
        keys = tuple(chain.from_iterable(each.keys(unique) for each in self.inputs))
        if unique and (repeat := first_repeat(keys)) is not None:
            raise ValueError(f"The key {repeat!r} comes twice in {self}. Use positions, or iterate items().")
        return keys

    def pairs(self) -> Iterator[tuple[str, Any]]:
        return chain.from_iterable(each.pairs() for each in self.inputs)

    def by_key(self, key: str) -> Any:
        if self.indexable:
            return super().by_key(key)
        found, missing = [], KeyError(key)
        for each in self.inputs:
            try:
                found.append(each.by_key(key))
            except KeyError as error:
                missing = error
        if len(found) != 1:
            raise ValueError(f"The key {key!r} comes twice in {self}.") if found else missing
        return found[0]

    def for_each_row(self, values_of: Callable[[Any], np.ndarray]) -> np.ndarray:
        return np.concatenate([each.for_each_row(values_of) for each in self.inputs])


class Intersperse(Concatenate):
    """Spreads each input evenly over the whole."""

    @cached_property
    def _order(self) -> np.ndarray:
        """Positions in the concatenation."""
        shares = [np.arange(1, size + 1) / max(size, 1) for size in np.diff(self._starts).tolist()]
        return np.argsort(np.concatenate(shares), kind="stable")

    def __iter__(self) -> Iterator[Any]:
        return self._merged(self.inputs)

    def at(self, position: int) -> Any:
        return super().at(self._order.item(position))

    def take(self, positions: np.ndarray, deferred: bool = False) -> Iterator[Any]:
        return super().take(self._order[positions], deferred)

    def keys(self, unique: bool = True) -> tuple[str, ...]:
        return tuple(map(super().keys(unique).__getitem__, self._order.data))

    def pairs(self) -> Iterator[tuple[str, Any]]:
        return self._merged([each.pairs() for each in self.inputs])

    def for_each_row(self, values_of: Callable[[Any], np.ndarray]) -> np.ndarray:
        return super().for_each_row(values_of)[self._order]

    def _merged(self, inputs: Iterable[Iterable[Any]]) -> Iterator[Any]:
        numbers = np.searchsorted(self._starts, self._order, "right") - 1
        return map(next, map(list(map(iter, inputs)).__getitem__, numbers.data))


class Cycle(Stage):
    keeps_keys = True
    size = None

    def __iter__(self) -> Iterator[Any]:
        return _again(self.input.__iter__)

    def at(self, position: int) -> Any:
        return self.input.at(self._wrapped(position))

    def take(self, positions: np.ndarray, deferred: bool = False) -> Iterator[Any]:
        return self.input.take(self._wrapped(positions), deferred)

    def pairs(self) -> Iterator[tuple[str, Any]]:
        return _again(self.input.pairs)

    def by_key(self, key: str) -> Any:
        return self.input.by_key(key)

    def _wrapped(self, positions: Any) -> Any:
        if self.input.size == 0:
            raise IndexError("The dataset is empty.")
        return positions if self.input.size is None else positions % self.input.size


@dataclass(eq=False, repr=False)
class ReShuffle(Streaming):
    shuffler: Shuffler
    ordered = False

    def __iter__(self) -> Iterator[Any]:
        return iter(self.frozen())

    def pairs(self) -> Iterator[tuple[str, Any]]:
        return self.frozen().pairs()

    def frozen(self) -> Stage:
        return Slice((self.input,), self.shuffler.permutation(self.size or 0))


@dataclass(eq=False, repr=False)
class LocalShuffle(Streaming):
    shuffler: Shuffler
    buffer_size: int
    ordered = False

    def settings(self) -> str:
        return f"buffer_size={self.buffer_size}"

    def __iter__(self) -> Iterator[Any]:
        return self._shuffled(iter(self.input))

    def pairs(self) -> Iterator[tuple[str, Any]]:
        return self._shuffled(self.input.pairs())

    def _shuffled(self, examples: Iterator[Any]) -> Iterator[Any]:
        buffer = list(islice(examples, self.buffer_size - 1))
        buffer.append(None)  # The place of the newest example.
        key = order.derive_key(*self.shuffler.permutation(32).tolist())
        for place, buffer[-1] in zip(_places(key, self.buffer_size), examples, strict=False):
            yield buffer[place]
            buffer[place] = buffer[-1]
        yield from map(buffer.__getitem__, order.permutation(key, len(buffer) - 1).data)


def _places(key: int, count: int) -> Iterator[int]:
    draws = np.arange(_DRAWS_AT_ONCE)
    while True:
        yield from (order.hash_each(key, draws) % np.uint64(count)).data
        draws = draws + _DRAWS_AT_ONCE


def _again(begin: Callable[[], Iterator[Any]]) -> Iterator[Any]:
    """Pass after pass, until one is empty."""
    while first := list(islice(examples := begin(), 1)):
        yield first.pop()
        yield from examples
