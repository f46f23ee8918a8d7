"""Reads a dataset as training would: to show rows, to check them all, or to time it."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from unischema_io.codecs import CompressedImageCodec
from unischema_io.errors import DatasetError, NoDataAvailableError, SchemaError
from unischema_io.formats.opening import open_catalog
from unischema_io.readers.augment import RandomResizedCrop
from unischema_io.readers.options import ReaderOptions
from unischema_io.readers.pool import Pool
from unischema_io.readers.reader import open_reader
from unischema_io.readers.sources import open_source
from unischema_io.schema import Unischema
from unischema_io.storage.folder import DatasetFolder
from unischema_io.storage.store import open_store
from unischema_io.writing.progress import progress_bar
from unischema_io.writing.verifying import verify_dataset

_CHECKED_IMAGES = 32  # At a time, since they grow when decoded.
_FEWER_COLUMNS = "Read only the fields that the model needs (schema_fields)."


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
    batch_size = _CHECKED_IMAGES if image_fields(catalog.schema) else None
    with (
        open_reader(catalog, batch_size, shuffle=False) as reader,
        progress_bar(None, total := int(catalog.rows.sum()), doing="Reading") as advance,
    ):
        for batch in reader:
            advance(_rows_in(batch))
    return total


def measure_dataset(
    source: Any, batch_size: int | None = 256, seconds: float = 5, crop: int | None = None, **options: Any
) -> dict[str, Any]:
    """Read for some seconds with the readers' `options`, and report the rate and the slowest stage.

    Without a `batch_size` it reads row by row. `crop` is the size of a random resized crop of each image.
    """
    opened = time.perf_counter()
    checked = ReaderOptions.from_keywords(options)
    catalog = open_source(source, checked)
    if not catalog.rows.sum():
        raise NoDataAvailableError("The dataset has no rows to measure.")
    chosen = checked.schema_fields
    images = image_fields(catalog.schema.create_schema_view(chosen) if chosen else catalog.schema)
    if crop and not images:
        raise SchemaError("There is no image field to crop.")
    augment = {name: [RandomResizedCrop(crop)] for name in images} if crop else None
    with (
        open_reader(
            catalog, batch_size, not batch_size, num_epochs=None, augment=augment, **options
        ) as reader,
        progress_bar(None, doing="Reading") as advance,
    ):
        started, first, rows = time.perf_counter(), 0.0, 0
        for item in reader:
            count, now = _rows_in(item) if batch_size else 1, time.perf_counter()
            rows, first = rows + count, first or now - opened
            advance(count)
            if now - started >= seconds:
                break
        elapsed, diagnostics = now - started, reader.diagnostics
    with Pool.for_options(checked, catalog.store.is_local) as pool:
        workers, readers = max(pool.workers, 1), max(pool.readers, 1)
    spent = dict(diagnostics["seconds"])
    waited = spent.pop("wait")
    # Remote reads have many more threads than the other stages, so plain seconds would not compare.
    busy = {name: each / elapsed / (readers if name == "read" else workers) for name, each in spent.items()}
    busy["consume"] = max(0.0, 1 - waited / elapsed) if pool.workers else max(0.0, 1 - sum(busy.values()))
    slowest = max(busy, key=busy.__getitem__)
    return {
        "rows": rows,
        "seconds": elapsed,
        "epochs": rows / int(catalog.rows.sum()),
        "rows_per_second": rows / elapsed,
        "bytes_per_second": diagnostics["bytes_read"] / elapsed,
        "first_batch_seconds": first,
        "workers": pool.workers,
        "busy": busy,
        "slowest_stage": slowest,
        "advice": _remedies(slowest, catalog.format, catalog.store.is_local, images, batch_size),
    }


def image_fields(schema: Unischema) -> list[str]:
    return [name for name, field in schema.fields.items() if isinstance(field.codec, CompressedImageCodec)]


def _rows_in(batch: Any) -> int:
    return int(batch[0].shape[0])


def _remedies(
    stage: str, format: str, is_local: bool, images: Sequence[str], batch_size: int | None
) -> list[str]:
    if stage == "read":
        cache = 'Keep what was read for the next epoch: cache_type="local-disk".'
        parquet = [] if format == "parquet" else ["Convert it to Parquet once: unischema-io convert SRC DST"]
        return [*parquet, _FEWER_COLUMNS, cache] if is_local else [cache, *parquet, _FEWER_COLUMNS]
    if stage == "decode" and images:
        return [
            "Store smaller images, if the model allows: unischema-io convert SRC DST --resize 256",
            'Keep the decoded images: cache_type="local-disk", cache_decoded=True.',
            "Give the reader more cores (workers_count).",
        ]
    if stage == "shuffle":
        return [
            _FEWER_COLUMNS,
            'Mix the rows once with convert --shuffle, and read with shuffle="row-groups".',
        ]
    if stage in ("consume", "convert"):
        return ["Take larger batches." if batch_size else "Read batches, with make_batch_reader."]
    return [_FEWER_COLUMNS, "Give the reader more cores (workers_count)."]
