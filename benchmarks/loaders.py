"""The general-purpose loaders, each on its own format. A workload says how records become a batch."""

import importlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from operator import itemgetter
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.environments import LOADERS
from benchmarks.inputs import packed
from benchmarks.loops import split_into_tensors
from benchmarks.measures import Batch
from benchmarks.model import CORES, Contender, Setup, Source


@dataclass(frozen=True)
class Job:
    kind: str
    batch_size: int
    buffer_rows: int  # For a loader that shuffles in a buffer.
    collate: Callable[[Sequence[bytes]], Mapping[str, Any]] = packed.joined

    def columns(self, batch: Mapping[str, Any]) -> Mapping[str, Any]:
        return packed.unpacked(self.kind, batch) if "rows" in batch else batch

    def tensors(self, batch: Mapping[str, Any]) -> Batch:
        import torch

        return {name: torch.as_tensor(column) for name, column in self.columns(batch).items()}


def _in_worker(job: Job, record_of: Callable[[Any], bytes], samples: Sequence[Any]) -> Batch:
    """Tensors cross to the consumer in shared memory, and one crosses faster than forty."""
    import torch

    return {name: torch.as_tensor(each) for name, each in job.collate(list(map(record_of, samples))).items()}


def _on_workers(open_dataset: Callable[[Job, str], tuple[Any, Any, Any]]) -> Callable[..., Iterator[Batch]]:
    """The workers outlive an epoch, so that their start does not weigh on a small input."""

    @cache
    def loader(job: Job, url: str) -> Any:
        kind, dataset, record_of = open_dataset(job, url)
        options = {"num_workers": CORES, "persistent_workers": True, "batch_size": job.batch_size}
        return kind(dataset, collate_fn=partial(_in_worker, job, record_of), **options)

    return lambda job, source: map(job.tensors, loader(job, source.url))


@_on_workers
def mosaic(job: Job, url: str) -> tuple[Any, Any, Any]:
    from streaming import StreamingDataset
    from torch.utils.data import DataLoader

    dataset = StreamingDataset(local=url, shuffle=True, batch_size=job.batch_size)
    return DataLoader, dataset, itemgetter("record")


@_on_workers
def litdata(job: Job, url: str) -> tuple[Any, Any, Any]:
    from litdata import StreamingDataLoader, StreamingDataset

    # It takes photos one at a time by itself only where its own decoder is used.
    dataset = StreamingDataset(url, shuffle=True, batch_decode=0 if job.kind == "photos" else "auto")
    return StreamingDataLoader, dataset, bytes


@_on_workers
def webdataset(job: Job, url: str) -> tuple[Any, Any, Any]:
    from torch.utils.data import DataLoader
    from webdataset import WebDataset

    shards = Source(url).files(".tar")
    dataset = WebDataset(shards, shardshuffle=len(shards), detshuffle=True, seed=0, empty_check=False)
    return DataLoader, dataset.shuffle(job.buffer_rows), itemgetter("bin")


def grain(job: Job, source: Source) -> Iterator[Batch]:
    import grain

    records = grain.sources.ArrayRecordDataSource(source.files(".array_record"))
    batches = grain.MapDataset.source(records).shuffle(seed=0).batch(job.batch_size, batch_fn=job.collate)
    # Threads only help while OpenCV decodes. For small records they fight over the GIL.
    threads = CORES if job.kind == "photos" else 0
    return map(job.tensors, batches.to_iter_dataset(grain.ReadOptions(threads, 2 * threads)))


def spdl_map(work: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """SPDL has no format: it runs the functions that it is given, on threads."""
    from spdl.pipeline import PipelineBuilder

    stages = PipelineBuilder().add_source(items).pipe(work, concurrency=CORES).add_sink(2 * CORES)
    pipeline = stages.build(num_threads=CORES, max_failures=0)
    with pipeline.auto_stop():
        yield from pipeline


@cache
def ray_data() -> Any:
    """`ray.data`, with a cluster of this machine that `KEEP_LOCAL` holds to loopback."""
    import ray

    # Even without a dashboard or usage statistics, the API server asks the clouds' metadata addresses.
    with mock.patch.object(importlib.import_module("ray._private.node").Node, "start_api_server"):
        ray.init("local", num_cpus=CORES, num_gpus=0, resources={"TPU": 0}, include_dashboard=False)
    ray.data.DataContext.get_current().enable_progress_bars = False
    return ray.data


def ray_blocks(source: Source, convert: Callable[[Any], Any]) -> Iterable[Any]:
    """Shuffles the files, then each block on a worker, which is faster than Ray's buffer in the consumer."""

    def permuted(table: Any) -> Any:
        return convert(table.take(np.random.default_rng().permutation(len(table))))

    files = source.files(".parquet")
    blocks = ray_data().read_parquet(files, shuffle="files", override_num_blocks=len(files))
    blocks = blocks.map_batches(permuted, batch_size=None, batch_format="pyarrow", zero_copy_batch=True)
    return blocks.iter_batches(batch_size=None)


def ray(job: Job, source: Source) -> Iterator[Batch]:
    def collate(table: Any) -> Any:
        records = table["record"].combine_chunks()
        if job.collate is packed.joined:  # Arrow holds them joined already.
            shape = len(records), packed.row_type(job.kind).itemsize
            return {"rows": np.ndarray(shape, np.uint8, records.buffers()[2])}
        return {name: np.asarray(each) for name, each in job.collate(records.to_pylist()).items()}

    for block in ray_blocks(source, collate):
        yield from split_into_tensors(job.columns(block), job.batch_size)


def tf_records(job: Job, source: Source) -> Any:
    import tensorflow as tf

    files = tf.data.Dataset.from_tensor_slices(source.files(".tfrecord")).shuffle(packed.SHARDS)
    return tf.data.TFRecordDataset(files, buffer_size=2**20).shuffle(job.buffer_rows)


def tf_batches(job: Job, source: Source) -> Any:
    return tf_records(job, source).batch(job.batch_size)


def tf_interleaved_batches(job: Job, source: Source) -> Any:
    """A thread reads, shuffles and batches each file, which spreads large records over the cores."""
    import tensorflow as tf

    def read(file: Any) -> Any:
        return tf.data.TFRecordDataset(file, buffer_size=2**20).shuffle(job.buffer_rows).batch(job.batch_size)

    files = tf.data.Dataset.from_tensor_slices(source.files(".tfrecord")).shuffle(packed.SHARDS)
    return files.interleave(read, cycle_length=CORES, num_parallel_calls=CORES, deterministic=False)


def tf_data(job: Job, source: Source, read: Callable[[Job, Source], Any] = tf_batches) -> Iterator[Batch]:
    import tensorflow as tf

    batches = read(job, source)
    for rows in batches.map(lambda batch: tf.io.decode_raw(batch, tf.uint8), CORES, False).prefetch(2):
        yield packed.unpacked(job.kind, {"rows": memoryview(rows)})


# The title, the module, the loop, the writer and the format.
_ON_RECORDS = {
    "mosaic": ("MosaicML Streaming", "benchmarks.mosaic", mosaic, packed.mds, "MDS shards"),
    "litdata": ("LitData", "litdata", litdata, packed.litdata_chunks, "its own chunks"),
    "webdataset": ("WebDataset", "webdataset", webdataset, packed.tar, "tar shards"),
    "grain": ("Grain", "grain", grain, packed.array_record, "ArrayRecord files"),
    "ray": ("Ray Data", "ray", ray, packed.parquet, "Parquet"),
    "tf.data": ("tf.data", "tensorflow", tf_data, packed.tfrecord, "TFRecord files"),
    "tf.data-interleaved": (
        "tf.data, interleaved",
        "tensorflow",
        partial(tf_data, read=tf_interleaved_batches),
        packed.tfrecord,
        "TFRecord files, read side by side",
    ),
}


def on_records(job: Job, rows: Mapping[str, int], note: str) -> list[Contender]:
    """The loaders that `rows` names. A slow one reads fewer rows than we do."""

    def contender(name: str) -> Contender:
        title, module, run, writer, layout = _ON_RECORDS[name]
        source = packed.Packed(job.kind, writer, rows[name])
        if module == "tensorflow":
            return Contender(
                name, partial(run, job), source, "peer", [module], note=f"{layout}; {note}", title=title
            )
        return peer(name, title, module, partial(run, job), source, f"{layout}; {note}")

    return list(map(contender, rows))


def peer(
    name: str,
    title: str,
    module: str,
    run: Callable[[Source], Any],
    source: Callable[[Setup], Source],
    note: str,
) -> Contender:
    return Contender(name, run, source, "peer", ["torch", module], LOADERS, note, title)
