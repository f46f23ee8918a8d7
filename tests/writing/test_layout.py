"""How written rows are laid out: files, pieces, folders, order, statistics and compression."""

import datetime
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from writing.helpers import SCHEMA, column_of, ids_of, numbers

from unischema_io import (
    EncodeError,
    SchemaError,
    Unischema,
    UnischemaField,
    col,
    make_batch_reader,
    make_reader,
    write_dataset,
)
from unischema_io.storage.listing import locate
from unischema_io.writing import chunks, files, local, routing, spill


def pieces_of(url, *columns):
    store, (listing,) = locate(url)
    return listing.manifest.read_pieces(store, listing.files, columns).to_pydict()


def test_large_arrays_are_written_as_several_files_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "_RANGE_BYTES", 10_000)
    data = numbers(0, 3000)
    assert write_dataset(data, tmp_path / "a").num_files == 5
    assert ids_of(tmp_path / "a") == list(range(3000))
    data["id"][[1300, 2900]] = -1
    with pytest.raises(EncodeError, match="row 1300: field 'id'"):
        write_dataset(data, tmp_path / "b", Unischema("s", [UnischemaField("id", np.uint64), SCHEMA.kind]))
    assert not (tmp_path / "b").exists()


def test_a_table_of_some_size_is_shared_between_threads(tmp_path):
    rows = 2**22
    assert write_dataset(pa.table({"id": np.arange(rows)}), tmp_path).num_files == 2
    with make_batch_reader(tmp_path, rows, shuffle=False) as reader:
        assert (next(reader).id == np.arange(rows)).all()


def test_what_lies_under_a_null_is_no_bound(tmp_path):
    write_dataset(
        pa.table({"x": pa.array(np.array([99, 1, 2]), mask=np.array([True, False, False]))}), tmp_path
    )
    with make_reader(tmp_path, predicate=col("x") > 2) as reader:
        assert (len(reader), reader.diagnostics["row_groups_pruned"]) == (0, 1)


@pytest.mark.parametrize("run_bytes", [spill.RUN_BYTES, 20_000, 200])
def test_a_shuffle_mixes_the_whole_input_by_its_seed(tmp_path, monkeypatch, run_bytes):
    monkeypatch.setattr(spill, "RUN_BYTES", run_bytes)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 2000)
    orders = []
    for seed in (0, 0, 1):
        write_dataset(numbers(0, 4000), tmp_path, shuffle=True, seed=seed, mode="overwrite")
        orders.append(ids_of(tmp_path))
    assert orders[0] == orders[1] != orders[2]
    assert sorted(orders[0]) == list(range(4000))
    assert abs(np.corrcoef(orders[0], range(4000))[0, 1]) < 0.06
    assert abs(np.corrcoef(orders[0][1:], orders[0][:-1])[0, 1]) < 0.06


@pytest.mark.parametrize(
    "values",
    [
        ["a b", "x/y=z", "007", None, "", "żółć 日本", "..", "../../up", "50%", "%41", "a\0", "NULL"],
        ["__HIVE_DEFAULT_PARTITION__", None],
        [datetime.date(2024, 2, 29), datetime.date(1, 1, 1), None],
        [datetime.datetime(2024, 2, 29, 1, 2, 3, 4), None],
        [-1, 2**63 - 1, None],
        [True, False, None],
        [0.1, 1e300, -np.inf],
        [Decimal("1.50"), Decimal("-0.01")],
    ],
)
def test_partition_values_round_trip(tmp_path, values):
    write_dataset({"id": range(len(values)), "a key": values}, tmp_path / "data", partition_by="a key")
    assert column_of(tmp_path / "data", "a key") == values
    assert {path.parents[1] for path in tmp_path.rglob("*.parquet")} == {tmp_path / "data"}


def test_folders_are_escaped_as_spark_does_it(tmp_path):
    values = ["a b", "x/y=z", "007", None, "é"]
    write_dataset({"id": range(5), "k": values}, tmp_path, partition_by="k")
    names = {"k=a b", "k=x%2Fy%3Dz", "k=007", "k=__HIVE_DEFAULT_PARTITION__", "k=é", "_unischema"}
    assert {path.name for path in tmp_path.iterdir()} == names
    table = duckdb.read_parquet(f"{tmp_path}/**/*.parquet", hive_partitioning=True).order("id")
    assert [row[1] for row in table.fetchall()] == values
    with pytest.raises(EncodeError, match="too long"):
        write_dataset({"id": [1], "k": ["é" * 200]}, tmp_path, mode="append")
    with pytest.raises(SchemaError, match="Cannot partition by 'k'"):
        write_dataset({"id": [1], "k": [b"x"]}, tmp_path / "other", partition_by="k")


@pytest.mark.parametrize("is_sorted", [False, True])
def test_each_partition_gets_one_file_in_order(tmp_path, monkeypatch, is_sorted):
    for module, name in [(spill, "RUN_BYTES"), (routing, "RUN_BYTES"), (chunks, "CHUNK_BYTES")]:
        monkeypatch.setattr(module, name, 20_000)
    keys = np.random.default_rng(0).zipf(1.5, 20_000) % 30
    keys = np.sort(keys) if is_sorted else keys
    data = {"id": np.arange(20_000), "a": keys // 5, "b": keys % 5}
    assert write_dataset(data, tmp_path, partition_by=["a", "b"], row_group_size_mb=0.005).num_files == 30
    assert ids_of(tmp_path) == [i for key in dict.fromkeys(keys) for i in np.flatnonzero(keys == key)]


def test_pieces_are_cut_and_files_rolled(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "FILE_BYTES", 8 << 20)
    write_dataset({"x": np.zeros((5000, 1024), np.float32)}, tmp_path / "tensors")
    pieces = pieces_of(tmp_path / "tensors", "rows", "bytes")
    assert (pieces["rows"], pieces["file"]) == ([1024] * 4 + [904], [0, 0, 1, 1, 2])
    assert pieces["bytes"][0] == 4 << 20
    write_dataset({f"c{index}": np.zeros(9000) for index in range(100)}, tmp_path / "wide")
    assert pieces_of(tmp_path / "wide", "rows")["rows"] == [8192, 808]
    cells = [b""] * 5000 + [bytes(1 << 20)] * 8 + [b""] * 5000
    write_dataset(pa.table({"x": cells}), tmp_path / "uneven", row_group_size_mb=1)
    assert max(pieces_of(tmp_path / "uneven", "bytes")["bytes"]) <= 3 << 20


def test_statistics_are_exact_or_safe(tmp_path):
    data = {
        "float": [1.0, np.nan, -2.0, None, np.nan, np.nan],
        "huge": np.array([2**64 - 1, 1, 2, 3, 4, 5], np.uint64),
        "some": [None, None, None, 1, None, 2],
        "text": ["a" * 100, "b" * 63 + "\U0010ffff" * 9, "b", "\U0010ffff" * 70, "", "\ud7ff" * 70],
    }
    for half in (slice(3), slice(3, 6)):
        fields = [("float", float), ("huge", np.uint64), ("some", int), ("text", str)]
        schema = Unischema("s", [UnischemaField(*field, nullable=True) for field in fields])
        write_dataset({name: cells[half] for name, cells in data.items()}, tmp_path, schema, mode="append")
    expected = {
        "min:float": [-2, None],
        "max:float": [1, None],
        "nans:float": [1, 2],
        "nulls:float": [0, 1],
        "max:huge": [2**64 - 1, 5],
        "min:some": [None, 1],
        "nulls:some": [3, 1],
        "min:text": ["a" * 64, ""],
        "max:text": ["b" * 62 + "c", None],
    }
    assert pieces_of(tmp_path, *expected) == expected | {"file": [0, 1]}


@pytest.mark.parametrize("size", [2000, 20_000])
def test_bytes_are_compressed_only_where_that_helps(tmp_path, size):
    random = np.random.default_rng(0)
    data = {"noise": [random.bytes(size) for _ in range(9)], "runs": [bytes([n]) * size for n in range(9)]}
    write_dataset(data, tmp_path)
    group = pq.read_metadata(next(tmp_path.glob("*.parquet"))).row_group(0)
    assert [group.column(index).compression for index in (0, 1)] == ["UNCOMPRESSED", "SNAPPY"]
    assert pq.read_table(tmp_path).to_pydict() == data
    with make_reader(tmp_path, shuffle=False) as reader:
        assert list(reader) == list(zip(*data.values(), strict=True))
