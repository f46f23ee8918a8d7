"""The folder of one version.

Each attempt writes `data-<id>/<split>/`. It counts once it has created the next `build-<number>.json`, which
only one attempt can, on any store. The highest number is the build.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from unischema_io.errors import DatasetError, DecodeError
from unischema_io.storage.local import LocalStore
from unischema_io.storage.locks import locked_folder
from unischema_io.storage.paths import join, name_of, stays_inside
from unischema_io.storage.store import WritableStore
from unischema_io.writing.removing import remove_dataset

SOURCES = "sources.json"
_RECORD, _ATTEMPT = re.compile(r"build-([0-9]+)\.json"), re.compile(r"data-[0-9a-f]{16}")


@dataclass(frozen=True, repr=False)  # No repr, since storage_options may hold secrets.
class VersionFolder:
    store: WritableStore
    root: str  # Of all builds.
    path: str
    storage_options: Mapping[str, Any] | None

    def record(self) -> dict[str, Any] | None:
        """What the build says of itself, if there is one."""
        while number := max(self._numbers(), default=0):
            with suppress(FileNotFoundError):  # A rebuild has just replaced it.
                record = self.read(f"build-{number}.json")
                if not _is_record(record):
                    raise DecodeError(
                        f"{self.store.url(self.path)}/build-{number}.json is not a build's record."
                    )
                return record
        return None

    def read(self, *names: str) -> Any:
        path = join(self.path, *names)
        try:
            return json.loads(self.store.read_bytes(path))
        except (ValueError, RecursionError) as error:
            raise DecodeError(f"{self.store.url(path)} is damaged: {error}. Build it again.") from None

    def create(self, content: Mapping[str, Any], *names: str) -> bool:
        return self.store.create(join(self.path, *names), json.dumps(content, indent=1).encode())

    def next_number(self) -> int:
        return max(self._numbers(), default=0) + 1

    def attempts(self) -> list[str]:
        return [name for name in self.store.names(self.path) if _ATTEMPT.fullmatch(name)]

    def forget(self, below: int) -> None:
        self.store.delete([join(self.path, f"build-{n}.json") for n in sorted(self._numbers()) if n < below])

    def discard(self, attempt: str) -> None:
        """Delete what an attempt wrote, and nothing else."""
        store, folder = self.store, join(self.path, attempt)
        for split in store.children(folder)[1]:
            with suppress(DatasetError):  # It is somebody else's folder.
                remove_dataset(store.url(split), self.storage_options)
        store.delete([join(folder, SOURCES)])
        if isinstance(store, LocalStore):
            store.remove_empty_folders([folder], self.path)

    def prune(self) -> None:
        if isinstance(self.store, LocalStore):
            self.store.remove_empty_folders([self.path], self.root)

    @contextmanager
    def turn(self) -> Iterator[bool]:
        """Wait for other builders, where the store has locks. Yields whether it has."""
        with ExitStack() as held:
            is_locked = False
            with suppress(OSError):
                while self.store.is_local and not is_locked:
                    os.makedirs(self.path, exist_ok=True)
                    descriptor = held.enter_context(locked_folder(self.path))
                    is_locked = os.fstat(descriptor).st_nlink > 0  # A builder that failed removes the folder.
            yield is_locked

    def _numbers(self) -> list[int]:
        files = self.store.children(self.path)[0]
        return [int(found[1]) for file in files if (found := _RECORD.fullmatch(name_of(file.path)))]


def _is_record(record: Any) -> bool:
    """Its attempt and its splits name folders."""
    return (
        isinstance(record, dict)
        and bool(_ATTEMPT.fullmatch(str(record.get("data"))))
        and isinstance(record.get("num_rows"), dict)
        and all(map(stays_inside, record["num_rows"]))
    )
