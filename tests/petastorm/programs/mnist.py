"""Trains on small images, which a transform turns into tensors without declaring it."""

import numpy as np
import torch
from petastorm import TransformSpec, make_reader
from petastorm.codecs import NdarrayCodec, ScalarCodec
from petastorm.etl.dataset_metadata import materialize_dataset
from petastorm.pytorch import DataLoader
from petastorm.unischema import Unischema, UnischemaField, dict_to_spark_row
from pyspark.sql.types import IntegerType

Digits = Unischema(
    "Digits",
    [
        UnischemaField("idx", np.int_, (), ScalarCodec(IntegerType()), False),
        UnischemaField("digit", np.int_, (), ScalarCodec(IntegerType()), False),
        UnischemaField("image", np.uint8, (28, 28), NdarrayCodec(), False),
    ],
)


def to_tensor(row):
    return {"image": torch.from_numpy(row["image"].copy()).float()[None] / 256, "digit": row["digit"]}


def main(spark, url):
    images = np.random.RandomState(0).randint(0, 256, (50, 28, 28), np.uint8)
    with materialize_dataset(spark, url, Digits, row_group_size_mb=1):
        rows = [dict_to_spark_row(Digits, {"idx": n, "digit": n % 10, "image": images[n]}) for n in range(50)]
        spark.createDataFrame(rows, Digits.as_spark_schema()).write.option("compression", "none").parquet(url)

    model = torch.nn.Sequential(
        torch.nn.Conv2d(1, 2, 5), torch.nn.Flatten(), torch.nn.Linear(2 * 24 * 24, 10)
    )
    transform, batches = TransformSpec(to_tensor, removed_fields=["idx"]), []
    for _ in range(2):
        reader = make_reader(
            url, reader_pool_type="dummy", shuffle_row_groups=False, transform_spec=transform
        )
        with DataLoader(reader, batch_size=16) as loader:
            for batch in loader:
                torch.nn.functional.cross_entropy(model(batch["image"]), batch["digit"]).backward()
                batches.append({name: tensor.numpy() for name, tensor in batch.items()})
    return batches
