import json
import traceback
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice, zip_longest

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchdata.stateful_dataloader import StatefulDataLoader

from unischema_io import (
    CheckpointError,
    TransformError,
    TransformSpec,
    in_lambda,
    make_batch_reader,
    make_reader,
)
from unischema_io.formats.catalog import Catalog
from unischema_io.readers.planning.turns import Turns
from unischema_io.readers.pytorch import DataLoader, IterableDataset
from unischema_io.readers.reader import Reader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*use of fork")


def ids(batches):
    return sorted(batch["id"].tolist() for batch in batches)


def planned(url, epochs, **options):
    with DataLoader(make_batch_reader(url, 16, **options)) as loader:
        return [ids(loader) for _ in range(epochs)]


def load(dataset, workers, start="fork", **options):
    context = start if workers else None
    return torch.utils.data.DataLoader(
        dataset, None, num_workers=workers, multiprocessing_context=context, **options
    )


@contextmanager
def raises(*kinds, match):
    """The error must not hold torch's iterator: left to the collector, it waits 5 s for each worker."""
    with pytest.raises(kinds, match=match) as caught:
        yield
    traceback.clear_frames(caught.tb)


@pytest.mark.parametrize(
    ("workers", "start", "persistent"),
    [(0, None, False), (3, "fork", False), (3, "fork", True), (2, "spawn", True)],
)
def test_each_pass_has_the_planned_batches_of_a_new_epoch(numbers, workers, start, persistent):
    options = {"predicate": in_lambda(["id"], lambda id: id % 5 > 0), "cur_shard": 1, "shard_count": 2}
    dataset = IterableDataset(make_batch_reader(numbers, 16, **options))
    loader, epochs = (
        load(dataset, workers, start, persistent_workers=persistent),
        planned(numbers, 4, **options),
    )
    assert len(loader) == 7
    assert ids(loader) == epochs[0]
    assert all(batch in epochs[1] for batch in ids(islice(loader, 2)))
    assert ids(loader) == epochs[2]
    dataset.set_epoch(1)
    assert ids(loader) == epochs[1]


def test_a_fresh_spawned_worker_goes_on_to_the_next_epoch(numbers):
    dataset = IterableDataset(make_reader(numbers), 16)
    assert [ids(load(dataset, 2)), ids(load(dataset, 1, "spawn")), ids(dataset)] == planned(numbers, 3)


def test_seeding_torch_does_not_repeat_an_epoch_nor_does_a_peek_skip_one(numbers):
    dataset, passes = IterableDataset(make_batch_reader(numbers, 16)), []
    next(iter(dataset))
    for _ in range(2):
        torch.manual_seed(0)
        passes.append(ids(load(dataset, 2)))
    assert passes == planned(numbers, 2)


def test_an_endless_reader_gives_one_epoch_after_another(numbers):
    loader = load(IterableDataset(make_batch_reader(numbers, 16, num_epochs=None)), 3)
    epochs = [ids(islice(batches, 16)) for batches in map(iter, [loader] * 2) for _ in range(3)]
    assert epochs == planned(numbers, 6)


def test_workers_read_only_their_own_row_groups(written, tmp_path, monkeypatch):
    url = written({"id": np.arange(2**17), "x": np.ones((2**17, 30))}, row_group_size_mb=0.1)
    reader, read = make_batch_reader(url, 4096, memory_limit=2**24), Catalog.read

    def logged(catalog, number, *rest, **options):
        with open(tmp_path / "reads", "a") as log:
            log.write(f"{number}\n")
        return read(catalog, number, *rest, **options)

    monkeypatch.setattr(Catalog, "read", logged)
    assert sorted(chain(*ids(load(IterableDataset(reader), 3)))) == list(range(2**17))
    reads = (tmp_path / "reads").read_text().split()
    assert 100 < len(set(reads)) <= len(reads) < 1.4 * len(set(reads))


def test_torch_collates_a_row_readers_rows(numbers):
    loader = torch.utils.data.DataLoader(IterableDataset(make_reader(numbers)), 10, num_workers=2)
    assert sorted(chain(*ids(loader))) == list(range(250))


def test_padding_reaches_the_parent(numbers):
    batches = load(IterableDataset(make_batch_reader(numbers, 16, last_batch="pad")), 2)
    assert [batch._padding for batch in batches] == [0] * 15 + [6]


def test_resuming_with_other_numbers_of_workers(numbers):
    state, seen = None, []
    for workers, steps in [(3, 4), (2, 5), (0, 3), (2, None)]:
        dataset = IterableDataset(make_batch_reader(numbers, 16))
        if state:
            dataset.load_state_dict(state)
        dataset.set_epoch(1)
        seen += ids(islice(load(dataset, workers), steps))
        state = dataset.state_dict(steps) if steps else None
    assert [sorted(seen), ids(dataset)] == planned(numbers, 3)[1:]


@pytest.mark.parametrize("shuffle", [True, False, "global"])
def test_a_state_from_behind_workers_resumes_on_any_layout(numbers, shuffle):
    def datasets(ranks, batch_size):
        options = {"shuffle": shuffle, "shard_count": ranks}
        return [make_batch_reader(numbers, batch_size, cur_shard=rank, **options) for rank in range(ranks)]

    state, seen = None, []
    for ranks, batch_size, workers, steps in [(2, 8, 3, 4), (1, 7, 2, 3)]:
        for dataset in map(IterableDataset, datasets(ranks, batch_size)):
            if state:
                dataset.load_state_dict(state)
            seen += ids(islice(load(dataset, workers), steps))
        state = json.loads(json.dumps(dataset.state_dict()))
    for ranks, batch_size in [(1, 7), (3, 5)]:
        rest = []
        for reader in datasets(ranks, batch_size):
            reader.load_state_dict(state)
            rest += ids(reader)
        assert sorted(chain(*seen, *rest)) == list(range(250))


@pytest.mark.parametrize(
    ("workers", "start", "persistent"),
    [(0, None, False), (2, "fork", False), (2, "fork", True), (1, "spawn", True)],
)
def test_a_peek_through_torchs_loader_is_no_pass(numbers, workers, start, persistent):
    options = {"cur_shard": 1, "shard_count": 2}
    dataset = IterableDataset(make_batch_reader(numbers, 16, **options))
    loader, passes = load(dataset, workers, start, persistent_workers=persistent), []
    for _ in range(2):
        _never_asked = iter(loader)
        next(iter(loader))
        passes.append(ids(loader))
    assert passes == planned(numbers, 2, **options)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_peek_at_rows_that_torch_collates_is_no_pass(numbers, workers):
    loader = torch.utils.data.DataLoader(IterableDataset(make_reader(numbers)), 10, num_workers=workers)
    first = next(iter(loader))["id"].tolist()
    assert [ids(loader).count(first) for _ in range(2)] == [1, 0]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_peek_inside_a_loop_leaves_its_state_alone(numbers, workers):
    dataset, resumed = (IterableDataset(make_batch_reader(numbers, 16)) for _ in range(2))
    loader = load(dataset, workers)
    batches = iter(loader)
    seen = ids(islice(batches, 3))
    next(iter(loader))
    seen += ids(islice(batches, 2))
    resumed.load_state_dict(dataset.state_dict())
    assert [sorted(seen + ids(resumed))] == planned(numbers, 1)


def test_a_dataset_around_ours_takes_a_new_epoch_in_each_loop(numbers):
    class Twice(IterableDataset):
        def __iter__(self):
            for _ in range(2):
                yield from super().__iter__()

    dataset = Twice(make_batch_reader(numbers, 16))
    assert ids(load(dataset, 1)) == sorted(chain(*planned(numbers, 2)))
    with pytest.raises(ValueError, match="steps_consumed"):
        dataset.state_dict()
    assert ids(load(dataset, 0)) == sorted(chain(*planned(numbers, 4)[2:]))


def test_states_that_would_lose_or_repeat_rows_are_refused(numbers):
    dataset = IterableDataset(make_batch_reader(numbers, 16))
    next(iter(load(dataset, 2, in_order=False)))
    with pytest.raises(ValueError, match="in_order"):
        dataset.state_dict(1)
    drawn = {"seed": None, "cur_shard": 0, "shard_count": 2}
    dataset, same = (IterableDataset(make_batch_reader(numbers, 16, **drawn)) for _ in range(2))
    seen = ids(islice(load(dataset, 2), 3))
    with pytest.raises(CheckpointError, match="give the readers a seed"):
        make_batch_reader(numbers, 16, **drawn).load_state_dict(dataset.state_dict())
    same.load_state_dict(dataset.state_dict())
    assert sorted(chain(*seen, *ids(same))) == sorted(chain(*ids(make_batch_reader(numbers, 16, **drawn))))


def test_ranks_that_drew_their_seeds_keep_their_batch_size_within_an_epoch(numbers):
    reader, resumed = (
        make_batch_reader(numbers, 16, seed=None, cur_shard=0, shard_count=2) for _ in range(2)
    )
    next(reader)
    resumed.load_state_dict(reader.state_dict())
    with pytest.raises(CheckpointError, match="same batch size"):
        iter(DataLoader(resumed, 8))


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.integers(1, 20), min_size=1, max_size=3),
    st.lists(st.tuples(st.integers(1, 6), st.integers(0, 12))),
)
def test_turns_take_every_step_once_through_any_stops(lengths, stops):
    ends, offset, left, seen = np.cumsum(lengths), 0, None, []
    for workers, wanted in [*stops, (2, 100)]:
        turns = Turns(np.diff(ends[ends > offset], prepend=offset).tolist(), left, workers)
        shares = [chain(*(range(*steps) for steps in turns.share(worker))) for worker in range(workers)]
        taken = [offset + step for step in chain(*zip_longest(*shares)) if step is not None][:wanted]
        first, left = turns.after(len(taken))
        offset, seen = offset + first, seen + taken
    assert sorted(seen) == list(range(ends[-1]))
    assert np.all(np.diff(np.searchsorted(ends, seen, "right")) >= 0)


def test_a_state_counts_the_rows_that_were_skipped():
    lines = b"id,x\n" + b"".join(b"%d,0\n" % n if n % 3 else b"bad\n" for n in range(1, 60))
    options = {"format": "csv", "on_bad_rows": "skip", "shuffle": False}
    dataset, resumed = (IterableDataset(make_reader(lines, **options)) for _ in range(2))
    seen = list(islice(dataset, 20))
    resumed.load_state_dict(dataset.state_dict())
    assert [row["id"] for row in [*seen, *resumed]] == [n for n in range(1, 60) if n % 3]


@pytest.mark.parametrize("batch_size", [None, 2])
def test_torchs_own_loader_is_told_how_to_take_a_reader(numbers, batch_size):
    with pytest.raises(TypeError, match="IterableDataset"):
        list(torch.utils.data.DataLoader(make_batch_reader(numbers), batch_size))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_state_from_after_a_loop_begins_the_next_pass(numbers, workers):
    dataset, resumed = (IterableDataset(make_batch_reader(numbers, 16)) for _ in range(2))
    prefetched = list(load(dataset, workers))
    resumed.load_state_dict(dataset.state_dict())
    assert ids(resumed) == planned(numbers, 2)[1]
    resumed.load_state_dict(dataset.state_dict(steps_consumed=13))
    assert ids(resumed) == ids(prefetched[13:])


@pytest.mark.parametrize(("workers", "collated"), [(0, None), (2, None), (0, 16)])
def test_a_failure_loses_no_row_of_the_pass_or_of_a_state(numbers, workers, collated):
    failures, seen = [OSError("once")], []

    def fail_once(item):
        if np.any(item["id"] == 100) and failures:
            raise failures.pop()
        return item

    opened = make_reader if collated else partial(make_batch_reader, batch_size=16)
    dataset = IterableDataset(opened(numbers, shuffle=False, transform_spec=TransformSpec(fail_once)))
    batches = iter(torch.utils.data.DataLoader(dataset, collated, num_workers=workers))
    with raises(TransformError, RuntimeError, match="once"):
        seen.extend(batches)
    resumed = make_batch_reader(numbers, 16, shuffle=False)
    resumed.load_state_dict(dataset.state_dict())
    assert sorted(chain(*ids([*seen, *resumed]))) == list(range(250))
    if not collated:  # torch drops the rows that it has gathered.
        assert sorted(chain(*ids([*seen, *batches]))) == list(range(250))


def test_a_worker_that_never_began_leaves_later_passes_whole(numbers):
    dataset = IterableDataset(make_batch_reader(numbers, 16))
    torch.manual_seed(0)
    with raises(ZeroDivisionError, match="zero"):
        list(load(dataset, 2, worker_init_fn=lambda worker: 1 / (1 - worker)))
    dataset.set_epoch(1)
    torch.manual_seed(0)
    assert ids(load(dataset, 2)) == planned(numbers, 2)[1]


@pytest.mark.filterwarnings("ignore:'set_vital' is deprecated")
@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (3, True)])
def test_torchdatas_loader_saves_and_resumes(numbers, workers, persistent):
    def stateful(batch_size=16):
        dataset = IterableDataset(make_batch_reader(numbers, batch_size))
        return StatefulDataLoader(dataset, None, num_workers=workers, persistent_workers=persistent)

    loader, seen = stateful(), []
    for steps in (None, 5, 3):
        seen += islice(loader, steps)
        state, loader = loader.state_dict(), stateful()
        loader.load_state_dict(state)
    assert [ids(seen[:16]), ids([*seen[16:], *loader]), ids(loader)] == planned(numbers, 3)
    if workers:
        loader = stateful(8)
        loader.load_state_dict(state)
        with raises(CheckpointError, match="same settings"):
            iter(loader)


def test_a_state_may_be_taken_while_another_thread_prefetches(numbers, monkeypatch):
    dataset, set_epoch, states = IterableDataset(make_batch_reader(numbers, 16)), Reader.set_epoch, []

    def interrupted(reader, epoch):
        set_epoch(reader, epoch)
        states.append(other.submit(dataset.state_dict, 1))
        wait(states, 0.05)  # It ends at once, unless it is held back.

    with ThreadPoolExecutor(1) as other, monkeypatch.context() as patch:
        patch.setattr(Reader, "set_epoch", interrupted)
        first = ids(dataset)
    assert [states[0].result()["epoch"], dataset.state_dict()["epoch"]] == [0, 1]
    assert [first, ids(dataset)] == planned(numbers, 2)
