"""Killed writers, races, full disks and busy stores."""

import errno
import itertools
import multiprocessing
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from writing import helpers
from writing.helpers import SCHEMA, assert_all_tools_read, files_in, ids_of, numbers

from unischema_io import DatasetError, make_batch_reader, verify_dataset, write_dataset
from unischema_io.storage.folder import DatasetFolder
from unischema_io.storage.local import LocalStore
from unischema_io.writing.chunks import Columns
from unischema_io.writing.job import WriteJob
from unischema_io.writing.partition import write_partition

OUTCOMES = {"error": range(10, 20), "append": range(20), "overwrite": range(10, 20)}


@pytest.fixture(scope="module")
def processes():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["unischema_io", "pandas", "s3fs"])
    return context


@pytest.fixture(params=["local", "s3"])
def place(request, tmp_path):
    """A URL and its storage options."""
    if request.param == "local":
        return str(tmp_path / "data"), None
    s3 = request.getfixturevalue("s3")
    return s3.url, s3.options


def run(processes, target, *arguments):
    process = processes.Process(target=target, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def ask(processes, target, *arguments):
    answers, outcome = processes.Pipe(duplex=False)
    assert run(processes, target, *arguments, outcome) == 0
    return answers.recv()


def started_job(url, options, start, stop, mode="append"):
    job = WriteJob.begin(url, SCHEMA, mode=mode, storage_options=options)
    return job, [write_partition(job.task, [Columns(numbers(start, stop))], 0)]


@pytest.mark.parametrize("mode", OUTCOMES)
def test_a_writer_killed_at_any_step_adds_all_or_nothing(processes, place, tmp_path, mode):
    base, options = place
    before = None if mode == "error" else list(range(10))
    seen = []
    for step in itertools.count(3, 3) if options else itertools.count(2):
        url = f"{base}/{step}"
        if before:
            write_dataset(numbers(0, 10), url, SCHEMA, partition_by="kind", storage_options=options)
        code = run(processes, helpers.write_and_die, step, url, mode, options)
        assert code in (0, -signal.SIGKILL)
        try:
            rows = sorted(ids_of(url, storage_options=options))
        except DatasetError as error:
            assert "has not finished" in str(error)
            rows = None
        assert rows in (before, list(OUTCOMES[mode]))
        seen.append(rows)
        if code == 0:
            assert verify_dataset(url, storage_options=options).ok
            break
        if rows == before:
            assert not verify_dataset(url, storage_options=options).ok
        assert verify_dataset(url, repair=True, storage_options=options).ok
        if rows is None:
            write_dataset(numbers(0, 5), url, SCHEMA, storage_options=options)
        assert_all_tools_read(url, rows or range(5), options, tmp_path / f"copy{step}")
    assert seen[0] == before
    assert seen[-1] == list(OUTCOMES[mode])


@pytest.mark.parametrize("mode", ["error", "overwrite"])
def test_writing_again_clears_what_a_dead_first_write_left(s3, tmp_path, mode):
    dead, results = started_job(s3.url, s3.options, 0, 10, "error")
    write_dataset(numbers(10, 20), s3.url, SCHEMA, mode=mode, storage_options=s3.options)
    assert_all_tools_read(s3.url, range(10, 20), s3.options, tmp_path / "copy")
    with pytest.raises(DatasetError, match="is over"):
        dead.commit(results)


def test_eight_racing_appends_all_land(processes, place, tmp_path):
    url, options = place
    barrier = processes.Barrier(8)
    racers = [
        processes.Process(target=helpers.append_with_others, args=(barrier, index, url, options))
        for index in range(8)
    ]
    for racer in racers:
        racer.start()
    for racer in racers:
        racer.join()
    assert [racer.exitcode for racer in racers] == [0] * 8
    assert_all_tools_read(url, range(240), options, tmp_path / "copy")
    report = verify_dataset(url, storage_options=options)
    assert report.ok
    assert report.version == 24


def test_only_the_committed_attempt_counts(place, tmp_path):
    url, options = place
    job, _ = started_job(url, options, 0, 10)
    results = [write_partition(job.task, [Columns(numbers(10 * i, 10 * i + 10))], i) for i in (1, 0)]
    assert job.commit(results).num_rows == 20
    with pytest.raises(DatasetError, match="is over"):
        write_partition(job.task, [Columns(numbers(0, 10))], 0)
    job.abort()
    assert ids_of(url, storage_options=options) == list(range(20))
    assert_all_tools_read(url, range(20), options, tmp_path / "copy")


def test_a_task_that_outlives_its_job_removes_its_files(s3, tmp_path):
    job, results = started_job(s3.url, s3.options, 0, 10)

    def slow_rows():
        yield Columns(numbers(0, 10))
        job.commit(results)

    with pytest.raises(DatasetError, match="is over"):
        write_partition(job.task, slow_rows(), 0)
    assert_all_tools_read(s3.url, range(10), s3.options, tmp_path / "copy")


@pytest.mark.parametrize("has_rows", [False, True])
def test_a_repair_just_before_the_commit_stops_the_job(place, tmp_path, monkeypatch, has_rows):
    url, options = place
    if has_rows:
        write_dataset(numbers(0, 10), url, SCHEMA, storage_options=options)
    job, results = started_job(url, options, 10, 20)
    publish = DatasetFolder.publish

    def repair_first(*args, **kwargs):
        monkeypatch.undo()
        assert len(verify_dataset(url, repair=True, storage_options=options).removed) == 1
        return publish(*args, **kwargs)

    monkeypatch.setattr(DatasetFolder, "publish", repair_first)
    with pytest.raises(DatasetError, match="is over"):
        job.commit(results)
    job.abort()
    if not has_rows:
        write_dataset(numbers(0, 10), url, SCHEMA, storage_options=options)
    assert_all_tools_read(url, range(10), options, tmp_path / "copy")


def test_an_interrupt_just_after_the_commit_loses_nothing(tmp_path, monkeypatch):
    create = LocalStore.create

    def interrupted(store, path, content):
        if create(store, path, content) and path.endswith(".json"):
            raise KeyboardInterrupt
        return True

    monkeypatch.setattr(LocalStore, "create", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_dataset(numbers(0, 10), tmp_path)
    assert_all_tools_read(tmp_path, range(10))


def test_a_path_that_executors_do_not_share_is_an_error(tmp_path):
    url = tmp_path / "data"
    job, results = started_job(url, None, 0, 10)
    url.rename(tmp_path / "on the driver")
    with pytest.raises(DatasetError, match="not shared"):
        write_partition(job.task, [Columns(numbers(0, 10))], 1)
    assert not url.exists()
    (tmp_path / "on the driver").rename(url)
    next(url.rglob("*.tmp")).unlink()
    with pytest.raises(DatasetError, match="not shared"):
        job.commit(results)


@pytest.mark.parametrize("mode", ["append", "overwrite"])
@pytest.mark.parametrize(("limit", "count"), [(0, 10), (100_000, 100_000), (100_000, 600_000), (1500, 1)])
def test_a_full_disk_leaves_the_old_rows(processes, tmp_path, mode, limit, count):
    write_dataset(numbers(0, 10), tmp_path, SCHEMA)
    before = files_in(tmp_path)
    code, message = ask(processes, helpers.write_beyond_limit, limit, tmp_path, count, {"mode": mode})
    assert code == errno.EFBIG
    assert str(tmp_path) in message
    assert files_in(tmp_path) == before
    assert_all_tools_read(tmp_path, range(10))


@pytest.mark.parametrize("keywords", [{}, {"shuffle": True}, {"partition_by": "kind"}])
def test_memory_is_bounded(processes, tmp_path, keywords):
    assert ask(processes, helpers.peak_memory_of_write, tmp_path, keywords) < 24 << 20
    assert sorted(ids_of(tmp_path)) == list(range(12_000))
    assert len(list(tmp_path.rglob("*.parquet"))) == (100 if "partition_by" in keywords else 1)


def test_an_unreliable_store_gets_each_row_once(s3, s3_proxy, tmp_path):
    dice = random.Random(0)
    s3_proxy.fault = lambda method, path: dice.choice(["503", "lost", "reset", "cut", *[None] * 12])
    for start, mode in [(100, "error"), (0, "overwrite"), (10, "append")]:
        write_dataset(numbers(start, start + 10), s3.url, SCHEMA, mode=mode, storage_options=s3_proxy.options)
    assert ids_of(s3.url, storage_options=s3_proxy.options) == list(range(20))
    assert_all_tools_read(s3.url, range(20), s3.options, tmp_path / "copy")


def test_a_commit_whose_answer_is_lost_counts_once(s3, s3_proxy):
    write_dataset(numbers(0, 10), s3.url, SCHEMA, storage_options=s3.options)
    faults = iter(["lost", "503", "503"])
    s3_proxy.fault = lambda method, path: method == "PUT" and path.endswith(".json") and next(faults, None)
    summary = write_dataset(numbers(10, 20), s3.url, mode="append", storage_options=s3_proxy.options)
    assert (summary.version, list(faults)) == (2, [])
    assert ids_of(s3.url, storage_options=s3.options) == list(range(20))


def test_a_reader_open_during_an_overwrite_never_mixes(place):
    url, options = place
    data = {"id": np.arange(400), "cell": np.zeros((400, 20_000), np.uint8)}
    write_dataset(data, url, row_group_size_mb=0.1, storage_options=options)
    limits = {"memory_limit": 2 << 20, "reader_pool_type": "dummy"}
    with make_batch_reader(url, batch_size=5, shuffle=False, storage_options=options, **limits) as reader:
        seen = next(reader).id.tolist()
        write_dataset(data | {"id": data["id"] + 1000}, url, mode="overwrite", storage_options=options)
        try:
            for batch in reader:
                seen += batch.id.tolist()
        except (FileNotFoundError, DatasetError):
            assert seen == list(range(len(seen)))
        else:
            assert seen == list(range(400))


def test_opening_while_others_append_sees_whole_commits(tmp_path):
    write_dataset(numbers(0, 10), tmp_path, partition_by="kind")

    def append():
        for start in range(10, 300, 10):
            write_dataset(numbers(start, start + 10), tmp_path, mode="append")

    with ThreadPoolExecutor(1) as pool:
        appending = pool.submit(append)
        while not appending.done():
            ids = sorted(ids_of(tmp_path))
            assert ids == list(range(len(ids) // 10 * 10))
        appending.result()
