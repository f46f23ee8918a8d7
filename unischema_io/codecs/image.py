"""Images as JPEG or PNG files, one per cell."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.codecs.base import Share, work_alone
from unischema_io.codecs.checked import CheckedCodec
from unischema_io.codecs.columns import bytes_column
from unischema_io.codecs.faults import each_cell
from unischema_io.codecs.image_cells import ImageCells, around_nulls, new_batch, with_channels
from unischema_io.codecs.image_encoding import encode_image
from unischema_io.codecs.nesting import as_arrays
from unischema_io.codecs.types import is_bytes
from unischema_io.errors import SchemaError
from unischema_io.fields import UnischemaField

_FORMATS = {"png": "png", "jpeg": "jpeg", "jpg": "jpeg"}


class CompressedImageCodec(CheckedCodec):
    """Stores each image as a file: `"png"`, which is lossless, or `"jpeg"` at `quality` 0 to 100.

    A value is an array, a PIL image, or the bytes of a JPEG or PNG file, which are stored unchanged.
    """

    def __init__(self, image_codec: str = "png", quality: int = 80) -> None:
        name = _FORMATS.get(str(image_codec).lower().lstrip("."))
        if name is None:
            raise SchemaError(f"image_codec must be 'png' or 'jpeg', not {image_codec!r}")
        if not isinstance(quality, Integral) or not 0 <= quality <= 100:
            raise SchemaError(f"quality must be an integer from 0 to 100, not {quality!r}")
        self.image_codec: str = name
        self.quality: int = int(quality)

    def settings(self) -> dict[str, Any]:
        return {"image_codec": self.image_codec, "quality": self.quality}

    def storage_type(self, field: UnischemaField) -> pa.DataType:
        is_png = self.image_codec == "png"
        if (
            len(field.shape) not in (2, 3)
            or 0 in field.shape
            or with_channels(field.shape)[2] not in ((1, 3, 4, None) if is_png else (1, 3, None))
            or field.dtype not in ((np.uint8, np.uint16) if is_png else (np.uint8,))
        ):
            raise self.misfit(
                field,
                "shapes (height, width) and (height, width, channels): as JPEG, uint8 with 1 or 3 channels; "
                "as PNG, uint8 or uint16 with 1, 3 or 4. Other arrays need no codec",
            )
        return pa.binary()

    def encode_present(self, field: UnischemaField, values: Any) -> pa.Array:
        stored = self.storage_type(field)
        if not (isinstance(values, pa.Array) and is_bytes(values.type)):
            cells = as_arrays(field, values) if isinstance(values, pa.Array) else values
            files = each_cell(lambda cell: encode_image(field, cell, self.image_codec, self.quality), cells)
            values = bytes_column(files)
        ImageCells.of_files(field, values)
        return values if values.type == stored else values.cast(stored)

    def decode_present(
        self, field: UnischemaField, column: pa.Array, share: Share = work_alone
    ) -> np.ndarray:
        cells = ImageCells.of_files(field, column)
        batch, memory, starts = new_batch(field.shape, cells.shapes, field.dtype)
        cells.render_into(memory, starts, share)
        return batch

    def decode_column(self, field: UnischemaField, column: pa.Array, share: Share = work_alone) -> np.ndarray:
        return around_nulls(column, lambda present, _: self.decode_present(field, present, share))


def image_fields(fields: Mapping[str, UnischemaField]) -> list[str]:
    """The names of the fields that hold image files."""
    return [name for name, field in fields.items() if isinstance(field.codec, CompressedImageCodec)]
