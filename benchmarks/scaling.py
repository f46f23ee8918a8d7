"""Shows how reading scales with the cores, for JPEG, the table and the embeddings.

`threads` times 1, 2, 4... workers beside bare native calls on as many threads, and plots both. `serial`
measures the share of an epoch's work that cannot spread over cores. Figures are printed as lines of JSON.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.inputs import arrays, clicks
from benchmarks.inputs.photos import BATCH_SIZE, PHOTOS, SIDE
from benchmarks.loops import our_batches
from benchmarks.measures import Batch
from benchmarks.model import CORES, Setup, Source
from benchmarks.workloads import jpeg
from unischema_io import augment, make_batch_reader
from unischema_io.formats.parquet.direct import checksums
from unischema_io.readers.images import ImagePipeline

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "scaling.png"
WARM_UP_SECONDS, SECONDS, PROFILED_SECONDS, SAMPLES_A_SECOND = 0.4, 1, 3, 500
RANGE_BYTES = 2**22

# Given a thread's number, it works without end, and yields the rows of each piece of work.
Bare = Callable[[int], Iterator[float]]


def bare_decoding(source: Source) -> Bare:
    """Planned crops of files that are in memory, decoded into a batch that is used again."""
    with make_batch_reader(source.url) as reader:
        field = reader.schema.fields["image"]
    files = pq.ParquetFile(source.files(".parquet")[0]).iter_batches(BATCH_SIZE, columns=["image"])
    columns = [next(files)["image"].cast(pa.large_binary()) for _ in range(8)]
    pipeline = ImagePipeline(field, [augment.RandomResizedCrop(SIDE), augment.RandomHorizontalFlip()])

    def decode(thread: int) -> Iterator[float]:
        planned: list[Callable[[], None]] = []
        for number, column in enumerate(columns, thread * len(columns)):
            keys = np.arange(BATCH_SIZE, dtype=np.uint64) + np.uint64(number * BATCH_SIZE)
            pipeline.run(column, keys, lambda work, rows: planned.append(partial(work, 0, rows)))
        for turn in count():
            planned[turn % len(planned)]()
            yield BATCH_SIZE

    return decode


def bare_reading(source: Source) -> Bare:
    """The files' bytes, read into one buffer and checksummed. Nothing is shuffled or kept."""
    sizes = {file: os.path.getsize(file) for file in source.files(".parquet")}
    ranges = [(file, start) for file, size in sizes.items() for start in range(0, size, RANGE_BYTES)]
    rows_a_byte = source.rows / sum(sizes.values())

    def read(thread: int) -> Iterator[float]:
        buffer = np.empty(RANGE_BYTES, np.uint8)
        for turn in count(thread * len(ranges) // CORES):
            name, start = ranges[turn % len(ranges)]
            with open(name, "rb", 0) as file:
                size = os.preadv(file.fileno(), [buffer], start)
            checksums(buffer, np.zeros(1, np.int64), np.array([size]))
            yield size * rows_a_byte

    return read


@dataclass(frozen=True)
class Job:
    source: Callable[[Setup], Source]
    read: Callable[..., Iterator[Batch]]
    bare: Callable[[Source], Bare]


JOBS = {
    "JPEG": Job(PHOTOS.dataset, jpeg.ours, bare_decoding),
    "Table": Job(clicks.dataset, partial(our_batches, batch_size=clicks.BATCH_SIZE), bare_reading),
    "Embeddings": Job(
        arrays.EMBEDDINGS.dataset, partial(our_batches, batch_size=arrays.BATCH_SIZE), bare_reading
    ),
}


def steady_rate(amounts: Iterator[float]) -> float:
    """Rows a second, once the work is under way."""
    rate = 0.0
    for seconds in (WARM_UP_SECONDS, SECONDS):
        rows, start = 0.0, time.perf_counter()
        while time.perf_counter() - start < seconds:
            rows += next(amounts)
        rate = rows / (time.perf_counter() - start)
    return rate


def our_rate(job: Job, source: Source, threads: int) -> int:
    batches = job.read(source, workers_count=threads, num_epochs=None)
    return round(steady_rate(len(batch[source.key]) for batch in batches))


def bare_rate(bare: Bare, threads: int) -> int:
    with ThreadPoolExecutor(threads) as pool:
        return round(sum(pool.map(steady_rate, map(bare, range(threads)))))


def sweep() -> None:
    counts, rates = sorted({CORES, *(2**power for power in range(CORES.bit_length()))}), {}
    for name, job in JOBS.items():
        source = job.source(Setup())
        bare = job.bare(source)
        rates[name] = {
            "Reader": [max(our_rate(job, source, threads) for _ in range(2)) for threads in counts],
            "Bare native calls": [bare_rate(bare, threads) for threads in counts],
        }
        print(json.dumps({"workload": name, "threads": counts, **rates[name]}), flush=True)
    plot(counts, rates)


def plot(counts: list[int], rates: dict[str, dict[str, list[int]]]) -> None:
    import matplotlib.pyplot as plt
    from matplotlib.ticker import EngFormatter, LogLocator

    figure, panels = plt.subplots(1, len(rates), figsize=(9, 2.9), layout="constrained")
    for axes, (name, lines) in zip(panels, rates.items(), strict=True):
        for (label, line), style in zip(lines.items(), ("C0o-", "C7.--"), strict=True):
            axes.plot(counts, line, style, label=label)
        axes.set(title=name, xlabel="Threads", xscale="log", yscale="log")
        axes.set_xticks(counts, map(str, counts))
        axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter=EngFormatter())
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set(ylabel="Rows a second")
    panels[0].legend(frameon=False)
    figure.savefig(PICTURE, dpi=110)


def epochs(job: Job, source: Source) -> dict[str, Any]:
    """Whole epochs on one worker, so that no thread waits for the GIL and each second is work."""
    started, cpu, own, number = time.perf_counter(), time.process_time(), time.thread_time(), 0
    while time.perf_counter() - started < PROFILED_SECONDS:
        for _ in job.read(source, workers_count=1):
            pass
        number += 1
    consumer = (time.thread_time() - own) / (time.process_time() - cpu)
    return {"epochs": number, "seconds": time.perf_counter() - started, "consumer": consumer}


def profiled(name: str) -> None:
    """What py-spy runs. One epoch comes first, and its samples are told apart by their threads."""
    job, source = JOBS[name], JOBS[name].source(Setup())
    for _ in job.read(source, reader_pool_type="dummy", max_rows=source.rows // 8):
        pass
    print(json.dumps(epochs(job, source)), file=sys.stderr)


def serial() -> None:
    py_spy = shutil.which(
        "py-spy", path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    )
    if py_spy is None:
        raise SystemExit("This part needs py-spy: pip install py-spy")
    for name, job in JOBS.items():
        job.source(Setup())
        with tempfile.NamedTemporaryFile("r") as stacks:
            record = f"record --gil --nonblocking --format raw --rate {SAMPLES_A_SECOND} --output".split()
            program = [sys.executable, "-c", f"import benchmarks.scaling as each; each.profiled({name!r})"]
            run = subprocess.run(
                [py_spy, *record, stacks.name, "--", *program], capture_output=True, text=True
            )
            reports = [line for line in run.stderr.splitlines() if line.startswith("{")]
            if not reports:
                raise SystemExit(run.stderr)
            kept = [line for line in stacks if "epochs (" in line or "_worker (" in line]
        times = json.loads(reports[-1])
        holding = sum(int(line.rsplit(maxsplit=1)[1]) for line in kept) / SAMPLES_A_SECOND
        shares = {"holds_the_gil": holding / times["seconds"], "on_the_consumer": times["consumer"]}
        figures = {
            "seconds_an_epoch": round(times["seconds"] / times["epochs"], 3),
            **{key: round(share, 4) for key, share in shares.items()},
            "cores_at_most": round(1 / max(shares.values())),
        }
        print(json.dumps({"workload": name, **figures}), flush=True)


PARTS = {"threads": sweep, "serial": serial}

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("part", choices=PARTS)
    PARTS[parser.parse_args().part]()
