"""Reads formats from a stream that cannot seek, in which many files follow one another."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import pyarrow as pa

from unischema_io.formats import reader_for
from unischema_io.formats.parquet.reader import ParquetReader
from unischema_io.formats.piped.lines import PipedLines
from unischema_io.formats.piped.parquet import PipedParquet
from unischema_io.formats.piped.records import PipedRecords
from unischema_io.formats.records.reader import RecordReader
from unischema_io.formats.streams import ByteStream
from unischema_io.formats.text.reader import LineReader
from unischema_io.schema import Unischema
from unischema_io.storage.local import BytesStore


class PipedFormat(Protocol):
    def open(self, source: ByteStream, url: str) -> Unischema:
        """Begin an epoch. The start of the first one decides the schema."""

    def read(self, names: Sequence[str], batch_bytes: int) -> Iterator[pa.RecordBatch]:
        """These columns of the epoch's rows, with the bad ones marked."""


def piped_format(format: str | None, options: Mapping[str, Any]) -> PipedFormat:
    if format is None:
        raise ValueError('A pipe has no file names to tell its format by. Name it, as in format="csv".')
    reader = reader_for(format)(BytesStore([]), options)
    if isinstance(reader, LineReader):
        return PipedLines(reader)
    if isinstance(reader, RecordReader):
        return PipedRecords(reader)
    if isinstance(reader, ParquetReader):
        return PipedParquet(options)
    raise ValueError(f"Files of format {format!r} cannot be told apart in a pipe. Use File mode, or records.")
