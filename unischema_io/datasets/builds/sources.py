"""A build's source files: their records, in parts that can be built apart, and whether they have changed."""

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io import limits
from unischema_io._native import continue_crc32
from unischema_io.datasets.builds.config import Config, check_known
from unischema_io.errors import DecodeError
from unischema_io.formats import format_of
from unischema_io.formats.bad_rows import marked_rows, split_marks
from unischema_io.formats.catalog import Catalog
from unischema_io.formats.opening import build_catalog
from unischema_io.formats.streams import blocks_of, inflated
from unischema_io.formats.text.json_reader import JsonReader, parse_json
from unischema_io.storage.files import DataFile, last_change
from unischema_io.storage.listing import Listing, locate
from unischema_io.storage.store import Store

_PART_BYTES, _MOST_PARTS, _BATCH_ROWS = 2**24, 256, 2**16
_BEST_DEFLATION = 1032

Stamp = list[Any]  # A file's size, what any rewrite changes, and a local file's checksum.


class Part(ABC):
    """Consecutive records. A record's place is a number by which it can be found again."""

    store: Store
    format: str

    @abstractmethod
    def records(self, skipped: int, spelled: Collection[str]) -> Iterator[tuple[int, Any]]:
        """Each record after its place. JSON numbers under the keys `spelled` keep their digits as `text`."""

    def columns(self, wanted: pa.Schema) -> Iterator[pa.RecordBatch]:
        """The quick way, for the first records. It ends or raises ValueError where `records` must go on."""
        return iter(())

    @abstractmethod
    def file_at(self, place: int) -> DataFile: ...

    def describe(self, place: int) -> str:
        return self.store.url(self.file_at(place).path)

    def _parsed(self, text: str, place: int, spelled: Collection[str]) -> Any:
        try:
            value = parse_json(text)
            # Keeping digits is slow, and most records have none to keep.
            return parse_json(text, keeps_digits=True) if _has_float(value, spelled) else value
        except ValueError as error:
            advice = ""
            if self.format == "jsonl" and text.strip() in ("[", "{"):
                advice = ' If the whole file is one JSON value, set dataset_format to "json".'
            raise DecodeError(f"Cannot read {self.describe(place)}: {error}.{advice}") from None


@dataclass
class Files(Part):
    """Each file is one record."""

    store: Store
    files: Sequence[DataFile]
    format: str
    encoding: str

    def records(self, skipped: int, spelled: Collection[str]) -> Iterator[tuple[int, Any]]:
        for place, file in enumerate(self.files):
            is_packed = file.path.endswith(".gz")
            content = _inflated(self.store, file) if is_packed else b"".join(blocks_of(self.store, file))
            try:
                text = content.decode(self.encoding)
            except UnicodeError as error:
                advice = "Name its encoding in format_options"
                raise DecodeError(f"Cannot read {self.describe(place)}: {error}. {advice}.") from None
            yield place, self._parsed(text, place, spelled) if self.format == "json" else text

    def file_at(self, place: int) -> DataFile:
        return self.files[place]


@dataclass
class Lines(Part):
    """Pieces of a catalog of CSV or text. JSON is listed as text, which spares a survey of its types."""

    catalog: Catalog
    format: str

    def __post_init__(self) -> None:
        self.store = self.catalog.store

    def records(self, skipped: int, spelled: Collection[str]) -> Iterator[tuple[int, Any]]:
        catalog, columns = self.catalog, self.catalog.schema.as_arrow_schema()
        for piece, (place, rows) in enumerate(
            zip(catalog.first_row_id.tolist(), catalog.rows.tolist(), strict=True)
        ):
            for batch in catalog.read(piece, columns, _BATCH_ROWS, marks_bad=True) if skipped < rows else ():
                batch, marks = split_marks(batch)
                if marks is not None:
                    raise DecodeError(
                        f"Cannot read {catalog.describe_row(~int(place + marked_rows(marks)[0]))}."
                    )
                first = min(skipped, len(batch))
                found = (batch if self.format == "csv" else batch.column(0))[first:].to_pylist()
                for own, record in enumerate(found, place + first):
                    if self.format == "jsonl":
                        record = self._parsed(record, own, spelled)
                    yield own, record.strip() if self.format == "textlines" else record
                place, skipped, rows = place + len(batch), skipped - first, rows - len(batch)
            skipped -= rows

    def columns(self, wanted: pa.Schema) -> Iterator[pa.RecordBatch]:
        catalog = self.catalog
        as_texts = pa.schema([(name, pa.large_string()) for name in wanted.names])
        if self.format == "textlines" or (
            self.format == "csv" and set(wanted.names) - catalog.schema.fields.keys()
        ):
            return
        for file in catalog.files if self.format == "csv" else ():
            if lacking := [name for name in wanted.names if name not in file.columns]:
                raise DecodeError(
                    f"{self.store.url(file.path)} has no column {lacking[0]!r}, which other files have. "
                    f"Its header is {list(file.columns)}: correct that, or add the column."
                )
        for piece in range(len(catalog.rows)):
            if self.format == "csv":
                batches = catalog.read(piece, as_texts, _BATCH_ROWS, marks_bad=True)
            else:
                batches = JsonReader(self.store, catalog.format_options).read(
                    catalog.piece(piece), wanted, _BATCH_ROWS
                )
            for batch in batches:
                if split_marks(batch)[1] is not None:
                    return
                yield batch

    def file_at(self, place: int) -> DataFile:
        return self.catalog.files[
            self.catalog.file_of[self.catalog.first_row_id.searchsorted(place, "right") - 1]
        ]

    def describe(self, place: int) -> str:
        return self.catalog.describe_row(place)


@dataclass(frozen=True)
class Source:
    """The files that one path, URL or glob names."""

    store: Store
    files: list[DataFile]

    @classmethod
    def at(cls, url: str, storage_options: Mapping[str, Any] | None) -> "Source":
        store, listings = locate(url, storage_options)
        return cls(store, [replace(file, partition={}) for listing in listings for file in listing.files])

    def parts(self, config: Config) -> list[Part]:
        runs = groupby(self.files, lambda file: config.dataset_format or _format_by_extension(file.path))
        return [
            part
            for format, files in runs
            for part in replace(self, files=list(files))._parts(format, config.format_options)
        ]

    def _parts(self, format: str, options: Mapping[str, Any]) -> list[Part]:
        if format in ("json", "text"):
            for key in options:
                check_known("format_options has the key", key, ["encoding"])
            groups = _groups(np.array([file.size for file in self.files]))
            encoding = options.get("encoding", "utf-8-sig")
            return [Files(self.store, [self.files[i] for i in group], format, encoding) for group in groups]
        defaults = {"default_data_type": "string", "null_values": ()} if format == "csv" else {}
        options = {"skip_blank_lines": True, **defaults, **options}
        catalog = build_catalog(
            self.store, [Listing(self.files, None, "")], "csv" if defaults else "text", options
        )
        return [Lines(catalog.subset(group), format) for group in _groups(catalog.bytes)]


def stamp(store: Store, file: DataFile, known: Stamp | None = None, content: bytes | None = None) -> Stamp:
    """A local file is read, unless it is untouched since it got the stamp `known`."""
    if not store.is_local:
        return [file.size, file.version, None]
    quick = [file.size, f"{file.version}-{last_change(file.path)}"]
    if known and known[:2] == quick:
        return known
    checksum = 0
    for block in blocks_of(store, file) if content is None else [content]:
        checksum = continue_crc32(np.frombuffer(block, np.uint8), checksum)
    return [*quick, checksum]


def is_same(old: Stamp, new: Stamp) -> bool:
    return old == new or (old[2] is not None and old[::2] == new[::2])


def as_json(value: Any) -> Any:
    """The value as it will come back from a file."""
    return json.loads(json.dumps(value, default=str))


def _inflated(store: Store, file: DataFile) -> bytes:
    """A file that may be too large is measured first, which takes no memory."""
    url = store.url(file.path)
    if file.size * _BEST_DEFLATION > limits.DECOMPRESSED_BYTES:
        sizes = accumulate(map(len, inflated(blocks_of(store, file), url)))
        if any(size > limits.DECOMPRESSED_BYTES for size in sizes):
            raise DecodeError(f"{url} is one record, and unpacks to more than the limit of 2 GiB. Split it.")
    return b"".join(inflated(blocks_of(store, file), url))


def _has_float(value: Any, keys: Collection[str]) -> bool:
    if type(value) is list:
        return any(_has_float(each, keys) for each in value)
    return type(value) is dict and float in map(type, map(value.get, keys))


def _format_by_extension(path: str) -> str:
    return {"csv": "csv", "text": "textlines"}.get(format_of(path), "jsonl")


def _groups(sizes: np.ndarray) -> list[np.ndarray]:
    numbers = (np.cumsum(sizes) - sizes) // max(_PART_BYTES, sizes.sum() // _MOST_PARTS)
    return np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(numbers)) + 1) if len(sizes) else []
