"""A dataset as a Spark RDD or DataFrame, decoded on the executors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import StructField, StructType

from unischema_io.codecs import ArrowCodec, ListCodec, ScalarCodec, SparseCodec
from unischema_io.codecs.types import spark_type_of
from unischema_io.fields import UnischemaField
from unischema_io.schema import Unischema
from unischema_io.spark_jobs.scans import plan_scans
from unischema_io.spark_jobs.spark import spread
from unischema_io.spark_jobs.spark_frames import arrow_type, frame_of_parts
from unischema_io.spark_jobs.spark_session import cluster_cores, task_cores
from unischema_io.writing.chunks import batch_columns
from unischema_io.writing.encoding import encode_batches

if TYPE_CHECKING:
    from pyspark import RDD
    from pyspark.sql import DataFrame, SparkSession

_INTERVAL = np.dtype("m8[us]")


def dataset_as_rdd(
    source: Any,
    spark: SparkSession,
    schema_fields: Any = None,
    *,
    partitions: int | None = None,
    **options: Any,
) -> RDD:
    """An RDD of the rows that `make_reader` yields, in stored order.

    It stays with the dataset's version of this moment, through later appends.

    Args:
        source: a path, URL or glob, or a list of them.
        spark: a classic session. Spark Connect has no RDDs.
        schema_fields: the names, patterns or fields to read. By default, all.
        partitions: how many to make. By default each decodes to about 128 MB.
        options: the reader's `predicate`, `filters`, `decode`, `on_bad_rows`, `version`, `format`,
            `format_options`, `storage_options` and `filesystem`.
    """
    _, scans = plan_scans(
        source, {**options, "schema_fields": schema_fields}, partitions, cluster_cores(spark)
    )
    return spread(spark, scans, lambda scan: scan.rows(task_cores()))


def dataset_as_spark_dataframe(
    source: Any,
    spark: SparkSession,
    schema_fields: Any = None,
    *,
    partitions: int | None = None,
    **options: Any,
) -> DataFrame:
    """A DataFrame in which images and tensors are nested arrays. The arguments are those of `dataset_as_rdd`.

    Spark does not tell a Python source which columns a query needs, so choose them with `schema_fields`.
    """
    schema, scans = plan_scans(
        source, {**options, "schema_fields": schema_fields}, partitions, cluster_cores(spark)
    )
    plain = Unischema(schema.name, map(_open_to_sql, schema.fields.values()))
    columns = list(map(_spark_column, plain.fields.values(), plain.as_arrow_schema().types))
    for_spark = pa.schema((column.name, arrow_type(column.dataType, column.name)) for column in columns)
    numbers, scans_in = frame_of_parts(spark, scans)

    def read(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for scan in scans_in(batches):
            for batch in encode_batches(plain, map(batch_columns, scan.batches(task_cores())), threads=1):
                yield batch.cast(for_spark)

    return numbers.mapInArrow(read, StructType(columns))


def _spark_column(field: UnischemaField, stored: pa.DataType) -> StructField:
    """As Spark would read the column from Parquet, except that it would take a duration for a number."""
    return StructField(field.name, (from_arrow_type if field.dtype == _INTERVAL else spark_type_of)(stored))


def _open_to_sql(field: UnischemaField) -> UnischemaField:
    """The field with a codec whose column Spark can look into."""
    if field.dtype.kind == "m" and np.can_cast(field.dtype, _INTERVAL):
        field = field._replace(numpy_dtype=_INTERVAL, codec=None)
    if isinstance(field.codec, ScalarCodec | ListCodec | ArrowCodec | SparseCodec):
        return field
    return field._replace(codec=ListCodec() if field.shape else None)
