"""Puts a soak together: the faults, one reader that lives throughout, and jobs that do not."""

import itertools
import time
from collections import Counter
from pathlib import Path
from random import Random

import numpy as np
import s3fs

from soak.jobs import Job
from soak.processes import Child, resident
from soak.rows import ROWS, SCHEMA, Fault, columns, plain_files
from tests.s3_server import Proxy
from unischema_io import make_batch_reader, verify_dataset, write_dataset

_MOST_JOBS, _MOST_KILLS, _APPENDED_ROWS = 1000, 4, 10
_SHARES = {None: 870, "slow": 50, "503": 30, "reset": 20, "cut": 20, "lost": 10}
_OUTAGE_EVERY, _OUTAGE_SECONDS = 120, 5
_STALL_EVERY, _STALL_SECONDS = 5000, 16  # Requests; and longer than the client waits.
# Allocators take some dozens of epochs to settle, so what is in use is held to less than what is resident.
_ALLOWED_GROWTH = {
    "MB resident": 64,
    "MB in Arrow": 8,
    "Python blocks": 20_000,
    "threads": 4,
    "file handles": 4,
}


class Weather:
    """Decides the fate of each request."""

    def __init__(self, seed):
        self._random, self._began = Random(seed), time.monotonic()
        self._numbers = itertools.count(1)
        self.counts = Counter()

    def __call__(self, method, path):
        [fault] = self._random.choices(list(_SHARES), list(_SHARES.values()))
        if (time.monotonic() - self._began) % _OUTAGE_EVERY > _OUTAGE_EVERY - _OUTAGE_SECONDS:
            fault = self._random.choice(["503", "reset"])
        elif next(self._numbers) % _STALL_EVERY == 0:
            fault = "stall"
        self.counts[fault or "none"] += 1
        if fault in ("slow", "stall"):
            time.sleep(_STALL_SECONDS if fault == "stall" else self._random.uniform(0.05, 0.3))
            return None
        return fault


def soak(server, url, folder, seconds, seed, pace=1.0):
    """Start jobs for `seconds`, and one at least. Raises `Fault`, or returns what was done.

    `pace` scales the pauses that keep the processors mostly idle.
    """
    random, weather, done = Random(seed), Weather(seed), Counter()
    deadline, ours, plain = time.monotonic() + seconds, f"{url}/ours", f"{url}/plain"
    s3fs.S3FileSystem(**server.options).pipe({f"{plain}/{name}": content for name, content in plain_files()})
    with Proxy(server.endpoint, 0.005, weather) as proxy:
        rows = _append(ours, 0, ROWS, proxy.options)
        with Child(resident, ours, proxy.options, rows, 4 * pace) as lasting:
            for number in range(_MOST_JOBS):
                source = (plain, ROWS) if number % 3 == 2 else (ours, rows)
                job = Job(random, *source, proxy.options, str(Path(folder, "cache")))
                try:
                    for _ in range(random.randint(1, _MOST_KILLS)):
                        job.run(is_killed=True, pause=0.2 * pace)
                        # The job must not see these.
                        rows = _append(ours, rows, _APPENDED_ROWS, proxy.options)
                        if time.monotonic() > deadline:
                            break
                    job.run(is_killed=False, pause=0.2 * pace)
                    job.check()
                except Fault as fault:
                    raise Fault(f"Job {number}, {job.options}, on {job.layouts}: {fault}") from None
                done.update(jobs=1, kills=len(job.layouts) - 1)
                print(f"Job {number} is right after {len(job.layouts) - 1} kills: {job.options}", flush=True)
                proxy.requests.clear()
                if time.monotonic() > deadline or lasting.pipe.poll():
                    break
            if not lasting.pipe.poll():
                lasting.pipe.send("stop")
            held = lasting.receive()
    # This also frees what killed readers have left in a memory cache.
    with make_batch_reader(ours, cache_type="memory", storage_options=server.options) as reader:
        total = sum(len(batch.id) for batch in reader)
    if total != rows or not (report := verify_dataset(ours, storage_options=server.options)).ok:
        raise Fault(f"Appends of {rows} rows in all left {total}" if total != rows else str(report))
    return {**done, "requests by fault": dict(weather.counts), "lasting epochs": len(held), **flat(held)}


def flat(held):
    """Each measure's range in the first and the last third. Raises if the last lies above the first."""
    third, ranges = len(held) // 3, {}
    for name in held[0]:
        values = [each[name] for each in held]
        early, late = values[: third + 1], values[-third:]
        ranges[name] = f"{min(early)} to {max(early)}, then {min(late)} to {max(late)}"
        if min(late) > max(early) + _ALLOWED_GROWTH[name]:
            raise Fault(f"The lasting reader's {name} grew: {ranges[name]}")
    return ranges


def _append(url, first, count, storage_options):
    rows = columns(np.arange(first, first + count))
    write_dataset(
        rows,
        url,
        SCHEMA,
        mode="append",
        row_group_size_mb=0.1,
        storage_options=storage_options,
        progress=False,
    )
    return first + count
