"""The JPEG job on 10 classes of 1,000. Rates count kept rows.

Peers select from our files, whose small row groups suit them best, then run the OpenCV loop.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.inputs.photos import PHOTOS, expecting, label_of
from benchmarks.loops import OURS, prefetched, shuffled_indexes
from benchmarks.measures import Batch, epoch_of_batches
from benchmarks.model import Contender, Setup, Source, Target, Workload
from benchmarks.workloads import jpeg
from benchmarks.workloads.selective_table import ENGINES, Select

CLASSES, COPIES = 10, 8


def rare_classes(setup: Setup) -> Source:
    source = PHOTOS.dataset(setup, COPIES)
    return replace(expecting(np.flatnonzero(label_of(np.arange(source.rows)) < CLASSES)), url=source.url)


def ours(source: Source) -> Iterator[Batch]:
    from unischema_io import col

    return jpeg.ours(source, predicate=col("label") < CLASSES)


def peer(select: Select, source: Source) -> Iterator[Batch]:
    kept = select(source.files(".parquet"), "label", CLASSES)
    ids, photos = kept["id"].to_numpy(), kept["image"].to_pylist()

    def load(rows: np.ndarray) -> Batch:
        return jpeg.opencv_batch(ids[rows], (photos[row] for row in rows), jpeg.decode_then_crop)

    # Small batches keep every thread busy on so few rows.
    return prefetched(load, shuffled_indexes(len(ids), 8))


WORKLOAD = Workload(
    "Selective predicate, JPEG",
    epoch_of_batches,
    [
        Contender("ours", ours, rare_classes, "ours", OURS),
        *[
            Contender(name, partial(peer, select), rare_classes, needs=["torch", "cv2", name])
            for name, select in ENGINES.items()
        ],
        Contender("limit", jpeg.entropy_decode, PHOTOS.files, "limit", ["cv2"], note="that of the JPEG job"),
    ],
    [Target("ours", list(ENGINES), 2)],
)
