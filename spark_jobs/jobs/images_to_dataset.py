"""Turns a folder of images, with a subfolder for each class, into a dataset."""

import io
import logging
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from math import ceil
from typing import Any

import numpy as np
from PIL import Image

from unischema_io.codecs import CompressedImageCodec
from unischema_io.errors import CellError, EncodeError, NoDataAvailableError
from unischema_io.fields import UnischemaField
from unischema_io.predicates import col
from unischema_io.readers.options import whole_number
from unischema_io.readers.reader import open_reader
from unischema_io.schema import Unischema
from unischema_io.spark_jobs.jobs.launch import Cluster, launch
from unischema_io.spark_jobs.jobs.settings import Settings
from unischema_io.storage.files import DataFile
from unischema_io.storage.folder import DatasetFolder
from unischema_io.storage.manifest import Manifest
from unischema_io.storage.paths import name_of, relative
from unischema_io.storage.store import WritableStore, open_store
from unischema_io.write import write_dataset
from unischema_io.writing.task import WriteSummary

_KEPT_AS_FILES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png")
_CONVERTED = (".avif", ".bmp", ".gif", ".pgm", ".ppm", ".tif", ".tiff", ".webp")
_PARTITION_BYTES = 256 << 20
_FETCHED_AT_ONCE = 16
# PNG, so that a converted image loses nothing. A JPEG file is stored unchanged all the same.
_IMAGE = UnischemaField("image", np.uint8, (None, None, 3), CompressedImageCodec("png"))

_log = logging.getLogger("unischema_io")


@dataclass(frozen=True, repr=False)
class ImageSettings(Settings):
    skip_bad_images: bool = False


def images_to_dataset(
    cluster: Cluster, source: str, destination: str, settings: ImageSettings
) -> WriteSummary:
    """Write each image with its `path`, `class_name` and `label`, which numbers the sorted subfolders."""
    store, root = open_store(source, settings.source_storage_options)
    files = _find_images(store, root)
    if not files:
        raise NoDataAvailableError(f"There are no images in {store.url(root)}")
    classes = {_class_of(relative(file.path, root)) for file in files}
    labels = _stored_labels(destination, settings) if settings.mode == "append" else {}
    new_classes = sorted(name for name in classes if name and name not in labels)
    labels.update(zip(new_classes, count(max(labels.values(), default=-1) + 1), strict=False))
    schema = Unischema(
        "images",
        [
            UnischemaField("path", np.str_),
            UnischemaField("class_name", np.str_, nullable=None in classes),
            UnischemaField("label", np.int64, nullable=None in classes),
            _IMAGE,
        ],
    )
    partitions = settings.partitions
    if partitions is None:
        partitions = max(cluster.cores, ceil(sum(file.size for file in files) / _PARTITION_BYTES))
    paths = np.array([file.path for file in files], object)
    parts = list(map(list, np.array_split(paths, min(whole_number("partitions", partitions, 1), len(paths)))))
    rows = cluster.spread(parts, partial(_read_rows, store, root, labels, settings.skip_bad_images))
    return write_dataset(rows, destination, schema, **settings.write_options())


def _stored_labels(destination: str, settings: Settings) -> dict[str, int]:
    """An append keeps the labels that the dataset has given."""
    options = settings.storage_options
    if Manifest.load(DatasetFolder(*open_store(destination, options))) is None:
        return {}
    columns, known = ["class_name", "label"], ~col("label").is_null()
    with open_reader(destination, schema_fields=columns, predicate=known, storage_options=options) as batches:
        return {
            name: int(label)
            for batch in batches
            for name, label in zip(batch.class_name, batch.label, strict=True)
        }


def _find_images(store: WritableStore, root: str) -> list[DataFile]:
    """Unlike a dataset's listing this keeps names with a leading underscore, which cameras give."""
    found: list[DataFile] = []
    folders = [root]
    while folders:
        listed = store.map(store.children, folders)
        found += [file for files, _ in listed for file in files if not name_of(file.path).startswith(".")]
        folders = [folder for _, below in listed for folder in below if not name_of(folder).startswith(".")]
    images = [file for file in found if file.path.lower().endswith(_KEPT_AS_FILES + _CONVERTED)]
    if others := sorted({file.path for file in found} - {file.path for file in images}):
        _log.warning(
            "Leaving out %d files that are not named as images, such as %s", len(others), store.url(others[0])
        )
    return sorted(images, key=lambda file: file.path)


def _class_of(path: str) -> str | None:
    return path.partition("/")[0] if posixpath.dirname(path) else None


def _read_rows(
    store: WritableStore, root: str, labels: dict[str, int], skips: bool, paths: list[str]
) -> Iterator[dict[str, Any]]:
    for first in range(0, len(paths), _FETCHED_AT_ONCE):
        group = paths[first : first + _FETCHED_AT_ONCE]
        for path, content in zip(group, store.map(store.read_bytes, group), strict=True):
            try:
                image = _stored_image(path, content)
            except (CellError, OSError, Image.DecompressionBombError) as error:
                problem = f"{store.url(path)}: {error.reason if isinstance(error, CellError) else error}"
                if not skips:
                    raise EncodeError(
                        f"Cannot write {problem}. Remove it, or set skip_bad_images = true."
                    ) from None
                _log.warning("Skipping %s", problem)
                continue
            name = _class_of(inside := relative(path, root))
            yield {"path": inside, "class_name": name, "label": name and labels[name], "image": image}


def _stored_image(path: str, content: bytes) -> bytes:
    """Checked here, where an error can name the file."""
    if path.lower().endswith(_KEPT_AS_FILES):
        return _IMAGE.codec.encode(_IMAGE, content)
    with Image.open(io.BytesIO(content)) as image:
        if image.mode.startswith(("I", "F")):
            raise CellError(0, "it has more than 8 bits a pixel")
        return _IMAGE.codec.encode(_IMAGE, np.asarray(image.convert("RGB")))


if __name__ == "__main__":
    launch(images_to_dataset, ImageSettings)
