"""Photos of about 500x375 and 115 KB: shuffle, random resized crop to 224, flip."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.environments import DALI
from benchmarks.inputs.photos import BATCH_SIZE, PHOTOS, SIDE, Photos, id_of, label_of
from benchmarks.loops import OURS, our_batches, prefetched, shuffled_indexes
from benchmarks.measures import Batch, epoch_of_batches
from benchmarks.model import CORES, Contender, Source, Target, Workload

AREAS, RATIOS = (0.08, 1.0), (3 / 4, 4 / 3)


def random_box(width: int, height: int) -> tuple[int, int, int, int]:
    """Left, top, right and bottom of a crop, distributed as torchvision's RandomResizedCrop."""
    for _ in range(10):
        area = width * height * random.uniform(*AREAS)
        ratio = math.exp(random.uniform(*map(math.log, RATIOS)))
        wide, high = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if wide <= width and high <= height:
            left, top = random.randint(0, width - wide), random.randint(0, height - high)
            return left, top, left + wide, top + high
    return 0, 0, width, height


def reduction(box: Sequence[int]) -> int:
    """By how much the decoder may shrink a photo while the crop keeps enough pixels."""
    shortest = min(box[2] - box[0], box[3] - box[1])
    return next((factor for factor in (4, 2) if shortest >= SIDE * factor), 1)


def labelled(ids: np.ndarray, images: np.ndarray) -> Batch:
    import torch

    columns = {"id": ids, "label": label_of(ids), "image": images}
    return {name: torch.from_numpy(column) for name, column in columns.items()}


def ours(
    source: Source, read: Callable[..., Iterator[Batch]] = our_batches, **options: Any
) -> Iterator[Batch]:
    from unischema_io import augment

    steps = [augment.RandomResizedCrop(SIDE), augment.RandomHorizontalFlip()]
    return read(source, BATCH_SIZE, augment={"image": steps}, **options)


class PillowPhotos:
    def __init__(self, files: Sequence[str]) -> None:
        self.files = files

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> dict[str, Any]:
        from PIL import Image

        with Image.open(self.files[index]) as photo:
            box = random_box(*photo.size)
            if (factor := reduction(box)) > 1:
                photo.draft("RGB", (photo.width // factor, photo.height // factor))
            crop = photo.resize((SIDE, SIDE), Image.Resampling.BILINEAR, [edge // factor for edge in box])
        if random.random() < 0.5:
            crop = crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return {"id": index, "label": label_of(index), "image": np.array(crop)}


def pillow(source: Source) -> Iterator[Batch]:
    from torch.utils.data import DataLoader

    return iter(DataLoader(PillowPhotos(source.files(".jpg")), BATCH_SIZE, shuffle=True, num_workers=CORES))


def decode_then_crop(encoded: bytes) -> np.ndarray:
    import cv2

    pixels = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR_RGB)
    left, top, right, bottom = random_box(pixels.shape[1], pixels.shape[0])
    return pixels[top:bottom, left:right]


def opencv_batch(ids: np.ndarray, photos: Iterator[bytes], crop: Callable[[bytes], np.ndarray]) -> Batch:
    import cv2

    cv2.setNumThreads(0)
    images = np.empty((len(ids), SIDE, SIDE, 3), np.uint8)
    for image, encoded in zip(images, photos, strict=True):
        cv2.resize(crop(encoded), (SIDE, SIDE), image)
        if random.random() < 0.5:
            cv2.flip(image, 1, image)
    return labelled(ids, images)


def opencv(source: Source, crop: Callable[[bytes], np.ndarray] = decode_then_crop) -> Iterator[Batch]:
    files = source.files(".jpg")

    def load(ids: np.ndarray) -> Batch:
        return opencv_batch(ids, (Path(files[index]).read_bytes() for index in ids), crop)

    return prefetched(load, shuffled_indexes(len(files), BATCH_SIZE))


def dali(source: Source) -> Iterator[Batch]:
    from nvidia.dali import Pipeline, fn

    files = source.files(".jpg")
    pipeline = Pipeline(BATCH_SIZE, num_threads=CORES, device_id=None, seed=0)
    with pipeline:
        encoded, ids = fn.readers.file(files=files, labels=list(map(id_of, files)), shuffle_after_epoch=True)
        crops = fn.decoders.image_random_crop(encoded, random_area=AREAS, random_aspect_ratio=RATIOS)
        images = fn.flip(fn.resize(crops, size=(SIDE, SIDE)), horizontal=fn.random.coin_flip())
        pipeline.set_outputs(ids, images)
    pipeline.build()
    pipeline.schedule_run()
    for batches_left in range(len(files) // BATCH_SIZE, 0, -1):
        ids, images = pipeline.share_outputs()
        batch = labelled(ids.as_array().ravel().astype(np.int64), images.as_array())
        pipeline.release_outputs()
        # `run` would prefetch into the next epoch, at this one's cost.
        if batches_left > pipeline.prefetch_queue_depth:
            pipeline.schedule_run()
        yield batch


def entropy_decode(source: Source) -> Iterator[Batch]:
    import cv2

    files = source.files(".jpg")

    def decode(ids: np.ndarray) -> Batch:
        for index in ids:
            cv2.imdecode(np.fromfile(files[index], np.uint8), cv2.IMREAD_REDUCED_GRAYSCALE_8)
        return {"id": ids}

    return prefetched(decode, shuffled_indexes(len(files), BATCH_SIZE))


def opencv_peer(photos: Photos, loop: Callable[[Source], Iterator[Batch]] = opencv) -> Contender:
    return Contender("opencv", loop, photos.files, needs=["torch", "cv2"], note="threads; no antialiasing")


def contenders(photos: Photos, opencv_loop: Callable[[Source], Iterator[Batch]]) -> list[Contender]:
    return [
        Contender("ours", ours, photos.dataset, "ours", OURS),
        Contender("pillow", pillow, photos.files, needs=["torch", "PIL"], note="torch DataLoader"),
        opencv_peer(photos, opencv_loop),
        Contender("dali", dali, photos.files, needs=["torch", "nvidia.dali"], environment=DALI, note="CPU"),
        Contender(
            "limit", entropy_decode, photos.files, "limit", ["cv2"], note="whole files at 1/8 size, grey"
        ),
    ]


WORKLOAD = Workload(
    "JPEG",
    epoch_of_batches,
    contenders(PHOTOS, opencv),
    [Target("ours", ["dali"], 2), Target("ours", ["pillow"], 2), Target("ours", ["opencv"], 1.2)],
)
