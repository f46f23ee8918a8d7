"""Presents windows to the engine as if they were rows, so that they are planned and shuffled as rows are.

A window belongs to the piece in which it starts.
"""

import zlib
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import pairwise

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io.codecs import codec_for
from unischema_io.errors import CellError, TimestampError
from unischema_io.fields import UnischemaField
from unischema_io.formats.catalog import Catalog
from unischema_io.readers.budget import Budget
from unischema_io.readers.diagnostics import Diagnostics
from unischema_io.readers.ngram.spec import NGram
from unischema_io.readers.ngram.starts import StartFinder, largest_gap
from unischema_io.readers.options import ReaderOptions
from unischema_io.readers.pool import Pool
from unischema_io.readers.selection import ROW_ID, Selection, set_bits


class WindowRows:
    """For each offset in turn, its batches have that offset's stored columns and then its rows' ids."""

    def __init__(
        self,
        catalog: Catalog,
        selection: Selection,
        ngram: NGram,
        stored: Mapping[int, list[str]],
        options: ReaderOptions,
        diagnostics: Diagnostics,
    ) -> None:
        assert isinstance(ngram.timestamp_field, UnischemaField)
        self._catalog, self._selection, self._ngram = catalog, selection, ngram
        self._options, self._diagnostics = options, diagnostics
        self._stamp = ngram.timestamp_field
        self._gap = largest_gap(self._stamp, ngram.delta_threshold)
        read = selection.columns
        places = {name: place for place, name in enumerate(read.names[:-1])}
        self._picks = {
            offset - ngram.offsets[0]: [*(places[name] for name in names), len(places)]
            for offset, names in stored.items()
        }
        held = [(shift, read.field(place)) for shift, picks in self._picks.items() for place in picks]
        self.columns = pa.schema([column.with_name(f"{column.name}+{shift}") for shift, column in held])
        self.copies = len(stored)  # How many times over a row may be held.
        self.row_bytes = selection.row_bytes * len(self.columns) / len(read)
        self._starts: dict[int, tuple[bytes, int]] = {}  # A compressed bit for each row, and the last start.

    @property
    def fingerprint(self) -> list[object]:
        ngram = self._ngram
        rules = [ngram.length, str(self._gap), bool(ngram.timestamp_overlap), bool(ngram.within_row_groups)]
        return [*self._selection.fingerprint, self._stamp.name, *rules]

    @property
    def digest(self) -> bytes:
        return self._selection.digest

    @cached_property
    def counts(self) -> np.ndarray:
        """The windows of each piece. The first use reads the timestamps."""
        catalog, rows = self._catalog, self._selection.counts
        stamps = self._selection.of_columns([catalog.schema.as_arrow_schema().field(self._stamp.name)])
        is_first = _begins_a_series(catalog)
        edges = [0, *(np.flatnonzero(is_first | self._ngram.within_row_groups) + 1).tolist(), len(rows)]
        counts = np.zeros(len(rows), np.int64)

        def count(pieces: range) -> None:
            with self._diagnostics.timing("select"):
                is_start = self._find_starts(stamps, pieces, pool)
            for piece, own in zip(pieces, np.split(is_start, np.cumsum(rows[pieces])[:-1]), strict=True):
                counts[piece] = np.count_nonzero(own)
                if counts[piece]:
                    last = len(own) - 1 - int(own[::-1].argmax())
                    self._starts[piece] = zlib.compress(np.packbits(own).tobytes(), 1), last

        budget = Budget(self._options.memory_limit)
        with Pool.for_options(self._options, catalog.store.is_local) as pool:
            series = [range(first, after) for first, after in pairwise(edges) if first < after]
            pool.read_each(count, series, budget.limit // 8 // budget.stream_bytes(1))
        return counts

    def read(self, piece: int) -> Iterator[pa.RecordBatch]:
        compressed, last = self._starts[piece]
        is_start, span = np.frombuffer(zlib.decompress(compressed), np.uint8), self._ngram.length - 1
        tail, first = None, 0
        for batch in self._rows(self._selection, range(piece, len(self.counts)), last + span + 1):
            batch = batch if tail is None else pa.concat_batches([tail, batch])
            whole = max(0, len(batch) - span)
            starts = set_bits(is_start, first, whole)
            part = max(1, len(batch) // self.copies)
            for at in range(0, len(starts), part):
                yield self._windows(batch, starts[at : at + part])
            tail, first = batch.slice(whole) if span else None, first + whole

    def _windows(self, batch: pa.RecordBatch, starts: np.ndarray) -> pa.RecordBatch:
        columns, is_run = [], starts[-1] - starts[0] + 1 == len(starts)
        for shift, picks in self._picks.items():
            own = batch.select(picks)
            own = (
                own.slice(starts[0] + shift, len(starts)) if is_run else own.take(arrays.wrap(starts + shift))
            )
            columns += own.columns
        return pa.RecordBatch.from_arrays(columns, schema=self.columns)

    def _find_starts(self, stamps: Selection, pieces: range, pool: Pool) -> np.ndarray:
        finder, codec = StartFinder(self._ngram, self._gap), codec_for(self._stamp)
        is_start = np.zeros(self._selection.counts[pieces].sum(), bool)
        for batch in self._rows(stamps, pieces, len(is_start)):
            pool.check_running()
            try:
                is_start[finder.add(codec.decode_column(self._stamp, batch.column(0)))] = True
            except CellError as error:
                where = self._catalog.describe_row(batch[ROW_ID.name][error.index].as_py())
                raise TimestampError(
                    f"NGram needs rows sorted by {self._stamp.name!r}, but at {where} it {error.reason}. "
                    "Write each series sorted, in a file of its own, or leave rows out with a predicate."
                ) from None
        return is_start

    @staticmethod
    def _rows(selection: Selection, pieces: range, wanted: int) -> Iterator[pa.RecordBatch]:
        """The first selected rows of these pieces. No piece is opened that is not needed."""
        for piece in pieces:
            left = min(wanted, int(selection.counts[piece]))
            wanted -= left
            batches = selection.read(piece)
            while left:
                batch = next(batches).slice(0, left)
                left -= len(batch)
                yield batch
            if not wanted:
                return


def _begins_a_series(catalog: Catalog) -> np.ndarray:
    """For each piece but the first. A series is a file, or the files into which our writer cut one."""
    continues = np.array(
        [
            bool(listing.manifest and place and listing.manifest.continues(listing.files[place - 1], file))
            for listing in catalog.listings
            for place, file in enumerate(listing.files)
        ],
        bool,
    )
    steps = np.diff(catalog.file_of)
    is_joined = (steps == 0) | ((steps == 1) & continues[catalog.file_of[1:]])
    return ~is_joined | (np.diff(catalog.first_row_id) != catalog.rows[:-1])
