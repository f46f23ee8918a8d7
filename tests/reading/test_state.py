"""What a saved state pins, and what it refuses."""

import json
import shutil
from itertools import islice

import numpy as np
import pytest
from tables import all_ids, numbered, write_files

from unischema_io import (
    CheckpointError,
    DataframeColumnCodec,
    Unischema,
    UnischemaField,
    col,
    make_batch_reader,
    make_reader,
    write_dataset,
)


def interrupted(url, steps=3, **options):
    with make_batch_reader(url, 10, **options) as reader:
        return all_ids(islice(reader, steps)), reader.state_dict()


def resumed(url, state, batch_size=10, **options):
    reader = make_batch_reader(url, batch_size, **options)
    reader.load_state_dict(state)
    return reader


@pytest.fixture
def url(tmp_path):
    write_dataset(numbered(100), tmp_path / "data", row_group_size_mb=0.001)
    return tmp_path / "data"


def test_an_append_does_not_spoil_a_state(url):
    seen, state = interrupted(url, predicate=col("label") > 0)
    expected = all_ids(resumed(url, state, predicate=col("label") > 0))
    write_dataset(numbered(50, 100), url, mode="append")
    reader = resumed(url, state, predicate=col("label") > 0)
    assert (
        all_ids(islice(reader, 2)) + all_ids(resumed(url, reader.state_dict(), predicate=col("label") > 0))
        == expected
    )
    assert sorted(seen + expected) == [i for i in range(100) if i % 7]


def test_a_copy_of_the_data_resumes(url, tmp_path):
    write_files(tmp_path / "plain", [[50, 50]])
    for source in (url, tmp_path / "plain"):
        seen, state = interrupted(source)
        copy = shutil.copytree(source, f"{source} copy", copy_function=shutil.copy)
        assert sorted(seen + all_ids(resumed(copy, state))) == list(range(100))


def test_overwritten_data_is_refused(url, tmp_path):
    state = interrupted(url)[1]
    write_dataset(numbered(100), url, mode="overwrite", row_group_size_mb=0.001)
    with pytest.raises(CheckpointError, match="other data"):
        resumed(url, state)


def test_plain_files_rewritten_to_the_same_size_are_refused(tmp_path):
    write_files(tmp_path, [[50]], lambda count, first=0: numbered(count, 1000).select(["id"]))
    state = interrupted(tmp_path)[1]
    write_files(tmp_path, [[50]], lambda count, first=0: numbered(count, 1256).select(["id"]))
    with pytest.raises(CheckpointError, match="other data"):
        resumed(tmp_path, state)


@pytest.mark.parametrize(
    "other",
    [
        {"predicate": col("id") > 4},
        {"skip_rows": 1},
        {"max_rows": 99},
        {"sample_ratio": 0.5},
        {"shuffle": False},
    ],
)
def test_another_selection_is_refused(url, other):
    with pytest.raises(CheckpointError, match="another selection"):
        resumed(url, interrupted(url)[1], **other)


@pytest.mark.parametrize(
    "change", [{"history": []}, {"epoch": -1}, {"ordering": 3}, {"format": 99}, {"files": None}]
)
def test_a_damaged_state_is_refused(url, change):
    with pytest.raises(CheckpointError):
        resumed(url, {**interrupted(url)[1], **change})


def test_the_state_counts_what_was_used_behind_other_prefetching(url):
    reader = make_batch_reader(url, 10, num_epochs=2)
    batches = list(islice(reader, 13))
    rest = all_ids(resumed(url, reader.state_dict(steps_consumed=8), num_epochs=2))
    assert rest == all_ids(batches[8:]) + all_ids(reader)
    with pytest.raises(ValueError, match="20 steps"):
        reader.state_dict(steps_consumed=21)


def test_set_epoch_keeps_a_loaded_place_in_that_epoch(url):
    seen, state = interrupted(url)
    reader = resumed(url, state)
    reader.set_epoch(0)
    assert sorted(seen + all_ids(reader)) == list(range(100))


def test_a_drawn_seed_is_restored(url):
    seen, state = interrupted(url, seed=None)
    assert seen != interrupted(url, seed=None)[0]
    assert sorted(seen + all_ids(resumed(url, state, 7, seed=None))) == list(range(100))


def test_ranks_that_draw_their_seeds_agree_on_the_cut_but_resume_only_in_place(url):
    shards = [{"seed": None, "cur_shard": rank, "shard_count": 2} for rank in range(2)]
    stopped = [interrupted(url, **shard) for shard in shards]
    ids = [
        seen + all_ids(resumed(url, state, **shard))
        for (seen, state), shard in zip(stopped, shards, strict=True)
    ]
    assert sorted(ids[0] + ids[1]) == list(range(100))
    with pytest.raises(CheckpointError, match="seed=None"):
        resumed(url, stopped[0][1], **shards[1])


@pytest.mark.parametrize("steps", [32, 33, 34, 35, 67, 68, 99])
def test_row_readers_of_uneven_shares_have_one_state_across_epochs(url, steps):
    def open_rank(rank, ranks=3):
        return make_reader(url, cur_shard=rank, shard_count=ranks, num_epochs=3)

    readers = [open_rank(rank) for rank in range(3)]
    assert [len(list(islice(reader, steps))) for reader in readers] == [steps] * 3
    state = readers[0].state_dict()
    for rank, reader in enumerate(readers):
        assert reader.state_dict() == state
        again, rest = open_rank(rank), all_ids(reader)
        again.load_state_dict(state)
        assert (again.state_dict(), len(again), all_ids(again)) == (state, len(rest), rest)
    if steps == 67:  # Two ranks have begun the third epoch, and one has a row left of the second.
        with pytest.raises(CheckpointError, match="drop"):
            open_rank(0, 2).load_state_dict(state)


@pytest.mark.parametrize("legs", [[(3, 34)], [(3, 50)], [(3, 68)], [(3, 80)], [(3, 40), (7, 3), (3, 30)]])
def test_row_readers_of_uneven_shares_resume_on_other_ranks(url, legs):
    seen, state = [], None
    for ranks, steps in [*legs, (2, None)]:
        readers = [make_reader(url, cur_shard=rank, shard_count=ranks, num_epochs=3) for rank in range(ranks)]
        for reader in readers:
            if state:
                reader.load_state_dict(state)
            seen += all_ids(islice(reader, steps))
        state = json.loads(json.dumps(readers[0].state_dict()))
    assert sorted(seen) == sorted([*range(100)] * 3)


class Watched(DataframeColumnCodec):
    def encode(self, unischema_field, value):
        return str(value).encode()

    def decode(self, unischema_field, value):
        DECODED.append(int(value))
        return np.int64(int(value))


DECODED = []


def test_only_rows_still_to_come_are_decoded(tmp_path):
    schema = Unischema(
        "watched", [UnischemaField("id", np.int64, (), Watched()), UnischemaField("key", np.int64)]
    )
    write_dataset([{"id": i, "key": i} for i in range(200)], tmp_path, schema)
    state = interrupted(tmp_path, predicate=col("key") >= 120)[1]
    DECODED.clear()
    rest = all_ids(resumed(tmp_path, state, predicate=col("key") >= 120))
    assert len(rest) == 50 and sorted(DECODED) == sorted(rest)


@pytest.mark.parametrize("shuffle", [True, False])
def test_finished_row_groups_are_not_fetched_again(tmp_path, shuffle):
    write_dataset({"id": np.arange(200_000)}, tmp_path, row_group_size_mb=0.01)
    with make_batch_reader(tmp_path, 1000, shuffle=shuffle) as reader:
        assert len(list(reader)) == 200
    rest = resumed(tmp_path, reader.state_dict(steps_consumed=180), 1000, shuffle=shuffle)
    assert len(list(rest)) == 20
    assert rest.diagnostics["bytes_read"] < 0.4 * reader.diagnostics["bytes_read"]
