"""Stored rows as the source of a pipeline, and what is pushed down to them."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io.arguments import first_repeat, whole_number
from unischema_io.datasets.neighbours import Neighbours
from unischema_io.datasets.picking import Picker, PickingEngine
from unischema_io.datasets.stages.base import Stage, as_calls
from unischema_io.datasets.stages.ordering import View
from unischema_io.errors import DatasetError, DecodeError
from unischema_io.formats.catalog import Catalog
from unischema_io.predicates import Predicate
from unischema_io.readers.blocks import Block, Form, lazy_cells
from unischema_io.readers.cache.keys import file_keys
from unischema_io.readers.diagnostics import Diagnostics
from unischema_io.readers.engine import Engine
from unischema_io.readers.finishing import Output
from unischema_io.readers.options import WHERE, ReaderOptions
from unischema_io.readers.pool import Pool
from unischema_io.readers.prefetch import Task
from unischema_io.readers.ranks import resolve_shard
from unischema_io.readers.reader import Reader
from unischema_io.schema import Unischema

_FEW_ROWS = 1024  # No threads are started for so few.
_SELECTING = ("predicate", "filters", "rowgroup_selector", "skip_rows", "max_rows", "sample_ratio")


def _as_dicts(block: Block) -> list[Any]:
    rows = zip(*map(lazy_cells, block.columns.values()), strict=True)
    return list(map(dict, map(zip, repeat(tuple(block.columns)), rows)))


_DICTS, _FOR_ROWS = (
    Form(_as_dicts, False, only_cuts=True),
    partial(Output, _as_dicts, True, is_row_reader=True),
)


@dataclass(eq=False, repr=False)
class Stored(Stage):
    """Every row of a catalog, as a dict. A row's position is its id."""

    catalog: Catalog
    options: ReaderOptions
    key: str | None

    @cached_property
    def size(self) -> int:
        return int(self.catalog.rows.sum())

    @property
    def schema(self) -> Unischema:
        return self._opened()[0].finisher.schema

    def settings(self) -> str:
        roots = [self.catalog.store.url(listing.root) for listing in self.catalog.listings]
        fields = "" if self.options.schema_fields is None else f", fields={list(self.schema.fields)}"
        return f"{roots[0]!r}{', ...' * (len(roots) > 1)}{fields}, len={self.size}"

    def __iter__(self) -> Iterator[Any]:
        return self._read(None)

    def at(self, position: int) -> Any:
        self._opened()
        return self._neighbours.row(position) or super().at(position)

    def take(self, positions: np.ndarray, deferred: bool = False) -> Iterator[Any]:
        if deferred:
            return self._calls(positions)
        return self._read_here(positions) if len(positions) <= _FEW_ROWS else self._read(positions)

    def keys(self, unique: bool = True) -> tuple[str, ...]:
        if self.key is None:
            return super().keys()
        if unique and self._repeated_key is not None:
            raise DatasetError(f"Field {self.key!r} is no key: {self._repeated_key!r} comes twice in {self}.")
        return self._keys

    def for_each_row(self, values_of: Callable[[Any], np.ndarray]) -> np.ndarray:
        return values_of(self)

    def identity(self) -> Any:
        catalog, options = self.catalog, self.options
        files = file_keys(catalog.store, catalog.listings, catalog.format, catalog.format_options)
        return files, self.schema.to_json(), self.key, options.fill_nulls, options.augment, options.seed

    def with_fields(self, fields: Any) -> "Stored":
        chosen = list(self.schema.create_schema_view(fields).fields)
        stored = self.catalog.schema.create_schema_view(self.options.schema_fields or ".*").fields

        def narrowed(option: Any) -> Any:
            is_by_name = isinstance(option, Mapping)
            return {name: value for name, value in option.items() if name in chosen} if is_by_name else option

        options = replace(
            self.options,
            schema_fields=[stored[name] for name in chosen if name in stored],
            with_row_id=not stored.keys() >= set(chosen) and self.options.with_row_id,
            augment=narrowed(self.options.augment),
            fill_nulls=narrowed(self.options.fill_nulls),
        )
        return replace(self, options=options)

    def matches(self, predicate: Predicate) -> np.ndarray:
        """Reads only the predicate's columns, and only of pieces that statistics do not settle."""
        options = replace(self.options, predicate=predicate)
        engine = Engine(self._own_catalog(), options, Diagnostics())
        catalog, mask = engine.catalog, np.zeros(self.size, bool)
        counts = engine.selection.counts
        only_ids = engine.selection.of_columns([])
        for piece in np.flatnonzero(counts).tolist():
            if counts[piece] == catalog.rows[piece]:
                mask[catalog.first_row_id[piece] :][: counts[piece]] = True
            else:
                for batch in only_ids.read(piece):
                    mask[arrays.view(batch.column(0), np.int64)] = True
        engine.close()
        return mask

    def reader(self, ids: np.ndarray | None, batch_size: int | None, rows: bool, **changes: Any) -> Reader:
        if refused := [name for name in _SELECTING if name in changes]:
            raise TypeError(f"A Dataset's reader takes no {refused[0]}. Filter or slice the Dataset first.")
        if refused := [name for name in WHERE if name in changes]:
            raise TypeError(f"A Dataset's reader takes no {refused[0]}. Give it to open_dataset.")
        options = ReaderOptions.from_keywords(vars(self.options) | changes)
        catalog = self._own_catalog()
        size = None if batch_size is None else whole_number("batch_size", batch_size, 1)
        engine = (
            Engine(catalog, options, Diagnostics()) if ids is None else PickingEngine(catalog, options, ids)
        )
        return Reader(engine, resolve_shard(options), size, rows)

    def stored_batches(self, ids: np.ndarray, schema: Unischema) -> Iterator[pa.RecordBatch] | None:
        """The rows as they are stored, if that is how `schema` would store them."""
        own = self.catalog.schema.fields
        is_plain = not (self.options.augment or self.options.with_row_id) and self.options.fill_nulls is None
        if not is_plain or not schema.fields.keys() == self.schema.fields.keys() <= own.keys():
            return None
        if Unischema(schema.name, [own[name] for name in schema.fields]).to_json() != schema.to_json():
            return None
        return self._copied(PickingEngine(self._own_catalog(), self.options, ids))

    def _copied(self, engine: PickingEngine) -> Iterator[pa.RecordBatch]:
        for piece in range(len(engine.rows.counts)):
            for batch in engine.rows.read(piece):
                if (bad := int(arrays.view(batch.columns[-1], np.int64).min())) < 0:
                    raise DecodeError(f"Cannot read {engine.catalog.describe_row(bad)}.")
                yield batch
        engine.close()

    def _read(self, ids: np.ndarray | None) -> Iterator[Any]:
        with self.reader(ids, None, True) as reader:
            reader.form = _DICTS
            reader.converted(_DICTS)
            yield from reader.read_steps(0, len(reader)) if len(reader) else ()

    def _read_here(self, ids: np.ndarray) -> Iterator[Any]:
        if len(ids):
            engine, picker, pool = self._opened()
            output, task = _FOR_ROWS(self.options.seed or 0), Task(0, [1] * len(ids))
            yield from engine.finisher.finish(output, picker.scattered(ids), task, pool)[0]

    def _calls(self, ids: np.ndarray) -> Iterator[Callable[[], Any]]:
        """A bad row spoils the block that it is read with, so the next rows go one by one."""
        done = 0
        while done < len(ids):
            try:
                for call in as_calls(self.take(ids[done:])):
                    done += 1
                    yield call
            except DecodeError:
                yield from (partial(self.at, row) for row in ids[done : done + _FEW_ROWS].tolist())
                done += _FEW_ROWS

    @cached_property
    def _keys(self) -> tuple[str, ...]:
        plain = {"with_row_id": False, "augment": None, "fill_nulls": None, "decode": True}
        with self.reader(None, None, False, schema_fields=[self.key], **plain) as reader:
            batches = list(reader)
        if any(np.ma.is_masked(column) for (column,) in batches):
            raise DatasetError(f"Field {self.key!r} is no key: it has nulls in {self}.")
        return tuple(str(key) for (column,) in batches for key in column.tolist())

    @cached_property
    def _repeated_key(self) -> str | None:
        return first_repeat(self._keys)

    def _opened(self) -> tuple[Engine, Picker, Pool]:
        """What this process reads a few rows with."""
        if vars(self).get("_process") != os.getpid():
            options = replace(self.options, reader_pool_type="dummy")
            engine = Engine(self._own_catalog(), options, Diagnostics())
            self._parts = engine, Picker(engine), Pool(0, False)
            self._neighbours, self._process = Neighbours(*self._parts), os.getpid()
        return self._parts

    def _own_catalog(self) -> Catalog:
        return self.catalog if self.catalog.store.is_local else self.catalog.reconnected()


@dataclass(eq=False, repr=False)
class Where(View):
    """The stored rows that a predicate keeps. They are found when first needed."""

    predicate: Predicate

    @cached_property
    def positions(self) -> np.ndarray:  # type: ignore[override]
        return np.flatnonzero(self.input.for_each_row(lambda source: source.matches(self.predicate)))

    def __str__(self) -> str:
        return f"FilterDataset({self.predicate!r})"

    def identity(self) -> Any:
        return self.positions, self.input.identity()


def stored_sources(stage: Stage) -> list[Stored]:
    """The sources, if every example is a stored row that nothing has changed."""
    sources = stage.sources()
    stored = [source for source in sources if isinstance(source, Stored)]
    return stored if len(stored) == len(sources) else []


def only_source(stage: Stage) -> Stored | None:
    """The source, if all examples are its unchanged rows."""
    sources = stored_sources(stage)
    same = {
        (id(each.catalog), each.key, each.schema.to_json(), id(each.options.augment or None))
        for each in sources
    }
    return sources[0] if len(same) == 1 else None


def row_ids(stage: Stage) -> np.ndarray:
    return stage.for_each_row(lambda source: np.arange(source.size))


def with_fields(stage: Stage, fields: Any) -> Stage:
    if isinstance(stage, Stored):
        return stage.with_fields(fields)
    return stage.over(with_fields(each, fields) for each in stage.inputs)
