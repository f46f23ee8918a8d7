"""What S3's documentation says may happen, played by a proxy in front of a real server."""

import copy
import os
import shutil
import socket
import ssl
import subprocess
import threading
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow.fs
import pytest
from s3_server import BUCKET, KEY, REGION, SECRET, Proxy

from unischema_io import DatasetError, make_batch_reader, verify_dataset, write_dataset
from unischema_io.storage import requests
from unischema_io.storage.remote import PART_BYTES
from unischema_io.storage.s3 import S3Store
from unischema_io.storage.s3_ranges import client_for
from unischema_io.storage.store import open_store

CONTENT = np.random.default_rng(0).bytes(1 << 20)
LARGE = CONTENT * 9


def put(store, path, content=CONTENT):
    with store.open_output(path) as sink:
        sink.write(content)
    return store.stat(path)


def read(store, file, start=5, length=500_000):
    return bytes(store.read_ranges(file, [(start, length)])[0])


def in_turn(*faults, when=lambda method, path: True):
    left = iter(faults)
    return lambda method, path: next(left, None) if when(method, path) else None


def open_uploads(s3):
    prefix = s3.url.removeprefix(f"s3://{BUCKET}/")
    return s3.fs.call_s3("list_multipart_uploads", Bucket=BUCKET, Prefix=prefix).get("Uploads", [])


@pytest.fixture
def no_slow_reads(monkeypatch):
    monkeypatch.setattr(S3Store, "_get", lambda *_, **__: pytest.fail("s3fs was asked"))


def test_ranges_go_straight_into_memory_on_one_connection(s3, s3_proxy, no_slow_reads):
    store, root = open_store(s3.url, s3_proxy.options | {"requester_pays": True})
    file = put(store, f"{root}/a b+ü%20&.bin")
    threads = set()
    s3_proxy.fault = lambda method, path: threads.add(threading.current_thread())
    for start in range(3):
        assert read(copy.copy(store), file, start) == CONTENT[start : start + 500_000]
    assert len(threads) == 1


def test_a_connection_that_the_server_has_closed_is_opened_again(s3, s3_proxy, no_slow_reads):
    store, root = open_store(s3.url, s3_proxy.options)
    file = put(store, f"{root}/file")
    read(store, file)
    [[idle]] = client_for(store.fs, os.getpid())._idle.values()
    idle.sock.shutdown(socket.SHUT_WR)
    assert idle.sock.recv(1) == b""
    assert read(store, file) == CONTENT[5:500_005]


def test_connections_are_bounded(s3, s3_proxy, no_slow_reads, monkeypatch):
    monkeypatch.setattr("unischema_io.storage.s3_ranges.IN_FLIGHT", 3)
    store, root = open_store(s3.url, s3_proxy.options)
    file, threads = put(store, f"{root}/file"), set()
    s3_proxy.delay, s3_proxy.fault = 0.01, lambda method, path: threads.add(threading.current_thread())
    assert b"".join(store.map(lambda start: read(store, file, start, 1), range(20))) == CONTENT[:20]
    assert len(threads) <= 3


def test_a_web_proxy_in_the_options_is_not_bypassed(s3, s3_proxy):
    store, root = open_store(s3.url, s3.options)
    file = put(store, f"{root}/file")
    store, _ = open_store(s3.url, s3.options | {"config_kwargs": {"proxies": {"http": s3_proxy.endpoint}}})
    assert read(store, file) == CONTENT[5:500_005]
    assert len(s3_proxy.requests) == 1


def test_https_trusts_the_bundle_in_the_options_and_no_other(s3, tmp_path, no_slow_reads):
    if not shutil.which("openssl"):
        pytest.skip("openssl makes the certificate")
    key, certificate = str(tmp_path / "key"), str(tmp_path / "certificate")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    store, root = open_store(s3.url, s3.options)
    file = put(store, f"{root}/file")
    with Proxy(s3.endpoint, tls=tls) as proxy:
        options = proxy.options | {"client_kwargs": {"region_name": REGION, "verify": certificate}}
        assert read(open_store(s3.url, options)[0], file) == CONTENT[5:500_005]
        with pytest.raises(pytest.fail.Exception):
            read(open_store(s3.url, proxy.options)[0], file)
        assert len(proxy.requests) == 1


@pytest.mark.parametrize("fault", ["cut", "reset", "503", "200"])
@pytest.mark.parametrize("times", [1, 2])
def test_a_range_comes_whole_after_a_fault(s3, s3_proxy, fault, times):
    store, root = open_store(s3.url, s3_proxy.options)
    file = put(store, f"{root}/file")
    s3_proxy.fault = in_turn(*[fault] * times)
    if (fault, times) == ("200", 2):  # No client can tell this from an object that is an error's text.
        with pytest.raises(DatasetError, match="changed while"):
            read(store, file)
    assert read(store, file) == CONTENT[5:500_005]
    assert read(store, file, 7, 9) == CONTENT[7:16]


def test_a_file_of_another_size_is_noticed_without_a_version(s3):
    store, root = open_store(s3.url, s3.options)
    file = replace(put(store, f"{root}/file"), version="")
    put(store, file.path, b"!" + CONTENT)
    with pytest.raises(DatasetError, match="changed while"):
        read(store, file)


def test_listings_are_paged_and_never_partial(s3, s3_proxy):
    store, root = open_store(s3.url.replace("s3:", "s3a:"), s3_proxy.options)
    paths = [f"{root}/{index:04}" for index in range(1005)]
    store.map(lambda path: store.create(path, b""), paths)

    def is_later_page(method, path):
        return "continuation-token" in path

    s3_proxy.fault = in_turn("200", "cut", when=is_later_page)
    assert [file.path for file in store.walk(root).files] == paths
    assert len(store.names(root)) == 1005
    s3_proxy.fault = in_turn("404", when=is_later_page)
    with pytest.raises(FileNotFoundError):
        store.walk(root)


@pytest.mark.parametrize("faults", [["409"], ["lost"], ["409", "lost", "reset"], ["200"]], ids="-".join)
def test_a_conditional_create_knows_whether_it_won(s3, s3_proxy, faults):
    store, root = open_store(s3.url, s3_proxy.options)
    for content, wins in [(b"first", True), (b"second", False)]:
        s3_proxy.fault = in_turn(*faults)
        assert store.create(f"{root}/version", content) == wins
        assert store.read_bytes(f"{root}/version") == b"first"


@pytest.mark.parametrize("fault", ["lost", "200"])
def test_a_multipart_upload_survives_a_fault_in_each_request(s3, s3_proxy, fault):
    store, root = open_store(s3.url, s3_proxy.options)
    failed = set()
    s3_proxy.fault = lambda method, path: (
        "uploadId" in path and path not in failed and (failed.add(path) or fault)
    )
    file = put(store, f"{root}/large", LARGE)
    assert len(failed) == 3
    assert read(store, file, 0, file.size) == LARGE


def test_parts_leave_while_the_file_is_written_and_a_failure_drops_them(s3, s3_proxy):
    store, root = open_store(s3.url, s3_proxy.options)
    has_left = threading.Event()
    s3_proxy.fault = lambda method, path: has_left.set() if "partNumber" in path else None
    with pytest.raises(KeyError), store.open_output(f"{root}/large") as sink:
        sink.write(LARGE[: PART_BYTES + 1])
        assert has_left.wait(30)
        raise KeyError
    assert (store.stat(f"{root}/large"), open_uploads(s3)) == (None, [])


def test_the_files_of_a_write_are_uploaded_together(s3, s3_proxy):
    together = threading.Barrier(4, timeout=30)
    s3_proxy.fault = lambda method, path: (method == "PUT" and "/part-" in path and together.wait()) and None
    rows = {"id": np.arange(12), "key": np.arange(12)}
    assert write_dataset(rows, s3.url, partition_by="key", storage_options=s3_proxy.options).num_files == 12
    assert verify_dataset(s3.url, storage_options=s3.options).ok


def test_a_failed_upload_fails_the_write_and_leaves_no_file(s3, s3_proxy):
    write_dataset({"id": [1], "key": [0]}, s3.url, partition_by="key", storage_options=s3.options)
    s3_proxy.fault = lambda method, path: "404" if method == "PUT" and "key%3D19/" in path else None
    rows = {"id": np.arange(20), "key": np.arange(20)}
    threads = {thread for thread in threading.enumerate() if "unischema" in thread.name}
    with pytest.raises(FileNotFoundError, match="key=19"):
        write_dataset(rows, s3.url, mode="append", storage_options=s3_proxy.options)
    report = verify_dataset(s3.url, storage_options=s3.options)
    assert (report.ok, report.version) == (True, 1)
    assert {thread for thread in threading.enumerate() if "unischema" in thread.name} <= threads


def test_a_failed_part_stops_the_writer_with_the_stores_error(s3, s3_proxy, monkeypatch):
    monkeypatch.setattr("unischema_io.storage.s3_upload.PART_BYTES", 1 << 16)
    s3_proxy.fault = lambda method, path: "404" if "partNumber" in path else None
    with pytest.raises(FileNotFoundError, match=f"{s3.url}/part-"):
        write_dataset({"id": np.arange(1 << 20)}, s3.url, storage_options=s3_proxy.options)
    assert sum("partNumber" in path for _, path in s3_proxy.requests) < 10
    assert not open_uploads(s3)


def test_a_dataset_opens_in_three_requests(s3, s3_proxy):
    write_dataset({"id": np.arange(100)}, s3.url, storage_options=s3.options)
    with make_batch_reader(s3.url, 10, storage_options=s3_proxy.options) as reader:
        assert len(reader) == 10
        assert Counter(method for method, _ in s3_proxy.requests) == {"GET": 3}


@pytest.mark.parametrize("fault", ["503", "reset"])
def test_pyarrows_client_is_tried_again_too(s3, s3_proxy, fault, monkeypatch):
    filesystem = pyarrow.fs.S3FileSystem(
        access_key=KEY,
        secret_key=SECRET,
        region=REGION,
        endpoint_override=s3_proxy.endpoint,
        retry_strategy=pyarrow.fs.AwsStandardS3RetryStrategy(max_attempts=1),
    )
    s3.fs.pipe_file(f"{s3.url}/file", CONTENT)
    store, root = open_store(s3.url, None, filesystem)
    [file] = store.walk(root).files
    monkeypatch.setattr(requests, "PATIENCE_SECONDS", 20)
    for method in ("HEAD", "GET"):
        s3_proxy.fault = in_turn(fault, fault, when=lambda used, path, method=method: used == method)
        assert read(store, file) == CONTENT[5:500_005]
    # Some servers list times in milliseconds.
    assert read(store, replace(file, version=file.version.partition(".")[0] + ".25")) == CONTENT[5:500_005]


def test_every_request_says_that_the_requester_pays(s3):
    store, root = open_store(s3.url, s3.options | {"requester_pays": True, "skip_instance_cache": True})
    payers = {}

    def note(request, operation_name, **_):
        payers.setdefault(operation_name, set()).add(request.headers.get("x-amz-request-payer"))

    store.fs.s3.meta.events.register("request-created.s3", note)
    file = put(store, f"{root}/file")
    assert store.walk(root).files == [file]
    assert read(store, file) == store.read_bytes(file.path)[5:500_005]
    operations = "PutObject", "HeadObject", "ListObjectsV2", "GetObject"
    assert payers == {name: {"requester"} for name in operations}
