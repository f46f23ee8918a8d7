"""File formats, and the catalog that presents any of them to the read engine."""

import re
from collections.abc import Mapping
from typing import TypeVar

from unischema_io.formats.base import FileListing, FormatReader, FormatWriter, Piece
from unischema_io.formats.carbondata.reader import CarbonReader
from unischema_io.formats.images import ImageReader
from unischema_io.formats.parquet.reader import ParquetReader
from unischema_io.formats.parquet.writer import ParquetWriter
from unischema_io.formats.records import reader as record_readers
from unischema_io.formats.records import writer as record_writers
from unischema_io.formats.text.csv_reader import CsvReader
from unischema_io.formats.text.json_reader import JsonReader
from unischema_io.formats.text.reader import TextReader
from unischema_io.storage.files import DataFile

__all__ = ["DataFile", "FileListing", "FormatReader", "FormatWriter", "Piece", "register_format"]

T = TypeVar("T")

# A shard's number, and compression.
_AFTER_EXTENSION = re.compile(r"(-[0-9]+-of-[0-9]+)?(\.gz|\.zlib|\.zz)?$")

_READERS: dict[str, type[FormatReader]] = {
    "parquet": ParquetReader,
    "recordio-protobuf": record_readers.SageMakerReader,
    "mxnet-recordio": record_readers.MxnetImageReader,
    "mxnet-pb": record_readers.MxnetUnitReader,
    "tfrecord": record_readers.TFRecordReader,
    "csv": CsvReader,
    "jsonl": JsonReader,
    "text": TextReader,
    "images": ImageReader,
    "carbondata": CarbonReader,
}
_WRITERS: dict[str, type[FormatWriter]] = {
    "parquet": ParquetWriter,
    "recordio-protobuf": record_writers.SageMakerWriter,
    "mxnet-recordio": record_writers.MxnetImageWriter,
    "mxnet-pb": record_writers.MxnetUnitWriter,
    "tfrecord": record_writers.TFRecordWriter,
}
_BUILT_IN = frozenset(_READERS)


def register_format(name: str, reader: type[FormatReader], writer: type[FormatWriter] | None = None) -> None:
    """Add a format to this process, for `format=name` and for the files with the reader's extensions.

    Call it in the module that defines the classes. Executors import that module, so they must have it too.
    """
    if name in _BUILT_IN:
        raise ValueError(f"The format {name!r} is built in. Give yours another name.")
    _READERS[name] = reader
    if writer is not None:
        _WRITERS[name] = writer


def reader_for(name: str) -> type[FormatReader]:
    return _look_up(_READERS, name, "read")


def writer_for(name: str) -> type[FormatWriter]:
    return _look_up(_WRITERS, name, "written")


def format_of(path: str) -> str:
    """The format that a file's extension names. Hive and Impala give their Parquet files none."""
    name = _AFTER_EXTENSION.sub("", path.rpartition("/")[2].lower())
    return next(
        (format for format, reader in _READERS.items() if name.endswith(reader.extensions)), "parquet"
    )


def _look_up(formats: Mapping[str, T], name: str, verb: str) -> T:
    if name not in formats:
        raise ValueError(f"Format {name!r} cannot be {verb}. Choose from: {', '.join(formats)}.")
    return formats[name]
