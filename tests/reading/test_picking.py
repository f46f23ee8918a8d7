"""Reads that fetch single cells, or gather kept rows straight from a file's bytes."""

import duckdb
import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest

from unischema_io import (
    DatasetError,
    NdarrayCodec,
    Unischema,
    UnischemaField,
    col,
    make_batch_reader,
    make_reader,
    open_dataset,
    write_dataset,
)

ROWS = 300
SCHEMA = Unischema(
    "mixed",
    [
        UnischemaField("id", np.int64, ()),
        UnischemaField("blob", np.uint8, (None,), NdarrayCodec()),
        UnischemaField("small", np.int8, ()),
        UnischemaField("vector", np.float32, (3,)),
        UnischemaField("name", np.str_, ()),
        UnischemaField("second", np.uint8, (None,), NdarrayCodec()),
        UnischemaField("score", np.float32, ()),
    ],
)


def row(number):
    rng = np.random.default_rng(number)
    return {
        "id": number,
        "blob": rng.integers(0, 256, number % 5 * 20_000, np.uint8),
        "small": number % 100 - 50,
        "vector": np.float32([number, 1, -number]),
        "name": f"row {number}",
        "second": rng.integers(0, 256, 9000, np.uint8),
        "score": number / 4,
    }


@pytest.fixture
def dataset(tmp_path):
    write_dataset(map(row, range(ROWS)), tmp_path, SCHEMA)
    return tmp_path


def checked_ids(reader):
    ids = []
    for found in reader:
        for name, value in found._asdict().items():
            np.testing.assert_array_equal(value, row(int(found.id))[name])
        ids.append(int(found.id))
    return sorted(ids)


@pytest.mark.parametrize("fields", [None, ["id", "blob"], ["score", "id", "vector", "small"], ["id", "name"]])
@pytest.mark.parametrize("below", [-49, -40, 10, 50])
def test_kept_rows_are_right_at_any_selectivity(dataset, fields, below):
    reader = make_reader(dataset, schema_fields=fields, predicate=col("small") < below, skip_rows=1)
    assert checked_ids(reader) == [i for i in range(ROWS) if i % 100 - 50 < below][1:]


def test_a_sample_is_the_same_through_a_cache(dataset):
    cached = make_reader(dataset, sample_ratio=0.1, cache_type="memory")
    assert checked_ids(make_reader(dataset, sample_ratio=0.1)) == checked_ids(cached)


def test_dropped_cells_are_not_fetched(dataset, monkeypatch):
    monkeypatch.delattr(pq.ParquetFile, "iter_batches")
    reader = make_batch_reader(dataset, 8, schema_fields=["id", "blob"], predicate=col("small") == 1)
    assert sum(len(batch.id) for batch in reader) == 3
    assert reader.diagnostics["bytes_read"] < 150_000


def test_a_lazy_dataset_fetches_single_cells(dataset):
    examples = open_dataset(dataset, memory_limit=2**25)
    for number in (299, 3, 150, 151, 152, 4):
        example = examples[number]
        for name, value in row(number).items():
            np.testing.assert_array_equal(example[name], value)
        assert example["vector"].flags.writeable
    assert [example["id"] for example in examples[[7, 7, 298, 2]]] == [7, 7, 298, 2]


def test_other_tools_pass_over_the_cell_tables(dataset):
    [file] = map(str, dataset.glob("*.parquet"))
    expected = pq.read_table(file)["blob"].to_pylist()
    assert [cell[-20_000:] for cell in expected[1::5]] == [
        row(i)["blob"].tobytes() for i in range(1, ROWS, 5)
    ]
    assert pl.read_parquet(file)["blob"].to_list() == expected
    assert [cell for (cell,) in duckdb.read_parquet(file).select("blob").fetchall()] == expected


@pytest.mark.parametrize("predicate", [None, col("small") == -49])
def test_a_damaged_cell_raises_and_a_damaged_table_costs_only_speed(dataset, predicate):
    [file] = dataset.glob("*.parquet")
    content, last = file.read_bytes(), pq.read_metadata(file).row_group(0).column(len(SCHEMA.fields) - 1)
    expected = checked_ids(make_reader(dataset, predicate=predicate))

    def flip(place):
        file.write_bytes(content[:place] + bytes([content[place] ^ 4]) + content[place + 1 :])

    for within_table in (0, 8, 12):
        flip(last.data_page_offset + last.total_compressed_size + within_table)
        assert checked_ids(make_reader(dataset, predicate=predicate)) == expected
    flip(content.index(row(1)["blob"].tobytes()) + 99)
    with pytest.raises(DatasetError, match="row group 0, field 'blob' is damaged"):
        list(make_reader(dataset, predicate=predicate))
