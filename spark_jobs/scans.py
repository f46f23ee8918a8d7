"""Cuts one version of a dataset into stretches that executors read by themselves."""

import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from math import ceil, prod
from typing import Any

import numpy as np
import pyarrow as pa

from unischema_io.arguments import whole_number
from unischema_io.codecs import CompressedImageCodec, CompressedNdarrayCodec
from unischema_io.formats.catalog import Catalog
from unischema_io.named_tuples import Record
from unischema_io.predicates import as_predicate
from unischema_io.readers.options import WHERE, ReaderOptions
from unischema_io.readers.reader import Reader, open_reader
from unischema_io.readers.sources import open_source
from unischema_io.schema import Unischema

_WHAT = ("schema_fields", "predicate", "filters", "decode", "on_bad_rows")
_PARTITION_BYTES = 128 << 20
_BATCH_BYTES = 8 << 20
_MEMORY_LIMIT = 256 << 20
_COMPRESSION_RATIO = 16  # About that of a photo.


@dataclass(frozen=True, repr=False)
class Scan:
    """The rows from `start` in the catalog's first piece to `stop` in its last."""

    catalog: Catalog
    start: int
    stop: int
    options: Mapping[str, Any]
    batch_rows: int
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __dask_tokenize__(self) -> str:
        return self.token

    def rows(self, threads: int = 1) -> Iterator[Record]:
        with self._open(None, threads, {}) as reader:
            yield from reader

    def batches(self, threads: int = 1, **options: Any) -> Iterator[Record]:
        with self._open(self.batch_rows, threads, options) as reader:
            yield from reader

    def stored_batches(self, columns: pa.Schema) -> Iterator[pa.RecordBatch]:
        """Every row as it is stored, whatever the options."""
        position, end = 0, int(self.catalog.rows[:-1].sum()) + self.stop
        for piece in range(len(self.catalog.rows)):
            for batch in self.catalog.read(piece, columns, self.batch_rows):
                if position >= end:
                    return
                if position + len(batch) > self.start:
                    yield batch[max(0, self.start - position) : end - position]
                position += len(batch)

    def _open(self, batch_size: int | None, threads: int, options: Mapping[str, Any]) -> Reader:
        # A reader skips and stops after its predicate. The scans that share a piece divide its matches
        # in the proportion of its rows.
        catalog, last = self.catalog, len(self.catalog.rows) - 1
        skipped = self._matches([0]) * self.start // int(catalog.rows[0]) if self.start else 0
        count = None
        if last >= 0 and self.stop < catalog.rows[last]:
            count = (
                self._matches(range(last))
                + self._matches([last]) * self.stop // int(catalog.rows[last])
                - skipped
            )
        return open_reader(
            catalog,
            batch_size,
            rows=batch_size is None,
            **{**self.options, **options},
            shuffle=False,
            skip_rows=skipped,
            max_rows=count,
            workers_count=threads,
            memory_limit=_MEMORY_LIMIT,
        )

    def _matches(self, pieces: Any) -> int:
        chosen = {name: self.options.get(name) for name in ("predicate", "filters")}
        with open_reader(
            self.catalog.subset(pieces), rows=True, shuffle=False, workers_count=1, **chosen
        ) as reader:
            return len(reader)


def plan_scans(
    source: Any, options: Mapping[str, Any], partitions: int | None, cores: int = 1
) -> tuple[Unischema, list[Scan]]:
    """The schema of what is read, and at least one scan. They hold the files of this moment.

    Without `partitions` each scan decodes to about 128 MB, or less to keep `cores` busy.
    """
    checked = ReaderOptions.from_keywords(options)
    if unfit := [name for name in options if name not in WHERE + _WHAT]:
        raise TypeError(
            f"{unfit[0]} does not apply to a distributed read, which takes {', '.join(_WHAT + WHERE)}. "
            "Use Spark's or Dask's own operations on the result."
        )
    catalog = source if isinstance(source, Catalog) else open_source(source, checked)
    what = {name: value for name, value in options.items() if name in _WHAT}
    with open_reader(catalog, **what) as reader:
        schema = reader.schema
    may_match = catalog.rows > 0
    if may_match.any() and (predicate := as_predicate(checked.predicate, checked.filters)) is not None:
        may_match &= predicate.bind(catalog.schema).prune(catalog.rows, catalog.statistics)[0]
    pieces = np.flatnonzero(may_match)
    if not len(pieces):
        return schema, [Scan(catalog.subset([]), 0, 0, what, 1)]
    rows = catalog.rows[pieces]
    sizes = _decoded_bytes(schema, rows, catalog.bytes[pieces])
    if partitions is None:
        partitions = max(ceil(sizes.sum() / _PARTITION_BYTES), min(cores, len(pieces)))
    count = min(whole_number("partitions", partitions, 1), int(rows.sum()))
    row_starts, size_starts = np.cumsum([0, *rows]), np.cumsum([0, *sizes])
    cuts = (
        np.interp(np.linspace(0, size_starts[-1], count + 1), size_starts, row_starts)
        .round()
        .astype(np.int64)
    )
    scans = []
    for start, stop in pairwise(np.unique(cuts).tolist()):
        first, last = np.searchsorted(row_starts, [start, stop - 1], "right") - 1
        own = slice(first, last + 1)
        batch_rows = max(1, int(_BATCH_BYTES / (sizes[own] / rows[own]).max()))
        offsets = int(start - row_starts[first]), int(stop - row_starts[last])
        scans.append(Scan(catalog.subset(pieces[own]), *offsets, what, batch_rows))
    return schema, scans


def _decoded_bytes(schema: Unischema, rows: np.ndarray, stored_bytes: np.ndarray) -> np.ndarray:
    """An estimate for each piece."""
    fields = schema.fields.values()
    fixed = sum(prod(size or 0 for size in each.shape) * each.dtype.itemsize for each in fields)
    compressed = [
        each for each in fields if isinstance(each.codec, CompressedImageCodec | CompressedNdarrayCodec)
    ]
    ratio = _COMPRESSION_RATIO if any(None in each.shape for each in compressed) else 1
    return np.maximum(stored_bytes * ratio, rows * max(1, fixed))
