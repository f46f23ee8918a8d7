"""A format in one module: Arrow IPC files, whose record batches are the pieces. Importing it adds "arrow"."""

from collections.abc import Iterator

import pyarrow as pa

from unischema_io import Unischema
from unischema_io.formats import DataFile, FileListing, FormatReader, FormatWriter, Piece, register_format


class ArrowReader(FormatReader):
    extensions = (".arrow", ".feather")
    piece_name = "record batch"

    def list_pieces(self, file: DataFile) -> FileListing:
        with self.store.open_input(file) as source:
            batches = pa.ipc.open_file(source)
            each = map(batches.get_batch, range(batches.num_record_batches))
            found = [(batch.num_rows, batch.nbytes) for batch in each]
        rows, sizes = [rows for rows, _ in found], [size for _, size in found]
        return FileListing(batches.schema, rows, sizes, locators=[None] * len(found))

    def read(self, piece: Piece, columns: pa.Schema, batch_rows: int) -> Iterator[pa.RecordBatch]:
        with self.store.open_input(piece.file) as source:
            batch = pa.ipc.open_file(source).get_batch(piece.index).select(columns.names)
        for first in range(0, len(batch), batch_rows):
            yield batch.slice(first, batch_rows)


class ArrowWriter(FormatWriter):
    extension = ".arrow"

    def __init__(self, sink: pa.NativeFile, schema: Unischema, compression: str | None) -> None:
        options = pa.ipc.IpcWriteOptions(compression=None if compression == "auto" else compression)
        self._schema = schema.as_arrow_schema()
        self._file = pa.ipc.new_file(sink, self._schema, options=options)

    def write_piece(self, table: pa.Table) -> None:
        self._file.write_batch(pa.concat_batches(table.cast(self._schema).to_batches()))

    def finish(self) -> list[bytes | None]:
        self._file.close()
        return [None] * self._file.stats.num_record_batches


register_format("arrow", ArrowReader, ArrowWriter)
