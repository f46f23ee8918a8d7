"""Puts the parts of a read together for one pipe, as `Engine` does for a dataset."""

from collections.abc import Iterator
from concurrent.futures import Future
from functools import cached_property
from typing import Any

import pyarrow as pa

from unischema_io.errors import NoDataAvailableError, SchemaError
from unischema_io.formats.piped import piped_format
from unischema_io.formats.streams import ByteStream
from unischema_io.formats.unify import widened
from unischema_io.predicates import as_predicate
from unischema_io.readers.budget import Budget
from unischema_io.readers.diagnostics import Diagnostics
from unischema_io.readers.finishing import Finisher, Output
from unischema_io.readers.ngram import NGram
from unischema_io.readers.options import ReaderOptions
from unischema_io.readers.pipes import stages
from unischema_io.readers.pipes.fifo import Fifo, SageMakerPipe
from unischema_io.readers.pipes.supply import Supply
from unischema_io.readers.pool import Pool
from unischema_io.readers.prefetch import Task
from unischema_io.readers.processes import Processes
from unischema_io.readers.selection import ROW_ID
from unischema_io.readers.skipping import Skipper
from unischema_io.schema import Unischema

_BATCH_BYTES, _WINDOW_BYTES = 2**21, 2**26


class Channel:
    def __init__(self, pipe: SageMakerPipe, options: ReaderOptions) -> None:
        _check_options(options)
        self.budget, self.diagnostics = Budget(options.memory_limit), Diagnostics()
        self.processes = Processes(options.reader_pool_type == "process")
        self._pipe, self._options = pipe, options
        self._format = piped_format(options.format, options.format_options or {})
        self._predicate = as_predicate(options.predicate, options.filters)
        self._fifos: list[Fifo] = []
        self._unread: Fifo | None = None  # Opened for its schema.
        self._supply: Supply | None = None

    @property
    def bytes_read(self) -> int:
        return sum(fifo.bytes_read for fifo in self._fifos)

    @cached_property
    def finisher(self) -> Finisher:
        """The first use waits for the start of the first epoch, which tells the schema."""
        view, path = self._view, self._pipe.path
        return Finisher(
            view, self._options, lambda row: f"{path}, row {row}", self.diagnostics, self.processes.offload
        )

    def supply(self, key: int) -> Supply:
        """The rows of the epoch that is under way, else of the next one, shuffled by `key`."""
        if self._supply is None:
            schema, _ = self._schema, self.finisher  # A wrong option is reported before any row is taken.
            predicate = None if self._predicate is None else self._predicate.bind(schema)
            names = list(self._view.fields)
            read = list(dict.fromkeys([*names, *(predicate.fields if predicate else ())]))
            stored = schema.as_arrow_schema()
            columns = pa.schema({name: widened(stored.field(name).type) for name in read})
            fifo, self._unread = self._unread or self._open()[0], None
            skipper = Skipper(self._options.on_bad_rows == "skip", self.diagnostics)
            batches = _timed(
                self._format.read(read, min(_BATCH_BYTES, self.budget.limit // 64)), self.diagnostics
            )
            batches = stages.numbered(batches, columns, skipper, fifo.path)
            batches = stages.selected(batches, predicate, self._options, fifo.path)
            batches = (batch.select([*names, ROW_ID.name]) for batch in batches)
            if self._options.shuffle:
                rows, size = self._pipe.shuffle_window, self.budget.window_bytes
                batches = stages.shuffled(batches, key, rows, size if rows else min(size, _WINDOW_BYTES))
            self._supply = Supply(batches, fifo)
        return self._supply

    def start(
        self, output: Output, stored: pa.RecordBatch, task: Task, pool: Pool
    ) -> Future[tuple[list[Any], int]]:
        """Have a worker turn stored rows into items."""
        finisher = self.finisher
        self.processes.start(pool.workers)

        def finish() -> tuple[list[Any], int]:
            self.processes.attend(pool)
            items, size = finisher.finish(output, stored, task, pool)
            return list(items), size

        return pool.compute(finish)

    def end_epoch(self) -> None:
        supply, self._supply = self._supply, None
        if supply is not None:
            supply.close()

    def close(self) -> None:
        self.end_epoch()
        for fifo in self._fifos[-1:]:
            fifo.close()
        self.processes.close()

    @cached_property
    def _schema(self) -> Unischema:
        self._unread, schema = self._open()
        return schema

    @cached_property
    def _view(self) -> Unischema:
        chosen = self._options.schema_fields
        view = self._schema if chosen is None else self._schema.create_schema_view(chosen)
        if not view.fields:
            raise SchemaError("schema_fields selects no field.")
        return view

    def _open(self) -> tuple[Fifo, Unischema]:
        self._fifos.append(fifo := self._pipe.open_next())
        try:
            schema = self._format.open(ByteStream(fifo.blocks()), fifo.path)
            if not schema.fields:
                raise NoDataAvailableError(f"{fifo.path} ended before it had given a row that could be read.")
        except BaseException:
            fifo.close()
            raise
        return fifo, schema


def _timed(batches: Iterator[pa.RecordBatch], diagnostics: Diagnostics) -> Iterator[pa.RecordBatch]:
    while True:
        with diagnostics.timing("read"):
            batch = next(batches, None)
        if batch is None:
            return
        yield batch


def _check_options(options: ReaderOptions) -> None:
    if options.cur_shard not in (None, 0) or options.shard_count not in (None, 1):
        raise ValueError(
            "A pipe cannot be cut into shards, since its rows cannot be counted. Let SageMaker divide the "
            "channel (ShardedByS3Key, or a channel for each process), and pass shard_count=1."
        )
    refused = {
        'shuffle="global"': options.shuffle == "global",
        "a cache": options.cache_type,
        "an NGram": isinstance(options.schema_fields, NGram),
        "rowgroup_selector": options.rowgroup_selector,
        "version": options.version is not None,
    }
    if name := next((name for name, is_given in refused.items() if is_given), None):
        raise ValueError(
            f"A pipe is read once from front to back, so it cannot go with {name}. Use File mode."
        )
