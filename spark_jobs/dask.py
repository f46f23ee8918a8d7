"""Writes a Dask DataFrame or Bag on its workers."""

from __future__ import annotations

import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import count
from typing import Any

import dask
import dask.bag
import numpy as np
import pyarrow as pa
from dask.callbacks import Callback
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.system import CPU_COUNT

from unischema_io.errors import EncodeError
from unischema_io.extras import require
from unischema_io.schema import Unischema
from unischema_io.spark_jobs.partitions import head_of, infer_from_heads, stored_batches
from unischema_io.spark_jobs.shuffling import dealt, if_balanced
from unischema_io.writing.frames import is_frame
from unischema_io.writing.partition import write_encoded
from unischema_io.writing.progress import progress_bar
from unischema_io.writing.shuffle import shuffled
from unischema_io.writing.task import PartitionResult, WriteTask

_RETRIES = 3  # As in Spark. Dask's own default is none.
_MOST_HANDS = 32


class DaskEngine:
    """Each partition is one task. They run on the current client or configured scheduler, else on threads."""

    def __init__(self, data: Any) -> None:
        if not (isinstance(data, dask.bag.Bag) or is_frame(data)):
            advice = " Pass its to_frame()." if hasattr(data, "to_frame") else ""
            raise TypeError(f"Cannot write a {type(data).__name__}: it is no Dask DataFrame or Bag.{advice}")
        self._data = data

    def infer_schema(self) -> Unischema:
        heads = _map_partitions(self._data, lambda items, _: head_of(items), "sample")
        empty = self._data._meta if is_frame(self._data) else None
        return infer_from_heads(
            lambda chosen: dask.compute(*heads[chosen.start : chosen.stop]), len(heads), empty
        )

    def run(
        self, task: WriteTask, *, shuffle: bool, seed: int | None, progress: bool | None
    ) -> list[PartitionResult]:
        if is_frame(self._data):
            _refuse_values_turned_to_text(self._data, task.schema)
        client = _current_client()
        # A task has one core, unless there are fewer tasks than Dask has threads.
        workers = worker_threads()
        threads = max(1, min(sum(workers) // self._data.npartitions, min(workers, default=1)))
        if shuffle:
            tasks = _shuffling_tasks(self._data, task, threads, np.random.SeedSequence(seed).entropy)
        else:
            tasks = _map_partitions(self._data, partial(_write, task, threads), "write")
        with progress_bar(progress, len(tasks), "partitions") as advance:
            results = _compute_on(client, tasks, advance) if client else _compute_here(tasks, advance)
        return if_balanced(results) if shuffle else results


def spread(parts: list[Any], read: Callable[[Any], Iterable[Any]]) -> dask.bag.Bag:
    """A Bag with a partition for each of `parts`, which holds what `read` yields for it."""
    return dask.bag.from_sequence(parts, partition_size=1).map(read).flatten()


def worker_threads() -> list[int]:
    """How many tasks each worker runs at once."""
    client = _current_client()
    return list(client.nthreads().values()) if client else [dask.config.get("num_workers", None) or CPU_COUNT]


def keeping_objects() -> AbstractContextManager[Any]:
    """Outside this, Dask turns every object column of a new frame into text."""
    return dask.config.set({"dataframe.convert-string": False})


def _refuse_values_turned_to_text(frame: Any, schema: Unischema) -> None:
    for name, dtype in frame.dtypes.items():
        field = schema.fields.get(name)
        if field and dtype.name in ("string", "str") and (field.shape or field.numpy_dtype is np.object_):
            raise EncodeError(
                f"Cannot write field {name!r}: its column is text. Dask turns objects into text unless "
                'the frame is made under dask.config.set({"dataframe.convert-string": False}).'
            )


def _map_partitions(data: Any, work: Callable[[Iterable[Any], int], Any], label: str) -> list[Delayed]:
    """A task `work(items, index)` for each partition. A frame's partition is one item."""
    name = f"{label}-{uuid.uuid4().hex}"
    if is_frame(data):
        # One layer for all, since each call of a `delayed` function would go through the whole graph.
        parts = data.to_delayed()
        layer: Any = {(name, index): (work, [part.key], index) for index, part in enumerate(parts)}
        graph = HighLevelGraph.from_collections(name, layer, parts[:1])
        return [Delayed(key, graph, layer=name) for key in layer]
    # As a Bag, each task fuses with what makes its partition, whose items then stream instead of piling up.
    layer = {(name, index): (work, key, index) for index, key in enumerate(data.__dask_keys__())}
    graph = HighLevelGraph.from_collections(name, layer, [data])
    return dask.bag.Bag(graph, name, data.npartitions).to_delayed()


def _write(task: WriteTask, threads: int, items: Iterable[Any], index: int) -> PartitionResult:
    return write_encoded(task, stored_batches(task.schema, items, index, threads), index)


def _shuffling_tasks(data: Any, task: WriteTask, threads: int, seed: Any) -> list[Delayed]:
    """Each partition is encoded and dealt out, and Dask's shuffle brings every partition its hands.

    A hand costs a millisecond however small it is, so many partitions deal in rounds. Each round draws one
    digit of the number of a row's last partition.
    """
    frames = require("dask.dataframe", "dask")
    rounds = next(number for number in count(1) if _MOST_HANDS**number >= data.npartitions)
    base = next(number for number in count(1) if number**rounds >= data.npartitions)

    def encode(items: Iterable[Any], index: int) -> tuple[Iterable[pa.RecordBatch], int]:
        return stored_batches(task.schema, items, index, threads), 0

    tasks = _map_partitions(data, partial(_deal, encode, base, 0, seed), "deal")
    with keeping_objects():
        for digit in range(1, rounds + 1):
            dealt_out = frames.from_delayed(tasks, meta=_hand_frame([]), verify_meta=False)
            gathered = dealt_out.set_index("target", divisions=[*range(base**rounds), base**rounds - 1])
            if digit < rounds:
                tasks = _map_partitions(gathered, partial(_deal, _received, base, digit, seed), "deal")
        return _map_partitions(gathered, partial(_write_hands, task, seed), "write")


def _deal(receive: Any, base: int, digit: int, seed: Any, items: Iterable[Any], index: int) -> Any:
    batches, received = receive(items, index)
    hands = dealt(list(batches), base, np.random.default_rng([seed, 2 * digit, index]))
    step = base**digit
    first = index - index // step % base * step
    packed = [(first + hand * step, _as_bytes(rows)) for hand, rows in hands]
    checksums = [zlib.crc32(rows) for _, rows in packed]
    if packed:
        checksums[-1] += received - sum(checksums)
    return _hand_frame([(*hand, index, checksum) for hand, checksum in zip(packed, checksums, strict=True)])


def _as_bytes(batch: pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)
    return sink.getvalue().to_pybytes()


def _hand_frame(hands: Sequence[tuple[int, bytes, int, int]]) -> Any:
    types = {"target": np.int64, "rows": object, "source": np.int64, "checksum": np.int64}
    return require("pandas", "dask").DataFrame(hands, columns=list(types)).astype(types)


def _received(items: Iterable[Any], index: int) -> tuple[Iterator[pa.RecordBatch], int]:
    """The rows of a partition's hands, and the sum of their checksums."""
    (hands,) = items
    batches = (pa.ipc.open_stream(rows).read_next_batch() for rows in hands.sort_values("source")["rows"])
    return batches, int(hands["checksum"].sum())


def _write_hands(task: WriteTask, seed: Any, items: Iterable[Any], index: int) -> tuple[PartitionResult, int]:
    batches, received = _received(items, index)
    return write_encoded(task, shuffled(batches, np.random.default_rng([seed, 1, index])), index), received


def _current_client() -> Any:
    scheduler = getattr(dask.base.get_scheduler(), "__self__", None)
    return scheduler if hasattr(scheduler, "nthreads") else None


def _compute_here(tasks: list[Delayed], advance: Callable[[int], object]) -> list[Any]:
    keys = {task.key for task in tasks}
    with Callback(posttask=lambda key, *_: advance(key in keys)):
        return list(dask.compute(*tasks))


def _compute_on(client: Any, tasks: list[Delayed], advance: Callable[[int], object]) -> list[Any]:
    futures = client.compute(tasks, retries=_RETRIES)
    results = []
    try:
        for future in require("distributed", "dask").as_completed(futures):
            results.append(future.result())
            future.release()  # Otherwise the task runs again if its worker dies later.
            advance(1)
    finally:
        for future in futures:
            future.release()
    return results
