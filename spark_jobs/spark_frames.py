"""A Spark DataFrame as Arrow batches on its executors."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import pandas as pd
import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql
from pyspark.sql import types as spark_types

from unischema_io.arguments import first_repeat
from unischema_io.codecs.types import FROM_SPARK
from unischema_io.errors import SchemaError
from unischema_io.spark_jobs.shuffling import if_balanced
from unischema_io.spark_jobs.spark_errors import receiving_errors, sending_errors
from unischema_io.spark_jobs.spark_session import session_settings, task_context
from unischema_io.writing.task import PartitionResult

Part = TypeVar("Part")
Result = TypeVar("Result")

_BATCH_BYTES = 16 << 20
_ARROW_TYPES = FROM_SPARK | {"void": pa.null(), "time": pa.time64("us"), "daytimeinterval": pa.duration("us")}


@dataclass(frozen=True)
class ArrowFrame:
    """`frame` has its columns named by position, since Spark parses names and ignores their case."""

    frame: DataFrame
    schema: pa.Schema  # With the true names.

    @classmethod
    def of(cls, data: DataFrame, sparse: Collection[str] = ()) -> ArrowFrame:
        """Vectors become arrays, except in the columns that are to stay `sparse`."""
        if (twice := first_repeat(data.columns)) is not None:
            raise SchemaError(f"The DataFrame has several columns named {twice!r}. Rename or drop one.")
        frame = _numbered(data)
        for field, numbered in zip(data.schema, frame.columns, strict=True):
            if _is_vector(field.dataType) and field.name not in sparse:
                from pyspark.ml.functions import vector_to_array  # It loads pandas and SciPy.

                vectors = sql.col(numbered)
                frame = frame.withColumn(numbered, sql.when(vectors.isNotNull(), vector_to_array(vectors)))
        columns = zip(data.columns, frame.schema, strict=True)
        return cls(frame, pa.schema((name, arrow_type(field.dataType, name)) for name, field in columns))

    def write_shuffled(
        self, seed: int, write: Callable[[Iterable[pa.RecordBatch], int], PartitionResult]
    ) -> list[PartitionResult]:
        """`collect`, in a uniformly random order. The `shuffling` module says why it sorts and adds up."""
        values = [
            sql.col(field.name) if _is_sortable(field.dataType) else sql.to_json(sql.struct(field.name))
            for field in self.frame.schema
        ]
        key = sql.xxhash64(sql.lit(str(seed)), sql.monotonically_increasing_id())
        balance = sql.pandas_udf(_balanced, "long").asNondeterministic()  # type: ignore[call-overload]
        added = {"key": key, "checksum": balance(sql.xxhash64(*values))}
        keyed = self.frame.sortWithinPartitions(*values).withColumns(added)
        mixed = keyed.repartition("key").sortWithinPartitions("key").drop("key")

        def add_up_and_write(batches: Iterable[pa.RecordBatch], index: int) -> tuple[PartitionResult, int]:
            sums = []

            def rows() -> Iterator[pa.RecordBatch]:
                for batch in batches:
                    sums.append(int(batch.columns[-1].to_numpy().sum()))
                    yield batch.remove_column(batch.num_columns - 1)

            return write(rows(), index), sum(sums)

        schema = self.schema.append(pa.field("checksum", pa.int64()))
        return if_balanced(ArrowFrame(mixed, schema).collect(add_up_and_write))

    def collect(self, work: Callable[[Iterable[pa.RecordBatch], int], Result]) -> list[Result]:
        """`work(batches, index)` for each partition, from the one attempt that won."""
        schema = self.schema

        def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            with sending_errors():
                named = (batch.rename_columns(schema.names).cast(schema) for batch in batches)
                result = work(named, task_context().partitionId())
            yield pa.record_batch({"result": [pickle.dumps(result)]})

        with session_settings(self.frame.sparkSession, self._batch_limit()), receiving_errors():
            return [pickle.loads(row.result) for row in self.frame.mapInArrow(run, "result binary").collect()]

    def _batch_limit(self) -> dict[str, int]:
        """Spark's default of 10,000 rows a batch is gigabytes of images."""
        spark = self.frame.sparkSession
        if tuple(map(int, spark.version.split(".")[:2])) >= (4, 1):
            return {"spark.sql.execution.arrow.maxBytesPerBatch": _BATCH_BYTES}
        # Older versions count rows alone, so go by what the types could hold.
        name, kinds = "spark.sql.execution.arrow.maxRecordsPerBatch", self.schema.types
        if any(pa.types.is_nested(kind) or kind == pa.binary() for kind in kinds):
            limit = 64
        else:
            limit = 1000 if pa.string() in kinds else 10_000
        users_limit = int(spark.conf.get(name) or 0)
        return {} if 0 < users_limit <= limit else {name: limit}


def frame_of_parts(
    spark: SparkSession, parts: Sequence[Part]
) -> tuple[DataFrame, Callable[[Iterable[pa.RecordBatch]], Iterator[Part]]]:
    """A frame with a partition for each of `parts`, and what gives an executor the parts of its batches."""
    pickled = list(map(cloudpickle.dumps, parts))  # Every task gets them all, and loads only its own.

    def parts_in(batches: Iterable[pa.RecordBatch]) -> Iterator[Part]:
        return (pickle.loads(pickled[number]) for batch in batches for number in batch.column(0).to_pylist())

    return spark.range(0, len(parts), 1, len(parts)), parts_in


def vector_sizes(data: DataFrame) -> dict[str, int | None]:
    """For each column of ML vectors, the size that its metadata gives, else that of its first vector."""
    frame, sizes = _numbered(data), {}
    for field, numbered in zip(data.schema, frame.columns, strict=True):
        if _is_vector(field.dataType):
            size = field.metadata.get("ml_attr", {}).get("num_attrs")
            if size is None:
                arrays = ArrowFrame.of(frame.select(numbered).dropna()).frame
                size = (arrays.select(sql.size(arrays.columns[0])).first() or [None])[0]
            sizes[field.name] = size
    return sizes


def arrow_type(kind: spark_types.DataType, name: str) -> pa.DataType:
    """The Arrow type that holds the values of a Spark column."""
    match kind:
        case spark_types.DecimalType():
            return pa.decimal128(kind.precision, kind.scale)
        case spark_types.ArrayType():
            return pa.list_(arrow_type(kind.elementType, name))
        case spark_types.MapType():
            return pa.map_(arrow_type(kind.keyType, name), arrow_type(kind.valueType, name))
        case spark_types.StructType():
            return pa.struct((field.name, arrow_type(field.dataType, name)) for field in kind)
        case spark_types.UserDefinedType():
            return arrow_type(kind.sqlType(), name)
    if kind.typeName() not in _ARROW_TYPES:
        raise SchemaError(
            f"Column {name!r} has the Spark type {kind.simpleString()}, which cannot be stored. "
            "Cast it to another, such as string."
        )
    return _ARROW_TYPES[kind.typeName()]


def _balanced(checksums: Iterator[pd.Series]) -> Iterator[pd.Series]:
    """Changes the last of a partition's checksums so that all add up to zero, as int64 wraps round."""
    last, total = None, 0
    for series in filter(len, checksums):
        if last is not None:
            yield last
        last, total = series.copy(), total + int(series.sum())
    if last is not None:
        last.iloc[-1] = (int(last.iloc[-1]) - total + 2**63) % 2**64 - 2**63
        yield last


def _numbered(data: DataFrame) -> DataFrame:
    return data.toDF(*(f"c{position}" for position in range(len(data.columns))))


def _is_vector(kind: spark_types.DataType) -> bool:
    """Whether this is the vector type of `pyspark.ml` or `pyspark.mllib`."""
    return type(kind).__name__ == "VectorUDT"


def _is_sortable(kind: spark_types.DataType) -> bool:
    match kind:
        case spark_types.ArrayType():
            return _is_sortable(kind.elementType)
        case spark_types.StructType():
            return all(_is_sortable(field.dataType) for field in kind)
    return not isinstance(kind, spark_types.MapType)
