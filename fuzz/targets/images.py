"""Image headers, our own JPEG and PNG decoders, and cropping and resizing."""

import io
import struct
import warnings
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from unittest import mock

import numpy as np
import pyarrow as pa
from PIL import Image

from fuzz.targets.base import read, target
from unischema_io import CompressedImageCodec, UnischemaField, _native, augment
from unischema_io.codecs.image_cells import ImageCells
from unischema_io.errors import CellError
from unischema_io.readers.images import ImagePipeline

FILTERS = ("nearest", "bilinear", "bicubic", "lanczos", "box", "area", "auto", "random")
PADDINGS = ("constant", "edge", "reflect", "symmetric")
STEPS: list[Callable[[int, int, int], Any]] = [
    lambda h, w, n: augment.Resize((h, w), FILTERS[n % 8], antialias=not n & 8),
    lambda h, w, n: augment.Resize(h, FILTERS[n % 8], h + w, not n & 8),
    lambda h, w, n: augment.CenterCrop((h, w)),
    lambda h, w, n: augment.RandomCrop((h, w), n // 4, True, n, PADDINGS[n % 4]),
    lambda h, w, n: augment.RandomResizedCrop((h, w), interpolation=FILTERS[n % 8], antialias=not n & 8),
    lambda h, w, n: augment.RandomCropOrZoom((h, w), FILTERS[n % 8]),
    lambda h, w, n: augment.RandomHorizontalFlip(1),
    lambda h, w, n: augment.RandomVerticalFlip(1),
]
ENDINGS = [[], [], [augment.RandomContrast(0.5)], [augment.Normalize(), augment.Output("float16", True)]]

_MOST_PIXELS = 2**18  # Larger ones are only slower.


def encoded(height: int, width: int, kind: str, mode: str = "RGB", **options: Any) -> bytes:
    slope = np.add.outer(np.arange(height) * 3, np.arange(width) * 2)[..., None]
    pixels = (slope + np.random.default_rng(0).integers(0, 24, (height, width, 3))).astype(np.uint8)
    image = Image.fromarray(pixels[..., 0].astype(np.uint16) * 257 if mode == "I;16" else pixels)
    image.convert(mode).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def field_of(channels: int | None = 3, dtype: Any = np.uint8) -> UnischemaField:
    return UnischemaField("image", dtype, (None, None, channels), CompressedImageCodec("png"))


def rendered(
    field: UnischemaField, steps: list, content: bytes, vector_code: bool, own_decoders: bool
) -> Any:
    """On a new thread, whose scratch memory is no larger than this image needs, so that overruns show."""

    def render() -> Any:
        column = pa.array([content], pa.binary())
        if ImageCells.of_files(field, column).shapes[0, :2].prod() > _MOST_PIXELS:
            raise CellError(0, "too large to try")
        if not steps:
            return field.codec.decode_column(field, column)[0]
        return ImagePipeline(field, steps).run(column, np.array([len(content)], np.uint64))[0]

    _native.set_image_fast_paths(vector_code, own_decoders)
    try:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(render).result()
    finally:
        _native.set_image_fast_paths(True, True)


def compared(choice: int, content: bytes) -> None:
    """Where both our decoders and the libraries' accept a file, they give the same pixels. So does a crop."""
    field = field_of([3, None, 1, 4][choice % 4], np.uint16 if choice & 28 == 28 else np.uint8)
    steps = [[], [], [augment.RandomResizedCrop(16)], [augment.CenterCrop(9)]][choice >> 6]
    steps = steps * (choice & 31 == 0)
    ours, theirs = (rendered(field, steps, content, not choice & 32, own) for own in (True, False))
    assert np.array_equal(ours, theirs)
    if choice >> 6 == 3 and steps:
        whole = rendered(field, [], content, True, True)
        top, left = (round((size - 9) / 2) for size in whole.shape[:2])
        assert min(whole.shape[:2]) < 9 or np.array_equal(ours, whole[top : top + 9, left : left + 9])


def jpeg_seeds() -> list[tuple[int, bytes]]:
    kinds = [{}, {"subsampling": 0, "optimize": True}, {"subsampling": 1}, {"restart_marker_blocks": 3}]
    files = [encoded(50, 70, "jpeg", quality=90, **each) for each in kinds]
    files += [encoded(130, 131, "jpeg", "L", quality=20), encoded(9, 17, "jpeg", "CMYK")]
    files += [encoded(20, 20, "jpeg", progressive=True)]
    return [(choice, file) for file in files for choice in (0, 128, 192)]


@target(jpeg_seeds)
def jpeg(choice: int, content: bytes) -> None:
    """It gets a long comment, since small files are left to libjpeg."""
    compared(choice, content[:2] + b"\xff\xfe\x20\0" + bytes(2**13 - 2) + content[2:])


@target(lambda: [encoded(5, 6, kind) for kind in ("bmp", "gif", "tiff", "webp", "ppm")])
def other_images(choice: int, content: bytes) -> None:
    """Pillow reads these, and has many ways to fail."""
    with warnings.catch_warnings(), mock.patch.object(Image, "MAX_IMAGE_PIXELS", _MOST_PIXELS):
        warnings.simplefilter("ignore")
        read(content, format="images", format_options={"channels": [3, 1, 4][choice % 3]})


def chunk(kind: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


@target(lambda: [encoded(7, 19, "png", mode) for mode in ("RGB", "RGBA", "L", "LA", "P", "1", "I;16")])
def png(choice: int, content: bytes) -> None:
    """Its checksums are mended, so that damage gets past them."""
    chunks, at = [content[:8]], 8
    while at + 12 <= len(content):
        body = content[at + 8 : -4][: int.from_bytes(content[at : at + 4], "big")]
        chunks.append(chunk(content[at + 4 : at + 8], body))
        at += len(chunks[-1])
    compared(choice, b"".join(chunks))


@target(lambda: [bytes([3, 20, kind]) + np.random.default_rng(kind).bytes(99) for kind in range(16)])
def png_rows(choice: int, content: bytes) -> None:
    """The bytes are a size, a kind, and what lies beneath the compression."""
    height, width, kind = content[:3].ljust(3, b"\0")
    colour, channels = [(2, 3), (6, 4), (0, 1), (4, 2)][kind % 4]
    depth, height, width = 16 if kind & 12 == 12 else 8, height % 16 + 1, width + 1
    rows = np.resize(np.frombuffer(content + b"\0", np.uint8), (height, 1 + width * channels * depth // 8))
    rows[:, 0] %= 6 if kind & 16 else 5
    header = struct.pack(">2I5B", width, height, depth, colour, 0, 0, 0)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows, 1)) + chunk(b"IEND", b"")
    compared(choice, b"\x89PNG\r\n\x1a\n" + chunks)


@target(lambda: [(kind, bytes([140, 170, kind, 30, 50, 1, kind + 3, 9, 70, 2])) for kind in range(16)])
def geometry(choice: int, content: bytes) -> None:
    """The bytes are an image's size and up to three steps. Vector code must agree with the plain code."""
    height, width, *numbers = content[:14].ljust(2, b"\0")
    quadruples = zip(*[iter(numbers)] * 4, strict=False)
    steps = [STEPS[kind % len(STEPS)](h + 1, w + 1, n) for kind, h, w, n in quadruples]
    channels = [3, 3, 1, 4][choice % 4]
    file = encoded(height + 1, width + 1, "jpeg" if choice & 4 else "png", "L" if channels == 1 else "RGB")
    steps += ENDINGS[choice >> 6] * (channels == 3)
    fast, slow = (rendered(field_of(channels), steps, file, vector, True) for vector in (True, False))
    assert np.array_equal(fast, slow)
