"""Writes scikit-learn's digits as PNG images, then trains a small model on what it reads back.

Run it with `make demo`, `make demo ENGINE=spark` or `make demo ENGINE=dask`.
"""

import argparse
import os
import sys
import tempfile
import time

import numpy as np
import torch
from sklearn.datasets import load_digits

from unischema_io import (
    CompressedImageCodec,
    Unischema,
    UnischemaField,
    col,
    make_batch_reader,
    write_dataset,
)
from unischema_io.readers.pytorch import DataLoader

EPOCHS = 15
SCHEMA = Unischema(
    "digits",
    [
        UnischemaField("split", np.str_, ()),
        UnischemaField("label", np.int64, ()),
        UnischemaField("image", np.uint8, (8, 8), CompressedImageCodec("png")),
    ],
)


def digit_rows():
    digits = load_digits()
    for index, (image, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        split = "train" if index % 5 else "test"
        yield {"split": split, "label": label, "image": (image * 255 / 16).astype(np.uint8)}


# The type of the data picks the engine. With Spark and Dask the workers encode and write.


def write_locally(url):
    return write_dataset(digit_rows(), url, SCHEMA)


def write_with_spark(url):
    from pyspark.sql import SparkSession

    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    with SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false").getOrCreate() as spark:
        return write_dataset(spark.sparkContext.parallelize(digit_rows(), 2), url, SCHEMA)


def write_with_dask(url):
    import dask.bag
    from distributed import Client

    with Client(host="127.0.0.1", n_workers=2, threads_per_worker=1, dashboard_address=None):
        return write_dataset(dask.bag.from_sequence(digit_rows(), npartitions=2), url, SCHEMA)


WRITERS = {"local": write_locally, "spark": write_with_spark, "dask": write_with_dask}


def load(url, split):
    """Batches of tensors. Rows that the predicate drops are never decoded."""
    reader = make_batch_reader(
        url, batch_size=32, schema_fields=["image", "label"], predicate=col("split") == split
    )
    return DataLoader(reader)


def train(model, url):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    with load(url, "train") as loader:
        for epoch in range(1, EPOCHS + 1):
            start, rows, total_loss = time.perf_counter(), 0, 0.0
            for batch in loader:  # Each pass is a new epoch, in a new order.
                loss = torch.nn.functional.cross_entropy(model(batch["image"] / 255), batch["label"])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                rows += len(batch["label"])
                total_loss += loss.item() * len(batch["label"])
            schedule.step()
            rate = rows / (time.perf_counter() - start)
            print(f"epoch {epoch:2}: loss {total_loss / rows:.3f}, {rows} rows, {rate:,.0f} rows a second")


@torch.no_grad()
def accuracy(model, url):
    with load(url, "test") as loader:
        hits = [model(batch["image"] / 255).argmax(dim=1) == batch["label"] for batch in loader]
    return torch.cat(hits).float().mean().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=WRITERS, default="local", help="what writes the dataset")
    engine = parser.parse_args().engine

    torch.manual_seed(0)
    torch.set_num_threads(1)  # More threads only slow a model this small.
    model = torch.nn.Sequential(
        torch.nn.Flatten(), torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10)
    )
    with tempfile.TemporaryDirectory() as folder:
        url = f"{folder}/digits"
        print(f"wrote {WRITERS[engine](url).num_rows} rows with the {engine} engine")
        train(model, url)
        print(f"accuracy {accuracy(model, url):.3f}")


if __name__ == "__main__":
    main()
