"""Copies a dataset, with a choice of columns and a new layout."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa

from unischema_io.formats.opening import open_catalog
from unischema_io.spark_jobs.jobs.launch import Cluster, launch
from unischema_io.spark_jobs.jobs.settings import Settings
from unischema_io.spark_jobs.partitions import Stored
from unischema_io.spark_jobs.scans import Scan, plan_scans
from unischema_io.write import write_dataset
from unischema_io.writing.task import WriteSummary


@dataclass(frozen=True, repr=False)
class CopySettings(Settings):
    columns: list[str] = field(default_factory=list)  # Names or patterns. All, if there are none.
    not_null: list[str] = field(default_factory=list)  # A row with a null in one of these is left out.


def copy_dataset(cluster: Cluster, source: str, destination: str, settings: CopySettings) -> WriteSummary:
    """Copy a dataset or plain Parquet. Cells stay as they are stored, so no image is encoded again."""
    catalog = open_catalog(source, storage_options=settings.source_storage_options)
    schema = catalog.schema.create_schema_view(settings.columns) if settings.columns else catalog.schema
    required = list(catalog.schema.create_schema_view(settings.not_null).fields)
    read = catalog.schema.create_schema_view([*schema.fields, *required]).as_arrow_schema()
    _, scans = plan_scans(catalog, {"decode": False}, settings.partitions, cluster.cores)
    rows = cluster.spread(scans, partial(_stored_rows, read, required, list(schema.fields)))
    return write_dataset(rows, destination, schema, **settings.write_options())


def _stored_rows(read: pa.Schema, required: list[str], kept: list[str], scan: Scan) -> Iterator[Stored]:
    for batch in scan.stored_batches(read):
        for name in required:
            batch = batch.filter(batch[name].is_valid())
        yield Stored(batch.select(kept))


if __name__ == "__main__":
    launch(copy_dataset, CopySettings)
