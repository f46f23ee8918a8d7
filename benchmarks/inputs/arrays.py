"""Rows of an id and one small array, stored the way that each contender prefers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.environments import LANCE, PETASTORM
from benchmarks.inputs import kept, written_by_us
from benchmarks.loops import local_spark
from benchmarks.measures import tally
from benchmarks.model import CORES, Setup, Source

BATCH_SIZE = 256
CHUNK = 1000
WIDTH = 768


def embeddings(index: int) -> dict[str, np.ndarray]:
    values = np.random.default_rng(index).random((CHUNK, WIDTH), np.float32)
    return {"id": np.arange(index * CHUNK, (index + 1) * CHUNK), "embedding": values}


def glyphs(index: int) -> dict[str, np.ndarray]:
    """Like handwritten digits: a soft stroke on black, which fills a fifth of 28x28 pixels."""
    random = np.random.default_rng(index)
    y, x = np.ogrid[:28, :28]
    row, column, high, wide = random.uniform([11, 11, 6, 4], [17, 17, 10, 8], (CHUNK, 4)).T[..., None, None]
    distance = np.abs(np.hypot((y - row) / high, (x - column) / wide) - 1)
    return {
        "id": np.arange(index * CHUNK, (index + 1) * CHUNK),
        "label": random.integers(0, 10, CHUNK, np.int32),
        "image": np.clip(400 - 1500 * distance, 0, 255).astype(np.uint8),
    }


CHUNKS = {"embeddings": embeddings, "glyphs": glyphs}


def rows_of(kind: str, index: int) -> Iterator[dict[str, Any]]:
    chunk = CHUNKS[kind](index)
    return (dict(zip(chunk, values, strict=True)) for values in zip(*chunk.values(), strict=True))


def our_schema(kind: str) -> Any:
    from unischema_io import CompressedImageCodec, Unischema, UnischemaField

    fields = []
    for name, column in CHUNKS[kind](0).items():
        codec = CompressedImageCodec("png") if name == "image" else None
        fields.append(UnischemaField(name, column.dtype.type, column.shape[1:], codec))
    return Unischema(kind, fields)


def spark_rows(kind: str, rows: int) -> Any:
    chunks = local_spark().sparkContext.range(rows // CHUNK, numSlices=CORES)
    return chunks.flatMap(partial(rows_of, kind))


def write_with_petastorm(kind: str, rows: int | str, folder: str) -> None:
    from petastorm.codecs import CompressedImageCodec, NdarrayCodec, ScalarCodec
    from petastorm.etl.dataset_metadata import materialize_dataset
    from petastorm.unischema import Unischema, UnischemaField, dict_to_spark_row
    from pyspark.sql.types import IntegerType, LongType

    codecs = {
        "id": ScalarCodec(LongType()),
        "label": ScalarCodec(IntegerType()),
        "image": CompressedImageCodec("png"),
        "embedding": NdarrayCodec(),
    }
    columns = CHUNKS[kind](0).items()
    schema = Unischema(
        kind, [UnischemaField(name, each.dtype.type, each.shape[1:], codecs[name]) for name, each in columns]
    )
    spark, url = local_spark(), Path(folder).as_uri()
    with materialize_dataset(spark, url, schema, row_group_size_mb=8):
        encoded = spark_rows(kind, int(rows)).map(partial(dict_to_spark_row, schema))
        frame = spark.createDataFrame(encoded, schema.as_spark_schema(), verifySchema=False)
        frame.write.mode("overwrite").option("compression", "none").parquet(url)


def write_with_lance(rows: str, folder: str) -> None:
    import lance
    import pyarrow as pa

    schema = pa.schema({"id": pa.int64(), "embedding": pa.list_(pa.float32(), WIDTH)})
    batches = (
        pa.record_batch(
            [chunk["id"], pa.FixedSizeListArray.from_arrays(chunk["embedding"].ravel(), WIDTH)], schema=schema
        )
        for chunk in map(embeddings, range(int(rows) // CHUNK))
    )
    lance.write_dataset(batches, folder, schema)


@dataclass(frozen=True)
class Arrays:
    kind: str
    usual_rows: int

    def chunks(self, rows: int) -> Iterator[dict[str, np.ndarray]]:
        return map(CHUNKS[self.kind], range(rows // CHUNK))

    def expected(self, setup: Setup) -> Source:
        """An empty folder, and the checksums of the rows."""
        rows = setup.rows(self.usual_rows, CHUNK)
        return kept(f"{self.kind}-{rows}", lambda _: tally(Source(""), self.chunks(rows)))

    def dataset(self, setup: Setup) -> Source:
        expected, schema = self.expected(setup), our_schema(self.kind)
        return written_by_us(setup, self.kind, expected, lambda: self.chunks(expected.rows), schema=schema)

    def petastorm(self, setup: Setup) -> Source:
        return self._stored(setup, "petastorm", partial(PETASTORM.call, write_with_petastorm, self.kind))

    def lance(self, setup: Setup) -> Source:
        return self._stored(setup, "lance", partial(LANCE.call, write_with_lance))

    def npy_files(self, setup: Setup) -> Source:
        def write(rows: str, folder: str) -> None:
            chunks = list(self.chunks(int(rows)))
            for name in chunks[0]:
                np.save(Path(folder, name), np.concatenate([chunk[name] for chunk in chunks]))

        return self._stored(setup, "npy", write)

    def _stored(self, setup: Setup, layout: str, write: Callable[[str, str], None]) -> Source:
        expected = self.expected(setup)

        def make(folder: Path) -> Source:
            write(str(expected.rows), str(folder))
            return expected

        return kept(f"{self.kind}-{expected.rows}-{layout}", make)


EMBEDDINGS, FEWER_EMBEDDINGS = Arrays("embeddings", 200_000), Arrays("embeddings", 30_000)
GLYPHS, FEWER_GLYPHS = Arrays("glyphs", 200_000), Arrays("glyphs", 30_000)
