"""The reader: an iterator over a pass, which counts what its consumer has taken."""

import hashlib
import json
import os
import secrets
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from unischema_io.arguments import whole_number
from unischema_io.errors import CheckpointError
from unischema_io.formats.catalog import Catalog
from unischema_io.readers.blocks import SKIPPED, Form, as_batches, as_rows
from unischema_io.readers.diagnostics import Diagnostics
from unischema_io.readers.engine import Blueprint, Engine
from unischema_io.readers.finishing import Output
from unischema_io.readers.ngram import NGram
from unischema_io.readers.options import ReaderOptions
from unischema_io.readers.planning.checkpoint import Checkpoint
from unischema_io.readers.planning.plan import Layout, Ordering, Stretch
from unischema_io.readers.planning.position import Position, Route
from unischema_io.readers.pool import Pool
from unischema_io.readers.prefetch import Prefetcher
from unischema_io.readers.ranks import resolve_shard
from unischema_io.readers.readable import BaseReader
from unischema_io.readers.sources import open_source, pin_files
from unischema_io.schema import Unischema


def open_reader(source: Any, batch_size: int | None = None, rows: bool = False, **keywords: Any) -> "Reader":
    """`source` is what the front doors take, or a catalog."""
    options = ReaderOptions.from_keywords(keywords)
    if batch_size is not None:
        batch_size = whole_number("batch_size", batch_size, 1)
    shard = resolve_shard(options)
    catalog = source if isinstance(source, Catalog) else open_source(source, options)
    return Reader(Engine(catalog, options, Diagnostics()), shard, batch_size, rows)


class Reader(BaseReader):
    """Yields rows or batches as named tuples. No row is read and no thread runs until first needed."""

    def __init__(self, engine: Engine, shard: tuple[int, int], batch_size: int | None, rows: bool) -> None:
        self._engine, self.batched_output = engine, not rows
        self.cur_shard, self.shard_count = shard
        options = self.options = engine.options
        # 53 bits, which JSON readers that hold numbers as doubles keep whole.
        seed = secrets.randbits(53) if options.seed is None else options.seed
        self._has_own_seed = options.seed is None and self.shard_count > 1
        self._ordering = Ordering(
            options.shuffle, 0 if self._has_own_seed else seed, seed, options.reshard_each_epoch
        )
        self.form = Form(as_rows if rows else as_batches, not rows, batch_size, only_cuts=True)
        self._form = self.form  # That of whoever took the last item. Steps are counted in it.
        self._lock = threading.RLock()
        self._origin = Position.start_of(0)
        self._last_route: Route | None = None  # Of the pass before, whose last items may wait in a prefetch.
        self._items: deque[Any] = deque()
        self._delivered = 0  # Steps since the origin, those in `_items` included.
        self._prefetcher: Prefetcher | None = None
        self._close_pool: Any = None
        self._is_closed = False
        self._is_forked = False
        engine.processes.end_with(self)

    @property
    def schema(self) -> Unischema:
        """The fields of what is yielded."""
        return self._engine.finisher.schema

    @property
    def ngram(self) -> NGram | None:
        """The NGram that was given as `schema_fields`, with the fields that each offset yields."""
        return self._engine.ngram

    @property
    def batch_size(self) -> int | None:
        """The source rows of a full batch, or None for a row reader."""
        return self._layout(self.form, self._engine).batch_size

    @property
    def steps_consumed(self) -> int:
        """The steps taken since the pass began, or since a state was loaded."""
        return self._delivered - len(self._items)

    @property
    def epoch(self) -> int:
        """The epoch of the next item."""
        return self._route.position_after(self.steps_consumed).epoch

    @property
    def engine(self) -> Engine:
        """For adapters: the parts of the read."""
        return self._engine

    @property
    def lock(self) -> AbstractContextManager[Any]:
        """For adapters: held, it keeps other threads from moving the reader between two calls."""
        return self._lock

    @property
    def first_epoch(self) -> int:
        """The epoch with which the pass began."""
        return self._origin.first_epoch

    @property
    def diagnostics(self) -> dict[str, Any]:
        """Time and queue fill for each stage, bytes read, cache hits, and the slowest stage."""
        store = self._engine.catalog.store
        return {
            **self._engine.diagnostics.report(),
            "bytes_read": store.bytes_read,
            "requests": store.requests,
        }

    def __next__(self, form: Form | None = None) -> Any:
        with self._lock:
            if (form or self.form) is not self._form:
                self.converted(form or self.form)
            while True:
                if not self._items:
                    self._refill()
                item = self._items.popleft()
                if item is not SKIPPED:
                    return item

    take = __next__  # For adapters: the next item, in their form.

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The rest of the pass, for DuckDB, polars and other consumers of Arrow. The reader does not move."""
        from unischema_io.readers.interop import to_arrow

        return to_arrow(self).__arrow_c_stream__(requested_schema)

    def close(self) -> None:
        """Stop the workers and free what they hold. The state can still be saved."""
        self._is_closed = True
        self._end_pool()  # Before the lock, which a thread that waits in `next` is holding.
        with self._lock:
            self._pause()
            self._engine.close()

    def reset(self) -> None:
        """Begin a new pass, with the epoch after the last one that was begun."""
        with self._lock:
            route = self._route
            position = route.position_after(self.steps_consumed)
            self._move_to(Position.start_of(position.epoch + position.is_mid_epoch))
            self._last_route = route

    def set_epoch(self, epoch: int) -> None:
        """Begin a pass with this epoch. A state that was just loaded in the same epoch keeps its place."""
        epoch = whole_number("epoch", epoch, 0)
        with self._lock:
            origin = self._origin
            resumes = origin.epoch == epoch and origin.is_mid_epoch and not self.steps_consumed
            self._move_to(replace(origin, first_epoch=epoch) if resumes else Position.start_of(epoch))

    def rewind(self) -> None:
        """Go back to where the pass began, or to the state that was loaded."""
        with self._lock:
            self._move_to(self._origin)

    def state_dict(self, steps_consumed: int | None = None) -> dict[str, Any]:
        """The position as JSON. Behind other prefetching, say how many items of this pass were used."""
        with self._lock:
            if steps_consumed is None:
                steps_consumed = self.steps_consumed
                self._form.check_position(steps_consumed)
            steps = whole_number("steps_consumed", steps_consumed, 0)
            route = (
                self._last_route if self._last_route and steps and not self.steps_consumed else self._route
            )
            if route.length is not None and steps > route.length:
                raise ValueError(f"steps_consumed is {steps}, but this pass has {route.length} steps.")
            catalog = self._engine.catalog
            return Checkpoint(
                data=catalog.fingerprint,
                files=[len(listing.files) for listing in catalog.listings],
                selection=self._selection(self._engine),
                ordering=self._ordering,
                layout=route.layout,
                position=route.shared_position_after(steps),
                rank=self.cur_shard if self._has_own_seed else None,
            ).to_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from a saved position, with its seed. Ranks, batch size and memory limit may differ."""
        saved = Checkpoint.from_dict(state)
        with self._lock:
            engine = self._engine
            catalog = pin_files(engine.catalog, saved.files)
            if catalog.fingerprint != saved.data:
                raise CheckpointError(
                    "The state was saved on other data: the dataset was overwritten, or is another one. "
                    "To go on with this data, start a new epoch with set_epoch()."
                )
            if catalog is not engine.catalog:
                engine = Engine(catalog, self.options, engine.diagnostics)
                engine.processes.end_with(self)
            if self._selection(engine) != saved.selection:
                raise CheckpointError(
                    "The state was saved with another selection or order. Give the same predicate, filters, "
                    "skip_rows, sample_ratio, max_rows, NGram, shuffle and reshard_each_epoch."
                )
            layout = self._layout(self._form, engine)
            position = saved.position_under(layout, self.cur_shard, engine.planner(saved.ordering))
            self._move_to(position)
            self._engine, self._ordering, self._has_own_seed = engine, saved.ordering, saved.rank is not None

    def converted(self, form: Form) -> None:
        """For adapters: have the workers make items of this form, from the same row on."""
        with self._lock:
            if form is self._form:
                return
            self._pause()
            old, new = self._layout(self._form, self._engine), self._layout(form, self._engine)
            if old != new:
                position = self._route.position_after(self._delivered)
                if self._has_own_seed and position.is_mid_epoch:
                    raise CheckpointError(
                        "With shards and seed=None, an epoch that was begun must go on with the same batch "
                        "size. Give the readers a seed, or begin a new epoch with reset()."
                    )
                self._move_to(position.recounted(old, new))
            self._form = form

    def count(self, form: Form, whole: bool = False, rank: int | None = None) -> int:
        """For adapters: `len` in their form, or the length of a whole pass wherever this one began."""
        if self.options.num_epochs is None:
            raise TypeError("A reader with num_epochs=None has no length.")
        if not form.batched and self.options.on_bad_rows == "skip":
            raise TypeError('A row reader with on_bad_rows="skip" has no length. A batch reader has one.')
        route, layout = self._route, self._layout(form, self._engine)
        if rank is not None and rank != route.rank:
            route = replace(route, rank=rank)
        if layout != route.layout:
            route = replace(route, layout=layout, origin=route.origin.recounted(route.layout, layout))
        return route.epoch_steps * self.options.num_epochs if whole else route.length or 0

    def epoch_lengths(self) -> Iterator[int]:
        """The steps that lie ahead in each epoch of the pass, counted from where it began or was loaded."""
        return (last - first for _, first, last in self._route.stretches(0))

    def read_steps(self, first: int, last: int, with_skipped: bool = False) -> Iterator[Any]:
        """The items of some steps of the pass, all in one epoch. Nothing else is read, and nothing moves."""
        plan, start, _ = next(self._route.stretches(first))
        stretches = iter([Stretch(plan, start, start + last - first)])
        return _read(partial(self._engine.start, stretches, self._output, self._ordering), with_skipped)

    @cached_property
    def _route(self) -> Route:
        layout = self._layout(self._form, self._engine)
        planner = self._engine.planner(self._ordering)
        return Route(planner, layout, self.cur_shard, self._origin, self.options.num_epochs)

    @property
    def _output(self) -> Output:
        return Output.of(self._form, self._ordering.seed, not self.batched_output)

    def _layout(self, form: Form, engine: Engine) -> Layout:
        batch_size = (form.batch_size or engine.row_group_batch_size) if form.batched else None
        return engine.layout(self.shard_count, batch_size)

    def _selection(self, engine: Engine) -> str:
        described = [engine.rows.fingerprint, self.options.shuffle, self.options.reshard_each_epoch]
        return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:16]

    def _refill(self) -> None:
        try:
            items = None if self._is_closed else (self._prefetcher or self._start()).next_block()
        except BaseException:
            # The position is kept, so that a later call tries these steps again instead of losing them.
            self._pause()
            if not self._is_closed:
                raise
        if self._is_closed:
            raise RuntimeError("The reader was closed.")
        if items is None:
            self._pause()
            raise StopIteration
        self._items, self._delivered = deque(items), self._delivered + len(items)

    def _start(self) -> Prefetcher:
        if self._is_forked:
            self._engine, self._is_forked = Blueprint.of(self._engine).build(), False
            self._engine.processes.end_with(self)
            vars(self).pop("_route", None)
        _started.add(self)
        stretches = self._route.stretches(self._delivered)
        self._prefetcher, pool = self._engine.start(stretches, self._output, self._ordering)
        # The collector may run on one of the pool's own threads, which cannot wait for itself.
        self._close_pool = weakref.finalize(self, pool.close, wait=False)
        return self._prefetcher

    def _leave_parent(self) -> None:
        """In a fork the workers are gone, and what they had locked or begun stays so."""
        if self._close_pool:
            self._close_pool.detach()
        self._lock, self._prefetcher, self._is_forked = threading.RLock(), None, True

    def _end_pool(self) -> None:
        pending = self._close_pool and self._close_pool.peek()
        if pending:
            pending[1]()
            self._close_pool.detach()

    def _pause(self) -> None:
        self._end_pool()
        self._prefetcher, self._items, self._delivered = None, deque(), self.steps_consumed

    def _move_to(self, origin: Position) -> None:
        self._pause()
        self._origin, self._delivered, self._last_route = origin, 0, None
        vars(self).pop("_route", None)


def _read(start: Callable[[], tuple[Prefetcher, Pool]], with_skipped: bool) -> Iterator[Any]:
    prefetcher, pool = start()
    with pool:
        for items in iter(prefetcher.next_block, None):
            yield from (item for item in items if with_skipped or item is not SKIPPED)


def _after_fork() -> None:
    for reader in _started:
        reader._leave_parent()


_started: weakref.WeakSet[Reader] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
