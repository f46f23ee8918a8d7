"""Petastorm's cache interface. A reader has its own cache, chosen by `cache_type`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any


class CacheBase(ABC):
    """Remembers values by key."""

    @abstractmethod
    def get(self, key: str, fill_cache_func: Callable[[], Any]) -> Any:
        """The value for `key`, from `fill_cache_func` if there is none yet."""


class NullCache(CacheBase):
    """Remembers nothing."""

    def get(self, key: str, fill_cache_func: Callable[[], Any]) -> Any:
        return fill_cache_func()
