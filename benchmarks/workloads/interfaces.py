"""Each way to read, on shapes that do not suit it, against polars loops that do the same job."""

import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from multiprocessing import get_context
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from benchmarks.environments import CURRENT, MXNET, Environment
from benchmarks.inputs import shapes as inputs
from benchmarks.inputs import with_cache
from benchmarks.loops import prefetched, shuffled, shuffled_indexes
from benchmarks.measures import Batch, tally
from benchmarks.model import CORES, Contender, Setup, Source, Target, Workload
from benchmarks.workloads import shapes
from benchmarks.workloads.shapes import JOBS, Job, Run, permutation

PADDED, COLUMNS, TEXTS = JOBS["padded"], JOBS["columns"], JOBS["texts"]
NARROW = Job("", inputs.NARROW, 64)
SERIES = Job("", inputs.ONE_GROUP.tenth(), 256)


class Rows(Mapping):
    """Some rows as the checks see a batch. A column is made only when they ask for it."""

    def __init__(self, rows: list[Any], getters: Mapping[str, Callable[[Any], Any]]) -> None:
        self.rows, self.getters = rows, getters

    def __getitem__(self, name: str) -> Any:
        cells = map(self.getters[name], self.rows)
        return np.fromiter(cells, np.int64) if name == "id" else list(cells)

    def __iter__(self) -> Iterator[str]:
        return iter(self.getters)

    def __len__(self) -> int:
        return len(self.getters)


def checkable(rows: Iterable[Any], getters: Mapping[str, Callable[[Any], Any]]) -> Iterator[Batch]:
    rows = iter(rows)
    while some := list(itertools.islice(rows, 256)):
        yield Rows(some, getters)


def by_name(names: Iterable[str], getter: Callable[[str], Any] = itemgetter) -> dict[str, Any]:
    return {name: getter(name) for name in names}


def names_in(source: Source) -> list[str]:
    return pq.read_schema(source.files(".parquet")[0]).names


def permuted_frame(file: str) -> Any:
    import polars as pl

    frame = pl.read_parquet(file)
    return frame[permutation(len(frame))]


def frames(source: Source) -> Iterator[Any]:
    return prefetched(permuted_frame, shuffled(source.files(".parquet")))


def polars_batches(job: Job) -> Run:
    return partial(shapes.loop, shapes.with_polars, job)


def our_rows(source: Source, func: Any = None, **options: Any) -> Iterator[Batch]:
    from unischema_io import TransformSpec, make_reader

    with make_reader(source.url, transform_spec=func and TransformSpec(func), **options) as reader:
        yield from checkable(reader, by_name(reader.schema.fields, attrgetter))


def polars_rows(source: Source) -> Iterator[Batch]:
    rows = itertools.chain.from_iterable(frame.iter_rows() for frame in frames(source))
    return checkable(rows, {name: itemgetter(place) for place, name in enumerate(names_in(source))})


def polars_dicts(source: Source, func: Any = None) -> Iterator[Batch]:
    rows = itertools.chain.from_iterable(frame.iter_rows(named=True) for frame in frames(source))
    return checkable(map(func, rows) if func else rows, by_name(names_in(source)))


def our_lazy_rows(source: Source, one_by_one: bool = False) -> Iterator[Batch]:
    from unischema_io import open_dataset

    dataset = open_dataset(source.url)
    rows = (
        map(dataset.__getitem__, permutation(len(dataset)).tolist()) if one_by_one else dataset.shuffle(rng=0)
    )
    return checkable(rows, by_name(dataset.schema.fields))


def polars_one_by_one(source: Source) -> Iterator[Batch]:
    import polars as pl

    frame = pl.read_parquet(source.files(".parquet"))
    return checkable(
        map(partial(frame.row, named=True), permutation(len(frame)).tolist()), by_name(frame.columns)
    )


def touched(item: dict[str, Any]) -> dict[str, Any]:
    return {**item, "id": item["id"] + 0}


def tokenised(row: dict[str, Any]) -> dict[str, Any]:
    """Pure Python's work, which threads cannot share."""
    return {**row, "text": " ".join([word.lower() for word in row["text"].split()])}


def our_transform(source: Source) -> Iterator[Batch]:
    from unischema_io import TransformSpec

    return shapes.ours(NARROW, source, transform_spec=TransformSpec(touched))


def tokenised_file(file: str) -> list[dict[str, Any]]:
    return list(map(tokenised, permuted_frame(file).iter_rows(named=True)))


def polars_in_processes(source: Source) -> Iterator[Batch]:
    with ProcessPoolExecutor(CORES, get_context("spawn")) as pool:
        rows = itertools.chain.from_iterable(pool.map(tokenised_file, source.files(".parquet")))
        yield from checkable(rows, by_name(names_in(source)))


def without_last_row(setup: Setup) -> Source:
    source = SERIES.shape.parquet_files(setup)
    table = pq.read_table(source.url)[:-1]
    return tally(source, [{name: table[name].to_numpy() for name in table.column_names}])


def our_windows(source: Source) -> Iterator[Batch]:
    from unischema_io import NGram

    windows = shapes.ours(SERIES, source, schema_fields=NGram({0: [".*"], 1: [".*"]}, 1, "id"))
    return ({**window[0]._asdict(), "id": window[1].id - 1} for window in windows)


def polars_windows(source: Source) -> Iterator[Batch]:
    import polars as pl

    frame = pl.read_parquet(source.url)
    starts = np.flatnonzero(np.diff(frame["id"].to_numpy()) <= 1)
    starts = starts[permutation(len(starts))]
    first, second = (shapes.split(SERIES, frame[starts + offset].to_arrow()) for offset in (0, 1))
    return ({**earlier, "id": later["id"] - 1} for earlier, later in zip(first, second, strict=True))


def our_mix(source: Source) -> Iterator[Batch]:
    """Two halves are mixed until one ends, and the rest follows."""
    from unischema_io import WeightedSamplingReader, make_reader

    halves = [make_reader(source.url, cur_shard=half, shard_count=2) for half in (0, 1)]
    with WeightedSamplingReader(halves, [0.5, 0.5]) as mix:
        yield from checkable(itertools.chain(mix, *halves), by_name(mix.schema.fields, attrgetter))


def polars_mix(source: Source) -> Iterator[Batch]:
    files = source.files(".parquet")
    halves = [
        itertools.chain.from_iterable(permuted_frame(f).iter_rows() for f in files[i::2]) for i in (0, 1)
    ]
    mix = map(next, random.Random(0).choices(halves, [0.5, 0.5], k=source.rows))
    getters = {name: itemgetter(place) for place, name in enumerate(names_in(source))}
    return checkable(itertools.chain(mix, *halves), getters)


def polars_text_file(job: Job, source: Source) -> Iterable[Batch]:
    import polars as pl

    [file] = source.files("")
    frame = pl.read_csv(file) if file.endswith(".csv") else pl.read_ndjson(file)
    return shapes.split(job, frame[permutation(len(frame))].to_arrow())


def our_tensors(job: Job, source: Source) -> Iterator[Batch]:
    from unischema_io.readers.pytorch import DataLoader

    with DataLoader(shapes.our_reader(job, source)) as loader:
        yield from loader


def polars_tensors(job: Job, source: Source) -> Iterator[Batch]:
    import torch

    return ({name: torch.from_numpy(x) for name, x in batch.items()} for batch in polars_batches(job)(source))


def our_tf(source: Source) -> Iterator[Batch]:
    from unischema_io.readers.tensorflow import make_tf_dataset

    with shapes.our_reader(PADDED, source) as reader:
        yield from make_tf_dataset(reader).as_numpy_iterator()


def polars_tf(source: Source) -> Iterator[Batch]:
    import tensorflow as tf

    kinds = {"id": (1, tf.int64), "tokens": (2, tf.int32), "tokens_length": (1, tf.int32)}
    specs = {name: tf.TensorSpec([None] * axes, dtype) for name, (axes, dtype) in kinds.items()}
    dataset = tf.data.Dataset.from_generator(partial(polars_batches(PADDED), source), output_signature=specs)
    return dataset.prefetch(2).as_numpy_iterator()


class Matrix:
    """A `DataBatch` of ids and a matrix of floats, as the checks see a dict."""

    def __init__(self, batch: Any) -> None:
        self.ids, self.floats = batch.data
        self.rows = len(self.ids) - (batch.pad or 0)

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        return {f"f{place}": column for place, column in enumerate(self.floats.asnumpy()[: self.rows].T)}

    def __getitem__(self, name: str) -> np.ndarray:
        return self.ids.asnumpy()[: self.rows] if name == "id" else self.columns[name]

    def __iter__(self) -> Iterator[str]:
        return iter(["id", *self.columns])


def our_mx(source: Source) -> Iterator[Matrix]:
    from unischema_io.readers.mxnet import make_mx_iter

    reader = shapes.our_reader(COLUMNS, source)
    with make_mx_iter(reader, {"id": "id", "floats": list(reader.schema.fields)[1:]}, dtype=None) as batches:
        yield from map(Matrix, batches)


def pyarrow_mx(source: Source) -> Iterator[Matrix]:
    import mxnet as mx

    def load(file: str) -> list[Matrix]:
        table = pq.ParquetFile(file, pre_buffer=False).read(use_threads=False)
        ids, *floats = (column.to_numpy() for column in table.columns)
        both = ids, np.stack(floats, axis=1)
        return [
            Matrix(mx.io.DataBatch([mx.nd.array(each[rows], dtype=each.dtype) for each in both]))
            for rows in shuffled_indexes(len(table), COLUMNS.batch_size)
        ]

    return itertools.chain.from_iterable(prefetched(load, shuffled(source.files(".parquet"))))


@dataclass(frozen=True)
class Duel:
    label: str
    shape: inputs.Shape
    ours: Run
    peer: Run
    source: Callable[[Setup], Source] | None = None  # For both. Else ours reads a dataset that we wrote.
    cached: bool = False
    needs: Sequence[str] = ()
    environment: Environment = CURRENT


def text_format(label: str, job: Job, format: str) -> Duel:
    source = partial(job.shape.text_file, format=format)
    return Duel(label, job.shape, partial(shapes.ours, job), partial(polars_text_file, job), source)


def decimals(random: np.random.Generator, rows: int) -> dict[str, np.ndarray]:
    """Doubles, since that is what a reader makes of numbers in text."""
    return {f"f{place}": random.random(rows).round(6) for place in range(1000)}


def torch_duel(job: Job) -> Duel:
    ours, peer = partial(our_tensors, job), partial(polars_tensors, job)
    return Duel(f"torch, {job.label}", job.shape, ours, peer, needs=["torch"])


FEWER_TOKENS = replace(JOBS["tokens"], shape=inputs.TOKENS.tenth())
WIDE_TEXT = replace(COLUMNS, shape=inputs.Shape("decimals", decimals, 3200, 1))
DUELS = {
    "rows-columns": Duel("rows of 1,000 columns", inputs.COLUMNS.tenth(), our_rows, polars_rows),
    "rows-tokens": Duel("rows of token lists", inputs.TOKENS.tenth(), our_rows, polars_rows),
    "rows-nulls": Duel("rows with nulls", inputs.NULLS.tenth(), our_rows, polars_rows),
    "torch-columns": torch_duel(COLUMNS),
    "torch-padded": torch_duel(PADDED),
    "tf-padded": Duel(
        "TensorFlow, padded token lists", inputs.TOKENS, our_tf, polars_tf, needs=["tensorflow"]
    ),
    "mx-columns": Duel(
        "MXNet, 1,000 columns", inputs.COLUMNS, our_mx, pyarrow_mx, None, False, ["mxnet"], MXNET
    ),
    "lazy": Duel("a lazy dataset, shuffled", inputs.NARROW, our_lazy_rows, polars_dicts),
    "lazy-index": Duel(
        "a lazy dataset, by index",
        inputs.NARROW.tenth(),
        partial(our_lazy_rows, one_by_one=True),
        polars_one_by_one,
    ),
    "transform-rows": Duel(
        "a row transform", inputs.NARROW, partial(our_rows, func=touched), partial(polars_dicts, func=touched)
    ),
    "transform-batches": Duel(
        "a batch transform",
        inputs.NARROW,
        our_transform,
        lambda each: map(touched, polars_batches(NARROW)(each)),
    ),
    "processes": Duel(
        "the process pool",
        inputs.TEXTS,
        partial(our_rows, func=tokenised, reader_pool_type="process"),
        polars_in_processes,
    ),
    "ngram": Duel("NGram windows", SERIES.shape, our_windows, polars_windows, without_last_row),
    "mix": Duel("a weighted mix of rows", inputs.NARROW, our_mix, polars_mix),
    "cache": Duel(
        "cached long text", inputs.TEXTS, partial(shapes.ours, TEXTS), polars_batches(TEXTS), cached=True
    ),
    "csv": text_format("CSV, short text", JOBS["categories"], "csv"),
    "jsonl": text_format("JSON lines, token lists", FEWER_TOKENS, "jsonl"),
    "csv-columns": text_format("CSV, 1,000 columns", WIDE_TEXT, "csv"),
    "jsonl-columns": text_format("JSON lines, 1,000 columns", WIDE_TEXT, "jsonl"),
}


def contenders(name: str, duel: Duel) -> list[Contender]:
    source, peer = duel.source or duel.shape.dataset, "polars" if duel.environment is CURRENT else "pyarrow"
    our_source, peer_source = (
        with_cache(source) if duel.cached else source,
        duel.source or duel.shape.parquet_files,
    )
    return [
        Contender(name, duel.ours, our_source, "ours", [*duel.needs, "unischema_io"], duel.environment),
        Contender(
            f"{name}-peer", duel.peer, peer_source, "peer", [*duel.needs, peer], duel.environment, title=peer
        ),
    ]


WORKLOAD = Workload(
    "Interfaces",
    shapes.checked_epoch,
    [each for name, duel in DUELS.items() for each in contenders(name, duel)],
    [Target(name, [f"{name}-peer"], 2, label=duel.label) for name, duel in DUELS.items()],
    passes=2,
)
