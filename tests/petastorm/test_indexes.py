"""Row-group indexes and selectors."""

import datetime
import json
import shutil
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import unischema_io as uio
from unischema_io import FieldNotNullIndexer, SingleFieldIndexer, SingleIndexSelector
from unischema_io.formats.petastorm.metadata import COUNTS_KEY


def selected(url, index, values, **options):
    reader = uio.make_reader(url, rowgroup_selector=SingleIndexSelector(index, values), **options)
    return sorted(row.id for row in reader)


def append(url, first, colour):
    uio.write_dataset({"id": np.arange(first, first + 5), "colour": [colour] * 5}, url, mode="append")


@pytest.mark.parametrize("rebuilt", [False, True])
def test_keys_of_every_kind(shelves, rebuilt):
    if rebuilt:
        indexers = [SingleFieldIndexer(f"by_{name}", name) for name in ("id", "tags", "price", "day")]
        uio.build_rowgroup_index(shelves, [*indexers, FieldNotNullIndexer("has_note", "note")])
        [file] = (shelves / "_unischema").rglob("*.json")
        assert len(json.loads(file.read_text())["indexes"]) == 5
    second = list(range(10, 20))
    assert selected(shelves, "by_id", [np.int8(13), 1000]) == second
    assert selected(shelves, "by_price", [Decimal("0.25")]) == second
    assert selected(shelves, "by_day", [datetime.date(2020, 1, 2)]) == second
    assert selected(shelves, "by_day", [np.datetime64("2020-01-02T00:00:00", "ns")]) == second
    assert selected(shelves, "has_note", [None]) == second
    assert selected(shelves, "by_tags", ["t1"]) == list(range(20, 40))
    assert selected(shelves, "by_tags", ["absent"]) == []


def test_the_selector_comes_before_the_rest_of_the_selection(shelves):
    options = {"predicate": uio.col("odd") == True, "skip_rows": 2, "max_rows": 4}  # noqa: E712
    assert selected(shelves, "by_id", [0, 30], **options) == [1, 35, 37, 39]
    assert selected(shelves, "by_id", [0, 30], predicate=uio.col("shelf") == "8") == list(range(10))
    shares = [selected(shelves, "by_id", [0], cur_shard=rank, shard_count=5) for rank in range(5)]
    assert list(map(len, shares)) == [2] * 5 and sorted(np.ravel(shares)) == list(range(10))


@pytest.mark.parametrize("by_petastorm", [False, True])
def test_petastorms_index_is_right_after_a_file_is_added(shelves, by_petastorm):
    shutil.copytree(shelves / "shelf=9", shelves / "shelf=0")  # It sorts first, and moves every number.
    if by_petastorm:  # Which counts the files again, but keeps its index.
        schema = pq.read_schema(shelves / "_common_metadata")
        counts = json.dumps({str(file.relative_to(shelves)): 1 for file in shelves.glob("*/*.parquet")})
        pq.write_metadata(
            schema.with_metadata(schema.metadata | {COUNTS_KEY: counts}), shelves / "_common_metadata"
        )
    assert selected(shelves, "by_id", [25]) == list(range(20, 30))
    assert selected(shelves, "has_note", [None]) == sorted([*range(10, 20)] * 2)


def test_an_index_is_right_after_an_append_or_an_overwrite(tmp_path):
    append(tmp_path, 0, "red")
    append(tmp_path, 5, "blue")
    uio.build_rowgroup_index(tmp_path, [SingleFieldIndexer("colours", "colour")])
    reader = uio.make_reader(tmp_path, rowgroup_selector=SingleIndexSelector("colours", ["red"]))
    first, state = next(reader).id, reader.state_dict()
    append(tmp_path, 10, "red")
    assert selected(tmp_path, "colours", ["red"]) == [*range(5), *range(10, 15)]
    assert uio.verify_dataset(tmp_path).ok

    resumed = uio.make_reader(tmp_path, rowgroup_selector=SingleIndexSelector("colours", ["red"]))
    resumed.load_state_dict(state)
    assert sorted([first, *(row.id for row in resumed)]) == list(range(5))
    for other in (None, SingleIndexSelector("colours", ["blue"])):
        with pytest.raises(uio.CheckpointError, match="selection"):
            uio.make_reader(tmp_path, rowgroup_selector=other).load_state_dict(state)

    uio.write_dataset({"id": [77], "colour": ["blue"]}, tmp_path, mode="overwrite")
    assert (selected(tmp_path, "colours", ["red"]), selected(tmp_path, "colours", ["blue"])) == ([], [77])


def test_a_rewritten_file_of_the_same_size_is_indexed_again(tmp_path):
    pq.write_table(pa.table({"id": [1, 2]}), tmp_path / "a.parquet", row_group_size=1)
    uio.build_rowgroup_index(tmp_path, [SingleFieldIndexer("ids", "id")])
    pq.write_table(pa.table({"id": [2, 1]}), tmp_path / "a.parquet", row_group_size=1)
    assert selected(tmp_path, "ids", [1]) == [1]


def test_indexed_files_are_not_read_again(shelves, monkeypatch):
    monkeypatch.setattr(SingleFieldIndexer, "keys_in", None)
    assert selected(shelves, "by_id", [0]) == list(range(10))
    monkeypatch.undo()
    uio.build_rowgroup_index(shelves, [SingleFieldIndexer("ids", "id")])
    monkeypatch.setattr(SingleFieldIndexer, "keys_in", None)
    assert selected(shelves, "ids", [0]) == list(range(10))
    uio.index_dataset(shelves)
    assert selected(shelves, "ids", [0]) == selected(shelves / "shelf=8", "ids", [0, 20]) == list(range(10))


@pytest.mark.parametrize("seed", range(5))
def test_an_index_agrees_with_a_scan(tmp_path, seed):
    random = np.random.default_rng(seed)
    pools = [[2**62 + 1, 2**62, -1], [b"\xff", b"", b"a\0"], [0.5, float("inf"), -2.0], ["é", "", "a"]]
    pool = [*pools, [datetime.datetime(2020, 1, day, 3) for day in (1, 2, 3)]][seed]
    values = [[*pool, None][n] for n in random.integers(4, size=60)]
    pq.write_table(pa.table({"id": range(60), "x": values}), tmp_path / "a.parquet", row_group_size=2)
    uio.build_rowgroup_index(tmp_path, [SingleFieldIndexer("x", "x"), FieldNotNullIndexer("any", "x")])
    pairs = [values[n // 2 * 2 :][:2] for n in range(60)]
    for value in pool:
        assert selected(tmp_path, "x", [value]) == [n for n in range(60) if value in pairs[n]]
    assert selected(tmp_path, "any", [None]) == [n for n in range(60) if pairs[n] != [None, None]]


class ByInitial(SingleFieldIndexer):
    def build_index(self, decoded_rows, piece_index):
        return super().build_index([{"colour": row["colour"][0]} for row in decoded_rows], piece_index)


def test_an_indexer_of_the_users_own(tmp_path):
    append(tmp_path, 0, "red")
    append(tmp_path, 5, "blue")
    uio.build_rowgroup_index(tmp_path, [ByInitial("initials", "colour")])
    assert selected(tmp_path, "initials", ["b"]) == list(range(5, 10))
    append(tmp_path, 10, "black")
    with pytest.raises(uio.DatasetError, match="does not cover"):
        selected(tmp_path, "initials", ["b"])


def test_mistakes_are_named(shelves):
    with pytest.raises(ValueError, match=r"no row-group index named 'by_ib'.*by_id"):
        selected(shelves, "by_ib", [1])
    with pytest.raises(TypeError, match="list of values"):
        SingleIndexSelector("by_tags", "t1")
    with pytest.raises(TypeError, match="must be a selector"):
        uio.make_reader(shelves, rowgroup_selector=[0])
    with pytest.raises(uio.SchemaError, match="Cannot index 'idd'"):
        uio.build_rowgroup_index(shelves, [SingleFieldIndexer("ids", "idd")])
    with pytest.raises(uio.DatasetError, match="whole dataset"):
        uio.build_rowgroup_index(shelves / "shelf=8", [SingleFieldIndexer("ids", "id")])
    assert selected(shelves, "by_id", [0]) == list(range(10))
