"""Checks and encodes chunks through their codecs, in order."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from unischema_io.arrays import single_array
from unischema_io.codecs import CompressedNdarrayCodec, codec_for
from unischema_io.codecs.image import CompressedImageCodec
from unischema_io.cores import map_ahead, usable_cores
from unischema_io.errors import CellError
from unischema_io.schema import Unischema
from unischema_io.writing.chunks import Chunk, chunks_of, refusal

_MOST_THREADS = 32


def encode_batches(
    schema: Unischema,
    data: Iterable[Any],
    partition_index: int | None = None,
    *,
    threads: int | None = None,
    first_row: int = 0,
) -> Iterator[pa.RecordBatch]:
    """Yield `data`, which holds rows or chunks of columns, as batches of stored columns.

    Raises `EncodeError` naming the field and the row, and the partition if one is given.
    """
    stored = schema.as_arrow_schema()
    codecs = [(field, codec_for(field)) for field in schema.fields.values()]

    def encode(chunk: Chunk) -> pa.RecordBatch:
        columns, failures = [], []
        for (field, codec), values in zip(codecs, chunk.columns, strict=True):
            try:
                columns.append(single_array(codec.encode_column(field, values)))
            except CellError as error:
                failures.append((field.name, error))
        if failures:
            name, first = min(failures, key=lambda failure: failure[1].index)
            reason = f"field {name!r}: {first.reason}"
            raise refusal(chunk.first_row + first.index, reason, partition_index) from first.__cause__
        return pa.RecordBatch.from_arrays(columns, schema=stored)

    chunks = chunks_of(schema, data, partition_index, first_row)
    threads = threads or min(usable_cores(), _MOST_THREADS)
    return (
        map_ahead(encode, chunks, threads) if threads > 1 and is_compressed(schema) else map(encode, chunks)
    )


def is_compressed(schema: Unischema) -> bool:
    """Whether encoding is worth threads: only compression releases the GIL for long enough."""
    slow = CompressedImageCodec | CompressedNdarrayCodec
    return any(isinstance(field.codec, slow) for field in schema.fields.values())
