"""Small datasets, and the rows that each kind of reader finds in them."""

import os
import resource
import signal
from pathlib import Path

import numpy as np

from unischema_io import Unischema, UnischemaField, make_batch_reader, write_dataset
from unischema_io.storage.local import LocalStore
from unischema_io.storage.s3 import S3Store

SCHEMA = Unischema("numbers", [UnischemaField("id", np.int64), UnischemaField("kind", np.int64)])


def numbers(start, stop):
    return {"id": np.arange(start, stop), "kind": np.arange(start, stop) % 2}


def column_of(source, name, **options):
    with make_batch_reader(source, schema_fields=[name], shuffle=False, **options) as reader:
        return [value for batch in reader for value in batch[name].tolist()]


def ids_of(source, **options):
    return column_of(source, "id", **options)


def files_in(folder):
    return sorted(path for path in Path(folder).rglob("*") if path.is_file())


def assert_all_tools_read(url, expected, options=None, scratch=None):
    """Our reader, pyarrow and DuckDB.

    A bucket is copied first, as DuckDB would download an extension for S3.
    """
    import duckdb
    import pyarrow.dataset
    import s3fs

    assert sorted(ids_of(url, storage_options=options)) == list(expected)
    if options:
        s3fs.S3FileSystem(use_listings_cache=False, **options).get(url, str(scratch), recursive=True)
        url = scratch
    assert sorted(pyarrow.dataset.dataset(url).to_table(["id"])["id"].to_pylist()) == list(expected)
    with duckdb.connect() as database:
        found = database.execute("select id from read_parquet(?) order by id", [f"{url}/**/*.parquet"])
        assert [row[0] for row in found.fetchall()] == list(expected)


def write_and_die(step, url, mode, options):
    """Run in a child process, which is killed just before its `step`th change to the store."""
    steps = iter(range(step))

    def fatal(method):
        def call(*args, **kwargs):
            if next(steps, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)
            return method(*args, **kwargs)

        return call

    for name in ("create", "open_output", "delete", "rename"):
        for store in (LocalStore, S3Store):
            if hasattr(store, name):
                setattr(store, name, fatal(getattr(store, name)))
    write_dataset(numbers(10, 20), url, SCHEMA, mode=mode, partition_by="kind", storage_options=options)


def append_with_others(barrier, index, url, options):
    barrier.wait()
    for start in range(index * 30, index * 30 + 30, 10):
        write_dataset(numbers(start, start + 10), url, SCHEMA, mode="append", storage_options=options)


def write_beyond_limit(limit, url, count, keywords, outcome):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    try:
        write_dataset(numbers(10, 10 + count), url, SCHEMA, **keywords)
    except OSError as error:
        outcome.send((error.errno, str(error)))
    else:
        outcome.send((None, "written"))


def peak_memory_of_write(url, keywords, outcome):
    """Sends the most bytes that Arrow held while 96 MB were written, with budgets scaled down to 2 MB."""
    import pyarrow as pa

    from unischema_io.writing import chunks, routing, spill

    spill.RUN_BYTES = routing.RUN_BYTES = chunks.CHUNK_BYTES = 2 << 20
    cell = np.zeros(8192, np.uint8)
    rows = ({"id": index, "kind": index * 7 % 100, "cell": cell} for index in range(12_000))
    schema = Unischema("large", [*SCHEMA.fields.values(), UnischemaField("cell", np.uint8, (8192,))])
    write_dataset(rows, url, schema, row_group_size_mb=1, **keywords)
    outcome.send(pa.default_memory_pool().max_memory())
