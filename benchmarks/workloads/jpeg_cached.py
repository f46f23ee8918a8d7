"""The JPEG job in later epochs, once `cache_decoded` holds the pixels."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from benchmarks.inputs import with_cache
from benchmarks.inputs.photos import BATCH_SIZE, PHOTOS, SIDE
from benchmarks.loops import OURS, prefetched, shuffled_indexes
from benchmarks.measures import Batch, epoch_of_batches
from benchmarks.model import Contender, Source, Target, Workload
from benchmarks.workloads import jpeg


@cache
def decoded(file: str) -> np.ndarray:
    import cv2

    return cv2.imread(file)


def copy_crops(source: Source) -> Iterator[Batch]:
    files = source.files(".jpg")

    def copy(ids: np.ndarray) -> Batch:
        return {"id": ids, "image": np.stack([decoded(files[index])[:SIDE, :SIDE] for index in ids])}

    return prefetched(copy, shuffled_indexes(len(files), BATCH_SIZE))


WORKLOAD = Workload(
    "JPEG, later epochs",
    epoch_of_batches,
    [
        Contender("ours", partial(jpeg.ours, cache_decoded=True), with_cache(PHOTOS.dataset), "ours", OURS),
        jpeg.opencv_peer(PHOTOS),
        Contender("limit", copy_crops, PHOTOS.files, "limit", ["cv2"], note="copies crops out of memory"),
    ],
    [Target("ours", ["opencv"], 6)],
    passes=5,
)
