"""Writes the datasets in this folder. Run it in the Petastorm environment of benchmarks/environments.py."""

import os
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
from petastorm.codecs import CompressedImageCodec, DataframeColumnCodec, NdarrayCodec, ScalarCodec
from petastorm.etl.dataset_metadata import materialize_dataset
from petastorm.etl.rowgroup_indexers import FieldNotNullIndexer, SingleFieldIndexer
from petastorm.etl.rowgroup_indexing import build_rowgroup_index
from petastorm.unischema import Unischema, UnischemaField, dict_to_spark_row
from pyspark.sql import SparkSession, types

HERE = Path(__file__).resolve().parent


class ReversedCodec(DataframeColumnCodec):
    def encode(self, unischema_field, value):
        return value[::-1]

    def decode(self, unischema_field, value):
        return value[::-1]

    def spark_dtype(self):
        return types.StringType()


SHELVES = Unischema(
    "Shelves",
    [
        UnischemaField("id", np.int64, (), ScalarCodec(types.LongType())),
        UnischemaField("shelf", np.str_, (), ScalarCodec(types.StringType())),
        UnischemaField("count", np.uint16, (), None),
        UnischemaField("odd", np.bool_, (), None),
        UnischemaField("price", Decimal, (), ScalarCodec(types.DecimalType(6, 2))),
        UnischemaField("day", np.datetime64, (), ScalarCodec(types.DateType())),
        UnischemaField("note", np.str_, (), ScalarCodec(types.StringType()), True),
        UnischemaField("vector", np.float32, (3,), NdarrayCodec()),
        UnischemaField("tags", np.str_, (None,), NdarrayCodec()),
        UnischemaField("image", np.uint8, (4, 4), CompressedImageCodec("png")),
    ],
)
OWN_CODEC = Unischema(
    "OwnCodec", [UnischemaField("id", np.int64, ()), UnischemaField("word", np.str_, (), ReversedCodec())]
)


def shelf_row(n):
    return {
        "id": n,
        "shelf": str(8 + n // 10),
        "count": 60_000 + n,
        "odd": bool(n % 2),
        "price": Decimal(n // 10) / 4,
        "day": np.datetime64("2020-01-01").item().replace(day=1 + n // 10),
        "note": "fragile" if n in (12, 13) else None,
        "vector": np.float32([n, n + 0.5, -n]),
        "tags": np.array([f"t{n // 20}"] * (1 + n % 2)),
        "image": np.full((4, 4), n, np.uint8),
    }


def write(spark, name, schema, rows, **options):
    url = (HERE / name).as_uri()
    with materialize_dataset(spark, url, schema):
        frame = spark.createDataFrame(
            [dict_to_spark_row(schema, row) for row in rows], schema.as_spark_schema()
        )
        frame.write.parquet(url, mode="overwrite", **options)
    return url


if __name__ == "__main__":
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate()
    url = write(spark, "shelves", SHELVES, map(shelf_row, range(40)), partitionBy="shelf")
    indexers = [SingleFieldIndexer(f"by_{name}", name) for name in ("id", "tags", "price", "day")]
    build_rowgroup_index(url, spark.sparkContext, [*indexers, FieldNotNullIndexer("has_note", "note")])
    write(spark, "own_codec", OWN_CODEC, [{"id": 0, "word": "stressed"}, {"id": 1, "word": "drawer"}])
    for litter in [*HERE.rglob(".*.crc"), *HERE.rglob("_SUCCESS")]:
        litter.unlink()
