import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql.functions import udf

from unischema_io import DatasetError, col
from unischema_io.spark_jobs import SparkDatasetConverter, make_spark_converter
from unischema_io.spark_jobs.spark_session import session_settings
from unischema_io.spark_jobs.spark_sources import state_of_sources


def values(converter, name):
    with converter.make_batch_reader(shuffle=False) as reader:
        return [value for batch in reader for value in batch[name].tolist()]


def test_from_a_frame_to_tensors(spark):
    import torch

    rows = [
        (number, number / 10, Vectors.dense(number, 0.1), [number, 1], [0] * number) for number in range(10)
    ]
    converter = make_spark_converter(spark.createDataFrame(rows, ["id", "y", "features", "pair", "ragged"]))
    assert len(converter) == 10
    assert all(Path(url).exists() for url in converter.file_urls)
    with converter.make_torch_dataloader(batch_size=4) as loader:
        batches = list(loader)
        assert len(list(loader)) == 3
    assert sorted(torch.cat([batch["id"] for batch in batches]).tolist()) == list(range(10))
    first = batches[0]
    assert (first["y"].dtype, first["features"].dtype) == (torch.float32, torch.float32)
    assert first["features"][:, 0].tolist() == first["pair"][:, 0].tolist() == first["id"].tolist()
    assert list(map(len, first["ragged"])) == first["id"].tolist()
    with converter.make_batch_reader(schema_fields=["pair"], predicate=col("id") < 2, num_epochs=2) as reader:
        assert [batch.pair.shape for batch in reader] == [(2, 2)] * 2


def test_a_plan_shares_its_copy_until_that_is_deleted(spark, tmp_path):
    def plan(name="x"):
        return spark.range(0, 3, 1, 1).selectExpr(f"double(id) / 10 as {name}")

    with session_settings(spark, {SparkDatasetConverter.PARENT_CACHE_DIR_URL_CONF: tmp_path}):
        converter = make_spark_converter(plan())
        assert make_spark_converter(plan()) is converter
        assert values(make_spark_converter(plan("y"), dtype=None), "y") == [0, 0.1, 0.2]
        assert values(make_spark_converter(plan("y")), "y") == np.float32([0, 0.1, 0.2]).tolist()
        converter.delete()
        assert len(list(tmp_path.iterdir())) == 2
        with pytest.raises(DatasetError, match="was deleted"):
            converter.make_batch_reader()
        assert len(values(make_spark_converter(plan()), "x")) == 3


def test_a_copy_is_never_stale(spark, tmp_path):
    source = tmp_path / "a b%20"
    source.mkdir()

    def convert():
        return make_spark_converter(spark.read.text(str(source)), tmp_path / "cache")

    (source / "[1].txt").write_text("old")
    frame = spark.read.text(str(source))
    assert make_spark_converter(frame, tmp_path / "cache") is make_spark_converter(frame, tmp_path / "cache")
    (source / "[1].txt").write_text("new")
    assert values(convert(), "value") == ["new"]
    (source / "2.txt").write_text("added")
    assert sorted(values(convert(), "value")) == ["added", "new"]


def test_sources_that_cannot_be_checked_have_no_state(spark, tmp_path):
    (tmp_path / "a.txt").write_text("1")
    through_rdd = spark.createDataFrame(spark.sparkContext.textFile(str(tmp_path)), "string")
    assert state_of_sources(through_rdd) is None
    assert state_of_sources(spark.sql(f"select (select max(value) from text.`{tmp_path}`)")) is None
    assert state_of_sources(spark.sql("values (1), (2)")) == frozenset()


def test_a_copy_of_what_python_reads_is_never_stale(spark, tmp_path):
    def read(_):
        return (tmp_path / "a.txt").read_text()

    numbers = spark.range(0, 1, 1, 1)
    frames = [
        numbers.select(udf(read)("id").alias("value")),
        numbers.mapInArrow(lambda _: [pa.record_batch({"value": [read(_)]})], "value string"),
        spark.createDataFrame(spark.sparkContext.parallelize([0], 1).map(read), "string"),
    ]
    for text in ("old", "new"):
        (tmp_path / "a.txt").write_text(text)
        for frame in frames:
            assert values(make_spark_converter(frame, tmp_path / "cache"), "value") == [text]
    listed = spark.createDataFrame([(1, "a", [0.5]), (None, None, None)], "a int, b string, c array<float>")
    for frame in (frames[0], listed):
        assert make_spark_converter(frame, tmp_path / "cache") is make_spark_converter(
            frame, tmp_path / "cache"
        )


def test_a_trainer_elsewhere_needs_no_spark_and_only_an_owner_removes_the_copy(spark, s3):
    converter = make_spark_converter(spark.range(0, 5, 1, 1), s3.url, storage_options=s3.options)
    assert s3.options["secret"] not in repr(converter)

    def elsewhere(code):
        start = "import pickle, sys; sys.modules['pyspark'] = None; converter = pickle.load(sys.stdin.buffer)"
        return subprocess.check_output(
            [sys.executable, "-c", f"{start}; {code}"], input=pickle.dumps(converter)
        )

    try:
        assert elsewhere("print(next(converter.make_batch_reader(shuffle=False)).id)") == b"[0 1 2 3 4]\n"
        assert converter.exists()
        elsewhere("converter.delete_at_exit()")
        assert not any(entry["size"] for entry in s3.fs.find(s3.url, detail=True).values())
    finally:
        converter.delete()


def test_bad_arguments(spark):
    with pytest.raises(ValueError, match="dtype"):
        make_spark_converter(spark.range(1), dtype="int8")
    with pytest.raises(TypeError, match="Spark DataFrame"):
        make_spark_converter("data")
