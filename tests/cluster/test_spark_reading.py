import numpy as np
import pyarrow as pa
from cluster.support import SCHEMA, point
from strategies import assert_same_cell, random_field, random_rows

from unischema_io import CompressedImageCodec, Unischema, UnischemaField, col, make_reader, write_dataset
from unischema_io.spark_jobs import dataset_as_rdd, dataset_as_spark_dataframe


def test_rdd_has_decoded_rows_of_one_version(spark, tmp_path):
    write_dataset(map(point, range(600)), tmp_path, SCHEMA, row_group_size_mb=0.25)
    rdd = dataset_as_rdd(tmp_path, spark, predicate=col("id") >= 10, partitions=3)
    write_dataset([point(600)], tmp_path, SCHEMA, mode="append")
    rows = rdd.collect()
    assert [row.id for row in rows] == list(range(10, 600))
    assert_same_cell(rows[5].x, point(15)["x"])
    assert rdd.getNumPartitions() == 3


def test_spark_itself_reads_past_the_tables_between_row_groups(spark, tmp_path):
    rng = np.random.default_rng(0)
    rows = [
        {"id": i, "cell": rng.bytes(9000 + i), "items": rng.random(20 + i).tolist(), "gaps": i % 3 or None}
        for i in range(120)
    ]
    write_dataset(pa.Table.from_pylist(rows), tmp_path, row_group_size_mb=0.1)
    spark.conf.set("spark.sql.files.maxPartitionBytes", 150_000)  # Splits then begin anywhere.
    try:
        found = spark.read.parquet(str(tmp_path)).collect()
    finally:
        spark.conf.unset("spark.sql.files.maxPartitionBytes")
    assert [row.asDict() for row in sorted(found, key=lambda row: row.id)] == rows


def test_frame_holds_images_and_tensors_as_nested_arrays(spark, tmp_path):
    image = UnischemaField("a.b", np.uint8, (None, None, 3), CompressedImageCodec("png"), nullable=True)
    schema = Unischema("mixed", [image, UnischemaField("large", np.uint64), *SCHEMA.fields.values()])
    pixels = np.arange(250, 256, dtype=np.uint8).reshape(1, 2, 3)
    rows = [{"a.b": pixels, "large": 2**64 - 1, **point(1)}, {"a.b": None, "large": 0, **point(2)}]
    write_dataset(rows, tmp_path, schema, partition_by="id")
    frame = dataset_as_spark_dataframe(tmp_path, spark)
    assert [kind for _, kind in frame.dtypes] == [
        "array<array<array<smallint>>>",
        "decimal(20,0)",
        "bigint",
        "array<float>",
    ]
    assert frame.collect() == [(pixels.tolist(), 2**64 - 1, 1, [1] * 256), (None, 0, 2, [2] * 256)]
    assert dataset_as_spark_dataframe(tmp_path, spark, ["id"], predicate=col("id") > 5).collect() == []


def spark_has_a_type_for(field):
    kind = field.dtype.kind
    if kind in "Mm" and not np.can_cast(field.dtype, f"{kind}8[us]"):
        return False
    return kind != "c" and 0 not in field.shape  # A batch's mask cannot mark a cell without items.


def test_every_field_type_survives_the_way_through_a_frame(spark, tmp_path):
    rng = np.random.default_rng(5)
    fields = [random_field(rng, f"f{number}") for number in range(100)]
    schema = Unischema("wide", [field for field in fields if spark_has_a_type_for(field)])
    rows = random_rows(rng, schema, 5)
    write_dataset(rows, tmp_path / "before", schema)
    write_dataset(dataset_as_spark_dataframe(tmp_path / "before", spark), tmp_path / "after", schema)
    with make_reader(tmp_path / "after", shuffle=False) as reader:
        for actual, expected in zip(reader, rows, strict=True):
            for name in schema.fields:
                assert_same_cell(actual[name], expected[name])
