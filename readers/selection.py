"""Which rows are read at all: the selector, the predicate, then `skip_rows`, `sample_ratio` and `max_rows`.

The selection is the same in every epoch and on every rank, and is counted before anything is planned.
"""

import copy
import zlib
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Protocol

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io.errors import CellError, DatasetError
from unischema_io.formats.bad_rows import marked_rows, split_marks
from unischema_io.formats.catalog import Catalog
from unischema_io.formats.unify import widened
from unischema_io.indexes.building import selected_pieces
from unischema_io.predicates import BoundPredicate
from unischema_io.readers.budget import Budget
from unischema_io.readers.diagnostics import Diagnostics
from unischema_io.readers.options import ReaderOptions
from unischema_io.readers.planning import order
from unischema_io.readers.pool import Pool
from unischema_io.readers.skipping import Skipper

ROW_ID = pa.field("row id", pa.int64(), nullable=False)
_WORTH_A_THREAD_BYTES = 2**18  # Threads that test less of a piece mostly wait for the GIL.
_PICKS_BELOW = 4  # Where fewer than one row in this many is kept, the format is asked for those alone.


class Pieces(Protocol):
    """A catalog, or a cache in front of one."""

    def read(
        self, number: int, columns: pa.Schema, batch_rows: int, marks_bad: bool = False
    ) -> Iterator[pa.RecordBatch]: ...


class Scan:
    """Reads some columns of any piece, in batches that fit the budget."""

    def __init__(self, catalog: Catalog, pieces: Pieces, columns: Sequence[pa.Field], budget: Budget) -> None:
        self.columns = pa.schema([column.with_type(widened(column.type)) for column in columns])
        self._catalog, self._pieces, self._budget = catalog, pieces, budget
        widths = {column.name: arrays.cell_width(column.type) for column in catalog.schema.as_arrow_schema()}
        own = [widths.pop(column.name) for column in columns]
        fixed = catalog.rows * sum(own)
        self.bytes = (
            fixed if all(own) else np.maximum(fixed, catalog.bytes - catalog.rows * sum(widths.values()))
        )

    def read(self, piece: int) -> Iterator[tuple[int, pa.RecordBatch, np.ndarray | None]]:
        """Each batch, between the number of its first row and the places of its bad rows, if it has any."""
        first = 0
        for batch in self._pieces.read(piece, self.columns, self._batch_rows(piece), marks_bad=True):
            batch, marks = split_marks(batch)
            yield first, batch, None if marks is None else marked_rows(marks)
            first += len(batch)

    def can_pick(self, piece: int) -> bool:
        """A cache keeps whole columns, and a large piece must stream."""
        return self._pieces is self._catalog and self._batch_rows(piece) >= self._catalog.rows[piece]

    def _batch_rows(self, piece: int) -> int:
        rows = int(self._catalog.rows[piece])
        return self._budget.batch_rows(len(self.columns), rows, max(int(self.bytes[piece]), rows))


class Selection:
    """Reads the selected rows of each piece. Its batches have the row's id as their last column.

    A row that its format could not read has the complement of its id.
    """

    def __init__(
        self,
        catalog: Catalog,
        pieces: Pieces,
        columns: Sequence[pa.Field],
        predicate: BoundPredicate | None,
        options: ReaderOptions,
        diagnostics: Diagnostics,
    ) -> None:
        self._catalog, self._predicate, self._options, self._diagnostics = (
            catalog,
            predicate,
            options,
            diagnostics,
        )
        self._budget = Budget(options.memory_limit)
        self._pieces = pieces
        self._scan = Scan(catalog, pieces, columns, self._budget)
        if predicate is not None:
            stored = catalog.schema.as_arrow_schema()
            self._test = Scan(
                catalog, pieces, [stored.field(name) for name in predicate.fields], self._budget
            )
        selector = options.rowgroup_selector
        self._chosen = None if selector is None else selected_pieces(catalog, selector)
        self._masks: dict[int, np.ndarray] = {}
        self._mask_checks = np.zeros(len(catalog.rows), np.uint32)
        self._sample_key = order.derive_key("sample", options.seed or 0)
        self.columns = self._scan.columns.append(ROW_ID)
        self.row_bytes = float(self._scan.bytes.sum() / max(catalog.rows.sum(), 1))

    @cached_property
    def fingerprint(self) -> list[object]:
        options = self._options
        sample = options.sample_ratio and [float(options.sample_ratio), self._sample_key]
        chosen = [] if self._chosen is None else [zlib.crc32(self._chosen.tobytes())]
        return [
            self._predicate and self._predicate.fingerprint,
            options.skip_rows,
            sample,
            options.max_rows,
            *chosen,
        ]

    @property
    def digest(self) -> bytes:
        """Which rows were selected, which the fingerprint cannot tell of a function that reads a file."""
        return self.counts.tobytes() + self._mask_checks.tobytes()

    @cached_property
    def matches(self) -> tuple[np.ndarray, np.ndarray]:
        """How many rows of each piece match, and a checksum of which. A twin is given these."""
        return self._count_matches(), self._mask_checks

    @cached_property
    def counts(self) -> np.ndarray:
        """The selected rows of each piece. With a predicate, the first use reads its columns."""
        self._matching, self._mask_checks = self.matches
        counts = self._matching
        self._skipped = _first_rows(counts, self._options.skip_rows)
        counts = counts - self._skipped
        if self._options.sample_ratio is not None:
            # Each piece gives its share to within a row, and so does the whole.
            ratio = Fraction(str(self._options.sample_ratio))
            ends = np.cumsum(counts).astype(object) * ratio.numerator + self._sample_key % ratio.denominator
            counts = np.diff(ends // ratio.denominator, prepend=0).astype(np.int64)
        self._sampled = counts
        return counts if self._options.max_rows is None else _first_rows(counts, self._options.max_rows)

    def read(self, piece: int) -> Iterator[pa.RecordBatch]:
        """The piece's selected rows, in order. A reader of `max_rows` stops before their end."""
        rows, matching = int(self._catalog.rows[piece]), int(self._matching[piece])
        skipped, sampled = int(self._skipped[piece]), int(self._sampled[piece])
        mask = self._mask(piece) if matching < rows else None
        first_id, seen = int(self._catalog.first_row_id[piece]), -skipped

        def kept_of(first: int, count: int, start: int) -> tuple[np.ndarray, int]:
            """Which of some rows are kept, and the count of matches so far, which was `start`."""
            kept = np.arange(count) if mask is None else set_bits(mask, first, count)
            stop, kept = start + len(kept), kept[max(0, -start) :]
            if sampled < matching - skipped and len(kept):
                key = order.derive_key(self._sample_key, piece)
                kept = kept[order.permutation_range(key, matching - skipped, max(0, start), stop) < sampled]
            return kept, stop

        if (
            self.may_pick(piece, sampled)
            and (picked := self.pick(piece, kept_of(0, rows, seen)[0])) is not None
        ):
            yield picked
            return
        for first, batch, bad in self._scan.read(piece):
            if sampled < rows:
                kept, seen = kept_of(first, len(batch), seen)
                batch = batch.take(arrays.wrap(kept)) if batch.num_columns else batch.slice(0, len(kept))
                ids = kept + (first_id + first)
            else:
                ids = np.arange(first_id + first, first_id + first + len(batch))
            if bad is not None:
                ids = np.where(np.isin(ids, bad + (first_id + first)), ~ids, ids)
            yield batch.append_column(ROW_ID, arrays.wrap(ids))

    def may_pick(self, piece: int, count: int) -> bool:
        return bool(count * _PICKS_BELOW < self._catalog.rows[piece] and self._scan.can_pick(piece))

    def pick(self, piece: int, rows: np.ndarray) -> pa.RecordBatch | None:
        """These stored rows of the piece, which ascend, if its format can skip the others."""
        batch = self._catalog.pick(piece, self._scan.columns, rows)
        ids = rows + self._catalog.first_row_id[piece]
        return None if batch is None else batch.append_column(ROW_ID, arrays.wrap(ids))

    def of_columns(self, columns: Sequence[pa.Field]) -> "Selection":
        """The same rows, with other columns. Call it once they are counted, so that this is done once."""
        other = copy.copy(self)
        other._scan = Scan(self._catalog, self._pieces, columns, self._budget)
        other.columns = other._scan.columns.append(ROW_ID)
        return other

    def _count_matches(self) -> np.ndarray:
        rows = self._catalog.rows
        if self._predicate is None or not len(rows):
            return rows if self._chosen is None else rows * self._chosen
        may_match, all_match = self._predicate.prune(rows, self._catalog.statistics)
        if self._chosen is not None:
            may_match = may_match & self._chosen
        self._diagnostics.count("row_groups_pruned", int((~may_match).sum()))
        counts = np.where(may_match & all_match, rows, 0)
        unsure = np.flatnonzero(may_match & ~all_match & (rows > 0))
        kept = unsure[np.cumsum(rows[unsure] // 8 + 256) <= self._budget.mask_bytes]
        self._masks = dict.fromkeys(kept.tolist(), np.empty(0, np.uint8))

        def count(piece: int) -> None:
            with self._diagnostics.timing("select"):
                mask, counts[piece] = self._evaluate(piece, reports=True)
            self._mask_checks[piece] = zlib.crc32(mask.data)
            if piece in self._masks:
                self._masks[piece] = mask

        size, is_local = self._test_bytes(unsure), self._catalog.store.is_local
        is_brief = is_local and self._catalog.reader.is_columnar and size < _WORTH_A_THREAD_BYTES
        with Pool(0, False) if is_brief else Pool.for_options(self._options, is_local) as pool:
            pool.read_each(count, unsure.tolist(), self._budget.limit // 2 // size)
        return counts

    def _test_bytes(self, pieces: np.ndarray) -> int:
        largest = int(self._test.bytes[pieces].max(initial=1))
        return min(largest, self._budget.stream_bytes(len(self._test.columns)))

    def _mask(self, piece: int) -> np.ndarray:
        if piece in self._masks:
            return self._masks[piece]
        mask, count = self._evaluate(piece)
        if count != self._matching[piece]:
            raise DatasetError(
                f"The predicate kept {self._matching[piece]} rows of {self._catalog.describe_piece(piece)}, "
                f"and now {count}. It must depend on the row alone. For a random subset use sample_ratio."
            )
        return mask

    def _evaluate(self, piece: int, reports: bool = False) -> tuple[np.ndarray, int]:
        """A bit for each row of the piece, and how many are set. A bad row does not match."""
        assert self._predicate is not None
        matches = np.zeros(self._catalog.rows[piece], bool)
        first_id = int(self._catalog.first_row_id[piece])
        skipper = Skipper(self._options.on_bad_rows == "skip", self._diagnostics)
        for first, batch, bad in self._test.read(piece):
            rows: slice | np.ndarray = slice(first, first + len(batch))
            if bad is not None:
                for row in bad.tolist() if reports else ():
                    skipper.skip_or_raise(self._catalog.describe_row(~(first_id + first + row)))
                good = np.delete(np.arange(len(batch)), bad)
                rows, batch = first + good, batch.take(arrays.wrap(good))
            try:
                matches[rows] = self._predicate.mask(batch)
            except CellError as error:
                where = self._catalog.describe_row(first_id + int(np.arange(len(matches))[rows][error.index]))
                raise DatasetError(f"The predicate failed on {where}: {error.reason}") from error
        return np.packbits(matches), int(np.count_nonzero(matches))


def _first_rows(counts: np.ndarray, rows: int) -> np.ndarray:
    """How many of the first `rows` rows lie in each piece."""
    return np.diff(np.minimum(np.cumsum(counts), min(rows, 2**62)), prepend=0)


def set_bits(packed: np.ndarray, first: int, count: int) -> np.ndarray:
    bits = np.unpackbits(packed[first // 8 : (first + count + 7) // 8])
    return np.flatnonzero(bits[first % 8 : first % 8 + count].view(bool))
