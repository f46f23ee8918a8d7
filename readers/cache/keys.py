"""Names for what is cached. Equal names mean equal content, and no secret goes into one."""

import hashlib
import os
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow.fs

from unischema_io.storage.files import DataFile, last_change
from unischema_io.storage.listing import Listing
from unischema_io.storage.paths import without_secrets
from unischema_io.storage.requests import SECRET_OPTION
from unischema_io.storage.store import Store

_LAYOUT = 1  # Raise this when entries change their form or meaning.


def digest(*parts: object) -> str:
    return hashlib.blake2b(ascii((_LAYOUT, parts)).encode(), digest_size=12).hexdigest()


def file_keys(
    store: Store, listings: Sequence[Listing], format: str, format_options: Mapping[str, Any]
) -> list[str]:
    """For each file, a name for this version of it, read in this way."""
    reading = digest(_place(store), format, sorted(format_options.items()))
    return [
        digest(reading, file.path, file.size, _version(store, file, listing), sorted(file.partition.items()))
        for listing in listings
        for file in listing.files
    ]


def _version(store: Store, file: DataFile, listing: Listing) -> object:
    if not file.version:
        # Our own files are never rewritten. Of any other nothing is known, so its entries serve one reader.
        return "" if listing.manifest else secrets.token_hex()
    return (file.version, last_change(file.path)) if store.is_local else file.version


def _place(store: Store) -> object:
    """What tells two servers with the same paths apart."""
    return None if store.is_local else [store.url(""), _public(getattr(store, "fs", None))]


def _public(value: Any) -> object:
    """The plain settings within a file system or its options, without the secret ones."""
    if isinstance(value, str | os.PathLike):
        return without_secrets(os.fspath(value))
    if isinstance(value, Mapping):
        return sorted((str(k), _public(v)) for k, v in value.items() if not SECRET_OPTION.search(str(k)))
    if isinstance(value, list | tuple):
        return list(map(_public, value))
    if isinstance(value, pyarrow.fs.FileSystem):
        return [value.type_name, _public(value.__reduce__()[1])]
    if hasattr(value, "call_s3"):  # The client knows of an endpoint that the environment gave, too.
        return _public(value.s3.meta.endpoint_url)
    if hasattr(value, "storage_options"):
        inner = [getattr(value, name, None) for name in ("fs", "host", "account_name", "endpoint_url")]
        return [type(value).__name__, _public([value.storage_args, value.storage_options, inner])]
    return value if isinstance(value, int) else None
