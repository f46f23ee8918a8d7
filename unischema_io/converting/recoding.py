"""Resizes and encodes images anew, as MXNet's im2rec does."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from unischema_io.arguments import whole_number
from unischema_io.codecs import CompressedImageCodec
from unischema_io.codecs.base import work_alone
from unischema_io.codecs.faults import each_cell
from unischema_io.fields import UnischemaField
from unischema_io.readers.augment import Resize
from unischema_io.readers.images import ImagePipeline

_USUAL_QUALITY = 95


@dataclass(frozen=True)
class Recoding:
    """What `convert_dataset` does to each image. With nothing set, the stored files are copied.

    Args:
        resize: the length that the short side gets.
        center_crop: whether to keep only the central square.
        encoding: "jpeg" or "png". By default JPEG if there is a quality, else the field's.
        quality: that of JPEG.
    """

    resize: int | None = None
    center_crop: bool = False
    encoding: str | None = None
    quality: int | None = None

    def __bool__(self) -> bool:
        return self != Recoding()

    def for_field(self, field: UnischemaField) -> tuple[UnischemaField, Callable[[pa.Array], pa.Array]]:
        """For copying: the field as it will be, and a function from its old stored cells to the new."""
        old = field.codec
        encoding = self.encoding or (old.image_codec if self.quality is None else "jpeg")
        kept_quality = old.quality if old.image_codec == "jpeg" else _USUAL_QUALITY
        codec = CompressedImageCodec(encoding, kept_quality if self.quality is None else self.quality)
        size = None if self.resize is None else whole_number("resize", self.resize, 1)
        pipeline = ImagePipeline(field, [Resize(size)]) if size else None
        height, width, *channels = (pipeline.field if pipeline else field).shape
        if self.center_crop:
            height = width = size or (min(height, width) if height and width else None)
        new = field._replace(shape=(height, width, *channels), codec=codec)

        def recode(cell: pa.Array) -> bytes | None:
            if cell.null_count:
                return None
            keys = np.zeros(1, np.uint64)
            [image] = pipeline.run(cell, keys, work_alone) if pipeline else old.decode_column(field, cell)
            return codec.encode(new, _central_square(image) if self.center_crop else image)

        # One at a time, since a batch of photos is large once it is decoded.
        return new, lambda cells: pa.array(
            each_cell(recode, (cells.slice(row, 1) for row in range(len(cells)))), pa.binary()
        )


def _central_square(image: np.ndarray) -> np.ndarray:
    side = min(image.shape[:2])
    top, left = ((size - side) // 2 for size in image.shape[:2])
    return image[top : top + side, left : left + side]
