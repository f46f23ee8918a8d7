"""From what a user names as a source to a catalog."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io import arrays, limits
from unischema_io.cores import Threads
from unischema_io.errors import DatasetError, DecodeError
from unischema_io.formats import format_of, reader_for
from unischema_io.formats.base import FileListing, FormatReader
from unischema_io.formats.catalog import Catalog, is_damage
from unischema_io.formats.locating import locate_data
from unischema_io.formats.petastorm.metadata import with_petastorm_schemas
from unischema_io.formats.unify import unify
from unischema_io.schema import Unischema
from unischema_io.storage.files import DataFile
from unischema_io.storage.listing import Listing
from unischema_io.storage.partitions import infer_partition_field
from unischema_io.storage.paths import name_of
from unischema_io.storage.store import Store

_VAST = 2**50


def open_catalog(
    source: Any,
    *,
    format: str | None = None,
    format_options: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
    version: int | None = None,
) -> Catalog:
    """List a source, and learn its schema and pieces: from its manifest, else from each file."""
    store, listings, format = locate_data(
        source, format, format_options, storage_options, filesystem, version
    )
    return build_catalog(store, with_petastorm_schemas(store, listings), format, format_options or {})


def build_catalog(
    store: Store,
    listings: Sequence[Listing],
    format: str | None,
    format_options: Mapping[str, Any],
    wrap: Callable[[FormatReader], Any] = lambda reader: reader,
    folders: Unischema | None = None,
) -> Catalog:
    """`wrap` may put a cache in front of the format's reader. Give `folders` where files were left out."""
    listings = [_without_companions(listing, format) for listing in listings]
    format = format or _format_of(store, listings)
    reader = wrap(reader_for(format)(store, format_options))
    stored: dict[str, pa.Schema] = {}
    declared: dict[str, Unischema] = {}
    described, digests, tables = [], [], []
    foreign = iter(list_files(reader, [f for each in listings if not each.manifest for f in each.files]))
    for listing in listings:
        if listing.manifest is None:
            found = list(islice(foreign, len(listing.files)))
            pairs = list(zip(listing.files, found, strict=True))
            if listing.schema is None:
                stored.update((store.url(file.path), each.schema) for file, each in pairs)
            else:
                declared[store.url(listing.root)] = listing.schema
            schemas = {id(each.schema): each.schema for each in found}  # Most files share one.
            names = {key: tuple(schema.names) for key, schema in schemas.items()}
            files = [replace(f, columns=names[id(each.schema)]) for f, each in pairs]
            listing = replace(listing, files=files)
            table = _piece_table(found)
            digests += [each.digest for each in found]
        else:
            declared[store.url(listing.root)] = listing.manifest.schema
            table = listing.manifest.read_pieces(store, listing.files, ["rows", "bytes", "locator"])
            digests += [0] * len(listing.files)  # Their names are unique.
        described.append(listing)
        tables.append(table)
    schema = next(iter(declared.values())) if len(declared) == 1 and not stored else unify(stored, declared)
    first_files = np.cumsum([0, *(len(listing.files) for listing in described)])
    file_of = np.concatenate(
        [_numbers(t, "file") + first for t, first in zip(tables, first_files, strict=False)]
    )
    rows, sizes = (np.concatenate([_numbers(table, name) for table in tables]) for name in ("rows", "bytes"))
    catalog = Catalog(
        store=store,
        format=format,
        format_options=format_options,
        schema=_with_fields(schema, folders or folder_schema(described)),
        listings=described,
        digests=digests,
        file_of=file_of,
        index_in_file=np.arange(len(file_of)) - np.searchsorted(file_of, file_of),
        rows=rows,
        bytes=sizes,
        first_row_id=np.cumsum(rows) - rows,
        locators=pa.concat_arrays([_locators(table) for table in tables]),
    )
    vars(catalog)["reader"] = reader  # It has the footers at hand.
    for piece in np.flatnonzero((rows < 0) | (rows > limits.PIECE_ROWS) | (sizes < 0) | (sizes > _VAST))[:1]:
        raise _beyond_limits(catalog.describe_piece(piece), rows[piece], sizes[piece])
    reader.use_schema(catalog.schema)
    return catalog


def list_files(reader: FormatReader, files: Sequence[DataFile]) -> Sequence[FileListing]:
    """Describe the files of one dataset that no manifest describes."""
    if reader.files_at_once == 1 or len(files) < 2:
        return reader.settle([list_file(reader, file) for file in files])
    with Threads(reader.files_at_once) as pool:
        return reader.settle(list(pool.map(partial(list_file, reader), files)))


def list_file(reader: FormatReader, file: DataFile) -> FileListing:
    try:
        listing = reader.list_pieces(file)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if not is_damage(error):
            raise
        raise DecodeError(f"{reader.store.url(file.path)} is damaged: {error}") from error
    for rows, size in zip(listing.rows, listing.bytes, strict=True):
        if abs(size) > _VAST or abs(rows) > _VAST:  # They might not fit an array.
            raise _beyond_limits(reader.store.url(file.path), rows, size)
    return listing


def _beyond_limits(where: str, rows: int, size: int) -> DecodeError:
    return DecodeError(
        f"{where} is damaged, or too large: it claims {rows} rows in {size} bytes, and the limit is "
        f"{limits.PIECE_ROWS} rows in one piece."
    )


def _format_of(store: Store, listings: Sequence[Listing]) -> str:
    examples = {}
    for listing in listings:
        if listing.manifest is None:
            examples.update(_example_of_each_format(listing.files))
        else:
            examples[listing.manifest.format] = listing.root
            try:
                reader_for(listing.manifest.format)
            except ValueError as error:
                raise DecodeError(f"{store.url(listing.root)}: {error} Or upgrade unischema-io.") from None
    if len(examples) > 1:
        found = " and ".join(f"{name} ({store.url(path)})" for name, path in examples.items())
        advice = ' For the images alone, pass format="images".' * ("images" in examples)
        raise DatasetError(f"The source mixes {found}. Choose the files of one format with a glob." + advice)
    return next(iter(examples))


def _example_of_each_format(files: Sequence[DataFile]) -> dict[str, str]:
    by_ending = {name_of(file.path).partition(".")[2]: file.path for file in files}
    return {format_of(path): path for path in by_ending.values()}


def _without_companions(listing: Listing, format: str | None) -> Listing:
    if listing.manifest is not None:
        return listing
    formats = {format} if format else _example_of_each_format(listing.files)
    endings = tuple(ending for name in formats for ending in reader_for(name).companions)
    files = [file for file in listing.files if not file.path.endswith(endings)]
    return replace(listing, files=files or listing.files)


def _piece_table(found: Sequence[FileListing]) -> pa.Table:
    columns = {
        "file": np.repeat(np.arange(len(found)), [len(each.rows) for each in found]),
        "rows": np.array([rows for each in found for rows in each.rows], np.int64),
        "bytes": np.array([size for each in found for size in each.bytes], np.int64),
    }
    table = pa.Table.from_arrays([arrays.wrap(values) for values in columns.values()], list(columns))
    locators = [locator for each in found for locator in each.locators]
    return table.append_column("locator", pa.array(locators, pa.binary())) if any(locators) else table


def _numbers(table: pa.Table, name: str) -> np.ndarray:
    column = arrays.single_array(table[name])
    return arrays.view(column, np.dtype(str(column.type))).astype(np.int64)


def _locators(table: pa.Table) -> pa.Array:
    if "locator" not in table.column_names:
        return pa.nulls(len(table), pa.binary())
    return arrays.single_array(table["locator"])


def folder_schema(listings: Sequence[Listing]) -> Unischema:
    """The fields that `name=value` folders give to files without a manifest."""
    files = [file for listing in listings if listing.manifest is None for file in listing.files]
    names = dict.fromkeys(name for file in files for name in file.partition)
    declared = {name: f for each in listings if each.schema for name, f in each.schema.fields.items()}
    fields = [declared.get(n) or infer_partition_field(n, [f.partition.get(n) for f in files]) for n in names]
    return Unischema("folders", fields)


def _with_fields(schema: Unischema, more: Unischema) -> Unischema:
    added = [field for name, field in more.fields.items() if name not in schema.fields]
    return Unischema(schema.name, [*schema.fields.values(), *added]) if added else schema
