"""Finds and reads `_common_metadata`, the Parquet footer in which Petastorm keeps a dataset's schema."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property

import pyarrow as pa
import pyarrow.parquet as pq

from unischema_io.errors import DecodeError
from unischema_io.formats import format_of
from unischema_io.formats.petastorm.schemas import REPAIR, load_schema
from unischema_io.schema import Unischema
from unischema_io.storage.listing import Listing, with_partitions
from unischema_io.storage.paths import join, name_of, parent_of
from unischema_io.storage.store import Store

SCHEMA_KEY = b"dataset-toolkit.unischema.v1"
INDEXES_KEY = b"dataset-toolkit.rowgroups_index.v1"
COUNTS_KEY = b"dataset-toolkit.num_row_groups_per_file.v1"


@dataclass(frozen=True)
class PetastormMetadata:
    store: Store
    root: str
    footer: pq.FileMetaData

    @classmethod
    def load(cls, store: Store, root: str) -> "PetastormMetadata | None":
        """None unless Petastorm has recorded a schema in this folder."""
        footer = _read_footer(store, join(root, "_common_metadata"))
        return cls(store, root, footer) if footer and SCHEMA_KEY in (footer.metadata or {}) else None

    @property
    def url(self) -> str:
        return self.store.url(join(self.root, "_common_metadata"))

    @cached_property
    def schema(self) -> Unischema:
        columns = self.footer.schema.to_arrow_schema()
        # Spark's INT96 holds microseconds, but is reported as nanoseconds.
        columns = [c.with_type(pa.timestamp("us")) if c.type == pa.timestamp("ns") else c for c in columns]
        return load_schema(self.footer.metadata[SCHEMA_KEY], pa.schema(columns), self.url)

    def row_group_counts(self) -> dict[str, int]:
        """By relative path, in the order in which Petastorm numbers row groups. Empty if nothing says."""
        counts: dict[str, int] = {}
        if COUNTS_KEY in self.footer.metadata:
            with suppress(ValueError, AttributeError, TypeError):
                counts = {path: int(n) for path, n in json.loads(self.footer.metadata[COUNTS_KEY]).items()}
        elif summary := _read_footer(self.store, join(self.root, "_metadata")):
            counts = Counter(summary.row_group(n).column(0).file_path for n in range(summary.num_row_groups))
        return dict(sorted(counts.items()))


def with_petastorm_schemas(store: Store, listings: Sequence[Listing]) -> list[Listing]:
    """Give files of a Petastorm dataset its schema and root, also where only a part of it was named."""

    @cache
    def enclosing(folder: str) -> PetastormMetadata | None:
        found = PetastormMetadata.load(store, folder)
        return enclosing(parent_of(folder)) if found is None and "=" in name_of(folder) else found

    def completed(listing: Listing) -> Listing:
        is_candidate = listing.root and not listing.manifest and listing.files
        if is_candidate and format_of(listing.files[0].path) in ("parquet", "carbondata"):
            found = enclosing(listing.root)
            if found is not None:
                files = with_partitions(listing.files, found.root)
                return replace(listing, files=files, root=found.root, schema=found.schema)
        return listing

    return [*map(completed, listings[:1]), *store.map(completed, listings[1:])]


def _read_footer(store: Store, path: str) -> pq.FileMetaData | None:
    try:
        file = store.stat(path)
    except PermissionError:  # Being allowed to read some files does not mean being allowed to look around.
        return None
    if file is None:
        return None
    [content] = store.read_ranges(file, [(0, file.size)])
    try:
        return pq.ParquetFile(pa.BufferReader(content), thrift_string_size_limit=2**31 - 1).metadata
    except (pa.ArrowException, OSError) as error:
        raise DecodeError(f"{store.url(path)} is damaged: {error} {REPAIR}") from error
