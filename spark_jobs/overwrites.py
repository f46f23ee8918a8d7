"""Spark's overwrite deletes before it writes. Here it appends, and the deleting waits for our commit.

No setting of Spark's does this, so while a block is open, `DataFrame.write` gives a writer that does.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from pyspark.sql import SparkSession

from unischema_io.errors import DatasetError
from unischema_io.storage.files import DataFile
from unischema_io.storage.folder import DatasetFolder, job_of
from unischema_io.storage.manifest import Manifest
from unischema_io.storage.paths import METADATA, Selection, is_hidden, name_of, parent_of
from unischema_io.storage.store import scheme_of


@dataclass(eq=False)
class Overwrites:
    """`replaced` are the files of a folder that Spark would have deleted."""

    folder: DatasetFolder
    replaced: set[DataFile] = field(default_factory=set)

    def path_of(self, url: str) -> str | None:
        """None unless the URL names the folder, or one within it."""
        if self.folder.store.is_local == bool(scheme_of(url)):
            return None
        try:
            path = self.folder.store.resolve(url)
        except (ImportError, ValueError):  # It is in another store.
            return None
        return path if Selection(self.folder.root).holds(f"{path}/") else None

    def note(self, path: str, is_dynamic: bool, append: Callable[[], None]) -> None:
        """A dynamic overwrite replaces only the partitions that get new rows."""
        manifest = Manifest.load(self.folder)
        before = self._files(path)
        append()
        after = self._files(path)
        if before and after == before:
            raise nothing_written(self.folder)
        # Another job may yet commit its files. Spark's new marker has the same version as the old one on S3.
        jobs, committed = self.folder.names("jobs"), manifest.position if manifest else {}
        old = {
            file
            for file in before & after
            if name_of(file.path) != "_SUCCESS" and (file.path in committed or job_of(file.path) not in jobs)
        }
        filled = {parent_of(file.path) for file in after - before if not is_hidden(name_of(file.path))}
        if is_dynamic and path not in filled:
            old = {file for file in old if parent_of(file.path) in filled}
        self.replaced |= old

    def _files(self, path: str) -> set[DataFile]:
        return set(self.folder.store.walk(path, hides=lambda name: name == METADATA).files)


def nothing_written(folder: DatasetFolder) -> DatasetError:
    return DatasetError(f"Nothing was written to {folder.url}. Give df.write.parquet the same URL.")


_TELLING_OPTIONS = ("path", "partitionoverwritemode")
_lock = threading.Lock()
_open_blocks: list[Overwrites] = []
_own_properties: dict[Any, property] = {}  # Spark's, by class of DataFrame.


@contextmanager
def deferred_overwrites(spark: SparkSession, folder: DatasetFolder) -> Iterator[Overwrites]:
    block, frame_type = Overwrites(folder), type(spark.range(0))
    with _lock:
        _open_blocks.append(block)
        own = _own_properties.setdefault(frame_type, vars(frame_type)["write"])
        frame_type.write = property(partial(_writer_of, own))  # type: ignore[assignment, method-assign]
    try:
        yield block
    finally:
        with _lock:
            _open_blocks.remove(block)
            while _own_properties and not _open_blocks:
                patched, own = _own_properties.popitem()
                patched.write = own


def _writer_of(own: property, frame: Any) -> Any:
    writer = own.__get__(frame)
    writer.__class__ = _deferring(writer.__class__)
    writer.chosen = {
        "format": frame.sparkSession.conf.get("spark.sql.sources.default"),
        "partitionoverwritemode": frame.sparkSession.conf.get("spark.sql.sources.partitionOverwriteMode"),
    }
    return writer


@cache
def _deferring(base: Any) -> type:
    class DeferringWriter(base):
        chosen: dict[str, Any]  # Spark's writer cannot be asked what it was told.

        def mode(self, saveMode: str | None) -> Any:
            super().mode(saveMode)
            return self._choose(mode=saveMode)

        def format(self, source: str) -> Any:
            super().format(source)
            return self._choose(format=source)

        def option(self, key: str, value: Any) -> Any:
            if value is not None:
                super().option(key, value)
            return self._choose(**{key.lower(): value} if key.lower() in _TELLING_OPTIONS else {})

        def options(self, **options: Any) -> Any:
            for key, value in options.items():
                self.option(key, value)
            return self

        def parquet(
            self, path: str, mode: str | None = None, partitionBy: Any = None, compression: Any = None
        ) -> None:
            self.save(path, "parquet", mode, partitionBy, compression=compression)

        def save(
            self,
            path: str | None = None,
            format: str | None = None,
            mode: str | None = None,
            partitionBy: Any = None,
            **options: Any,
        ) -> None:
            self.mode(mode).options(**options)._choose(format=format)
            write = partial(super().save, path, format, None, partitionBy)
            url = path or self.chosen.get("path", "")
            said = {name: str(value).lower() for name, value in self.chosen.items()}
            if url and said.get("mode") == "overwrite" and said["format"] == "parquet":
                for block in list(_open_blocks):
                    if target := block.path_of(url):
                        super().mode("append")
                        try:
                            block.note(target, said["partitionoverwritemode"] == "dynamic", write)
                        finally:
                            super().mode("overwrite")
                        return
            write()

        def _choose(self, **choices: Any) -> Any:
            self.chosen |= {name: value for name, value in choices.items() if value is not None}
            return self

    return DeferringWriter
