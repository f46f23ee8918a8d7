"""A job's command line, and the cluster that it runs on."""

import argparse
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from unischema_io.errors import DatasetError
from unischema_io.extras import require
from unischema_io.spark_jobs.jobs.settings import JobSettings, load_settings
from unischema_io.writing.task import WriteSummary


@dataclass(frozen=True)
class Cluster:
    """All that a job needs of Spark or Dask."""

    cores: int
    # `spread(parts, read)` is a collection with a partition for each part, of what `read` yields for it.
    spread: Callable[[list[Any], Callable[[Any], Iterable[Any]]], Any]

    @classmethod
    def of_spark(cls, spark: Any) -> "Cluster":
        from unischema_io.spark_jobs.spark import spread

        return cls(spark.sparkContext.defaultParallelism, partial(spread, spark))

    @classmethod
    def of_dask(cls) -> "Cluster":
        """The current client or configured scheduler, else threads."""
        from unischema_io.spark_jobs.dask import spread, worker_threads

        return cls(max(1, sum(worker_threads())), spread)


def launch(job: Callable[[Cluster, str, str, JobSettings], WriteSummary], kind: type[JobSettings]) -> None:
    """Run `job(cluster, source, destination, settings)` as the command line says."""
    parser = argparse.ArgumentParser(description=job.__doc__)
    parser.add_argument("source", help="a path or URL that every executor can read")
    parser.add_argument("destination", help="a path or URL that every executor can write")
    parser.add_argument("--config", type=Path, metavar="FILE", help="the job's settings, in TOML")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask scheduler, and not on Spark")
    arguments = parser.parse_args()
    try:
        settings = load_settings(arguments.config, kind) if arguments.config else kind()
        with _connected(arguments.scheduler, job.__name__) as cluster:
            summary = job(cluster, arguments.source, arguments.destination, settings)
    except (DatasetError, ValueError, OSError, ModuleNotFoundError) as error:
        parser.exit(1, f"{parser.prog}: error: {error}\n")
    if summary.version is None:
        print(f"Left {summary.url} as it is")
    else:
        print(f"Wrote {summary.num_rows} rows in {summary.num_files} files to {summary.url}")


@contextmanager
def _connected(scheduler: str | None, name: str) -> Iterator[Cluster]:
    if scheduler:
        with require("distributed", "dask").Client(scheduler):
            yield Cluster.of_dask()
    else:
        with require("pyspark.sql", "spark").SparkSession.builder.appName(name).getOrCreate() as spark:
            yield Cluster.of_spark(spark)
