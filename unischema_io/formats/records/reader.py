"""Reads the pieces of record files."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import cachetools
import pyarrow as pa

from unischema_io import arrays
from unischema_io._native import continue_crc32
from unischema_io.errors import DecodeError
from unischema_io.formats.base import SCHEMA_KEY, FileListing, Piece
from unischema_io.formats.records.dialects import Dialect, Example, SageMaker
from unischema_io.formats.records.listing import FileScan
from unischema_io.formats.records.locators import Locator, Origin
from unischema_io.formats.records.mxnet import MxnetImage, MxnetUnit
from unischema_io.formats.records.stream import RAW_FIELD, Projection, RecordOptions, RecordStream
from unischema_io.formats.records.survey import Findings
from unischema_io.formats.scanning import ScanningReader
from unischema_io.formats.streams import (
    RAW_DEFLATE,
    ByteStream,
    RangeStream,
    blocks_of,
    inflated,
    open_stream,
)
from unischema_io.schema import Unischema
from unischema_io.storage.files import DataFile
from unischema_io.storage.store import Store

_WHOLE_PIECE, _STREAMED_BLOCK = 2**24, 2**22


class RecordReader(ScanningReader):
    piece_name = "piece"
    dialect: ClassVar[Dialect]

    def __init__(self, store: Store, options: Mapping[str, Any]) -> None:
        super().__init__(store, options)
        self.options = RecordOptions.checked(options)
        self._projection = cachetools.cached(cachetools.LRUCache(64), lock=threading.Lock())(self._project)

    def scan(self, file: DataFile) -> FileListing:
        return FileScan(self.store, file, self.dialect, self.options).listing(self.scan_spans)

    def settle(self, found: Sequence[FileListing]) -> Sequence[FileListing]:
        """A file that carries a schema keeps it. The others share one."""
        findings = [Findings(*each.notes[0]) for each in found]
        carried = {
            text: Unischema.from_json(text) for text in dict.fromkeys(f.schema for f in findings) if text
        }
        others = Findings.joined([each for each in findings if not each.schema])
        if self.options.raw:
            shared = Unischema("records", [RAW_FIELD])
        elif others.records or not carried:
            shared = Unischema("records", self.dialect.infer(others, any(each.notes[1] for each in found)))
        else:
            shared = next(iter(carried.values()))
        if others.records and not shared.fields:
            raise DecodeError(
                f"The {self.dialect.name} records have no features to read. Name another format, or get "
                'the records unparsed with format_options={"raw": True}.'
            )
        stored = {text: _stored_form(schema) for text, schema in {**carried, "": shared}.items()}
        settled = []
        for each, own in zip(found, findings, strict=True):
            columns, row_bytes = stored[own.schema]
            sizes = [max(size, rows * row_bytes) for size, rows in zip(each.bytes, each.rows, strict=True)]
            settled.append(replace(each, schema=columns, bytes=sizes))
        return settled

    def describe_row(self, piece: Piece, row: int) -> str:
        return f"record {Locator.from_bytes(piece.locator).first_record + row}"

    def read(self, piece: Piece, columns: pa.Schema, batch_rows: int) -> Iterator[pa.RecordBatch]:
        place, url = Locator.from_bytes(piece.locator), self.store.url(piece.file.path)
        size = place.stop - place.start
        is_whole = size <= _WHOLE_PIECE and batch_rows >= piece.rows
        source = self._open(piece.file, place)
        # A record's own checksum cannot tell if damaged compression has repeated another one in its place.
        is_checked_by_record = self.dialect.has_checksums and place.origin == Origin.WRITTEN
        if place.origin >= Origin.WRITTEN and not is_checked_by_record:
            self._verify(piece, place, source if is_whole else self._open(piece.file, place), is_whole)
        records = RecordStream(source, self.dialect, self.options, url, place.first_record)
        projection = self._projection(piece.file.columns, tuple(columns.names))
        block = size if is_whole else min(_STREAMED_BLOCK, size * batch_rows // max(piece.rows, 1) + 1)
        last = place.first_record + piece.rows
        for batch in records.batches(projection, block, min(batch_rows, piece.rows)):
            # The engine asks no further once it has its rows.
            if records.record > last or (records.record == last) != (source.position == place.stop):
                doubt = _UNEVEN if self.dialect.is_regular else _STALE_INDEX
                raise records.damage(
                    doubt if place.origin == Origin.INDEXED else "is not where it was listed"
                )
            yield batch

    def _project(self, stored: tuple[str, ...], names: tuple[str, ...]) -> Projection:
        if self.options.raw and stored != (RAW_FIELD.name,):
            raise ValueError('format_options={"raw": True} is for files that have no manifest.')
        if unknown := set(stored) - self.schema.fields.keys():
            raise pa.ArrowInvalid(
                f"the manifest gives it the column {min(unknown)!r}, which the schema lacks"
            )
        return Projection(
            self.dialect, [self.schema.fields[name] for name in stored], names, self.options.raw
        )

    def _open(self, file: DataFile, place: Locator) -> ByteStream:
        if place.origin == Origin.COMPRESSED_FILE:
            return open_stream(self.store, file, True)
        if place.origin == Origin.WRITTEN_DEFLATED:
            blocks = blocks_of(self.store, file, place.stored_start, place.stored_stop)
            return ByteStream(inflated(blocks, self.store.url(file.path), RAW_DEFLATE), place.start)
        return RangeStream(self.store, file, place.start, place.stop)

    def _verify(self, piece: Piece, place: Locator, source: ByteStream, is_whole: bool) -> None:
        """A piece that is held whole is left in `source`. A larger one is read once more."""
        crc = continue_crc32(source.peek(place.stop - place.start), 0) if is_whole else 0
        while not is_whole and len(block := source.peek(_STREAMED_BLOCK)):
            crc = continue_crc32(block, crc)
            source.skip(len(block))
        if crc != place.crc:
            raise DecodeError(
                f"{self.store.url(piece.file.path)} is damaged: its checksum is wrong somewhere from record "
                f"{place.first_record} at byte {place.start} to record "
                f"{place.first_record + piece.rows - 1}, which ends at byte {place.stop}."
            )


_UNEVEN = 'is not where records of one size would put it. Pass format_options={"full_scan": True}'
_STALE_INDEX = (
    'is not where the .idx file beside it says. Delete that, or pass format_options={"full_scan": True}'
)


def _stored_form(schema: Unischema) -> tuple[pa.Schema, int]:
    """The columns, and the least that a row takes in memory, however little of it its record holds."""
    columns = schema.as_arrow_schema().with_metadata({SCHEMA_KEY: schema.to_json()})
    return columns, sum(arrays.cell_width(kind) or 8 for kind in columns.types)


class SageMakerReader(RecordReader):
    extensions, dialect = (".pbr", ".recordio", ".protobuf"), SageMaker()


class MxnetImageReader(RecordReader):
    extensions, companions, dialect = (".rec",), (".idx", ".lst"), MxnetImage()


class MxnetUnitReader(RecordReader):
    extensions, companions, dialect = (), (".idx", ".lst"), MxnetUnit()


class TFRecordReader(RecordReader):
    extensions, dialect = (".tfrecord", ".tfrecords", ".tfrec"), Example()
