"""Resident memory, measured in a fresh process."""

import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from unischema_io import make_batch_reader, write_dataset

MB = 2**20
READ = """
import sys, psutil
from unischema_io import make_batch_reader

def peak():
    return next(int(line.split()[1]) * 1024 for line in open("/proc/self/status") if line.startswith("VmHWM"))

reader = make_batch_reader(sys.argv[1], **eval(sys.argv[2]))
for _ in range(int(sys.argv[3])):
    print(sum(len(batch[0]) for batch in reader), peak())
    reader.reset()
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The peak is read from /proc")


def rows_and_peaks(source, epochs=1, **options):
    command = [sys.executable, "-c", READ, source, repr(options), str(epochs)]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    return [tuple(map(int, line.split())) for line in lines]


def test_a_huge_row_group_streams_within_the_limit(tmp_path):
    rows, width = 400_000, 4096
    chunk = pa.FixedSizeBinaryArray.from_buffers(
        pa.binary(width), 4000, [None, pa.py_buffer(np.random.default_rng(0).bytes(4000 * width))]
    )
    table = pa.table({"id": np.arange(rows), "cells": pa.chunked_array([chunk] * 100)})
    pq.write_table(table, file := tmp_path / "huge.parquet", rows, compression="none", use_dictionary=False)
    assert pq.read_metadata(file).num_row_groups == 1 and file.stat().st_size > 1.6e9
    try:
        for shuffle in (True, False):
            [(count, peak)] = rows_and_peaks(file, batch_size=256, memory_limit=256 * MB, shuffle=shuffle)
            assert count == rows and peak < 400 * MB
    finally:
        file.unlink()


@pytest.mark.parametrize("length", [2000, 6000])
def test_a_dictionary_of_long_strings_does_not_burst_the_limit(tmp_path, length):
    rows = 10**9 // length
    texts = pa.DictionaryArray.from_arrays(
        np.arange(rows, dtype=np.int32) % 4, ["a", "b" * length, "c" * length, "d"]
    )
    pq.write_table(pa.table({"text": texts}), tmp_path / "a.parquet", store_schema=False)
    [(count, peak)] = rows_and_peaks(tmp_path, batch_size=256, memory_limit=128 * MB)
    assert count == rows and peak < 400 * MB


def test_a_long_string_in_delta_pages_does_not_burst_the_limit(tmp_path):
    table = pa.table({"text": pa.chunked_array([pa.array(["a" * 10_000] * 1000)] * 50)})
    pq.write_table(table, tmp_path / "a.parquet", use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY")
    [(count, peak)] = rows_and_peaks(tmp_path, batch_size=256, memory_limit=128 * MB)
    assert count == len(table) and peak < 400 * MB


@pytest.mark.parametrize("beside", ["nothing", "numbers", "photos"])
def test_tensors_do_not_keep_what_was_read_with_them(tmp_path, beside):
    rng, size, limit = np.random.default_rng(0), 64 * MB, 32 * MB
    if beside == "nothing":
        columns = {"tensor": rng.random((size // 2048, 512), np.float32)}
    elif beside == "numbers":
        columns = {str(index): rng.random(size // 500) for index in range(60)}
        columns["tensor"] = np.ones((size // 500, 4), np.float32)
    else:
        columns = {"photo": [rng.bytes(2**14) for _ in range(size // 2**14)]}
        columns["tensor"] = np.ones((size // 2**14, 4), np.float32)
    write_dataset(columns, tmp_path, row_group_size_mb=0.95)
    before, most = pa.total_allocated_bytes(), 0
    with make_batch_reader(tmp_path, len(columns["tensor"]) // 200, memory_limit=limit, workers_count=1) as r:
        for _ in r:
            time.sleep(0.002)  # Idle workers read further ahead.
            most = max(most, pa.total_allocated_bytes() - before)
    assert most < 0.9 * limit


def test_memory_is_flat_over_fifty_epochs(tmp_path):
    ids = np.arange(20_000)
    columns = {"id": ids, "vector": np.ones((len(ids), 256), np.float32), "name": ids.astype(str)}
    write_dataset(columns, tmp_path, row_group_size_mb=1)
    epochs = rows_and_peaks(tmp_path, 50, batch_size=256)
    assert {count for count, _ in epochs} == {20_000}
    assert epochs[-1][1] < epochs[9][1] + 60 * MB  # Keeping each epoch's rows would add 800 MB.
