"""The promises of a read, on random files, selections and layouts, against a plain list of ids."""

import json
from itertools import islice

import numpy as np
import pytest
from tables import all_ids, assert_whole_rows, ids_alone, numbered, real_ids, write_files

from unischema_io import col, in_lambda, make_batch_reader, make_reader, write_dataset

PREDICATES = [
    (None, lambda i: True),
    (col("label") < 3, lambda i: i % 7 < 3),
    (col("id").between(40, 170), lambda i: 40 <= i <= 170),
    (~(col("score") > 20), lambda i: i % 5 != 0 and i / 4 <= 20),
    (col("score").is_null() | (col("name") == "row 33"), lambda i: i % 5 == 0 or i == 33),
    (in_lambda(["tokens"], lambda tokens: len(tokens) == 2), lambda i: i % 3 == 2),
    (col("id") < 0, lambda i: False),
]


def random_case(seed, folder):
    """Writes a dataset, and returns options with the ids that they select."""
    rng = np.random.default_rng(seed)
    if seed % 3:
        total = write_files(
            folder, [rng.integers(0, 60, rng.integers(1, 9)) for _ in range(rng.integers(1, 5))]
        )
    else:
        total = 0
        for size in rng.integers(3, 200, rng.integers(1, 5)):
            write_dataset(numbered(size, total), folder, mode="append", row_group_size_mb=0.001)
            total += size
    predicate, keeps = PREDICATES[rng.integers(len(PREDICATES))]
    skip, most = int(rng.choice([0, 0, 11])), [None, None, 90][rng.integers(3)]
    options = {"predicate": predicate, "skip_rows": skip, "max_rows": most, "seed": seed}
    options["shuffle"] = bool(rng.integers(4))
    return rng, options, [i for i in range(total) if keeps(i)][skip:][:most]


def open_ranks(folder, ranks, batch_size, **options):
    options = {"shard_count": ranks, **options}
    if batch_size is None:
        return [make_reader(folder, cur_shard=rank, **options) for rank in range(ranks)]
    return [make_batch_reader(folder, batch_size, cur_shard=rank, **options) for rank in range(ranks)]


def random_layout(rng, rows):
    ranks, batch_size = int(rng.integers(1, 6)), [None, 3, 16, 1000][rng.integers(4)]
    return ranks, batch_size, "pad" if rows < 2 * ranks or rng.integers(2) else "keep"


@pytest.mark.parametrize("seed", range(60))
def test_every_selected_row_comes_once_in_equal_steps(tmp_path, seed):
    rng, options, expected = random_case(seed, tmp_path)
    ranks, batch_size, last_batch = random_layout(rng, len(expected))
    readers = open_ranks(tmp_path, ranks, batch_size, last_batch=last_batch, **options)
    lengths = [len(reader) for reader in readers]
    epochs = [list(reader) for reader in readers]
    assert [len(items) for items in epochs] == lengths
    assert max(lengths) - min(lengths) <= (batch_size is None and last_batch == "keep")
    ids = [number for items in epochs for number in all_ids(items)]
    assert (sorted(ids) if options["shuffle"] else ids) == expected
    for batch in [item for items in epochs for item in items] if batch_size else []:
        assert_whole_rows(batch)
        assert len(batch.id) == batch_size if last_batch == "pad" else 0 < len(batch.id) <= batch_size


@pytest.mark.parametrize("seed", range(60))
def test_resuming_on_other_layouts_gives_exactly_the_rows_not_yet_seen(tmp_path, seed):
    rng, options, expected = random_case(seed, tmp_path)
    seen, state = [], None
    for is_last in (False, False, False, True):
        ranks, batch_size, last_batch = random_layout(rng, len(expected) - len(seen))
        memory_limit = int(rng.choice([2**20, 2**31]))
        readers = open_ranks(
            tmp_path, ranks, batch_size, last_batch=last_batch, memory_limit=memory_limit, **options
        )
        for reader in readers if state else []:
            reader.load_state_dict(json.loads(state))
        steps = None if is_last else int(rng.integers(0, min(map(len, readers)) + 1))
        for reader in readers:
            seen += all_ids(islice(reader, steps))
        states = {json.dumps(reader.state_dict()) for reader in readers}
        assert is_last or len(states) == 1
        state = states.pop()
        assert len(state) < 1000
        for reader in readers:
            reader.close()
    assert sorted(seen) == expected


@pytest.mark.parametrize("seed", range(25))
def test_resuming_on_the_same_layout_gives_the_same_batches(tmp_path, seed):
    rng, options, expected = random_case(seed, tmp_path)
    ranks, batch_size, last_batch = random_layout(rng, len(expected))
    options.update(num_epochs=3, last_batch=last_batch)

    def fresh():
        return open_ranks(tmp_path, ranks, batch_size, **options)[0]

    whole = [real_ids(item) for item in fresh()]
    taken, state = [], fresh().state_dict()
    while len(taken) < len(whole):
        with fresh() as reader:
            reader.load_state_dict(state)
            assert len(reader) == len(whole) - len(taken)
            taken += map(real_ids, islice(reader, int(rng.integers(1, len(whole) // 2 + 2))))
            state = reader.state_dict()
    assert taken == whole


@pytest.mark.parametrize("shuffle", [True, False])
def test_pieces_that_stream_over_many_windows_resume_elastically(tmp_path, shuffle):
    total = write_files(tmp_path, [[4000, 2500], [5000]])
    options = {"shuffle": shuffle, "memory_limit": 2**20, "predicate": col("label") != 2}
    seen, state = [], None
    for ranks, steps in [(2, 7), (3, 4), (1, None)]:
        for reader in open_ranks(tmp_path, ranks, 150, **options):
            if state:
                reader.load_state_dict(state)
            for batch in islice(reader, steps):
                assert_whole_rows(batch)
                seen += real_ids(batch)
            reader.close()
        state = reader.state_dict()
    assert sorted(seen) == [i for i in range(total) if i % 7 != 2]


def test_order_ignores_pool_workers_batch_size_and_columns(tmp_path):
    write_files(tmp_path, [[500] * 20, [70] * 30])
    expected = all_ids(make_reader(tmp_path))
    assert expected != sorted(expected)
    for options in [
        {"reader_pool_type": "dummy"},
        {"workers_count": 1},
        {"workers_count": 7},
        {"schema_fields": ["id"]},
    ]:
        assert all_ids(make_batch_reader(tmp_path, 37, **options)) == expected
    assert all_ids(make_reader(tmp_path, seed=1)) != expected


def test_each_epoch_has_its_own_order_however_it_is_reached(tmp_path):
    write_files(tmp_path, [[40] * 5])
    ids = all_ids(make_batch_reader(tmp_path, 16, num_epochs=3))
    epochs = [ids[:200], ids[200:400], ids[400:]]
    assert len(set(map(tuple, epochs))) == 3
    assert all(sorted(epoch) == list(range(200)) for epoch in epochs)
    with make_batch_reader(tmp_path, 16) as reader:
        next(reader)
        reader.reset()
        assert all_ids(reader) == epochs[1]
        reader.reset()
        assert all_ids(reader) == epochs[2]
        reader.set_epoch(0)
        assert all_ids(reader) == epochs[0]
    assert all_ids(islice(make_reader(tmp_path, num_epochs=None), 600)) == ids


def test_a_default_batch_of_label_sorted_data_draws_on_sixteen_row_groups(tmp_path):
    write_files(tmp_path, [[3000] * 50], ids_alone)
    batches = list(make_batch_reader(tmp_path, 256))[:-1]
    assert min(len(set(batch.id // 3000)) for batch in batches) >= 16


@pytest.mark.parametrize("shuffle", [True, False])
def test_batches_are_writable_aligned_and_never_overwritten(tmp_path, shuffle):
    ids = np.arange(50_000)
    write_dataset(
        {"id": ids, "vector": np.outer(ids, np.ones(9, np.float32))}, tmp_path, row_group_size_mb=0.2
    )
    kept = []
    for batch in make_batch_reader(tmp_path, 1000, shuffle=shuffle, num_epochs=2):
        assert all(column.flags.aligned and column.flags.c_contiguous for column in batch)
        assert (batch.vector == batch.id[:, None]).all()
        batch.vector[:] = len(kept)
        kept.append(batch)
    assert all((batch.vector == number).all() for number, batch in enumerate(kept))


def test_drop_leaves_only_full_batches(tmp_path):
    write_files(tmp_path, [[30, 30, 43]])
    epochs = [list(reader) for reader in open_ranks(tmp_path, 3, 8, last_batch="drop")]
    assert [[len(batch.id) for batch in epoch] for epoch in epochs] == [[8] * 4] * 3
    assert len({number for epoch in epochs for number in all_ids(epoch)}) == 96


@pytest.mark.parametrize("ratio", [0.001, 0.1, 1 / 3, 0.99, 1])
def test_a_sample_is_the_same_in_every_epoch_and_on_every_layout(tmp_path, ratio):
    write_files(tmp_path, [[700, 3, 3, 500], [1] * 50])
    options = {"sample_ratio": ratio, "predicate": col("label") > 0, "skip_rows": 76}
    sample = all_ids(make_reader(tmp_path, shuffle=False, **options))
    assert abs(len(sample) - 1000 * ratio) < 1
    assert set(sample) <= set([i for i in range(1256) if i % 7][76:])
    readers = open_ranks(tmp_path, 3, 9, num_epochs=2, last_batch="pad", memory_limit=2**20, **options)
    assert sorted(number for reader in readers for number in all_ids(reader)) == sorted(sample * 2)
    assert all_ids(make_reader(tmp_path, shuffle=False, max_rows=5, **options)) == sample[:5]
    if 0.01 < ratio < 1:
        assert all_ids(make_reader(tmp_path, shuffle=False, seed=1, **options)) != sample
