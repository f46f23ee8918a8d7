"""Puts the parts of a read together for one dataset and one set of options. It has no position."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.errors import SchemaError
from unischema_io.formats.catalog import Catalog
from unischema_io.predicates import as_predicate
from unischema_io.readers.budget import Budget
from unischema_io.readers.diagnostics import Diagnostics
from unischema_io.readers.feed import Feed, RowFeed
from unischema_io.readers.finishing import Finisher, Output
from unischema_io.readers.ngram import NGram, WindowFinisher, WindowRows
from unischema_io.readers.options import ReaderOptions
from unischema_io.readers.planning.plan import Layout, Ordering, Planner, Stretch
from unischema_io.readers.pool import Pool
from unischema_io.readers.prefetch import Finished, Prefetcher, Task
from unischema_io.readers.processes import Processes
from unischema_io.readers.selection import Selection


@dataclass(frozen=True)
class Blueprint:
    """What it takes to make an engine for the same rows, without listing or counting them again."""

    catalog: Catalog
    options: ReaderOptions
    matches: tuple[np.ndarray, np.ndarray]
    fingerprint: list[object]  # A function's own may change as it is called, or on its way to a process.

    @classmethod
    def of(cls, engine: "Engine") -> "Blueprint":
        return cls(engine.catalog, engine.options, engine.selection.matches, engine.selection.fingerprint)

    def build(self, **changes: Any) -> "Engine":
        """With these options changed. It shares no lock, connection or worker process with any other."""
        engine = Engine(self.catalog.reconnected(), replace(self.options, **changes), Diagnostics())
        engine.selection.matches, engine.selection.fingerprint = self.matches, self.fingerprint
        return engine


class Engine:
    def __init__(self, catalog: Catalog, options: ReaderOptions, diagnostics: Diagnostics) -> None:
        self.catalog, self.options, self.diagnostics = catalog, options, diagnostics
        self.budget = Budget(options.memory_limit)
        stored = catalog.schema
        ngram = copy.copy(options.schema_fields) if isinstance(options.schema_fields, NGram) else None
        if ngram is not None:
            ngram.resolve_regex_field_names(stored)
            stored = stored.create_schema_view(ngram.get_field_names_at_all_timesteps())
        elif options.schema_fields is not None:
            stored = stored.create_schema_view(options.schema_fields)
        predicate = as_predicate(options.predicate, options.filters)
        bound = None if predicate is None else predicate.bind(catalog.schema)
        self.cache = None
        if options.cache_type:
            from unischema_io.readers.cache import Cache

            self.cache = Cache(
                catalog, list(stored.fields), bound.fields if bound else (), options, diagnostics
            )
        pieces = self.cache.pieces if self.cache else catalog
        rows = Selection(catalog, pieces, list(stored.as_arrow_schema()), bound, options, diagnostics)
        self.selection = rows
        self.processes = Processes(options.reader_pool_type == "process")
        finisher = partial(
            Finisher,
            describe_row=catalog.describe_row,
            diagnostics=diagnostics,
            offload=self.processes.offload,
        )
        self.rows: Selection | WindowRows
        self.finisher: Finisher | WindowFinisher
        if ngram is None:
            self.rows, self.finisher, self.ngram = rows, finisher(stored, options), None
            self._piece_bytes = catalog.bytes
        else:
            self.finisher = WindowFinisher(ngram, stored, options, finisher, diagnostics)
            self.rows = WindowRows(catalog, rows, ngram, self.finisher.stored, options, diagnostics)
            self.ngram, self._piece_bytes = self.finisher.ngram, catalog.bytes * self.rows.copies
        if not self.finisher.schema.fields and options.schema_fields is not None:
            raise SchemaError("schema_fields selects no field.")
        if self.cache and options.cache_decoded:
            for fields, decoder in self.finisher.decoders:
                self.cache.keep_pixels(fields, decoder)

    @cached_property
    def row_group_batch_size(self) -> int:
        """The rows of a typical piece, or fewer if those would not fit the budget."""
        counts = np.sort(self.rows.counts[self.rows.counts > 0])
        if not len(counts):
            return 1
        row_bytes = self._piece_bytes.sum() / self.catalog.rows.sum()
        return max(
            1, min(int(counts[len(counts) // 2]), int(self.budget.window_bytes / 2 / max(row_bytes, 1)))
        )

    def layout(self, shard_count: int, batch_size: int | None) -> Layout:
        stream_bytes = self.budget.stream_bytes(len(self.rows.columns) - 1)
        return Layout(
            shard_count, batch_size, self.options.last_batch, self.budget.window_bytes, stream_bytes
        )

    def planner(self, ordering: Ordering) -> Planner:
        if self.cache and self.options.shuffle == "global":
            return self.cache.global_planner(self.rows, ordering)
        return Planner(self.rows.counts, self.catalog.rows, self._piece_bytes, ordering)

    def start(
        self, stretches: Iterator[Stretch], output: Output, ordering: Ordering
    ) -> tuple[Prefetcher, Pool]:
        pool = Pool.for_options(self.options, self.catalog.store.is_local)
        self.processes.start(pool.workers)
        finish = partial(self._finish, output)
        open_feed = partial(self._open_feed, ordering, pool)
        try:
            return Prefetcher(open_feed, stretches, finish, pool, self.budget, self.diagnostics), pool
        except BaseException:
            pool.close()
            raise

    def close(self) -> None:
        self.processes.close()
        if self.cache:
            self.cache.close()

    def _finish(self, output: Output, batch: pa.RecordBatch, task: Task, pool: Pool) -> Finished:
        self.processes.attend(pool)
        return self.finisher.finish(output, batch, task, pool)

    def _open_feed(self, ordering: Ordering, pool: Pool, stretches: Iterator[Stretch]) -> RowFeed:
        if self.cache and self.options.shuffle == "global":
            selection = self.rows.fingerprint, self.rows.digest
            return self.cache.global_feed(self.rows, selection, ordering, pool, stretches)
        return Feed(self.rows, pool, 2 * self.budget.window_bytes, self.diagnostics, stretches)
