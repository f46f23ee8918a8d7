"""Lists a source by the rules of its format: those of a dataset, or those of a folder of images."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from unischema_io.errors import NoDataAvailableError
from unischema_io.formats import format_of, images
from unischema_io.formats.parquet.reader import ParquetReader
from unischema_io.storage.listing import Listing, locate
from unischema_io.storage.local import BytesStore
from unischema_io.storage.paths import is_hidden
from unischema_io.storage.store import Store

_NOTES = ("csv", "jsonl", "text")  # What lies beside the images in a real folder.
_OF_WINDOWS = ("/Thumbs.db", "/desktop.ini")


def locate_data(
    source: Any,
    format: str | None,
    format_options: Mapping[str, Any] | None,
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
    version: int | None = None,
) -> tuple[Store, list[Listing], str | None]:
    """As `locate`, and the format if it is known by now."""
    store, listings, found = _locate(source, format, storage_options, filesystem, version)
    if found is None:
        return store, listings, format
    return store, [images.grouped(store, found, listings[0].root, format_options or {})], "images"


def image_classes(
    source: Any, storage_options: Mapping[str, Any] | None = None, filesystem: Any = None
) -> list[str]:
    """The class names of a folder of images. Each stands at the place of its label."""
    return images.class_names(_locate(source, "images", storage_options, filesystem, None)[2] or [])


def _locate(
    source: Any, format: str | None, *where: Any
) -> tuple[Store, list[Listing], list[images.Image] | None]:
    is_single = isinstance(source, str | bytes | bytearray | memoryview) or not isinstance(source, Iterable)
    sources = [source] if is_single else list(source)
    list_with, passed_over = partial(locate, sources, *where), []

    def hides(name: str) -> bool:
        if name[:1] == "_" and not images.is_hidden_among_images(name):
            passed_over.append(name)
        return is_hidden(name)

    try:
        store, listings = list_with(hides=images.is_hidden_among_images if format == "images" else hides)
    except NoDataAvailableError:
        if format or not any(map(images.is_image, passed_over)):
            raise
        return _locate(sources, "images", *where)
    if not (format == "images" or (format is None and _are_images(listings))):
        return store, listings, None
    if passed_over:
        return _locate(sources, "images", *where)
    if isinstance(store, BytesStore):
        named = set(store.contents)
    else:
        named = {store.resolve(os.fspath(each)) for each in sources}
    return store, listings, images.find_images(store, listings, named)


def _are_images(listings: Sequence[Listing]) -> bool:
    """Whether most files are images, and no other is of a format that holds a dataset."""
    if any(listing.manifest for listing in listings):
        return False
    paths = [
        file.path for listing in listings for file in listing.files if not file.path.endswith(_OF_WINDOWS)
    ]
    others = [path for path in paths if not images.is_image(path)]
    return 2 * len(others) < len(paths) and not any(
        format_of(path) not in (*_NOTES, "parquet") or path.lower().endswith(ParquetReader.extensions)
        for path in others
    )
