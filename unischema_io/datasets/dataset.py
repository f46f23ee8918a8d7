"""The lazy dataset: each method returns a longer pipeline, and work happens when examples are asked for."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from numbers import Integral
from typing import Any

import numpy as np

from unischema_io.arguments import first_repeat, one_by_one, whole_number
from unischema_io.datasets import stored
from unischema_io.datasets.access import Examples, positions_in, sized
from unischema_io.datasets.stages import buckets, caches, evaluation, mapping, memory, ordering, profiling
from unischema_io.datasets.stages.base import FilterException, ItemsNotDefined, Stage
from unischema_io.predicates.base import coerce

Function = Callable[[Any], Any]


class Dataset(Examples):
    """Examples, and what is to be done to them. `new` and `open_dataset` make one.

    `ds[3]` and `ds["key"]` give an example. A slice, a mask, or a list of positions or keys gives a view.
    Changing an example never changes the source.
    """

    def _then(self, kind: type[Stage], *settings: Any) -> Dataset:
        return Dataset(kind((self._stage,), *settings))

    def items(self) -> Dataset:
        """`(key, example)` pairs."""
        return self._then(mapping.Items)

    def copy(self, freeze: bool = False) -> Dataset:
        """The same pipeline. `freeze` pins one order for each reshuffle, which makes it indexable."""
        return Dataset(self._stage.frozen() if freeze else self._stage)

    def profile(self) -> Dataset:
        """The same examples. Its `repr` shows each stage's hits, and the time spent up to and in it."""
        return Dataset(profiling.timed(self._stage))

    def apply(self, apply_fn: Callable[[Dataset], Dataset] | None, lazy: bool = False) -> Dataset:
        """`apply_fn(self)`, or this dataset for None. If `lazy`, it is called anew for each pass."""
        if apply_fn is None:
            return self
        return self._then(mapping.Apply, partial(_applied, apply_fn)) if lazy else apply_fn(self)

    def map(
        self, map_fn: Function, num_workers: int = 0, buffer_size: int = 100, backend: Any = "t"
    ) -> Dataset:
        """Call `map_fn` on every access. Workers run it alone, while iterating, and keep the order."""
        if not callable(map_fn):
            raise TypeError(f"map takes a function, not {map_fn!r:.80}.")
        if not num_workers:
            return self._then(mapping.Map, map_fn)
        return self._then(evaluation.ParMap, map_fn, evaluation.Workers(num_workers, buffer_size, backend))

    def batch_map(
        self, map_fn: Function, num_workers: int = 0, buffer_size: int = 100, backend: Any = "t"
    ) -> Dataset:
        """Map each example of each batch."""
        return self.map(partial(mapping.map_each, map_fn), num_workers, buffer_size, backend)

    def select(self, *fields: Any) -> Dataset:
        """Keep these fields, given one by one or as a list. Other stored columns are then not read."""
        fields = one_by_one(fields)
        if isinstance(self._stage, ordering.ReShuffle):
            return self._beneath(lambda inner: inner.select(*fields))
        if stored.stored_sources(self._stage):
            return Dataset(stored.with_fields(self._stage, fields))
        return self.map(partial(mapping.pick, fields))

    def filter(self, filter_fn: Any, lazy: bool = True) -> Dataset:
        """Keep the examples that a function accepts. With `lazy=False` it runs now, and gives a view.

        A predicate such as `col("label") < 10` runs on stored columns, and always gives a view.
        """
        if callable(filter_fn):
            if lazy:
                return self._then(mapping.Filter, filter_fn)
            return self[
                np.flatnonzero([bool(filter_fn(x)) for x in sized(self._stage, "filter(lazy=False)")])
            ]
        predicate, sources = coerce(filter_fn), stored.stored_sources(self._stage)
        if isinstance(self._stage, ordering.ReShuffle):
            return self._beneath(lambda inner: inner.filter(predicate))
        if not sources:
            raise TypeError(
                f"A predicate runs on stored rows, and these come from {self}. "
                "Filter right after open_dataset or a view of it, or pass a function."
            )
        for source in sources:
            predicate.bind(source.catalog.schema)
        return self._then(stored.Where, predicate)

    def _beneath(self, change: Callable[[Dataset], Dataset]) -> Dataset:
        return Dataset(self._stage.over([change(Dataset(self._stage.input))._stage]))

    def catch(self, exceptions: Any = FilterException, warn: bool = False) -> Dataset:
        """Drop the examples whose evaluation raises one of these, and log them if `warn`."""
        return self._then(evaluation.CatchException, one_by_one((exceptions,)), warn)

    def prefetch(
        self, num_workers: int, buffer_size: int, backend: Any = "t", catch_filter_exception: Any = None
    ) -> Dataset:
        """Work out examples ahead and in order, on threads or with `backend="process"` in processes.

        `catch_filter_exception` is True or exception types, as for `catch`.
        """
        caught = FilterException if catch_filter_exception is True else catch_filter_exception or ()
        workers = evaluation.Workers(num_workers, buffer_size, backend)
        return self._then(evaluation.Prefetch, workers, one_by_one((caught,)))

    def concatenate(self, *others: Any) -> Dataset:
        """This dataset, and then the others."""
        stages = self._with(others)
        return Dataset(ordering.Concatenate(stages)) if len(stages) > 1 else self

    def intersperse(self, *others: Any) -> Dataset:
        """All examples, with those of each dataset spread evenly over the whole."""
        stages = self._with(others)
        for stage in stages:
            len(Dataset(stage))
        return Dataset(ordering.Intersperse(stages)) if len(stages) > 1 else self

    def zip(self, *others: Any) -> Dataset:
        """Tuples of the examples at each position."""
        stages = self._with(others)
        if len(set(sizes := [len(Dataset(stage)) for stage in stages])) > 1:
            raise ValueError(f"zip takes datasets of one length, and these have {sizes} examples.")
        return Dataset(mapping.Zip(stages))

    def key_zip(self, *others: Any) -> Dataset:
        """Tuples of the examples with each key, in this dataset's order."""
        first, *rest = (sized(stage, "key_zip") for stage in self._with(others))
        keys = first.keys()
        if not rest:
            raise ValueError("key_zip takes two datasets or more.")
        for stage in rest:
            if odd := set(keys) ^ set(stage.keys()):
                raise ValueError(f"key_zip takes datasets with the same keys, and one lacks {min(odd)!r}.")
        aligned = [s if s.keys() == keys else ordering.Slice((s,), positions_in(s, keys)) for s in rest]
        return Dataset(mapping.KeyZip((first, *aligned)))

    def _with(self, others: tuple[Any, ...]) -> tuple[Stage, ...]:
        return tuple(each._stage for each in datasets_in((self, *one_by_one(others))))

    def shuffle(self, reshuffle: bool = False, rng: Any = None, buffer_size: int | None = None) -> Dataset:
        """One random order, or with `reshuffle` a new one for each pass. `buffer_size` mixes a stream.

        `rng` is a seed or a NumPy generator. The default is NumPy's global state.
        """
        if not isinstance(reshuffle, bool | np.bool_):
            raise ValueError(f"reshuffle must be True or False, but is {reshuffle!r}. A seed goes in rng.")
        shuffler = ordering.Shuffler(rng)
        if buffer_size is not None:
            if not reshuffle:
                raise ValueError("A buffer gives each pass another order, so it needs reshuffle=True.")
            return self._then(ordering.LocalShuffle, shuffler, whole_number("buffer_size", buffer_size, 1))
        shuffled = ordering.ReShuffle((sized(self._stage, "shuffle without buffer_size"),), shuffler)
        return Dataset(shuffled if reshuffle else shuffled.frozen())

    def tile(self, reps: int, shuffle: bool = False) -> Dataset:
        """`reps` copies end to end, each in a random order of its own if `shuffle`."""
        first, *rest = (self.shuffle() if shuffle else self for _ in range(whole_number("reps", reps, 1)))
        return first.concatenate(*rest)

    def cycle(self) -> Dataset:
        """Pass after pass, without end. Positions wrap around."""
        return self._then(ordering.Cycle)

    def groupby(self, group_fn: Function) -> dict[Any, Dataset]:
        """A view for each value of `group_fn`, in the order first seen. It reads every example now."""
        groups: dict[Any, list[int]] = {}
        for position, example in enumerate(sized(self._stage, "groupby")):
            groups.setdefault(group_fn(example), []).append(position)
        return {group: self[np.array(positions)] for group, positions in groups.items()}

    def sort(self, key_fn: Function | None = None, sort_fn: Any = sorted, reverse: bool = False) -> Dataset:
        """A view in the order of `key_fn`, or of the keys. Ties go by position. It reads all examples now."""
        stage = sized(self._stage, "sort")
        if key_fn is None:
            return self[list(sort_fn(stage.keys()))[:: -1 if reverse else 1]]
        values = [key_fn(example) for example in stage]
        if sort_fn is sorted:  # It is stable, which spares comparing pairs.
            return self[np.array(sorted(range(len(values)), key=values.__getitem__))[:: -1 if reverse else 1]]
        return self[[position for _, position in sort_fn(builtins.zip(values, count()), reverse=reverse)]]

    def split(self, sections: int) -> list[Dataset]:
        """Consecutive views, whose sizes differ by one at most."""
        return [self.shard(sections, index) for index in range(whole_number("sections", sections, 1))]

    def shard(self, num_shards: int, shard_index: int) -> Dataset:
        """One of the views that `split` gives."""
        if not 1 <= num_shards <= len(self):
            raise ValueError(f"{len(self)} examples cannot be cut into {num_shards} parts.")
        if not -num_shards <= shard_index < num_shards:
            raise IndexError(f"There is no shard {shard_index} among {num_shards}.")
        (size, longer), index = divmod(len(self), num_shards), shard_index % num_shards
        start = index * size + min(index, longer)
        return self[start : start + size + (index < longer)]

    def random_choice(self, size: int | None = None, replace: bool = False, rng_state: Any = None) -> Any:
        """A random example, or a view of `size` of them. `rng_state` is a seed or a NumPy generator."""
        rng = np.random.RandomState(int(rng_state)) if isinstance(rng_state, Integral) else rng_state
        return self[(rng or np.random).choice(len(self), size=size, replace=replace)]

    def batch(self, batch_size: int, drop_last: bool = False) -> Dataset:
        """Lists of consecutive examples."""
        return self._then(mapping.Batch, whole_number("batch_size", batch_size, 1), drop_last)

    def unbatch(self) -> Dataset:
        """The examples within each batch."""
        return self._then(mapping.Unbatch)

    def batch_dynamic_bucket(
        self,
        bucket_cls: type[buckets.DynamicBucket],
        expiration: int | None = None,
        max_buffered_examples: int | None = None,
        drop_incomplete: bool = False,
        sort_key: buckets.Key | None = None,
        reverse_sort: bool = False,
        **bucket_kwargs: Any,
    ) -> Dataset:
        """Each example joins the first open bucket that accepts it, and a full bucket is a batch.

        A bucket comes out short, or is dropped, once it is `expiration` examples old, when it is the oldest
        and more than `max_buffered_examples` wait, and at the end.
        """
        settings = expiration, max_buffered_examples, drop_incomplete, sort_key, reverse_sort
        return self._then(buckets.Buckets, partial(bucket_cls, **bucket_kwargs), *settings)

    def batch_dynamic_time_series_bucket(
        self,
        batch_size: int,
        len_key: buckets.Key,
        max_padding_rate: float,
        max_total_size: int | None = None,
        *rest: Any,
        **named: Any,
    ) -> Dataset:
        """Keeps `shortest >= longest * (1 - max_padding_rate)` and `count * longest <= max_total_size`.

        An example that is too long by itself comes alone. The other arguments are `batch_dynamic_bucket`'s.
        """
        named |= {"batch_size": batch_size, "len_key": len_key, "max_padding_rate": max_padding_rate}
        kind = buckets.DynamicTimeSeriesBucket
        return self.batch_dynamic_bucket(kind, *rest, max_total_size=max_total_size, **named)

    def cache(self, lazy: bool = True, keep_mem_free: int | str | None = None) -> Dataset:
        """Keep examples in memory from their first use, while `keep_mem_free` is left; or all of them now."""
        if lazy:
            sized(self._stage, "cache(lazy=True)")
            return self._then(caches.Cache, caches.MemoryShelf(keep_mem_free))
        if not self.ordered:
            raise ValueError("A cache would pin one order for every pass. Cache first, and then reshuffle.")
        return evaluated(self, "pickle", None)

    def diskcache(self, cache_dir: Any = None, reuse: bool = False, clear: bool = True) -> Dataset:
        """Keep examples on disk from their first use. `clear` removes them when the dataset is dropped.

        `reuse` takes those that an earlier run left, if its data and functions were the same.
        """
        return self._then(
            caches.Cache, caches.DiskShelf(sized(self._stage, "diskcache"), cache_dir, reuse, clear)
        )


def evaluated(dataset: Dataset, warranty: str, name: str | None) -> Dataset:
    """Every example, in memory. Keys are kept if there are any and they are unique."""
    try:
        pairs = list(dataset.items())
    except ItemsNotDefined:
        return Dataset(memory.hold(dataset, None, warranty, name))
    keys = tuple(key for key, _ in pairs)
    examples: Iterator[Any] = (example for _, example in pairs)
    return Dataset(memory.hold(examples, keys if first_repeat(keys) is None else None, warranty, name))


def datasets_in(arguments: tuple[Any, ...]) -> tuple[Dataset, ...]:
    """Datasets that were given one by one, or as a list."""
    if not (found := one_by_one(arguments)):
        raise ValueError("Give at least one dataset.")
    for each in found:
        if not isinstance(each, Dataset):
            raise TypeError(f"Expected a Dataset, not a {type(each).__name__}. Wrap examples in new(...).")
    return found


def _applied(function: Callable[[Dataset], Dataset], stage: Stage) -> Stage:
    return datasets_in((function(Dataset(stage)),))[0]._stage
