"""Whatever dies, the dataset ends with exactly the right rows."""

import os
import subprocess
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import dask.bag as db
import numpy as np
import pyspark
import pytest
from cluster.support import (
    PARTITION_ROWS,
    SCHEMA,
    SMALL_GROUPS,
    assert_all_tools_read,
    assert_mixed,
    die,
    fail,
    is_first,
    kill_group,
    point,
    points,
    points_with_fault,
    read_ids,
    read_rows,
    start_driver,
    wait_until,
)
from clusters import QUICK_JVM, cluster_environment, free_port

from unischema_io import DatasetError, Unischema, UnischemaField, verify_dataset, write_dataset
from unischema_io.spark_jobs import dataset_as_bag, materialize_dataset
from unischema_io.spark_jobs.spark import write_items
from unischema_io.spark_jobs.spark_session import session_settings

BOTH_PARTITIONS = range(2 * PARTITION_ROWS)


@pytest.mark.parametrize(("fault", "shuffle"), [(fail, False), (die, False), (die, True)])
def test_spark_task_dies_half_way(spark, fault, shuffle, tmp_path):
    rdd = spark.sparkContext.parallelize([0, 1], 2).flatMap(
        partial(points_with_fault, fault, tmp_path / "met")
    )
    write_dataset(rdd, tmp_path / "data", SCHEMA, shuffle=shuffle, **SMALL_GROUPS)
    assert (tmp_path / "met").exists()
    assert_all_tools_read(tmp_path / "data", BOTH_PARTITIONS, spark)
    assert verify_dataset(tmp_path / "data").ok


@pytest.mark.parametrize("fault", [fail, die])
def test_dask_task_or_worker_dies_half_way(spark, dask_client, fault, tmp_path):
    bag = db.range(2, npartitions=2).map(partial(points_with_fault, fault, tmp_path / "met")).flatten()
    write_dataset(bag, tmp_path / "data", SCHEMA, **SMALL_GROUPS)
    assert (tmp_path / "met").exists()
    assert_all_tools_read(tmp_path / "data", BOTH_PARTITIONS, spark)
    assert verify_dataset(tmp_path / "data").ok


@contextmanager
def a_worker_dying_on_the_third_write(client, folder):
    from distributed import WorkerPlugin

    class Die(WorkerPlugin):
        def transition(self, key, start, finish, **_):
            is_write = finish == "executing" and str(key[0]).startswith("write-")
            if is_write and not (is_first(folder / "a") or is_first(folder / "b")) and is_first(folder / "c"):
                die()

    client.register_plugin(Die(), name="die")
    try:
        yield
    finally:
        client.wait_for_workers(2)
        client.unregister_worker_plugin("die")


def test_dask_worker_dies_after_a_shuffle_whose_input_then_comes_in_another_order(
    spark, dask_client, tmp_path
):
    def in_any_order(partition):
        (tmp_path / f"computed-{os.getpid()}-{partition}-{os.urandom(4).hex()}").touch()
        return np.random.default_rng().permutation(list(points(partition))).tolist()

    with a_worker_dying_on_the_third_write(dask_client, tmp_path):
        write_dataset(
            db.range(4, npartitions=4).map(in_any_order).flatten(), tmp_path / "data", SCHEMA, shuffle=True
        )
    assert len(list(tmp_path.glob("computed-*"))) > 4
    assert_mixed(read_ids(tmp_path / "data"))
    assert_all_tools_read(tmp_path / "data", range(4 * PARTITION_ROWS), spark)


def test_dask_worker_dies_after_a_shuffle_whose_input_then_has_other_values(dask_client, tmp_path):
    bag = db.range(400, npartitions=4).map(lambda number: {"noise": os.urandom(8), "id": number})
    schema = Unischema("noisy", [UnischemaField("noise", bytes), UnischemaField("id", np.int64)])
    try:
        with a_worker_dying_on_the_third_write(dask_client, tmp_path):
            write_dataset(bag, tmp_path / "data", schema, shuffle=True)
    except DatasetError as error:
        assert "gave other rows" in str(error)
        assert not list(tmp_path.rglob("*.parquet"))
    else:  # Nothing that was computed twice had been written yet.
        assert sorted(row.id for row in read_rows(tmp_path / "data")) == list(range(400))


@pytest.mark.parametrize("noise", ["string(id % 7)", "reflect('java.util.UUID', 'randomUUID')"])
def test_spark_loses_its_shuffle_half_way(spark, noise, tmp_path, monkeypatch):
    def write_then_lose_the_shuffle(*arguments):
        result = write_items(*arguments)
        if is_first(tmp_path / "lost"):
            for file in Path(os.environ["SPARK_LOCAL_DIRS"]).rglob("shuffle_*"):
                file.unlink()
        return result

    monkeypatch.setattr("unischema_io.spark_jobs.spark.write_items", write_then_lose_the_shuffle)
    frame = spark.range(0, 400, 1, 2).selectExpr(f"{noise} as noise", "id")
    check = "spark.sql.shuffle.orderIndependentChecksum"  # Spark's own, which is on only since 4.2.
    settings = {f"{check}.{name}": False for name in ("enabled", "enableFullRetryOnMismatch")}
    try:
        with session_settings(spark, settings | {"spark.sql.adaptive.enabled": False}):
            write_dataset(frame, tmp_path / "data", shuffle=True)
    except DatasetError as error:
        assert "random" in noise and "gave other rows" in str(error)
        assert not list(tmp_path.rglob("*.parquet"))
    else:
        assert sorted(row.id for row in read_rows(tmp_path / "data")) == list(range(400))
    assert (tmp_path / "lost").exists()


@pytest.mark.parametrize("mode", ["error", "append", "overwrite"])
def test_dask_driver_is_killed(spark, dask_client, dask_address, mode, tmp_path):
    folder, marker, release = tmp_path / "data", tmp_path / "met", tmp_path / "release"
    if mode != "error":
        write_dataset([point(0)], folder, SCHEMA)
    driver = start_driver("write_until_killed_on_dask", dask_address, folder, mode, marker, release)
    try:
        wait_until(marker.exists)
    finally:
        kill_group(driver)
        release.touch()
    wait_until(
        lambda: not any(dask_client.run(lambda dask_worker: dask_worker.state.executing_count).values())
    )
    assert verify_dataset(folder).leftovers
    if mode == "error":
        with pytest.raises(DatasetError, match="has not finished"):
            read_ids(folder)
        write_dataset([point(0)], folder, SCHEMA)
    assert read_ids(folder) == [0]
    assert verify_dataset(folder, repair=True).ok
    assert_all_tools_read(folder, [0], spark)


@pytest.fixture
def standalone_master(tmp_path):
    """Spark starts a second attempt only on another host, so the two workers go by different names."""
    port = free_port()
    url = f"spark://127.0.0.1:{port}"
    environment = os.environ | cluster_environment()
    environment["SPARK_DAEMON_JAVA_OPTS"] = f"{QUICK_JVM} -Dspark.master.rest.enabled=false"
    daemons = [("master.Master", "--host", "127.0.0.1", "--port", port)]
    for host in ("127.0.0.1", "localhost"):
        daemons.append(("worker.Worker", "--host", host, "-c", 1, "-m", "1g", "-d", tmp_path / host, url))
    with ExitStack() as stack:
        for name, *arguments in daemons:
            launcher = Path(pyspark.__file__).with_name("bin") / "spark-class"
            command = [launcher, f"org.apache.spark.deploy.{name}", "--webui-port", "0", *map(str, arguments)]
            log = tmp_path / f"{name}-{arguments[1]}.log"
            with log.open("w") as output:
                process = subprocess.Popen(command, env=environment, stderr=output, start_new_session=True)
            stack.callback(kill_group, process)
            if name == "master.Master":
                wait_until(lambda log=log: "ALIVE" in log.read_text())
        yield url


def test_spark_speculates_and_then_its_driver_is_killed(spark, standalone_master, tmp_path):
    driver = start_driver("speculate_then_write_until_killed", standalone_master, tmp_path)
    try:
        # The first attempt at one partition sleeps for longer than this waits.
        wait_until(lambda: (tmp_path / "hanging").exists() or driver.poll() is not None, 200)
        assert driver.poll() is None
    finally:
        kill_group(driver)
    assert (tmp_path / "straggled").exists()
    assert read_ids(tmp_path / "data") == list(BOTH_PARTITIONS)
    assert verify_dataset(tmp_path / "data").leftovers
    assert verify_dataset(tmp_path / "data", repair=True).ok
    assert_all_tools_read(tmp_path / "data", BOTH_PARTITIONS, spark)


@pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="needs a path that differs between processes")
def test_a_local_path_that_executors_do_not_share(spark, dask_client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    url, rows = "/proc/self/cwd/data", [point(0), point(1)]
    for data in (spark.sparkContext.parallelize(rows, 2), db.from_sequence(rows)):
        with pytest.raises(DatasetError, match="not shared"):
            write_dataset(data, url, SCHEMA)
        assert not list(tmp_path.iterdir())
    with pytest.raises(DatasetError, match="not shared"), materialize_dataset(spark, url, SCHEMA):
        spark.range(0, 1, 1, 1).write.parquet(str(tmp_path / "data"))


def test_dask_workers_share_only_s3_and_one_dies(spark, dask_client, s3, tmp_path):
    bag = db.range(2, npartitions=2).map(partial(points_with_fault, die, tmp_path / "met")).flatten()
    write_dataset(bag, s3.url, SCHEMA, storage_options=s3.options, **SMALL_GROUPS)
    back = dataset_as_bag(s3.url, ["id"], storage_options=s3.options)
    assert back.pluck("id").compute() == list(BOTH_PARTITIONS)
    s3.fs.get(f"{s3.url}/", f"{tmp_path}/copy", recursive=True)
    assert_all_tools_read(tmp_path / "copy", BOTH_PARTITIONS, spark)


def test_spark_connect(spark, tmp_path):
    port = spark.conf.get("spark.connect.grpc.binding.port")
    client = start_driver("use_spark_connect", f"sc://127.0.0.1:{port}", tmp_path)
    assert client.wait() == 0
    assert_all_tools_read(tmp_path / "data", range(4000), spark)
    assert not list((tmp_path / "cache").iterdir())  # The converter's copy went at exit.
