"""Pipelines in memory, against lazy_dataset and where it is at fault."""

import gc
import json
import os
import pickle
import random
from itertools import islice

import lazy_dataset
import numpy as np
import pytest

from unischema_io import DatasetError, DictDatabase, FilterException, JsonDatabase, WorkerError, datasets, new


def number(example):
    return sum(map(ord, repr(example)))


class Refused(FilterException, lazy_dataset.FilterException):
    pass


def refuse_some(example):
    if number(example) % 3 == 0:
        raise Refused
    return example


def random_step(rng, ds):
    """A step that lazy_dataset can take from `ds`."""
    seed, small = rng.randrange(100), rng.randint(1, 4)
    steps = [
        lambda d: d.map(lambda x: [x, small]),
        lambda d: d.map(number, num_workers=2, buffer_size=3),
        lambda d: d.filter(lambda x: number(x) % 4),
        lambda d: d.batch(small, drop_last=seed % 2),
        lambda d: d.batch(small).batch_map(number).unbatch(),
        lambda d: d.concatenate(d.map(number)),
        lambda d: d.tile(small),
        lambda d: d.apply(lambda inner: inner.map(repr)),
        lambda d: d.prefetch(1, 2),
        lambda d: d.batch_dynamic_time_series_bucket(
            3, number, 0.125, None, small + 1, small + 2, drop_incomplete=seed % 2, sort_key=number
        ),
    ]
    if ds.indexable and len(ds):
        size = len(ds)
        picks = [rng.randrange(-size, size) for _ in range(6)]
        steps += [
            lambda d: d[small - 2 :: small],
            lambda d: d[::-1],
            lambda d: d[picks],
            lambda d: d[np.arange(size) % 3 != small],
            lambda d: d.filter(lambda x: number(x) % 4, lazy=False),
            lambda d: d.map(refuse_some).catch(),
            lambda d: d.map(refuse_some).prefetch(2, 4, catch_filter_exception=True),
            lambda d: d.intersperse(d[picks].map(number)),
            lambda d: d.zip(d[::-1]),
            lambda d: d.shuffle(rng=np.random.RandomState(seed)),
            lambda d: d.shuffle(True, np.random.RandomState(seed)).copy(freeze=True),
            lambda d: d.sort(lambda x: number(x) % 3, reverse=seed % 2),
            lambda d: list(d.groupby(lambda x: number(x) % 3).values())[-1],
            lambda d: d.shard(min(small, size), seed % min(small, size)),
            lambda d: d.random_choice(4, True, np.random.RandomState(seed)),
            lambda d: d.cache(keep_mem_free=1),
            lambda d: d.batch(1).unbatch().cache(lazy=False),
        ]
    return rng.choice(steps)


@pytest.mark.parametrize("first_seed", range(0, 600, 200))
def test_random_pipelines_agree_with_lazy_dataset(first_seed, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("MKL_NUM_THREADS", "1")
    for seed in range(first_seed, first_seed + 200):
        rng = random.Random(seed)
        examples = {f"k{i}": {"x": rng.randrange(50)} for i in range(rng.randint(1, 12))}
        source = examples if seed % 2 else list(examples.values())
        ours, theirs = new(source), lazy_dataset.new(source)
        for _ in range(4):
            step = random_step(rng, theirs)
            ours, theirs = step(ours), step(theirs)
            expected = list(theirs)
            assert list(ours) == list(ours.profile()) == expected, (seed, repr(ours))
            assert (ours.indexable, ours.ordered) == (theirs.indexable, theirs.ordered), (seed, repr(ours))
            if ours.indexable:
                assert [ours[i] for i in range(-len(ours), len(ours))] == expected * 2, (seed, repr(ours))
            try:
                keys = theirs.keys()
            except (NotImplementedError, AssertionError, TypeError):
                continue
            assert ours.keys() == tuple(keys)
            assert list(ours.items()) == list(zip(keys, expected, strict=True))
            assert [ours[key] for key in keys] == expected


def test_repr_is_that_of_lazy_dataset():
    ours, theirs = (
        library.new({"a": 1, "b": 2}, name="n")[[0]].map(number).batch(2).zip(library.new([1]))
        for library in (datasets, lazy_dataset)
    )
    assert (repr(ours), str(ours)) == (repr(theirs), "ZipDataset()")


@pytest.mark.parametrize("warranty", ["pickle", "copy", "wu"])
def test_examples_are_copies(warranty):
    source = new([{"x": [1]}, {"x": [2]}], warranty)
    for ds in (source, source.cache(), source.diskcache(), source[[0, 1]]):
        for _ in range(2):
            ds[-2]["x"].append(9)
            for example in ds:
                example["x"].clear()
        assert list(pickle.loads(pickle.dumps(ds))) == [{"x": [1]}, {"x": [2]}]


def test_keys():
    ds = new({"b": 1, "a": 2, "c": 3})
    with pytest.raises(KeyError, match=r"no key 'c'.*'b'"):
        ds[:1]["c"]
    with pytest.raises(KeyError):
        ds.intersperse(new({"d": 4}))["e"]
    with pytest.raises(IndexError):
        ds.filter(lambda x: x > 1)["b"]
    with pytest.raises(ValueError, match="twice"):
        ds.tile(2).keys()
    assert ds.sort(reverse=True).keys() == ("c", "b", "a")
    assert ds[:0].keys() == ()
    assert set(ds.prefetch(1, 2).items()) == set(ds.shuffle(True, buffer_size=2).items()) == set(ds.items())
    assert dict(iter(datasets.key_zip(ds, ds.sort().map(str)).items())) == {
        "b": (1, "1"),
        "a": (2, "2"),
        "c": (3, "3"),
    }
    assert list(ds.cycle().copy()[2:5]) == [3, 1, 2]
    assert list(ds[:0].cycle()) == []


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda ds: ds[3], IndexError),
        (lambda ds: ds[[0, -4]], IndexError),
        (lambda ds: ds[[True]], IndexError),
        (lambda ds: ds[[0.5]], TypeError),
        (lambda ds: 1 in ds, TypeError),
        (lambda ds: ds.keys(), NotImplementedError),
        (lambda ds: ds.filter(bool)[:1], RuntimeError),
        (lambda ds: ds.zip(ds[:1]), ValueError),
        (lambda ds: ds.split(4), ValueError),
        (lambda ds: ds.batch(0), ValueError),
        (lambda ds: ds.concatenate([1]), TypeError),
        (lambda ds: ds.shuffle(7), ValueError),
        (lambda ds: list(ds.map(str).unbatch()), TypeError),
        (lambda ds: list(ds.map(lambda x: next(iter(())))), RuntimeError),
        (lambda ds: list(ds.map(lambda x: next(iter(()))).prefetch(2, 2)), RuntimeError),
    ],
)
def test_mistakes_raise(call, error):
    with pytest.raises(error):
        call(new([1, 2, 3]))


@pytest.mark.parametrize("buffer_size", [None, 7, 500])
def test_reshuffles_are_seeded_permutations(buffer_size):
    first, second = (new(list(range(100))).shuffle(True, 5, buffer_size) for _ in range(2))
    passes = [list(first), list(first)]
    assert passes == [list(second.copy()), list(second)]
    assert passes[0] != passes[1]
    assert sorted(passes[0]) == sorted(passes[1]) == list(range(100))


def test_buckets_keep_their_bounds():
    lengths = np.random.default_rng(0).integers(1, 100, 500).tolist()
    batches = list(new(lengths).batch_dynamic_time_series_bucket(8, int, 0.5, max_total_size=200))
    assert sorted(length for batch in batches for length in batch) == sorted(lengths)
    assert all(min(batch) >= max(batch) / 2 and len(batch) * max(batch) <= 200 for batch in batches)


def test_a_failure_comes_in_its_turn():
    failing = new([1, 1, 0, 1]).map(lambda x: 1 // x)
    for ds in (failing.prefetch(1, 4), failing.prefetch(3, 4), failing.map(int, num_workers=2)):
        examples = iter(ds)
        assert list(islice(examples, 2)) == [1, 1]
        with pytest.raises(ZeroDivisionError):
            next(examples)


def test_processes():
    ds = new(list(range(9))).map(lambda x: (6 // x, os.getpid()))
    values, processes = zip(*ds.prefetch(2, 4, "process", ZeroDivisionError), strict=True)
    assert values == (6, 3, 2, 1, 1, 1, 0, 0)
    assert os.getpid() not in processes
    with pytest.raises(WorkerError):
        list(new([3]).map(os._exit, num_workers=1, backend="mp"))


def test_a_cache_works_each_example_out_once():
    calls = []
    ds = new([1, 2, 3]).map(lambda x: calls.append(x) or x).cache()
    assert [ds[1], *ds[[0, 0, 1]], *ds.prefetch(2, 2), *ds] == [2, 1, 1, 2, 1, 2, 3, 1, 2, 3]
    assert calls == [2, 1, 3]
    with pytest.warns(ResourceWarning):
        assert list(new([1, 2]).cache(keep_mem_free="100%")) == [1, 2]


def test_a_disk_cache_knows_its_pipeline(tmp_path):
    def cached(factor, **options):
        return new([1, 2]).map(lambda x: (x * factor, os.urandom(8))).diskcache(tmp_path, **options)

    (tmp_path / "notes.txt").write_text("mine")
    first = list(cached(2, clear=False))
    with pytest.raises(RuntimeError, match="reuse=True"):
        cached(2)
    assert [x for x, _ in cached(3, reuse=True)] == [3, 6]
    assert list(cached(2, reuse=True)) == first
    gc.collect()
    assert not list(tmp_path.rglob("*.entry"))
    assert (tmp_path / "notes.txt").exists()


def test_profile_counts_each_stage():
    ds = new(list(range(10))).filter(lambda x: x < 4).batch(2).profile()
    list(ds)
    assert [line.rpartition("hits=")[2] for line in repr(ds).splitlines()] == ["10)", "10)", "4)", "2)"]


def test_databases(tmp_path):
    document = {"datasets": {"a": {"1": {"x": 1}}, "b": {"2": {"x": 2}}}, "alias": {"both": ["a", "b"]}}
    (tmp_path / "db.json").write_text(json.dumps(document))
    database = JsonDatabase(tmp_path / "db.json")
    assert database.get_dataset("both")["2"] == {"x": 2, "example_id": "2", "dataset": "both"}
    assert pickle.loads(pickle.dumps(database)).get_dataset(["b", "a"]).keys() == ("2", "1")
    with pytest.raises(KeyError, match="both"):
        database.get_dataset("bot")
    with pytest.raises(DatasetError, match="twice"):
        DictDatabase(document, {"datasets": {"both": {}}})


@pytest.mark.parametrize(
    "part", [np.s_[5:1:-1], np.s_[4::-2], np.s_[1:5:-1], np.s_[:7], np.s_[7:2], np.s_[2:7:3]]
)
def test_slices_of_an_endless_dataset(part):
    assert list(new([1, 2, 3]).cycle()[part]) == ([1, 2, 3] * 9)[part]
