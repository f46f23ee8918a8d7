"""Keeps examples, pickled, once they have been worked out."""

import os
import pickle
import re
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from unischema_io.datasets.stages.base import Stage
from unischema_io.predicates.fingerprints import fingerprint
from unischema_io.readers.cache import entries
from unischema_io.readers.cache.keys import digest
from unischema_io.readers.cache.space import Space

_AMOUNT = re.compile(r"\s*([0-9]*\.?[0-9]+)\s*(?:(%)|([kmgt]?)i?b?)\s*", re.IGNORECASE)
_BYTES_BETWEEN_CHECKS = 2**20


class MemoryShelf:
    """It stops growing when the machine has no more than `keep_free` bytes available."""

    def __init__(self, keep_free: int | str | None) -> None:
        import psutil

        total = psutil.virtual_memory().total
        self._keep_free = min(8 * 2**30, total // 4) if keep_free is None else _bytes_of(keep_free, total)
        self._pickles: dict[int, bytes] = {}
        self._allowance, self._is_full = 0, False

    def get(self, position: int) -> Any:
        return self._pickles.get(position)

    def positions(self) -> np.ndarray:
        return np.array(list(self._pickles), np.int64)

    def put(self, position: int, pickled: bytes) -> None:
        if self._allowance < len(pickled) and not self._is_full:
            import psutil

            self._allowance = _BYTES_BETWEEN_CHECKS
            self._is_full = psutil.virtual_memory().available <= self._keep_free
            if self._is_full:
                message = f"Memory is short, so the cache stays at {len(self._pickles)} examples."
                warnings.warn(message, ResourceWarning, stacklevel=1)
        if not self._is_full:
            self._allowance -= len(pickled) + 100  # With about what an entry costs.
            self._pickles[position] = pickled


class DiskShelf:
    """Entries of the readers' cache, named after the pipeline so that a changed one finds none."""

    def __init__(self, stage: Stage, folder: Any, reuse: bool, clear: bool) -> None:
        parent = tempfile.mkdtemp(prefix="unischema-io-") if folder is None else os.path.expanduser(folder)
        self._path = os.path.abspath(f"{parent}/unischema-io-examples-{os.getuid()}")
        self._names = [digest(folder and fingerprint(stage.identity())), digest("examples")]
        self._prefix = "-".join([*self._names, ""])
        if not reuse and len(self.positions()):
            raise RuntimeError(
                f"{parent} holds examples of this pipeline. Pass reuse=True, or another folder."
            )
        if clear:
            weakref.finalize(self, _clear, self._path, self._prefix, folder is None, os.getpid())

    def get(self, position: int) -> Any:
        return entries.load(self._space, f"{self._prefix}{position}")

    def positions(self) -> np.ndarray:
        names = _entries(self._path, self._prefix)
        return np.array([int(name[len(self._prefix) :].partition(".")[0]) for name in names], np.int64)

    def put(self, position: int, pickled: bytes) -> None:
        entries.save(self._space, f"{self._prefix}{position}", pickled)

    @cached_property
    def _space(self) -> Space:
        return Space(
            self._path, lambda used: (shutil.disk_usage(self._path).free + used) // 2, False, self._names
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_space"}


@dataclass(eq=False, repr=False)
class Cache(Stage):
    shelf: MemoryShelf | DiskShelf = field(compare=False)
    keeps_keys = True

    def __str__(self) -> str:
        return "DiskCacheDataset()" if isinstance(self.shelf, DiskShelf) else "CacheDataset()"

    def __iter__(self) -> Iterator[Any]:
        return self.take(np.arange(self.size or 0))

    def at(self, position: int) -> Any:
        pickled = self.shelf.get(position)
        return self._keep(position, self.input.at(position)) if pickled is None else pickle.loads(pickled)

    def take(self, positions: np.ndarray, deferred: bool = False) -> Iterator[Any]:
        is_new = np.zeros(len(positions), bool)
        is_new[np.unique(positions, return_index=True)[1]] = True
        if len(positions) * 64 > (self.size or 0):  # For a few, asking about each is quicker than listing.
            is_new &= ~np.isin(positions, self.shelf.positions())
        else:
            is_new &= np.array([self.shelf.get(position) is None for position in positions.data], bool)
        found = self.input.take(positions[is_new], deferred)
        for position, new in zip(positions.data, is_new.data, strict=True):
            if deferred:
                yield partial(self._finish, position, next(found)) if new else partial(self.at, position)
            else:
                yield self._keep(position, next(found)) if new else self.at(position)

    def _keep(self, position: int, example: Any) -> Any:
        self.shelf.put(position, pickle.dumps(example))
        return example

    def _finish(self, position: int, call: Callable[[], Any]) -> Any:
        return self._keep(position, call())


def _bytes_of(amount: int | str, total: int) -> int:
    if not isinstance(amount, str):
        return int(amount)
    if not (found := _AMOUNT.fullmatch(amount)):
        raise ValueError(f"keep_mem_free must be bytes, or text such as '8 GB' or '50%', but is {amount!r}.")
    return int(float(found[1]) * (total / 100 if found[2] else 1024 ** " kmgt".index(found[3].lower())))


def _entries(path: str, prefix: str) -> list[str]:
    names = os.listdir(path) if os.path.isdir(path) else []
    return [name for name in names if name.startswith(prefix) and name.endswith(".entry")]


def _clear(path: str, prefix: str, is_temporary: bool, owner: int) -> None:
    if os.getpid() != owner:  # A forked worker has only borrowed the entries.
        return
    if is_temporary:
        shutil.rmtree(os.path.dirname(path), ignore_errors=True)
    for name in _entries(path, prefix):
        os.unlink(f"{path}/{name}")
