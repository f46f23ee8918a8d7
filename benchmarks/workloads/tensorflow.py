"""What the TensorFlow adapter costs: the JPEG, Table and Embeddings workloads beside the bare reader."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from benchmarks.measures import Batch, WrongOutput, verify
from benchmarks.model import Contender, Pass, Source, Workload
from benchmarks.workloads.pytorch import JOBS, TARGETS, bare_reader

NEEDS = ("tensorflow", "unischema_io")


class Pipeline:
    """A dataset that is built once, as in training. Each pass is an epoch of it."""

    def __init__(self, in_memory: bool = False) -> None:
        self._in_memory, self._dataset = in_memory, None

    def __call__(self, source: Source, batch_size: int, **options: Any) -> "Pipeline":
        from unischema_io import make_batch_reader
        from unischema_io.readers.tensorflow import make_tf_dataset

        if self._dataset is None:
            dataset = make_tf_dataset(make_batch_reader(source.url, batch_size, **source.options, **options))
            self._dataset = dataset.cache() if self._in_memory else dataset
            self._count = _compiled_count(source.key)
        return self

    def __iter__(self) -> Iterator[Batch]:
        return (batch._asdict() for batch in self._dataset.as_numpy_iterator())

    def count(self) -> tuple[int, ...]:
        return tuple(map(int, self._count(iter(self._dataset))))


def _compiled_count(key: str) -> Callable[[Any], Any]:
    """Takes batches inside a graph, as Keras does. Python's loop would spend its time on wrapping tensors."""
    import tensorflow as tf

    @tf.function
    def count(batches: Any) -> Any:
        rows = total = tf.constant(0, tf.int64)
        for batch in batches:
            rows += tf.size(batch[key], tf.int64)
            total += tf.reduce_sum(tf.cast(batch[key], tf.int64))
        return rows, total

    return count


def epoch(run: Callable[[Source], Any], source: Source, thorough: bool) -> Pass:
    start = time.perf_counter()
    batches = run(source)
    if thorough or not isinstance(batches, Pipeline):
        verify(source, batches, thorough)
    if isinstance(batches, Pipeline) and (found := batches.count()) != (source.rows, source.key_sum):
        raise WrongOutput(f"the rows and their sum are {found}, and should be {source.rows, source.key_sum}")
    return Pass(source.rows, time.perf_counter() - start)


def contenders(name: str, source: Any, job: Any) -> list[Contender]:
    replay = partial(job, read=Pipeline(in_memory=True))
    return [
        Contender(name, partial(job, read=Pipeline()), source, "ours", NEEDS),
        bare_reader(name),
        Contender(f"{name}-limit", replay, source, "limit", NEEDS, note="tf.data replays finished batches"),
    ]


WORKLOAD = Workload(
    "TensorFlow adapter",
    epoch,
    [contender for name, (source, job) in JOBS.items() for contender in contenders(name, source, job)],
    TARGETS,
)
