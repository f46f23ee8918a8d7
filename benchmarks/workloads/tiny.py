"""A hundred rows, where fixed costs are all there is. The command's time includes starting Python."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.inputs.shapes import TINY
from benchmarks.model import Contender, Measure, Source, Target, Workload
from benchmarks.workloads import interfaces, shapes, shapes_write
from benchmarks.workloads.growth import own_measure

READ = shapes.Job("", TINY, 32)
COPY = """import sys, polars
polars.read_parquet(sys.argv[1]).write_parquet(f"{sys.argv[2]}/data.parquet", mkdir=True)"""


def in_new_process(command: list[str], files: str, url: str) -> None:
    subprocess.run([sys.executable, *command, files, url], check=True, stdout=subprocess.DEVNULL)


def path_of(files: Source) -> str:
    return files.url


def writing(load: Callable[[Source], Any]) -> tuple[Any, Any]:
    return shapes_write.whole_write, partial(shapes_write.destination, shapes_write.Job("", TINY, load))


def pair(name: str, measure: Measure, source: Any, ours: Any, peer: Any) -> list[Contender]:
    return [
        Contender(name, partial(measure, ours), source, "ours", ["unischema_io"]),
        Contender(f"{name}-polars", partial(measure, peer), source, needs=["polars"], title="polars"),
    ]


READING = shapes.checked_epoch, TINY.parquet_files
PAIRS = {
    "batches": pair("batches", *READING, partial(shapes.ours, READ), interfaces.polars_batches(READ)),
    "rows": pair("rows", *READING, interfaces.our_rows, interfaces.polars_rows),
    "writing": pair("write", *writing(shapes_write.as_table), shapes_write.ours, shapes_write.with_polars),
    "the convert command": pair(
        "convert",
        *writing(path_of),
        partial(in_new_process, ["-m", "unischema_io", "convert"]),
        partial(in_new_process, ["-c", COPY]),
    ),
}
WORKLOAD = Workload(
    "Tiny input",
    own_measure,
    [each for both in PAIRS.values() for each in both],
    [Target(ours.name, [peer.name], 1, label=label) for label, (ours, peer) in PAIRS.items()],
    passes=5,
)
