import os

import numpy as np
import pytest
from caching import entries_in, flip, ids_of, read, write_table
from strategies import assert_same_column, random_dataset

from unischema_io import col, make_batch_reader, write_dataset
from unischema_io.readers.cache import entries


@pytest.fixture
def file(tmp_path):
    return write_table(tmp_path / "data.parquet")


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle": False, "reader_pool_type": "dummy"},
        {"predicate": col("label") == 3, "schema_fields": ["id", "text"]},
        {"cur_shard": 1, "shard_count": 5, "sample_ratio": 0.5, "skip_rows": 7},
    ],
)
def test_a_cached_epoch_is_the_same_and_reads_nothing(file, cache, options):
    expected, _ = read(file, **options)
    cold, first = read(file, cache_location=cache, **options)
    warm, second = read(file, cache_location=cache, **options)
    assert cold == warm == expected
    assert first["cache_misses"] > 0
    assert second["cache_hits"] > 0
    assert (second["cache_misses"], second["requests"]) == (0, 0)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("shuffle", [True, "global"])
def test_every_kind_of_field_comes_back(tmp_path, cache, seed, shuffle):
    schema, rows = random_dataset(seed, 40)
    write_dataset(rows, tmp_path / "data", schema, progress=False)
    for _ in range(2):
        with make_batch_reader(
            tmp_path / "data", 40, cache_location=cache, shuffle=shuffle, with_row_id="at"
        ) as reader:
            (batch,) = reader
        for name in schema.fields:
            assert_same_column(batch[name], [rows[at][name] for at in batch["at"]])


def test_entries_serve_other_columns_and_predicates(file, cache):
    read(file, cache_location=cache, schema_fields=["id", "label"])
    batches, found = read(file, cache_location=cache, schema_fields=["id"], predicate=col("label") == 2)
    assert batches == read(file, schema_fields=["id"], predicate=col("label") == 2)[0]
    assert found["cache_misses"] == 0
    batches, found = read(file, cache_location=cache)
    assert batches == read(file)[0]
    assert (found["cache_hits"], found["cache_misses"]) == (2 * 12, 3 * 12)


def test_the_start_of_a_large_piece_is_cached_alone_and_later_continued(tmp_path, cache):
    file = write_table(tmp_path / "large.parquet", rows=3000, group=3000, width=1000)
    small = {"memory_limit": 2**20, "shuffle": False, "cache_location": cache}
    read(file, cur_shard=0, shard_count=4, **small)
    assert sum(entry.stat().st_size for entry in entries_in(cache)) < 1_200_000
    assert read(file, cur_shard=0, shard_count=4, **small)[1]["requests"] == 0
    expected = read(file, shuffle=False)[0]
    assert read(file, **small | {"memory_limit": 3 * 2**20})[0] == expected
    batches, found = read(file, **small)
    assert (batches, found["cache_misses"]) == (expected, 0)


def test_a_rewritten_file_is_not_served_stale_even_with_its_old_size_and_time(file, cache):
    read(file, cache_location=cache)
    before = file.stat()
    write_table(file, shift=1000)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size
    assert sorted(ids_of(read(file, cache_location=cache)[0])) == list(range(1000, 1600))


def test_an_append_keeps_what_is_cached_and_an_overwrite_does_not(tmp_path, cache):
    for mode, ids, expected in [
        ("error", [0], (0, 1)),
        ("append", [0, 1], (1, 1)),
        ("overwrite", [2], (0, 1)),
    ]:
        write_dataset({"id": np.array(ids[-1:])}, tmp_path / "data", mode=mode, progress=False)
        batches, found = read(tmp_path / "data", cache_location=cache, shuffle=False)
        assert (ids_of(batches), (found["cache_hits"], found["cache_misses"])) == (ids, expected)


def test_sources_in_memory_are_not_mistaken_for_each_other(tmp_path, cache):
    for shift in (0, 1000):
        content = write_table(tmp_path / "data.parquet", shift=shift).read_bytes()
        assert min(ids_of(read(content, format="parquet", cache_location=cache)[0])) == shift


@pytest.mark.parametrize("damage", ["flip", "cut", "empty", "swap"])
def test_damage_costs_speed_alone_and_is_repaired(tmp_path, cache, damage):
    file = write_table(tmp_path / "data.parquet", rows=200, group=100, width=3000)  # Some entries are large.
    options = {"cache_location": cache, "predicate": col("label") > 0}
    expected = read(file, **options)[0]
    read(file, **options)
    found = entries_in(cache)
    contents = [entry.read_bytes() for entry in found]
    for index, entry in enumerate(found):
        if damage == "flip":
            flip(entry, len(contents[index]) * 2 // 3)
        else:
            entry.write_bytes(
                {"cut": contents[index][:-20], "empty": b"", "swap": contents[index - 1]}[damage]
            )
    assert read(file, **options)[0] == expected
    assert read(file, **options)[1]["requests"] == 0


@pytest.mark.parametrize("shuffle", [False, True, "global"])
def test_batches_own_their_memory(tmp_path, cache, shuffle):
    write_dataset({"x": np.ones((100, 1000), np.float32)}, tmp_path / "data", progress=False)
    for _ in range(3):
        with make_batch_reader(tmp_path / "data", cache_location=cache, shuffle=shuffle) as reader:
            for batch in reader:
                assert batch.x.min() == 1
                batch.x[:] = 0


@pytest.mark.parametrize("shuffle", [False, True, "global"])
def test_entries_may_be_cut_short_between_the_epochs_of_a_pass(tmp_path, cache, shuffle):
    file = write_table(tmp_path / "data.parquet", rows=400, group=100, width=3000)
    options = {"cache_location": cache, "shuffle": shuffle, "num_epochs": 3}
    expected = [blob for batch in read(file, 10, **options)[0] for blob in batch["blob"]]
    with make_batch_reader(file, 10, **options) as reader:
        batches = [next(reader) for _ in range(40)]
        for entry in entries_in(cache):
            os.truncate(entry, 100)
        assert [blob for batch in [*batches, *reader] for blob in batch.blob] == expected


def test_an_entry_cut_just_after_it_was_read_is_not_trusted(tmp_path, cache, monkeypatch):
    file = write_table(tmp_path / "data.parquet", rows=100, group=100, width=3000)

    def blobs():
        return [blob for batch in read(file, 10, cache_location=cache)[0] for blob in batch["blob"]]

    def read_and_cut(path, plain=entries._read):
        content = plain(path)
        os.truncate(path, 100)
        return content

    expected = blobs()
    with monkeypatch.context() as patch:
        patch.setattr(entries, "_read", read_and_cut)
        assert blobs() == expected
    assert blobs() == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cache_type": "memory", "cache_location": "x"}, "no cache_location"),
        ({"cache_location": "s3://bucket/x"}, "local folder"),
        ({"cache_decoded": True}, "needs a cache"),
        ({"cache_size_limit": 10**9}, "needs a cache"),
        ({"cache_type": "memory", "cache_decoded": True, "decode": False}, "decode=False"),
        ({"cache_type": "memory", "cache_decoded": True}, "has none"),
        ({"shuffle": "global", "reshard_each_epoch": False}, "reshard_each_epoch"),
    ],
)
def test_options_that_contradict_each_other(file, options, message):
    with pytest.raises(ValueError, match=message):
        make_batch_reader(file, **options)


def test_a_location_that_cannot_be_used_is_named(file):
    with pytest.raises(OSError, match="cache_location"):
        make_batch_reader(file, cache_location=file / "cache")
