"""Thumbnails, as `data:` URLs."""

import base64
import io
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image

from unischema_io.codecs import CompressedImageCodec, codec_for
from unischema_io.errors import DatasetError
from unischema_io.formats.catalog import Catalog
from unischema_io.formats.sweep import sweep
from unischema_io.inspection.sampling import spread_pieces
from unischema_io.inspection.values import brief
from unischema_io.schema import Unischema

_SIDE, _LEAST_SIDE = 160, 8


def is_picture(dtype: np.dtype, shape: Sequence[int | None]) -> bool:
    """Whether arrays like this are taken for images."""
    has_channels = len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4))
    return dtype == np.uint8 and has_channels and all(n is None or n >= _LEAST_SIDE for n in shape[:2])


def thumbnail(pixels: np.ndarray) -> str:
    pixels = np.asarray(pixels >> 8 if pixels.dtype == np.uint16 else pixels, np.uint8)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    kind = "jpeg" if max(image.size) > _SIDE and image.mode != "RGBA" else "png"
    image.thumbnail((_SIDE, _SIDE))
    image.save(file := io.BytesIO(), kind, quality=80)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def thumbnails_of(catalog: Catalog, schema: Unischema, captions: list[str], count: int) -> dict[str, Any]:
    """For each image field, about `count` pictures from all over the dataset, with the caption field."""
    found: dict[str, list[dict[str, str]]] = {
        name: []
        for name, field in schema.fields.items()
        if isinstance(field.codec, CompressedImageCodec) or is_picture(field.dtype, field.shape)
    }
    pieces = np.sort(spread_pieces(catalog)[:count])
    if not found or not len(pieces):
        return {}

    def cell(name: str, row: int) -> Any:
        field = schema.fields[name]
        return codec_for(field).decode_column(field, batch[name].slice(row, 1))[0]

    parts = sweep(catalog, list(dict.fromkeys([*found, *captions])), pieces, piece_bytes=0)
    for (batch, *_), wanted in zip(parts, np.bincount(np.arange(count) % len(pieces)), strict=False):
        for row in np.linspace(0, len(batch), min(len(batch), wanted), endpoint=False, dtype=int):
            for name, pictures in found.items():
                with suppress(DatasetError):  # The column's statistics tell of a bad cell.
                    if batch[name][row].is_valid and (pixels := cell(name, row)).size:
                        caption = "".join(brief(cell(each, row)) for each in captions)
                        pictures.append({"url": thumbnail(pixels), "caption": caption})
    return found
