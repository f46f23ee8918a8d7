"""A click log of 4 M rows and 40 columns, in shuffled batches of 4,096."""

import itertools
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks import loaders
from benchmarks.environments import PETASTORM
from benchmarks.inputs.clicks import BATCH_SIZE, dataset, parquet_files
from benchmarks.loops import (
    OURS,
    Spread,
    our_batches,
    petastorm_reader,
    prefetched,
    shuffled,
    split_into_tensors,
)
from benchmarks.measures import Batch, epoch_of_batches
from benchmarks.model import Contender, Source, Target, Workload

ours = partial(our_batches, batch_size=BATCH_SIZE)


def permuted_batches(columns: dict[str, np.ndarray]) -> list[Batch]:
    order = np.random.default_rng(0).permutation(len(columns["label"]))
    return split_into_tensors({name: column.take(order) for name, column in columns.items()}, BATCH_SIZE)


def polars_loop(source: Source) -> Iterator[Batch]:
    import polars as pl

    warnings.filterwarnings("ignore", "The given NumPy array is not writable")

    def load(file: str) -> list[Batch]:
        frame = pl.read_parquet(file)
        frame = frame[np.random.default_rng(0).permutation(len(frame)).astype(np.uint32)]
        return split_into_tensors({column.name: column.to_numpy() for column in frame}, BATCH_SIZE)

    return itertools.chain.from_iterable(prefetched(load, shuffled(source.files(".parquet"))))


def pyarrow_loop(source: Source, spread: Spread = prefetched) -> Iterator[Batch]:
    import pyarrow.parquet as pq

    def load(file: str) -> list[Batch]:
        table = pq.ParquetFile(file, pre_buffer=False).read(use_threads=False)
        return permuted_batches({name: table[name].to_numpy() for name in table.column_names})

    return itertools.chain.from_iterable(spread(load, shuffled(source.files(".parquet"))))


def ray(source: Source) -> Iterator[Batch]:
    for block in loaders.ray_blocks(source, lambda table: table):
        yield from split_into_tensors(block, BATCH_SIZE)


def petastorm(source: Source, buffer_rows: int = 0) -> Iterator[Batch]:
    from petastorm.pytorch import BatchedDataLoader

    reader = petastorm_reader(source, batched=True, shuffle_rows=not buffer_rows)
    with BatchedDataLoader(reader, BATCH_SIZE, shuffling_queue_capacity=buffer_rows) as loader:
        yield from loader


def row_groups(source: Source) -> Iterator[Any]:
    import pyarrow.parquet as pq

    footers = {file: pq.read_metadata(file) for file in source.files(".parquet")}

    def decode(piece: tuple[str, int]) -> Any:
        file, group = piece
        opened = pq.ParquetFile(file, metadata=footers[file], pre_buffer=False)
        return opened.read_row_group(group, use_threads=False)

    pieces = [(file, group) for file in footers for group in range(footers[file].num_row_groups)]
    return prefetched(decode, pieces)


def bare_decode(source: Source) -> Iterator[Batch]:
    return ({source.key: group[source.key].to_numpy()} for group in row_groups(source))


def petastorm_peer(name: str, title: str, buffer_rows: int, note: str) -> Contender:
    run, prefix = partial(petastorm, buffer_rows=buffer_rows), partial(parquet_files, files=4)
    return Contender(name, run, prefix, "peer", ["torch", "petastorm"], PETASTORM, f"4 files; {note}", title)


LOADERS = [
    *loaders.on_records(
        loaders.Job("clicks", BATCH_SIZE, buffer_rows=100_000),
        {"mosaic": 40_000, "litdata": 200_000, "webdataset": 24_000, "grain": 40_000, "tf.data": 1_000_000},
        "a row is one string of bytes",
    ),
    loaders.peer("ray", "Ray Data", "ray", ray, parquet_files, "mixes one file at a time"),
    loaders.peer(
        "spdl",
        "SPDL",
        "spdl.pipeline",
        partial(pyarrow_loop, spread=loaders.spdl_map),
        parquet_files,
        "pyarrow on its threads; mixes one file at a time",
    ),
]
ON_PARQUET = ["polars", "pyarrow", "petastorm", "petastorm-buffer", "ray", "spdl"]

WORKLOAD = Workload(
    "Table",
    epoch_of_batches,
    [
        Contender("ours", ours, dataset, "ours", OURS, note="a dataset that we wrote"),
        Contender("ours-same-files", ours, parquet_files, "ours", OURS, note="the peers' files"),
        Contender(
            "polars", polars_loop, parquet_files, needs=["torch", "polars"], note="mixes one file at a time"
        ),
        Contender(
            "pyarrow",
            pyarrow_loop,
            parquet_files,
            needs=["torch", "pyarrow"],
            note="mixes one file at a time",
        ),
        petastorm_peer("petastorm", "Petastorm", 0, "mixes one file at a time"),
        petastorm_peer(
            "petastorm-buffer",
            "Petastorm with a buffer",
            500_000,
            "mixes across files, in its shuffling buffer",
        ),
        *LOADERS,
        Contender(
            "limit", bare_decode, dataset, "limit", ["pyarrow"], note="bare pyarrow decode of our files"
        ),
        Contender(
            "limit-same-files", bare_decode, parquet_files, "limit", ["pyarrow"], note="of the peers' files"
        ),
    ],
    [
        Target(
            "ours", sorted({*ON_PARQUET, *(each.name for each in LOADERS)}), 2, label="fastest of all peers"
        ),
        Target("ours-same-files", ON_PARQUET, 1.5, limit="limit-same-files", label="on the peers' own files"),
        Target("ours", ["petastorm"], 20, label="against Petastorm"),
        Target("ours", ["petastorm-buffer"], 20, label="against Petastorm, mixing files"),
    ],
)
