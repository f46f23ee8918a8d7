"""The click log as CSV files, with the types given. Our scan for row counts is timed too."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.inputs import clicks, kept
from benchmarks.loops import OURS, our_batches
from benchmarks.measures import Batch, epoch_of_batches, tally
from benchmarks.model import Contender, Setup, Source, Target, Workload

FILES = 4
TYPES = {name: column.dtype for name, column in clicks.clicks(0, 1).items()}


def csv_files(setup: Setup) -> Source:
    rows = setup.rows(1_000_000, FILES) // FILES

    def make(folder: Path) -> Source:
        import pyarrow as pa
        from pyarrow import csv

        for index in range(FILES):
            csv.write_csv(pa.table(clicks.clicks(index, rows)), folder / f"{index}.csv")
        return tally(Source("", key="c11"), (clicks.clicks(index, rows) for index in range(FILES)))

    return kept(f"clicks-{rows * FILES}-csv", make)


def ours(source: Source, **options: Any) -> Iterator[Batch]:
    from unischema_io.formats.scanning import forget_scans

    forget_scans()
    return our_batches(source, clicks.BATCH_SIZE, **options)


def pyarrow_files(source: Source) -> Iterator[Batch]:
    import pyarrow as pa
    from pyarrow import csv

    types = csv.ConvertOptions(column_types={name: pa.from_numpy_dtype(each) for name, each in TYPES.items()})
    for file in source.files(".csv"):
        yield _Lazy(csv.read_csv(file, convert_options=types))


def polars_files(source: Source) -> Iterator[Batch]:
    import polars as pl

    types = {name: pl.Float32 if each.kind == "f" else pl.Int32 for name, each in TYPES.items()}
    for file in source.files(".csv"):
        yield _Lazy(pl.read_csv(file, schema=types))


class _Lazy(dict[str, Any]):
    """A peer's table, which pays for no conversion but that of the columns which are checked."""

    def __init__(self, table: Any) -> None:
        super().__init__({name: table[name] for name in TYPES})

    def __getitem__(self, name: str) -> Any:
        return super().__getitem__(name).to_numpy()


typed = partial(ours, format_options={"column_types": TYPES})
PARSES_ONLY = "whole files, in order, with no batches or tensors"

WORKLOAD = Workload(
    "CSV",
    epoch_of_batches,
    [
        Contender(
            "ours", partial(typed, shuffle=False), csv_files, "ours", OURS, note="in order, as tensors"
        ),
        Contender("ours-shuffled", typed, csv_files, "ours", OURS, note="shuffled, as tensors"),
        Contender("pyarrow", pyarrow_files, csv_files, needs=["pyarrow"], note=PARSES_ONLY),
        Contender("polars", polars_files, csv_files, needs=["polars"], note=PARSES_ONLY),
    ],
    [
        Target("ours", ["pyarrow"], 0.9, label="against pyarrow", charted=False),
        Target("ours-shuffled", ["pyarrow"], 0.9, label="shuffled, against pyarrow", charted=False),
        Target("ours", ["polars", "pyarrow"], 1, label="fastest of all peers"),
    ],
)
