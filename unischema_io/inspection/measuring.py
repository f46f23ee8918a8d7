"""Times a read, names its slowest stage and says what would speed that up."""

import time
from collections.abc import Sequence
from typing import Any

from unischema_io.codecs.image import image_fields
from unischema_io.errors import NoDataAvailableError, SchemaError
from unischema_io.readers.augment import RandomResizedCrop
from unischema_io.readers.options import ReaderOptions
from unischema_io.readers.pool import Pool
from unischema_io.readers.reader import open_reader
from unischema_io.readers.sources import open_source
from unischema_io.writing.progress import progress_bar

_FEWER_COLUMNS = "Read only the fields that the model needs (schema_fields)."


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
    images = image_fields((catalog.schema.create_schema_view(chosen) if chosen else catalog.schema).fields)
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
            count, now = item[0].shape[0] if batch_size else 1, time.perf_counter()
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
