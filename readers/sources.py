"""Opens a reader's source, doing no more work than its options need."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from unischema_io.errors import SchemaError
from unischema_io.formats.catalog import Catalog, constant_statistics
from unischema_io.formats.locating import locate_data
from unischema_io.formats.opening import build_catalog, folder_schema
from unischema_io.formats.petastorm.metadata import with_petastorm_schemas
from unischema_io.predicates import Predicate, Statistics, as_predicate
from unischema_io.readers.options import ReaderOptions
from unischema_io.schema import Unischema
from unischema_io.storage.files import DataFile
from unischema_io.storage.partitions import partition_array


def open_source(source: Any, options: ReaderOptions) -> Catalog:
    where = options.storage_options, options.filesystem, options.version
    store, listings, format = locate_data(source, options.format, options.format_options, *where)
    build = partial(build_catalog, store, format=format, format_options=options.format_options or {})
    if all(listing.manifest for listing in listings):
        return build(listings)
    listings = with_petastorm_schemas(store, listings)
    if options.cache_type:
        from unischema_io.readers.cache.listings import CachedListings

        build = partial(build, wrap=partial(CachedListings, options, listings))
    folders, predicate = folder_schema(listings), as_predicate(options.predicate, options.filters)
    # Row ids and row-group numbers count every file, and random draws and samples depend on the ids.
    needs_every_file = (
        options.with_row_id or options.augment or options.sample_ratio or options.rowgroup_selector
    )
    if predicate is not None and folders.fields and len(listings) == 1 and not needs_every_file:
        files = _in_matching_folders(listings[0].files, folders, predicate)
        catalog = build([replace(listings[0], files=files or listings[0].files[:1])], folders=folders)
        if all(catalog.schema.fields[name] is field for name, field in folders.fields.items()):
            return catalog  # Else the files know better than the folders' names what these fields are.
    return build(listings)


def _in_matching_folders(
    files: Sequence[DataFile], folders: Unischema, predicate: Predicate
) -> list[DataFile]:
    """Spares opening the files that their folders' names rule out."""
    kept, ones = np.ones(len(files), bool), np.ones(len(files), np.int64)

    def statistics(name: str) -> Statistics:
        texts = [file.partition.get(name) for file in files]
        return constant_statistics(partition_array(folders.fields[name], texts), ones)

    for condition in predicate.conditions():
        with suppress(SchemaError):  # It needs a field that is in the files.
            kept &= condition.bind(folders).prune(ones, statistics)[0]
    return list(compress(files, kept))


def pin_files(catalog: Catalog, counts: Sequence[int]) -> Catalog:
    """The catalog as it was when each of its sources had this many files, if all since were appended."""
    if len(counts) != len(catalog.listings):
        return catalog
    listings = [
        listing if listing.manifest is None else replace(listing, files=listing.files[:count])
        for listing, count in zip(catalog.listings, counts, strict=True)
    ]
    if sum(len(listing.files) for listing in listings) == len(catalog.files):
        return catalog
    return build_catalog(catalog.store, listings, catalog.format, catalog.format_options)
