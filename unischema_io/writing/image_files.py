"""Loads an image file for a dataset. It is checked here, where an error can still name the file."""

import logging
from collections.abc import Callable

import pyarrow as pa

from unischema_io.errors import CellError, EncodeError
from unischema_io.formats.images import as_jpeg_or_png, image_field
from unischema_io.storage.base import WritableStore

_IMAGE = image_field()
_log = logging.getLogger("unischema_io")


def load_image(
    store: WritableStore,
    path: str,
    skips: bool,
    how_to_skip: str,
    recode: Callable[[pa.Array], pa.Array] | None = None,
) -> bytes | None:
    """The file as a field stores it. One that is missing or bad raises or, with `skips`, gives None."""
    try:
        cells = _IMAGE.codec.encode_column(_IMAGE, [as_jpeg_or_png(store.read_bytes(path))])
        return (recode(cells) if recode else cells)[0].as_py()
    except (CellError, ValueError, FileNotFoundError) as error:
        reason = error.reason if isinstance(error, CellError) else getattr(error, "strerror", error)
        problem = f"{store.url(path)}: {reason}"
        if not skips:
            raise EncodeError(f"Cannot write {problem}. To leave such files out, {how_to_skip}.") from error
        _log.warning("Skipping %s", problem)
        return None
