"""The JPEG and table jobs from SeaweedFS on loopback, behind a proxy that adds 30 ms to each request. A real
store has cores of its own, so the CPU time of the server and the proxy is taken off each pass. One epoch of
these inputs is so short that the round trips before the first batch weigh much, so eight epochs without a
cache are timed too.
"""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.environments import Unavailable
from benchmarks.inputs import clicks, scratch_folder
from benchmarks.inputs.photos import PHOTOS
from benchmarks.loops import OURS
from benchmarks.measures import Batch, epoch_of_batches
from benchmarks.model import CORES, Contender, Pass, Setup, Source, Target, Workload
from benchmarks.workloads import jpeg, table

DELAY, EPOCHS = 0.030, 8


def start_store(setup: Setup) -> tuple[Any, Any]:
    from tests.s3_server import NoServerError, Proxy, running_server

    try:
        server = setup.stack.enter_context(running_server(scratch_folder(setup)))
    except NoServerError as error:
        raise Unavailable(str(error)) from error
    return server, setup.stack.enter_context(Proxy(server.endpoint, DELAY))


def uploaded(dataset: Callable[[Setup], Source], setup: Setup) -> Source:
    import s3fs

    if "store" not in setup.shared:
        setup.shared["store"] = start_store(setup)
    (server, proxy), source = setup.shared["store"], dataset(setup)
    url, fs = f"s3://{server.bucket}/{Path(source.url).name}", s3fs.S3FileSystem(**server.options)
    if not fs.exists(url):
        # In parts, or of a type that it takes for compressible, SeaweedFS would gzip the files.
        fs.put(source.url, url, recursive=True, chunksize=2**30, ContentType="image/jpeg")
    return replace(
        source, url=url, options={"storage_options": proxy.options}, server_pids=[server.pid, os.getpid()]
    )


def less_the_servers_cpu(run: Callable[[Source], Iterable[Batch]], source: Source, thorough: bool) -> Pass:
    import psutil

    def cpu_seconds() -> float:
        return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in source.server_pids)

    before = cpu_seconds()
    whole = epoch_of_batches(run, source, thorough)
    taken_off = (cpu_seconds() - before) / CORES
    note = f"{whole.seconds:.3f} s with the server's share of the cores" if taken_off else ""
    return Pass(whole.rows, whole.seconds - taken_off, note)


def repeated(dataset: Callable[[Setup], Source], epochs: int, setup: Setup) -> Source:
    once = dataset(setup)
    return replace(
        once, rows=once.rows * epochs, key_sum=once.key_sum * epochs, digest=once.digest * epochs % 2**64
    )


contenders, targets = [], []
for label, run, dataset in [("JPEG", jpeg.ours, PHOTOS.dataset), ("table", table.ours, clicks.dataset)]:
    for epochs in (1, EPOCHS):
        name = label.lower() + "-long" * (epochs > 1)
        job, local = partial(run, num_epochs=epochs), partial(repeated, dataset, epochs)
        contenders += [
            Contender(f"{name}-s3", job, partial(uploaded, local), "ours", [*OURS, "s3fs"]),
            Contender(f"{name}-local", job, local, "ours", OURS, title="the local disk"),
        ]
        words = label + f", {epochs} epochs" * (epochs > 1)
        targets.append(Target(f"{name}-s3", [f"{name}-local"], 0.8, limit="", label=words))

WORKLOAD = Workload("Object store", less_the_servers_cpu, contenders, targets)
