"""The stored piece table: one Arrow stream for each column, so that a column is read and checked alone."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from unischema_io.errors import DecodeError
from unischema_io.storage.files import DataFile
from unischema_io.storage.store import Store

_COMPRESS_FROM = 4096


@dataclass(frozen=True)
class PieceFile:
    name: str
    size: int
    columns: Mapping[str, Sequence[int]]  # Offset, length and CRC-32.

    def read(self, store: Store, path: str, names: Sequence[str], count: int) -> dict[str, pa.ChunkedArray]:
        """Those of the named columns that the file has. Each must have `count` rows."""
        names = [name for name in names if name in self.columns]
        ranges = [(self.columns[name][0], self.columns[name][1]) for name in names]
        columns = {}
        for name, content in zip(names, store.read_ranges(DataFile(path, self.size), ranges), strict=True):
            try:
                if zlib.crc32(content) != self.columns[name][2]:
                    raise ValueError("its checksum differs")
                column = pa.ipc.open_stream(content).read_all().column(0)
                column.validate(full=True)
                if len(column) != count:
                    raise ValueError(f"it has {len(column)} rows for {count} pieces")
            except (ValueError, OSError, IndexError, pa.ArrowException) as error:
                raise DecodeError(f"{store.url(path)} is damaged in column {name!r}: {error}") from None
            columns[name] = column
        return columns


def serialize_pieces(name: str, table: pa.Table) -> tuple[PieceFile, bytes]:
    sections, columns, offset = [], {}, 0
    for column_name, column in zip(table.column_names, table.columns, strict=True):
        if column.null_count == len(column):
            continue
        single = pa.table([column], [column_name]).combine_chunks()
        options = pa.ipc.IpcWriteOptions(compression="zstd" if column.nbytes >= _COMPRESS_FROM else None)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, single.schema, options=options) as writer:
            writer.write_table(single)
        section = sink.getvalue()
        columns[column_name] = (offset, section.size, zlib.crc32(section))
        sections.append(section)
        offset += section.size
    return PieceFile(name, offset, columns), b"".join(sections)


def concat_pieces(tables: Sequence[pa.Table]) -> pa.Table:
    """One after another. A column that a table lacks is null there."""
    return pa.concat_tables(tables, promote_options="default") if tables else pa.table({})
