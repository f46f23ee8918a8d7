"""One version of a dataset: its schema, its files and their pieces."""

import zlib
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from unischema_io.arrays import wrap
from unischema_io.errors import DatasetError, DecodeError
from unischema_io.schema import Unischema
from unischema_io.storage.commits import Commit, Description, Entry
from unischema_io.storage.files import DataFile
from unischema_io.storage.folder import DatasetFolder
from unischema_io.storage.paths import join
from unischema_io.storage.pieces import concat_pieces
from unischema_io.storage.store import Store

_TAIL_BYTES = 64 << 10
_ALWAYS_THERE = {"rows": pa.int64(), "bytes": pa.int64(), "locator": pa.binary()}


class Manifest:
    def __init__(self, folder: DatasetFolder, head: Commit, description: Description) -> None:
        self.folder = folder
        self.head = head
        self.version = head.version
        self.description = description
        self.format = description.format
        self.partition_by = description.partition_by
        self.commits = [*folder.store.map(folder.read_commit, head.extends), head]
        self.entries = [entry for commit in self.commits for entry in commit.entries]
        prefix = join(folder.root, "")
        self.files = [
            DataFile(prefix + e.path, e.size, e.adopted[0] if e.adopted else "", e.partition, e.columns)
            for e in self.entries
        ]
        self.position = {file.path: index for index, file in enumerate(self.files)}
        if len(self.position) != len(self.files):
            raise DecodeError(f"Version {self.version} of {folder.url} is damaged: it lists a file twice")

    @classmethod
    def load(
        cls, folder: DatasetFolder, version: int | None = None, listed: Sequence[str] | None = None
    ) -> "Manifest | None":
        """The latest version, or the one asked for. None if the folder has no dataset."""
        latest = folder.latest_version(listed)
        if latest and version is not None and not 1 <= version <= latest:
            raise DatasetError(f"{folder.url} has no version {version}: its versions are 1 to {latest}")
        head = folder.read_commit(version or latest) if latest else None
        return cls(folder, head, head.description) if head and head.description else None

    @cached_property
    def schema(self) -> Unischema:
        return Unischema.from_json(self.description.schema)

    def continues(self, before: DataFile, file: DataFile) -> bool:
        """Whether the writer cut one run of rows between these files."""
        place = self.position.get(file.path, 0)
        return bool(place and self.entries[place].continues and self.files[place - 1].path == before.path)

    def read_pieces(self, store: Store, files: Sequence[DataFile], columns: Sequence[str] | None) -> pa.Table:
        """The pieces of these files, in their order, with a column `file` that indexes `files`.

        A column of statistics that no file has is left out. None asks for all columns.
        """
        counts = np.array([entry.pieces for entry in self.entries], np.int64)
        chosen = np.array([self.position[file.path] for file in files], np.int64)
        # With `rows`, a commit that lacks the other columns still has its length.
        wanted = None if columns is None else list(dict.fromkeys(["rows", *columns]))
        table = concat_pieces(
            store.map(lambda commit: self.folder.read_pieces(commit, wanted, store), self.commits)
        )
        owner = np.repeat(np.arange(len(files), dtype=np.int32), counts[chosen])
        if table.num_rows and not np.array_equal(chosen, np.arange(len(counts))):
            shift = np.cumsum(counts)[chosen] - np.cumsum(counts[chosen])
            table = table.take(wrap(np.arange(len(owner)) + shift[owner]))
        found = dict(zip(table.column_names, table.columns, strict=True))
        found = {name: pa.nulls(len(owner), kind) for name, kind in _ALWAYS_THERE.items()} | found
        kept = {name: column for name, column in found.items() if columns is None or name in columns}
        return pa.table({"file": wrap(owner), **kept})


def tail_checksum(store: Store, file: DataFile) -> int:
    """Tells a copy of an adopted file from a rewritten one: its end holds the footer."""
    return zlib.crc32(store.read_tail(file, _TAIL_BYTES))


def is_unchanged(store: Store, entry: Entry, found: DataFile) -> bool:
    """Whether the file in the folder is the one that the entry describes."""
    if found.size != entry.size:
        return False
    return (
        not entry.adopted
        or found.version == entry.adopted[0]
        or tail_checksum(store, found) == entry.adopted[1]
    )
