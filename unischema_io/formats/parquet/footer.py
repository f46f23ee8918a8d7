"""What a Parquet footer says of a file: its columns, and its row groups' sizes and statistics."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from unischema_io._native import call_catching, skim_footer
from unischema_io.codecs.faults import CONVERSION_ERRORS
from unischema_io.errors import DecodeError
from unischema_io.formats.base import FileListing
from unischema_io.formats.parquet import int96
from unischema_io.storage.files import DataFile
from unischema_io.storage.store import Store

READ_OPTIONS = {"coerce_int96_timestamp_unit": "us", "page_checksum_verification": True, "pre_buffer": False}

_TAIL_BYTES = 2**16
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "INT96": 8, "DOUBLE": 8}


def leaf_count(kind: pa.DataType) -> int:
    """How many Parquet columns an Arrow type takes."""
    if isinstance(kind, pa.BaseExtensionType):
        return leaf_count(kind.storage_type)
    return sum(leaf_count(kind.field(i).type) for i in range(kind.num_fields)) or 1


def footer_size(tail: pa.Buffer | bytearray) -> int:
    """From a file's last bytes: how many the footer takes, with its length and the magic word."""
    return int.from_bytes(tail[-8:-4], "little") + 8


class ChunkSizes(NamedTuple):
    num_values: int
    total_uncompressed_size: int
    total_compressed_size: int
    data_page_offset: int
    dictionary_page_offset: int


class _Columns(NamedTuple):
    """What all files have in common whose footers say `described` of their schema."""

    described: bytes
    schema: pa.Schema | None  # None if it depends on the values.
    leaves: int
    row_bytes: int  # Of the columns that have one value of one width in each row.
    varying: list[tuple[int, int | None]]  # The others, each with its values' width if they have one.


class _Parsed(NamedTuple):
    metadata: pq.FileMetaData
    schema: pa.Schema
    read_options: Mapping[str, Any]


class Footer:
    """pyarrow parses it on first need. For a listing that is only when the schema is not the last file's."""

    _last_columns: ClassVar[_Columns | None] = None
    _parsed: _Parsed | None = None

    def __init__(self, store: Store, file: DataFile, crc: int | None, drops_nanoseconds: bool) -> None:
        tail = store.read_tail(file, _TAIL_BYTES)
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

    def listing(self) -> FileListing:
        # The file's own row count is not used: some writers leave it at 0.
        described, groups = self._ask(skim_footer, self._content)
        columns = Footer._last_columns
        if columns is None or columns.described != described:
            columns = Footer._last_columns = self._columns(described)
        longest: dict[int, int] = {}
        rows, sizes, step = [], [], len(ChunkSizes._fields)
        for number, group in enumerate(groups):
            numbers = memoryview(group).cast("q")
            if len(numbers) < 2 + step * columns.leaves:
                raise self._damaged(f"row group {number} lacks a column")
            size = numbers[0] * columns.row_bytes
            for index, width in columns.varying:
                chunk = ChunkSizes(*numbers[2 + step * index :][:step])
                if width is None and _may_hide_long_cells(chunk):
                    width = longest[index] = longest.get(index) or 8 + self._longest_entry(number, index)
                size += max(chunk.total_uncompressed_size, chunk.num_values * (width or 8))
            rows.append(numbers[0])
            sizes.append(max(size, numbers[1]))
        schema = self.schema if columns.schema is None else columns.schema
        return FileListing(schema, rows, sizes, [None] * len(rows), self._digest)

    def ranges(self, row_group: int, columns: Sequence[str]) -> list[tuple[int, int]]:
        """Where these columns of a row group lie, as (start, length)."""
        group = self.metadata.row_group(row_group)
        chunks = [self._ask(group.column, leaf) for name in columns for leaf in self._leaves[name]]
        return [(_first_byte(chunk), chunk.total_compressed_size) for chunk in chunks]

    def statistics(self, column: str) -> dict[str, pa.Array]:
        kind = self.schema.field(column).type
        if pa.types.is_dictionary(kind):
            kind = kind.value_type
        if kind.num_fields or isinstance(kind, pa.BaseExtensionType):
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

    def _columns(self, described: bytes) -> _Columns:
        row_bytes, varying = 0, []
        for index, leaf in enumerate(self.metadata.schema):
            width = _WIDTHS.get(
                leaf.physical_type, leaf.length if leaf.physical_type != "BYTE_ARRAY" else None
            )
            if width is None or leaf.max_repetition_level:
                varying.append((index, width))
            else:
                row_bytes += width
        schema = None if int96.leaves_in_doubt(self.metadata) else self.schema
        return _Columns(described, schema, self.metadata.num_columns, row_bytes, varying)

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

    def _longest_entry(self, row_group: int, leaf: int) -> int:
        """The footer does not say how long a dictionary's entries are, and the memory limit depends on it."""
        path = self.metadata.schema.column(leaf).path
        with self._store.open_input(self._file) as source:
            file = pq.ParquetFile(
                source, metadata=self.metadata, read_dictionary=[leaf], buffer_size=2**20, **READ_OPTIONS
            )
            first = next(file.iter_batches(1024, [row_group], [path], use_threads=False), None)
        if first is None or not first.num_columns:
            raise self._damaged(f"row group {row_group} lacks the values that it claims")
        values = first.column(0)
        while values.type.num_fields:
            values = values.field(0) if pa.types.is_struct(values.type) else values.values
        entries = values.dictionary if pa.types.is_dictionary(values.type) else values
        return max((len(entry) for entry in entries.to_pylist() if isinstance(entry, str | bytes)), default=0)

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


def _first_byte(chunk: pq.ColumnChunkMetaData) -> int:
    # Some writers give a dictionary offset of 0 for "none".
    return int(min(chunk.data_page_offset, chunk.dictionary_page_offset or chunk.data_page_offset))


def _may_hide_long_cells(chunk: ChunkSizes) -> bool:
    """Whether a dictionary has so few entries, going by its indexes, that they may be long."""
    indexes = chunk.total_compressed_size - (chunk.data_page_offset - chunk.dictionary_page_offset)
    if not chunk.dictionary_page_offset or chunk.num_values <= 0 or indexes < 0:
        return False
    entries = 2 ** min(32, 8 * indexes / chunk.num_values)
    length = (chunk.total_uncompressed_size - indexes) / entries
    return bool(length > 64 and length * chunk.num_values > 2**24)
