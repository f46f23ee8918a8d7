"""What format 1 stored. These files are never rewritten, and every later release must read them."""

import datetime
import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

from unischema_io import col, make_batch_reader, make_reader, verify_dataset

STORED = Path(__file__).parents[1] / "data" / "format-1"


def stored_row(number):
    return {
        "id": number,
        "split": ["a b", "x/y=z"][number % 2],
        "score": None if number % 3 == 0 else number / 2,
        "small": -number,
        "price": Decimal(number) / 4,
        "day": np.datetime64(datetime.date(2020, 1, 1 + number)),
        "instant": np.datetime64(10**18 + number, "ns"),
        "vector": np.arange(6, dtype=np.float32).reshape(2, 3) + number,
        "ragged": np.ones((number % 3, 2), np.int16),
        "npy": np.arange(number, dtype=np.uint64),
        "tokens": np.arange(number % 4, dtype=np.int32),
        "image": np.full((2, 3, 3), number, np.uint8),
    }


def stored_photo(number):
    return {"id": number, "label": number / 2, "image": np.full((2, 3, 3), number, np.uint8)}


@pytest.mark.parametrize(
    ("format", "row_of"),
    [
        ("parquet", stored_row),
        ("recordio-protobuf", stored_row),
        ("tfrecord", stored_row),
        ("mxnet-recordio", stored_photo),
        ("mxnet-pb", stored_photo),
    ],
)
def test_a_dataset_opens_whole(format, row_of):
    rows = sorted(make_reader(STORED / format), key=lambda row: row.id)
    assert len(rows) == 12 and verify_dataset(STORED / format).ok
    for number, row in enumerate(rows):
        np.testing.assert_equal(row._asdict(), row_of(number))
    assert len(make_reader(STORED / format, predicate=col("id") > 8, version=2)) == 3
    assert len(make_reader(STORED / format, version=1)) == 8


def test_a_checkpoint_resumes_with_the_same_batches():
    saved = json.loads((STORED / "checkpoint.json").read_text())
    reader = make_batch_reader(STORED / "parquet", 2, predicate=col("id") > 0, num_epochs=2)
    reader.load_state_dict(saved["state"])
    assert [batch.id.tolist() for batch in reader] == saved["remaining"]
