"""Whether a file's INT96 timestamps are exact in microseconds, or need nanoseconds.

They have nanoseconds and any year, and 64 bits hold only one or the other. pyarrow drops digits, or wraps the
years beyond 1677 to 2262, without a word.
"""

import threading
from collections.abc import Iterator

import cachetools
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from unischema_io import arrays
from unischema_io.errors import SchemaError
from unischema_io.storage.files import DataFile
from unischema_io.storage.store import Store

_OF_SPARK = b"org.apache.spark."  # It has only microseconds.


def leaves_in_doubt(metadata: pq.FileMetaData) -> tuple[int, ...]:
    leaves = tuple(index for index, leaf in enumerate(metadata.schema) if leaf.physical_type == "INT96")
    return () if any(key.startswith(_OF_SPARK) for key in metadata.metadata or ()) else leaves


def has_nanoseconds(store: Store, file: DataFile, metadata: pq.FileMetaData) -> bool:
    """To find out, it reads these columns."""
    leaves = leaves_in_doubt(metadata)
    return bool(leaves) and _scan(store, file, metadata, leaves)


@cachetools.cached(
    cachetools.LRUCache(2**16),
    key=lambda store, file, *_: (store.url(file.path), file.size, file.version or object()),
    lock=threading.Lock(),
)
def _scan(store: Store, file: DataFile, metadata: pq.FileMetaData, leaves: tuple[int, ...]) -> bool:
    fine = far = None
    with store.open_input(file) as source:
        for leaf in leaves:
            name = metadata.schema.column(leaf).path
            both = (_counts(source, metadata, leaf, unit) for unit in ("us", "ns"))
            for micro, nano in zip(*both, strict=True):
                fine = name if (nano != micro * 1000).any() else fine  # Where one wraps, so does the other.
                far = name if (nano // 1000 != micro).any() else far
    if fine is not None and far is not None:
        raise SchemaError(
            f"{store.url(file.path)} has timestamps with nanoseconds in {fine!r}, and outside the years 1677 "
            f"to 2262 in {far!r}. No unit holds both. To drop the nanoseconds, pass "
            'format_options={"drop_int96_nanoseconds": True}.'
        )
    return fine is not None


def _counts(source: pa.NativeFile, metadata: pq.FileMetaData, leaf: int, unit: str) -> Iterator[np.ndarray]:
    file = pq.ParquetFile(source, metadata=metadata, coerce_int96_timestamp_unit=unit, pre_buffer=False)
    for group in range(metadata.num_row_groups):
        for batch in file.reader.iter_batches(2**16, [group], [leaf], use_threads=False):
            values = batch.column(0)
            while values.type.num_fields:
                values = values.field(0) if pa.types.is_struct(values.type) else values.values
            yield arrays.view(values.drop_null(), np.int64)
