"""Programs that tests run in processes of their own: `python -m cluster.drivers NAME ARGUMENT...`."""

import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from cluster.support import (
    SCHEMA,
    SMALL_GROUPS,
    assert_mixed,
    points,
    points_with_fault,
    read_ids,
    wait_until,
)
from clusters import start_spark

from unischema_io import DatasetError, EncodeError, write_dataset


def write_until_killed_on_dask(address, url, mode, marker, release):
    import dask.bag
    from distributed import Client

    read = partial(points_with_fault, partial(wait_until, Path(release).exists), marker)
    with Client(address):
        write_dataset(
            dask.bag.from_sequence([1, 2], npartitions=2).map(read).flatten(),
            url,
            SCHEMA,
            mode=mode,
            **SMALL_GROUPS,
        )


def speculate_then_write_until_killed(master, folder):
    settings = {
        "spark.executor.memory": "512m",
        "spark.speculation": "true",
        "spark.speculation.quantile": "0.5",
        "spark.speculation.multiplier": "1",
        "spark.locality.wait": "0",
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.cores.max": "2",
    }
    context = start_spark(master, settings).sparkContext
    straggle = partial(points_with_fault, partial(time.sleep, 600), f"{folder}/straggled")
    write_dataset(context.parallelize([0, 1], 2).flatMap(straggle), f"{folder}/data", SCHEMA, **SMALL_GROUPS)

    def hang(partition):
        yield from points(partition)
        Path(folder, "hanging").touch()
        time.sleep(600)

    rows = context.parallelize([5, 6], 2).flatMap(hang)
    write_dataset(rows, f"{folder}/data", SCHEMA, mode="overwrite", **SMALL_GROUPS)


def use_spark_connect(address, folder):
    from pyspark.ml.functions import array_to_vector
    from pyspark.sql import SparkSession

    from unischema_io import spark_jobs

    spark = SparkSession.builder.remote(address).getOrCreate()
    frame = spark.range(0, 4000, 1, 4).selectExpr("id", "array_repeat(cast(id as double), 256) as x")
    write_dataset(frame, f"{folder}/data", SCHEMA, shuffle=True, seed=1, progress=True)
    assert_mixed(read_ids(f"{folder}/data"))
    with pytest.raises(EncodeError, match="row 0 of partition 0: field 'id'"):
        write_dataset(frame.withColumn("id", frame.id + 0.5).coalesce(1), f"{folder}/bad", SCHEMA)

    back = spark_jobs.dataset_as_spark_dataframe(f"{folder}/data", spark, partitions=2)
    assert back.where("x[255] = id").count() == 4000

    with spark_jobs.materialize_dataset(spark, f"{folder}/own", SCHEMA):
        spark.read.parquet(f"{folder}/data").write.parquet(f"{folder}/own")
    assert sorted(read_ids(f"{folder}/own")) == list(range(4000))
    with spark_jobs.materialize_dataset(spark, f"{folder}/own", SCHEMA):  # Its input outlasts the overwrite.
        spark.read.parquet(f"{folder}/own").where("id < 9").write.parquet(f"{folder}/own", "overwrite")
    early = spark.range(1).write.mode("overwrite").option("path", f"{folder}/own")
    for overwrite in (
        lambda: early.save(),
        lambda: spark.sql(f"insert overwrite parquet.`{folder}/own` select 1"),
    ):
        with pytest.raises(DatasetError), spark_jobs.materialize_dataset(spark, f"{folder}/own", SCHEMA):
            overwrite()
    assert sorted(read_ids(f"{folder}/own")) == list(range(9))

    vectors = frame.select("id", array_to_vector("x").alias("x"))
    converter = spark_jobs.make_spark_converter(vectors, f"{folder}/cache")
    assert spark_jobs.make_spark_converter(vectors, f"{folder}/cache") is converter
    with converter.make_batch_reader(100) as reader:
        batch = next(reader)
    assert (batch.x.shape, batch.x.dtype) == ((100, 256), np.float32)
    assert len(list(Path(folder, "cache").iterdir())) == 1


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
