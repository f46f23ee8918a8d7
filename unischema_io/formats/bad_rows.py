"""Rows that a format cannot read, which keep their place so that counts, shards and checkpoints hold.

A reader fills such a row with any values and marks it. The engine then carries the complement of its id, so
that the row is raised or skipped when its turn comes.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io.errors import DecodeError

BAD_ROWS = pa.field("bad rows\0", pa.large_string())


def mark_bad_rows(batch: pa.RecordBatch, faults: Mapping[int, str]) -> pa.RecordBatch:
    """Mark rows of the batch. A fault says where in its file the row is, and what is wrong with it."""
    if not faults:
        return batch
    return batch.append_column(BAD_ROWS, pa.array(map(faults.get, range(len(batch))), BAD_ROWS.type))


def split_marks(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, pa.Array | None]:
    """The batch's own columns, and each row's fault or null if any row is marked."""
    last = batch.num_columns - 1
    if last < 0 or batch.schema.field(last).name != BAD_ROWS.name:
        return batch, None
    return batch.remove_column(last), batch.column(last)


def marked_rows(marks: pa.Array) -> np.ndarray:
    return np.flatnonzero(arrays.is_true(marks.is_valid()))


def bad_row_error(description: str, verb: str = "read") -> DecodeError:
    return DecodeError(f'Cannot {verb} {description}. To leave such rows out, pass on_bad_rows="skip".')
