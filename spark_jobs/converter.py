"""From a Spark DataFrame to loaders in one call."""

from __future__ import annotations

import os
import tempfile
import threading
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession

from unischema_io.arguments import check_choice
from unischema_io.codecs import ListCodec
from unischema_io.fields import UnischemaField
from unischema_io.schema import Unischema
from unischema_io.spark_jobs.converted import SparkDatasetConverter
from unischema_io.spark_jobs.spark import schema_of_frame, write_items
from unischema_io.spark_jobs.spark_frames import ArrowFrame
from unischema_io.spark_jobs.spark_session import is_connect
from unischema_io.spark_jobs.spark_sources import state_of_sources
from unischema_io.storage.paths import join
from unischema_io.storage.store import Location
from unischema_io.writing.job import WriteJob
from unischema_io.writing.task import PartitionResult, WriteTask

# The name of a list field, one of its axes, and a size that was seen there.
_Sizes = set[tuple[str, int, int]]


@dataclass(frozen=True, eq=False)
class _Copy:
    frame: DataFrame
    key: tuple[Any, ...]
    converter: SparkDatasetConverter
    checksums: list[int]  # Of each partition's rows, where the sources cannot be checked.


_copies: list[_Copy] = []
_lock = threading.Lock()


def make_spark_converter(
    df: DataFrame,
    parent_cache_dir_url: Location | None = None,
    *,
    dtype: str | None = "float32",
    row_group_size_mb: float | None = None,
    compression: str | None = "auto",
    storage_options: Mapping[str, Any] | None = None,
) -> SparkDatasetConverter:
    """Write `df` to a temporary dataset, which is removed when this process exits.

        with make_spark_converter(df).make_torch_dataloader(batch_size=64) as loader:
            for batch in loader: ...

    The same plan with the same arguments shares one copy, as long as the files that it reads are unchanged.
    One that reads a database or an RDD, or that runs Python, is computed again to see if its rows are.

    Args:
        df: ML vectors become arrays.
        parent_cache_dir_url: a folder that executors and trainers share. The default is the session's
            `spark.unischema.converter.parentCacheDirUrl` or, where Spark runs locally, a temporary folder.
        dtype: "float32" or "float64" for all floats, in arrays and vectors too. None keeps their types.
        row_group_size_mb, compression, storage_options: as for `write_dataset`.
    """
    if not hasattr(type(df), "mapInArrow"):
        raise TypeError(f"df must be a Spark DataFrame, not a {type(df).__name__}")
    check_choice("dtype", dtype, ("float32", "float64", None))
    parent = parent_cache_dir_url or _default_parent(df.sparkSession)
    settings = {
        "row_group_size_mb": row_group_size_mb,
        "compression": compression,
        "storage_options": storage_options,
    }
    with _lock:
        sources = state_of_sources(df)
        # Plans that differ in their column names alone count as the same for Spark.
        key = (df.sparkSession, df.schema, sources, parent, dtype, settings)
        same = (copy for copy in _copies if copy.key == key and copy.frame.sameSemantics(df))
        if copy := next(same, None):
            if copy.converter.exists() and (
                sources is not None or copy.checksums == ArrowFrame.of(df).collect(_checksum)
            ):
                return copy.converter
            _copies.remove(copy)
        converter, checksums = _write_copy(df, _new_url(parent), dtype, settings, sums_up=sources is None)
        converter.delete_at_exit()
        _copies.append(_Copy(df, key, converter, checksums))
        return converter


def _default_parent(spark: SparkSession) -> str | None:
    """None for a temporary folder."""
    if configured := spark.conf.get(SparkDatasetConverter.PARENT_CACHE_DIR_URL_CONF, None):
        return configured
    if not is_connect(spark) and (spark.sparkContext.master or "").startswith("local"):
        return None
    raise ValueError(
        "Name a folder that the executors and the trainers share: pass parent_cache_dir_url, or set "
        f"{SparkDatasetConverter.PARENT_CACHE_DIR_URL_CONF} in the session."
    )


def _new_url(parent: Location | None) -> str:
    if parent is None:
        return tempfile.mkdtemp(prefix="unischema-io-")  # Which other users cannot read.
    return f"{os.fspath(parent).rstrip('/')}/{uuid.uuid4().hex}"


def _write_copy(
    df: DataFrame, url: str, dtype: str | None, settings: Mapping[str, Any], sums_up: bool
) -> tuple[SparkDatasetConverter, list[int]]:
    schema = schema_of_frame(df)
    if dtype:
        fields = schema.fields.values()
        schema = Unischema(
            schema.name, [f._replace(numpy_dtype=dtype) if f.dtype.kind == "f" else f for f in fields]
        )
    job = WriteJob.begin(url, schema, **settings)
    assert job is not None
    try:
        outcomes = ArrowFrame.of(df).collect(partial(_write_and_measure, job.task, sums_up))
        summary = job.commit(result for result, _, _ in outcomes)
    except BaseException:
        job.abort()
        raise
    sizes: _Sizes = set().union(*(sizes for _, sizes, _ in outcomes))
    folder = job.task.folder
    converter = SparkDatasetConverter(
        folder.url,
        [
            folder.store.url(join(folder.root, entry.path))
            for result, _, _ in outcomes
            for entry in result.entries
        ],
        summary.num_rows,
        Unischema(schema.name, [_with_measured_shape(field, sizes) for field in schema.fields.values()]),
        folder,
        {
            "source": folder.root if folder.store.is_local else url,
            "storage_options": settings["storage_options"],
        },
    )
    return converter, [checksum for _, _, checksum in outcomes]


def _checksum(batches: Iterable[pa.RecordBatch], before: int) -> int:
    """That of a partition begins with its index."""
    return reduce(lambda crc, batch: zlib.crc32(batch.serialize(), crc), batches, before)


def _write_and_measure(
    task: WriteTask, sums_up: bool, batches: Iterable[pa.RecordBatch], index: int
) -> tuple[PartitionResult, _Sizes, int]:
    """A loader stacks arrays that are all of one length, and Spark's types do not say which are."""
    lists = [field for field in task.schema.fields.values() if isinstance(field.codec, ListCodec)]
    sizes: _Sizes = set()
    checksum = index

    def measured() -> Iterator[pa.RecordBatch]:
        nonlocal checksum
        for batch in batches:
            if sums_up:
                checksum = _checksum([batch], checksum)
            for field in lists:
                cells = batch[field.name]
                for axis in range(len(field.shape)):
                    extremes = pc.min_max(cells.value_lengths()).as_py().values()
                    sizes.update((field.name, axis, size) for size in extremes if size is not None)
                    cells = cells.flatten()
            yield batch

    return write_items(task, measured(), index), sizes, checksum


def _with_measured_shape(field: UnischemaField, sizes: _Sizes) -> UnischemaField:
    if not isinstance(field.codec, ListCodec):
        return field
    found = [
        [size for name, at, size in sizes if (name, at) == (field.name, axis)]
        for axis in range(len(field.shape))
    ]
    return field._replace(shape=tuple(each[0] if len(each) == 1 else None for each in found))
