"""Opens a reader's source, doing no more work than its options need."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from unischema_io.formats.catalog import Catalog
from unischema_io.formats.opening import build_catalog
from unischema_io.readers.options import ReaderOptions
from unischema_io.storage.listing import locate


def open_source(source: Any, options: ReaderOptions) -> Catalog:
    store, listings = locate(source, options.storage_options, options.filesystem, options.version)
    build = partial(build_catalog, store, listings, options.format, options.format_options or {})
    if not options.cache_type or all(listing.manifest for listing in listings):
        return build()
    from unischema_io.readers.cache.listings import CachedListings

    return build(partial(CachedListings, options, listings))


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
