"""Where an image iterator's images and labels come from: records, a dataset, or a list of files."""

import os
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from unischema_io.errors import DatasetError, DecodeError, NoDataAvailableError
from unischema_io.formats.catalog import Catalog
from unischema_io.formats.images import Image, grouped
from unischema_io.formats.opening import build_catalog
from unischema_io.formats.records.lists import ListedImage, check_paths, read_image_list, read_index
from unischema_io.predicates import as_predicate, col
from unischema_io.readers.augment import Step
from unischema_io.readers.blocks import Block
from unischema_io.readers.decode import field_named
from unischema_io.readers.options import ReaderOptions
from unischema_io.readers.reader import Reader, open_reader
from unischema_io.readers.sources import open_source
from unischema_io.storage.paths import join
from unischema_io.storage.store import open_store

# Gives the labels of a block's rows.
Labels = Callable[[Block], np.ndarray]


@dataclass(frozen=True)
class ImageSource:
    """`ImageIter`'s arguments of these names."""

    path_imgrec: Any
    path_imgidx: Any
    path_imglist: Any
    imglist: Sequence[Any] | None
    path_root: Any
    image_field: str
    label_field: str


class _List(NamedTuple):
    keys: np.ndarray
    labels: np.ndarray
    paths: list[str]


def shard_options(part_index: int, num_parts: int) -> dict[str, int]:
    """None for MXNet's defaults, which in a process group would give every rank all rows by accident."""
    return {} if (part_index, num_parts) == (0, 1) else {"cur_shard": part_index, "shard_count": num_parts}


def open_images(
    source: ImageSource, channels: int, steps: list[Step] | None, keywords: dict[str, Any]
) -> tuple[Reader, Labels]:
    options = ReaderOptions.from_keywords(keywords)
    listed = _list_of(source, options)
    labels: Labels
    names: list[str] = []
    if source.path_imgrec:
        catalog = open_source(source.path_imgrec, options)
        if catalog.format == "images" and channels != 3:  # A folder converts its files as it is told.
            settings = {"channels": channels, **(options.format_options or {})}
            catalog = open_source(source.path_imgrec, replace(options, format_options=settings))
        if listed is None:
            names, labels = [source.label_field], lambda block: block.columns[source.label_field]
        else:
            names, labels = ["id"], partial(_labels_by_id, listed, np.argsort(listed.keys))
        if source.path_imgidx:
            keywords = _only_indexed(catalog, source.path_imgidx, options, keywords)
    elif listed is not None:
        catalog = _catalog_of(listed.paths, source.path_root, channels, options)
        labels = partial(_labels_by_row, listed)
    else:
        raise ValueError("Say where the images are: pass path_imgrec, path_imglist or imglist.")
    image = field_named(catalog.schema, source.image_field, "image_field")
    if catalog.format.startswith("mxnet"):  # Records do not say how many channels their images have.
        image = image._replace(shape=(None, None, channels))
    augment = None if steps is None else {image.name: steps}
    return open_reader(catalog, schema_fields=[image, *names], augment=augment, **keywords), labels


def _list_of(source: ImageSource, options: ReaderOptions) -> _List | None:
    if source.path_imglist:
        content, where = _read(source.path_imglist, options)
        images = read_image_list(content, where)
        if not source.path_imgrec:
            roots = [source.path_root] if source.path_root else [".", os.path.dirname(source.path_imglist)]
            roots = [open_store(root, options.storage_options, options.filesystem)[1] for root in roots]
            check_paths(images, where, roots, "path_root")
    elif source.imglist is not None:
        images, where = list(starmap(_listed_image, enumerate(source.imglist, 1))), "imglist"
    else:
        return None
    if not images:
        raise NoDataAvailableError(f"{where} lists no images.")
    keys, labels, paths = zip(*images, strict=True)
    if odd := next((each for each in images if len(each.labels) != len(labels[0])), None):
        raise DatasetError(
            f"In {where}, {odd.path} has {len(odd.labels)} labels, and the first image {len(labels[0])}."
        )
    return _List(np.array(keys), np.array(labels), list(paths))


def _listed_image(number: int, entry: Any) -> ListedImage:
    try:
        *labels, path = entry
        return ListedImage(number, np.array(labels, np.float64).ravel().tolist(), os.fspath(path))
    except (TypeError, ValueError):
        raise DatasetError(
            f"Entry {number} of imglist should be labels and then a path, but is {entry!r}."
        ) from None


def _read(url: Any, options: ReaderOptions) -> tuple[bytes, str]:
    """A file's content, and its name for messages."""
    store, path = open_store(url, options.storage_options, options.filesystem)
    return store.read_bytes(path), store.url(path)


def _catalog_of(paths: Sequence[str], root: Any, channels: int, options: ReaderOptions) -> Catalog:
    """The files in this order, so that a row's id is its place in the list."""
    store, root = open_store(root or ".", options.storage_options, options.filesystem)

    def find(path: str) -> Image:
        whole = os.path.join(root, path) if store.is_local else join(root, path)
        if (file := store.stat(whole)) is None:
            raise store.not_found(whole)
        return Image(file, path, None)

    settings = {"channels": channels}
    return build_catalog(store, [grouped(store, store.map(find, paths), root, settings)], "images", settings)


def _only_indexed(
    catalog: Catalog, url: Any, options: ReaderOptions, keywords: dict[str, Any]
) -> dict[str, Any]:
    """An index that lists only some records selects them, as it does in MXNet."""
    content, where = _read(url, options)
    if _written_checksum(catalog, where) not in (None, zlib.crc32(content)):
        raise DecodeError(
            f"{where} is not the index that was written. Restore it, or leave path_imgidx out. To choose "
            "records, give a changed index another name."
        )
    keys = [key for key, _ in read_index(content, where)]
    if len(keys) == catalog.rows.sum():
        return keywords
    try:
        indexed = col("id").isin(list(map(int, keys)))
    except ValueError as error:
        raise DecodeError(f"{where} has a key that is no record's id: {error}.") from None
    with open_reader(catalog, rows=True, schema_fields=["id"], predicate=indexed) as reader:
        if len(reader) != len(keys):
            raise DatasetError(f"{where} has {len(keys)} keys, but {len(reader)} records have those as ids.")
    others = as_predicate(options.predicate, None)
    return {**keywords, "predicate": indexed if others is None else indexed & others}


def _written_checksum(catalog: Catalog, url: str) -> int | None:
    """That of an index, if the dataset's manifest has one for it."""
    manifests = [listing.manifest for listing in catalog.listings if listing.manifest]
    files = (pair for manifest in manifests for pair in zip(manifest.files, manifest.entries, strict=True))
    known = (pair for file, entry in files for pair in entry.companions_of(file.path).items())
    return next((crc for path, crc in known if catalog.store.url(path) == url), None)


def _labels_by_row(listed: _List, block: Block) -> np.ndarray:
    return listed.labels[block.row_ids]


def _labels_by_id(listed: _List, order: np.ndarray, block: Block) -> np.ndarray:
    ids = block.columns["id"]
    places = order[np.searchsorted(listed.keys, ids, sorter=order).clip(max=len(order) - 1)]
    if len(unlisted := ids[listed.keys[places] != ids]):
        raise DatasetError(f"The list of labels has no entry for the record with the id {unlisted[0]}.")
    return listed.labels[places]
