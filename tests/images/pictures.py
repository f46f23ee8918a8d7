"""Images and short cuts for the tests of decoding and augmentation."""

import io
from functools import cache

import numpy as np
import pyarrow as pa
import skimage.data
from PIL import Image

from unischema_io.codecs.image import CompressedImageCodec
from unischema_io.fields import UnischemaField
from unischema_io.readers.images import ImagePipeline


def image_field(shape=(None, None, 3), dtype=np.uint8, codec="png"):
    return UnischemaField("image", dtype, shape, CompressedImageCodec(codec), nullable=True)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


@cache
def photo(height, width):
    return np.asarray(Image.fromarray(skimage.data.astronaut()).resize((width, height), Image.BICUBIC))


def encoded(pixels, kind="png", mode=None, **options):
    image, file = Image.fromarray(pixels), io.BytesIO()
    (image.convert(mode) if mode else image).save(file, kind, **options)
    return file.getvalue()


def opened(file, mode="RGB"):
    return Image.open(io.BytesIO(file)).convert(mode)


def keys(count, first=0):
    return np.arange(first, first + count, dtype=np.uint64)


def decode(files, field=None):
    field = field or image_field()
    return field.codec.decode_column(field, pa.array(files, pa.binary()))


def augmented(files, steps, field=None):
    return ImagePipeline(field or image_field(), steps).run(pa.array(files, pa.binary()), keys(len(files)))


def difference(ours, theirs):
    assert ours.shape == np.shape(theirs)
    return np.abs(ours.astype(float) - np.asarray(theirs))


def in_threes(work, count):
    """A `Share` that cuts the work up."""
    for start in range(0, count, 3):
        work(start, min(start + 3, count))


def jpeg_kinds(pixels):
    cmyk = encoded(pixels, "jpeg", "CMYK", quality=90)
    transform = cmyk.index(b"Adobe") + 11
    return {
        "4:2:0": encoded(pixels, "jpeg", quality=90),
        "4:2:2": encoded(pixels, "jpeg", quality=90, subsampling=1),
        "4:4:4": encoded(pixels, "jpeg", quality=100, subsampling=0),
        "optimised": encoded(pixels, "jpeg", quality=92, optimize=True),
        "restarts": encoded(pixels, "jpeg", quality=90, restart_marker_blocks=5),
        "progressive": encoded(pixels, "jpeg", quality=90, progressive=True),
        "grey": encoded(pixels, "jpeg", "L", quality=95),
        "cmyk": cmyk,
        "ycck": cmyk[:transform] + b"\x02" + cmyk[transform + 1 :],
    }
