"""Files that other tools wrote."""

import datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tables import all_ids, numbered, write_files

from unischema_io import (
    DecodeError,
    SchemaError,
    col,
    in_set,
    make_batch_reader,
    make_reader,
    write_dataset,
)


def plain(value):
    """A cell of ours, or of pyarrow's, in a form that compares."""
    if isinstance(value, np.ndarray):
        return [None if item is np.ma.masked else plain(item) for item in value]
    if isinstance(value, dict):
        return [(plain(key), plain(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value)(map(plain, value))
    if isinstance(value, datetime.datetime):
        return np.datetime64(value.replace(tzinfo=None), "us").item()
    if isinstance(value, np.datetime64) and value.dtype != "M8[D]":
        return value.astype("M8[us]").item()
    value = value.item() if isinstance(value, np.generic) else value
    return "NaN" if value != value else value


def test_every_file_of_the_parquet_project_gives_pyarrows_values(corpus):
    files = sorted((corpus / "parquet-testing").glob("*.parquet"))
    assert len(files) > 30
    for file in files:
        expected = pq.ParquetFile(file).read()
        rows = sorted(make_reader(file, with_row_id=True), key=lambda row: row.row_id)
        if file.name == "nested_structs.rust.parquet":  # Python's datetime cannot hold its year 52951.
            expected = expected.drop_columns("ul_observation_date")
        for name in expected.column_names:
            assert [plain(row[name]) for row in rows] == plain(expected[name].to_pylist()), (file.name, name)


def test_pruning_loses_no_row_of_those_files(corpus):
    compared = 0
    for file in sorted((corpus / "parquet-testing").glob("*.parquet")):
        table = pq.ParquetFile(file).read()
        for name in table.column_names[:6]:
            values = table[name].to_pylist()
            scalars = sorted(
                {v for v in values if isinstance(v, int | float | str | bytes | Decimal) and v == v}
            )
            for value in scalars[:1] + scalars[-1:]:
                assert len(make_reader(file, predicate=col(name) == value)) == values.count(value), (
                    file,
                    name,
                )
                others = sum(v is not None and v != value for v in values)
                assert len(make_reader(file, predicate=col(name) != value)) == others, (file, name)
                compared += 1
    assert compared > 100


@pytest.mark.parametrize(
    "values",
    [
        pa.array([1, 2**31, 2**32 - 1], pa.uint32()),
        pa.array([1, 2**63, 2**64 - 1], pa.uint64()),
        pa.array([1, 128, 255], pa.uint8()),
        pa.array([-128, 0, 127], pa.int8()),
        pa.array([Decimal("-1.50"), Decimal("0.01"), Decimal("200.00")], pa.decimal128(20, 2)),
        pa.array(["a", "é", "中"]),
        pa.array(["a", "b", "c"]).dictionary_encode(),
        pa.array([b"\x00", b"\x7f", b"\xff"]),
        pa.array([datetime.date(1960, 1, 1), datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)]),
        pa.array([datetime.datetime(year, 1, 1) for year in (1960, 2020, 2021)], pa.timestamp("s")),
        pa.array([datetime.datetime(year, 1, 1) for year in (1960, 2020, 2021)], pa.timestamp("ns", "UTC")),
        pa.array([-np.inf, 0.5, np.inf], pa.float32()),
    ],
    ids=lambda values: str(values.type),
)
def test_row_groups_are_pruned_by_their_statistics(tmp_path, values):
    pq.write_table(pa.table({"id": [0, 1, 2], "x": values}), tmp_path / "a.parquet", row_group_size=1)
    for number, value in enumerate(values.to_pylist()):
        reader = make_reader(tmp_path, schema_fields=["id"], predicate=col("x") == value)
        assert all_ids(reader) == [number]
        assert reader.diagnostics["row_groups_pruned"] == 2


def test_nan_is_not_pruned_away(tmp_path):
    pq.write_table(pa.table({"id": [0, 1, 2], "x": [1.0, np.nan, 1.0]}), tmp_path / "a.parquet")
    assert all_ids(make_reader(tmp_path, predicate=col("x") != 1)) == [1]
    assert all_ids(make_reader(tmp_path, predicate=~(col("x") < 5))) == [1]
    assert sorted(all_ids(make_reader(tmp_path, predicate=col("x") == 1))) == [0, 2]


def test_sparks_far_timestamps_do_not_wrap(tmp_path):
    table = pa.table({"end": [datetime.datetime(9999, 12, 31)]})
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert next(make_reader(tmp_path)).end == np.datetime64("9999-12-31")


def test_any_column_name_reads_in_the_order_asked_for(tmp_path):
    columns = {
        "a b": [1],
        "_c0": [2],
        "a.b": [3],
        "a": [{"b": 4}],
        "class": [5],
        "row id": [6],
        "名": [7],
        "count": [8],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    assert next(make_reader(tmp_path))._asdict() == {name: cells[0] for name, cells in columns.items()}
    assert tuple(next(make_reader(tmp_path, schema_fields=["row id", "a.b", "a b"]))) == (6, 3, 1)


def test_a_column_named_as_a_structs_child_leaves_the_struct_whole(tmp_path):
    b, c, dotted = np.random.default_rng(0).random((3, 100_000))  # Large enough to decode column by column.
    table = pa.table({"a": pa.StructArray.from_arrays([b, c], ["b", "c"]), "a.b": dotted})
    pq.write_table(table, tmp_path / "a.parquet")
    with make_reader(tmp_path, shuffle=False) as reader:
        assert tuple(next(reader)) == ({"b": b[0], "c": c[0]}, dotted[0])


def test_files_whose_schemas_differ_are_unified_without_loss(tmp_path):
    first = {
        "id": pa.array([0], pa.int32()),
        "x": pa.array([0.5], pa.float32()),
        "empty": pa.nulls(1),
        "old": ["a"],
    }
    second = {"new": [True], "x": [0.1], "id": [2**40], "empty": ["text"]}
    for name, columns in {"1": first, "2": second}.items():
        pq.write_table(pa.table(columns), tmp_path / f"{name}.parquet")
    assert [row._asdict() for row in make_reader(tmp_path, shuffle=False)] == [
        {"id": 0, "x": 0.5, "empty": None, "old": "a", "new": None},
        {"id": 2**40, "x": 0.1, "empty": "text", "old": None, "new": True},
    ]
    assert all_ids(make_reader(tmp_path, predicate=col("old").is_null() & (col("id") > 5))) == [2**40]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([1], ["1"]),
        ([Decimal("0.1")], [0.1]),
        (["a"], [b"a"]),
        ([2**53 + 1], [0.5]),
        (pa.array([2**63], pa.uint64()), [-1]),
        ([{"a": Decimal("0.1")}], [{"a": 0.1}]),
        ([datetime.datetime(2020, 1, 1)], [datetime.datetime(2020, 1, 1, tzinfo=datetime.timezone.utc)]),
    ],
)
def test_files_that_cannot_be_unified_are_named(tmp_path, first, second):
    for name, values in {"first": first, "second": second}.items():
        pq.write_table(pa.table({"x": values}), tmp_path / f"{name}.parquet")
    with pytest.raises(SchemaError, match=r"'x'.*first\.parquet"):
        list(make_reader(tmp_path))


@pytest.fixture
def partitioned(tmp_path):
    for number, (day, place) in enumerate(
        [(1, "a%20b"), (1, "007"), (2, "a%20b"), (2, "__HIVE_DEFAULT_PARTITION__")]
    ):
        folder = tmp_path / f"day={day}" / f"place={place}"
        folder.mkdir(parents=True)
        pq.write_table(numbered(10, 10 * number), folder / "part.parquet")
    return tmp_path


def test_folder_values_are_fields(partitioned):
    rows = {(row.id // 10, row.day, row.place) for row in make_reader(partitioned)}
    assert rows == {(0, 1, "a b"), (1, 1, "007"), (2, 2, "a b"), (3, 2, None)}
    assert sum(len(batch.day) for batch in make_batch_reader(partitioned, schema_fields=["day"])) == 40


@pytest.mark.parametrize(
    "options",
    [
        {"predicate": (col("day") == 2) & (col("place") == "a b") & (col("id") >= 0)},
        {"predicate": in_set({2}, "day"), "filters": [("place", "=", "a b")]},
    ],
)
def test_files_in_folders_that_cannot_match_are_not_opened(partitioned, options):
    (partitioned / "day=2" / "place=__HIVE_DEFAULT_PARTITION__" / "part.parquet").write_bytes(b"never read")
    (partitioned / "day=1" / "place=a%20b" / "part.parquet").write_bytes(b"never read")
    assert sorted(all_ids(make_reader(partitioned, **options))) == list(range(20, 30))


def test_row_ids_do_not_depend_on_the_predicate(partitioned):
    every = {row.id: row.row_id for row in make_reader(partitioned, with_row_id=True)}
    some = {
        row.id: row.row_id for row in make_reader(partitioned, with_row_id=True, predicate=col("day") == 2)
    }
    assert sorted(every.values()) == list(range(40))
    assert len(some) == 20 and some.items() <= every.items()


def test_a_predicate_that_no_folder_matches_keeps_the_schema(partitioned):
    reader = make_reader(partitioned, predicate=col("day") == 9)
    assert "tokens" in reader.schema.fields and list(reader) == []


def test_lists_globs_and_bytes_are_sources(tmp_path):
    write_files(tmp_path, [[5], [5], [5]])
    files = sorted(tmp_path.iterdir())
    assert all_ids(make_reader([files[2], str(files[0])], shuffle=False)) == [*range(10, 15), *range(5)]
    assert all_ids(make_reader(f"file://{tmp_path}/000[12].parquet", shuffle=False)) == list(range(5, 15))
    assert all_ids(make_reader(files[1].read_bytes(), shuffle=False)) == list(range(5, 10))


def test_a_file_copied_out_of_our_dataset_still_decodes(tmp_path):
    write_dataset({"id": np.arange(2), "grid": np.ones((2, 2, 3), np.float32)}, tmp_path / "ours")
    file = next((tmp_path / "ours").glob("*.parquet"))
    assert next(make_reader(file.read_bytes())).grid.tolist() == [[1.0] * 3] * 2
    changed = pq.read_table(file).set_column(1, "grid", pa.array(["x", "y"]))
    pq.write_table(changed, tmp_path / "changed.parquet")
    assert next(make_reader(tmp_path / "changed.parquet", shuffle=False)).grid == "x"


def test_without_a_batch_size_a_batch_is_a_row_group(tmp_path):
    write_files(tmp_path, [[30, 30, 30, 4]])
    assert [len(batch.id) for batch in make_batch_reader(tmp_path, shuffle=False)] == [30, 30, 30, 4]


@pytest.mark.parametrize("content", [b"", b"PAR1", b"some notes", b"PAR1\xff\xff\xff\x7fPAR1"])
def test_a_file_that_is_not_parquet_is_named(tmp_path, content):
    write_files(tmp_path, [[5]])
    (tmp_path / "stray.parquet").write_bytes(content)
    with pytest.raises(DecodeError, match=r"stray\.parquet"):
        make_reader(tmp_path)
