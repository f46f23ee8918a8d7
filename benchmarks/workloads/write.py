"""Embedding rows, generated on the workers of a running local cluster and written as a dataset."""

import io
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.environments import PETASTORM
from benchmarks.inputs import scratch_folder
from benchmarks.inputs.arrays import (
    CHUNK,
    Arrays,
    embeddings,
    our_schema,
    rows_of,
    spark_rows,
    write_with_petastorm,
)
from benchmarks.loops import prefetched
from benchmarks.measures import Batch, verify
from benchmarks.model import CORES, Contender, Pass, Setup, Source, Target, Workload

KIND, ROWS = "embeddings", 50_000


def destination(setup: Setup, rows: int = ROWS) -> Source:
    return replace(Arrays(KIND, rows).expected(setup), url=f"{scratch_folder(setup)}/dataset")


def stored_batches(source: Source, thorough: bool) -> Iterator[Batch]:
    """What plain pyarrow finds in the folder: bare values in our cells, `.npy` files in Petastorm's."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    for file in source.files(".parquet"):
        opened = pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
        for batch in opened.iter_batches(CHUNK, columns=None if thorough else ["id"]):
            columns = {"id": batch["id"].to_numpy()}
            if thorough:
                bare = pa.types.is_fixed_size_binary(batch["embedding"].type)
                cells = batch["embedding"].to_pylist()
                columns["embedding"] = np.stack(
                    [np.frombuffer(cell, np.float32) if bare else np.load(io.BytesIO(cell)) for cell in cells]
                )
            yield columns


def whole_write(run: Callable[[Source], None], source: Source, thorough: bool) -> Pass:
    start = time.perf_counter()
    run(source)
    seconds = time.perf_counter() - start
    verify(source, stored_batches(source, thorough), thorough)
    shutil.rmtree(source.url)
    return Pass(source.rows, seconds)


def write_ours(data: Any, source: Source) -> None:
    from unischema_io import write_dataset

    write_dataset(data, source.url, our_schema(KIND))


def ours_on_spark(source: Source) -> None:
    write_ours(spark_rows(KIND, source.rows), source)


@cache
def dask_client() -> Any:
    from distributed import Client

    return Client(host="127.0.0.1", n_workers=CORES, threads_per_worker=1, dashboard_address=None)


def ours_on_dask(source: Source) -> None:
    import dask.bag

    dask_client()
    chunks = dask.bag.range(source.rows // CHUNK, npartitions=min(CORES, source.rows // CHUNK))
    write_ours(
        chunks.map_partitions(lambda indexes: (row for index in indexes for row in rows_of(KIND, index))),
        source,
    )


def petastorm(source: Source) -> None:
    write_with_petastorm(KIND, source.rows, source.url)


def bare_write(source: Source) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def write(index: int) -> None:
        ids, values = embeddings(index).values()
        cells = pa.Array.from_buffers(pa.binary(values[0].nbytes), CHUNK, [None, pa.py_buffer(values)])
        plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
        pq.write_table(pa.table({"id": ids, "embedding": cells}), f"{source.url}/{index}.parquet", **plain)

    Path(source.url).mkdir()
    list(prefetched(write, range(source.rows // CHUNK)))


def engines(suffix: str = "", rows: int = ROWS) -> list[Contender]:
    source = partial(destination, rows=rows)
    return [
        Contender(
            f"spark{suffix}", ours_on_spark, source, "ours", ["unischema_io", "pyspark"], note="an RDD"
        ),
        Contender(
            f"dask{suffix}", ours_on_dask, source, "ours", ["unischema_io", "distributed"], note="a Bag"
        ),
    ]


LIMIT = Contender("limit", bare_write, destination, "limit", ["pyarrow"], note="pyarrow, from whole arrays")
WORKLOAD = Workload(
    "Write",
    whole_write,
    [
        *engines(),
        Contender(
            "petastorm", petastorm, destination, "peer", ["petastorm"], PETASTORM, "an RDD", "Petastorm"
        ),
        LIMIT,
    ],
    [
        Target("spark", ["petastorm"], 3, label="from Spark"),
        Target("dask", ["petastorm"], 3, label="from Dask"),
    ],
    watch_memory=True,
)
