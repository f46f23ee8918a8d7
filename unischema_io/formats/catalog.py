"""A dataset as the read engine sees it: one schema and numbered pieces, whatever the format."""

import hashlib
import pickle
import posixpath
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from typing import Any

import cachetools
import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io.codecs.foreign import periods_as_times
from unischema_io.codecs.periods import frequency_of
from unischema_io.errors import CellError, DecodeError, SchemaError
from unischema_io.formats import reader_for
from unischema_io.formats.bad_rows import BAD_ROWS, bad_row_error, marked_rows, split_marks
from unischema_io.formats.base import FormatReader, Piece
from unischema_io.predicates import Statistics
from unischema_io.schema import Unischema
from unischema_io.storage.files import DataFile
from unischema_io.storage.listing import Listing
from unischema_io.storage.partitions import partition_array
from unischema_io.storage.store import Store

_REMEMBERED_FAULTS, _SEARCHED_ROWS = 2**16, 1024
_faults_lock = threading.Lock()


@dataclass(frozen=True)
class Catalog:
    """Immutable, picklable and safe to share between threads. The arrays have an entry for each piece."""

    store: Store
    format: str
    format_options: Mapping[str, Any]
    schema: Unischema
    listings: Sequence[Listing]  # Where the files came from, in order.
    digests: Sequence[int]  # For each file.
    file_of: np.ndarray
    index_in_file: np.ndarray
    rows: np.ndarray
    bytes: np.ndarray
    first_row_id: np.ndarray
    locators: pa.Array

    @cached_property
    def files(self) -> list[DataFile]:
        return [file for listing in self.listings for file in listing.files]

    @cached_property
    def reader(self) -> FormatReader:
        reader = reader_for(self.format)(self.store, self.format_options)
        reader.use_schema(self.schema)
        return reader

    @cached_property
    def fingerprint(self) -> str:
        """The same wherever the dataset is copied, and different for anything that plans differently."""
        names = [(posixpath.basename(f.path), f.size, sorted(f.partition.items())) for f in self.files]
        described = (
            ascii((names, list(self.digests))).encode() + np.array([self.rows, self.bytes], "<i8").tobytes()
        )
        return hashlib.sha256(described).hexdigest()[:16]

    def piece(self, number: int) -> Piece:
        file = self.files[self.file_of[number]]
        index, rows, size = int(self.index_in_file[number]), int(self.rows[number]), int(self.bytes[number])
        return Piece(file, index, rows, size, self.locators[number].as_py())

    def read(
        self, number: int, columns: pa.Schema, batch_rows: int, marks_bad: bool = False
    ) -> Iterator[pa.RecordBatch]:
        """Yield exactly the piece's rows, with exactly these columns and types.

        A bad row raises. With `marks_bad`, a batch that has one gets the marks as a last column instead.
        """
        piece = self.piece(number)
        stored = self._stored_in(piece.file.columns, tuple(columns.names))
        count = 0
        try:
            batches = (
                self.reader.read(piece, stored, batch_rows) if stored else _blank(piece.rows, batch_rows)
            )
            for batch in batches:
                batch, marks = split_marks(batch)
                batch = self._conform(batch, columns, piece)
                if marks is not None:
                    first_bad = self._remember_faults(int(self.first_row_id[number]) + count, marks)
                    if not marks_bad:
                        raise bad_row_error(self.describe_row(~first_bad))
                    batch = batch.append_column(BAD_ROWS, marks)
                if (count := count + len(batch)) > piece.rows:
                    break
                yield batch
        except (pa.ArrowException, OSError) as error:
            if not is_damage(error):
                raise
            field = self._unreadable_field(piece, stored, batch_rows)
            raise DecodeError(f"{self.describe_piece(number)}{field} is damaged: {error}") from error
        if count != piece.rows:
            found = f"{count} rows{' or more' * (count > piece.rows)}"
            raise DecodeError(f"{self.describe_piece(number)} is damaged: it has {found}, not {piece.rows}.")

    def pick(self, number: int, columns: pa.Schema, rows: np.ndarray) -> pa.RecordBatch | None:
        """Only these rows of a small piece, or None if `read` must do it, or say what is damaged."""
        piece = self.piece(number)
        stored = self._stored_in(piece.file.columns, tuple(columns.names))
        try:
            batch = self.reader.pick(piece, stored, rows) if stored else None
        except (pa.ArrowException, OSError) as error:
            if not is_damage(error):
                raise
            return None
        return None if batch is None else self._conform(batch, columns, piece)

    def statistics(self, name: str) -> Statistics:
        column = self._stored[name]
        if all(name not in file.columns for file in self.files):
            return self._folder_statistics(name)
        keys = {
            key: column.type if key in ("min", "max") else pa.int64()
            for key in ("min", "max", "nulls", "nans")
        }
        counts = np.bincount(self.file_of, minlength=len(self.files))
        parts: dict[str, list[pa.Array]] = {key: [] for key in keys}
        for found, picks in self._stored_statistics(
            name, np.split(self.index_in_file, np.cumsum(counts)[:-1])
        ):
            for key, kind in keys.items():
                parts[key].append(_bounds_as(found.get(key), picks, kind))
        low, high, nulls, nans = (pa.concat_arrays(parts[key]) for key in keys)
        return Statistics(low, high, _counts(nulls), _counts(nans))

    def subset(self, pieces: Sequence[int] | np.ndarray) -> "Catalog":
        """Only these pieces, in stored order and with their row ids. It is small enough to send to a task."""
        pieces = np.unique(np.asarray(pieces, np.int64))
        used, file_of = np.unique(self.file_of[pieces], return_inverse=True)
        return replace(
            self,
            listings=[Listing([self.files[index] for index in used], None, "")],
            digests=[self.digests[index] for index in used],
            file_of=file_of,
            index_in_file=self.index_in_file[pieces],
            rows=self.rows[pieces],
            bytes=self.bytes[pieces],
            first_row_id=self.first_row_id[pieces],
            locators=self.locators.take(arrays.wrap(pieces)),
        )

    def reconnected(self) -> "Catalog":
        """A store's connections do not survive a fork, and a pickled store makes its own."""
        return replace(self, store=pickle.loads(pickle.dumps(self.store)))

    def describe_piece(self, number: int) -> str:
        piece = self.piece(number)
        return f"{self.store.url(piece.file.path)}, {self.reader.piece_name} {piece.index}"

    def describe_row(self, row_id: int) -> str:
        """Where a row is. For the complement of a bad row's id, also what is wrong with it."""
        is_bad, row_id = row_id < 0, max(row_id, ~row_id)
        number = int(np.searchsorted(self.first_row_id, row_id, "right")) - 1
        piece, row = self.piece(number), row_id - int(self.first_row_id[number])
        fault = self._fault(row_id, number) if is_bad else None
        return f"{self.store.url(piece.file.path)}, {fault or self.reader.describe_row(piece, row)}"

    def __getstate__(self) -> dict[str, Any]:
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        return {**state, "_imports": reader_for(self.format)}  # Its module registers a user's format.

    @cached_property
    def _stored(self) -> dict[str, pa.Field]:
        return {column.name: column for column in self.schema.as_arrow_schema()}

    @cached_property
    def _faults(self) -> cachetools.FIFOCache[int, str]:
        return cachetools.FIFOCache(_REMEMBERED_FAULTS)

    def _remember_faults(self, first_id: int, marks: pa.Array) -> int:
        """Returns the id of the first bad row."""
        ids = (marked_rows(marks) + first_id).tolist()
        with _faults_lock:
            self._faults.update(zip(ids, marks.drop_null().to_pylist(), strict=True))
        return int(ids[0])

    def _fault(self, row_id: int, number: int) -> str | None:
        """A row that another process read, or one read long ago, is read again."""
        with _faults_lock:
            if row_id in self._faults:
                return self._faults[row_id]
        row = row_id - int(self.first_row_id[number])
        found = None
        for batch in self.read(number, self.schema.as_arrow_schema(), _SEARCHED_ROWS, marks_bad=True):
            if 0 <= row < len(batch) and (marks := split_marks(batch)[1]) is not None:
                found = marks[row].as_py()
            row -= len(batch)
            if row < -_REMEMBERED_FAULTS:
                break
        return found

    @cached_property
    def _stored_in(self) -> Callable[[tuple[str, ...], tuple[str, ...]], pa.Schema]:
        """Of the columns named, those that a file has. Files share a few lists of columns."""
        stored = self._stored
        return lru_cache(64)(lambda own, names: pa.schema([stored[name] for name in names if name in own]))

    def _conform(self, batch: pa.RecordBatch, columns: pa.Schema, piece: Piece) -> pa.RecordBatch:
        if not columns or batch.schema.equals(columns):
            return batch
        found = dict(zip(batch.schema.names, batch.columns, strict=True))
        cells = []
        for column in columns:
            if column.name in found:
                values = found[column.name]
            elif column.name in piece.file.partition:
                value = partition_array(self.schema.fields[column.name], [piece.file.partition[column.name]])
                values = pa.repeat(value[0], len(batch))
            else:
                values = pa.nulls(len(batch), column.type)
            try:
                is_time = values.type != column.type and pa.types.is_temporal(column.type)
                if is_time and column.name in found and (frequency := frequency_of(batch.field(column.name))):
                    values = periods_as_times(values, frequency)
                cells.append(values if values.type == column.type else values.cast(column.type))
            except (pa.ArrowException, CellError) as error:
                raise SchemaError(
                    f"Column {column.name!r} of {self.store.url(piece.file.path)} is {values.type}, "
                    f"and cannot be read unchanged as the dataset's {column.type}: {error}"
                ) from error
        return pa.RecordBatch.from_arrays(cells, schema=columns)

    def _unreadable_field(self, piece: Piece, stored: pa.Schema, batch_rows: int) -> str:
        """pyarrow does not say which column failed, so try each alone."""
        for column in stored:
            try:
                for _ in self.reader.read(piece, pa.schema([column]), batch_rows):
                    pass
            except (pa.ArrowException, OSError):
                return f", field {column.name!r}"
        return ""

    def _folder_statistics(self, name: str) -> Statistics:
        values = partition_array(self.schema.fields[name], [file.partition.get(name) for file in self.files])
        return constant_statistics(values.take(arrays.wrap(self.file_of)), self.rows)

    def _stored_statistics(
        self, name: str, indexes: Sequence[np.ndarray]
    ) -> Iterator[tuple[Mapping[str, pa.Array], np.ndarray]]:
        """Runs of statistics, each with the positions in it of this catalog's pieces."""
        first = 0
        for listing in self.listings:
            own = indexes[first : (first := first + len(listing.files))]
            if listing.manifest is None:
                for file, picks in zip(listing.files, own, strict=True):
                    yield (self.reader.statistics(file, name) if name in file.columns else {}), picks
            elif listing.files:
                wanted = [f"{key}:{name}" for key in ("min", "max", "nulls", "nans")]
                table = listing.manifest.read_pieces(self.store, listing.files, wanted)
                found = {key.split(":")[0]: table[key] for key in wanted if key in table.column_names}
                yield (
                    {key: arrays.single_array(values) for key, values in found.items()},
                    np.arange(len(table)),
                )


def constant_statistics(values: pa.Array, rows: np.ndarray) -> Statistics:
    """The statistics of a field that has one value in each piece."""
    nulls = np.where(arrays.is_true(values.is_null()), rows, 0)
    return Statistics(values, values, nulls, np.full(len(rows), -1), constant=True)


def is_damage(error: Exception) -> bool:
    """pyarrow reports damage as an OSError too, but only a store's own has an errno or a subclass."""
    if isinstance(error, OSError):
        return type(error) is OSError and error.errno is None
    return not isinstance(error, MemoryError)


def _blank(rows: int, batch_rows: int) -> Iterator[pa.RecordBatch]:
    for first in range(0, rows, batch_rows):
        yield pa.RecordBatch.from_arrays([pa.nulls(min(batch_rows, rows - first))], ["blank"]).select([])


def _bounds_as(values: pa.Array | None, picks: np.ndarray, kind: pa.DataType) -> pa.Array:
    if values is not None:
        try:
            return values.take(arrays.wrap(picks)).cast(kind)
        except pa.ArrowException:  # The dataset's type cannot hold this file's bound, so it prunes nothing.
            pass
    return pa.nulls(len(picks), kind)


def _counts(values: pa.Array) -> np.ndarray:
    return np.where(arrays.is_true(values.is_valid()), arrays.view(values, np.int64), -1)
