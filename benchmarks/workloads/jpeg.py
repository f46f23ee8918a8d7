"""Photos of about 500x375 and 115 KB: shuffle, random resized crop to 224, flip."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import loaders
from benchmarks.environments import DALI
from benchmarks.inputs import packed
from benchmarks.inputs.photos import BATCH_SIZE, PHOTOS, SIDE, Photos, id_of, label_of
from benchmarks.loops import OURS, Spread, our_batches, prefetched, shuffled_indexes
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


def opencv(
    source: Source, crop: Callable[[bytes], np.ndarray] = decode_then_crop, spread: Spread = prefetched
) -> Iterator[Batch]:
    files = source.files(".jpg")

    def load(ids: np.ndarray) -> Batch:
        return opencv_batch(ids, (Path(files[index]).read_bytes() for index in ids), crop)

    return spread(load, shuffled_indexes(len(files), BATCH_SIZE))


def opencv_records(records: Sequence[bytes]) -> Batch:
    ids = np.array([int.from_bytes(record[: packed.ID_BYTES], "little") for record in records])
    return opencv_batch(ids, (memoryview(record)[packed.ID_BYTES :] for record in records), decode_then_crop)


def tf_crop(encoded: Any) -> Any:
    import tensorflow as tf

    start, size, _ = tf.image.sample_distorted_bounding_box(
        tf.image.extract_jpeg_shape(encoded),
        tf.zeros([0, 0, 4]),
        min_object_covered=0,
        aspect_ratio_range=RATIOS,
        area_range=AREAS,
        use_image_if_no_bounding_boxes=True,
    )
    pixels = tf.image.decode_and_crop_jpeg(encoded, tf.concat([start[:2], size[:2]], 0), channels=3)
    return tf.image.random_flip_left_right(tf.cast(tf.image.resize(pixels, [SIDE, SIDE]), tf.uint8))


def tf_data(source: Source) -> Iterator[Batch]:
    import tensorflow as tf

    def parse(record: Any) -> tuple[Any, Any]:
        id = tf.io.decode_raw(tf.strings.substr(record, 0, packed.ID_BYTES), tf.int64)[0]
        return id, tf_crop(tf.strings.substr(record, packed.ID_BYTES, -1))

    rows = loaders.tf_records(JOB, source).map(parse, tf.data.AUTOTUNE, False)
    for tensors in rows.batch(BATCH_SIZE).prefetch(2):
        ids, images = (np.asarray(memoryview(tensor)) for tensor in tensors)
        yield {"id": ids, "label": label_of(ids), "image": images}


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
    return Contender(
        "opencv",
        loop,
        photos.files,
        needs=["torch", "cv2"],
        note="threads; no antialiasing",
        title="OpenCV loop",
    )


def contenders(photos: Photos, opencv_loop: Callable[[Source], Iterator[Batch]]) -> list[Contender]:
    return [
        Contender("ours", ours, photos.dataset, "ours", OURS),
        Contender(
            "pillow", pillow, photos.files, needs=["torch", "PIL"], title="torch DataLoader with Pillow"
        ),
        opencv_peer(photos, opencv_loop),
        Contender(
            "dali",
            dali,
            photos.files,
            needs=["torch", "nvidia.dali"],
            environment=DALI,
            note="on the CPU",
            title="DALI",
        ),
        Contender(
            "limit", entropy_decode, photos.files, "limit", ["cv2"], note="whole files at 1/8 size, grey"
        ),
    ]


JOB = loaders.Job("photos", BATCH_SIZE, buffer_rows=256, collate=opencv_records)
BY_OPENCV = "OpenCV decodes; no antialiasing"
CONTENDERS = [
    *contenders(PHOTOS, opencv),
    *loaders.on_records(
        JOB, dict.fromkeys(["mosaic", "litdata", "webdataset", "grain", "ray"], 0), BY_OPENCV
    ),
    loaders.peer(
        "spdl", "SPDL", "spdl.pipeline", partial(opencv, spread=loaders.spdl_map), PHOTOS.files, BY_OPENCV
    ),
    Contender(
        "tf.data",
        tf_data,
        packed.Packed("photos", packed.tfrecord),
        needs=["tensorflow"],
        note="TFRecord files; decodes only the crop; no antialiasing",
    ),
]

WORKLOAD = Workload(
    "JPEG",
    epoch_of_batches,
    CONTENDERS,
    [
        Target(
            "ours", [each.name for each in CONTENDERS if each.role == "peer"], 2, label="fastest of all peers"
        ),
        Target("ours", ["dali"], 2, label="against DALI"),
        Target("ours", ["pillow"], 2, label="against Pillow"),
        Target("ours", ["opencv"], 1.2, label="against OpenCV", charted=False),
    ],
)
