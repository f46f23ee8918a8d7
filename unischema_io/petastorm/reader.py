"""Petastorm's readers."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from unischema_io.petastorm.cache import NullCache
from unischema_io.petastorm.translation import matching_fields, options_from
from unischema_io.petastorm.values import petastorm_batches, petastorm_rows
from unischema_io.readers import reader
from unischema_io.readers.blocks import Form
from unischema_io.readers.diagnostics import Diagnostics
from unischema_io.readers.engine import Engine
from unischema_io.readers.planning.plan import Layout
from unischema_io.readers.ranks import resolve_shard
from unischema_io.readers.sources import open_source


def make_reader(
    dataset_url: Any,
    schema_fields: Any = None,
    reader_pool_type: str = "thread",
    workers_count: int | None = None,
    pyarrow_serialize: bool = False,
    results_queue_size: int = 50,
    seed: int | None = None,
    shuffle_rows: bool = False,
    shuffle_row_groups: bool = True,
    shuffle_row_drop_partitions: int = 1,
    predicate: Any = None,
    rowgroup_selector: Any = None,
    num_epochs: int | None = 1,
    cur_shard: int | None = None,
    shard_count: int | None = None,
    shard_seed: int | None = None,
    cache_type: str | None = "null",
    cache_location: str | None = None,
    cache_size_limit: int | None = None,
    cache_row_size_estimate: int | None = None,
    cache_extra_settings: Mapping[str, Any] | None = None,
    hdfs_driver: str = "libhdfs3",
    transform_spec: Any = None,
    filters: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    zmq_copy_buffers: bool = True,
    filesystem: Any = None,
    convert_early_to_numpy: bool = False,
) -> "Reader":
    """Read decoded rows. By default row groups come in a random order, and the rows of each in theirs."""
    return Reader(dataset_url, locals(), batched=False)


def make_batch_reader(
    dataset_url_or_urls: Any,
    schema_fields: Any = None,
    reader_pool_type: str = "thread",
    workers_count: int | None = None,
    results_queue_size: int = 50,
    seed: int | None = None,
    shuffle_rows: bool = False,
    shuffle_row_groups: bool = True,
    shuffle_row_drop_partitions: int = 1,
    predicate: Any = None,
    rowgroup_selector: Any = None,
    num_epochs: int | None = 1,
    cur_shard: int | None = None,
    shard_count: int | None = None,
    shard_seed: int | None = None,
    cache_type: str | None = "null",
    cache_location: str | None = None,
    cache_size_limit: int | None = None,
    cache_row_size_estimate: int | None = None,
    cache_extra_settings: Mapping[str, Any] | None = None,
    hdfs_driver: str = "libhdfs3",
    transform_spec: Any = None,
    filters: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    zmq_copy_buffers: bool = True,
    filesystem: Any = None,
    convert_early_to_numpy: bool = False,
) -> "Reader":
    """Read batches of about a row group, as they are stored: no codec is applied."""
    return Reader(dataset_url_or_urls, locals(), batched=True)


class Reader(reader.Reader):
    """An `unischema_io.Reader` with Petastorm's methods, attributes and types of value."""

    def __init__(self, url: Any, given: Mapping[str, Any], batched: bool, **changes: Any) -> None:
        """`given` has the arguments of `make_reader`, and `changes` any options of the engine."""
        urls = url if isinstance(url, list | tuple) else [url]
        if not urls or not all(isinstance(each, str | os.PathLike) for each in urls):
            raise ValueError(f"The dataset's URL must be a string or a list of them, not {url!r}.")
        options = replace(options_from(given, batched), **changes)
        shard = resolve_shard(options)
        self.dataset = open_source(url, options)
        options = replace(options, schema_fields=matching_fields(given["schema_fields"], self.dataset.schema))
        super().__init__(Engine(self.dataset, options, Diagnostics()), shard, None, not batched)
        if self.shard_count > 1:
            # Petastorm's shards do not depend on `seed`, so programs give each rank its own.
            self._ordering = replace(self._ordering, cut_seed=int(given["shard_seed"] or 0))
            self._has_own_seed = True
        fields = self.schema.fields.values()
        texts = {f.name: f.numpy_dtype for f in fields if f.numpy_dtype in (np.str_, np.bytes_)}
        convert: Any = petastorm_batches if batched else partial(petastorm_rows, texts)
        self.form = self._form = self.form._replace(convert=convert)
        self.is_batched_reader, self.num_epochs = batched, options.num_epochs
        self.cache = self.engine.cache or NullCache()
        self.last_row_consumed = False
        self._cleans_up = (given["cache_extra_settings"] or {}).get("cleanup", False)

    @property
    def stopped(self) -> bool:
        """Whether `stop` was called."""
        return self._is_closed

    @property
    def diagnostics(self) -> dict[str, Any]:
        """The engine's, and `output_queue_size`: the items and blocks of items that wait to be taken."""
        prefetcher = self._prefetcher
        waiting = len(self._items) + (prefetcher.ready if prefetcher else 0)
        return {**super().diagnostics, "output_queue_size": waiting}

    def next(self) -> Any:
        """The next row or batch."""
        return next(self)

    def stop(self) -> None:
        """End the workers. `next` raises from now on."""
        self.close()

    def join(self) -> None:
        """Nothing is left to wait for once `stop` has returned."""

    def cleanup_cache(self) -> None:
        """Delete this library's entries in `cache_location`, but for those of readers that are open."""
        if self.options.cache_type == "local-disk":
            from unischema_io.petastorm.local_disk_cache import delete_unused

            delete_unused(self.options)

    def __exit__(self, *_: object) -> None:
        self.close()
        if self._cleans_up:
            self.cleanup_cache()

    def mix_rows(self) -> None:
        """For loaders with a shuffling queue: the engine mixes rows instead, from the start of the pass."""
        with self._lock:
            if self._ordering.shuffle is not True:
                self._ordering = replace(self._ordering, shuffle=True)
                self._move_to(self._origin.start_of(self._origin.epoch))

    def _layout(self, form: Form, engine: Engine) -> Layout:
        layout = super()._layout(form, engine)
        if layout.batch_size is None:
            return layout
        if self.shard_count == 1:
            # As in Petastorm a batch is a row group, unless a loader sizes the batches or one would not fit.
            fits = engine.catalog.bytes.max(initial=0) <= engine.budget.prefetch_bytes
            is_by_piece = fits and form.batch_size is None and self._ordering.shuffle is not True
            return replace(layout, last_batch="pieces") if is_by_piece else layout
        # Where no batch can be shortened to keep the ranks in step, they differ by one row.
        is_rigid = layout.batch_size == 1 or engine.rows.counts.sum() < self.shard_count
        return replace(layout, batch_size=None) if is_rigid else layout

    def _refill(self) -> None:
        try:
            super()._refill()
        except StopIteration:
            self.last_row_consumed = True
            raise

    def reset(self) -> None:
        super().reset()
        self.last_row_consumed = False
