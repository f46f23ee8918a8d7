"""Petastorm's disk cache, for programs that use it by itself."""

import pickle
from collections.abc import Callable
from typing import Any

from unischema_io.petastorm.cache import CacheBase
from unischema_io.readers.cache import entries
from unischema_io.readers.cache.keys import digest
from unischema_io.readers.cache.settings import open_space
from unischema_io.readers.cache.space import Space
from unischema_io.readers.options import ReaderOptions

_KIND = digest("pickled value")


class LocalDiskCache(CacheBase):
    """Pickles values into a subfolder of `path` for this user alone. When full, it keeps what it has."""

    def __init__(
        self,
        path: str,
        size_limit_bytes: int,
        expected_row_size_bytes: int,
        shards: int = 6,
        cleanup: bool = True,
        **settings: Any,
    ) -> None:
        self._options = ReaderOptions(cache_location=path, cache_size_limit=size_limit_bytes)
        self._space, self._cleans_up = open_space(self._options, [_KIND]), cleanup

    def get(self, key: str, fill_cache_func: Callable[[], Any]) -> Any:
        name = f"{_KIND}-{_KIND}-{int(digest(str(key)), 16)}"
        content = entries.load(self._space, name)
        if content is not None:
            return pickle.loads(content)
        value = fill_cache_func()
        entries.save(self._space, name, pickle.dumps(value))
        return value

    def cleanup(self) -> None:
        """Let go of the entries, and delete them unless `cleanup=False` was given."""
        self._space.close()
        if self._cleans_up:
            delete_unused(self._options)


def delete_unused(options: ReaderOptions) -> None:
    """Delete those entries of a disk cache that nobody has a lease on."""
    space = open_space(options, [])
    space.close()
    Space(space.path, lambda used: 0, transient=True, names=[]).close()
