"""Takes files that another tool wrote into a dataset's manifest, where they lie."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from unischema_io.codecs.foreign import type_as_read
from unischema_io.codecs.types import is_bytes, is_list, is_text
from unischema_io.errors import DatasetError, NoDataAvailableError, SchemaError
from unischema_io.formats import format_of, reader_for
from unischema_io.formats.base import FileListing, FormatReader
from unischema_io.formats.opening import list_files
from unischema_io.formats.petastorm.metadata import PetastormMetadata
from unischema_io.formats.unify import unify
from unischema_io.schema import Unischema
from unischema_io.storage.commits import Description, Entry
from unischema_io.storage.files import DataFile
from unischema_io.storage.folder import DatasetFolder, is_note, new_job_id
from unischema_io.storage.listing import describe_paths, with_partitions
from unischema_io.storage.manifest import Manifest, is_unchanged, tail_checksum
from unischema_io.storage.partitions import infer_partition_field, partition_array
from unischema_io.storage.paths import relative, stays_inside
from unischema_io.storage.pieces import concat_pieces
from unischema_io.storage.store import Location, open_store
from unischema_io.writing.checks import ended, schema_after_append
from unischema_io.writing.task import WriteSummary

_FAMILIES = (
    (pa.types.is_integer, pa.types.is_decimal),
    (is_bytes,),
    (is_text,),
    (pa.types.is_timestamp,),
    (pa.types.is_date,),
)

_log = logging.getLogger("unischema_io")


def index_dataset(
    url: Location,
    schema: Unischema | None = None,
    *,
    format: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
) -> WriteSummary:
    """Make the manifest match the folder, or give a folder its first manifest. No data file is changed.

    Files that another tool has added or rewritten are taken in, and those that are gone are dropped.
    An adopted file stays its writer's: unischema-io never deletes it.

    Args:
        url: the dataset's folder.
        schema: what the files hold. By default the dataset's, else Petastorm's, else what the files suggest.
        format: by default the dataset's, else the one that the files' extension names.
        storage_options: passed to fsspec.
        filesystem: an fsspec or pyarrow file system to use instead.
    """
    return take_in(DatasetFolder(*open_store(url, storage_options, filesystem)), schema, format)


def take_in(
    folder: DatasetFolder,
    schema: Unischema | None,
    format: str | None,
    check: Callable[[list[DataFile]], None] | None = None,
    replaced: Collection[DataFile] = (),
    job: str | None = None,
) -> WriteSummary:
    """`check` sees the new files first, and may raise. They include those that the running `job` has claimed.

    The `replaced` files count as gone, and become the job's leftovers with the commit.
    """
    store, publisher = folder.store, job or new_job_id()
    while True:
        head = folder.latest()
        manifest = Manifest(folder, head, head.description) if head and head.description else None
        kept, files = _compare(folder, manifest, {file.path for file in replaced}, publisher)
        if job and not folder.is_running(job):  # Whoever stops it from now on wins the race below.
            raise ended(folder)
        is_intact = manifest is not None and len(kept) == len(manifest.files)
        if (
            is_intact
            and not (files or replaced)
            and (schema is None or (manifest and schema.to_json() == manifest.schema.to_json()))
        ):
            return WriteSummary(folder.url)
        if not manifest and not files and schema is None:
            raise NoDataAvailableError(f"There are no data files to index at {folder.url}")

        name = format or (manifest.format if manifest else format_of(files[0].path) if files else "parquet")
        reader = reader_for(name)(store, {})
        listed = zip(files, list_files(reader, files), strict=True)
        found = store.map(partial(_inspect, reader), listed)
        description = _describe(folder, manifest, bool(kept), found, schema, name)
        stored = Unischema.from_json(description.schema).as_arrow_schema()
        tables = [_piece_table(each, stored, store.url(each.file.path)) for each in found]
        if check and found:
            check([each.file for each in found])

        entries = added = [each.entry(folder.root) for each in found]
        if manifest and kept and not is_intact:
            entries = [manifest.entries[manifest.position[file.path]] for file in kept] + added
            tables.insert(0, manifest.read_pieces(store, kept, None).drop_columns("file"))
        if replaced:
            folder.claim(publisher, list(replaced), head.version + 1 if head else 1)
        pieces = concat_pieces(tables)
        if commit := folder.publish(publisher, head, description, entries, pieces, replace=not is_intact):
            rows = sum(sum(each.listing.rows) for each in found)
            return WriteSummary(
                folder.url, commit.version, rows, len(added), sum(entry.size for entry in added)
            )


@dataclass(frozen=True)
class _Inspected:
    file: DataFile
    listing: FileListing
    statistics: Mapping[str, Mapping[str, pa.Array]]
    tail: int

    def entry(self, root: str) -> Entry:
        file = self.file
        path = relative(file.path, root)
        if not stays_inside(path):
            raise DatasetError(
                f"Cannot index the file named {path!r}, as its name could lead elsewhere. Rename it."
            )
        return Entry(
            path, file.size, len(self.listing.rows), file.columns, file.partition, (file.version, self.tail)
        )


def _compare(
    folder: DatasetFolder, manifest: Manifest | None, replaced: Collection[str], job: str
) -> tuple[list[DataFile], list[DataFile]]:
    """The manifest's files that are as they were, and the files to take in."""
    store = folder.store
    present = {file.path: file for file in store.walk(folder.root).files if file.path not in replaced}
    if folder.root in present:
        raise DatasetError(f"{folder.url} is a file. Index the folder that holds it.")
    kept, changed, gone = [], [], []
    entries = manifest.entries if manifest else []
    for file, entry in zip(manifest.files if manifest else [], entries, strict=True):
        found = present.pop(file.path, None)
        if found is None:
            gone.append(file.path)
        elif is_unchanged(store, entry, found):
            kept.append(file)
        else:
            changed.append(found)
    if gone := [path for path in gone if path not in replaced]:
        _log.warning("Dropping %s from the manifest: not found", describe_paths(store, gone))
    unlisted = [file for file in present.values() if not is_note(file.path, entries)]
    owners = folder.owners(unlisted)
    others = [file for file in unlisted if owners.get(file.path, job) == job]
    return kept, with_partitions(changed + others, folder.root)


def _inspect(reader: FormatReader, listed: tuple[DataFile, FileListing]) -> _Inspected:
    file, listing = listed
    file = replace(file, columns=tuple(listing.schema.names))
    scalars = [column.name for column in listing.schema if not pa.types.is_nested(column.type)]
    statistics = {name: reader.statistics(file, name) for name in scalars}
    return _Inspected(file, listing, statistics, tail_checksum(reader.store, file))


def _describe(
    folder: DatasetFolder,
    manifest: Manifest | None,
    has_rows: bool,
    found: Sequence[_Inspected],
    schema: Unischema | None,
    format: str,
) -> Description:
    layouts = {tuple(each.file.partition): each.file.path for each in found}
    if len(layouts) > 1:
        examples = " and ".join(map(folder.store.url, list(layouts.values())[:2]))
        raise SchemaError(f"The files are not partitioned alike: compare {examples}. Move some of them.")
    partition_by = next(iter(layouts), manifest.partition_by if manifest else ())
    if schema is None:
        recorded = manifest or PetastormMetadata.load(folder.store, folder.root)
        schema = _infer(folder, recorded.schema if recorded else None, found, partition_by)
    for name in partition_by:
        if name not in schema.fields:
            raise SchemaError(f"The folders of {folder.url} are named after {name!r}, which the schema lacks")
        partition_array(schema.fields[name], [each.file.partition[name] for each in found])
    description = Description(schema.to_json(), format, partition_by)
    if manifest and has_rows:
        merged = schema_after_append(manifest.description, schema, description, folder.url)
        description = replace(description, schema=merged.to_json())
    return description


def _infer(
    folder: DatasetFolder, stored: Unischema | None, found: Sequence[_Inspected], partition_by: Sequence[str]
) -> Unischema:
    """The dataset's fields, then those that only the files have."""
    known = dict(stored.fields) if stored else {}
    unknown = {
        folder.store.url(each.file.path): pa.schema(
            [column for column in each.listing.schema if column.name not in known],
            each.listing.schema.metadata,
        )
        for each in found
    }
    added = dict(unify(unknown, {}).fields) if any(map(len, unknown.values())) else {}
    for name in partition_by:
        if name not in known and name not in added:
            added[name] = infer_partition_field(name, [each.file.partition[name] for each in found])
    fields = [field._replace(nullable=True) if stored else field for field in added.values()]
    return Unischema(stored.name if stored else "inferred_schema", [*known.values(), *fields])


def _piece_table(found: _Inspected, stored: pa.Schema, url: str) -> pa.Table:
    """Raises if the file does not fit the schema."""
    listing = found.listing
    columns = {"rows": listing.rows, "bytes": listing.bytes}
    table = {name: pa.array(values, pa.int64()) for name, values in columns.items()}
    table["locator"] = pa.array(listing.locators, pa.binary())
    actual = {column.name: type_as_read(column) for column in listing.schema}
    problems = [f"the schema has no field {name!r}" for name in actual if name not in stored.names]
    for column in stored:
        name, statistics = column.name, found.statistics.get(column.name, {})
        if name not in actual:
            has_nulls = found.file.partition.get(name) is None
        elif _fits(actual[name], column.type):
            has_nulls = "nulls" in statistics and any(statistics["nulls"].to_pylist())
        else:
            problems.append(
                f"{name!r} is {actual[name]} in the file, and the field is stored as {column.type}"
            )
            continue
        if has_nulls and not column.nullable:
            problems.append(f"{name!r} is missing or has nulls, and the field is not nullable")
        for key, values in statistics.items():
            with suppress(pa.ArrowException):  # A bound that the field's type cannot hold stays unknown.
                table[f"{key}:{name}"] = values.cast(column.type if key in ("min", "max") else pa.int64())
    if problems:
        raise SchemaError(f"Cannot index {url}: " + "; ".join(problems))
    return pa.table(table)


def _fits(actual: pa.DataType, wanted: pa.DataType) -> bool:
    """Whether a cast keeps each value or fails. Spark, for one, has no unsigned or fixed-size types."""
    if actual == wanted or pa.types.is_null(actual):
        return True
    if pa.types.is_dictionary(actual):
        return _fits(actual.value_type, wanted)
    if is_list(actual) and is_list(wanted):
        return _fits(actual.value_type, wanted.value_type)
    if pa.types.is_map(actual) and pa.types.is_map(wanted):
        return _fits(actual.key_type, wanted.key_type) and _fits(actual.item_type, wanted.item_type)
    if pa.types.is_struct(actual) and pa.types.is_struct(wanted):
        pairs = zip(actual, wanted, strict=False)
        return actual.names == wanted.names and all(_fits(a.type, b.type) for a, b in pairs)
    if pa.types.is_floating(actual) and pa.types.is_floating(wanted):
        return actual.bit_width <= wanted.bit_width
    if pa.types.is_duration(wanted):
        return actual == pa.int64()
    return any(all(any(test(kind) for test in family) for kind in (actual, wanted)) for family in _FAMILIES)
