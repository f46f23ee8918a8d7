"""The records of a pb-format file, one at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import mxnet as mx
import numpy as np

from unischema_io.codecs import CompressedImageCodec, ScalarCodec
from unischema_io.fields import UnischemaField
from unischema_io.readers.adapter import Adapter, begin_pass
from unischema_io.readers.mxnet.arrays import as_ndarray
from unischema_io.readers.mxnet.image_sources import shard_options
from unischema_io.readers.mxnet.images import ImageRecordIter
from unischema_io.readers.options import ReaderOptions
from unischema_io.readers.reader import open_reader
from unischema_io.readers.sources import open_source

NDARRAY, BINARY, TEXT = range(3)

# Reading ahead and shuffling are the engine's, within `memory_limit`.
_MOOT = (
    *("chunk_size", "chunk_read", "shuffle_chunk_size", "shuffle_chunk_seed", "verbose"),
    *("source_chunk_queue_capacity", "record_chunk_queue_capacity"),
)


class Header(NamedTuple):
    id: int
    reserve: int


class Data(NamedTuple):
    id: int  # The item's place in its record.
    type: int
    nd_value: mx.nd.NDArray | None
    str_value: str | None


class Extra(NamedTuple):
    key: str
    type: int
    nd_value: mx.nd.NDArray | None
    str_value: str | None


class Record(NamedTuple):
    header: Header
    label: list[float]
    data: list[Data]
    extra_data: list[Extra]


class RecordIter(Adapter):
    """Yields a `Record` for each record of a pb-format file. Binary values are uint8 vectors.

    With `format`, it reads `.rec` files of images or our datasets likewise. It takes a reader's options too.
    With a `data_shape` it is an `ImageRecordIter`, which gives batches of images.
    """

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        return ImageRecordIter(*arguments, **options) if "data_shape" in options else super().__new__(cls)

    def __init__(
        self,
        path_imgrec: Any,
        shuffle: bool = False,
        seed: int = 0,
        preprocess_threads: int | None = None,
        num_parts: int = 1,
        part_index: int = 0,
        *,
        sampling_ratio: float = 1.0,
        **options: Any,
    ) -> None:
        options = {
            "format": "mxnet-pb" if str(path_imgrec).endswith(".rec") else None,
            "workers_count": preprocess_threads,
            "sample_ratio": None if sampling_ratio == 1 else sampling_ratio,
            **shard_options(part_index, num_parts),
            **{name: value for name, value in options.items() if name not in _MOOT},
        }
        catalog = open_source(path_imgrec, ReaderOptions.from_keywords(options))
        options.setdefault("schema_fields", list(map(_left_encoded, catalog.schema.fields.values())))
        reader = open_reader(catalog, rows=True, shuffle=shuffle, seed=seed, **options)
        super().__init__(reader, reader.form)
        self._records: Iterator[Record] | None = None

    def __iter__(self) -> Iterator[Record]:
        self._records = map(_record, super().__iter__())
        return self._records

    def __next__(self) -> Record:
        return next(self._records or iter(self))

    next = __next__

    def reset(self) -> None:
        """Go on to the next epoch."""
        begin_pass(self.reader)
        self._records = None


def _left_encoded(field: UnischemaField) -> UnischemaField | str:
    is_image = isinstance(field.codec, CompressedImageCodec)
    return field._replace(numpy_dtype=np.bytes_, shape=(), codec=ScalarCodec()) if is_image else field.name


def _record(row: Any) -> Record:
    cells = {name: cell for name, cell in row._asdict().items() if cell is not None}
    header = Header(int(cells.pop("id", 0)), int(cells.pop("reserve", 0)))
    record = Record(header, np.ravel(cells.pop("label", [])).tolist(), [], [])
    for name, cell in cells.items():
        if name.startswith("extra_"):
            record.extra_data.append(Extra(name.removeprefix("extra_"), *_typed(cell)))
        else:
            record.data.append(Data(len(record.data), *_typed(cell)))
    return record


def _typed(cell: Any) -> tuple[int, mx.nd.NDArray | None, str | None]:
    if isinstance(cell, str):
        return TEXT, None, cell
    if isinstance(cell, bytes):
        return BINARY, as_ndarray(np.frombuffer(cell, np.uint8).copy()), None
    return NDARRAY, as_ndarray(np.array(cell, ndmin=1, order="C")), None
