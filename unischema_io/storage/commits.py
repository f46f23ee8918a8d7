"""One version's JSON file, as docs/storage-format.md specifies it."""

import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os.path import splitext
from typing import Any, TypeVar

from unischema_io.errors import DatasetError, DecodeError
from unischema_io.storage.paths import stays_inside
from unischema_io.storage.pieces import PieceFile

T = TypeVar("T")

FORMAT_VERSION = 1
_HEAD = b'{"crc32":"%08x",'
_HEAD_LENGTH = len(_HEAD % 0)


@dataclass(frozen=True)
class Entry:
    """A data file in a manifest."""

    path: str  # Below the dataset.
    size: int
    pieces: int
    columns: tuple[str, ...]
    partition: Mapping[str, str | None] = field(default_factory=dict)
    # For another tool's file, which may be rewritten: its version in the store, and the CRC-32 of its end.
    adopted: tuple[str, int] | None = None
    # By extension, the CRC-32 of a file beside it.
    companions: Mapping[str, int] = field(default_factory=dict)
    continues: bool = False  # Its rows go on from the entry before: the writer chose the cut, not the user.

    def companions_of(self, path: str) -> dict[str, int]:
        """By their paths, given the file's own."""
        return {splitext(path)[0] + extension: crc for extension, crc in self.companions.items()}


@dataclass(frozen=True)
class Description:
    """What holds for all files of a version."""

    schema: str  # JSON.
    format: str
    partition_by: tuple[str, ...]


@dataclass(frozen=True)
class Commit:
    version: int
    job: str
    description: Description | None  # None where a repair ended a first write: there is no dataset yet.
    extends: Sequence[int] = ()  # The versions whose own entries come before these.
    entries: Sequence[Entry] = ()
    piece_file: PieceFile | None = None

    def to_bytes(self) -> bytes:
        layouts = {
            columns: index for index, columns in enumerate(dict.fromkeys(e.columns for e in self.entries))
        }
        about = self.description
        document = {
            "format_version": FORMAT_VERSION,
            "version": self.version,
            "job": self.job,
            "dataset": about and {**vars(about), "schema": json.loads(about.schema)},
            "extends": self.extends,
            "column_lists": list(layouts),
            "files": [
                {
                    "path": entry.path,
                    "size": entry.size,
                    "pieces": entry.pieces,
                    "columns": layouts[entry.columns],
                }
                | ({"partition": entry.partition} if entry.partition else {})
                | ({"adopted": entry.adopted} if entry.adopted else {})
                | ({"companions": entry.companions} if entry.companions else {})
                | ({"continues": True} if entry.continues else {})
                for entry in self.entries
            ],
            "piece_table": self.piece_file and vars(self.piece_file),
        }
        return sealed(json.dumps(document, separators=(",", ":")).encode())

    @classmethod
    def from_bytes(cls, content: bytes, version: int, url: str) -> "Commit":
        try:
            document = json.loads(content)
            if _typed(document["format_version"], int) > FORMAT_VERSION:
                raise DatasetError(
                    f"{url} has storage format {document['format_version']}, and "
                    "this release of unischema-io "
                    f"reads format {FORMAT_VERSION}. Upgrade unischema-io."
                )
            check_seal(content)
            return _parse(document, version)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise DecodeError(f"The manifest {url} is damaged: {error}. Restore it from a copy.") from None


def sealed(document: bytes) -> bytes:
    """A JSON object, with the checksum of its other keys as the first."""
    return _HEAD % zlib.crc32(document[1:]) + document[1:]


def check_seal(content: bytes) -> None:
    if content[:_HEAD_LENGTH] != _HEAD % zlib.crc32(content[_HEAD_LENGTH:]):
        raise ValueError("its checksum differs")


def _parse(document: dict[str, Any], version: int) -> Commit:
    extends = [_count(earlier) for earlier in document["extends"]]
    if document["version"] != version or [*extends, version] != sorted({*extends, version}):
        raise ValueError(f"it describes version {document['version']}, on top of {extends}")
    about, table = document["dataset"], document["piece_table"]
    layouts = [_names(columns) for columns in document["column_lists"]]
    entries = [_parse_entry(file, layouts) for file in document["files"]]
    description = piece_file = None
    if about is not None:
        description = Description(
            json.dumps(about["schema"]), _typed(about["format"], str), _names(about["partition_by"])
        )
    if table is not None:
        columns = {name: (_count(a), _count(b), _count(c)) for name, (a, b, c) in table["columns"].items()}
        piece_file = PieceFile(_inside(table["name"]), _count(table["size"]), columns)
    if any(entry.pieces for entry in entries) and not (
        piece_file and {"rows", "bytes"} <= set(piece_file.columns)
    ):
        raise ValueError("it has files but no piece table")
    return Commit(version, _typed(document["job"], str), description, extends, entries, piece_file)


def _parse_entry(file: dict[str, Any], layouts: list[tuple[str, ...]]) -> Entry:
    partition = {
        name: text if text is None else _typed(text, str) for name, text in file.get("partition", {}).items()
    }
    adopted = (_typed(file["adopted"][0], str), _count(file["adopted"][1])) if "adopted" in file else None
    columns = layouts[_count(file["columns"])]
    companions = {_inside(extension): _count(crc) for extension, crc in file.get("companions", {}).items()}
    size, pieces = _count(file["size"]), _count(file["pieces"])
    continues = file.get("continues") is True
    return Entry(_inside(file["path"]), size, pieces, columns, partition, adopted, companions, continues)


def _typed(value: Any, kind: type[T]) -> T:
    if type(value) is not kind:
        raise ValueError(f"{value!r:.80} is no {kind.__name__}")
    return value


def _count(value: Any) -> int:
    if not 0 <= _typed(value, int) < 2**62:
        raise ValueError(f"{value} is out of range")
    return value


def _names(values: Any) -> tuple[str, ...]:
    return tuple(_typed(name, str) for name in _typed(values, list))


def _inside(path: Any) -> str:
    if not stays_inside(_typed(path, str)):
        raise ValueError(f"the path {path!r} leads outside the dataset")
    return path
