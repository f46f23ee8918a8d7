"""A data file, as a manifest or a listing gives it."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field


@dataclass(frozen=True)
class DataFile:
    """A file as a listing or a manifest describes it. `path` is the store's own, and `size` is in bytes."""

    path: str  # In full, as the store takes it.
    size: int
    version: str = ""  # Changes when the file is rewritten. Our own files never are.
    partition: Mapping[str, str | None] = field(default_factory=dict, compare=False)  # Unescaped folder text.
    columns: tuple[str, ...] = field(default=(), compare=False)  # Stored in the file, in order, once known.


def last_change(path: str) -> int | None:
    """When a local file was last touched. Copying tools restore its modification time, but not this."""
    with suppress(OSError):
        return os.stat(path).st_ctime_ns
    return None
