"""Writes record files that their own tools read."""

import zlib
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import pyarrow as pa

from unischema_io import arrays
from unischema_io._native import continue_crc32, encode_records
from unischema_io.codecs import codec_for
from unischema_io.errors import CellError, EncodeError
from unischema_io.formats.base import FormatWriter
from unischema_io.formats.records.dialects import Dialect, Example, SageMaker
from unischema_io.formats.records.locators import Locator, Origin
from unischema_io.formats.records.mxnet import MxnetImage, MxnetUnit
from unischema_io.formats.records.slots import Cells, Slot
from unischema_io.schema import Unischema

_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "zlib": zlib.MAX_WBITS}


class RecordWriter(FormatWriter):
    dialect: ClassVar[Dialect]

    def __init__(self, sink: pa.NativeFile, schema: Unischema, compression: str | None) -> None:
        dialect = self.dialect
        if compression not in ("auto", "none", None, *dialect.compressions):
            raise ValueError(
                f"{dialect.name} takes a compression of {[None, *dialect.compressions]}, not {compression!r}"
            )
        self._sink, self._fields = sink, list(schema.fields.values())
        self._carriers = dialect.carriers(self._fields)
        self._carried = schema.to_json().encode() if dialect.carries_schema(self._fields) else b""
        self._locators: list[bytes | None] = []
        self._position = self._records = 0
        self._deflater = None
        if compression and compression in dialect.compressions:
            self._deflater = zlib.compressobj(wbits=_WINDOW_BITS[compression])
            self._store(b"")

    @classmethod
    def extension_for(cls, compression: str | None) -> str:
        return cls.extension + cls.dialect.compressions.get(compression or "", "")

    def write_piece(self, table: pa.Table) -> None:
        self._write_records(table)

    def finish(self) -> list[bytes | None]:
        if self._deflater:
            self._sink.write(self._deflater.flush())
            self._deflater = None
        return self._locators

    def _write_records(self, table: pa.Table) -> np.ndarray:
        """Returns where each record begins."""
        self.dialect.check_writable(self._fields, table)
        starts = np.empty(len(table), np.int64)
        content = np.frombuffer(self._encode(table, starts), np.uint8)
        stored_start, start = self._sink.tell(), self._position
        self._store(content.data)
        origin = Origin.WRITTEN_DEFLATED if self._deflater else Origin.WRITTEN
        stop, crc = start + len(content), continue_crc32(content, 0)
        self._locators.append(
            Locator(start, stop, self._records, stored_start, self._sink.tell(), crc, origin).to_bytes()
        )
        self._position, self._records, self._carried = stop, self._records + len(table), b""
        return starts + start

    def _encode(self, table: pa.Table, starts: np.ndarray) -> pa.Buffer:
        columns: list[tuple[Slot, Cells]] = []
        for field, carrier, column in zip(self._fields, self._carriers, table.columns, strict=True):
            try:
                columns += zip(carrier.slots, carrier.take_apart(arrays.single_array(column)), strict=True)
            except CellError as error:
                raise EncodeError(
                    f"Cannot write the field {field.name!r} as {self.dialect.name}: {error.reason}"
                ) from None
        columns.sort(key=lambda column: column[0].section)
        try:
            return encode_records(self.dialect.number, columns, self._carried, starts, pa.allocate_buffer)
        except ValueError as error:
            raise EncodeError(f"Cannot write {self.dialect.name}: {error}") from None

    def _store(self, content: bytes | memoryview) -> None:
        if self._deflater is None:
            self._sink.write(content)
            return
        # A full flush forgets what came before, so each piece inflates alone within one ordinary stream.
        self._sink.write(self._deflater.compress(content))
        self._sink.write(self._deflater.flush(zlib.Z_FULL_FLUSH))


class SageMakerWriter(RecordWriter):
    extension, dialect = ".pbr", SageMaker()


class TFRecordWriter(RecordWriter):
    extension, dialect = ".tfrecord", Example()


class MxnetUnitWriter(RecordWriter):
    extension = ".rec"
    dialect: ClassVar[Dialect] = MxnetUnit()

    def __init__(self, sink: pa.NativeFile, schema: Unischema, compression: str | None) -> None:
        super().__init__(sink, schema, compression)
        self._id = schema.fields.get("id")
        self._ids: list[int] = []
        self._offsets: list[int] = []

    def write_piece(self, table: pa.Table) -> None:
        self._offsets += self._write_records(table).tolist()
        if self._id:
            self._ids += (
                codec_for(self._id).decode_column(self._id, arrays.single_array(table["id"])).tolist()
            )

    def companions(self) -> Mapping[str, bytes]:
        # MXNet reads one record for each key, so ids that repeat cannot be the keys.
        keys = self._ids if len(set(self._ids)) == len(self._offsets) else range(len(self._offsets))
        return {".idx": "".join(map("{}\t{}\n".format, keys, self._offsets)).encode()}


class MxnetImageWriter(MxnetUnitWriter):
    dialect = MxnetImage()
