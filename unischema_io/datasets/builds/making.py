"""Turns the parts of a split into files, here or on a cluster."""

import copy
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.arrays import single_array
from unischema_io.codecs import codec_for
from unischema_io.cores import usable_cores
from unischema_io.datasets.builds.features import Feature
from unischema_io.datasets.builds.preprocessors import Preprocessor
from unischema_io.datasets.builds.sources import Part, Stamp, stamp
from unischema_io.errors import CellError, EncodeError, TransformError
from unischema_io.extras import require
from unischema_io.readers.pool import Pool
from unischema_io.storage.paths import join, lies_in, parent_of
from unischema_io.storage.store import Store, scheme_of
from unischema_io.writing.chunks import CHUNK_BYTES
from unischema_io.writing.partition import write_encoded
from unischema_io.writing.progress import advancing
from unischema_io.writing.task import PartitionResult, WriteTask
from unischema_io.writing.values import size_of, snapshot

_CHUNK_ROWS = 4096


@dataclass
class Maker:
    """One attempt at some parts. It notes which keys had a value, and which files the records named."""

    task: WriteTask
    features: Sequence[Feature]
    preprocessors: Sequence[Preprocessor]
    files_root: str
    filled: set[str] = field(default_factory=set)
    named_files: dict[str, Stamp] = field(default_factory=dict)
    emitted: int = 0

    def batches(self, parts: Sequence[Part]) -> Iterator[pa.RecordBatch]:
        kinds = {feature.key: feature.plain_type for feature in self.features}
        is_plain = not self.preprocessors and None not in kinds.values() and len(kinds) == len(self.features)
        for part in parts:
            done = 0
            with suppress(ValueError, NotImplementedError, CellError):  # Row by row, the fault gets its line.
                for batch in part.columns(pa.schema(kinds)) if is_plain else ():
                    self.filled.update(key for key in kinds if batch[key].null_count < len(batch))
                    yield self._stored([_encoded(f, f.of_column(batch[f.key])) for f in self.features])
                    done += len(batch)
            yield from self._row_by_row(part, done)

    def _row_by_row(self, part: Part, skipped: int) -> Iterator[pa.RecordBatch]:
        rows, places, size = [], [], 0
        spelled = [f.key for f in self.features if f.field.numpy_dtype in (np.str_, Decimal)]
        for place, record in part.records(skipped, spelled):
            for example in self._examples(part, place, record):
                rows.append(row := self._row(part, place, example))
                places.append(place)
                size += sum(map(size_of, row))
                if len(rows) >= _CHUNK_ROWS or size >= CHUNK_BYTES:
                    yield self._chunk(part, rows, places)
                    rows, places, size = [], [], 0
        if rows:
            yield self._chunk(part, rows, places)

    def _examples(self, part: Part, place: int, record: Any) -> Iterator[Any]:
        if not self.preprocessors:
            if part.format in ("text", "textlines"):
                record = {self.features[0].key if len(self.features) == 1 else "text": record}
            yield from record if isinstance(record, list) and part.format == "json" else [record]
        for preprocessor in self.preprocessors:
            own = record if preprocessor is self.preprocessors[-1] else copy.deepcopy(record)
            try:
                examples = preprocessor(own, self.emitted)
            except Exception as error:
                failed = f"The preprocessor {preprocessor.name} failed on {part.describe(place)}"
                raise TransformError(f"{failed}: {error!r}") from error
            self.emitted += len(examples)
            yield from examples

    def _row(self, part: Part, place: int, example: Any) -> list[Any]:
        if type(example) is not dict and not isinstance(example, Mapping):
            raise EncodeError(f"Cannot build {part.describe(place)}: {example!r:.60} has no keys and values.")
        row, load = [], partial(self._load, part, place)
        for feature in self.features:
            if (value := example.get(feature.key)) is not None:
                self.filled.add(feature.key)
            try:
                row.append(snapshot(feature.of_value(value, load)))
            except (ValueError, TypeError, FileNotFoundError) as error:
                raise _refusal(part, place, feature, str(error)) from error
        return row

    def _load(self, part: Part, place: int, name: Any) -> bytes:
        """A relative path begins at the folder of the file that has the record."""
        store, name = part.store, os.fspath(name)
        folder = parent_of(part.file_at(place).path)
        is_whole = "://" in name or (store.is_local and os.path.isabs(name))
        path = store.resolve(name) if is_whole else os.path.normpath(join(folder, name))
        if not lies_in(path, folder) and not self._is_allowed(store, path):
            raise ValueError(
                f"{name!r} is outside the folders of its file and of the config. If that is meant, let the "
                "config's files_root be a folder that holds it"
            )
        if (file := store.stat(path)) is None:
            raise store.not_found(path)
        content = store.read_ranges(file, [(0, file.size)])[0].to_pybytes()
        self.named_files[store.url(path)] = stamp(store, file, content=content)
        return content

    def _is_allowed(self, store: Store, path: str) -> bool:
        is_local = not scheme_of(self.files_root)
        return is_local == store.is_local and lies_in(path, store.resolve(self.files_root))

    def _chunk(self, part: Part, rows: list[list[Any]], places: list[int]) -> pa.RecordBatch:
        columns = []
        for feature, values in zip(self.features, zip(*rows, strict=True), strict=True):
            try:
                columns.append(_encoded(feature, list(values)))
            except CellError as error:
                raise _refusal(part, places[error.index], feature, error.reason) from None
        return self._stored(columns)

    def _stored(self, columns: list[pa.Array]) -> pa.RecordBatch:
        return pa.RecordBatch.from_arrays(columns, schema=self.task.schema.as_arrow_schema())


Made = tuple[PartitionResult, set[str], dict[str, Stamp]]


def make_files(
    new_maker: Callable[[], Maker], parts: Sequence[Part], engine: str, advance: Callable[[int], object]
) -> list[Made]:
    preprocessors = new_maker().preprocessors
    # `idx` counts through the whole split, and threads would gain a Python function nothing.
    is_serial = any(each.counts for each in preprocessors) or (engine == "local" and bool(preprocessors))
    groups = list(enumerate([parts] if is_serial else [[part] for part in parts]))
    if engine == "local":
        return _on_threads(partial(_make, new_maker, advance), groups, 0 if is_serial else usable_cores())
    made = (_on_spark if engine == "spark" else _on_dask)(partial(_make, new_maker, int), groups)
    advance(sum(result.num_rows for result, _, _ in made))
    return made


def _make(new_maker: Callable[[], Maker], advance: Callable[[int], object], group: Any) -> Made:
    (index, parts), maker = group, new_maker()
    result = write_encoded(maker.task, advancing(maker.batches(parts), advance), index)
    return result, maker.filled, maker.named_files


def _on_threads(work: Callable[[Any], Made], groups: list[Any], threads: int) -> list[Made]:
    with Pool(threads, is_remote=False) as pool:
        return [future.result() for future in [pool.compute(work, group) for group in groups]]


def _on_spark(work: Callable[[Any], Made], groups: list[Any]) -> list[Made]:
    session = require("pyspark.sql", "spark").SparkSession.builder.getOrCreate()
    from unischema_io.spark_jobs.spark import spread
    from unischema_io.spark_jobs.spark_errors import receiving_errors, sending_errors

    def run(group: Any) -> list[Made]:
        with sending_errors():
            return [work(group)]

    with receiving_errors():
        return spread(session, groups, run).collect()


def _on_dask(work: Callable[[Any], Made], groups: list[Any]) -> list[Made]:
    dask = require("dask", "dask")
    return list(dask.compute(*(dask.delayed(partial(work, group), pure=False)() for group in groups)))


def _encoded(feature: Feature, values: Any) -> pa.Array:
    return single_array(codec_for(feature.field).encode_column(feature.field, values))


def _refusal(part: Part, place: int, feature: Feature, reason: str) -> EncodeError:
    return EncodeError(f"Cannot build {part.describe(place)}, feature {feature.field.name!r}: {reason}")
