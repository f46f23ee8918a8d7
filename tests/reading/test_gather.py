"""The native gather and the direct read, against pyarrow."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from unischema_io import make_batch_reader, write_dataset
from unischema_io._native import NarrowRows
from unischema_io.readers.gather import Gatherer
from unischema_io.readers.planning.tape import Tape
from unischema_io.readers.planning.windows import Window
from unischema_io.readers.shuffled import Columns, ShuffledRows

MAKERS = [
    *[
        lambda ids, dtype=dtype: pa.array(ids.astype(dtype))
        for dtype in ("i1", "u2", "f4", "i4", "i4", "i8", "f8", "?")
    ],
    lambda ids: pa.array([str(i) * (i % 3) for i in ids], pa.large_string()),
    lambda ids: pa.array([bytes([i % 256] * 3) for i in ids], pa.binary(3)),
    lambda ids: pa.array([Decimal(int(i)) for i in ids], pa.decimal128(20)),
    lambda ids: pa.array([[i] * (i % 3) for i in ids], pa.large_list(pa.int64())),
    lambda ids: pa.nulls(len(ids)),
]


@pytest.mark.parametrize("seed", range(60))
def test_gather_is_a_take_over_chunks(seed):
    rng = np.random.default_rng(seed)
    total, columns = 700, []
    for maker in rng.choice(MAKERS[3:4] if seed == 0 else MAKERS, 128 if seed == 0 else rng.integers(1, 40)):
        nulls = rng.random(total) < rng.choice([0, 0, 0.002, 0.5])
        columns.append(maker(rng.integers(0, 10**6, total)).take(pa.array(np.arange(total), mask=nulls)))
    whole = pa.record_batch(columns, [str(number) for number in range(len(columns))])
    starts = np.sort(np.append(rng.integers(0, total, rng.integers(0, 5)), 0))
    batches = [whole[start:stop] for start, stop in zip(starts, [*starts[1:], total], strict=True)]
    picks = rng.integers(0, total, rng.choice([1, 15, 17, 1000]))
    chunks = (np.searchsorted(starts, picks, "right") - 1).astype(np.int32)
    gathered = Gatherer(batches).take(chunks, picks - starts[chunks])
    gathered.validate(full=True)
    assert gathered.equals(whole.take(picks))

    numbered = whole.append_column("number", pa.array(np.arange(total)))
    window = Window(Tape.of_pieces(np.array([200, total - 200])), 0, 1, seed, 0)
    rows = ShuffledRows(Columns(numbered.schema), window)
    rows.put(1, [numbered[200:203], numbered[203:]])
    rows.put(0, [numbered[:200]])
    mixed = pa.concat_batches(rows.take(0, len(picks) % total) + rows.take(len(picks) % total, total))
    mixed.validate(full=True)
    assert sorted(mixed["number"].to_pylist()) == list(range(total))
    assert mixed.equals(numbered.take(mixed["number"]))


@pytest.mark.parametrize(("chunk", "row"), [(0, 3), (0, -1), (1, 0), (-1, 0)])
def test_a_pick_outside_the_batches_is_refused(chunk, row):
    batch = pa.record_batch({"x": [1, 2, 3]})
    with pytest.raises(IndexError):
        Gatherer([batch]).take(np.array([chunk], np.int32), np.array([row]))
    narrow = NarrowRows([(0, 8)], 1)
    narrow.put(0, [batch.__arrow_c_array__()[1]], np.arange(3), pa.allocate_buffer)
    with pytest.raises(IndexError):
        narrow.take(np.array([chunk], np.int32), np.array([row], np.int32), pa.allocate_buffer)


@pytest.mark.parametrize("rows", [1, 30_000, 400_000])
def test_our_plain_columns_are_read_without_decoding(tmp_path, monkeypatch, rows):
    ids = np.arange(rows)
    columns = {
        dtype: (ids * 37 - 100).astype(dtype)
        for dtype in ("i1", "u1", "i2", "u2", "u4", "u8", "f4", "M8[us]")
    }
    columns["vector"] = np.outer(ids, [1, 2, 3]).astype(np.float32)
    write_dataset(columns, tmp_path)
    monkeypatch.delattr(pq.ParquetFile, "iter_batches")
    for names in (list(columns), ["vector", "u1"]):
        batch = next(make_batch_reader(tmp_path, rows, shuffle=False, schema_fields=names))
        for name in names:
            np.testing.assert_array_equal(batch[name], columns[name], strict=True)


@pytest.mark.parametrize("width", [64, 3072, 3076])
def test_many_wide_cells_are_gathered_from_any_address(width):
    rng, rows = np.random.default_rng(width), 2**22 // width
    data = pa.py_buffer(rng.bytes(100 * width + 3))[3:]
    batch = pa.record_batch([pa.Array.from_buffers(pa.binary(width), 100, [None, data])], ["x"])
    picks = rng.integers(0, 100, rows)
    assert Gatherer([batch]).take(np.zeros(rows, np.int32), picks).equals(batch.take(picks))
