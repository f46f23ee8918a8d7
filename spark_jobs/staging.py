"""Spark 3 cannot be told how to name its files, so they get a job's name on leaving a hidden folder."""

from collections.abc import Callable
from typing import Any

from unischema_io.errors import DatasetError
from unischema_io.spark_jobs.spark_session import hadoop_path
from unischema_io.storage.folder import claimed_prefix, new_job_id


def append_staged(spark: Any, job: str, url: str, write_to: Callable[[str], None]) -> None:
    """By Hadoop's own file system, which can move files wherever Spark can write them."""
    target, files = hadoop_path(spark, url)
    child = spark._jvm.org.apache.hadoop.fs.Path

    def move(source: Any, folder: Any) -> None:
        files.mkdirs(folder)
        for status in files.listStatus(source):
            path, name = status.getPath(), status.getPath().getName()
            if status.isDirectory():
                move(path, child(folder, name))
            elif not name.startswith("part-"):  # A marker, which may be there already.
                files.rename(path, child(folder, name))
            elif not files.rename(path, child(folder, claimed_prefix(job) + name.removeprefix("part"))):
                raise DatasetError(f"Spark could not move {name} out of its temporary folder. Write again.")

    stage = child(target, f"_temporary-{new_job_id()}")
    try:
        write_to(stage.toString())
        if files.exists(stage):
            move(stage, target)
    finally:
        files.delete(stage, True)
    spark.catalog.refreshByPath(url)
