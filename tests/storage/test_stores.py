import functools
import http.server
import os
import pickle
import subprocess
import sys
import threading
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pyarrow.fs
import pytest
from s3_server import KEY, SECRET

from unischema_io import DatasetError, make_reader, write_dataset
from unischema_io.storage import requests
from unischema_io.storage.paths import without_secrets
from unischema_io.storage.store import open_store

CONTENT = np.random.default_rng(0).bytes(2 << 20)


@pytest.fixture(params=["local", "memory", "s3", "pyarrow"])
def place(request, tmp_path):
    """A store and a folder in it."""
    if request.param == "s3":
        s3 = request.getfixturevalue("s3")
        return open_store(s3.url, s3.options)
    if request.param == "pyarrow":
        return open_store(
            "data", None, pyarrow.fs.SubTreeFileSystem(str(tmp_path), pyarrow.fs.LocalFileSystem())
        )
    return open_store(tmp_path if request.param == "local" else f"memory://{uuid.uuid4().hex}")


def put(store, path, content=CONTENT):
    with store.open_output(path) as sink:
        sink.write(content)
    return store.stat(path)


def test_ranges_come_back_in_order_from_few_requests(place):
    store, root = place
    file = put(store, f"{root}/a b/ü[1]*.bin")
    store = pickle.loads(pickle.dumps(store))
    ranges = [(2_000_000, 50), (100, 10), (0, 105), (7, 0), (200, 1)]
    assert [bytes(data) for data in store.read_ranges(file, ranges)] == [
        CONTENT[a : a + n] for a, n in ranges
    ]
    assert store.bytes_read == 251
    with store.open_input(file) as stream:
        stream.seek(-5, os.SEEK_END)
        assert (stream.read(9), stream.size()) == (CONTENT[-5:], len(CONTENT))
    with pytest.raises(DatasetError, match="cut short"):
        store.read_ranges(file, [(len(CONTENT) - 1, 2)])


@pytest.mark.parametrize("content", [CONTENT[::-1], b"short"], ids=["rewritten", "cut"])
def test_a_changed_file_raises(place, content):
    store, root = place
    file = put(store, f"{root}/file")
    while put(store, file.path, content) == file:  # The clock may not have moved yet.
        pass
    with pytest.raises(DatasetError, match="changed while"):
        store.read_ranges(file, [(100, 10)])
    store.delete([file.path, f"{root}/absent"])
    with pytest.raises((FileNotFoundError, DatasetError), match=file.path):
        store.read_ranges(file, [(100, 10)])


def test_racing_creates_have_one_winner(place):
    store, root = place
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda index: store.create(f"{root}/x/y", b"%d" % index), range(8)))
    assert won.count(True) == 1
    assert store.read_bytes(f"{root}/x/y") == b"%d" % won.index(True)


def test_a_walk_skips_hidden_names_as_spark_does(place):
    store, root = place
    visible = ["_k=1/a", "a", "b/c/d"]
    for name in [*visible, "_SUCCESS", ".a.crc", "_temporary/0/a", "a._COPYING_", "b/_unischema/1.json"]:
        put(store, f"{root}/{name}", b"x")
    tree = store.walk(root)
    assert [file.path for file in tree.files] == [f"{root}/{name}" for name in visible]
    assert tree.roots == {f"{root}/b"}
    assert store.walk(f"{root}/a").files == [tree.files[1]]
    assert not store.walk(f"{root}/absent").files


def test_requests_are_in_flight_together(s3, s3_proxy):
    store, root = open_store(s3.url, s3_proxy.options)
    file = put(store, f"{root}/file")
    everyone = threading.Barrier(32, timeout=30)
    s3_proxy.fault = lambda method, path: everyone.wait() and None
    found = store.map(lambda start: bytes(store.read_ranges(file, [(start, 1)])[0]), range(32))
    assert b"".join(found) == CONTENT[:32]


def test_a_store_that_stays_busy_gives_its_error_with_the_url(s3, s3_proxy, monkeypatch):
    store, root = open_store(s3.url, s3_proxy.options)
    s3_proxy.refuse_next(4)
    assert store.create(f"{root}/file", b"x")
    monkeypatch.setattr(requests, "PATIENCE_SECONDS", 0.1)
    s3_proxy.refuse_next(1000)
    with pytest.raises(OSError, match=f"Try again.*{s3.url}"):
        store.walk(root)


def test_secrets_stay_out_of_files_errors_and_logs(s3, caplog):
    caplog.set_level("DEBUG", "unischema_io")
    options = {name: value for name, value in s3.options.items() if name not in ("key", "secret")}
    url = s3.url.replace("s3://", f"s3a://{KEY}:{SECRET}@")
    shown = [repr(write_dataset({"id": [1]}, url, storage_options=options))]
    with make_reader(url, storage_options=options) as reader:
        shown += [repr(reader), repr(reader.state_dict()), repr(reader.diagnostics)]
    wrong = "wrong/" + SECRET
    for bad_url, bad_options, kind in [
        (url.replace(SECRET, wrong), options, PermissionError),
        (s3.url, s3.options | {"secret": wrong}, PermissionError),
        (url + "/absent", options, FileNotFoundError),
    ]:
        with pytest.raises(kind, match=s3.url) as caught:
            make_reader(bad_url, storage_options=bad_options)
        shown += traceback.format_exception(caught.value)
    shown += [repr(s3.fs.cat_file(path)) for path in s3.fs.find(s3.url)]
    assert SECRET not in "".join(shown) + caplog.text


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("ftp://me:pass/word@host/a", "ftp://host/a"),
        ("sftp://me:p@ss@host:22/a", "sftp://host:22/a"),
        ("https://host:8080/a@b.parquet?signature=x", "https://host:8080/a@b.parquet"),
        ("zip://a::https://token@host/b.zip", "zip://a::https://host/b.zip"),
        ("s3://bucket/user=a@b/part?.parquet", "s3://bucket/user=a@b/part?.parquet"),
    ],
)
def test_urls_are_shown_without_secrets(url, shown):
    assert without_secrets(url) == shown


def test_a_signed_web_address_is_read_and_not_shown(tmp_path):
    write_dataset({"id": [1, 2]}, tmp_path)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        try:
            name = next(tmp_path.glob("*.parquet")).name
            with make_reader(f"{address}/{name}?signature={SECRET}", shuffle=False) as reader:
                assert [row.id for row in reader] == [1, 2]
            with pytest.raises(FileNotFoundError, match=r"absent\.parquet") as caught:
                make_reader(f"{address}/absent.parquet?signature={SECRET}")
            assert SECRET not in "".join(traceback.format_exception(caught.value))
        finally:
            server.shutdown()


def test_a_store_without_an_atomic_create_takes_one_job_at_a_time():
    from fsspec.implementations.memory import MemoryFileSystem

    from unischema_io import Unischema, UnischemaField
    from unischema_io.writing.job import WriteJob

    class Careless(MemoryFileSystem):
        protocol = "careless"
        pipe_file = fsspec.AbstractFileSystem.pipe_file

        @classmethod
        def _strip_protocol(cls, path):
            return MemoryFileSystem._strip_protocol(path.removeprefix("careless://"))

    fsspec.register_implementation("careless", Careless, clobber=True)
    url = f"careless://{uuid.uuid4().hex}"
    job = WriteJob.begin(url, Unischema("s", [UnischemaField("id", int)]), mode="append")
    with pytest.raises(DatasetError, match="Another job is writing"):
        write_dataset({"id": [1]}, url, mode="append")
    job.abort()
    assert write_dataset({"id": [1]}, url, mode="append").version == 1


def test_local_paths_take_every_spelling_and_no_fsspec(tmp_path):
    folder = tmp_path / "a b%20::c"
    folder.mkdir()
    for url in (folder, str(folder), folder.as_uri(), f"file:{folder}", os.path.relpath(folder)):
        store, path = open_store(url)
        assert (store.is_local, path) == (True, str(folder))
    code = "import sys, unischema_io as u; p = sys.argv[1]; u.write_dataset({'a': [1]}, p); u.make_reader(p)"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'fsspec' not in sys.modules", folder], check=True)
