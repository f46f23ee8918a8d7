"""Tables of awkward shapes, and a check for the cells that are not plain numbers."""

import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.inputs import kept, written_by_us
from benchmarks.measures import Batch, tally
from benchmarks.model import Setup, Source

Random = np.random.Generator
_CHECKED_TOGETHER = 256  # Batches.


@dataclass(frozen=True)
class Floats:
    count: int

    def __call__(self, random: Random, rows: int) -> dict[str, Any]:
        return {f"f{index}": random.random(rows, np.float32) for index in range(self.count)}


def texts(random: Random, rows: int) -> dict[str, Any]:
    """Up to 600 words a row, about 2 KB, from a skewed vocabulary."""
    import pyarrow.compute as pc

    vocabulary = pa.array([f"{word * 7919:x}"[-2 - word % 7 :] for word in range(30_000)])
    words = tokens(random, rows, 600)["tokens"]
    return {
        "text": pc.binary_join(pa.ListArray.from_arrays(words.offsets, vocabulary.take(words.values)), " ")
    }


def categories(random: Random, rows: int) -> dict[str, Any]:
    names = pa.array([f"category-{number}" for number in range(1000)])
    return {f"c{index}": names.take(random.integers(10 ** (1 + index % 3), size=rows)) for index in range(8)}


def tokens(random: Random, rows: int, longest: int = 512) -> dict[str, Any]:
    offsets = np.r_[0, random.integers(1, longest + 1, rows).cumsum()].astype(np.int32)
    return {"tokens": pa.ListArray.from_arrays(offsets, np.int32(30_000 * random.random(offsets[-1]) ** 3))}


def holes(random: Random, rows: int) -> dict[str, Any]:
    """Ten columns of floats and ten of integers, a fifth of their cells null."""
    values = Floats(10)(random, rows) | {f"i{n}": random.integers(1000, size=rows) for n in range(10)}
    return {name: pa.array(column, mask=random.random(rows) < 0.2) for name, column in values.items()}


def blobs(random: Random, rows: int) -> dict[str, Any]:
    return {"blob": [random.bytes(4 << 20) for _ in range(rows)]}


@dataclass(frozen=True)
class Shape:
    name: str
    columns: Callable[[Random, int], dict[str, Any]]  # All but the id.
    rows: int
    files: int = 8

    def tables(self, rows: int) -> Iterator[pa.Table]:
        """A table for each file."""
        files = min(self.files, rows)
        for index, ids in enumerate(np.array_split(np.arange(rows), files)):
            yield pa.table({"id": ids, **self.columns(np.random.default_rng(index), len(ids))})

    def parquet_files(self, setup: Setup) -> Source:
        """As pyarrow writes them by default, with one row group a file."""
        rows = setup.rows(self.rows, 1)

        def make(folder: Path) -> Source:
            for index, table in enumerate(self.tables(rows)):
                pq.write_table(table, folder / f"{index:05}.parquet", row_group_size=rows)
            source = Source(str(folder))
            return tally(source, as_numbers(stored_batches(source)))

        name = f"shape-{self.name}-{rows}-in-{self.files}"
        return setup.shared.get(name) or setup.shared.setdefault(name, kept(name, make))

    def dataset(self, setup: Setup) -> Source:
        files = self.parquet_files(setup)
        return written_by_us(setup, f"shape-{self.name}", files, lambda: pq.read_table(files.url))

    def tenth(self) -> "Shape":
        return replace(self, rows=self.rows // 10, files=-(-self.files // 10))

    def text_file(self, setup: Setup, format: str) -> Source:
        files = self.parquet_files(setup)

        def make(folder: Path) -> Source:
            import polars as pl

            frame = pl.read_parquet(files.files(".parquet"))
            (frame.write_csv if format == "csv" else frame.write_ndjson)(folder / f"data.{format}")
            return files

        return kept(f"shape-{self.name}-{files.rows}-{format}", make)


COLUMNS = Shape("columns", Floats(1000), 32_000)
TEXTS = Shape("texts", texts, 50_000)
CATEGORIES = Shape("categories", categories, 400_000)
TOKENS = Shape("tokens", tokens, 100_000)
NULLS = Shape("nulls", holes, 1_000_000)
BLOBS = Shape("blobs", blobs, 48)
SMALL_FILES = Shape("small-files", Floats(8), 200_000, 10_000)
ONE_GROUP = Shape("one-group", Floats(10), 3_000_000, 1)
NARROW = Shape("narrow", Floats(4), 100_000)
TINY = Shape("tiny", Floats(4), 100, 1)


def stored_batches(source: Source, names: list[str] | None = None) -> Iterator[Batch]:
    """What plain pyarrow finds in the files."""
    import pyarrow.dataset as ds

    for batch in ds.dataset(source.files(".parquet")).to_batches(columns=names):
        yield {name: batch[name].to_numpy(zero_copy_only=False) for name in batch.schema.names}


def as_numbers(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Text and lists become a checksum a cell, padding goes, and a null is -1, however a batch marks it."""
    converted = map(_columns_as_numbers, batches)
    while some := list(itertools.islice(converted, _CHECKED_TOGETHER)):
        yield {name: np.nan_to_num(np.concatenate([each[name] for each in some]), nan=-1) for name in some[0]}


def _columns_as_numbers(batch: Any) -> dict[str, np.ndarray]:
    columns = batch._asdict() if isinstance(batch, tuple) else {name: batch[name] for name in batch}
    if "tokens_length" in columns:
        rows = zip(np.asarray(columns["tokens"]), columns.pop("tokens_length").tolist(), strict=True)
        columns["tokens"] = [row[:length] for row, length in rows]
    return {name: _numbers(name, column) for name, column in columns.items()}


def _numbers(name: str, column: Any) -> np.ndarray:
    if name == "tokens":
        return np.array([zlib.crc32(np.asarray(cell, np.int32)) for cell in column])
    if (isinstance(column, list) or column.dtype == object) and isinstance(column[0], str | bytes):
        return np.array([zlib.crc32(cell.encode() if isinstance(cell, str) else cell) for cell in column])
    if isinstance(column, np.ma.MaskedArray):
        return column.filled(-1)
    return np.asarray(column, np.float64 if isinstance(column, list) else None)
