"""`make_reader`, a named tuple a row, on the embeddings and the small PNG images."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks.environments import PETASTORM
from benchmarks.inputs.arrays import EMBEDDINGS, FEWER_EMBEDDINGS, FEWER_GLYPHS, GLYPHS, Arrays
from benchmarks.loops import mirror_reader, petastorm_reader
from benchmarks.measures import epoch_of_rows
from benchmarks.model import Contender, Source, Target, Workload


class Row(NamedTuple):
    id: np.int64
    embedding: np.ndarray


def ours(source: Source) -> Iterator[Any]:
    from unischema_io import make_reader

    with make_reader(source.url) as reader:
        yield from reader


def petastorm(source: Source) -> Iterator[Any]:
    with petastorm_reader(source) as reader:
        yield from reader


def mirror(source: Source) -> Iterator[Any]:
    with mirror_reader(source) as reader:
        yield from reader


def bare_tuples(source: Source) -> Iterator[Row]:
    columns = [np.asarray(np.load(f"{source.url}/{name}.npy", mmap_mode="r")) for name in Row._fields]
    return map(Row._make, zip(*columns, strict=True))


def pair(name: str, arrays: Arrays, prefix: Arrays) -> list[Contender]:
    return [
        Contender(f"ours-{name}", ours, arrays.dataset, "ours", ["unischema_io"]),
        Contender(
            f"mirror-{name}",
            mirror,
            prefix.petastorm,
            "ours",
            ["unischema_io.petastorm"],
            note="Petastorm's files",
        ),
        Contender(
            f"petastorm-{name}",
            petastorm,
            prefix.petastorm,
            "peer",
            ["petastorm"],
            PETASTORM,
            "fewer rows",
            "Petastorm",
        ),
    ]


WORKLOAD = Workload(
    "Row by row",
    epoch_of_rows,
    [
        *pair("embeddings", EMBEDDINGS, FEWER_EMBEDDINGS),
        *pair("png", GLYPHS, FEWER_GLYPHS),
        Contender("limit", bare_tuples, EMBEDDINGS.npy_files, "limit", note="named tuples over a memory map"),
    ],
    [
        Target(f"{ours}-{name}", [f"petastorm-{name}"], 5, label=label + where, charted=not where)
        for ours, where in (("ours", ""), ("mirror", ", on Petastorm's files"))
        for name, label in (("embeddings", "embeddings"), ("png", "small PNG"))
    ],
)
