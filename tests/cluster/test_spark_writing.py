import datetime
from collections import namedtuple
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from cluster.support import SCHEMA, assert_mixed, point, read_ids, read_rows
from pyspark.ml.linalg import Vectors
from pyspark.sql import Row
from strategies import random_field, random_rows

from unischema_io import (
    EncodeError,
    SchemaError,
    SparseCodec,
    Unischema,
    UnischemaField,
    make_batch_reader,
    write_dataset,
)
from unischema_io.spark_jobs.spark_frames import ArrowFrame
from unischema_io.spark_jobs.spark_session import session_settings

UTC = datetime.timezone.utc
# For each Spark type a literal, and the value that DuckDB and our reader must find.
TYPES = {
    "true": True,
    "-128Y": -128,
    "32767S": 32767,
    "-2147483648": -(2**31),
    "9223372036854775807L": 2**63 - 1,
    "0.5F": 0.5,
    "0.1D": 0.1,
    "12345678901234567890.123456789BD": Decimal("12345678901234567890.123456789"),
    "'größe'": "größe",
    "X'00ff'": b"\0\xff",
    "date'1500-03-01'": datetime.date(1500, 3, 1),
    "timestamp_ntz'2021-03-14 02:30:00.000001'": datetime.datetime(2021, 3, 14, 2, 30, 0, 1),
    "array(1, 2)": [1, 2],
    "array(array(1.5D), array(2.5D))": [[1.5], [2.5]],
    "named_struct('a b', 1, 'c', array('d'))": {"a b": 1, "c": ["d"]},
    "map('k', 1)": {"k": 1},
}


def frame_of_points(spark, count, partitions):
    return spark.range(0, count, 1, partitions).selectExpr("id", "array_repeat(float(id), 256) as x")


def test_every_spark_type_comes_back_in_all_tools(spark, tmp_path):
    columns = [f"if(id = 0, {literal}, null) as c{number}" for number, literal in enumerate(TYPES)]
    frame = spark.range(0, 2, 1, 1).selectExpr("id", *columns)
    write_dataset(frame, tmp_path, shuffle=True)
    expected = [(0, *TYPES.values()), (1, *[None] * len(TYPES))]
    ours = [
        tuple(getattr(cell, "tolist", lambda cell=cell: cell)() for cell in row)
        for row in read_rows(tmp_path)
    ]
    assert sorted(ours) == expected
    assert (
        duckdb.execute("from read_parquet(?) order by id", [f"{tmp_path}/*.parquet"]).fetchall() == expected
    )
    back = spark.read.parquet(str(tmp_path))
    assert (back.dtypes, back.orderBy("id").collect()) == (frame.dtypes, frame.collect())


@pytest.mark.parametrize("shuffle", [False, True])
def test_every_field_type_from_an_rdd_is_read_by_all_tools(spark, shuffle, tmp_path):
    rng = np.random.default_rng(int(shuffle))
    fields = [random_field(rng, f"f{number}") for number in range(120)]
    schema = Unischema("wide", [SCHEMA.id, *fields])
    rows = [row | {"id": number} for number, row in enumerate(random_rows(rng, schema, 6))]
    write_dataset(spark.sparkContext.parallelize(rows, 2), tmp_path / "spark", schema, shuffle=shuffle)
    write_dataset(rows, tmp_path / "local", schema)
    assert sorted(map(repr, read_rows(tmp_path / "spark"))) == list(map(repr, read_rows(tmp_path / "local")))
    by_spark = spark.read.parquet(str(tmp_path / "spark"))
    assert by_spark.dtypes == [
        (column.name, column.dataType.simpleString()) for column in schema.as_spark_schema()
    ]
    assert sorted(row.id for row in by_spark.collect()) == list(range(6))
    by_duckdb = duckdb.read_parquet(f"{tmp_path}/spark/*.parquet").to_arrow_table()
    assert sorted(by_duckdb["id"].to_pylist()) == list(range(6))


def test_partition_folders_are_named_as_spark_names_them(spark, tmp_path):
    values = [
        "a b",
        "x/y=z",
        "007",
        None,
        "größe 日本",
        "50%",
        "a:b#c?d",
        "[*]{^}\\\"'",
        "+&,;@~<>|",
        "tab\t\x7f",
    ]
    frame = spark.createDataFrame(list(enumerate(values)), "id long, key string")
    write_dataset(frame, tmp_path / "ours", partition_by="key")
    frame.write.partitionBy("key").parquet(str(tmp_path / "theirs"))
    ours, theirs = ({path.name for path in (tmp_path / name).glob("key=*")} for name in ("ours", "theirs"))
    assert ours == theirs
    expected = list(enumerate(values))
    assert sorted(read_rows(tmp_path / "ours")) == expected
    assert sorted(spark.read.parquet(str(tmp_path / "ours")).collect()) == expected
    query = "select id, key from read_parquet(?, hive_partitioning = true) order by id"
    assert duckdb.execute(query, [f"{tmp_path}/ours/*/*.parquet"]).fetchall() == expected


def test_any_column_name_and_any_session_zone(spark, tmp_path):
    names = ["a.b", "A.B", "`", "key", "c0", "größe (m)"]
    instant = "timestamp'2020-06-01 12:00:00Z'"
    with session_settings(spark, {"spark.sql.session.timeZone": "GMT+05:30"}):
        frame = spark.sql(f"select 1, 2, 3, 4, {instant}, named_struct('at', {instant})").toDF(*names)
        write_dataset(frame, tmp_path, shuffle=True)
    (row,) = read_rows(tmp_path)
    assert list(row._fields) == names
    assert row[:5] == (1, 2, 3, 4, np.datetime64("2020-06-01T12:00"))
    assert row[5] == {"at": datetime.datetime(2020, 6, 1, 12, tzinfo=UTC)}


def test_vectors_become_arrays_unless_the_field_is_sparse(spark, tmp_path):
    vectors = [Vectors.dense(1, 2, 3), Vectors.sparse(3, [1], [5.0])]
    frame = spark.createDataFrame([(vectors[0], None), (vectors[1], vectors[1])], ["v", "maybe"])
    sparse = Unischema("sparse", [UnischemaField("v", np.float32, (3,), SparseCodec())])
    write_dataset(frame, tmp_path / "dense")
    write_dataset(frame.select("v"), tmp_path / "sparse", sparse)
    with make_batch_reader(tmp_path / "dense", batch_size=2, shuffle=False) as reader:
        batch = next(reader)
    assert batch.v.tolist() == [[1, 2, 3], [0, 5, 0]]
    assert batch.maybe.tolist() == [[None] * 3, [0, 5, 0]]
    assert [row.v.toarray().tolist() for row in read_rows(tmp_path / "sparse")] == [[[1, 2, 3]], [[0, 5, 0]]]


def test_rdd_of_rows_named_tuples_and_dicts_without_a_schema(spark, tmp_path):
    pair = namedtuple("pair", "id v")
    rows = [
        Row(id=0, v=Vectors.dense(0, 1)),
        pair(1, Vectors.dense(2, 3)),
        {"v": Vectors.dense(4, 5), "id": 2},
    ]
    write_dataset(spark.sparkContext.parallelize(rows, 4), tmp_path)
    assert [(row.id, row.v.tolist()) for row in read_rows(tmp_path)] == [
        (0, [0, 1]),
        (1, [2, 3]),
        (2, [4, 5]),
    ]


def test_shuffle_depends_on_the_seed_and_not_on_the_order_within_a_partition(spark, tmp_path):
    frame = frame_of_points(spark, 4000, 4)
    rdd = spark.sparkContext.parallelize(range(4000), 2).map(point)
    inputs = [
        (frame, 0),
        (frame.sortWithinPartitions(frame.id.desc()).localCheckpoint(), 0),
        (frame, 1),
        (rdd, 0),
        (rdd.mapPartitions(lambda rows: reversed(list(rows))), 0),
    ]
    orders = []
    for number, (data, seed) in enumerate(inputs):
        write_dataset(data, tmp_path / str(number), SCHEMA, shuffle=True, seed=seed)
        orders.append(read_ids(tmp_path / str(number)))
        assert_mixed(orders[-1])
    assert orders[0] == orders[1] != orders[2]
    assert orders[3] == orders[4]


@pytest.mark.parametrize(("kind", "shuffle"), [("frame", True), ("rdd", False), ("rdd", True)])
def test_bad_value_is_our_error_with_its_place_in_the_input(spark, kind, shuffle, tmp_path):
    schema = Unischema("small", [UnischemaField("größe", np.uint8)])
    frame = spark.range(0, 10, 1, 2).selectExpr("if(id = 7, 300, id) as `größe`")
    with pytest.raises(
        EncodeError, match=r"^Cannot write row 2 of partition 1: field 'größe': .*300"
    ) as caught:
        write_dataset(frame if kind == "frame" else frame.rdd, tmp_path, schema, shuffle=shuffle)
    assert caught.value.__cause__ is None
    assert not list(tmp_path.rglob("*.parquet"))


def test_empty_input(spark, tmp_path):
    assert write_dataset(frame_of_points(spark, 0, 2), tmp_path / "frame", shuffle=True).num_rows == 0
    assert write_dataset(spark.sparkContext.emptyRDD(), tmp_path / "rdd", SCHEMA).num_rows == 0
    for name in ("frame", "rdd"):
        assert read_rows(tmp_path / name) == []
        assert spark.read.parquet(str(tmp_path / name)).columns == ["id", "x"]


def test_what_cannot_be_written_is_refused_before_any_task(spark, tmp_path):
    with pytest.raises(SchemaError, match="several columns named 'a'"):
        write_dataset(spark.sql("select 1 as a, 2 as a"), tmp_path)
    with pytest.raises(SchemaError, match="'age' has the Spark type interval year"):
        write_dataset(spark.sql("select interval 1 year as age"), tmp_path)
    with pytest.raises(TypeError, match="GroupedData"):
        write_dataset(spark.range(1).groupBy("id"), tmp_path)


def test_batches_of_large_cells_are_small_and_settings_are_restored(spark):
    frame = spark.range(0, 300, 1, 1).selectExpr(
        "cast(repeat(cast(id % 10 as string), 200000) as binary) as cell"
    )
    before = spark.sql("set").collect()
    (sizes,) = ArrowFrame.of(frame).collect(lambda batches, _: [pa.table(batch).nbytes for batch in batches])
    assert sum(sizes) > 60_000_000
    assert max(sizes) < 20_000_000
    assert spark.sql("set").collect() == before


def test_progress_counts_tasks(spark, tmp_path, capsys):
    write_dataset(frame_of_points(spark, 6, 3), tmp_path, SCHEMA, progress=True)
    assert "3/3" in capsys.readouterr().err
    assert read_ids(tmp_path) == list(range(6))
    assert spark.sparkContext.getLocalProperty("spark.jobGroup.id") is None
