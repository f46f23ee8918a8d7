import errno
import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from caching import bytes_in, entries_in, flip, read, write_table

from unischema_io import make_batch_reader
from unischema_io.readers.cache import entries
from unischema_io.readers.cache.space import Space

SOURCE, KIND = "a" * 24, "b" * 24
READER = """
import sys
from unischema_io import make_batch_reader
from unischema_io.readers.cache import settings

file, settings._SHARED_MEMORY, limit, rank = sys.argv[1:]
options = {"cur_shard": int(rank), "shard_count": 3, "cache_size_limit": int(limit)}
reader = make_batch_reader(file, 10, cache_type="memory", **options)
print("open", flush=True)
input()
print(sum(len(batch.id) for batch in reader), flush=True)
input()
"""


def start_rank(file, shared_memory, limit, rank):
    command = [sys.executable, "-c", READER, file, shared_memory, str(limit), str(rank)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)


def step(ranks):
    for rank in ranks:
        rank.stdin.write("\n")
    return [rank.stdout.readline().strip() for rank in ranks]


@pytest.fixture
def file(tmp_path):
    return write_table(tmp_path / "data.parquet", rows=600, group=50, width=2000)


def test_processes_share_a_memory_cache_within_its_limit_and_leave_nothing(file, shared_memory):
    ranks = [start_rank(file, shared_memory, 700_000, rank) for rank in range(3)]
    try:
        assert [rank.stdout.readline() for rank in ranks] == ["open\n"] * 3
        assert step(ranks) == ["200"] * 3
        assert 400_000 < bytes_in(shared_memory) <= 700_000
        assert read(file, cache_type="memory", cache_size_limit=700_000)[1]["cache_hits"] > 0
        step(ranks[1:])
        assert [rank.wait() for rank in ranks[1:]] == [0, 0]
        assert entries_in(shared_memory)
    finally:
        for rank in ranks:
            rank.kill()
            rank.communicate()
    with make_batch_reader(write_table(file.with_name("other.parquet")), cache_type="memory"):
        assert bytes_in(shared_memory) < 20_000  # What the killed rank left is gone.
    assert not os.listdir(shared_memory)


def test_a_dropped_reader_frees_its_memory_cache(file, shared_memory):
    reader = make_batch_reader(file, cache_type="memory", num_epochs=2, reader_pool_type="dummy")
    list(reader)
    assert reader.diagnostics["cache_hits"] == reader.diagnostics["cache_misses"] == 60
    del reader
    gc.collect()
    assert not os.listdir(shared_memory)


def test_racing_writers_keep_to_the_limit(tmp_path):
    spaces = [Space(str(tmp_path / "c"), lambda used: 500_000, False, [SOURCE, KIND]) for _ in range(8)]

    def fill(user):
        return [entries.save(spaces[user], f"{SOURCE}-{KIND}-{user % 4}-{i}", bytes(8000)) for i in range(50)]

    with ThreadPoolExecutor(8) as pool:
        assert not all(map(all, list(pool.map(fill, range(8)))))
    assert 200_000 < bytes_in(tmp_path / "c") <= 500_000


def test_a_small_cache_keeps_what_it_has(file, tmp_path):
    options = {"cache_location": tmp_path / "cache", "cache_size_limit": 700_000, "workers_count": 1}
    read(file, **options)
    kept = entries_in(tmp_path)
    for seed in (1, 2):
        batches, found = read(file, seed=seed, **options)
        assert batches == read(file, seed=seed)[0]
        assert found["cache_hits"] >= len(kept) - 1
        assert set(entries_in(tmp_path)) >= set(kept)
    assert bytes_in(tmp_path / "cache") <= 700_000


def test_only_entries_that_no_open_reader_needs_make_room(file, tmp_path):
    cache = tmp_path / "cache"
    options = {"cache_location": cache, "cache_size_limit": 1_700_000}
    other = write_table(tmp_path / "other.parquet", width=2000)
    with make_batch_reader(file, **options) as reader:
        list(reader)
        strangers = [cache / "notes.txt", entries_in(cache)[0].with_name("mine.entry")]
        for stranger in strangers:
            stranger.write_text("keep")
        read(other, **options)
        assert read(file, **options)[1]["cache_misses"] == 0
    read(other, **options)
    assert read(other, **options)[1]["cache_misses"] == 0
    assert bytes_in(cache) <= 1_700_000
    assert [stranger.read_text() for stranger in strangers] == ["keep", "keep"]


def test_a_damaged_ledger_is_counted_again(file, tmp_path):
    options = {"cache_location": tmp_path / "cache", "cache_size_limit": 700_000}
    read(file, **options)
    (ledger,) = tmp_path.rglob("ledger")
    ledger.write_bytes(bytes(16))
    flip(ledger, 0)
    read(file, **options)
    assert bytes_in(tmp_path / "cache") <= 700_000


@pytest.mark.parametrize("writes", [0, 3, 30])
def test_a_full_disk_costs_speed_alone(file, tmp_path, monkeypatch, writes):
    expected, allowed, pwrite = read(file)[0], iter(range(writes)), os.pwrite

    def fill_up(*arguments):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        return pwrite(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", fill_up)
        assert read(file, cache_location=tmp_path / "cache")[0] == expected
    assert not list(tmp_path.rglob("*.part"))
    assert read(file, cache_location=tmp_path / "cache")[0] == expected


def test_the_default_location_is_private_and_kept(file, tmp_path):
    read(file, cache_type="local-disk")
    (folder,) = (tmp_path / "home").iterdir()
    assert all(path.stat().st_mode & 0o077 == 0 for path in [folder, *folder.iterdir()])
    assert read(file, cache_type="local-disk")[1]["requests"] == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has leases")
def test_an_entry_cannot_be_cut_while_it_is_mapped(tmp_path):
    space, name = Space(str(tmp_path / "cache"), lambda _: 2**24, False, []), f"{SOURCE}-{KIND}-0"
    content = bytes(range(256)) * 4096
    entries.save(space, name, content)
    mapped = entries.load(space, name, maps=True)
    with pytest.raises(BlockingIOError):
        os.open(space.entry(name), os.O_WRONLY | os.O_TRUNC | os.O_NONBLOCK)
    assert mapped.to_pybytes() == content
    del mapped
    with open(space.entry(name), "r+b") as writer:  # It came first, so the entry is copied.
        copied = entries.load(space, name, maps=True)
        writer.truncate(5000)
    assert copied.to_pybytes() == content
    assert entries.load(space, name, maps=True) is None
