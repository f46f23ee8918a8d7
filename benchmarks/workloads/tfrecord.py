"""The click log and the photos as TFRecord files without a manifest. Our scan for a schema is timed too."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.inputs import clicks, kept, photos
from benchmarks.inputs.records import write_plain_file
from benchmarks.loops import OURS, our_batches
from benchmarks.measures import Batch, epoch_of_batches, tally
from benchmarks.model import CORES, Contender, Setup, Source, Target, Workload
from benchmarks.workloads import jpeg

FILES = 8


def table_files(setup: Setup, usual_rows: int = 1_000_000) -> Source:
    rows = setup.rows(usual_rows, FILES) // FILES

    def make(folder: Path) -> Source:
        for index in range(FILES):
            columns = clicks.clicks(index, rows)
            columns |= {
                name: each.astype(np.int64) for name, each in columns.items() if each.dtype == np.int32
            }
            write_plain_file(columns, folder / f"{index}.tfrecord", "tfrecord")
        return tally(Source("", key="c11"), (clicks.clicks(index, rows) for index in range(FILES)))

    return kept(f"clicks-{rows * FILES}-tfrecord", make)


def photo_files(setup: Setup) -> Source:
    originals = photos.PHOTOS.files(setup)

    def make(folder: Path) -> Source:
        files = originals.files(".jpg")
        for index, ids in enumerate(np.array_split(np.arange(len(files)), FILES)):
            images = [Path(files[id]).read_bytes() for id in ids]
            columns = {"id": ids, "label": photos.label_of(ids).astype(np.int64), "image": images}
            write_plain_file(columns, folder / f"{index}.tfrecord", "tfrecord")
        return originals

    return kept(f"photos-{originals.rows}-tfrecord", make)


def our_table(source: Source) -> Iterator[Batch]:
    from unischema_io.formats.scanning import forget_scans

    forget_scans()
    return our_batches(source, clicks.BATCH_SIZE)


def our_photos(source: Source) -> Iterator[Batch]:
    from unischema_io import CompressedImageCodec, UnischemaField
    from unischema_io.formats.scanning import forget_scans

    forget_scans()
    image = UnischemaField("image", np.uint8, (None, None, 3), CompressedImageCodec("jpeg"))
    return jpeg.ours(source, schema_fields=["id", "label", image])


def parsed_batches(source: Source, dtypes: dict[str, Any], batch_size: int, buffer_rows: int) -> Any:
    import tensorflow as tf

    features = {name: tf.io.FixedLenFeature([], dtype) for name, dtype in dtypes.items()}
    files = tf.data.Dataset.from_tensor_slices(source.files(".tfrecord")).shuffle(FILES)

    def read(file: Any) -> Any:
        records = tf.data.TFRecordDataset(file, buffer_size=2**20)
        return (records.shuffle(buffer_rows) if buffer_rows else records).batch(batch_size)

    batches = files.interleave(read, cycle_length=CORES, num_parallel_calls=CORES, deterministic=False)
    return batches.map(lambda batch: tf.io.parse_example(batch, features), tf.data.AUTOTUNE, False)


def tf_table(source: Source) -> Iterator[Batch]:
    dtypes = {name: "float32" if name[0] == "f" else "int64" for name in clicks.clicks(0, 1)}
    for batch in parsed_batches(source, dtypes, clicks.BATCH_SIZE, 0).prefetch(2):
        yield {name: np.asarray(memoryview(tensor)) for name, tensor in batch.items()}


def tf_photos(source: Source) -> Iterator[Batch]:
    import tensorflow as tf

    def crop(row: dict[str, Any]) -> dict[str, Any]:
        return {**row, "image": jpeg.tf_crop(row["image"])}

    rows = parsed_batches(source, {"id": "int64", "label": "int64", "image": "string"}, 16, 256).unbatch()
    for batch in rows.map(crop, tf.data.AUTOTUNE, False).batch(photos.BATCH_SIZE).prefetch(2):
        yield {name: np.asarray(memoryview(tensor)) for name, tensor in batch.items()}


WORKLOAD = Workload(
    "TFRecord",
    epoch_of_batches,
    [
        Contender("ours-table", our_table, table_files, "ours", OURS, note="shuffled, with no schema given"),
        Contender(
            "tf-table",
            tf_table,
            partial(table_files, usual_rows=500_000),
            needs=["tensorflow"],
            note="mixes only whole batches",
            title="tf.data",
        ),
        Contender("ours-jpeg", our_photos, photo_files, "ours", OURS),
        Contender(
            "tf-jpeg",
            tf_photos,
            photo_files,
            needs=["tensorflow"],
            note="decodes the crop; no antialiasing",
            title="tf.data",
        ),
    ],
    [Target("ours-table", ["tf-table"], 2, label="table"), Target("ours-jpeg", ["tf-jpeg"], 2, label="JPEG")],
)
