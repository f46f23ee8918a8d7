"""Makes a dataset of what the user's own `df.write.parquet` wrote."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import SparkSession

from unischema_io.codecs import CompressedImageCodec, codec_for
from unischema_io.codecs.columns import find_nulls
from unischema_io.codecs.faults import refuse
from unischema_io.errors import CellError, DatasetError, SchemaError
from unischema_io.fields import UnischemaField
from unischema_io.formats.opening import build_catalog
from unischema_io.schema import Unischema
from unischema_io.spark_jobs.overwrites import Block
from unischema_io.spark_jobs.scans import Scan, plan_scans
from unischema_io.spark_jobs.spark_frames import ArrowFrame, frame_of_parts
from unischema_io.spark_jobs.spark_session import cluster_cores, session_settings
from unischema_io.spark_jobs.spark_writers import writing_through
from unischema_io.storage.files import DataFile
from unischema_io.storage.folder import DatasetFolder
from unischema_io.storage.listing import Listing
from unischema_io.storage.store import Location, open_store
from unischema_io.writing.checks import check_row_group_size


@contextmanager
def materialize_dataset(
    spark: SparkSession,
    dataset_url: Location,
    schema: Unischema,
    row_group_size_mb: float | None = None,
    *,
    storage_options: Mapping[str, Any] | None = None,
    filesystem: Any = None,
) -> Iterator[None]:
    """Check the Parquet files that the block writes against `schema`, and publish them as a dataset.

        with materialize_dataset(spark, url, schema):
            rows = rdd.map(lambda row: dict_to_spark_row(schema, row))
            spark.createDataFrame(rows, schema.as_spark_schema()).write.parquet(url)

    If the block, the check or the driver fails, readers ignore the new files and a repair removes them.
    An overwrite through `df.write` in the block deletes the old files only once the new ones are published.
    One that cannot wait, such as SQL's `INSERT OVERWRITE`, is refused if the folder holds data.
    """
    if not isinstance(schema, Unischema):
        raise TypeError(f"schema must be a Unischema, not a {type(schema).__name__}")
    check_row_group_size(row_group_size_mb)
    folder = DatasetFolder(*open_store(dataset_url, storage_options, filesystem))
    block = Block(folder)
    settings = {
        "parquet.block.size": int((row_group_size_mb or max(4, len(schema.fields) / 16)) * 2**20),
        "parquet.page.size.row.check.min": 1,  # By default sizes are first looked at after 100 rows.
        "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",  # INT96 has no statistics.
        "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
    }
    try:
        with session_settings(spark, settings), writing_through(block, spark):
            yield
        block.check_written()
        block.register()
        block.claim_new_files()
        _check_shared(spark, folder, block.job)
        block.commit(schema, partial(_check_files, spark, folder, schema))
    except BaseException:
        block.abort()
        raise


def _check_shared(spark: SparkSession, folder: DatasetFolder, job: str) -> None:
    """Where each machine has its own folder at this path, Spark reports success all the same."""
    if not folder.store.is_local:
        return
    marker, cores = folder.metadata("jobs", job), cluster_cores(spark)
    seen = ArrowFrame.of(spark.range(0, cores, 1, cores)).collect(lambda *_: folder.store.stat(marker))
    if not all(seen):
        raise DatasetError(
            f"{folder.url} is not shared between the driver and the executors, so it lacks what they wrote. "
            "Write to a shared file system or an object store."
        )


def _check_files(
    spark: SparkSession, folder: DatasetFolder, schema: Unischema, files: list[DataFile]
) -> None:
    """Footers show only types, so the executors look at every value."""
    found = build_catalog(folder.store, [Listing(files, None, folder.root)], "parquet", {})
    _, scans = plan_scans(replace(found, schema=schema), {}, None, cluster_cores(spark))
    numbers, scans_in = frame_of_parts(spark, scans)
    ArrowFrame.of(numbers).collect(lambda batches, _: _check_values(scans_in(batches)))


def _check_values(scans: Iterable[Scan]) -> None:
    for scan in scans:
        catalog, offset = scan.catalog, scan.start
        for batch in scan.stored_batches(catalog.schema.as_arrow_schema()):
            for field, column in zip(catalog.schema.fields.values(), batch.columns, strict=True):
                try:
                    _check_column(field, column)
                except CellError as error:
                    where = catalog.describe_row(int(catalog.first_row_id[0]) + offset + error.index)
                    raise SchemaError(
                        f"Field {field.name!r} of {where} does not fit the schema: {error.reason}. "
                        "Make the rows with dict_to_spark_row."
                    ) from None
            offset += len(batch)


def _check_column(field: UnischemaField, column: pa.Array) -> None:
    if not field.nullable and (nulls := find_nulls(column)) is not None:
        refuse(nulls, lambda _: "a null, but the field was not declared with nullable=True")
    codec = codec_for(field)
    # Encoding an image file only reads its header.
    (codec.encode_column if isinstance(codec, CompressedImageCodec) else codec.decode_column)(field, column)
