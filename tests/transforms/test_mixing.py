import json
from itertools import islice

import numpy as np
import pytest

from unischema_io import (
    CheckpointError,
    NGram,
    WeightedSamplingReader,
    col,
    make_batch_reader,
    make_reader,
    write_dataset,
)
from unischema_io.readers import adapter


def mix(source, weights=(1, 2), seed=0, make=make_reader, **options):
    """Ids below 37 come from the first reader."""
    readers = [make(source, predicate=side, **options) for side in (col("id") < 37, col("id") >= 37)]
    return WeightedSamplingReader(readers, weights, seed)


def ids(items):
    return [np.asarray(item["id"]).tolist() for item in items]


def test_shares_follow_the_weights_and_the_seed_fixes_the_draws(numbers):
    def sides(seed):
        with mix(numbers, (1, 3), seed, num_epochs=None, schema_fields=["id"]) as reader:
            with pytest.raises(TypeError, match="no length"):
                len(reader)
            return [i >= 37 for i in ids(islice(reader, 1000))]

    assert sides(0) == sides(0) != sides(1)
    assert 0.71 < np.mean(sides(0)) < 0.79


@pytest.mark.parametrize("seed", range(12))
def test_length_order_and_resuming_match_the_readers_alone(numbers, seed):
    random = np.random.default_rng(seed)
    options = {"make": make_batch_reader, "batch_size": 3} if seed % 2 else {}
    weights = random.random(2) * [seed != 4, 1]
    with mix(numbers, weights, seed, **options) as reader:
        length, whole = len(reader), ids(reader)
        step = int(random.integers(length + 1))
        state = json.loads(json.dumps(reader.state_dict(steps_consumed=step)))
    alone = [ids(part) for part in mix(numbers, **options).readers]
    drawn = [[item for item in whole if item in part] for part in alone]
    assert len(whole) == length and any(a == b for a, b in zip(drawn, alone, strict=True))
    assert all(a == b[: len(a)] for a, b in zip(drawn, alone, strict=True))
    with mix(numbers, weights, 99, **options) as reader:
        reader.load_state_dict(state)
        reader.set_epoch(0)
        assert (len(reader), reader.state_dict()) == (length - step, state)
        assert ids(reader) == whole[step:]


def test_every_rank_draws_alike_and_takes_the_same_steps(numbers):
    ranks = [ids(mix(numbers, (1, 9), cur_shard=rank, shard_count=4)) for rank in range(4)]
    assert len({tuple(i < 37 for i in found) for found in ranks}) == 1
    assert len({i for found in ranks for i in found}) == 4 * len(ranks[0]) > 0


def test_a_loader_mixes_rows_within_its_batches(numbers):
    from unischema_io.readers.pytorch import DataLoader

    options = {"schema_fields": ["id", "tokens"], "pad": {"tokens": -1}}
    rows = ids(mix(numbers, **options))
    with DataLoader(mix(numbers, **options), batch_size=16) as loader:
        next(iter(loader))
        first, second = list(loader), list(loader)
        assert len(loader) == len(first) == len(second) and ids(first) != ids(second)
        assert [i for batch in ids(first) for i in batch] == rows
        assert first[0]["tokens"].shape == (16, 3)
        assert first[0]["tokens_length"].tolist() == [i % 4 for i in rows[:16]]
        passing = iter(loader)
        next(passing), next(passing)
        state, rest = loader.state_dict(), ids(passing)
    with DataLoader(mix(numbers, **options), batch_size=16) as loader:
        loader.load_state_dict(state)
        assert ids(loader) == rest


@pytest.mark.parametrize("options", [{}, {"make": make_batch_reader, "batch_size": 4}])
def test_a_loader_takes_a_mix_of_windows(numbers, options):
    from unischema_io.readers.pytorch import DataLoader

    reader = mix(numbers, schema_fields=NGram({0: ["id"], 2: ["id"]}, 1, "id"), **options)
    with DataLoader(reader, batch_size=None if options else 4) as loader:
        found = list(loader)
        assert len(found) == len(loader)
    assert len(found[0][0]["id"]) == 4 and all((item[2]["id"] - item[0]["id"] == 2).all() for item in found)


def test_readers_that_do_not_match_are_refused(numbers):
    rows, other = make_reader(numbers), make_reader(numbers)
    for readers, weights, message in [
        ([rows], [1], "two or more"),
        ([rows, rows], [1, 1], "each of them once"),
        ([rows, other], [1], "2 readers, but 1"),
        ([rows, other], [1, float("nan")], "finite"),
        ([rows, make_batch_reader(numbers)], [1, 1], "same batched_output"),
        ([rows, make_reader(numbers, schema_fields=["id"])], [1, 1], "same schema"),
    ]:
        with pytest.raises(ValueError, match=message):
            WeightedSamplingReader(readers, weights)


def test_a_state_that_is_refused_moves_nothing(numbers):
    with mix(numbers) as reader:
        start, expected = reader.state_dict(), ids(mix(numbers))
        ids(islice(reader, 9))
        for wrong in [
            {},
            {**start, "probabilities": [0.5, 0.5]},
            {**start, "readers": start["readers"][:1] * 2},
        ]:
            with pytest.raises(CheckpointError):
                reader.load_state_dict(wrong)
        assert ids(reader) == expected[9:]


def test_in_a_process_group_every_reader_needs_shard_options(numbers, monkeypatch):
    monkeypatch.setattr(adapter, "process_group", lambda: (0, 2))
    reader = WeightedSamplingReader([make_reader(numbers, shard_count=1), make_reader(numbers)], [1, 1])
    with pytest.raises(ValueError, match="no shard options"):
        adapter.Adapter(reader, reader.form)


@pytest.mark.parametrize("make", [make_reader, lambda url, **options: make_batch_reader(url, 1, **options)])
def test_fields_come_in_one_order(make, tmp_path):
    write_dataset({"x": np.zeros(20), "y": np.ones(20)}, tmp_path / "d")
    readers = [make(tmp_path / "d", schema_fields=names) for names in (["x", "y"], ["y", "x"])]
    with WeightedSamplingReader(readers, [1, 1]) as mix:
        assert {(x.item(), y.item()) for x, y in mix} == {(0, 1)}
        assert all(mix.diagnostics["items"])
