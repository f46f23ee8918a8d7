"""One value of an image field, as the file that is stored."""

import io
import struct
import zlib
from typing import Any

import numpy as np

from unischema_io.codecs.exact import exactly
from unischema_io.codecs.faults import show
from unischema_io.codecs.image_cells import with_channels
from unischema_io.codecs.nesting import wrong_shape
from unischema_io.errors import CellError
from unischema_io.fields import UnischemaField, shape_fits

_PNG_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}
_PNG_FILTER_UP = 2


def encode_image(field: UnischemaField, value: Any, file_format: str, quality: int) -> bytes:
    """Encode an array or a PIL image. Bytes are taken to be a file already, and their caller checks them."""
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    from PIL import Image

    pixels = _checked(field, _pixels_of(field, value) if isinstance(value, Image.Image) else value)
    channels = pixels.shape[2]
    if channels not in _PNG_COLOUR_TYPES or (file_format == "jpeg" and channels == 4):
        raise CellError(0, f"an image with {channels} channels cannot be stored as {file_format.upper()}")
    if pixels.dtype == np.uint16:
        return _deep_png(pixels)
    file = io.BytesIO()
    Image.fromarray(pixels[..., 0] if channels == 1 else pixels).save(file, file_format, quality=quality)
    return file.getvalue()


def _pixels_of(field: UnischemaField, image: Any) -> np.ndarray:
    """A PIL image, converted as a file of its kind would be when read."""
    is_deep, is_grey = image.mode[0] in "IF", image.mode in ("1", "L")
    if (field.dtype == np.uint16) != is_deep:
        raise CellError(0, f"a PIL image of mode {image.mode} does not fit a {field.dtype} field")
    channels = with_channels(field.shape)[2] or (1 if is_grey else 4 if "A" in image.getbands() else 3)
    if not is_deep and (is_grey or channels > 1):
        image = image.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels])
    pixels = np.asarray(image)
    return pixels[..., None] if pixels.ndim < len(field.shape) else pixels


def _checked(field: UnischemaField, value: Any) -> np.ndarray:
    """The value as (height, width, channels), in the field's dtype."""
    pixels = np.asanyarray(value)
    if not pixels.ndim:
        raise CellError(0, f"expected an array, a PIL image or the bytes of a file, got {show(value)}")
    if not shape_fits(pixels.shape, field.shape):
        raise CellError(0, wrong_shape(field.shape, pixels.shape))
    if not pixels.size or np.ma.is_masked(pixels):
        raise CellError(0, "an image cannot be empty or partly masked")
    if pixels.dtype.kind not in "iu" or (pixels.dtype == np.uint16 and field.dtype == np.uint8):
        raise CellError(0, f"the image is {pixels.dtype}, but the field is {field.dtype}. Convert it first")
    if pixels.dtype != field.dtype:
        pixels = exactly(pixels.reshape(-1), field.dtype).reshape(pixels.shape)
    return np.asarray(pixels).reshape(with_channels(pixels.shape))


def _deep_png(pixels: np.ndarray) -> bytes:
    """Pillow cannot write colour with 16 bits a sample."""
    height, width, channels = pixels.shape
    rows = np.ascontiguousarray(pixels, ">u2").view(np.uint8).reshape(height, -1)
    differences = np.diff(rows, axis=0, prepend=np.uint8(0))
    chunks = [
        b"IHDR" + struct.pack(">IIBB3x", width, height, 16, _PNG_COLOUR_TYPES[channels]),
        b"IDAT" + zlib.compress(np.insert(differences, 0, _PNG_FILTER_UP, axis=1).tobytes()),
        b"IEND",
    ]
    framed = (
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)
