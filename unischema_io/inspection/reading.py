"""Reads a dataset as training would, to show its first rows or to check them all."""

from dataclasses import asdict
from typing import Any

from unischema_io.codecs.image import image_fields
from unischema_io.errors import DatasetError
from unischema_io.formats.opening import open_catalog
from unischema_io.readers.reader import open_reader
from unischema_io.schema import Unischema
from unischema_io.storage.folder import DatasetFolder
from unischema_io.storage.store import open_store
from unischema_io.writing.progress import progress_bar
from unischema_io.writing.verifying import verify_dataset

_CHECKED_IMAGES = 32  # At a time, since they grow when decoded.


def first_rows(source: Any, count: int, **options: Any) -> tuple[Unischema, list[dict[str, Any]]]:
    with open_reader(source, rows=True, shuffle=False, max_rows=count, **options) as reader:
        return reader.schema, [row._asdict() for row in reader]


def check_dataset(url: str, repair: bool, read: bool, **where: Any) -> dict[str, Any]:
    """`verify_dataset` as a report. With `read` every row is decoded too, which needs no manifest."""
    folder = DatasetFolder(*open_store(url, where.get("storage_options")))
    report: dict[str, Any] = {"url": folder.url, "ok": True}
    if repair or not read or folder.store.names(folder.metadata()):
        found = verify_dataset(url, repair, where.get("storage_options"))
        report |= asdict(found) | {"ok": found.ok}
    if read:
        try:
            report["rows_read"] = _read_all(url, where)
        except DatasetError as error:
            report |= {"ok": False, "unreadable": str(error)}
    return report


def _read_all(url: str, where: dict[str, Any]) -> int:
    catalog = open_catalog(url, **where)
    batch_size = _CHECKED_IMAGES if image_fields(catalog.schema.fields) else None
    with (
        open_reader(catalog, batch_size, shuffle=False) as reader,
        progress_bar(None, total := int(catalog.rows.sum()), doing="Reading") as advance,
    ):
        for batch in reader:
            advance(batch[0].shape[0])
    return total
