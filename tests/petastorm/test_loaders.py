"""The mirror's PyTorch loaders, its converter and its mock reader."""

import pickle
from decimal import Decimal
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import unischema_io as uio
from unischema_io.petastorm import make_batch_reader, make_reader
from unischema_io.petastorm.ngram import NGram
from unischema_io.petastorm.pytorch import (
    BatchedDataLoader,
    DataLoader,
    InMemBatchedDataLoader,
    decimal_friendly_collate,
)
from unischema_io.petastorm.spark import SparkDatasetConverter, make_spark_converter
from unischema_io.petastorm.test_util.reader_mock import ReaderMock, schema_data_generator_example

ALL = list(range(40))
FIELDS = ["id", "count", "odd", "price", "shelf", "vector", "image"]


def ids(batches):
    return [n for batch in batches for n in batch["id"].tolist()]


@pytest.mark.parametrize("collate", [decimal_friendly_collate, lambda rows: decimal_friendly_collate(rows)])
def test_a_batch_has_petastorms_types(shelves, collate):
    reader = make_reader(shelves, FIELDS, shuffle_row_groups=False)
    with DataLoader(reader, 16, collate) as loader:
        batch = next(iter(loader))
    assert [batch[name].dtype for name in ("id", "count", "odd")] == [torch.int64, torch.int32, torch.uint8]
    assert batch["count"][0] == 60_020 and batch["image"].shape == (16, 4, 4)
    assert (batch["price"][0], batch["shelf"][0]) == (Decimal("0.50"), "10") and reader.stopped


@pytest.mark.parametrize("kind", [DataLoader, BatchedDataLoader])
@pytest.mark.parametrize("make", [make_reader, make_batch_reader])
def test_every_pass_has_each_row_once_also_after_leaving_early(shelves, kind, make):
    with kind(make(shelves, ["id"], seed=3), batch_size=12) as loader:
        assert len(list(islice(loader, 2))) == 2
        for _ in range(3):
            batches = list(loader)
            assert sorted(ids(batches)) == ALL and [len(batch["id"]) for batch in batches] == [12, 12, 12, 4]


def test_a_shuffling_queue_mixes_rows_by_the_readers_seed(shelves):
    first, second = (
        ids(DataLoader(make_reader(shelves, ["id"], seed=0), 8, shuffling_queue_capacity=20)) for _ in "12"
    )
    assert first == second and sorted(first) == ALL and (np.diff(first) == 1).sum() < 10


def test_batches_of_one_row_on_uneven_shards(shelves):
    readers = [make_reader(shelves, ["id"], cur_shard=rank, shard_count=3) for rank in range(3)]
    assert sorted(n for reader in readers for n in ids(DataLoader(reader))) == ALL


def test_lists_are_stacked_where_a_batch_has_one_length(tmp_path):
    pq.write_table(pa.table({"x": [[True], [False], [True], [True, False]]}), tmp_path / "a.parquet")
    even, ragged = (batch["x"] for batch in DataLoader(make_batch_reader(tmp_path), 2))
    assert even.tolist() == [[1], [0]] and [cell.tolist() for cell in ragged] == [[1], [1, 0]]
    assert even.dtype == ragged[0].dtype == torch.uint8


def test_windows(shelves):
    reader = make_reader(shelves, NGram({0: ["id"], 1: ["id", "vector"]}, 1, "id"))
    [batch] = BatchedDataLoader(reader, 64, lambda column: torch.as_tensor(column).double())
    assert batch[1]["vector"].shape == (36, 3) and batch[1]["id"].dtype == torch.float64
    assert (batch[1]["id"] == batch[0]["id"] + 1).all()


def test_the_loader_in_memory_keeps_every_row(tmp_path):
    uio.write_dataset({"id": np.arange(3000), "name": list(map(str, range(3000)))}, tmp_path)
    loader = InMemBatchedDataLoader(make_reader(tmp_path), 700, num_epochs=2, shuffle=True)
    first, second = np.reshape(ids(loader), (2, 3000)).tolist()
    assert sorted(first) == sorted(second) == list(range(3000)) and first != second and len(loader) == 10
    assert all(batch["name"] == list(map(str, batch["id"].tolist())) for batch in loader)
    endless = make_reader(tmp_path, num_epochs=None, shuffle_row_groups=False)
    with pytest.raises(ValueError, match="never ends"):
        InMemBatchedDataLoader(endless)
    assert (
        ids(InMemBatchedDataLoader(endless, 700, rows_capacity=1500)) == list(range(1500)) and endless.stopped
    )


def test_the_mock_reader(shelves):
    schema = make_reader(shelves, [*FIELDS, "tags"]).schema
    with ReaderMock(schema, schema_data_generator_example) as reader:
        assert reader.next().tags.shape == (10,) and next(reader).price == 0
        assert [batch["image"].shape for batch in islice(DataLoader(reader, 5), 3)] == [(5, 4, 4)] * 3


def test_the_converter(spark, tmp_path):
    frame = spark.range(0, 40, 1, 1).selectExpr("id", "array(id / 2, 1d) as pair")
    spark.conf.unset(SparkDatasetConverter.PARENT_CACHE_DIR_URL_CONF)
    with pytest.raises(ValueError, match="parentCacheDirUrl"):
        make_spark_converter(frame)
    spark.conf.set(SparkDatasetConverter.PARENT_CACHE_DIR_URL_CONF, (tmp_path / "cache").as_uri())
    converter = make_spark_converter(frame, 2**20, "SNAPPY")
    assert make_spark_converter(frame, 2**20, "SNAPPY") is converter
    assert sorted(np.concatenate([batch.id for batch in make_batch_reader(converter.file_urls)])) == ALL
    shipped = pickle.loads(pickle.dumps(converter))
    with shipped.make_torch_dataloader(
        num_epochs=1, data_loader_fn=BatchedDataLoader, cur_shard=1, shard_count=2
    ) as loader:
        [batch] = loader
    assert batch["pair"].shape == (20, 2) and batch["pair"].dtype == torch.float32
    with converter.make_tf_dataset(shuffling_queue_capacity=10) as dataset:
        assert [batch.pair.shape for batch in dataset.take(3)] == [(32, 2), (8, 2), (32, 2)]

    from_url = make_spark_converter(converter.cache_dir_url, dtype="float64")
    from_url.delete()
    assert len(from_url) == 40 and len(list((tmp_path / "cache").iterdir())) == 1
    converter.delete()
    assert not Path(converter.cache_dir_url.removeprefix("file://")).exists()
