"""What the PyTorch adapter costs: the JPEG, Table and Embeddings workloads beside the bare reader."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks.environments import CURRENT, Environment
from benchmarks.inputs import arrays, clicks, photos
from benchmarks.loops import OURS, our_batches
from benchmarks.measures import Batch, epoch_of_batches
from benchmarks.model import Contender, Source, Target, Workload
from benchmarks.workloads import jpeg


def bare_batches(source: Source, batch_size: int, **options: Any) -> Iterator[Batch]:
    from unischema_io import make_batch_reader

    with make_batch_reader(source.url, batch_size, **options) as reader:
        yield from map(Columns, reader)


class Columns:
    """A named tuple as the checks see a dict, at no cost for each column."""

    def __init__(self, batch: Any) -> None:
        self.batch = batch

    def __getitem__(self, name: str) -> Any:
        return self.batch[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.batch._fields)


JOBS = {
    "jpeg": (photos.PHOTOS.dataset, jpeg.ours),
    "table": (clicks.dataset, lambda source, read: read(source, clicks.BATCH_SIZE)),
    "embeddings": (arrays.EMBEDDINGS.dataset, lambda source, read: read(source, arrays.BATCH_SIZE)),
}
TARGETS = [
    Target(name, [f"{name}-bare"], 0.9, limit=f"{name}-limit", label=name.replace("jpeg", "JPEG"))
    for name in JOBS
]


def bare_reader(name: str, environment: Environment = CURRENT) -> Contender:
    source, job = JOBS[name]
    run, needs = partial(job, read=bare_batches), ["unischema_io"]
    return Contender(f"{name}-bare", run, source, "peer", needs, environment, title="our NumPy reader")


WORKLOAD = Workload(
    "PyTorch adapter",
    epoch_of_batches,
    [
        contender
        for name, (source, job) in JOBS.items()
        for contender in (
            Contender(name, partial(job, read=our_batches), source, "ours", OURS),
            bare_reader(name),
        )
    ],
    TARGETS,
)
