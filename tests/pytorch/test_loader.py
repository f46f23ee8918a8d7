import json
from functools import partial
from itertools import islice

import pytest
import torch

from unischema_io import NGram, TransformSpec, WeightedSamplingReader, col, make_batch_reader, make_reader
from unischema_io.readers.pytorch import DataLoader


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def epoch_of(url, epoch, batch_size=32, **options):
    with make_batch_reader(url, batch_size, **options) as reader:
        reader.set_epoch(epoch)
        return ids(reader)


def test_each_pass_is_the_next_epoch_also_after_a_loop_was_left(numbers):
    with DataLoader(make_batch_reader(numbers, 32)) as loader:
        assert len(loader) == 8
        assert ids(loader) == epoch_of(numbers, 0)
        assert ids(islice(loader, 2)) == epoch_of(numbers, 1)[:2]
        assert ids(islice(loader, 8)) == epoch_of(numbers, 2)
        assert ids(loader) == epoch_of(numbers, 3) != epoch_of(numbers, 0)


def test_a_peek_is_no_pass(numbers):
    reader = make_reader(numbers)
    next(reader)
    with DataLoader(reader, 32) as loader:
        first = next(iter(loader))
        iter(loader)
        assert ids(loader) == epoch_of(numbers, 0)
    assert type(first) is dict
    assert ids([first]) == epoch_of(numbers, 0)[:1]


def test_a_pass_of_one_batch_counts_once_it_has_ended(numbers):
    with DataLoader(make_batch_reader(numbers, 250)) as loader:
        assert [ids(loader), ids(loader)] == [epoch_of(numbers, 0, 250), epoch_of(numbers, 1, 250)]


@pytest.mark.parametrize("make", [make_reader, make_batch_reader, lambda url: make_batch_reader(url, 7)])
def test_batch_size_replaces_the_readers_own_and_leaves_the_reader_as_it_was(numbers, make):
    expected = make(numbers)
    expected.set_epoch(1)
    with make(numbers) as reader:
        loader, batches = DataLoader(reader, batch_size=32), []
        for batch in loader:
            batches.append(batch)
            assert (len(loader), len(reader), reader.batch_size) == (8, len(expected), expected.batch_size)
        assert ids(batches) == epoch_of(numbers, 0)
        assert [item.id.tolist() for item in reader] == ids(expected)


def test_a_row_reader_gives_batches_of_one_by_default(numbers):
    assert next(iter(DataLoader(make_reader(numbers))))["id"].shape == (1,)


def test_rows_taken_directly_during_a_loop_are_neither_lost_nor_repeated(numbers):
    with make_reader(numbers) as reader:
        batches = iter(DataLoader(reader, 32))
        seen = ids(islice(batches, 2)) + [[next(reader).id] for _ in range(3)] + ids(batches)
    assert sorted(row for batch in seen for row in batch) == list(range(250))


@pytest.mark.parametrize("through_reader", [False, True])
@pytest.mark.parametrize("steps", [0, 1, 5, 8])
def test_the_first_pass_after_loading_continues(numbers, steps, through_reader):
    with DataLoader(make_reader(numbers), 32) as loader:
        loader.set_epoch(2)
        list(islice(loader, steps))
        state = json.loads(json.dumps((loader.reader if through_reader else loader).state_dict()))
    with DataLoader(make_reader(numbers), 32) as loader:
        (loader.reader if through_reader else loader).load_state_dict(state)
        list(islice(loader, 1 if steps < 8 else 0))
        loader.set_epoch(2)
        assert len(loader) == 8
        assert ids(loader) == epoch_of(numbers, 2)[steps:]
        assert ids(loader) == epoch_of(numbers, 3)


def test_the_sampler_counts_passes(numbers):
    with DataLoader(make_batch_reader(numbers, 32, num_epochs=2)) as loader:
        loader.sampler.set_epoch(3)
        assert len(loader) == 16
        assert ids(loader) == epoch_of(numbers, 6) + epoch_of(numbers, 7)
    with DataLoader(make_batch_reader(numbers, 32, num_epochs=None)) as loader:
        list(islice(loader, 20))
        loader.sampler.set_epoch(1)
        assert ids(islice(loader, 8)) == epoch_of(numbers, 3)
        with pytest.raises(TypeError, match="no length"):
            len(loader)


def test_a_failure_does_not_pass_for_the_end_of_the_epoch(numbers):
    failures = [OSError("once")]

    def collate(rows):
        if any(row["id"] == 100 for row in rows) and failures:
            raise failures.pop()
        return [row["id"] for row in rows]

    batches, seen = iter(DataLoader(make_batch_reader(numbers, 16, shuffle=False), collate_fn=collate)), []
    with pytest.raises(OSError, match="once"):
        seen.extend(batches)
    assert [number for batch in [*seen, *batches] for number in batch] == list(range(250))


def test_a_state_counts_in_a_pass_whose_end_a_prefetch_has_reached(numbers):
    loader, resumed = (DataLoader(make_batch_reader(numbers, 32)) for _ in range(2))
    prefetched = ids(loader)
    resumed.load_state_dict(loader.state_dict(steps_consumed=6))
    assert [ids(resumed), ids(resumed)] == [prefetched[6:], epoch_of(numbers, 1)]
    assert ids(loader) == epoch_of(numbers, 1)


def test_an_older_loop_fails_instead_of_sharing_batches(numbers):
    with DataLoader(make_batch_reader(numbers, 32)) as loader:
        older = iter(loader)
        iter(loader)
        with pytest.raises(RuntimeError, match="make two readers"):
            next(older)


def test_padding_is_counted_and_survives_rebuilding(numbers):
    batches = list(DataLoader(make_batch_reader(numbers, 32, last_batch="pad")))
    assert [(len(batch["id"]), batch._padding) for batch in batches] == [(32, 0)] * 7 + [(32, 6)]
    assert list(batches[-1]) == ["id", "half"]
    assert type(batches[-1])(batches[-1].items())._padding == 6


def test_collate_fn_gets_rows(numbers):
    loader = DataLoader(make_reader(numbers), 32, collate_fn=lambda rows: [row["id"] for row in rows])
    assert list(loader) == epoch_of(numbers, 0)


def test_a_row_readers_transform_still_gets_rows(numbers):
    double = TransformSpec(lambda row: {**row, "id": 2 * int(row["id"])})
    batches = ids(DataLoader(make_reader(numbers, transform_spec=double), 32))
    assert batches == [[2 * row for row in batch] for batch in epoch_of(numbers, 0)]


def test_windows_are_dicts_of_batches(numbers, device):
    ngram = NGram({0: ["id", "half"], 2: ["id"]}, delta_threshold=1, timestamp_field="id")
    batches = list(DataLoader(make_reader(numbers, schema_fields=ngram), 32, device=device))
    assert sum(len(batch[0]["id"]) for batch in batches) == 5 * 48
    assert all(torch.equal(batch[0]["id"] + 2, batch[2]["id"]) for batch in batches)


def test_an_empty_selection_gives_empty_passes(numbers):
    loader = DataLoader(make_batch_reader(numbers, 32, predicate=col("id") < 0))
    assert (len(loader), list(loader), list(loader)) == (0, [], [])


def test_bad_arguments_are_named(numbers):
    with pytest.raises(TypeError, match="make_batch_reader returns, not a str"):
        DataLoader(numbers)
    with pytest.raises(ValueError, match="batch_size must be 1 or more"):
        DataLoader(make_reader(numbers), batch_size=0)


@pytest.mark.parametrize(
    "make", [make_reader, partial(make_batch_reader, batch_size=16)], ids=["rows", "batches"]
)
@pytest.mark.parametrize("waiting", [0, 1, 3])
def test_a_mix_is_saved_behind_a_prefetch_that_has_ended_its_pass(numbers, make, waiting):
    def mixed():
        halves = [make(numbers, cur_shard=half, shard_count=2) for half in range(2)]
        return DataLoader(WeightedSamplingReader(halves, [1, 1]), 16)

    loader, resumed = mixed(), mixed()
    batches = [batch["id"].tolist() for batch in loader]
    used = len(batches) - waiting
    resumed.load_state_dict(loader.state_dict(used))
    assert [batch["id"].tolist() for batch in resumed] == batches[used:]
