"""Turns a folder of images, with a subfolder for each class, into a dataset."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count, pairwise
from math import ceil
from typing import Any

import numpy as np

from unischema_io.arguments import whole_number
from unischema_io.formats.images import (
    Image,
    class_names,
    find_images,
    image_schema,
    is_hidden_among_images,
)
from unischema_io.spark_jobs.jobs.launch import Cluster, launch
from unischema_io.spark_jobs.jobs.settings import Settings
from unischema_io.storage.listing import Listing
from unischema_io.storage.store import WritableStore, open_store
from unischema_io.write import write_dataset
from unischema_io.writing.image_files import labels_after_append, load_image
from unischema_io.writing.task import WriteSummary

_PARTITION_BYTES = 256 << 20
_FETCHED_AT_ONCE = 16


@dataclass(frozen=True, repr=False)
class ImageSettings(Settings):
    skip_bad_images: bool = False


def images_to_dataset(
    cluster: Cluster, source: str, destination: str, settings: ImageSettings
) -> WriteSummary:
    """Write each image with its `path`, `class_name` and `label`, which numbers the sorted subfolders."""
    store, root = open_store(source, settings.source_storage_options)
    files = store.walk(root, hides=is_hidden_among_images).files
    images = find_images(store, [Listing(files, None, root)])
    has_nulls = not all(image.class_name for image in images)
    labels = dict(zip(class_names(images), count()))
    if settings.mode == "append":
        labels = labels_after_append(labels, destination, settings.storage_options)
    schema = image_schema(has_classes=True, has_nulls=has_nulls)
    partitions = settings.partitions
    if partitions is None:
        partitions = max(cluster.cores, ceil(sum(image.file.size for image in images) / _PARTITION_BYTES))
    cuts = np.linspace(
        0, len(images), min(whole_number("partitions", partitions, 1), len(images)) + 1, dtype=int
    )
    parts = [images[start:stop] for start, stop in pairwise(cuts)]
    rows = cluster.spread(parts, partial(_read_rows, store, labels, settings.skip_bad_images))
    return write_dataset(rows, destination, schema, **settings.write_options())


def _read_rows(
    store: WritableStore, labels: dict[str, int], skips: bool, images: list[Image]
) -> Iterator[dict[str, Any]]:
    load = partial(load_image, store, skips=skips, how_to_skip="set skip_bad_images = true")
    for first in range(0, len(images), _FETCHED_AT_ONCE):
        group = images[first : first + _FETCHED_AT_ONCE]
        contents = store.map(load, [image.file.path for image in group])
        for (_, path, name), content in zip(group, contents, strict=True):
            if content is not None:
                yield {"path": path, "class_name": name, "label": name and labels[name], "image": content}


if __name__ == "__main__":
    launch(images_to_dataset, ImageSettings)
