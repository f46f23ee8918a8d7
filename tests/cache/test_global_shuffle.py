import json
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from caching import entries_in, flip, ids_of, read, write_table

from unischema_io import NGram, col, in_lambda, make_batch_reader, make_reader, write_dataset
from unischema_io.errors import DatasetError


@pytest.fixture
def file(tmp_path):
    return write_table(tmp_path / "data.parquet", width=300)


def test_rows_stay_whole_and_the_order_ignores_resources(file, tmp_path, shared_memory):
    expected = read(file, shuffle="global", num_epochs=2)[0]
    assert not os.listdir(shared_memory)
    ids = ids_of(expected)
    assert sorted(ids[:600]) == sorted(ids[600:]) == list(range(600))
    assert ids[:600] != ids[600:]
    (stored,) = read(file, 600, shuffle=False)[0]
    for batch in expected:
        assert batch == {name: [values[i] for i in batch["id"]] for name, values in stored.items()}
    relaid = write_table(tmp_path / "relaid.parquet", width=300, group=600)
    for source in (file, relaid):
        for options in ({"memory_limit": 2**20}, {"reader_pool_type": "dummy"}, {"cache_type": "local-disk"}):
            assert read(source, shuffle="global", num_epochs=2, **options)[0] == expected


def test_every_row_is_as_likely_in_every_place(tmp_path):
    file = write_table(tmp_path / "data.parquet", rows=6, group=2)
    options = {"schema_fields": ["id"], "reader_pool_type": "dummy"}
    orders = [batch["id"] for batch in read(file, 6, shuffle="global", num_epochs=900, **options)[0]]
    counts = Counter(pair for order in orders for pair in enumerate(order))
    assert len(counts) == 36
    assert sum((count - 150) ** 2 / 150 for count in counts.values()) < 60


@pytest.mark.parametrize("seed", range(10))
def test_shards_and_repeated_elastic_resume_give_each_row_once(file, seed):
    random = np.random.default_rng(seed)
    options = {"shuffle": "global", "predicate": col("label") < 5, "cache_type": "local-disk", "seed": seed}
    options |= {"schema_fields": ["id"], "last_batch": ["keep", "pad"][seed % 2]}
    seen, state = [], None
    for is_last in (False, False, True):
        ranks, size, steps = random.integers([1, 4, 1], [5, 14, 4]).tolist()
        states, lengths = [], set()
        for rank in range(ranks):
            with make_batch_reader(file, size, cur_shard=rank, shard_count=ranks, **options) as reader:
                if state:
                    reader.load_state_dict(state)
                lengths.add(len(reader))
                batches = list(reader) if is_last else [next(reader) for _ in range(steps)]
                assert not is_last or len(batches) in lengths
                seen += [i for batch in batches for i in batch.id[: len(batch.id) - batch._padding].tolist()]
                states.append(json.dumps(reader.state_dict()))
        assert len(lengths) == len(set(states)) == 1
        state = json.loads(states[0])
    assert sorted(seen) == [i for i in range(600) if i % 7 < 5 and i % 11]


@pytest.mark.parametrize("seed", [3, None])
def test_resuming_gives_the_same_rest(file, seed):
    options = {"shuffle": "global", "seed": seed, "num_epochs": 2, "cur_shard": 1, "shard_count": 2}
    with make_reader(file, **options) as reader, make_reader(file, **options) as resumed:
        for _ in range(123):
            next(reader)
        resumed.load_state_dict(reader.state_dict())
        assert [row.id for row in resumed] == [row.id for row in reader]


def test_ranks_that_draw_their_own_seeds_agree_on_the_shares(file):
    options = {"shuffle": "global", "seed": None, "shard_count": 2}
    first, again, second = (ids_of(read(file, cur_shard=rank, **options)[0]) for rank in (0, 0, 1))
    assert first != again
    assert sorted(first + second) == list(range(600))


def test_empty_selections_and_ranks(file):
    assert read(file, shuffle="global", predicate=col("id") < 0)[0] == []
    options = {"shuffle": "global", "max_rows": 2, "shard_count": 3, "last_batch": "pad"}
    assert [len(ids_of(read(file, 4, cur_shard=rank, **options)[0])) for rank in range(3)] == [4, 4, 4]


def test_a_selection_that_does_not_fit_raises_and_one_that_does_is_served(file):
    options = {"shuffle": "global", "cache_size_limit": 60_000}
    with pytest.raises(DatasetError, match="Raise cache_size_limit"):
        read(file, **options)
    assert len(ids_of(read(file, predicate=col("label") == 1, **options)[0])) == 78


def test_a_function_that_selects_other_rows_is_not_served_the_old_ones(file, tmp_path):
    choice = tmp_path / "choice"
    predicate = in_lambda(["id"], lambda id: id % 50 == int(choice.read_text()))
    for wanted in (1, 2):
        choice.write_text(str(wanted))
        batches = read(file, shuffle="global", cache_type="local-disk", predicate=predicate)[0]
        assert sorted(ids_of(batches)) == list(range(wanted, 600, 50))


@pytest.mark.parametrize("group", [50, 600])
def test_a_warm_table_reads_nothing_and_a_damaged_one_is_repaired(tmp_path, group):
    file = write_table(tmp_path / "data.parquet", width=300, group=group)
    options = {"shuffle": "global", "cache_type": "local-disk", "memory_limit": 2**20}
    expected = read(file, **options)[0]
    assert read(file, **options)[1]["requests"] == 0
    for entry in entries_in(tmp_path)[::2]:
        flip(entry, -100)
    assert read(file, **options)[0] == expected
    assert read(file, **options)[1]["requests"] == 0


def test_mapped_pages_keep_within_the_memory_limit(tmp_path):
    write_dataset({"x": np.ones((10_000, 1024), np.float32)}, tmp_path / "data", progress=False)
    process, limit = psutil.Process(), 2**24
    with make_batch_reader(tmp_path / "data", 1000, shuffle="global", memory_limit=limit) as reader:
        resident = [
            sum(each.rss for each in process.memory_maps(grouped=False) if each.path.endswith(".entry"))
            for _ in reader
        ]
    assert max(resident) < limit // 2


def test_ranks_that_start_together_fetch_the_rows_once_into_a_tight_cache(file):
    options = {"shuffle": "global", "cache_type": "local-disk", "cache_size_limit": 330_000, "shard_count": 4}
    readers = [make_batch_reader(file, 50, cur_shard=rank, **options) for rank in range(4)]
    with ThreadPoolExecutor(4) as pool:
        shares = list(pool.map(list, readers))
    assert sorted(ids_of([batch for share in shares for batch in share])) == list(range(600))
    assert sum(reader.diagnostics["cache_misses"] > 0 for reader in readers) == 1


def test_windows_are_shuffled_whole(file):
    ngram = NGram({0: ["id"], 1: ["id", "text"]}, 1, "id")
    with make_reader(file, schema_fields=ngram, shuffle="global") as reader:
        windows = [(window[0].id, window[1].id, window[1].text) for window in reader]
    assert windows != sorted(windows) == [(i, i + 1, f"row {i + 1}") for i in range(599)]
