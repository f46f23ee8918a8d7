"""Tables of awkward shapes, written on this machine. The peers write no checksums and do not sync."""

import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.inputs import scratch_folder, shapes
from benchmarks.loops import local_spark
from benchmarks.measures import verify
from benchmarks.model import Contender, Pass, Setup, Source, Target, Workload

ROWS_A_FOLDER, ROWS_A_PARTITION = 100, 2000


def as_table(files: Source) -> pa.Table:
    return pq.read_table(files.url)


def as_dicts(files: Source) -> list[dict[str, Any]]:
    return as_table(files).to_pylist()


def with_folders(files: Source) -> pa.Table:
    return as_table(files).append_column("folder", [np.arange(files.rows) % -(-files.rows // ROWS_A_FOLDER)])


def on_dask(files: Source) -> Any:
    import dask.dataframe

    return dask.dataframe.from_pandas(as_table(files).to_pandas(), chunksize=ROWS_A_PARTITION)


def on_spark(files: Source) -> Any:
    return local_spark().read.parquet(files.url)


def ours(data: Any, url: str, **options: Any) -> None:
    from unischema_io import write_dataset

    write_dataset(data, url, progress=False, **options)


def with_polars(data: Any, url: str, partition_by: str | None = None) -> None:
    import polars as pl

    frame = pl.from_dicts(data) if isinstance(data, list) else pl.from_arrow(data, rechunk=False)
    target = url if partition_by else f"{url}/data.parquet"
    frame.write_parquet(target, compression="snappy", partition_by=partition_by, mkdir=True)


def with_pyarrow(data: Any, url: str, partition_by: str | None = None) -> None:
    table = pa.Table.from_pylist(data) if isinstance(data, list) else data
    pq.write_to_dataset(table, url, partition_by and [partition_by])


def with_dask(frame: Any, url: str, shuffle: bool) -> None:
    """It deals rows by the hash of their id, and then mixes each partition."""
    frame.shuffle("id").sample(frac=1).to_parquet(url, write_index=False)


def with_spark(frame: Any, url: str) -> None:
    frame.write.parquet(url)


PEERS = {"polars": with_polars, "pyarrow": with_pyarrow, "dask": with_dask, "pyspark": with_spark}


@dataclass(frozen=True)
class Job:
    label: str
    shape: shapes.Shape
    load: Callable[[Source], Any] = as_table
    options: tuple[tuple[str, Any], ...] = ()
    peers: tuple[str, ...] = ("polars", "pyarrow")


JOBS = {
    "columns": Job("1,000 columns", shapes.COLUMNS, peers=("polars",)),
    "texts": Job("long text", shapes.TEXTS),
    "categories": Job("short text", shapes.CATEGORIES),
    "tokens": Job("token lists", shapes.TOKENS),
    "nulls": Job("nulls", shapes.NULLS, peers=("polars",)),
    "blobs": Job("4 MB cells", shapes.BLOBS),
    "dicts": Job("a list of dicts", shapes.NARROW, as_dicts),
    "folders": Job(
        "1,000 partition values", shapes.NARROW, with_folders, (("partition_by", "folder"),), ("polars",)
    ),
    "dask-shuffle": Job(
        "Dask, 50 partitions shuffled", shapes.NARROW, on_dask, (("shuffle", True),), ("dask",)
    ),
    "spark-tokens": Job("Spark, token lists", shapes.TOKENS.tenth(), on_spark, peers=("pyspark",)),
}


def destination(job: Job, setup: Setup) -> Source:
    files = job.shape.parquet_files(setup)
    return replace(files, url=f"{scratch_folder(setup)}/dataset", options={"job": job, "files": files.url})


@cache
def data_of(rows: int, job: Job, files: str) -> Any:
    return job.load(Source(files, rows))


def whole_write(run: Callable[..., None], source: Source, thorough: bool) -> Pass:
    data = data_of(source.rows, **source.options)
    start = time.perf_counter()
    run(data, source.url, **dict(source.options["job"].options))
    seconds = time.perf_counter() - start
    names = pq.read_schema(f"{source.options['files']}/00000.parquet").names if thorough else ["id"]
    verify(source, shapes.as_numbers(shapes.stored_batches(source, names)), thorough)
    shutil.rmtree(source.url)
    return Pass(source.rows, seconds)


def contenders(name: str, job: Job) -> Iterator[Contender]:
    yield Contender(name, ours, partial(destination, job), "ours", ["unischema_io"])
    for peer in job.peers:
        yield Contender(f"{name}-{peer}", PEERS[peer], partial(destination, job), needs=[peer], title=peer)


WORKLOAD = Workload(
    "Writing shapes",
    whole_write,
    [each for name, job in JOBS.items() for each in contenders(name, job)],
    [
        Target(name, [f"{name}-{peer}" for peer in job.peers], 2, label=job.label)
        for name, job in JOBS.items()
    ],
    passes=2,
)
