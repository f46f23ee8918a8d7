"""What the cache tests share."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from unischema_io import make_batch_reader


def write_table(path, rows=600, group=50, width=8, shift=0):
    """Another tool's file, with flat, null, text and nested columns."""
    ids = np.arange(rows)
    values = np.random.default_rng(shift).integers(0, 256, (rows, width), np.uint8)
    columns = {
        "id": ids + shift,
        "label": pa.array(ids % 7, mask=ids % 11 == 0),
        "text": [f"row {i}" for i in ids],
        "items": [list(range(i % 4)) for i in ids],
        "blob": pa.Array.from_buffers(pa.binary(width), rows, [None, pa.py_buffer(values)]),
    }
    pq.write_table(pa.table(columns), path, row_group_size=group, compression="none", use_dictionary=False)
    return path


def plain(column):
    if column.dtype == object:
        return [cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in column.tolist()]
    return column.tolist()


def read(source, batch_size=64, **options):
    """The batches as plain values, and the diagnostics."""
    with make_batch_reader(source, batch_size, **options) as reader:
        batches = [{name: plain(column) for name, column in batch._asdict().items()} for batch in reader]
        return batches, reader.diagnostics


def ids_of(batches):
    return [int(value) for batch in batches for value in batch["id"]]


def entries_in(folder):
    return sorted(folder.rglob("*.entry"))


def bytes_in(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def flip(file, position):
    content = bytearray(file.read_bytes())
    content[position] ^= 4
    file.write_bytes(content)
