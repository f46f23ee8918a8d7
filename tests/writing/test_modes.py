"""The four modes, versions, appends, and files that are not ours."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from writing.helpers import SCHEMA, assert_all_tools_read, column_of, files_in, ids_of, numbers

from unischema_io import (
    DatasetError,
    EncodeError,
    SchemaError,
    Unischema,
    UnischemaField,
    col,
    index_dataset,
    verify_dataset,
    write_dataset,
)
from unischema_io.writing.chunks import Columns
from unischema_io.writing.job import WriteJob
from unischema_io.writing.partition import write_partition


def with_fields(*fields):
    return Unischema("numbers", list((SCHEMA.fields | {field.name: field for field in fields}).values()))


def add_foreign(path, start, stop, **extra):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(numbers(start, stop) | extra), path, row_group_size=5)


def test_modes_and_versions(tmp_path):
    assert write_dataset(numbers(0, 10), tmp_path, mode="append").version == 1
    with pytest.raises(DatasetError, match="already exists"):
        write_dataset(numbers(0, 5), tmp_path)
    assert write_dataset(numbers(0, 5), tmp_path, mode="ignore").num_rows == 0
    summary = write_dataset(numbers(10, 15), tmp_path, mode="append")
    assert (summary.version, summary.num_rows, summary.num_files) == (2, 5, 1)
    assert ids_of(tmp_path) == list(range(15))
    assert ids_of(tmp_path, version=1) == list(range(10))
    with pytest.raises(DatasetError, match="versions are 1 to 2"):
        ids_of(tmp_path, version=3)
    write_dataset({"id": [7], "other": ["x"]}, tmp_path, mode="overwrite", partition_by="other")
    assert_all_tools_read(tmp_path, [7])
    with pytest.raises(DatasetError, match="overwritten"):
        ids_of(tmp_path, version=2)


@pytest.mark.parametrize(
    "keywords",
    [
        {"mode": "replace"},
        {"format": "xml"},
        {"compression": "zip"},
        {"row_group_size_mb": 0},
        {"partition_by": "absent"},
        {"partition_by": ["id", "kind"]},
        {"partition_by": ["id", "id"]},
    ],
)
def test_bad_options_write_nothing(tmp_path, keywords):
    with pytest.raises(ValueError, match=rf"(?i){next(iter(keywords))}"):
        write_dataset(numbers(0, 10), tmp_path / "data", **keywords)
    assert not list(tmp_path.iterdir())


def test_a_failed_write_changes_nothing(tmp_path):
    rows = [{"id": index, "kind": 0} for index in range(5000)] + [{"id": 0.5, "kind": 0}]
    with pytest.raises(EncodeError):
        write_dataset(rows, tmp_path / "data", SCHEMA, row_group_size_mb=0.01)
    assert not list(tmp_path.iterdir())
    write_dataset(numbers(0, 10), tmp_path)
    before = files_in(tmp_path)
    with pytest.raises(EncodeError):
        write_dataset(rows, tmp_path, SCHEMA, mode="overwrite", row_group_size_mb=0.01)
    assert files_in(tmp_path) == before
    assert_all_tools_read(tmp_path, range(10))


@pytest.mark.parametrize("mode", ["error", "ignore"])
def test_of_two_racing_first_writes_one_lands(tmp_path, mode):
    job = WriteJob.begin(tmp_path, SCHEMA, mode=mode)
    results = [write_partition(job.task, [Columns(numbers(0, 10))], 0)]
    write_dataset(numbers(10, 20), tmp_path, mode=mode)
    if mode == "ignore":
        assert job.commit(results).version is None
    else:
        with pytest.raises(DatasetError, match="already exists"):
            job.commit(results)
        job.abort()
    assert_all_tools_read(tmp_path, range(10, 20))


def test_a_dataset_can_be_overwritten_from_its_own_reader(tmp_path):
    from unischema_io import make_batch_reader

    write_dataset(numbers(0, 100), tmp_path)
    with make_batch_reader(tmp_path, batch_size=7, shuffle=False, predicate=col("id") < 50) as reader:
        write_dataset(reader, tmp_path, mode="overwrite")
    assert_all_tools_read(tmp_path, range(50))


def test_empty_input(tmp_path):
    assert write_dataset([], tmp_path / "a", SCHEMA).num_rows == 0
    assert_all_tools_read(tmp_path / "a", [])
    write_dataset(numbers(0, 3), tmp_path / "a", mode="append")
    assert write_dataset(iter([]), tmp_path / "a", mode="append").num_files == 0
    assert_all_tools_read(tmp_path / "a", range(3))
    write_dataset(numbers(0, 0), tmp_path / "b", partition_by="kind")
    assert ids_of(tmp_path / "b", predicate=col("id") > 0) == []
    with pytest.raises(SchemaError, match="Pass a schema"):
        write_dataset([], tmp_path / "c")


def test_an_append_uses_the_stored_schema_and_partitioning(tmp_path):
    write_dataset(numbers(0, 4), tmp_path, with_fields(UnischemaField("id", np.int8)), partition_by="kind")
    write_dataset([{"kind": 5, "id": 4}], tmp_path, mode="append")
    assert ids_of(tmp_path / "kind=5") == [4]
    with pytest.raises(EncodeError, match="'id'"):
        write_dataset([{"kind": 5, "id": 400}], tmp_path, mode="append")


def test_racing_appends_may_each_add_a_nullable_field(tmp_path):
    write_dataset(numbers(0, 2), tmp_path, SCHEMA)
    job = WriteJob.begin(tmp_path, with_fields(UnischemaField("a", np.int32, nullable=True)), mode="append")
    results = [write_partition(job.task, [{"id": 3, "kind": 0, "a": 9}], 0)]
    schema = with_fields(UnischemaField("b", str, nullable=True))
    write_dataset([{"id": 2, "kind": 0, "b": "x"}], tmp_path, schema, mode="append")
    job.commit(results)
    assert column_of(tmp_path, "a") == [None, None, None, 9]
    assert column_of(tmp_path, "b") == [None, None, "x", None]
    assert ids_of(tmp_path, predicate=col("a").is_null()) == [0, 1, 2]
    assert ids_of(tmp_path, predicate=col("b") == "x") == [2]


def test_an_append_is_checked_again_after_an_overwrite(tmp_path):
    write_dataset(numbers(0, 2), tmp_path, SCHEMA)
    job = WriteJob.begin(tmp_path, SCHEMA, mode="append")
    results = [write_partition(job.task, [{"id": 3, "kind": 0}], 0)]
    write_dataset({"id": [8], "kind": ["x"]}, tmp_path, mode="overwrite")
    with pytest.raises(SchemaError, match="'kind' is stored as"):
        job.commit(results)
    job.abort()
    assert_all_tools_read(tmp_path, [8])


@pytest.mark.parametrize(
    ("schema", "keywords", "difference"),
    [
        (with_fields(UnischemaField("id", np.int32)), {}, "'id' is stored as .*int64.*int32"),
        (with_fields(UnischemaField("more", np.int32)), {}, "'more' is not in the dataset"),
        (with_fields(UnischemaField("id", np.int64, nullable=True)), {}, "'id' is not nullable"),
        (SCHEMA.create_schema_view(["id"]), {}, "'kind' is missing"),
        (SCHEMA, {"partition_by": "kind"}, r"partitioned by \[\], not by \['kind'\]"),
    ],
)
def test_other_differences_are_refused(tmp_path, schema, keywords, difference):
    write_dataset(numbers(0, 2), tmp_path, SCHEMA)
    with pytest.raises(SchemaError, match=difference):
        write_dataset([], tmp_path, schema, mode="append", **keywords)


@pytest.mark.parametrize("is_indexed", [False, True])
def test_files_of_another_tool_are_never_deleted(tmp_path, is_indexed):
    add_foreign(tmp_path / "theirs.parquet", 0, 10)
    if is_indexed:
        index_dataset(tmp_path)
    before = files_in(tmp_path)
    for mode in ["error", "overwrite"] + ["append"] * (not is_indexed):
        with pytest.raises(DatasetError, match=r"already exists|theirs\.parquet"):
            write_dataset(numbers(10, 20), tmp_path, mode=mode)
    assert write_dataset(numbers(10, 20), tmp_path, mode="ignore").version is None
    with pytest.raises(DatasetError, match="is a file"):
        write_dataset(numbers(10, 20), tmp_path / "theirs.parquet", mode="overwrite")
    assert files_in(tmp_path) == before


def test_notes_beside_the_data_are_left_alone(tmp_path):
    write_dataset(numbers(0, 10), tmp_path)
    (tmp_path / "README.md").write_text("Numbers.")
    write_dataset(numbers(10, 20), tmp_path, mode="overwrite")
    assert verify_dataset(tmp_path, repair=True).ok
    assert ids_of(tmp_path) == list(range(10, 20))
    assert (tmp_path / "README.md").exists()


def test_an_added_file_is_an_error_until_it_is_indexed(tmp_path):
    write_dataset(numbers(0, 10), tmp_path / "a")
    write_dataset(numbers(10, 20), tmp_path / "b")
    ours_elsewhere = next((tmp_path / "b").glob("*.parquet"))
    ours_elsewhere.rename(tmp_path / "a" / ours_elsewhere.name)
    add_foreign(tmp_path / "a" / "theirs.parquet", 20, 30, more=np.ones(10))
    with pytest.raises(DatasetError, match=r"unischema_io\.index_dataset"):
        ids_of(tmp_path / "a")
    assert len(verify_dataset(tmp_path / "a", repair=True).foreign) == 2
    assert index_dataset(tmp_path / "a").num_rows == 20
    assert index_dataset(tmp_path / "a").version is None
    assert ids_of(tmp_path / "a") == list(range(30))
    assert column_of(tmp_path / "a", "more") == [None] * 20 + [1] * 10


def test_an_indexed_folder_prunes_and_takes_appends(tmp_path):
    for day in (1, 2):
        add_foreign(tmp_path / f"day={day}" / "a.parquet", day * 10, day * 10 + 10)
    index_dataset(tmp_path)
    write_dataset([{"id": 30, "kind": 0, "day": 3}], tmp_path, mode="append")
    assert column_of(tmp_path, "day") == [1] * 10 + [2] * 10 + [3]
    assert ids_of(tmp_path, predicate=col("id") >= 28) == [28, 29, 30]


def test_an_adopted_file_may_be_copied_but_not_rewritten(tmp_path):
    add_foreign(tmp_path / "a.parquet", 0, 10)
    add_foreign(tmp_path / "b.parquet", 10, 20)
    index_dataset(tmp_path)
    (tmp_path / "a.parquet").touch()
    assert ids_of(tmp_path) == list(range(20))
    add_foreign(tmp_path / "a.parquet", 40, 50)
    with pytest.raises(DatasetError, match=r"a\.parquet has changed"):
        ids_of(tmp_path)
    index_dataset(tmp_path)
    assert ids_of(tmp_path, predicate=col("id") > 18) == [19, *range(40, 50)]


@pytest.mark.parametrize(
    ("columns", "problem"),
    [
        ({"id": ["1"], "kind": [0]}, "'id' is string"),
        ({"id": [1, None], "kind": [0, 0]}, "'id' is missing or has nulls"),
        ({"id": [1]}, "'kind' is missing"),
        ({"id": [1], "kind": [0], "more": [0]}, "no field 'more'"),
    ],
)
def test_indexing_refuses_files_that_do_not_fit(tmp_path, columns, problem):
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    with pytest.raises(SchemaError, match=problem):
        index_dataset(tmp_path, SCHEMA)
    assert files_in(tmp_path) == [tmp_path / "a.parquet"]


def test_missing_and_resized_files_are_reported(tmp_path):
    for start in (0, 10, 20):
        write_dataset(numbers(start, start + 10), tmp_path, mode="append", partition_by=())
    gone, cut, _ = sorted(tmp_path.glob("*.parquet"), key=lambda path: pq.read_table(path)["id"][0].as_py())
    gone.unlink()
    cut.write_bytes(cut.read_bytes()[:-1])
    with pytest.raises(DatasetError, match=gone.name):
        ids_of(tmp_path)
    report = verify_dataset(tmp_path, repair=True)
    assert (report.ok, report.missing, report.changed) == (False, [str(gone)], [str(cut)])
    cut.unlink()
    index_dataset(tmp_path)
    assert ids_of(tmp_path) == list(range(20, 30))
