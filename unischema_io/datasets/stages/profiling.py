"""Measures each stage of a pipeline."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from unischema_io.datasets.stages.base import Stage


@dataclass
class Tally:
    seconds: float = 0
    hits: int = 0

    def call(self, function: Callable[..., Any], *arguments: Any, hits: int = 1) -> Any:
        started = perf_counter()
        try:
            result = function(*arguments)
        finally:
            self.seconds += perf_counter() - started
        self.hits += hits
        return result

    def each(self, begin: Callable[[], Iterator[Any]], hits: int = 1) -> Iterator[Any]:
        examples = self.call(begin, hits=0)
        while True:
            try:
                example = self.call(next, examples, hits=hits)
            except StopIteration:
                return
            yield example


@dataclass(eq=False, repr=False)
class Timed(Stage):
    """Stands in for its input. The time includes that of the stages before it."""

    tally: Tally = field(default_factory=Tally, compare=False)
    keeps_keys = True

    def __str__(self) -> str:
        return f"{self.input} (time={self.tally.seconds:.6f} s, hits={self.tally.hits})"

    def lines(self) -> list[str]:
        return [*self.input.lines()[:-1], str(self)]

    def __iter__(self) -> Iterator[Any]:
        return self.tally.each(self.input.__iter__)

    def at(self, position: int) -> Any:
        return self.tally.call(self.input.at, position)

    def take(self, positions: np.ndarray, deferred: bool = False) -> Iterator[Any]:
        found = self.tally.each(partial(self.input.take, positions, deferred), hits=not deferred)
        return map(partial(partial, self.tally.call), found) if deferred else found

    def pairs(self) -> Iterator[tuple[str, Any]]:
        return self.tally.each(self.input.pairs)

    def by_key(self, key: str) -> Any:
        return self.tally.call(self.input.by_key, key)


def timed(stage: Stage) -> Stage:
    return Timed((stage.over(map(timed, stage.inputs)),))
