"""Rows whose every value follows from their id, so that any batch can be checked alone."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from unischema_io import CompressedImageCodec, Unischema, UnischemaField, col

ROWS = 3000
SCHEMA = Unischema(
    "soak",
    [
        UnischemaField("id", np.int64),
        UnischemaField("label", np.int64),
        UnischemaField("text", np.str_),
        UnischemaField("vector", np.float32, (256,)),
        UnischemaField("image", np.uint8, (4, 4), CompressedImageCodec("png")),
    ],
)
# Each for the reader, and for NumPy.
PREDICATES = {
    "none": (None, lambda ids: ids >= 0),
    "labels": (col("label") < 4, lambda ids: ids % 10 < 4),
    "range": (col("id").between(500, 2499), lambda ids: (ids >= 500) & (ids <= 2499)),
}


class Fault(Exception):
    """A promise was broken."""


def columns(ids):
    return {
        "id": ids,
        "label": ids % 10,
        "text": [f"row {number} " * (1 + number % 40) for number in ids.tolist()],
        "vector": (ids[:, None] + np.arange(256) / 4).astype(np.float32),
        "image": (ids[:, None] * np.arange(16) % 251).astype(np.uint8).reshape(-1, 4, 4),
    }


def plain_files():
    """As another tool would write them: by name, the bytes of each."""
    for first in range(0, ROWS, 500):
        values = columns(np.arange(first, first + 500))
        sink = pa.BufferOutputStream()
        pq.write_table(pa.table({name: values[name] for name in ("id", "label", "text")}), sink, 100)
        yield f"{first:05}.parquet", sink.getvalue().to_pybytes()


def checked_ids(batch):
    """The ids of a batch's own rows, which have the right values."""
    expected = columns(batch.id)
    for name in batch._fields:
        if not np.array_equal(batch[name], expected[name]):
            raise Fault(f"{name} is wrong in the batch of {batch.id}")
    return batch.id[: len(batch.id) - batch._padding].tolist()


def check_epoch(ids, expected):
    if sorted(ids) != list(expected):
        lost, extra = set(expected) - set(ids), len(ids) - len(set(ids) & set(expected))
        raise Fault(f"An epoch lacks {len(lost)} of its {len(expected)} rows, and has {extra} too many")
