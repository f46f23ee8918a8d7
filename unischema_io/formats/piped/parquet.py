"""Parquet files in a pipe. Each is put on disk as it passes, since its footer comes last."""

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from unischema_io.errors import DecodeError, SchemaError
from unischema_io.formats.catalog import Catalog, is_damage
from unischema_io.formats.opening import build_catalog
from unischema_io.formats.streams import ByteStream
from unischema_io.schema import Unischema
from unischema_io.storage.files import DataFile
from unischema_io.storage.listing import Listing
from unischema_io.storage.local import LocalStore

_MAGIC = b"PAR1"
_BETWEEN_FILES = re.compile(b"PAR1(?=PAR1)")
_BLOCK = 2**20


class PipedParquet:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options, self._schema = options, Unischema("parquet", [])

    def open(self, source: ByteStream, url: str) -> Unischema:
        files = _files(source, url, self._options)
        first = list(islice(files, 1))
        self._files = chain(first, files)
        if first and not self._schema.fields:
            self._schema = first[0].schema
        return self._schema

    def read(self, names: Sequence[str], batch_bytes: int) -> Iterator[pa.RecordBatch]:
        stored, files = self._schema.as_arrow_schema(), self._files
        columns, self._files = pa.schema(map(stored.field, names)), chain()
        for file in files:
            if differing := set(file.schema.fields) ^ set(stored.names):
                raise SchemaError(
                    f"{file.store.url('')} and the first file differ in the columns {sorted(differing)}."
                )
            for number, (rows, size) in enumerate(zip(file.rows.tolist(), file.bytes.tolist(), strict=True)):
                if rows:
                    yield from file.read(number, columns, max(1, rows * batch_bytes // max(size, 1)))


class _Spool(LocalStore):
    """Holds one file, which messages call by its place in the pipe."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    def url(self, path: str) -> str:
        return self._name


def _files(source: ByteStream, url: str, options: Mapping[str, Any]) -> Iterator[Catalog]:
    while len(head := source.peek(len(_MAGIC))):
        name = f"{url}, the file at byte {source.position}"
        if head[: len(_MAGIC)].tobytes() != _MAGIC:
            raise DecodeError(f"{name} is not Parquet. Give the channel a prefix that only data files have.")
        with tempfile.NamedTemporaryFile(prefix="unischema-io-", suffix=".parquet") as spool:
            if not _copy_file(source, spool):
                raise DecodeError(f"{name} is cut off or damaged, or what follows it is not Parquet.")
            listing = Listing([DataFile(spool.name, spool.tell())], None, "")
            yield build_catalog(_Spool(name), [listing], "parquet", options)


def _copy_file(source: ByteStream, spool: IO[bytes]) -> bool:
    """A file ends with a valid footer and the magic word, where another file begins or the stream ends."""
    overlap = 2 * len(_MAGIC) - 1
    while True:
        data = source.peek(_BLOCK)
        is_last = len(data) < _BLOCK
        ends = [found.start() + len(_MAGIC) for found in _BETWEEN_FILES.finditer(data.data)]
        done = 0
        for end in [*ends, len(data)] if is_last else ends:
            spool.write(data[done:end].data)
            source.skip(end - done)
            done = end
            if _ends_in_footer(spool):
                return True
        if is_last:
            return False
        rest = data[done : len(data) - overlap]
        spool.write(rest.data)
        source.skip(len(rest))


def _ends_in_footer(spool: IO[bytes]) -> bool:
    spool.flush()
    try:
        # The footer of a file that is stored in a cell parses too, but its offsets lead to no page.
        with pq.ParquetFile(spool.name, pre_buffer=False, buffer_size=2**16) as file:
            next(file.iter_batches(1, list(range(file.num_row_groups))[-1:], use_threads=False), None)
    except (pa.ArrowException, OSError) as error:
        if not is_damage(error):
            raise
        return False
    return True
