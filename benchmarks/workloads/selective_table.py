"""The click log, keeping the 1% of rows below a bound. Rates count kept rows."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from benchmarks.inputs.clicks import RARE_BELOW, RARE_COLUMN, dataset, parquet_files, rare_rows
from benchmarks.loops import OURS, prefetched
from benchmarks.measures import Batch, epoch_of_batches
from benchmarks.model import Contender, Setup, Source, Target, Workload
from benchmarks.workloads import table

Select = Callable[[list[str], str, int], Any]


def polars_select(files: list[str], column: str, below: int) -> Any:
    import polars as pl

    return pl.scan_parquet(files).filter(pl.col(column) < below).collect().to_arrow()


def duckdb_select(files: list[str], column: str, below: int) -> Any:
    import duckdb

    condition = duckdb.ColumnExpression(column) < duckdb.ConstantExpression(below)
    return duckdb.read_parquet(files).filter(condition).to_arrow_table()


def pyarrow_select(files: list[str], column: str, below: int) -> Any:
    import pyarrow.dataset as ds

    return ds.dataset(files).to_table(filter=ds.field(column) < below)


ENGINES = {"polars": polars_select, "duckdb": duckdb_select, "pyarrow": pyarrow_select}


def ours(source: Source) -> Iterator[Batch]:
    from unischema_io import col

    return table.ours(source, predicate=col(RARE_COLUMN) < RARE_BELOW)


def peer(select: Select, source: Source) -> list[Batch]:
    kept = select(source.files(".parquet"), RARE_COLUMN, RARE_BELOW)
    return table.permuted_batches({name: kept[name].to_numpy() for name in kept.column_names})


def read_every_byte(source: Source) -> Iterator[Batch]:
    """Every page holds a kept row, so all must be read, whatever is decoded."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def read(file: str) -> Batch:
        with pa.OSFile(file) as opened:
            while opened.read_buffer(1 << 20).size:
                pass
            columns = pq.ParquetFile(opened).read([source.key, RARE_COLUMN], use_threads=False)
        return {source.key: columns[source.key].to_numpy()[columns[RARE_COLUMN].to_numpy() < RARE_BELOW]}

    return prefetched(read, source.files(".parquet"))


def on_files(suffix: str, where: str, files: Callable[[Setup], Source]) -> list[Contender]:
    def source(setup: Setup) -> Source:
        return rare_rows(setup, files(setup))

    peers = [
        Contender(name + suffix, partial(peer, select), source, needs=["torch", name], title=f"{name}{where}")
        for name, select in ENGINES.items()
    ]
    return [Contender(f"ours{suffix}", ours, source, "ours", OURS), *peers]


WORKLOAD = Workload(
    "Selective predicate, table",
    epoch_of_batches,
    [
        *on_files("-default-files", "", parquet_files),
        *on_files("-our-files", " on our files", dataset),
        Contender(
            "limit",
            read_every_byte,
            lambda setup: rare_rows(setup, dataset(setup)),
            "limit",
            ["pyarrow"],
            note="reads our files, and decodes two columns",
        ),
    ],
    [
        Target(
            "ours-our-files", [f"{name}-default-files" for name in ENGINES], 2, label="each on its own files"
        ),
        Target(
            "ours-default-files",
            [f"{name}-default-files" for name in ENGINES],
            2,
            label="both on the peers' files",
        ),
        Target(
            "ours-our-files",
            [f"{name}-our-files" for name in ENGINES],
            label="both on our files",
            charted=False,
        ),
    ],
)
