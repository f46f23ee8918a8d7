"""Spark and Dask on loopback, shared by all tests because they are slow to start."""

import os
import socket
import sys
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import pytest

# Short jobs never earn back what the optimising compiler costs.
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
SPARK_SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.shuffle.partitions": "4",
    "spark.sql.parquet.datetimeRebaseModeInRead": "CORRECTED",  # The default since Spark 4.
    "spark.driver.extraJavaOptions": QUICK_JVM,
    "spark.executor.extraJavaOptions": QUICK_JVM,
}


def cluster_environment():
    """Variables that keep Spark on loopback, and give workers this Python and the tests' helpers."""
    return {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
        "PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).parent), os.getenv("PYTHONPATH")])),
    }


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def start_spark(master, settings=None):
    from pyspark.sql import SparkSession

    with pytest.MonkeyPatch.context() as patch:
        for name, value in cluster_environment().items():
            patch.setenv(name, value)
        return SparkSession.builder.master(master).config(map=SPARK_SETTINGS | (settings or {})).getOrCreate()


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """Two cores, and three attempts a task. It serves Spark Connect too."""
    settings = {
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        "spark.python.daemon.module": "cluster.daemon",
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": str(free_port()),
    }
    if version("pyspark").startswith("3."):  # Its server is a separate download.
        del settings["spark.plugins"]
    session = start_spark("local[2,3]", settings)
    yield session
    session.stop()


@contextmanager
def dask_cluster(**options):
    """Two worker processes of one thread each."""
    from distributed import LocalCluster

    with LocalCluster(
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address="127.0.0.1:0",
        n_workers=2,
        threads_per_worker=1,
        **options,
    ) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def dask_address():
    with dask_cluster() as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def dask_client(dask_address):
    """The default Dask client, for one test."""
    from distributed import Client

    with Client(dask_address) as client:
        client.wait_for_workers(2)
        yield client
