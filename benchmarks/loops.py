"""The parts of a loading loop that several workloads share."""

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from benchmarks.measures import Batch
from benchmarks.model import CORES, Source

Item = TypeVar("Item")
Output = TypeVar("Output")
Spread = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]  # A `map` on threads.

OURS = ("torch", "unischema_io")


def prefetched(work: Callable[[Item], Output], items: Iterable[Item]) -> Iterator[Output]:
    """`map` on a thread a core, with a bounded number of results waiting."""
    with ThreadPoolExecutor(CORES) as pool:
        pending: deque[Future[Output]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * CORES:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def shuffled(items: Sequence[Item]) -> list[Item]:
    return [items[index] for index in np.random.default_rng(0).permutation(len(items))]


def shuffled_indexes(rows: int, batch_size: int) -> list[np.ndarray]:
    return np.split(np.random.default_rng(0).permutation(rows), range(batch_size, rows, batch_size))


def split_into_tensors(columns: Mapping[str, np.ndarray], batch_size: int) -> list[Batch]:
    """One tensor a column, then views of it: the cheapest way to many small tensors."""
    import torch

    pieces = [torch.from_numpy(column).split(batch_size) for column in columns.values()]
    return [dict(zip(columns, tensors, strict=True)) for tensors in zip(*pieces, strict=True)]


def our_batches(source: Source, batch_size: int, **options: Any) -> Iterator[Batch]:
    from unischema_io import make_batch_reader
    from unischema_io.readers.pytorch import DataLoader

    with DataLoader(
        make_batch_reader(source.url, batch_size=batch_size, **source.options, **options)
    ) as loader:
        yield from loader


def petastorm_reader(source: Source, batched: bool = False, shuffle_rows: bool = True) -> Any:
    import petastorm

    # Its row workers hold the GIL, so one is the fastest. Without a seed its pool polls in a busy loop.
    make, workers = (petastorm.make_batch_reader, CORES) if batched else (petastorm.make_reader, 1)
    reader = make(Path(source.url).as_uri(), workers_count=workers, shuffle_rows=shuffle_rows, seed=1)
    # Asked before its first work is queued, it may report an empty epoch.
    time.sleep(0.005)
    return reader


def petastorm_batches(source: Source, batch_size: int) -> Iterator[Batch]:
    from petastorm.pytorch import DataLoader

    with DataLoader(petastorm_reader(source), batch_size=batch_size) as loader:
        yield from loader


def mirror_reader(source: Source) -> Any:
    """Petastorm's own files, through the modules that mirror its own."""
    from unischema_io.petastorm import make_reader

    return make_reader(Path(source.url).as_uri(), shuffle_rows=True, seed=1)


def gather_from_memory_map(source: Source, batch_size: int, spread: Spread = prefetched) -> Iterator[Batch]:
    """The limit for small cells: shuffled batches copied out of `.npy` files."""
    columns = {Path(file).stem: np.asarray(np.load(file, mmap_mode="r")) for file in source.files(".npy")}

    def gather(rows: np.ndarray) -> list[Batch]:
        return split_into_tensors(
            {name: each.take(rows, axis=0) for name, each in columns.items()}, batch_size
        )

    for batches in spread(gather, shuffled_indexes(source.rows, 8 * batch_size)):
        yield from batches


def local_spark() -> Any:
    """A session on loopback with a thread a core, whose Python workers use this environment."""
    from pyspark.sql import SparkSession

    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": "2g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    return SparkSession.builder.master(f"local[{CORES}]").config(map=settings).getOrCreate()
