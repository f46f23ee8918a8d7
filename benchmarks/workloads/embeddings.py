"""768 float32 values and an id, in shuffled batches of 256."""

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks import loaders
from benchmarks.environments import LANCE, PETASTORM
from benchmarks.inputs import with_cache
from benchmarks.inputs.arrays import BATCH_SIZE, EMBEDDINGS, FEWER_EMBEDDINGS, WIDTH, Arrays
from benchmarks.loops import (
    OURS,
    gather_from_memory_map,
    our_batches,
    petastorm_batches,
    prefetched,
    shuffled_indexes,
)
from benchmarks.measures import Batch, epoch_of_batches
from benchmarks.model import Contender, Source, Target, Workload

ours = partial(our_batches, batch_size=BATCH_SIZE)


def lance_take(source: Source) -> Iterator[Batch]:
    import lance
    import torch

    warnings.filterwarnings("ignore", "The given NumPy array is not writable")
    dataset = lance.dataset(source.url)

    def take(rows: np.ndarray) -> Batch:
        table = dataset.take(np.sort(rows))
        values = table["embedding"].combine_chunks().flatten().to_numpy().reshape(-1, WIDTH)
        return {"id": torch.from_numpy(table["id"].to_numpy()), "embedding": torch.from_numpy(values)}

    return prefetched(take, shuffled_indexes(source.rows, BATCH_SIZE))


def contenders(arrays: Arrays, prefix: Arrays) -> list[Contender]:
    petastorm = partial(petastorm_batches, batch_size=BATCH_SIZE)
    limit = partial(gather_from_memory_map, batch_size=BATCH_SIZE)
    return [
        Contender("ours", ours, arrays.dataset, "ours", OURS),
        Contender(
            "petastorm",
            petastorm,
            prefix.petastorm,
            "peer",
            ["torch", "petastorm"],
            PETASTORM,
            "fewer rows",
            "Petastorm",
        ),
        Contender(
            "limit", limit, arrays.npy_files, "limit", ["torch"], note="gathers arrays from a memory map"
        ),
    ]


LOADERS = loaders.on_records(
    loaders.Job("embeddings", BATCH_SIZE, buffer_rows=10_000),
    {
        "mosaic": 30_000,
        "litdata": 60_000,
        "webdataset": 20_000,
        "grain": 30_000,
        "ray": 200_000,
        "tf.data": 200_000,
        "tf.data-interleaved": 200_000,
    },
    "a row is one string of bytes",
)
SPDL = loaders.peer(
    "spdl",
    "SPDL",
    "spdl.pipeline",
    partial(gather_from_memory_map, batch_size=BATCH_SIZE, spread=loaders.spdl_map),
    EMBEDDINGS.npy_files,
    "the limit's own loop: raw arrays in a memory map, with no checksums",
)
WITH_A_FORMAT = ["lance", "petastorm", *(each.name for each in LOADERS)]

WORKLOAD = Workload(
    "Embeddings",
    epoch_of_batches,
    [
        *contenders(EMBEDDINGS, FEWER_EMBEDDINGS),
        Contender(
            "ours-global",
            partial(ours, shuffle="global"),
            with_cache(EMBEDDINGS.dataset),
            "ours",
            OURS,
            note="a warm cache",
        ),
        Contender(
            "lance",
            lance_take,
            EMBEDDINGS.lance,
            "peer",
            ["torch", "lance"],
            LANCE,
            "take, on threads",
            "Lance",
        ),
        *LOADERS,
        SPDL,
    ],
    [
        Target("ours", [*WITH_A_FORMAT, "spdl"], 2, label="fastest of all peers"),
        Target("ours", WITH_A_FORMAT, 2, label="fastest peer with a dataset format"),
        Target("ours", ["lance"], 15, label="against Lance"),
        Target("ours-global", ["lance"], 10, label="global shuffle, against Lance"),
        Target("ours", ["petastorm"], label="against Petastorm", charted=False),
    ],
    passes=5,
)
