"""Writes scalars, an image and a ragged array, and reads them as rows, by a predicate and in Spark."""

import numpy as np
from petastorm import make_reader
from petastorm.codecs import CompressedImageCodec, NdarrayCodec, ScalarCodec
from petastorm.etl.dataset_metadata import get_schema_from_dataset_url, materialize_dataset
from petastorm.etl.rowgroup_indexers import SingleFieldIndexer
from petastorm.etl.rowgroup_indexing import build_rowgroup_index
from petastorm.predicates import in_pseudorandom_split
from petastorm.selectors import SingleIndexSelector
from petastorm.spark_utils import dataset_as_rdd
from petastorm.unischema import Unischema, UnischemaField, dict_to_spark_row
from pyspark.sql.types import IntegerType, StringType

Hello = Unischema(
    "Hello",
    [
        UnischemaField("id", np.int32, (), ScalarCodec(IntegerType()), False),
        UnischemaField("name", np.str_, (), ScalarCodec(StringType()), True),
        UnischemaField("picture", np.uint8, (12, 16, 3), CompressedImageCodec("png"), False),
        UnischemaField("cube", np.uint8, (None, 2, 3, None), NdarrayCodec(), False),
    ],
)


def make_row(n):
    random = np.random.RandomState(n)
    return {
        "id": n,
        "name": f"row {n}" if n % 3 else None,
        "picture": random.randint(0, 256, (12, 16, 3), np.uint8),
        "cube": random.randint(0, 256, (1 + n % 3, 2, 3, 4), np.uint8),
    }


def main(spark, url):
    with materialize_dataset(spark, url, Hello, 256):
        rows = spark.sparkContext.parallelize(range(20), 2).map(
            lambda n: dict_to_spark_row(Hello, make_row(n))
        )
        spark.createDataFrame(rows, Hello.as_spark_schema()).write.mode("overwrite").parquet(url)
    build_rowgroup_index(url, spark.sparkContext, [SingleFieldIndexer("by_id", "id")])

    found = {"fields": list(get_schema_from_dataset_url(url).fields)}
    with make_reader(url, None, "dummy") as reader:
        found["rows"] = [row._asdict() for row in sorted(reader, key=lambda row: row.id)]
        found["ended"] = reader.last_row_consumed
    split = in_pseudorandom_split([0.7, 0.3], 1, "id")
    with make_reader(url, ["id", "absent.*"], "dummy", predicate=split, num_epochs=2) as reader:
        found["test"] = sorted(row.id for row in reader)
    with make_reader(
        url, [Hello.id], "dummy", rowgroup_selector=SingleIndexSelector("by_id", [14])
    ) as reader:
        found["selected"] = [row.id for row in reader]
    found["rdd"] = sorted(dataset_as_rdd(url, spark, [Hello.id]).map(lambda row: int(row.id)).collect())
    return found
