"""Stages that change, drop or group examples.

Users' functions are called from generators: in `map` or `filter`, their `StopIteration` would end the pass.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from unischema_io.datasets.stages.base import Stage, Streaming

Function = Callable[[Any], Any]


@dataclass(eq=False, repr=False)
class Map(Stage):
    function: Function
    keeps_keys = True

    def settings(self) -> str:
        function = self.function
        is_builtin = isinstance(function, BuiltinFunctionType) and function.__module__
        return f"{function.__module__}.{function.__name__}" if is_builtin else repr(function)

    def __iter__(self) -> Iterator[Any]:
        return self._mapped(self.input)

    def at(self, position: int) -> Any:
        return self.function(self.inputs[0].at(position))

    def take(self, positions: np.ndarray, deferred: bool = False) -> Iterator[Any]:
        found = self.input.take(positions, deferred)
        return map(partial(partial, _after, self.function), found) if deferred else self._mapped(found)

    def pairs(self) -> Iterator[tuple[str, Any]]:
        return ((key, self.function(example)) for key, example in self.input.pairs())

    def by_key(self, key: str) -> Any:
        return self.function(self.inputs[0].by_key(key))

    def _mapped(self, examples: Iterable[Any]) -> Iterator[Any]:
        function = self.function
        return map(function, examples) if function is pickle.loads else (function(x) for x in examples)


@dataclass(eq=False, repr=False)
class Filter(Streaming):
    keeps: Function
    size = None

    def settings(self) -> str:
        return repr(self.keeps)

    def __iter__(self) -> Iterator[Any]:
        keeps = self.keeps
        return (example for example in self.input if keeps(example))

    def pairs(self) -> Iterator[tuple[str, Any]]:
        return (pair for pair in self.input.pairs() if self.keeps(pair[1]))

    def by_key(self, key: str) -> Any:
        if not self.keeps(example := self.input.by_key(key)):
            raise IndexError(f"{self} rejects the example {key!r}.")
        return example


class Items(Stage):
    keeps_keys = True

    def __iter__(self) -> Iterator[Any]:
        return self.input.pairs()

    def at(self, position: int) -> Any:
        return self._keys[position], self.input.at(position)

    def take(self, positions: np.ndarray, deferred: bool = False) -> Iterator[Any]:
        pairs = zip(
            map(self._keys.__getitem__, positions.data), self.input.take(positions, deferred), strict=True
        )
        return (partial(_with_key, *pair) for pair in pairs) if deferred else pairs

    def pairs(self) -> Iterator[tuple[str, Any]]:
        return ((pair[0], pair) for pair in self)

    def by_key(self, key: str) -> Any:
        return key, self.input.by_key(key)

    @cached_property
    def _keys(self) -> tuple[str, ...]:
        return self.input.keys(unique=False)


class Zip(Stage):
    def __iter__(self) -> Iterator[Any]:
        return zip(*self.inputs, strict=True)

    def at(self, position: int) -> Any:
        return tuple([each.at(position) for each in self.inputs])

    def take(self, positions: np.ndarray, deferred: bool = False) -> Iterator[Any]:
        found = zip(*(each.take(positions, deferred) for each in self.inputs), strict=True)
        return map(partial(partial, _call_all, tuple), found) if deferred else found


class KeyZip(Zip):
    """Its inputs are in one order."""

    keeps_keys = True


@dataclass(eq=False, repr=False)
class Batch(Stage):
    batch_size: int
    drop_last: bool

    @cached_property
    def size(self) -> int | None:
        size = self.input.size
        return size and (size // self.batch_size if self.drop_last else -(-size // self.batch_size))

    def settings(self) -> str:
        return f"batch_size={self.batch_size}"

    def __iter__(self) -> Iterator[Any]:
        examples, size = iter(self.input), self.batch_size
        while (batch := list(islice(examples, size))) and (len(batch) == size or not self.drop_last):
            yield batch

    def at(self, position: int) -> Any:
        start = position * self.batch_size
        stop = min(start + self.batch_size, self.input.size or start + self.batch_size)
        return list(self.input.take(np.arange(start, stop)))

    def take(self, positions: np.ndarray, deferred: bool = False) -> Iterator[Any]:
        members = positions[:, None] * self.batch_size + np.arange(self.batch_size)
        exists = members < (np.inf if self.input.size is None else self.input.size)
        found = self.input.take(members[exists], deferred)
        batches = (list(islice(found, count)) for count in exists.sum(1).data)
        return map(partial(partial, _call_all, list), batches) if deferred else batches


class Unbatch(Stage):
    indexable, size = False, None

    def __iter__(self) -> Iterator[Any]:
        for batch in self.input:
            if type(batch) is not list and not isinstance(batch, list | tuple | range | Iterator):
                raise TypeError(
                    f"unbatch takes lists, tuples, ranges and iterators, not a {type(batch).__name__}."
                )
            yield from batch


@dataclass(eq=False, repr=False)
class Apply(Stage):
    """Makes the rest of the pipeline anew for each pass."""

    function: Callable[[Stage], Stage]
    indexable, ordered, size = False, False, None

    def __iter__(self) -> Iterator[Any]:
        return iter(self.function(self.input))

    def pairs(self) -> Iterator[tuple[str, Any]]:
        return self.function(self.input).pairs()

    def frozen(self) -> Stage:
        return self.function(self.input).frozen()


def map_each(function: Function, batch: Iterable[Any]) -> list[Any]:
    return [function(example) for example in batch]


def pick(names: tuple[str, ...], example: Any) -> dict[str, Any]:
    return {name: example[name] for name in names}


def _after(function: Function, call: Callable[[], Any]) -> Any:
    return function(call())


def _with_key(key: str, call: Callable[[], Any]) -> tuple[str, Any]:
    return key, call()


def _call_all(kind: type, calls: Iterable[Callable[[], Any]]) -> Any:
    return kind([call() for call in calls])
