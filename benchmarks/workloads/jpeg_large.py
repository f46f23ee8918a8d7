"""The JPEG job on photos of 2000x1500. Pillow and OpenCV shrink while they decode, where the crop allows."""

import io
from functools import partial

import numpy as np

from benchmarks.inputs.photos import LARGE_PHOTOS
from benchmarks.measures import epoch_of_batches
from benchmarks.model import Target, Workload
from benchmarks.workloads import jpeg


def decode_reduced_then_crop(encoded: bytes) -> np.ndarray:
    import cv2
    from PIL import Image

    box = jpeg.random_box(*Image.open(io.BytesIO(encoded)).size)
    factor = jpeg.reduction(box)
    size = {1: 0, 2: cv2.IMREAD_REDUCED_GRAYSCALE_2, 4: cv2.IMREAD_REDUCED_GRAYSCALE_4}[factor]
    pixels = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR_RGB | size)
    left, top, right, bottom = (edge // factor for edge in box)
    return pixels[top:bottom, left:right]


WORKLOAD = Workload(
    "Large JPEG",
    epoch_of_batches,
    jpeg.contenders(LARGE_PHOTOS, partial(jpeg.opencv, crop=decode_reduced_then_crop)),
    [Target("ours", ["dali", "opencv", "pillow"], 2)],
)
