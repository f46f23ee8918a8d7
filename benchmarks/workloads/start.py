"""In a new interpreter that has imported pyarrow: our import, and the first batch from 10,000 files."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.inputs import kept, written_by_us
from benchmarks.measures import Batch, WrongOutput
from benchmarks.model import Contender, Pass, Setup, Source, Target, Workload

FILES, ROWS_A_FILE, BATCH_SIZE = 10_000, 100, 64


def columns(start: int, rows: int) -> dict[str, np.ndarray]:
    ids = np.arange(start, start + rows)
    return {"id": ids, "half": ids / 2}


def plain_files(setup: Setup) -> Source:
    rows = setup.rows(FILES * ROWS_A_FILE, ROWS_A_FILE)

    def make(folder: Path) -> Source:
        import pyarrow as pa
        import pyarrow.parquet as pq

        for start in range(0, rows, ROWS_A_FILE):
            pq.write_table(pa.table(columns(start, ROWS_A_FILE)), folder / f"{start:09}.parquet")
        return Source("", rows)

    return kept(f"small-files-{rows}", make)


def dataset(setup: Setup) -> Source:
    rows = setup.rows(FILES * ROWS_A_FILE, ROWS_A_FILE)

    def data() -> dict[str, np.ndarray]:
        return {**columns(0, rows), "part": np.arange(rows) // ROWS_A_FILE}

    return written_by_us(setup, "small-files", Source("", rows), data, partition_by=["part"])


def until_first_batch(run: Callable[[Source], Batch | None], source: Source, thorough: bool) -> Pass:
    start = time.perf_counter()
    batch = run(source)
    seconds = time.perf_counter() - start
    if batch is not None and not (
        len(batch["id"]) == BATCH_SIZE and np.array_equal(np.asarray(batch["id"]) / 2, batch["half"])
    ):
        raise WrongOutput(f"the first batch is {batch}")
    return Pass(1, seconds)


def import_ours(source: Source) -> None:
    from unischema_io import make_batch_reader, write_dataset  # noqa: F401


def ours(source: Source) -> Batch:
    from unischema_io import make_batch_reader

    with make_batch_reader(source.url, batch_size=BATCH_SIZE) as reader:
        return next(reader)


def pyarrow_dataset(source: Source) -> Batch:
    import pyarrow.dataset as ds

    dataset = ds.dataset(source.url)
    dataset.count_rows()
    return dataset.head(BATCH_SIZE)


def list_files(source: Source) -> None:
    from pyarrow import fs

    fs.LocalFileSystem().get_file_info(fs.FileSelector(source.url, recursive=True))


WORKLOAD = Workload(
    "Start",
    until_first_batch,
    [
        Contender("import", import_ours, lambda _: Source(""), "ours", ["pyarrow"]),
        Contender("first-batch", ours, dataset, "ours", ["pyarrow"], note="a dataset that we wrote"),
        Contender(
            "first-batch-plain", ours, plain_files, "ours", ["pyarrow"], note="files without a manifest"
        ),
        Contender(
            "pyarrow", pyarrow_dataset, plain_files, needs=["pyarrow"], note="counts the rows, as we do"
        ),
        Contender("limit", list_files, plain_files, "limit", ["pyarrow"], note="lists the files"),
    ],
    [
        Target("import", seconds=0.3, limit="", label="import"),
        Target("first-batch", ["pyarrow"], seconds=1, label="first batch of 10,000 files"),
        Target("first-batch-plain", ["pyarrow"], seconds=1, label="first batch, without a manifest"),
    ],
    cold=True,
)
