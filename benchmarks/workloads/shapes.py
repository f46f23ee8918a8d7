"""Shuffled NumPy batches of awkward shapes, against loops that read, permute and split a file at a time."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.inputs import shapes
from benchmarks.loops import prefetched, shuffled
from benchmarks.measures import Batch, verify
from benchmarks.model import Contender, Pass, Source, Target, Workload


@dataclass(frozen=True)
class Job:
    label: str
    shape: shapes.Shape
    batch_size: int
    pad: Mapping[str, int] | None = None
    fill_nulls: int | None = None
    files_at_once: int = 1  # For the peers.
    peers: tuple[str, ...] = ("polars",)  # pyarrow is timed where it comes close.


BOTH = "polars", "pyarrow"
JOBS = {
    "columns": Job("1,000 columns", shapes.COLUMNS, 256),
    "texts": Job("long text", shapes.TEXTS, 64),
    "categories": Job("short text", shapes.CATEGORIES, 1024, peers=BOTH),
    "tokens": Job("token lists", shapes.TOKENS, 64),
    "padded": Job("padded token lists", shapes.TOKENS, 64, pad={"tokens": 0}),
    "nulls": Job("masked nulls", shapes.NULLS, 1024, peers=BOTH),
    "filled": Job("filled nulls", shapes.NULLS, 1024, fill_nulls=-1),
    "blobs": Job("4 MB cells", shapes.BLOBS, 2, peers=BOTH),
    "files": Job("10,000 files", shapes.SMALL_FILES, 256, files_at_once=256),
    "group": Job("one row group", shapes.ONE_GROUP, 4096),
    "single": Job("batch size 1", shapes.NARROW, 1, peers=BOTH),
}
Run = Callable[[Source], Iterable[Any]]


def checked_epoch(run: Run, source: Source, thorough: bool) -> Pass:
    start = time.perf_counter()
    verify(source, shapes.as_numbers(run(source)) if thorough else run(source), thorough)
    return Pass(source.rows, time.perf_counter() - start)


def our_reader(job: Job, source: Source, **options: Any) -> Any:
    from unischema_io import make_batch_reader

    options |= {"pad": job.pad, "fill_nulls": job.fill_nulls, **source.options}
    return make_batch_reader(source.url, job.batch_size, **options)


def ours(job: Job, source: Source, **options: Any) -> Iterator[Any]:
    with our_reader(job, source, **options) as reader:
        yield from reader


def permutation(rows: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(rows).astype(np.uint32)


def with_polars(files: list[str]) -> pa.Table:
    import polars as pl

    frame = pl.read_parquet(files)
    return frame[permutation(len(frame))].to_arrow()


def with_pyarrow(files: list[str]) -> pa.Table:
    table = pa.concat_tables(pq.ParquetFile(file, pre_buffer=False).read(use_threads=False) for file in files)
    return table.take(permutation(len(table)))


def split(job: Job, table: pa.Table) -> list[Batch]:
    """Columns become NumPy arrays whole, and batches are views of them."""
    cuts = [slice(start, start + job.batch_size) for start in range(0, len(table), job.batch_size)]
    parts = {}
    for name, chunks in zip(table.column_names, table.columns, strict=True):
        column = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
        if name in (job.pad or ()):
            parts[name], parts[f"{name}_length"] = zip(*(padded(column[cut]) for cut in cuts), strict=True)
        else:
            parts[name] = map(as_array(job, column).__getitem__, cuts)
    return [dict(zip(parts, batch, strict=True)) for batch in zip(*parts.values(), strict=True)]


def as_array(job: Job, column: pa.Array) -> np.ndarray:
    if not column.null_count:
        return column.to_numpy(zero_copy_only=False)
    filled = column.fill_null(-1).to_numpy()
    return filled if job.fill_nulls else np.ma.MaskedArray(filled, column.is_null().to_numpy(False))


def padded(lists: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    lengths, items = np.diff(lists.offsets.to_numpy()), lists.flatten().to_numpy()
    matrix = np.zeros((len(lengths), lengths.max()), items.dtype)
    matrix[np.arange(matrix.shape[1], dtype=lengths.dtype) < lengths[:, None]] = items
    return matrix, lengths


def loop(read: Callable[[list[str]], pa.Table], job: Job, source: Source) -> Iterator[Batch]:
    files = shuffled(source.files(".parquet"))
    groups = [files[first : first + job.files_at_once] for first in range(0, len(files), job.files_at_once)]
    return itertools.chain.from_iterable(prefetched(lambda group: split(job, read(group)), groups))


def loops(name: str, job: Job) -> list[Contender]:
    return [
        Contender(
            f"{name}-{peer}", partial(loop, read, job), job.shape.parquet_files, needs=[peer], title=peer
        )
        for peer, read in {"polars": with_polars, "pyarrow": with_pyarrow}.items()
        if peer in job.peers
    ]


def workload() -> Workload:
    contenders, targets = [], []
    for name, job in JOBS.items():
        peers = loops(name, job)
        entries = [(f"{name}-same-files", job.shape.parquet_files, 1.5, f"{job.label}, the peers' files")]
        if job.shape not in (shapes.SMALL_FILES, shapes.ONE_GROUP):  # Our writer makes neither.
            entries.insert(0, (name, job.shape.dataset, 2, job.label))
        for entry, source, ratio, label in entries:
            contenders.append(Contender(entry, partial(ours, job), source, "ours", ["unischema_io"]))
            targets.append(Target(entry, [peer.name for peer in peers], ratio, label=label))
        contenders += peers
    return Workload("Shapes", checked_epoch, contenders, targets)


WORKLOAD = workload()
