"""Small tables for the tests of reading, and ways to see which rows came."""

import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def numbered(count, first=0):
    """Every column is a function of `id`, so a row that was put together wrongly shows."""
    ids = np.arange(first, first + count)
    return pa.table(
        {
            "id": ids,
            "label": (ids % 7).astype(np.int32),
            "score": pa.array(ids / 4, mask=ids % 5 == 0),
            "name": [f"row {number}" for number in ids],
            "even": ids % 2 == 0,
            "tokens": [[number] * (number % 3) for number in ids],
        }
    )


def ids_alone(count, first=0):
    return pa.table({"id": np.arange(first, first + count)})


def assert_whole_rows(batch):
    ids = batch.id
    assert batch.label.tolist() == (ids % 7).tolist()
    assert batch.score.tolist() == [None if number % 5 == 0 else number / 4 for number in ids]
    assert batch.name.tolist() == [f"row {number}" for number in ids]
    assert batch.even.tolist() == (ids % 2 == 0).tolist()
    assert [cell.tolist() for cell in batch.tokens] == [[number] * (number % 3) for number in ids]


def write_files(folder, files, make=numbered):
    """Plain Parquet. `files` has a list of row-group sizes for each file. Returns the number of rows."""
    folder.mkdir(parents=True, exist_ok=True)
    first = 0
    for number, groups in enumerate(files):
        with pq.ParquetWriter(folder / f"{number:04}.parquet", make(3).schema) as writer:
            for size in groups:
                writer.write_table(make(size + 3, first)[:size].cast(writer.schema), max(size, 1))
                first += size
    return first


def real_ids(item):
    """The ids in a row or a batch, without its padding."""
    ids = np.atleast_1d(item.id).tolist()
    return ids[: len(ids) - item._padding]


def all_ids(items):
    return [number for item in items for number in real_ids(item)]


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("unischema-io")]
