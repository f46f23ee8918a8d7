"""Writes plain Parquet, laid out for reading speed."""

import zlib
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from unischema_io import arrays
from unischema_io._native import continue_crc32
from unischema_io.codecs.columns import binary_parts
from unischema_io.formats.base import SCHEMA_KEY, FormatWriter
from unischema_io.formats.parquet import direct, lists
from unischema_io.formats.parquet.footer import footer_size, leaf_count
from unischema_io.formats.parquet.headers import may_be_header
from unischema_io.schema import Unischema

_MB = 2**20
_DENSE_CELL = 1024
_ROW_BYTES = 4  # A row counts for this much of a page at least, even if it is null.


class ParquetWriter(FormatWriter):
    extension = ".parquet"

    def __init__(self, sink: pa.NativeFile, schema: Unischema, compression: str | None) -> None:
        self._sink = _Tapped(sink)
        self._output = pa.PythonFile(self._sink, "w")
        self._schema, self._leaves = _layout(schema, id(schema))
        # Stored as they are, and without statistics. `_open` adds bytes that do not compress.
        self._opaque = {name for name, field in schema.fields.items() if field.shape}
        self._auto = compression == "auto"
        self._compression = compression or "none"
        self._writer: pq.ParquetWriter | None = None
        self._page_bytes = _MB
        self._packed: set[str] = set()
        self._footers: list[pq.FileMetaData] = []
        self._locators: list[np.ndarray] = []
        self._headers: list[np.ndarray] = []

    def write_piece(self, table: pa.Table) -> None:
        writer = self._writer or self._open(table)
        columns = [arrays.single_array(column) for column in table.columns]
        writer.write_table(pa.Table.from_arrays(columns, schema=self._schema), row_group_size=len(table))
        locator = np.zeros(len(columns), direct.ENTRY)
        for index, column in enumerate(columns if self._auto or self._compression == "none" else []):
            values = direct.plain_values(column)
            # pyarrow starts a second page only once the first is full.
            if values is not None and values.size < self._page_bytes:
                locator[index] = (0, values.shape[1], continue_crc32(values.ravel(), 0))
            elif self._schema.field(index).name not in self._packed and (found := direct.table_of(column)):
                cell_table, size = found
                if size < self._page_bytes and len(column) <= self._page_bytes // _ROW_BYTES:
                    locator[index] = (self._output.tell(), direct.HAS_CELLS + size, 0)  # See `finish`.
                    self._output.write(cell_table.tobytes())
        headers, self._sink.headers = np.array(self._sink.headers, direct.ENTRY), []
        self._locators.append(locator)
        self._headers.append(headers[:0] if locator["width"].all() else headers)

    def finish(self) -> list[bytes | None]:
        writer = self._writer or self._open(arrays.empty_table(self._schema))
        self._sink.kept = tail = bytearray()
        writer.close()
        footer_crc = zlib.crc32(tail[-footer_size(tail) :])
        first_leaves = np.cumsum([0, *map(len, self._leaves)]).tolist()
        for number, locator in enumerate(self._locators):
            group = self._footers[0].row_group(number)
            for index in np.flatnonzero(locator["width"]).tolist():
                chunk = group.column(first_leaves[index])
                end = chunk.data_page_offset + chunk.total_compressed_size
                table_start, width, crc = locator[index].tolist()
                if width >= direct.HAS_CELLS:
                    start = end - (width - direct.HAS_CELLS)
                    locator[index] = (start, width, table_start - start)
                else:
                    locator[index] = (end - group.num_rows * width, width, crc)
        pieces = zip(self._locators, self._headers, strict=True)
        return [direct.Locator(footer_crc, *piece).to_bytes() for piece in pieces]

    def _open(self, first: pa.Table) -> pq.ParquetWriter:
        # A small piece gets one page a column, to be read directly. A large one must stream in small pages.
        if first.nbytes <= max(8 * _MB, first.num_columns * _MB // 8):
            self._page_bytes = 8 * _MB
        columns = dict(zip(first.column_names, map(arrays.single_array, first.columns), strict=True))
        self._opaque |= {name for name, column in columns.items() if self._auto and _is_dense(column)}
        widest_cell = max(column.nbytes for column in first.columns) // max(len(first), 1)
        leaves = [
            (field, leaf) for field, own in zip(self._schema, self._leaves, strict=True) for leaf in own
        ]
        chosen = [(f, leaf) for f, leaf in leaves if self._is_worth_packing(f, leaf, columns[f.name])]
        packed, self._packed = [leaf.path for _, leaf in chosen], {field.name for field, _ in chosen}
        self._writer = pq.ParquetWriter(
            self._output,
            self._schema,
            compression=dict.fromkeys(packed, "snappy") if self._auto else self._compression,
            use_dictionary=packed,
            write_statistics=[leaf.path for field, leaf in leaves if field.name not in self._opaque],
            write_page_checksum=True,
            data_page_size=self._page_bytes,
            max_rows_per_page=self._page_bytes // _ROW_BYTES,
            # The size of a page is checked once a batch, so large cells need small batches.
            write_batch_size=min(4096, max(1, _MB // max(widest_cell, 1))),
            metadata_collector=self._footers,
        )
        return self._writer

    def _is_worth_packing(self, field: pa.Field, leaf: pq.ColumnSchema, first: pa.Array) -> bool:
        """Text and most lists shrink well. Images and floats do not, and numbers read fastest as they are."""
        if leaf.physical_type in ("FLOAT", "DOUBLE"):
            return False
        is_plain = self._auto or self._compression == "none"
        if is_plain and self._page_bytes > _MB and (parts := lists.plain_lists(first)):
            return _packed_share(parts[1]) < 0.5  # Read directly, they come several times as fast.
        if pa.types.is_nested(field.type):
            return leaf.physical_type != "BYTE_ARRAY" or leaf.logical_type.type == "STRING"
        if field.name in self._opaque:
            return False
        return leaf.physical_type == "BYTE_ARRAY" or not is_plain


def _is_dense(column: pa.Array) -> bool:
    """Whether these are large cells of bytes that do not compress, such as photos or audio."""
    is_large = column.type in (pa.binary(), pa.large_binary()) and column.nbytes > _DENSE_CELL * len(column)
    return is_large and _packed_share(binary_parts(column)[0]) > 0.9


def _packed_share(data: np.ndarray) -> float:
    sample = np.concatenate([part[: _MB // 64] for part in np.array_split(data, 16)])
    return float(pa.compress(sample, "snappy").size / max(len(sample), 1))


class _Tapped:
    """Passes writes on and looks at them, since pyarrow shows neither page headers nor the footer's bytes."""

    closed = False

    def __init__(self, sink: pa.NativeFile) -> None:
        self._sink = sink
        self._position = 0
        self.kept: bytearray | None = None
        self.headers: list[tuple[int, int, int]] = []

    def write(self, data: bytes) -> None:
        if may_be_header(data):
            self.headers.append((self._position, len(data), zlib.crc32(data)))
        self._position += len(data)
        self._sink.write(data)
        if self.kept is not None:
            self.kept.extend(data)

    def close(self) -> None:
        """The sink is the caller's to close."""


# A partitioned write opens thousands of files. Codecs can change, so only the very same schema is a hit.
@lru_cache(8)
def _layout(fields: Unischema, identity: int) -> tuple[pa.Schema, list[list[pq.ColumnSchema]]]:
    """The stored schema, and the Parquet columns that each field becomes."""
    schema = fields.as_arrow_schema().with_metadata({SCHEMA_KEY: fields.to_json()})
    sink = pa.BufferOutputStream()
    pq.ParquetWriter(sink, schema, store_schema=False).close()
    columns = iter(pq.read_metadata(pa.BufferReader(sink.getvalue())).schema)
    return schema, [[next(columns) for _ in range(leaf_count(field.type))] for field in schema]
