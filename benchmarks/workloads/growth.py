"""The awkward shapes against a tenth of their rows and files. The rate must not fall."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from benchmarks.model import Contender, Pass, Source, Target, Workload
from benchmarks.workloads import shapes, shapes_write

READS = {name: shapes.JOBS[name] for name in ("columns", "texts", "padded", "blobs", "files", "group")}
WRITES = {f"write-{name}": shapes_write.JOBS[name] for name in ("tokens", "folders", "dask-shuffle")}


def own_measure(run: Callable[[Source, bool], Pass], source: Source, thorough: bool) -> Pass:
    """For a workload whose contenders are measured in different ways."""
    return run(source, thorough)


def contenders() -> Iterator[Contender]:
    for name, whole in (READS | WRITES).items():
        for suffix, job in {"": whole, "-tenth": replace(whole, shape=whole.shape.tenth())}.items():
            if name in READS:
                run, source = (
                    partial(shapes.checked_epoch, partial(shapes.ours, job)),
                    job.shape.parquet_files,
                )
            else:
                run = partial(shapes_write.whole_write, shapes_write.ours)
                source = partial(shapes_write.destination, job)
            yield Contender(name + suffix, run, source, "ours", ["unischema_io"], title="ours, on a tenth")


WORKLOAD = Workload(
    "Ten times the size",
    own_measure,
    list(contenders()),
    [
        Target(name, [f"{name}-tenth"], 1, label="writing " * (name in WRITES) + job.label, charted=False)
        for name, job in (READS | WRITES).items()
    ],
    watch_memory=True,
    passes=2,
)
