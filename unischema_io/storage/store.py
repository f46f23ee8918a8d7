"""Chooses the store for a URL."""

import os
import re
from collections.abc import Mapping
from typing import Any

from unischema_io.storage.base import Store, WritableStore
from unischema_io.storage.local import FILE_SCHEME, LocalStore

__all__ = ["Location", "Store", "WritableStore", "open_store", "scheme_of"]

Location = str | os.PathLike[str]

_SCHEME = re.compile(r"((?:[a-zA-Z][\w+.-]*::)*[a-zA-Z][\w+.-]*)://")


def scheme_of(url: str) -> str:
    """The URL's protocol, with Hadoop's names for S3 read as "s3". It is empty for the local disk."""
    scheme = _SCHEME.match(url)
    if not scheme or (FILE_SCHEME.match(url) and "::" not in url):
        return ""
    return "s3" if scheme[1] in ("s3a", "s3n") else scheme[1]


def open_store(
    url: Location, storage_options: Mapping[str, Any] | None = None, filesystem: Any = None
) -> tuple[WritableStore, str]:
    """The store that holds `url`, and the path within it. `filesystem` is an fsspec or a pyarrow one."""
    url = os.fspath(url)
    if filesystem is not None and storage_options:
        raise ValueError("Give storage_options or filesystem, not both: a filesystem has its options already")
    store: WritableStore
    if type(filesystem).__name__ == "LocalFileSystem" or (filesystem is None and not scheme_of(url)):
        store = LocalStore()
    elif scheme_of(url) == "s3" if filesystem is None else hasattr(filesystem, "call_s3"):
        from unischema_io.storage.s3 import S3Store

        store = S3Store(url, storage_options or {}, filesystem)
    else:
        from unischema_io.storage.remote import RemoteStore

        store = RemoteStore(url, storage_options or {}, filesystem)
    return store, store.resolve(url)
