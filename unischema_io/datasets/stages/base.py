"""What every step of a pipeline can be asked."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from itertools import count, islice
from typing import Any, ClassVar

import numpy as np

_SHOWN_INPUTS, _COMPARED_KEYS = 11, 50_000


class ItemsNotDefined(NotImplementedError):
    """The examples have no keys."""


class FilterException(Exception):
    """Raise this in a mapped function to have `catch` drop the example."""


@dataclass(eq=False, repr=False)
class Stage:
    """It does not change, apart from fields with `compare=False`. Positions are checked before they come."""

    inputs: tuple[Stage, ...]
    keeps_rows: ClassVar[bool] = False  # Its examples are its inputs', untouched.
    keeps_keys: ClassVar[bool] = False  # Its keys are its first input's, in the same order.

    @property
    def input(self) -> Stage:
        return self.inputs[0]

    @cached_property
    def indexable(self) -> bool:
        return all(each.indexable for each in self.inputs)

    @cached_property
    def ordered(self) -> bool:
        return all(each.ordered for each in self.inputs)

    @cached_property
    def size(self) -> int | None:
        """None if it is unknown or, for an indexable stage, endless."""
        return self.input.size

    def __str__(self) -> str:
        return f"{type(self).__name__}Dataset({self.settings()})"

    def settings(self) -> str:
        return ""

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError

    def at(self, position: int) -> Any:
        return next(self.take(np.array([position])))

    def take(self, positions: np.ndarray, deferred: bool = False) -> Iterator[Any]:
        """Many examples, so that stored ones are read together.

        If `deferred`, each comes as a call that finishes it, and that may fail alone or run on any thread.
        """
        raise NotImplementedError

    def keys(self, unique: bool = True) -> tuple[str, ...]:
        """`unique` refuses inputs whose keys clash."""
        if self.keeps_keys:
            return self.input.keys(unique)
        raise ItemsNotDefined(
            f"{self} has no keys. They come from new(a dict) or open_dataset(url, key=...)."
        )

    def pairs(self) -> Iterator[tuple[str, Any]]:
        return zip(self.keys(unique=False), self, strict=True)

    def by_key(self, key: str) -> Any:
        position = self._positions.get(key)
        return self.at(self.position_of(key) if position is None else position)

    def position_of(self, key: str) -> int:
        if key not in self._positions:
            raise unknown_key(key, self._positions)
        return self._positions[key]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return dict(zip(self.keys(), count()))

    def for_each_row(self, values_of: Callable[[Any], np.ndarray]) -> np.ndarray:
        """Given an array over the rows of each source, the same over this stage's. It must keep rows."""
        raise NotImplementedError

    def sources(self) -> list[Stage]:
        """The nearest stages that make or change examples."""
        return [found for each in self.inputs for found in each.sources()] if self.keeps_rows else [self]

    def over(self, inputs: Iterable[Stage]) -> Stage:
        inputs = tuple(inputs)
        return self if inputs == self.inputs else replace(self, inputs=inputs)

    def frozen(self) -> Stage:
        """The pipeline with the order of one pass."""
        return self.over(each.frozen() for each in self.inputs)

    def identity(self) -> Any:
        """Whatever decides the examples."""
        own = [getattr(self, field.name) for field in fields(self)[1:] if field.compare]
        return type(self).__name__, own, [each.identity() for each in self.inputs]

    def lines(self) -> list[str]:
        above = [line for each in self.inputs[:_SHOWN_INPUTS] for line in each.lines()]
        above += ["..."] * (len(self.inputs) > _SHOWN_INPUTS)
        return [*(f"  {line}" for line in above), str(self)]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


class Streaming(Stage):
    """A stage that can only be iterated."""

    indexable = False

    def by_key(self, key: str) -> Any:
        return self.input.by_key(key)


def unknown_key(key: Any, known: Iterable[Any], kind: str = "key") -> KeyError:
    names = list(map(str, islice(known, _COMPARED_KEYS)))
    return KeyError(
        f"There is no {kind} {key!r}. The nearest: {difflib.get_close_matches(str(key), names, 5, 0)}"
    )


def as_calls(examples: Iterable[Any]) -> Iterator[Callable[[], Any]]:
    """Finished examples in the deferred form."""
    return map(partial(partial, _same), examples)


def _same(example: Any) -> Any:
    return example
