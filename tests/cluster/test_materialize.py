import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cluster.support import SCHEMA, assert_all_tools_read, point, read_ids, read_rows
from strategies import assert_same_cell, random_field, random_rows

from unischema_io import (
    CompressedImageCodec,
    DatasetError,
    EncodeError,
    SchemaError,
    Unischema,
    UnischemaField,
    col,
    index_dataset,
    make_reader,
    verify_dataset,
    write_dataset,
)
from unischema_io.codecs import codec_for
from unischema_io.errors import CellError
from unischema_io.spark_jobs import dict_to_spark_row, materialize_dataset
from unischema_io.spark_jobs.overwrites import Block
from unischema_io.spark_jobs.spark_session import session_settings
from unischema_io.storage.folder import DatasetFolder
from unischema_io.storage.local import LocalStore
from unischema_io.storage.store import open_store
from unischema_io.writing.job import WriteJob
from unischema_io.writing.partition import write_partition

IDS = Unischema("ids", [UnischemaField("id", np.int64)])


def writer(spark, rows, schema=SCHEMA):
    encoded = spark.sparkContext.parallelize(rows, 1).map(lambda row: dict_to_spark_row(schema, row))
    return spark.createDataFrame(encoded, schema.as_spark_schema()).write


def test_every_field_type_in_any_session_zone(spark, tmp_path):
    rng = np.random.default_rng(7)
    image = UnischemaField("count", np.uint8, (2, 2), CompressedImageCodec("png"))
    schema = Unischema("wide", [image, *(random_field(rng, f"f {number}") for number in range(100))])
    rows, url = random_rows(rng, schema, 5), f"file://{tmp_path}/data"
    with (
        session_settings(spark, {"spark.sql.session.timeZone": "Asia/Tokyo"}),
        materialize_dataset(spark, url, schema),
    ):
        writer(spark, rows, schema).parquet(url)
    with make_reader(url, shuffle=False) as reader:
        for actual, expected in zip(reader, rows, strict=True):
            for name in schema.fields:
                assert_same_cell(actual[name], expected[name])


def test_save_modes_and_settings(spark, tmp_path):
    write_dataset([point(0)], tmp_path, SCHEMA)
    before = spark.sql("set").collect()
    for mode, ids, expected in [
        ("append", [1], [0, 1]),
        ("ignore", [9], [0, 1]),
        ("overwrite", range(900), range(900)),
    ]:
        with materialize_dataset(spark, tmp_path, SCHEMA, row_group_size_mb=0.25):
            writer(spark, list(map(point, ids))).mode(mode).parquet(str(tmp_path))
        assert_all_tools_read(tmp_path, expected, spark)
    assert spark.sql("set").collect() == before
    assert pq.read_metadata(next(tmp_path.glob("*.parquet"))).num_row_groups >= 3


def test_partition_by(spark, tmp_path):
    schema = Unischema("keyed", [*SCHEMA.fields.values(), UnischemaField("key", np.str_, nullable=True)])
    keys = ["007", "x/y=z", None, "größe"]
    with materialize_dataset(spark, tmp_path / "data", schema):
        rows = [point(number) | {"key": key} for number, key in enumerate(keys)]
        writer(spark, rows, schema).partitionBy("key").parquet(str(tmp_path / "data"))
    with make_reader(tmp_path / "data") as reader:
        assert sorted((row.id, row.key) for row in reader) == list(enumerate(keys))
    assert read_ids(tmp_path / "data", predicate=col("key") == "007") == [0]


def test_an_exception_publishes_nothing(spark, tmp_path):
    write_dataset([point(0)], tmp_path / "old", SCHEMA)
    for name in ("old", "new"):
        with pytest.raises(KeyError), materialize_dataset(spark, tmp_path / name, SCHEMA):
            writer(spark, [point(1)]).mode("append").parquet(str(tmp_path / name))
            raise KeyError
    assert read_ids(tmp_path / "old") == [0]
    with pytest.raises(DatasetError):
        read_ids(tmp_path / "new")
    assert verify_dataset(tmp_path / "old", repair=True).ok
    assert_all_tools_read(tmp_path / "old", [0], spark)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("id, array(1.0F) as x", "'x'"),
        ("id, X'0000' as x", "'x'"),
        ("id, binary(repeat('a', 1024)) as x, X'00' as image", r"'image' of .*row 0"),
    ],
)
def test_what_was_not_encoded_is_refused(spark, columns, message, tmp_path):
    image = UnischemaField("image", np.uint8, (2, 2), CompressedImageCodec("png"), nullable=True)
    schema, url = Unischema("checked", [*SCHEMA.fields.values(), image]), str(tmp_path / "data")
    with pytest.raises(SchemaError, match=message), materialize_dataset(spark, url, schema):
        spark.sql(f"select {columns} from range(0, 1, 1, 1)").write.parquet(url)
    with pytest.raises(DatasetError):
        make_reader(url)


@pytest.mark.parametrize("is_ours", [True, False], ids=["dataset", "plain"])
def test_a_failed_overwrite_leaves_the_old_rows(spark, tmp_path, is_ours):
    url, own_method = str(tmp_path), type(spark.range(0).write).parquet
    if is_ours:
        write_dataset({"id": [0]}, url)
    else:
        pq.write_table(pa.table({"id": [0]}), tmp_path / "old.parquet")
    schema = Unischema("other", [UnischemaField("id", np.str_)])
    with pytest.raises(Exception, match="broken"), materialize_dataset(spark, url, schema):
        spark.sql("select string(raise_error('broken')) as id").write.parquet(url, "overwrite")
    with pytest.raises(SchemaError), materialize_dataset(spark, url, schema):
        spark.sql("select 1.5 as id").write.mode("OVERWRITE").option("path", f"file:{url}/").save()
    assert [row.id for row in make_reader(url)] == [0]
    assert type(spark.range(0).write).parquet is own_method

    with materialize_dataset(spark, url, schema):
        spark.sql("select 'new' as id").write.mode("overwrite").parquet(url)
    assert [row.id for row in make_reader(url)] == ["new"]
    assert pq.read_table(url).to_pydict() == {"id": ["new"]}
    assert verify_dataset(url).ok


def test_overwrites_of_partitions_keep_the_others(spark, tmp_path):
    url = str(tmp_path / "data")
    write_dataset({"id": [0, 1, 2], "key": [0, 1, 2]}, url, partition_by="key")
    with materialize_dataset(spark, url, make_reader(url).schema):
        write = spark.sql("select 10L as id, 0L as key").write.options(partitionOverwriteMode="dynamic")
        write.parquet(url, "overwrite", "key", "gzip")
        spark.sql("select 11L as id").write.mode("overwrite").parquet(f"{url}/key=1")
        for _ in range(2):
            spark.sql("select 5L as id").write.mode("overwrite").parquet(f"{url}-beside")
    assert sorted((row.key, row.id) for row in make_reader(url)) == [(0, 10), (1, 11), (2, 2)]
    assert sorted(pq.read_table(url)["id"].to_pylist()) == [2, 10, 11]
    assert len(pq.read_table(f"{url}-beside")) == 1


def test_an_overwrite_keeps_what_the_block_writes_beside_the_rows(spark, tmp_path):
    for name in ("labels.json", "_vocabulary", "_stale"):
        (tmp_path / name).write_text("old")
    with materialize_dataset(spark, tmp_path, IDS):
        spark.range(1).write.parquet(str(tmp_path), "overwrite")
        for name in ("labels.json", "_vocabulary"):
            (tmp_path / name).write_text("new")
    assert verify_dataset(tmp_path, repair=True).ok
    assert (tmp_path / "labels.json").read_text() == (tmp_path / "_vocabulary").read_text() == "new"
    assert not (tmp_path / "_stale").exists()


def test_an_overwrite_on_s3_keeps_the_notes_that_may_have_been_written_again(s3):
    store, root = open_store(s3.url, s3.options)
    kept, gone = ["labels.json", "_vocabulary"], ["a.parquet", "_common_metadata", "_log/0.json"]
    s3.fs.pipe({f"{root}/{name}": b"same" for name in kept + gone})
    block = Block(DatasetFolder(store, root))
    block.overwrite(root, False, lambda: s3.fs.pipe(f"{root}/_SUCCESS", b""))
    assert {file.path for file in block.replaced} == {f"{root}/{name}" for name in gone}


def test_what_a_failed_block_left_is_not_taken_for_an_empty_dataset(spark, tmp_path):
    url, write = str(tmp_path / "data"), spark.range(1).write
    with pytest.raises(KeyError), materialize_dataset(spark, url, IDS):
        write.parquet(url)
        raise KeyError
    with pytest.raises(DatasetError, match="did not finish"), materialize_dataset(spark, url, IDS):
        write.parquet(url, "ignore")
    write.parquet(url, "append")  # Outside a block, it no longer marks its files as one's.
    verify_dataset(url, repair=True)
    with materialize_dataset(spark, url, IDS):
        pass
    assert ids_at(url) == [0]


def test_an_overwrite_on_s3_spares_the_success_marker_and_an_append_under_way(s3):
    write_dataset([point(0)], s3.url, SCHEMA, storage_options=s3.options)
    store, root = open_store(s3.url, s3.options)
    old = set(store.walk(root).files)
    s3.fs.pipe(f"{root}/_SUCCESS", b"")
    job = WriteJob.begin(s3.url, SCHEMA, mode="append", storage_options=s3.options)
    write_partition(job.task, [point(1)], 0)
    block = Block(DatasetFolder(store, root))
    block.overwrite(
        root, False, lambda: s3.fs.pipe({f"{root}/new.parquet": b"rows", f"{root}/_SUCCESS": b""})
    )
    assert block.replaced == old


def test_an_overwrite_on_s3_that_leaves_only_a_marker_is_told_from_one_that_went_elsewhere(s3):
    write_dataset({"id": [0], "key": [0]}, s3.url, partition_by="key", storage_options=s3.options)
    block = Block(DatasetFolder(*open_store(s3.url, s3.options)))
    root, schema = block.folder.root, make_reader(s3.url, storage_options=s3.options).schema
    s3.fs.pipe(f"{root}/_SUCCESS", b"")
    block.register()
    with pytest.raises(DatasetError, match="Nothing was written"):
        block.overwrite(root, False, lambda: None)
    assert s3.fs.exists(f"{root}/_SUCCESS")
    block.overwrite(root, False, lambda: s3.fs.pipe(f"{root}/_SUCCESS", b""))
    block.commit(schema, print)
    assert read_rows(s3.url, storage_options=s3.options) == []
    assert verify_dataset(s3.url, storage_options=s3.options).ok


def ids_at(url):
    return sorted(row.id for row in read_rows(url))


@pytest.mark.parametrize("is_ours", [True, False], ids=["dataset", "plain"])
def test_a_driver_that_dies_at_any_step_of_an_overwrite_leaves_the_old_rows_or_the_new(
    spark, tmp_path, monkeypatch, is_ours
):
    url, remains = tmp_path / "data", []
    if is_ours:
        write_dataset({"id": [0]}, url)
    else:
        pq.write_to_dataset(pa.table({"id": [0]}), url)

    def leaving_a_copy(step):
        def run(*arguments):
            remains.append(shutil.copytree(url, tmp_path / str(len(remains))))
            return step(*arguments)

        return run

    with monkeypatch.context() as patch:
        for name in ("create", "delete"):
            patch.setattr(LocalStore, name, leaving_a_copy(getattr(LocalStore, name)))
        with materialize_dataset(spark, url, IDS):
            spark.range(1, 3, 1, 2).write.parquet(str(url), "overwrite")
    outcomes = []
    for folder in remains:
        indexed = shutil.copytree(folder, f"{folder}-indexed")
        index_dataset(indexed, IDS)
        outcomes.append(ids_at(indexed))
        if any(folder.glob("_unischema/[!.]*")):
            verify_dataset(folder, repair=True)
        assert ids_at(folder) == outcomes[-1] == sorted(pq.read_table(folder)["id"].to_pylist())
    assert [ids for ids, _ in groupby(outcomes)] == [[0], [1, 2]]


def test_a_block_keeps_its_rows_when_one_of_another_thread_fails(spark, tmp_path):
    write_dataset({"id": [0]}, tmp_path)
    other = materialize_dataset(spark, tmp_path, IDS)
    with materialize_dataset(spark, tmp_path, IDS), ThreadPoolExecutor(1) as pool:
        pool.submit(other.__enter__).result()
        try:
            spark.range(1, 2, 1, 1).write.parquet(str(tmp_path), "append")
        finally:
            other.__exit__(KeyError, KeyError(), None)
    assert ids_at(tmp_path) == [0, 1]


def test_a_repair_stops_an_overwrite_and_keeps_the_old_rows(spark, tmp_path):
    write_dataset({"id": [0]}, tmp_path)
    with pytest.raises(DatasetError, match="is over"), materialize_dataset(spark, tmp_path, IDS):
        spark.range(1, 2, 1, 1).write.parquet(str(tmp_path), "overwrite")
        assert ids_at(tmp_path) == [0]
        assert verify_dataset(tmp_path, repair=True).ok
    assert ids_at(tmp_path) == [0]


@pytest.mark.parametrize("marks_success", [True, False])
def test_an_overwrite_with_no_rows_empties_a_partitioned_dataset(spark, tmp_path, marks_success):
    write_dataset({"id": [0], "key": [0]}, tmp_path, partition_by="key")
    with (
        session_settings(spark, {"mapreduce.fileoutputcommitter.marksuccessfuljobs": marks_success}),
        materialize_dataset(spark, tmp_path, make_reader(tmp_path).schema),
    ):
        spark.range(0).selectExpr("id", "id as key").write.parquet(str(tmp_path), "overwrite", "key")
    assert ids_at(tmp_path) == []


@pytest.mark.parametrize("mode", ["append", "overwrite"])
@pytest.mark.parametrize("cause", ["working folder", "default file system", "escape"])
def test_a_path_that_spark_reads_otherwise_is_refused(spark, tmp_path, monkeypatch, cause, mode):
    ours, theirs, settings = tmp_path / "our data", tmp_path / "theirs", {}
    if cause == "working folder":
        ours = tmp_path.joinpath(*["deep"] * 20, "our data")
        url = os.path.relpath(theirs, spark.sparkContext._jvm.System.getProperty("user.dir"))
        ours.mkdir(parents=True)
        monkeypatch.chdir(ours)
        ours = Path(url).resolve()
    elif cause == "escape":
        url, theirs = ours.as_uri(), tmp_path / "our%20data"
    else:
        url = str(ours)
        settings = {
            "fs.defaultFS": "viewfs://other/",
            f"fs.viewfs.mounttable.other.link.{url}": theirs.as_uri(),
        }
        settings["fs.viewfs.impl.disable.cache"] = True
    write_dataset({"id": [0]}, ours)
    with (
        session_settings(spark, settings),
        pytest.raises(DatasetError, match="Spark takes"),
        materialize_dataset(spark, url, IDS),
    ):
        spark.range(1, 2, 1, 1).write.parquet(url, mode)
    assert ids_at(ours) == [0]
    assert not theirs.exists()


def test_an_overwrite_waits_by_any_name_of_the_folder_and_by_any_writer(spark, tmp_path, monkeypatch):
    url = tmp_path / "data"
    write_dataset({"id": [0]}, url)
    (tmp_path / "link").symlink_to(url)
    relative = os.path.relpath(url, spark.sparkContext._jvm.System.getProperty("user.dir"))
    monkeypatch.chdir(url)
    for name in (str(url), str(tmp_path / "link"), relative):
        early = spark.range(1, 2, 1, 1).write.mode("overwrite").option("path", name)
        with pytest.raises(KeyError), materialize_dataset(spark, url, IDS):
            early.save()
            raise KeyError
        assert ids_at(url) == [0]
    with materialize_dataset(spark, url, IDS):
        early.save()
    assert pq.read_table(url)["id"].to_pylist() == ids_at(url) == [1]


@pytest.mark.parametrize(
    "overwrite",
    [
        lambda spark, url: spark.sql(f"INSERT OVERWRITE DIRECTORY '{url}' USING parquet SELECT 1L id"),
        lambda spark, url: spark.sql("from range(1) insert /* all */ overwrite table ids select id"),
        lambda spark, url: spark.range(1).write.insertInto("ids", overwrite=True),
        lambda spark, url: spark.range(1).write.mode("overwrite").insertInto("ids"),
        lambda spark, url: spark.range(1).write.saveAsTable("ids", mode="overwrite", path=str(url)),
        lambda spark, url: spark.range(1).write.json(str(url), "overwrite"),
        lambda spark, url: spark.range(1).write.parquet(str(url.parent), "overwrite"),
    ],
)
def test_an_overwrite_that_cannot_wait_is_refused(spark, tmp_path, overwrite):
    url = tmp_path / "data"
    write_dataset({"id": [7]}, url)
    spark.sql(f"create table ids (id long) using parquet location '{url}'")
    try:
        with pytest.raises(DatasetError, match="would delete"), materialize_dataset(spark, url, IDS):
            overwrite(spark, url)
    finally:
        spark.sql("drop table ids")
    assert ids_at(url) == [7]


def test_sql_fills_a_new_folder(spark, tmp_path):
    with materialize_dataset(spark, tmp_path / "data", IDS):
        spark.sql(f"insert overwrite directory '{tmp_path}/data' using parquet select 1L as id")
    assert ids_at(tmp_path / "data") == [1]


def test_writing_elsewhere_is_an_error(spark, tmp_path):
    with (
        pytest.raises(DatasetError, match="Nothing was written"),
        materialize_dataset(spark, tmp_path, SCHEMA),
    ):
        pass


@pytest.mark.parametrize(
    ("row", "message"),
    [({"id": 1}, "'x': a null"), (point(1) | {"y": 0}, "no field 'y'"), (point(1) | {"id": 0.5}, "'id'")],
)
def test_dict_to_spark_row_names_the_bad_field(row, message):
    with pytest.raises(EncodeError, match=message):
        dict_to_spark_row(SCHEMA, row)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i8", "u8", "f2", "f4", "f8", "U"])
def test_dict_to_spark_row_stores_and_refuses_what_the_codec_does(dtype):
    scalars = [0, -1, 255, 256, 2**63, 0.1, 1.0, True, "a", "é", np.int8(-3), np.float32(0.1), np.uint64(7)]
    tensors = [np.arange(4).astype(kind).reshape(2, 2).T for kind in (dtype, ">f4", "i8")] + [
        np.ones(4, dtype)
    ]
    for shape, values in [((), scalars), ((2, 2), tensors)]:
        field = UnischemaField("x", dtype, shape)
        for value in values:
            try:
                expected = codec_for(field).encode(field, value)
            except CellError:
                with pytest.raises(EncodeError):
                    dict_to_spark_row(Unischema("one", [field]), {"x": value})
            else:
                assert dict_to_spark_row(Unischema("one", [field]), {"x": value}).x == expected
