import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cluster.support import SCHEMA, assert_all_tools_read, point, read_ids
from strategies import assert_same_cell, random_field, random_rows

from unischema_io import (
    CompressedImageCodec,
    DatasetError,
    EncodeError,
    SchemaError,
    Unischema,
    UnischemaField,
    col,
    make_reader,
    verify_dataset,
    write_dataset,
)
from unischema_io.codecs import codec_for
from unischema_io.errors import CellError
from unischema_io.spark_jobs import dict_to_spark_row, materialize_dataset
from unischema_io.spark_jobs.overwrites import Overwrites
from unischema_io.spark_jobs.spark_session import session_settings
from unischema_io.storage.folder import DatasetFolder
from unischema_io.storage.store import open_store
from unischema_io.writing.job import WriteJob
from unischema_io.writing.partition import write_partition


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
    url, write_property = str(tmp_path), vars(type(spark.range(0)))["write"]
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
    assert vars(type(spark.range(0)))["write"] is write_property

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


def test_an_overwrite_on_s3_spares_the_success_marker_and_an_append_under_way(s3):
    write_dataset([point(0)], s3.url, SCHEMA, storage_options=s3.options)
    store, root = open_store(s3.url, s3.options)
    old = set(store.walk(root).files)
    s3.fs.pipe(f"{root}/_SUCCESS", b"")
    job = WriteJob.begin(s3.url, SCHEMA, mode="append", storage_options=s3.options)
    write_partition(job.task, [point(1)], 0)
    overwrites = Overwrites(DatasetFolder(store, root))
    overwrites.note(
        root, False, lambda: s3.fs.pipe({f"{root}/new.parquet": b"rows", f"{root}/_SUCCESS": b""})
    )
    assert overwrites.replaced == old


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
