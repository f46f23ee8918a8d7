"""Hands a DataFrame with an array column to PyTorch, through a pandas transform."""

from itertools import islice

import numpy as np
from petastorm import TransformSpec
from petastorm.spark import SparkDatasetConverter, make_spark_converter


def add_total(frame):
    frame["total"] = frame["features"].map(np.sum).astype(np.float32)
    return frame.drop(labels=["noise"], axis=1)


def main(spark, url):
    spark.conf.set(SparkDatasetConverter.PARENT_CACHE_DIR_URL_CONF, url)
    columns = ["id", "id % 2 = 0 as even", "array(double(id), 0.5d) as features", "id / 4 as noise"]
    converter = make_spark_converter(spark.range(0, 50, 1, 1).selectExpr(*columns))
    transform = TransformSpec(add_total, [("total", np.float32, (), False)], ["noise"])
    options = {"reader_pool_type": "dummy", "shuffle_row_groups": False}

    found = {"rows": len(converter)}
    with converter.make_torch_dataloader(20, num_epochs=1, transform_spec=transform, **options) as loader:
        found["batches"] = [{name: tensor.numpy() for name, tensor in batch.items()} for batch in loader]
    with converter.make_torch_dataloader(25, **options) as loader:
        found["endless"] = [batch["noise"].numpy() for batch in islice(loader, 7)]
    converter.delete()
    return found
