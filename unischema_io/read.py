"""The front doors for reading."""

from typing import Any

from unischema_io.readers.options import ReaderOptions
from unischema_io.readers.reader import Reader, open_reader


def make_reader(source: Any, **options: Any) -> Reader:
    """Read decoded rows as named tuples.

    `source` is a path, URL or glob, a list of them, or a file's bytes. The options are those of
    `ReaderOptions`. Over all ranks, every selected row comes exactly once an epoch, in an order that depends
    on the data, the options, the seed and the epoch alone.
    """
    ReaderOptions.from_keywords(options)
    return open_reader(source, rows=True, **options)


def make_batch_reader(source: Any, batch_size: int | None = None, **options: Any) -> Reader:
    """Read decoded batches as named tuples of arrays. Without `batch_size`, each is about a row group.

    It takes the same sources and options as `make_reader`, and every rank takes the same number of steps.
    """
    return open_reader(source, batch_size, **options)
