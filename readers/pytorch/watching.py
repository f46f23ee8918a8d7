"""Lets a dataset see what a loop takes from torch's DataLoader.

torch's workers run ahead, and nothing tells a dataset how far its consumer got. Only here can a peek be told
from a pass, so `DataLoader.__iter__` is wrapped. Loaders of other datasets pass straight through.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial, wraps
from typing import Any

from torch.utils.data import DataLoader

Report = Callable[[int, bool, bool], None]


@cache
def watch_loaders(kind: Any, watch: Callable[..., Iterator[Any]]) -> None:
    """Have `watch(dataset, loader, start)` begin each pass of a loader over a dataset of this kind."""
    start = DataLoader.__iter__

    @wraps(start)
    def begin(loader: DataLoader) -> Iterator[Any]:
        # A subclass with a loop of its own may take any number of passes for one of the loader's.
        if getattr(type(loader.dataset), "__iter__", None) is kind.__iter__:
            return watch(loader.dataset, loader, partial(start, loader))
        return start(loader)

    DataLoader.__iter__ = begin  # type: ignore[method-assign, assignment]


class Watched:
    """An iterator that reports how many items it has given, whether that was all, and whether any failed.

    `begin` gives the items, where to report, and a test of whether to begin again before the first is taken.
    """

    def __init__(self, begin: Callable[[], tuple[Any, Report, Callable[[], bool]]]) -> None:
        self._begin, self._given, self._has_failed = begin, 0, False
        self._items, self._report, self._is_outdated = begin()

    def __iter__(self) -> "Watched":
        return self

    def __next__(self) -> Any:
        if not self._given and self._is_outdated():
            self._items, self._report, self._is_outdated = self._begin()
        try:
            item = next(self._items)
        except StopIteration:
            self._report(self._given, True, self._has_failed)
            raise
        except Exception:
            self._has_failed = True
            raise
        self._given += 1
        self._report(self._given, False, self._has_failed)
        return item

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_items"), name)
