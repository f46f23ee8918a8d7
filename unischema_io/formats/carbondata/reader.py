"""Lists the blocklets of a CarbonData file, and reads them a page at a time."""

import json
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from unischema_io.errors import DatasetError, DecodeError
from unischema_io.formats.base import FileListing, FormatReader, Piece
from unischema_io.formats.carbondata.columns import Column, Unconfirmed, columns_of
from unischema_io.formats.carbondata.pages import Chunk
from unischema_io.formats.carbondata.thrift import Cursor
from unischema_io.formats.options import FormatOptions
from unischema_io.storage.files import DataFile
from unischema_io.storage.store import Store

_VERSION = 3
# Decoding trusts no field of a structure to be there, or to have its type.
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError, struct.error)
_EXPANSION = 3  # Of the stored bytes, as a guess at those of the cells.


class CarbonReader(FormatReader):
    extensions, piece_name = (".carbondata", ".deletedelta"), "blocklet"
    companions = (".carbonindex", ".carbonindexmerge")

    def __init__(self, store: Store, options: Mapping[str, Any]) -> None:
        super().__init__(store, options)
        FormatOptions.checked(options)

    def list_pieces(self, file: DataFile) -> FileListing:
        url = self.store.url(file.path)
        if file.path.endswith(".deletedelta") or "/Fact/Part0/Segment_" in file.path:
            raise DatasetError(
                f"{url} belongs to a managed CarbonData table, whose deletes, updates and dropped segments "
                "are not read here. Export the table with CarbonData first."
            )
        with _explained(url):
            start = Cursor(self._fetch(file, max(0, file.size - 8), file.size)).big_endian(8)
            if not 0 < start < file.size - 8:
                raise ValueError("it does not end with the place of its footer, so it may be cut off")
            stored = self._fetch(file, start, file.size - 8)
            footer = Cursor(stored).struct()
            blocklets = footer.get(4, [])
            starts = [*(blocklet[2][0] for blocklet in blocklets), start]
            columns = self._columns(file, starts[0])
            rows = [int(blocklet[1]) for blocklet in blocklets]
            if sum(rows) != footer[1] or min(rows, default=0) < 0:
                raise ValueError("the rows of its blocklets do not add up")
            bounds = [[*blocklet[2], end] for blocklet, end in zip(blocklets, starts[1:], strict=True)]
            return FileListing(
                schema=pa.schema(column.arrow_field() for column in columns),
                rows=rows,
                bytes=[
                    max(_EXPANSION * (own[-1] - own[0]), 8 * len(columns) * count)
                    for own, count in zip(bounds, rows, strict=True)
                ],
                locators=[json.dumps([starts[0], own]).encode() for own in bounds],
                digest=zlib.crc32(stored),
            )

    def read(self, piece: Piece, columns: pa.Schema, batch_rows: int) -> Iterator[pa.RecordBatch]:
        where = f"{self.store.url(piece.file.path)}, blocklet {piece.index}"

        def chunk_of(column: Column) -> Chunk:
            content = self._fetch(piece.file, bounds[column.chunk], bounds[column.chunk + 1])
            return Chunk(column, content, list(map(chunk_of, column.children)))

        with _explained(where):
            header_size, bounds = json.loads(piece.locator or b"")
            described = {column.name: column for column in self._columns(piece.file, header_size)}
        chunks = {}
        for name in columns.names:
            with _explained(f"{where}, column {name!r}"):
                described[name].arrow_type()
                chunks[name] = chunk_of(described[name])
                if sum(chunks[name].page_rows) != piece.rows or min(chunks[name].page_rows) < 0:
                    raise ValueError("the rows of its pages do not add up")
                if chunks[name].page_rows != chunks[columns.names[0]].page_rows:
                    raise ValueError("its pages have other rows than those of the first column")
        for number in range(len(chunks[columns.names[0]].page_rows)):
            cells = []
            for name, chunk in chunks.items():
                with _explained(f"{where}, column {name!r}, page {number}"):
                    cells.append(chunk.page(number))
            yield pa.RecordBatch.from_arrays(cells, columns.names)

    def _columns(self, file: DataFile, header_size: int) -> list[Column]:
        header = Cursor(self._fetch(file, 0, header_size)).struct()
        if header[1] != _VERSION:
            raise Unconfirmed(f"version {header[1]} of the format")
        return columns_of(header)

    def _fetch(self, file: DataFile, start: int, stop: int) -> bytes:
        return bytes(self.store.read_ranges(file, [(start, stop - start)])[0])


@contextmanager
def _explained(where: str) -> Iterator[None]:
    try:
        yield
    except Unconfirmed as error:
        raise DecodeError(
            f"{where} uses {error}, which this reader has no real file to confirm. Leave such columns out "
            "with schema_fields, or export the data with CarbonData."
        ) from None
    except _DAMAGE as error:
        reason = error if isinstance(error, ValueError) else "a structure lacks a part"
        raise DecodeError(f"{where} is damaged, or is not CarbonData V3: {reason}") from error
