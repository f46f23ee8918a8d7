"""Examples that are held in memory."""

import copy
import hashlib
import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from unischema_io.arguments import check_choice
from unischema_io.datasets.stages.base import Stage, as_calls, unknown_key
from unischema_io.datasets.stages.mapping import Map


@dataclass(eq=False, repr=False)
class Held(Stage):
    examples: Any
    names: tuple[str, ...] | None
    name: str | None

    @cached_property
    def size(self) -> int:
        return len(self.examples)

    def __str__(self) -> str:
        name = "" if self.name is None else f"name={self.name!r}, "
        return f"{'List' if self.names is None else 'Dict'}Dataset({name}len={self.size})"

    def __iter__(self) -> Iterator[Any]:
        return iter(self.examples)

    def at(self, position: int) -> Any:
        return self.examples[position]

    def take(self, positions: np.ndarray, deferred: bool = False) -> Iterator[Any]:
        examples = map(self.examples.__getitem__, positions.data)
        return as_calls(examples) if deferred else examples

    def keys(self, unique: bool = True) -> tuple[str, ...]:
        return super().keys() if self.names is None else self.names

    def by_key(self, key: str) -> Any:
        if type(self.examples) is _Packed:  # A dict would copy what is meant to be shared.
            return super().by_key(key)
        try:
            return self._by_key[key]
        except KeyError:
            raise unknown_key(key, self.keys()) from None

    @cached_property
    def _by_key(self) -> dict[str, Any]:
        return dict(zip(self.keys(), self.examples, strict=True))

    def identity(self) -> Any:
        return hashlib.sha256(pickle.dumps([self.names, self.examples])).hexdigest()


class _Packed:
    """Pickles in one array. Reading them counts no references, so forked workers share the pages."""

    def __init__(self, pickles: Sequence[bytes]) -> None:
        self._data, self._bounds = b"".join(pickles), np.cumsum([0, *map(len, pickles)])

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, position: int) -> bytes:
        return self._data[self._bounds.item(position) : self._bounds.item(position + 1)]

    def __iter__(self) -> Iterator[bytes]:
        return map(self._data.__getitem__, map(slice, self._bounds[:-1].data, self._bounds[1:].data))


def hold(examples: Iterable[Any], keys: tuple[str, ...] | None, warranty: str, name: str | None) -> Stage:
    """A source that hands out copies."""
    check_choice("immutable_warranty", warranty, ("pickle", "copy", "wu"))
    if warranty == "copy":
        return Map((Held((), list(examples), keys, name),), copy.deepcopy)
    pickles = list(map(pickle.dumps, examples))
    return Map((Held((), _Packed(pickles) if warranty == "wu" else pickles, keys, name),), pickle.loads)
