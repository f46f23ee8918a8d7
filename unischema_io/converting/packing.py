"""Packs a folder of images, or those that a `.lst` names, into MXNet's image records, as `im2rec` does."""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from unischema_io.arguments import check_choice
from unischema_io.converting.recoding import Recoding
from unischema_io.cores import Threads, usable_cores
from unischema_io.errors import EncodeError, SchemaError
from unischema_io.fields import UnischemaField
from unischema_io.formats import images
from unischema_io.formats.records.lists import ListedImage, check_paths, read_image_list
from unischema_io.formats.records.mxnet import IMAGE
from unischema_io.schema import Unischema
from unischema_io.storage.folder import DatasetFolder
from unischema_io.storage.listing import locate
from unischema_io.storage.manifest import Manifest
from unischema_io.storage.paths import join, parent_of
from unischema_io.storage.store import Location, open_store
from unischema_io.write import write_dataset
from unischema_io.writing.image_files import load_image
from unischema_io.writing.task import WriteSummary

_IMAGES_AT_ONCE = 256


def pack_images(
    source: Location,
    url: Location,
    *,
    root: Location | None = None,
    resize: int | None = None,
    center_crop: bool = False,
    quality: int | None = None,
    encoding: str | None = None,
    on_bad_rows: str = "raise",
    source_storage_options: Mapping[str, Any] | None = None,
    **write_options: Any,
) -> WriteSummary:
    """Write images as a dataset of `id`, `label` and `image`, in `.rec` files with their `.idx`.

        pack_images("photos", "data/photos", resize=256, quality=90, shuffle=True)

    A JPEG or PNG file is stored unchanged, unless one of the four options below asks for more.

    Args:
        source: a folder, whose sorted subfolders give the labels, or a `.lst` file of ids, labels and paths.
        url: the dataset's folder.
        root: what the paths of a `.lst` are relative to. By default it is the folder of that file.
        resize: the length that the short side gets.
        center_crop: whether to keep only the central square.
        quality: that of JPEG, 95 by default.
        encoding: "jpeg", the default, or "png".
        on_bad_rows: "raise", or "skip" to leave out files that are missing or are no images.
        source_storage_options: passed to fsspec for `source`.
        write_options: those of `write_dataset`, such as `mode`, `shuffle` or `format="mxnet-pb"`.
    """
    check_choice("on_bad_rows", on_bad_rows, ("raise", "skip"))
    skips, recoding = on_bad_rows == "skip", Recoding(resize, center_crop, encoding, quality)
    field, recode = recoding.for_field(IMAGE)
    store, path = open_store(source, source_storage_options)
    name = "images"
    if path.lower().endswith(".lst"):
        listed = read_image_list(store.read_bytes(path), url_of_list := store.url(path))
        store, folder = (store, parent_of(path)) if root is None else open_store(root, source_storage_options)
        check_paths(listed, url_of_list, [folder], "root")
    else:
        listed, folder, classes = _list_folder(source, source_storage_options)
        name += f"_{zlib.crc32(json.dumps(classes).encode()):08x}"  # Records have no place for the classes.
        if write_options.get("mode") == "append":
            _check_same_classes(name, DatasetFolder(*open_store(url, write_options.get("storage_options"))))
    widths = {len(image.labels) for image in listed}
    shape = () if widths <= {1} else (widths.pop() if len(widths) == 1 else None,)
    fields = [UnischemaField("id", np.int64), UnischemaField("label", np.float32, shape), field]

    def row_of(image: ListedImage) -> dict[str, Any] | None:
        file = image.path if image.path.startswith("/") else join(folder, image.path)
        content = load_image(store, file, skips, 'pass on_bad_rows="skip"', recode if recoding else None)
        labels = np.array(image.labels, np.float32)
        row = {"id": image.id, "label": labels if shape else labels[0], "image": content}
        return None if content is None else row

    write_options.setdefault("format", "mxnet-recordio")
    return write_dataset(_in_parallel(row_of, listed), url, Unischema(name, fields), **write_options)


def _check_same_classes(name: str, folder: DatasetFolder) -> None:
    if (manifest := Manifest.load(folder)) and manifest.schema.name != name:
        raise SchemaError(
            f"Cannot append to {folder.url}: it was not packed from a folder with the same subfolders, so a "
            "label could stand for two classes. Give the labels in a .lst file, or overwrite it."
        )


def _list_folder(
    source: Location, options: Mapping[str, Any] | None
) -> tuple[list[ListedImage], str, list[str]]:
    store, listings = locate(source, options, hides=images.is_hidden_among_images)
    found = images.find_images(store, listings)
    labels = {name: label for label, name in enumerate(images.class_names(found))}
    if labels and (stray := next((image for image in found if not image.class_name), None)):
        raise EncodeError(
            f"{store.url(stray.file.path)} is in no class's folder, so it has no label. Move it."
        )
    listed = [
        ListedImage(id, [labels.get(each.class_name or "", 0)], each.path) for id, each in enumerate(found)
    ]
    return listed, listings[0].root, list(labels)


def _in_parallel(row_of: Any, listed: Sequence[ListedImage]) -> Iterator[dict[str, Any]]:
    with Threads(2 * usable_cores(), "unischema-io-pack") as pool:
        for first in range(0, len(listed), _IMAGES_AT_ONCE):
            yield from filter(None, pool.map(row_of, listed[first : first + _IMAGES_AT_ONCE]))
