import random
from functools import partial
from itertools import product

import dask
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from cluster.support import PARTITION_ROWS, SCHEMA, assert_mixed, point, points, read_ids, read_rows
from strategies import assert_same_cell, random_dataset

from unischema_io import (
    EncodeError,
    SchemaError,
    Unischema,
    UnischemaField,
    make_batch_reader,
    make_reader,
    write_dataset,
)
from unischema_io.spark_jobs.dask import _deal, _received


def bag_of_points(partitions):
    return db.range(partitions, npartitions=partitions).map(points).flatten()


def frame_of_points(count, partitions):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_pandas(pd.DataFrame(map(point, range(count))), npartitions=partitions)


@pytest.fixture(params=["threads", "distributed"])
def scheduler(request):
    if request.param == "distributed":
        request.getfixturevalue("dask_client")


def test_bag_and_frame_keep_their_order(scheduler, tmp_path):
    assert write_dataset(bag_of_points(3), tmp_path / "bag", SCHEMA).num_rows == 3 * PARTITION_ROWS
    assert read_ids(tmp_path / "bag") == list(range(3 * PARTITION_ROWS))
    assert write_dataset(frame_of_points(100, 12), tmp_path / "frame", SCHEMA).num_files == 12
    assert read_ids(tmp_path / "frame") == list(range(100))


def test_the_same_collection_can_be_appended_again(scheduler, tmp_path):
    bag = db.from_sequence(map(point, range(5)), npartitions=2)
    for _ in range(2):
        write_dataset(bag, tmp_path, SCHEMA, mode="append")
    assert read_ids(tmp_path) == [*range(5), *range(5)]


@pytest.mark.parametrize(
    "make", [partial(bag_of_points, 4), partial(frame_of_points, 4000, 5)], ids=["bag", "frame"]
)
def test_shuffle_mixes_everything_and_follows_its_seed(scheduler, make, tmp_path):
    orders = []
    for name, seed in [("a", 0), ("b", 0), ("c", 1)]:
        write_dataset(make(), tmp_path / name, SCHEMA, shuffle=True, seed=seed)
        orders.append(read_ids(tmp_path / name))
    assert_mixed(orders[0])
    assert orders[0] == orders[1] != orders[2]


@pytest.mark.parametrize("seed", range(12))
def test_shuffle_keeps_any_rows_and_ignores_the_order_within_a_partition(seed, tmp_path):
    schema, rows = random_dataset(seed, count=24)
    stored = []
    for name in "ab":
        parts = [random.Random(name).sample(rows[start : start + 8], 8) for start in (0, 8, 16)]
        bag = db.from_sequence(parts, npartitions=3).flatten()
        write_dataset(bag, tmp_path / name, schema, shuffle=True, seed=3)
        stored.append(list(map(repr, read_rows(tmp_path / name))))
    write_dataset(rows, tmp_path / "plain", schema)
    assert stored[0] == stored[1]
    assert sorted(stored[0]) == sorted(map(repr, read_rows(tmp_path / "plain")))


def test_shuffle_in_several_rounds_sends_rows_anywhere(scheduler, tmp_path, monkeypatch):
    monkeypatch.setattr("unischema_io.spark_jobs.dask._MOST_HANDS", 2)
    write_dataset(frame_of_points(4000, 3), tmp_path, SCHEMA, shuffle=True, seed=0)
    ids = read_ids(tmp_path)
    assert sorted(ids) == list(range(4000))
    assert_mixed(ids)


@pytest.mark.parametrize("seed", range(20))
def test_hands_of_two_computations_balance_only_if_they_are_those_of_one(seed):
    rng = np.random.default_rng(seed)
    inputs = [rng.integers(4, size=rng.integers(5)) for _ in range(2)]
    deals = [
        _deal(lambda items, _: (items, 0), 3, 0, seed, [pa.record_batch({"id": ids})], 0) for ids in inputs
    ]
    for choice in product(deals, repeat=3):
        hands = pd.concat([deal[deal.target == target] for target, deal in enumerate(choice)])
        batches, checksum = _received([hands], 0)
        ids = sorted(number for batch in batches for number in batch["id"].to_pylist())
        if not checksum:
            assert ids in [sorted(each) for each in inputs]
        assert not checksum or len(set(map(id, choice))) > 1


def test_shuffle_spreads_equal_rows(tmp_path):
    write_dataset(dd.from_dict({"label": np.repeat([0, 1], 2000)}, 2), tmp_path, shuffle=True, seed=0)
    labels = np.array([row.label for row in read_rows(tmp_path)])
    assert np.abs(labels.reshape(10, -1).mean(axis=1) - 0.5).max() < 0.1


@pytest.mark.parametrize("shuffle", [False, True])
def test_bad_value_names_field_row_and_partition(scheduler, shuffle, tmp_path):
    rows = [point(number) | ({"id": 0.5} if number == 7 else {}) for number in range(10)]
    with pytest.raises(EncodeError, match="row 2 of partition 1: field 'id'"):
        write_dataset(db.from_sequence(rows, npartitions=2), tmp_path / "data", SCHEMA, shuffle=shuffle)
    assert not list(tmp_path.rglob("*.parquet"))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("partitions", [1, 3])
def test_empty_input(shuffle, partitions, tmp_path):
    frame = dd.from_dict({"id": np.arange(6)}, partitions)
    assert write_dataset(frame[frame.id < 0], tmp_path, shuffle=shuffle).num_rows == 0
    with make_reader(tmp_path) as reader:
        assert (list(reader), reader.schema.id.dtype) == ([], np.int64)


def test_empty_bag_needs_a_schema(tmp_path):
    with pytest.raises(SchemaError, match="Pass a schema"):
        write_dataset(db.from_sequence([]), tmp_path)


def test_inference_looks_past_partitions_that_say_little(tmp_path):
    parts = [
        [],
        [{"a": None, "x": np.ones(2, np.float32)}],
        [],
        [{"a": "text", "x": np.zeros(2, np.float32)}],
    ]
    write_dataset(db.from_sequence(parts, npartitions=4).flatten(), tmp_path)
    with make_batch_reader(tmp_path, batch_size=2, shuffle=False) as reader:
        batch = next(reader)
    assert batch.a.tolist() == [None, "text"]
    assert_same_cell(batch.x, np.array([[1, 1], [0, 0]], np.float32))


def test_inference_from_a_sample_allows_for_later_rows(tmp_path):
    rows = [{"a": number if number < 1500 else None} for number in range(2000)]
    write_dataset(db.from_sequence(rows, npartitions=1), tmp_path)
    assert [row.a for row in read_rows(tmp_path)] == [row["a"] for row in rows]


def test_frame_with_index_and_pandas_types(tmp_path):
    frame = pd.DataFrame(
        {
            "a b": pd.array([2**62 + 1, None, 3], "Int64"),
            "text": ["é", None, ""],
            "kind": pd.Categorical(["x", "y", "x"]),
            "at": pd.date_range("2020-01-01", periods=3, tz="Asia/Tokyo", unit="us"),
        },
        index=pd.Index([10, 20, 30], name="key"),
    )
    write_dataset(dd.from_pandas(frame, 2), tmp_path / "dask")
    write_dataset(frame, tmp_path / "pandas")
    assert read_rows(tmp_path / "dask") == read_rows(tmp_path / "pandas")
    assert read_rows(tmp_path / "dask")[0] == (10, 2**62 + 1, "é", "x", np.datetime64("2019-12-31T15:00"))


def test_arrays_that_dask_turned_into_text_are_explained(tmp_path):
    frame = dd.from_pandas(pd.DataFrame([point(0)]), 1)
    with pytest.raises(EncodeError, match=r"field 'x'.*convert-string"):
        write_dataset(frame, tmp_path, SCHEMA)


def test_a_series_is_refused(tmp_path):
    with pytest.raises(TypeError, match="to_frame"):
        write_dataset(dd.from_dict({"id": [1]}, 1).id, tmp_path)


def test_a_bag_partition_streams(tmp_path):
    schema = Unischema("large", [UnischemaField("x", np.uint8, (1 << 20,))])

    def rows(_):
        for number in range(40):
            if number == 39:
                assert sum(path.stat().st_size for path in tmp_path.rglob("*.tmp")) > 16 << 20
            yield {"x": np.random.default_rng(number).integers(256, size=1 << 20, dtype=np.uint8)}

    bag = db.from_sequence([0]).map(rows).flatten().map(dict)
    assert write_dataset(bag, tmp_path, schema, compression=None).num_rows == 40


def test_progress_counts_partitions(scheduler, tmp_path, capsys):
    write_dataset(frame_of_points(6, 3), tmp_path / "quiet", SCHEMA)
    assert "Writing" not in capsys.readouterr().err
    write_dataset(frame_of_points(6, 3), tmp_path / "shown", SCHEMA, progress=True)
    assert "3/3" in capsys.readouterr().err
