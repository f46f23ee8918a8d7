"""Writes a Spark DataFrame or RDD on its executors."""

from __future__ import annotations

import secrets
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark import RDD
from pyspark.sql import DataFrame, SparkSession
from tqdm import tqdm

from unischema_io.codecs import SparseCodec
from unischema_io.errors import EncodeError
from unischema_io.inference import infer_schema
from unischema_io.schema import Unischema
from unischema_io.spark_jobs.partitions import Head, head_of, infer_from_heads, stored_batches
from unischema_io.spark_jobs.shuffling import packed_rows, unpacked_rows
from unischema_io.spark_jobs.spark_errors import receiving_errors, sending_errors
from unischema_io.spark_jobs.spark_frames import ArrowFrame, vector_sizes
from unischema_io.spark_jobs.spark_progress import tracking_tasks
from unischema_io.spark_jobs.spark_session import task_cores
from unischema_io.writing.partition import write_encoded
from unischema_io.writing.task import PartitionResult, WriteTask


class SparkEngine:
    """Each partition is one task, and one `collect` brings back what the winning attempts wrote."""

    def __init__(self, data: DataFrame | RDD) -> None:
        self._data = data
        # By its methods: before Spark 4, a DataFrame of Spark Connect is of an unrelated class.
        self._is_frame = hasattr(type(data), "mapInArrow")
        if not self._is_frame and not isinstance(data, RDD):
            advice = " Pass its to_spark()." if hasattr(type(data), "to_spark") else ""
            raise TypeError(f"Cannot write a {type(data).__name__}: it is no Spark DataFrame or RDD.{advice}")

    def infer_schema(self) -> Unischema:
        data: Any = self._data
        if self._is_frame:
            return schema_of_frame(data)

        def heads_of(partitions: range) -> list[Head]:
            return data.context.runJob(data, lambda items: [head_of(items)], list(partitions))

        return infer_from_heads(heads_of, data.getNumPartitions())

    def run(
        self, task: WriteTask, *, shuffle: bool, seed: int | None, progress: bool | None
    ) -> list[PartitionResult]:
        data: Any = self._data
        spark = data.sparkSession if self._is_frame else SparkSession.builder.getOrCreate()
        write = _write_frame if self._is_frame else _write_rdd
        seed = secrets.randbits(63) if seed is None else seed
        with (
            tqdm(desc="Writing", unit=" tasks", disable=None if progress is None else not progress) as bar,
            tracking_tasks(spark, bar),
        ):
            return write(data, task, seed if shuffle else None)


def schema_of_frame(frame: DataFrame) -> Unischema:
    """The fields that follow from a DataFrame's types. A column of vectors has the size of its first."""
    fields = infer_schema(ArrowFrame.of(frame).schema).fields
    tensors = {
        name: fields[name]._replace(shape=(size,), codec=None)
        for name, size in vector_sizes(frame).items()
        if size
    }
    return Unischema("inferred_schema", (fields | tensors).values())


def spread(spark: SparkSession, parts: list[Any], read: Callable[[Any], Iterable[Any]]) -> RDD:
    """An RDD with a partition for each of `parts`, which holds what `read` yields for it."""
    return spark.sparkContext.parallelize(parts, max(1, len(parts))).flatMap(read)


def write_items(task: WriteTask, items: Iterable[Any], index: int) -> PartitionResult:
    """One attempt at a partition, on an executor."""
    return write_encoded(task, stored_batches(task.schema, items, index, task_cores()), index)


def _write_frame(data: DataFrame, task: WriteTask, shuffle_seed: int | None) -> list[PartitionResult]:
    sparse = [name for name, field in task.schema.fields.items() if isinstance(field.codec, SparseCodec)]
    frame = ArrowFrame.of(data, sparse)
    if shuffle_seed is None:
        return frame.collect(partial(write_items, task))
    try:
        return frame.write_shuffled(shuffle_seed, partial(write_items, task))
    except EncodeError as error:
        failure = error
    # Its place in the shuffled order helps nobody, so meet the bad value again where the caller has it.
    frame.collect(lambda items, index: deque(stored_batches(task.schema, items, index, task_cores()), 0))
    raise failure


def _write_rdd(data: RDD, task: WriteTask, shuffle_seed: int | None) -> list[PartitionResult]:
    def write(index: int, items: Iterable[Any]) -> list[PartitionResult]:
        with sending_errors():
            return [write_items(task, items, index)]

    def pack(index: int, items: Iterable[Any]) -> Iterator[tuple[bytes]]:
        with sending_errors():
            for batch in stored_batches(task.schema, items, index, task_cores()):
                yield from zip(packed_rows(batch), strict=True)

    def unpack_and_write(batches: Iterable[pa.RecordBatch], index: int) -> PartitionResult:
        stored = task.schema.as_arrow_schema()
        rows = (unpacked_rows(batch.column(0).to_pylist(), stored) for batch in batches if len(batch))
        return write_encoded(task, rows, index)

    if shuffle_seed is None:
        with receiving_errors():
            return data.mapPartitionsWithIndex(write).collect()
    # Rows are encoded first, so that images travel compressed.
    spark = SparkSession.builder.getOrCreate()
    packed = spark.createDataFrame(data.mapPartitionsWithIndex(pack), "row binary", verifySchema=False)
    return ArrowFrame.of(packed).write_shuffled(shuffle_seed, unpack_and_write)
