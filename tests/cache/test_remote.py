import threading

import numpy as np
import pyarrow.fs
import pytest
from caching import ids_of, read, write_table
from s3_server import KEY, REGION, SECRET
from tables import our_threads

from unischema_io import col, make_batch_reader, write_dataset
from unischema_io.formats.parquet import streaming
from unischema_io.readers.cache.keys import file_keys
from unischema_io.storage.files import DataFile
from unischema_io.storage.listing import Listing
from unischema_io.storage.store import open_store

GROUPS = 20


@pytest.fixture(params=["ours", "others"])
def dataset(request, s3, tmp_path):
    """Twenty row groups of five columns."""
    if request.param == "ours":
        for first in range(0, 1000, 1000 // GROUPS):
            ids = np.arange(first, first + 1000 // GROUPS)
            columns = {"id": ids, "label": ids % 7, "a": ids * 0.5, "b": -ids, "text": ids.astype(str)}
            write_dataset(columns, tmp_path / "data", mode="append", progress=False)
    else:
        (tmp_path / "data").mkdir()
        write_table(tmp_path / "data" / "part.parquet", rows=1000, group=1000 // GROUPS)
    s3.fs.put(str(tmp_path / "data"), s3.url, recursive=True)
    return s3.url


def is_data(method, path):
    return method == "GET" and path.split("?")[0].endswith(".parquet")


def data_requests(proxy):
    return sum(is_data(*request) for request in proxy.requests)


def test_a_row_group_takes_one_request_and_a_cached_epoch_none(dataset, s3_proxy, tmp_path):
    files = len(list((tmp_path / "data").glob("*.parquet")))
    read(dataset, storage_options=s3_proxy.options)
    assert data_requests(s3_proxy) <= GROUPS + files
    assert not [thread for thread in our_threads() if "request" in thread.name]
    options = {
        "storage_options": s3_proxy.options,
        "cache_type": "local-disk",
        "predicate": col("label") == 2,
    }
    expected = read(dataset, **options)[0]
    s3_proxy.requests.clear()
    assert read(dataset, **options)[0] == expected
    assert data_requests(s3_proxy) == 0
    for file in (tmp_path / "home").rglob("*.*"):
        assert SECRET.encode() not in file.read_bytes()


def test_many_requests_are_in_flight_with_one_worker_and_refusals_are_retried(dataset, s3_proxy, tmp_path):
    waiting, crowd, refused = [], threading.Event(), []

    def hold_then_refuse(method, path):
        if not is_data(method, path) or crowd.is_set():
            return None
        waiting.append(path)
        if len(waiting) >= 12:
            crowd.set()
        refused.append(crowd.wait(10))
        return "503"

    with make_batch_reader(dataset, 64, storage_options=s3_proxy.options, workers_count=1) as reader:
        s3_proxy.fault = hold_then_refuse
        assert ids_of(list(reader)) == ids_of(read(tmp_path / "data")[0])
    assert len(refused) >= 12
    assert all(refused)


def test_a_rewritten_object_is_read_again(s3, tmp_path):
    for shift in (0, 1000):
        s3.fs.put(str(write_table(tmp_path / "a.parquet", shift=shift)), f"{s3.url}/a.parquet")
        assert min(ids_of(read(s3.url, storage_options=s3.options, cache_type="local-disk")[0])) == shift


@pytest.mark.parametrize("client", ["s3fs", "pyarrow"])
def test_keys_follow_the_endpoint_and_not_the_credentials(s3, s3_proxy, client):
    def key(endpoint, secret):
        if client == "s3fs":
            store, path = open_store(s3.url, s3.options | {"endpoint_url": endpoint, "secret": secret})
        else:
            settings = {"access_key": KEY, "secret_key": secret, "region": REGION}
            store, path = open_store(
                s3.url, None, pyarrow.fs.S3FileSystem(endpoint_override=endpoint, **settings)
            )
        return file_keys(store, [Listing([DataFile(path, 1, "etag")], None, "")], "parquet", {})

    assert key(s3.endpoint, SECRET) == key(s3.endpoint, "rotated") != key(s3_proxy.endpoint, SECRET)


@pytest.mark.parametrize("shared_bytes", [2**25, 0])
def test_a_large_row_group_streams_in_few_requests(s3, tmp_path, monkeypatch, shared_bytes):
    monkeypatch.setattr(streaming, "_SHARED_BYTES", shared_bytes)
    file = write_table(tmp_path / "large.parquet", rows=10_000, group=10_000, width=1200)
    s3.fs.put(str(file), f"{s3.url}/large.parquet")
    options = {"batch_size": 500, "memory_limit": 2**23}
    batches, found = read(s3.url, storage_options=s3.options, **options)
    assert batches == read(file, **options)[0]
    assert found["requests"] <= 8
    assert found["bytes_read"] < 1.05 * file.stat().st_size
