"""Rows and faults that executors can import, and what every test checks in the end."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from clusters import cluster_environment

from unischema_io import Unischema, UnischemaField, make_batch_reader, make_reader

SCHEMA = Unischema("points", [UnischemaField("id", np.int64), UnischemaField("x", np.float32, (256,))])
PARTITION_ROWS = 3000  # Enough that an attempt has written a row group when it is half done.
SMALL_GROUPS = {"row_group_size_mb": 0.25}


def point(number):
    return {"id": number, "x": np.full(256, number, np.float32)}


def points(partition):
    return map(point, range(partition * PARTITION_ROWS, (partition + 1) * PARTITION_ROWS))


def is_first(marker):
    """True for one caller only, in whichever process."""
    try:
        Path(marker).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def points_with_fault(fault, marker, partition):
    """The first attempt at partition 1 meets `fault` when it has nearly all of its rows."""
    for position, row in enumerate(points(partition)):
        if partition == 1 and position == PARTITION_ROWS - 1 and is_first(marker):
            fault()
        yield row


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def fail():
    raise RuntimeError("a passing fault")


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def read_ids(url, **options):
    """In stored order. Each row's vector must be its own."""
    ids = []
    with make_batch_reader(url, shuffle=False, **options) as reader:
        for batch in reader:
            assert (batch.x == batch.id[:, None]).all()
            ids += batch.id.tolist()
    return ids


def assert_all_tools_read(folder, ids, spark):
    import duckdb

    assert sorted(read_ids(folder)) == list(ids)
    assert sorted(row.id for row in spark.read.parquet(str(folder)).select("id").collect()) == list(ids)
    found = duckdb.execute("select id from read_parquet(?) order by id", [f"{folder}/**/*.parquet"])
    assert [number for (number,) in found.fetchall()] == list(ids)


def assert_mixed(ids):
    """Every stretch of the order draws evenly on the whole input, and neighbours are strangers."""
    ids = np.asarray(ids)
    assert sorted(ids) == list(range(len(ids)))
    for stretch in np.array_split(ids, 8):
        shares = np.bincount(stretch * 4 // len(ids), minlength=4) / len(stretch)
        assert np.abs(shares - 0.25).max() < 0.1
    assert abs(np.corrcoef(ids[:-1], ids[1:])[0, 1]) < 0.1


def start_driver(name, *arguments):
    """Run a function of `drivers.py` in a process group of its own."""
    command = [sys.executable, "-m", "cluster.drivers", name, *map(str, arguments)]
    return subprocess.Popen(command, env=os.environ | cluster_environment(), start_new_session=True)


def kill_group(process):
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def read_rows(url, **options):
    with make_reader(url, shuffle=False, **options) as reader:
        return list(reader)
