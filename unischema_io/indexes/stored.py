"""Indexes as a dataset holds them: our JSON, or else Petastorm's pickle.

Either numbers the row groups of the files that it lists, so it stays true of those whatever is added.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from unischema_io.errors import DecodeError
from unischema_io.formats.petastorm.metadata import INDEXES_KEY, PetastormMetadata
from unischema_io.formats.petastorm.pickles import StandIn, interpret
from unischema_io.formats.petastorm.schemas import numpy_dtype
from unischema_io.indexes.indexers import FieldNotNullIndexer, SingleFieldIndexer, ValueIndex
from unischema_io.indexes.keys import key_from_json, key_of, key_to_json
from unischema_io.storage.commits import check_seal, sealed
from unischema_io.storage.folder import DatasetFolder

KINDS = {kind.__name__: kind for kind in (SingleFieldIndexer, FieldNotNullIndexer, ValueIndex)}
REBUILD = "Build the indexes again with unischema_io.build_rowgroup_index."

_FORMAT = 1
_FOLDER = "indexes"
_NAME = re.compile(r"[0-9]{10}\.json")


class IndexedFile(NamedTuple):
    path: str  # Below the dataset's folder.
    row_groups: int
    size: int | None = None
    checksums: list[int] | None = None  # One of them tells it from another file of that name and size.


@dataclass(frozen=True)
class StoredIndexes:
    files: list[IndexedFile]
    indexes: dict[str, ValueIndex]

    @classmethod
    def load(cls, folder: DatasetFolder) -> "StoredIndexes":
        while names := _versions(folder):
            path = folder.metadata(_FOLDER, names[-1])
            try:
                check_seal(content := folder.store.read_bytes(path))
                return cls._from_json(json.loads(content))
            except FileNotFoundError:
                if _versions(folder) == names:  # Otherwise it was replaced just now.
                    raise
            except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
                raise DecodeError(f"{folder.store.url(path)} is damaged: {error!r}. {REBUILD}") from error
        metadata = PetastormMetadata.load(folder.store, folder.root)
        if metadata is None or INDEXES_KEY not in metadata.footer.metadata:
            return cls([], {})
        pickled = metadata.footer.metadata[INDEXES_KEY]
        indexes = interpret(pickled, _from_pickle, f"The row-group index in {metadata.url}", REBUILD)
        files = [IndexedFile(*entry) for entry in metadata.row_group_counts().items()]
        # Petastorm keeps its index through its own append, which renumbers the row groups. Such an index
        # ends before the last of them.
        last = max(
            (max(groups) for index in indexes.values() for groups in index.groups.values()), default=-1
        )
        return cls(files if last + 1 == sum(file.row_groups for file in files) else [], indexes)

    def save(self, folder: DatasetFolder) -> None:
        """Replace the folder's indexes at one stroke."""
        content = sealed(json.dumps(self._to_json(), separators=(",", ":")).encode())
        while True:
            older = _versions(folder)
            number = int(older[-1].removesuffix(".json")) + 1 if older else 1
            if folder.store.create(folder.metadata(_FOLDER, f"{number:010}.json"), content):
                return folder.store.delete([folder.metadata(_FOLDER, name) for name in older])

    def _to_json(self) -> dict[str, Any]:
        indexes = [
            {
                "name": name,
                "kind": type(index).__name__,
                "field": index.column_names[0],
                "values": [[key_to_json(key), sorted(groups)] for key, groups in index.groups.items()],
            }
            for name, index in self.indexes.items()
        ]
        return {"format": _FORMAT, "files": [file._asdict() for file in self.files], "indexes": indexes}

    @classmethod
    def _from_json(cls, stored: dict[str, Any]) -> "StoredIndexes":
        if stored["format"] != _FORMAT:
            raise ValueError(f"format {stored['format']}")
        indexes = {
            each["name"]: _filled(
                KINDS[each["kind"]](each["name"], str(each["field"])),
                ((key_from_json(key), groups) for key, groups in each["values"]),
            )
            for each in stored["indexes"]
        }
        return cls([_file(**file) for file in stored["files"]], indexes)


def _versions(folder: DatasetFolder) -> list[str]:
    return sorted(filter(_NAME.fullmatch, folder.names(_FOLDER)))


def _file(path: str, row_groups: int, size: int | None, checksums: list[int] | None) -> IndexedFile:
    return IndexedFile(
        str(path), int(row_groups), size, None if checksums is None else [*map(int, checksums)]
    )


def _filled(index: ValueIndex, entries: Iterable[tuple[Any, Iterable[int]]]) -> ValueIndex:
    for key, groups in entries:
        index.add([key], list(map(int, groups)))
    return index


def _from_pickle(pickled: dict[str, StandIn], _unknown: list[str]) -> dict[str, ValueIndex]:
    indexes = {}
    for name, each in pickled.items():
        index = KINDS[each.name.rpartition(".")[2]](name, str(each.state["_column_name"]))
        data = each.state["_index_data"]
        pairs = [(index.KEY, data)] if isinstance(index, FieldNotNullIndexer) else data.items()
        # Before protocol 4, a set is a call.
        entries = (
            (_key(key), found.args[0] if isinstance(found, StandIn) else found) for key, found in pairs
        )
        indexes[name] = _filled(index, entries)
    return indexes


def _key(pickled: Any) -> Any:
    if not isinstance(pickled, StandIn):
        return pickled
    if pickled.name == "decimal.Decimal":
        return Decimal(str(pickled.args[0]))
    if pickled.name != "numpy.core.multiarray.scalar":
        raise ValueError(f"a key made by {pickled.name}")
    dtype, raw = numpy_dtype(pickled.args[0]), pickled.args[1]
    raw = raw.encode("latin1") if isinstance(raw, str) else raw  # From Python 2.
    return key_of(np.frombuffer(raw, dtype)[0] if dtype.itemsize else dtype.type())
