"""Each row as one string of bytes, in the formats of the loaders that store records.

That is their fastest form: a batch is one join, where a record of 40 fields would cost 40 Python objects.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np

from benchmarks.environments import CURRENT, LOADERS
from benchmarks.inputs import arrays, clicks, kept, photos
from benchmarks.measures import tally
from benchmarks.model import CORES, Setup, Source

SHARDS = 4 * CORES
ID_BYTES = 8  # They come before a photo's own.


def columns_of(kind: str, chunk: int) -> dict[str, np.ndarray]:
    return clicks.clicks(chunk, arrays.CHUNK) if kind == "clicks" else arrays.embeddings(chunk)


@cache
def row_type(kind: str) -> np.dtype:
    return np.dtype([(name, each.dtype, each.shape[1:]) for name, each in columns_of(kind, 0).items()])


def joined(records: Sequence[bytes]) -> dict[str, np.ndarray]:
    return {"rows": np.frombuffer(bytearray().join(records), np.uint8).reshape(len(records), -1)}


def unpacked(kind: str, batch: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Strided views, which cost no copy."""
    rows = np.asarray(batch["rows"]).view(row_type(kind))[:, 0]
    return {name: rows[name] for name in rows.dtype.names}


def shards_of(kind: str, rows: int, photo_folder: str) -> Iterator[list[bytes]]:
    if kind == "photos":
        files = Source(photo_folder).files(".jpg")
        for ids in np.array_split(np.arange(rows), SHARDS):
            yield [id.to_bytes(ID_BYTES, "little") + Path(files[id]).read_bytes() for id in ids.tolist()]
        return
    for chunks in filter(len, np.array_split(np.arange(rows // arrays.CHUNK), SHARDS)):
        packed = (np.rec.fromarrays(columns_of(kind, each).values(), row_type(kind)) for each in chunks)
        yield list(
            chain.from_iterable(each.view(f"V{each.itemsize}", np.ndarray).tolist() for each in packed)
        )


def mds(shards: Iterator[list[bytes]], folder: str) -> None:
    from benchmarks.mosaic import streaming

    with streaming.MDSWriter(out=folder, columns={"record": "bytes"}) as writer:
        for record in chain.from_iterable(shards):
            writer.write({"record": record})


def litdata_chunks(shards: Iterator[list[bytes]], folder: str) -> None:
    from litdata.streaming import Cache

    first = next(shards)
    writer = Cache(folder, chunk_size=len(first))
    for number, record in enumerate(chain(first, chain.from_iterable(shards))):
        writer[number] = record
    writer.done()
    writer.merge()


def tar(shards: Iterator[list[bytes]], folder: str) -> None:
    import tarfile

    from webdataset import TarWriter

    for number, records in enumerate(shards):
        with TarWriter(f"{folder}/{number}.tar", encoder=False, format=tarfile.USTAR_FORMAT) as writer:
            for key, record in enumerate(records):
                writer.write({"__key__": str(key), "bin": record})


def array_record(shards: Iterator[list[bytes]], folder: str) -> None:
    from array_record.python.array_record_module import ArrayRecordWriter

    for number, records in enumerate(shards):
        writer = ArrayRecordWriter(f"{folder}/{number}.array_record", "group_size:1,uncompressed")
        for record in records:
            writer.write(record)
        writer.close()


def tfrecord(shards: Iterator[list[bytes]], folder: str) -> None:
    import tensorflow as tf

    for number, records in enumerate(shards):
        with tf.io.TFRecordWriter(f"{folder}/{number}.tfrecord") as writer:
            for record in records:
                writer.write(record)


def parquet(shards: Iterator[list[bytes]], folder: str) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    for number, records in enumerate(shards):
        pq.write_table(pa.table({"record": records}), f"{folder}/{number}.parquet", **plain)


Writer = Callable[[Iterator[list[bytes]], str], None]


def write(writer: str, kind: str, rows: str, photo_folder: str, folder: str) -> None:
    globals()[writer](shards_of(kind, int(rows), photo_folder), folder)


@dataclass(frozen=True)
class Packed:
    """All of the photos, or this many rows of the clicks or the embeddings."""

    kind: str
    writer: Writer
    usual_rows: int = 0

    def __call__(self, setup: Setup) -> Source:
        files = photos.PHOTOS.files(setup) if self.kind == "photos" else Source("")
        rows, layout = files.rows or setup.rows(self.usual_rows, arrays.CHUNK), self.writer.__name__

        def make(folder: Path) -> Source:
            environment = CURRENT if self.writer in (tfrecord, parquet) else LOADERS
            environment.call(write, layout, self.kind, str(rows), files.url, str(folder))
            if files.rows:
                return files
            chunks = (columns_of(self.kind, each) for each in range(rows // arrays.CHUNK))
            return tally(Source("", key="c11" if self.kind == "clicks" else "id"), chunks)

        return kept(f"{self.kind}-{rows}-packed-{layout}", make)
