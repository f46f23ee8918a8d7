"""The plan alone, over cluster shapes too many and too large to read for real."""

import tracemalloc
from collections import Counter
from itertools import pairwise, permutations, product

import numpy as np
import pytest

from unischema_io.readers.planning import order
from unischema_io.readers.planning.plan import AllBut, Layout, Ordering, Planner

MB = 2**20


def merged_places(key, sizes, start, stop):
    sequences, ordinals = order.merge_picks(key, sizes, start, stop)
    return (np.cumsum(sizes) - sizes)[sequences] + ordinals


def planner_of(counts, row_bytes=300, shuffle=True, seed=0, reshard=True):
    counts = np.asarray(counts, np.int64)
    return Planner(counts, counts, counts * row_bytes, Ordering(shuffle, seed, seed, reshard))


def rows_of(plan, first=0, last=None):
    """The (piece, ordinal) of each row of these steps, as the engine would fetch them."""
    rows = []
    for window, start, stop in plan.windows(first, plan.steps.count(plan.rank) if last is None else last):
        runs = window.parts.runs()
        if window.key is None:
            rows += [(runs[0].piece, ordinal) for ordinal in runs[0].ordinals()[start:stop]]
            continue
        mixed = [
            (run.piece, ordinal)
            for index, run in enumerate(runs)
            for ordinal in run.ordinals()[np.argsort(window.places(index, run.stop - run.start))]
        ]
        rows += [mixed[place] for place in merged_places(window.key, window.parts.sizes, start, stop)]
    return rows


def random_layout(rng):
    batch_size = [None, 2, 7, 64][rng.integers(4)]
    window_bytes = int(rng.choice([3_000, 40_000, 256 * MB]))
    return Layout(int(rng.integers(1, 9)), batch_size, "keep", window_bytes, int(rng.choice([500, 8 * MB])))


@pytest.mark.parametrize("seed", range(250))
def test_every_row_comes_once_through_any_series_of_layouts(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(0, rng.choice([3, 40, 400]), rng.integers(1, 70))
    planner = planner_of(counts, shuffle=bool(seed % 4), seed=seed, reshard=bool(seed % 3))
    seen, history = [], []
    for is_last in [False] * rng.integers(0, 4) + [True]:
        layout = random_layout(rng)
        if counts.sum() - len(seen) < 3 * layout.shard_count:
            layout = Layout(layout.shard_count, None, "keep", layout.window_bytes, layout.stream_bytes)
        plans = [planner.plan(2, history, layout, rank) for rank in range(layout.shard_count)]
        most = plans[0].steps.most
        ends = [most] if is_last else sorted(rng.integers(0, most + 1, rng.choice([1, 1, 3, 7])).tolist())
        ranges = list(pairwise([0, *ends, most]))  # Taken and left, in turn.
        for plan, steps in product(plans, ranges[::2]):
            seen += rows_of(plan, *np.minimum(steps, plan.steps.count(plan.rank)))
        history.append((layout, AllBut(ranges[1::2]) if ends[1:] else ends[0]))
    assert sorted(seen) == [(piece, row) for piece, count in enumerate(counts) for row in range(count)]


@pytest.mark.parametrize("seed", range(20))
def test_any_range_of_steps_is_a_slice_of_the_epoch(seed):
    rng = np.random.default_rng(seed)
    layout = Layout(1, 50, "keep", int(rng.choice([200_000, 256 * MB])), MB)
    plan = planner_of(rng.integers(1, 1500, 40), seed=seed).plan(0, (), layout, 0)
    first, last = sorted(rng.integers(0, plan.steps.most, 2))
    assert rows_of(plan, first, last) == rows_of(plan)[first * 50 : last * 50]


@pytest.mark.parametrize("last_batch", ["keep", "drop", "pad"])
def test_every_rank_takes_the_same_steps(last_batch):
    for total, ranks, size in np.ndindex(40, 6, 5):
        ranks, size = ranks + 1, size + 1
        layout = Layout(ranks, size, last_batch, MB, MB)
        if last_batch == "keep" and total // ranks < -(-total // (ranks * size)):
            with pytest.raises(ValueError, match=r"drop.*pad"):
                layout.steps(np.array([total]))
            continue
        steps = layout.steps(np.array([total]))
        assert len({steps.count(rank) for rank in range(ranks)}) == 1
        sizes = np.array([np.diff(steps.positions(rank, 0, steps.most)) for rank in range(ranks)])
        assert (sizes <= size).all()
        if last_batch == "drop":
            assert (sizes == size).all() and total - sizes.sum() < ranks * size
        else:
            assert sizes.sum() == total and (last_batch == "pad" or (sizes > 0).all())


@pytest.mark.parametrize("pieces", [16, 17, 31, 40, 100])
@pytest.mark.parametrize(("rows", "row_bytes"), [(36, 115_000), (9_000, 115_000), (6_000_000, 170)])
def test_every_window_mixes_sixteen_pieces_within_its_budget(pieces, rows, row_bytes):
    layout = Layout(1, 256, "keep", 256 * MB, 8 * MB)
    plan = planner_of([rows] * pieces, row_bytes).plan(0, (), layout, 0)
    for window, _, _ in plan.windows(0, plan.steps.most):
        assert np.count_nonzero(window.parts.sizes) >= 16
        assert window.parts.sizes.sum() * row_bytes <= 1.02 * layout.window_bytes


def test_a_million_pieces_on_thousands_of_ranks_take_no_memory_per_row():
    planner = planner_of([25_000] * 1_000_000)
    old, new = Layout(4096, 256, "keep", 256 * MB, 8 * MB), Layout(3000, 512, "keep", 256 * MB, 8 * MB)
    tracemalloc.start()
    plan = planner.plan(0, (), old, 4095)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150 * MB
    assert plan.tape.sizes.sum() == -(-25 * 10**9 // 4096)
    assert planner.plan(0, [(old, 1000)], new, 7).steps.total == 25 * 10**9 - 4096 * 256 * 1000


def test_ranks_keep_their_share_only_when_asked():
    layout = Layout(4, 8, "keep", MB, MB)
    for reshard in (True, False):
        planner = planner_of([20] * 40, reshard=reshard)
        first, second = (rows_of(planner.plan(epoch, (), layout, 1)) for epoch in (0, 1))
        assert first != second
        assert (sorted(first) != sorted(second)) == reshard


@pytest.mark.parametrize("ranks", [1, 3])
def test_full_windows_of_sorted_data_hold_every_class(ranks):
    layout = Layout(ranks, 128, "keep", 256 * MB, 8 * MB)
    for seed in range(20):
        plan = planner_of([1000] * 600, seed=seed).plan(0, (), layout, 0)
        *full, _ = (window for window, _, _ in plan.windows(0, plan.steps.most))
        assert {len(set(window.parts.pieces // 60)) for window in full} == {10}


def test_the_next_seed_is_not_the_next_epoch():
    layout = Layout(1, 8, "keep", MB, MB)
    plans = [planner_of([20] * 5, seed=seed).plan(epoch, (), layout, 0) for seed, epoch in [(0, 1), (1, 0)]]
    assert rows_of(plans[0]) != rows_of(plans[1])


@pytest.mark.parametrize("permute", [order.permutation, lambda key, n: order.permutation_range(key, n, 0, n)])
def test_permutations_are_uniform(permute):
    counts = Counter(tuple(permute(order.derive_key(trial), 4)) for trial in range(12_000))
    assert set(counts) == set(permutations(range(4)))
    assert sum((count - 500) ** 2 / 500 for count in counts.values()) < 55  # Chi-squared, p = 0.0002.


def test_orders_never_change_because_checkpoints_rely_on_them():
    key = order.derive_key("tape", 7, 1)
    assert order.spread_permutation(key, 6).tolist() == [1, 5, 2, 3, 0, 4]
    assert order.permutation(key, 8).tolist() == [4, 1, 7, 3, 5, 0, 2, 6]
    assert order.permutation_range(key, 10**9, 5, 8).tolist() == [902593091, 137847222, 218108347]
    assert merged_places(key, np.array([9000, 5, 20000]), 15000, 15003).tolist() == [19358, 19359, 4644]
