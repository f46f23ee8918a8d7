"""Caches on the local disk or in shared memory, which all readers of a node use together."""

from unischema_io.readers.cache.cache import Cache

__all__ = ["Cache"]
