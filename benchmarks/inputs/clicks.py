"""A table like a click log: a label, 13 floats and 26 skewed integers."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.inputs import kept, written_by_us
from benchmarks.measures import tally
from benchmarks.model import Setup, Source

FILES = 16
BATCH_SIZE = 4096
RARE_COLUMN, RARE_BELOW = "c5", 1  # One row in a hundred, spread evenly.


def clicks(index: int, rows: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(index)
    columns = {"label": (random.random(rows) < 0.03).astype(np.int32)}
    for number in range(13):
        columns[f"f{number}"] = random.standard_exponential(rows, np.float32)
    for number in range(26):
        categories = 10 ** (1 + number % 6)
        columns[f"c{number}"] = (categories * random.random(rows) ** 3).astype(np.int32)
    return columns


def stored_clicks(source: Source) -> Iterator[dict[str, np.ndarray]]:
    import pyarrow.parquet as pq

    for file in source.files(".parquet"):
        table = pq.read_table(file)
        yield {name: table[name].to_numpy() for name in table.column_names}


def parquet_files(setup: Setup, files: int = FILES) -> Source:
    """The first `files` files, as pyarrow writes them by default."""
    rows = setup.rows(4_000_000, FILES) // FILES

    def make(folder: Path) -> Source:
        import pyarrow as pa
        import pyarrow.parquet as pq

        for index in range(files):
            pq.write_table(pa.table(clicks(index, rows)), folder / f"{index:03}.parquet")
        source = Source(str(folder), key="c11")
        return tally(source, stored_clicks(source))

    return kept(f"clicks-{rows * files}", make)


def dataset(setup: Setup) -> Source:
    from unischema_io import Unischema, UnischemaField

    files = parquet_files(setup)
    fields = [UnischemaField(name, column.dtype.type, ()) for name, column in clicks(0, 1).items()]
    return written_by_us(
        setup, "clicks", files, lambda: stored_clicks(files), schema=Unischema("clicks", fields)
    )


def rare_rows(setup: Setup, source: Source) -> Source:
    """`source`, expecting only the rows below the bound."""
    if "rare clicks" not in setup.shared:
        rare = (
            {name: column[each[RARE_COLUMN] < RARE_BELOW] for name, column in each.items()}
            for each in stored_clicks(parquet_files(setup))
        )
        setup.shared["rare clicks"] = tally(source, rare)
    return replace(setup.shared["rare clicks"], url=source.url)
