"""The MXNet adapter beside the bare reader, and `ImageIter` beside MXNet's `ImageRecordIter`."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.environments import MXNET
from benchmarks.inputs import kept, photos
from benchmarks.measures import Batch, epoch_of_batches, tally
from benchmarks.model import CORES, Contender, Setup, Source, Target, Workload
from benchmarks.workloads.jpeg import AREAS, RATIOS
from benchmarks.workloads.pytorch import JOBS, TARGETS, bare_reader

NEEDS = ("mxnet", "unischema_io")
SHAPE = 3, photos.SIDE, photos.SIDE


class Columns:
    """The real rows of a `DataBatch` by field, as the checks see a dict. A matrix holds several fields."""

    def __init__(self, batch: Any, places: dict[str, tuple[int, int | None]]) -> None:
        self.batch, self.places = batch, places

    def __getitem__(self, name: str) -> np.ndarray:
        place, column = self.places[name]
        values = self.batch.data[place].asnumpy()
        values = values[: len(values) - self.batch.pad]
        return values if column is None else values[:, column]

    def __iter__(self) -> Iterator[str]:
        return iter(self.places)


def our_batches(source: Source, batch_size: int, **options: Any) -> Iterator[Batch]:
    """Each field in its own dtype. A table's features go in as matrices, as a network takes them."""
    from unischema_io import make_batch_reader
    from unischema_io.readers.mxnet import make_mx_iter

    reader = make_batch_reader(source.url, batch_size, **source.options, **options)
    inputs: dict[str, Any] = {}
    places = {}
    for name, field in reader.schema.fields.items():
        if field.shape or name in (source.key, "label"):
            inputs[name], places[name] = name, (len(inputs), None)
        else:
            inputs.setdefault(field.dtype_name, []).append(name)
            places[name] = list(inputs).index(field.dtype_name), len(inputs[field.dtype_name]) - 1
    with make_mx_iter(reader, inputs, dtype=None) as batches:
        yield from (Columns(batch, places) for batch in batches)


def records(setup: Setup, share: int = 1) -> Source:
    """The photos in a `.rec` file, each labelled with its id. A slow peer gets a share of them."""
    files = photos.PHOTOS.files(setup).files(".jpg")
    files = files[: len(files) // share]

    def make(folder: Path) -> Source:
        MXNET.call(pack, os.path.dirname(files[0]), str(len(files)), str(folder))
        return tally(Source(""), [{"id": np.arange(len(files))}])

    return replace(kept(f"photos-{len(files)}-rec", make), random_shapes={"image": (*SHAPE[1:], 3)})


def pack(files: str, count: str, folder: str) -> None:
    from mxnet import recordio

    writer = recordio.MXIndexedRecordIO(f"{folder}/photos.idx", f"{folder}/photos.rec", "w")
    for number, file in enumerate(sorted(Path(files).glob("*.jpg"))[: int(count)]):
        writer.write_idx(number, recordio.pack(recordio.IRHeader(0, number, number, 0), file.read_bytes()))
    writer.close()


class Images:
    """A batch of float32 planes, which becomes pixels only if a check looks at them."""

    def __init__(self, batch: Any) -> None:
        self.batch = batch
        batch.data[0].wait_to_read()

    def __getitem__(self, name: str) -> np.ndarray:
        real = self.batch.label[0].size - self.batch.pad
        if name == "id":
            return self.batch.label[0].asnumpy()[:real].astype(np.int64)
        return self.batch.data[0].asnumpy()[:real].transpose(0, 2, 3, 1).astype(np.uint8)

    def __iter__(self) -> Iterator[str]:
        return iter(("id", "image"))


def image_iter(source: Source) -> Iterator[Batch]:
    from unischema_io.readers.mxnet import ImageIter

    steps = {"rand_crop": True, "rand_resize": True, "rand_mirror": True, "inter_method": 1}
    path = f"{source.url}/photos.rec"
    with ImageIter(photos.BATCH_SIZE, SHAPE, path_imgrec=path, shuffle=True, **steps) as batches:
        yield from map(Images, batches)


def image_record_iter(source: Source, parts: int = 1) -> Iterator[Batch]:
    """MXNet decodes on half of the cores at most, so it takes two iterators to use them all."""
    import mxnet as mx

    make = partial(
        mx.io.ImageRecordIter,
        num_parts=parts,
        path_imgrec=f"{source.url}/photos.rec",
        path_imgidx=f"{source.url}/photos.idx",
        data_shape=SHAPE,
        batch_size=photos.BATCH_SIZE,
        shuffle=True,
        random_resized_crop=True,
        min_random_area=AREAS[0],
        min_aspect_ratio=RATIOS[0],
        max_aspect_ratio=RATIOS[1],
        rand_mirror=True,
        preprocess_threads=CORES,
    )
    steps = zip_longest(*(make(part_index=part) for part in range(parts)))
    return (Images(batch) for batches in steps for batch in batches if batch is not None)


WORKLOAD = Workload(
    "MXNet adapter",
    epoch_of_batches,
    [
        *(
            contender
            for name, (source, job) in JOBS.items()
            for contender in (
                Contender(name, partial(job, read=our_batches), source, "ours", NEEDS, MXNET),
                bare_reader(name, MXNET),
            )
        ),
        Contender("ImageIter", image_iter, records, "ours", NEEDS, MXNET, "float32, channels first"),
        Contender(
            "ImageRecordIter",
            image_record_iter,
            partial(records, share=2),
            "peer",
            NEEDS[:1],
            MXNET,
            "MXNet's own",
        ),
        Contender(
            "ImageRecordIter-2",
            partial(image_record_iter, parts=2),
            partial(records, share=2),
            "peer",
            NEEDS[:1],
            MXNET,
            "two at once",
            "ImageRecordIter",
        ),
    ],
    [
        *TARGETS,
        Target("ImageIter", ["ImageRecordIter"], 3, label="ImageIter"),
        Target("ImageIter", ["ImageRecordIter-2"], label="ImageIter, against two iterators", charted=False),
    ],
)
