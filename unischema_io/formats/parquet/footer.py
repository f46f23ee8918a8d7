"""What a Parquet footer says of a file: its columns, and its row groups' sizes and statistics."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from unischema_io import limits
from unischema_io._native import call_catching, skim_footer
from unischema_io.codecs.faults import CONVERSION_ERRORS
from unischema_io.codecs.foreign import plain_type
from unischema_io.codecs.periods import frequency_of
from unischema_io.errors import DecodeError
from unischema_io.formats.base import FileListing
from unischema_io.formats.parquet import int96
from unischema_io.formats.parquet.pages import Chunk
from unischema_io.storage.files import DataFile
from unischema_io.storage.store import Store

READ_OPTIONS = {"coerce_int96_timestamp_unit": "us", "page_checksum_verification": True, "pre_buffer": False}

TAIL_BYTES = 2**16
_CHUNK_NUMBERS = len(Chunk._fields) - 2  # Those that `skim_footer` gives.
_HARMLESS_BYTES, _FIRST_HEADER_BYTES, _SAMPLED_ROWS = 2**24, 2**14, 32
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "INT96": 8, "DOUBLE": 8}


def leaf_count(kind: pa.DataType) -> int:
    """How many Parquet columns an Arrow type takes."""
    if isinstance(kind, pa.BaseExtensionType):
        return leaf_count(kind.storage_type)
    return sum(leaf_count(kind.field(i).type) for i in range(kind.num_fields)) or 1


def footer_size(tail: pa.Buffer | bytearray) -> int:
    """From a file's last bytes: how many the footer takes, with its length and the magic word."""
    return int.from_bytes(tail[-8:-4], "little") + 8


class _Columns(NamedTuple):
    """What all files have in common whose footers say `described` of their schema."""

    described: bytes
    schema: pa.Schema | None  # None if it depends on the values.
    leaves: int
    row_bytes: int  # Of the columns that have one value of one width in each row.
    varying: dict[int, int | None]  # The others, each with its values' width if they have one.
    has_dictionaries: bool  # Whether pyarrow leaves a column as indexes and entries.


class _Parsed(NamedTuple):
    metadata: pq.FileMetaData
    schema: pa.Schema
    read_options: Mapping[str, Any]


class Footer:
    """pyarrow parses it on first need. For a listing that is only when the schema is not the last file's."""

    _last_columns: ClassVar[_Columns | None] = None
    _parsed: _Parsed | None = None

    def __init__(
        self, store: Store, file: DataFile, crc: int | None, drops_nanoseconds: bool, tail: Any = None
    ) -> None:
        tail = tail or store.read_tail(file, TAIL_BYTES)
        self.size = footer_size(tail)
        if tail[-4:] != b"PAR1" or self.size > file.size:
            raise DecodeError(
                f"{store.url(file.path)} is not a Parquet file, or was cut off. "
                "Remove it, or name the files to read with a glob such as '*.parquet'."
            )
        if self.size > len(tail):
            tail = store.read_tail(file, self.size)
        self._content = bytes(tail[-self.size :])
        self._digest = zlib.crc32(self._content)
        if crc not in (None, self._digest):
            raise DecodeError(
                f"{store.url(file.path)} is damaged: its footer is not the one that was written."
            )
        self._store, self._file = store, file
        self._is_in_microseconds = drops_nanoseconds or crc is not None  # Our own files have no INT96.

    @property
    def metadata(self) -> pq.FileMetaData:
        return self._parse().metadata

    @property
    def schema(self) -> pa.Schema:
        return self._parse().schema

    @property
    def read_options(self) -> Mapping[str, Any]:
        return self._parse().read_options

    @property
    def has_dictionaries(self) -> bool:
        return self._skimmed[0].has_dictionaries

    @property
    def may_have_nanoseconds(self) -> bool:
        return self._skimmed[0].schema is None

    def listing(self) -> FileListing:
        columns, groups = self._skimmed
        looked_at: dict[int, tuple[int, int]] = {}  # By column, the bytes of a chunk and of a string in it.
        rows, sizes = [], []
        for number, numbers in enumerate(groups):
            size = numbers[0] * columns.row_bytes
            for chunk in self.varying_chunks(number):
                leaf, longest = chunk.leaf, 0
                if chunk.width is None and _may_hide_long_cells(chunk):
                    if leaf not in looked_at or chunk.total_uncompressed_size > 2 * looked_at[leaf][0]:
                        looked_at[leaf] = chunk.total_uncompressed_size, self._string_bytes(number, chunk)
                    longest = looked_at[leaf][1]
                size += max(chunk.stated_bytes, chunk.num_values * (8 + longest) if longest else 0)
            rows.append(numbers[0])  # The file's own count is not used: some writers leave it at 0.
            sizes.append(max(size, numbers[1]))
        schema = self.schema if columns.schema is None else columns.schema
        return FileListing(schema, rows, sizes, [None] * len(rows), self._digest)

    def varying_chunks(self, row_group: int, names: Sequence[str] | None = None) -> list[Chunk]:
        """Those of strings and lists, in these columns or in all."""
        columns, numbers = self._skimmed[0], self._chunk_numbers(row_group)
        leaves = list(columns.varying)
        if leaves and names is not None:
            leaves = [leaf for name in names for leaf in self._leaves[name] if leaf in columns.varying]
        return [_chunk(numbers, leaf, columns.varying[leaf]) for leaf in leaves]

    def ranges(self, row_group: int, columns: Sequence[str]) -> list[tuple[int, int]]:
        """Where these columns of a row group lie, as (start, length)."""
        numbers = self._chunk_numbers(row_group)
        chunks = [_chunk(numbers, leaf, None) for name in columns for leaf in self._leaves[name]]
        return [(chunk.start, chunk.total_compressed_size) for chunk in chunks]

    def statistics(self, column: str) -> dict[str, pa.Array]:
        field = self.schema.field(column)
        kind = field.type
        if pa.types.is_dictionary(kind):
            kind = kind.value_type
        if kind.num_fields or isinstance(kind, pa.BaseExtensionType) or frequency_of(field):
            return {}  # A list's null count mixes null elements, empty lists and null lists.
        chunks = [self._ask(group.column, self._leaves[column][0]) for group in self._groups()]
        found = [self._ask(getattr, chunk, "statistics") for chunk in chunks]
        try:
            bounds = [self._bounds(s, kind) if s and s.has_min_max else (None, None) for s in found]
            lows, highs = (pa.array([pair[side] for pair in bounds], kind) for side in (0, 1))
        except CONVERSION_ERRORS as error:
            raise self._damaged(f"a bound of {column!r} is no {kind}: {error}") from None
        return {
            "min": lows,
            "max": highs,
            "nulls": pa.array([s.null_count if s and s.has_null_count else None for s in found], pa.int64()),
        }

    def _parse(self) -> _Parsed:
        if self._parsed is None:
            parsed = self._parse_with(READ_OPTIONS)
            if not self._is_in_microseconds and int96.has_nanoseconds(
                self._store, self._file, parsed.metadata
            ):
                parsed = self._parse_with({**READ_OPTIONS, "coerce_int96_timestamp_unit": "ns"})
            self._parsed = parsed
        return self._parsed

    def _parse_with(self, options: Mapping[str, Any]) -> _Parsed:
        try:
            file = pq.ParquetFile(pa.BufferReader(self._content), **options)
            return _Parsed(file.metadata, file.schema_arrow, options)
        except (ValueError, OSError, pa.ArrowNotImplementedError) as error:
            raise self._damaged(error) from error

    @cached_property
    def _skimmed(self) -> tuple[_Columns, list[memoryview]]:
        """For each row group its rows, its bytes and the numbers of its chunks."""
        described, found = self._ask(skim_footer, self._content)
        columns = Footer._last_columns
        if columns is None or columns.described != described:
            columns = Footer._last_columns = self._columns(described)
        groups = [memoryview(group).cast("q") for group in found]
        for number, numbers in enumerate(groups):
            if len(numbers) < 2 + _CHUNK_NUMBERS * columns.leaves:
                raise self._damaged(f"row group {number} lacks a column")
        return columns, groups

    def _chunk_numbers(self, row_group: int) -> memoryview:
        if row_group >= len(groups := self._skimmed[1]):
            raise self._damaged(f"it has no row group {row_group}")
        return groups[row_group][2:]

    def _columns(self, described: bytes) -> _Columns:
        row_bytes, varying = 0, {}
        for index, leaf in enumerate(self.metadata.schema):
            width = _WIDTHS.get(
                leaf.physical_type, leaf.length if leaf.physical_type != "BYTE_ARRAY" else None
            )
            if width is None or leaf.max_repetition_level:
                varying[index] = width
            else:
                row_bytes += width
        schema = None if int96.leaves_in_doubt(self.metadata) else self.schema
        has_dictionaries = any(plain_type(kind) != kind for kind in self.schema.types)
        return _Columns(described, schema, self.metadata.num_columns, row_bytes, varying, has_dictionaries)

    def _bounds(self, found: pq.Statistics, kind: pa.DataType) -> tuple[Any, Any]:
        raw = found.min_raw, found.max_raw
        if pa.types.is_string(kind) or pa.types.is_large_string(kind):
            try:
                return raw[0].decode(), raw[1].decode()
            except UnicodeDecodeError:  # Shortened in the middle of a character.
                return None, None
        if pa.types.is_decimal(kind):
            # Old parquet-mr ordered decimals' bytes wrongly, and pyarrow reports its bounds as valid.
            is_sound = isinstance(raw[0], int) or (self.metadata.created_by or "").startswith("parquet-cpp")
            return (found.min, found.max) if is_sound else (None, None)
        if pa.types.is_unsigned_integer(kind):
            return raw[0] % 2**kind.bit_width, raw[1] % 2**kind.bit_width
        if kind in (pa.float32(), pa.float64()):
            return raw if raw[0] <= raw[1] else (None, None)  # A NaN bound says nothing.
        is_plain = pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_binary(kind)
        is_time = pa.types.is_timestamp(kind) or pa.types.is_date32(kind)
        return raw if is_plain or (is_time and found.physical_type != "INT96") else (None, None)

    def _string_bytes(self, row_group: int, chunk: Chunk) -> int:
        """The longest entry of a dictionary, or the mean of the first strings that share prefixes."""
        with self._store.open_input(self._file) as source:
            first = chunk.pages(source.read_at, _FIRST_HEADER_BYTES)
            if not first.prefixed or self.metadata.schema.column(chunk.leaf).max_repetition_level:
                return chunk.longest_entry(first, source.read_at)
            rows = max(1, min(_SAMPLED_ROWS, first.values, 4 * _HARMLESS_BYTES // max(first.size, 1)))
            file = pq.ParquetFile(source, metadata=self.metadata, buffer_size=2**16, **READ_OPTIONS)
            batch = next(file.reader.iter_batches(rows, [row_group], [chunk.leaf], use_threads=False), None)
        return batch.get_total_buffer_size() // rows if batch else 0

    def _ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """pyarrow checks a chunk's description on first use, and lets the exception end the process."""
        try:
            return call_catching(function, arguments)
        except ValueError as error:
            raise self._damaged(error) from None

    def _damaged(self, reason: object) -> DecodeError:
        return DecodeError(f"{self._store.url(self._file.path)} is damaged in its footer: {reason}")

    def _groups(self) -> Iterator[pq.RowGroupMetaData]:
        return map(self.metadata.row_group, range(self.metadata.num_row_groups))

    @cached_property
    def _leaves(self) -> dict[str, range]:
        leaves, first = {}, 0
        for field in self.schema:
            leaves[field.name] = range(first, first := first + leaf_count(field.type))
        return leaves


def _chunk(numbers: memoryview, leaf: int, width: int | None) -> Chunk:
    return Chunk._make([*numbers[_CHUNK_NUMBERS * leaf : _CHUNK_NUMBERS * (leaf + 1)], width, leaf])


def _may_hide_long_cells(chunk: Chunk) -> bool:
    """Whether its strings may be long and repeat, so that the footer does not show what they take."""
    size, values = chunk.total_uncompressed_size, chunk.num_values
    if chunk.has_prefixes:
        length: float = size
    elif not chunk.has_dictionary or values <= 0 or 0 < chunk.unencoded_bytes <= max(_HARMLESS_BYTES, size):
        return False
    elif not chunk.dictionary_page_offset:  # Older Spark names none. Few entries take few bytes for each use.
        length = size if size < 4 * values else 0
    else:  # The width of the indexes tells how many entries there are.
        indexes = chunk.total_compressed_size - (chunk.data_page_offset - chunk.dictionary_page_offset)
        length = (size - indexes) / 2 ** min(32, 8 * max(indexes, 0) / values)
    # Long entries are looked at in small row groups too, since a file may have very many of those.
    is_long = not chunk.has_prefixes and limits.PARQUET_EXPANSION * size < length * values
    return length > 64 and (
        length * values > _HARMLESS_BYTES or (is_long and length > limits.PARQUET_ROW_BYTES)
    )
