import json
import os
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pyspark
import pytest
from cluster.support import read_rows
from clusters import SPARK_SETTINGS, cluster_environment
from PIL import Image
from strategies import assert_same_cell, random_dataset

from unischema_io import EncodeError, NoDataAvailableError, write_dataset
from unischema_io.spark_jobs.jobs.copy_dataset import CopySettings, copy_dataset
from unischema_io.spark_jobs.jobs.images_to_dataset import ImageSettings, images_to_dataset
from unischema_io.spark_jobs.jobs.launch import Cluster
from unischema_io.spark_jobs.jobs.settings import load_settings

ROOT = Path(__file__).parents[2]
LABELS = {"cat/_DSC1.JPG": 0, "cat/more/b.png": 0, "dog/c.bmp": 1, "dog/d.jpeg": 1, "loose.png": None}


def save_image(path, level=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L" if level % 2 else "RGB", (4, 3), f"rgb({level}, {level}, {level})").save(path)


@pytest.fixture
def photos(tmp_path):
    for level, name in enumerate([*LABELS, ".hidden/e.png"]):
        save_image(tmp_path / "photos" / name, level)
    (tmp_path / "photos" / "README.md").write_text("not an image")
    return tmp_path / "photos"


def test_images_then_copy_on_a_dask_scheduler(photos, dask_address, tmp_path):
    def run(job, config, source, destination):
        command = [sys.executable, "-m", f"unischema_io.spark_jobs.jobs.{job}", source, destination]
        command += ["--config", ROOT / "conf/jobs" / config, "--scheduler", dask_address]
        environment = os.environ | {"DASK_CONFIG": str(ROOT / "conf/dask.yaml")}
        return subprocess.check_output(command, env=environment, text=True)

    assert "Wrote 5 rows" in run("images_to_dataset", "images.toml", photos, tmp_path / "images")
    rows = read_rows(tmp_path / "images")
    assert {row.path: row.label for row in rows} == LABELS
    for row in rows:
        assert_same_cell(row.image, np.asarray(Image.open(photos / row.path).convert("RGB")))

    assert "Wrote 4 rows in 2 files" in run(
        "copy_dataset", "copy.toml", tmp_path / "images", tmp_path / "copy"
    )
    copied = read_rows(tmp_path / "copy", decode=False)
    assert copied[0]._fields == ("label", "image")
    assert (1, (photos / "dog/d.jpeg").read_bytes()) in copied


def test_spark_submit_to_executor_processes_that_share_only_s3(spark, photos, s3, tmp_path):
    s3.fs.put(str(photos), f"{s3.url}/photos", recursive=True)
    options = {name: json.dumps(s3.options[name]) for name in ("endpoint_url", "key", "secret")}
    options["client_kwargs.region_name"] = json.dumps(s3.options["client_kwargs"]["region_name"])
    tables = ("storage_options", "source_storage_options")
    config = tmp_path / "job.toml"
    config.write_text(
        "".join(f"{table}.{key} = {value}\n" for table in tables for key, value in options.items())
    )
    command = [
        Path(pyspark.__file__).with_name("bin") / "spark-submit",
        "--master",
        "local-cluster[2,1,2048]",
    ]
    command += ["--properties-file", ROOT / "conf/spark.conf"]
    for name, value in SPARK_SETTINGS.items():
        command += ["--conf", f"{name}={value}"]
    command += [
        ROOT / "spark_jobs/jobs/images_to_dataset.py",
        f"{s3.url}/photos",
        f"{s3.url}/data",
        "--config",
        config,
    ]
    done = subprocess.run(
        command, env=os.environ | cluster_environment(), cwd=tmp_path, capture_output=True, text=True
    )
    assert "Wrote 5 rows in 2 files" in done.stdout, done.stdout + done.stderr[-5000:]
    assert s3.options["secret"] not in done.stdout + done.stderr
    assert {row.path: row.label for row in read_rows(f"{s3.url}/data", storage_options=s3.options)} == LABELS
    s3.fs.get(f"{s3.url}/data/", f"{tmp_path}/copy", recursive=True)
    assert dict(spark.read.parquet(f"{tmp_path}/copy").select("path", "label").collect()) == LABELS
    assert (
        dict(
            duckdb.execute(
                "select path, label from read_parquet(?)", [f"{tmp_path}/copy/*.parquet"]
            ).fetchall()
        )
        == LABELS
    )


@pytest.mark.parametrize("seed", range(10))
def test_copy_keeps_any_cells(seed, tmp_path):
    schema, rows = random_dataset(seed, count=9)
    write_dataset(rows, tmp_path / "source", schema)
    summary = copy_dataset(
        Cluster.of_dask(), tmp_path / "source", tmp_path / "copy", CopySettings(partitions=3)
    )
    assert summary.num_files == 3
    assert repr(read_rows(tmp_path / "copy")) == repr(read_rows(tmp_path / "source"))


def test_copy_on_spark_partitions_and_shuffles(spark, tmp_path):
    write_dataset({"id": np.arange(50), "key": np.arange(50) % 2, "other": np.ones(50)}, tmp_path / "source")
    settings = CopySettings(columns=["id", "k.*"], partition_by=["key"], shuffle=True)
    copy_dataset(Cluster.of_spark(spark), tmp_path / "source", tmp_path / "copy", settings)
    assert sorted(read_rows(tmp_path / "copy")) == [(number, number % 2) for number in range(50)]
    assert sorted(pq.read_table(tmp_path / "copy/key=1")["id"].to_pylist()) == list(range(1, 50, 2))


def test_a_bad_image_is_named_or_skipped(photos, tmp_path):
    (photos / "dog/empty.jpg").touch()
    with pytest.raises(EncodeError, match=r"dog/empty\.jpg.*skip_bad_images"):
        images_to_dataset(Cluster.of_dask(), photos, tmp_path / "data", ImageSettings())
    settings = ImageSettings(skip_bad_images=True)
    assert images_to_dataset(Cluster.of_dask(), photos, tmp_path / "data", settings).num_rows == 5
    with pytest.raises(NoDataAvailableError):
        images_to_dataset(Cluster.of_dask(), tmp_path / "data", tmp_path / "other", settings)


def test_appended_images_keep_the_labels(photos, tmp_path):
    for name in ("ant/a.png", "dog/b.png"):
        save_image(tmp_path / "later" / name)
    for source in (photos, tmp_path / "later"):
        images_to_dataset(Cluster.of_dask(), source, tmp_path / "data", ImageSettings(mode="append"))
    labels = {(row.class_name, row.label) for row in read_rows(tmp_path / "data")}
    assert labels == {("cat", 0), ("dog", 1), ("ant", 2), (None, None)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("colums = []", "unknown key 'colums'. Did you mean 'columns'"),
        ('shuffle = "false"', "shuffle must be true or false"),
        ('columns = "id"', "columns must be a list"),
        ("partitions = true", "partitions must be a whole number"),
        ("mode = append", "is not TOML.*line 1"),
        ('[storage_options]\nanon = true\nmode = "append"', "mode must stand above"),
    ],
)
def test_bad_settings_are_explained(text, message, tmp_path):
    (tmp_path / "job.toml").write_text(text)
    with pytest.raises(ValueError, match=message):
        load_settings(tmp_path / "job.toml", CopySettings)


def test_settings_as_windows_saves_them(tmp_path):
    (tmp_path / "job.toml").write_bytes(
        'columns = ["größe"]\r\nrow_group_size_mb = 8\r\n'.encode("utf-8-sig")
    )
    assert load_settings(tmp_path / "job.toml", CopySettings) == CopySettings(
        columns=["größe"], row_group_size_mb=8
    )
