"""Image files on their way into a dataset: their contents, and the labels of their classes."""

import logging
from collections.abc import Callable, Iterable, Mapping
from itertools import count
from typing import Any

import pyarrow as pa

from unischema_io.errors import CellError, EncodeError
from unischema_io.formats.images import as_jpeg_or_png, image_field
from unischema_io.formats.opening import open_catalog
from unischema_io.formats.sweep import sweep
from unischema_io.storage.folder import DatasetFolder
from unischema_io.storage.manifest import Manifest
from unischema_io.storage.store import Location, WritableStore, open_store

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
    try:  # Checked here, where an error can still name the file.
        cells = _IMAGE.codec.encode_column(_IMAGE, [as_jpeg_or_png(store.read_bytes(path))])
        return (recode(cells) if recode else cells)[0].as_py()
    except (CellError, ValueError, FileNotFoundError) as error:
        reason = error.reason if isinstance(error, CellError) else getattr(error, "strerror", error)
        problem = f"{store.url(path)}: {reason}"
        if not skips:
            raise EncodeError(f"Cannot write {problem}. To leave such files out, {how_to_skip}.") from error
        _log.warning("Skipping %s", problem)
        return None


def labels_after_append(
    classes: Iterable[str], url: Location, storage_options: Mapping[str, Any] | None
) -> dict[str, int]:
    """The labels that the dataset has given, and the next ones for those of `classes` that it lacks."""
    labels: dict[str, int] = {}
    if Manifest.load(DatasetFolder(*open_store(url, storage_options))) is not None:
        catalog, columns = open_catalog(url, storage_options=storage_options), ["class_name", "label"]
        for part in sweep(catalog, columns) if catalog.schema.fields.keys() >= set(columns) else ():
            labels.update(zip(*part.batch.drop_null().to_pydict().values(), strict=True))
    added = [name for name in classes if name not in labels]
    return labels | dict(zip(added, count(max(labels.values(), default=-1) + 1)))
