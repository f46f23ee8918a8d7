"""The front doors for reading."""

from collections.abc import Iterable
from typing import Any, overload

from unischema_io.formats.catalog import Catalog
from unischema_io.readers.options import ReaderOptions
from unischema_io.readers.pipes import PipeReader, SageMakerPipe
from unischema_io.readers.reader import Reader, open_reader
from unischema_io.storage.listing import Source

_Stored = Source | Iterable[Source] | Catalog


@overload
def make_reader(source: SageMakerPipe, **options: Any) -> PipeReader: ...
@overload
def make_reader(source: _Stored, **options: Any) -> Reader: ...
def make_reader(source: Any, **options: Any) -> Reader | PipeReader:
    """Read decoded rows as named tuples.

    `source` is a path, URL or glob, a list of them, a file's bytes, or a `SageMakerPipe`. docs/reading.md
    has the options. Over all ranks, every selected row comes exactly once an epoch, in an order that
    depends on the data, the options, the seed and the epoch alone.
    """
    if isinstance(source, SageMakerPipe):
        return PipeReader(source, ReaderOptions.from_keywords(options), None, rows=True)
    return open_reader(source, rows=True, **options)


@overload
def make_batch_reader(source: SageMakerPipe, batch_size: int | None = None, **options: Any) -> PipeReader: ...
@overload
def make_batch_reader(source: _Stored, batch_size: int | None = None, **options: Any) -> Reader: ...
def make_batch_reader(source: Any, batch_size: int | None = None, **options: Any) -> Reader | PipeReader:
    """Read decoded batches as named tuples of arrays. Without `batch_size`, each is about a row group.

    It takes the same sources and options as `make_reader`, and every rank takes the same number of steps.
    """
    if isinstance(source, SageMakerPipe):
        return PipeReader(source, ReaderOptions.from_keywords(options), batch_size, rows=False)
    return open_reader(source, batch_size, **options)
