"""Batches in pandas, SciPy and DLPack, and readers in DuckDB and polars."""

import datetime
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import torch
from strategies import random_dataset

from unischema_io import (
    CompressedImageCodec,
    DatasetError,
    ScalarCodec,
    SparseCodec,
    TransformSpec,
    Unischema,
    UnischemaField,
    WeightedSamplingReader,
    col,
    make_batch_reader,
    make_reader,
    to_arrow,
    to_dlpack,
    to_pandas,
    to_scipy,
    write_dataset,
)

COUNT = 50
FIELDS = [
    UnischemaField("id", np.int64),
    UnischemaField("count", np.int16, nullable=True),
    UnischemaField("text", np.str_),
    UnischemaField("price", Decimal, (), ScalarCodec(precision=9, scale=2)),
    UnischemaField("time", np.dtype("M8[ns]")),
    UnischemaField("vector", np.float32, (3,), nullable=True),
    UnischemaField("tokens", np.int32, (None,)),
    UnischemaField("image", np.uint8, (2, 2), CompressedImageCodec("png")),
    UnischemaField("bag", np.float32, (5,), SparseCodec()),
]


def row(i):
    """In the terms of SQL."""
    i = int(i)
    values = [
        i,
        i if i % 3 else None,
        f"row {i}",
        Decimal(i) / 4,
        datetime.datetime(2020, 1, 1, 0, 0, i),
        [i, i + 0.5, -i] if i % 4 else None,
        list(range(i % 3)),
        [[i, 1], [2, 3]],
        {"indices": [i % 5], "values": [i + 1.0]},
    ]
    return {field.name: value for field, value in zip(FIELDS, values, strict=True)}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds") / "data"
    write_dataset(map(row, range(COUNT)), folder, Unischema("s", FIELDS), progress=False)
    return folder


def first_batch(url, size=4, **options):
    with make_batch_reader(url, size, shuffle=False, **options) as reader:
        return next(reader)


def test_pandas_keeps_types_and_nulls(url):
    frame = to_pandas(first_batch(url))
    assert list(frame) == [field.name for field in FIELDS]
    assert (str(frame["count"].dtype), frame["count"].isna().tolist()) == (
        "Int16",
        [True, False, False, True],
    )
    assert frame["vector"][0] is None
    assert frame["image"][3].tolist() == [[3, 1], [2, 3]]
    with pytest.raises(TypeError, match="make_batch_reader"):
        to_pandas(next(make_reader(url)))


def test_scipy_puts_fields_side_by_side(url):
    batch = first_batch(url, 2)
    matrix = to_scipy(batch, ["id", "image", "bag"])
    assert matrix.format == "csr"
    assert matrix.toarray().tolist() == [[0, 0, 1, 2, 3, 1, 0, 0, 0, 0], [1, 1, 1, 2, 3, 0, 2, 0, 0, 0]]
    for name, message in [("text", "not a dense array"), ("count", "has nulls")]:
        with pytest.raises(DatasetError, match=f"{name}.*{message}"):
            to_scipy(batch, name)


def test_scipy_does_not_round_large_integers():
    with pytest.raises(DatasetError, match=r"'id'.*round"):
        to_scipy({"id": np.array([2**53 + 1]), "x": np.array([0.5])})


def test_dlpack_is_aligned_and_shares_what_it_can(url):
    with make_batch_reader(url, 3, schema_fields=["id", "vector", "time"]) as reader:
        for batch in reader:
            for name, capsule in to_dlpack(batch).items():
                tensor, column = torch.from_dlpack(capsule), np.asarray(batch[name])
                assert tensor.data_ptr() % 64 == 0
                np.testing.assert_array_equal(tensor.numpy(), column.view("i8") if name == "time" else column)
            if batch.id.ctypes.data % 64 == 0:
                assert torch.from_dlpack(to_dlpack(batch)["id"]).data_ptr() == batch.id.ctypes.data


@pytest.mark.parametrize("make", [make_reader, make_batch_reader])
def test_polars_gets_decoded_rows_in_the_reader_s_order(url, make):
    with make(url, seed=3) as reader:
        assert pl.DataFrame(reader).to_dicts() == [row(each.id) for each in make_reader(url, seed=3)]


def test_duckdb_queries_a_reader_again_and_joins_it_to_itself(url):
    with make_batch_reader(url, 7, predicate=col("id") < 20, last_batch="pad") as reader:
        database = duckdb.connect()
        database.register("items", reader)
        totals = "select count(*), sum(price), sum(image[1][1]), count(vector), max(time) from items"
        assert database.sql(totals).fetchall() == [(20, Decimal("47.5"), 190, 15, row(19)["time"])]
        joined = "select count(*) from items a join items b on a.id = b.id + 1"
        assert database.sql(joined).fetchall() == [(19,)]
        assert len(duckdb.sql("select id from reader limit 2").fetchall()) == 2


@pytest.mark.parametrize("size", [None, 6])
def test_a_stream_is_the_rest_of_the_pass(url, size):
    options = {"cur_shard": 1, "shard_count": 2, "num_epochs": 2}
    with make_batch_reader(url, size, **options) if size else make_reader(url, **options) as reader:
        next(reader)
        assert pa.table(reader)["id"].to_pylist() == [i for item in reader for i in np.ravel(item.id)]


def test_a_mix_and_an_error(url):
    def mix():
        return WeightedSamplingReader([make_reader(url, seed=seed) for seed in (1, 2)], [1, 1])

    assert to_arrow(mix()).read_all().to_pylist() == [row(each.id) for each in mix()]
    failing = make_batch_reader(url, transform_spec=TransformSpec(lambda batch: batch["no such field"]))
    with pytest.raises(pa.ArrowException, match="no such field"):
        pa.table(failing)


@pytest.mark.parametrize("seed", range(25))
def test_any_schema_makes_a_valid_stream(tmp_path, seed):
    schema, rows = random_dataset(seed, 12)
    write_dataset(rows, tmp_path / "d", schema, progress=False)
    table = pa.table(make_reader(tmp_path / "d", shuffle=False))
    table.validate(full=True)
    assert pa.table(make_batch_reader(tmp_path / "d", 5)).schema == table.schema
    assert table.shape == (12, len(schema.fields))
    for name in schema.fields:
        nulls = table[name].is_null().to_pylist()
        assert all(is_null for is_null, each in zip(nulls, rows, strict=True) if each.get(name) is None), name
