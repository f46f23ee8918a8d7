"""The processes that read. Each ends once its pipe closes, so none outlives the soak."""

import json
import multiprocessing
import sys
import traceback
from contextlib import suppress

import psutil
import pyarrow as pa

from soak.rows import PREDICATES, Fault, check_epoch, checked_ids
from unischema_io import make_batch_reader

HANG_SECONDS = 300
_MOST_EPOCHS = 100_000


class Child:
    """Runs `work(pipe, *arguments)`. Leaving its block kills it."""

    def __init__(self, work, *arguments):
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self._process = context.Process(target=_reporting, args=(work, theirs, *arguments))
        self._process.start()
        theirs.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        workers = []
        with suppress(psutil.NoSuchProcess):
            workers = psutil.Process(self._process.pid).children(recursive=True)
        self._process.kill()
        self._process.join()
        self.pipe.close()
        if orphans := [each for each in psutil.wait_procs(workers, HANG_SECONDS)[1] if _is_alive(each)]:
            for orphan in orphans:
                orphan.kill()
            raise Fault(f"{len(orphans)} worker processes outlived their reader")

    def receive(self):
        if not self.pipe.poll(HANG_SECONDS):
            raise Fault(f"A reader has said nothing for {HANG_SECONDS} s")
        if isinstance(message := self.pipe.recv(), Fault):
            raise message
        return message


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _reporting(work, pipe, *arguments):
    with suppress(EOFError, BrokenPipeError):
        try:
            work(pipe, *arguments)
        except Exception:
            pipe.send(Fault(traceback.format_exc()))


def rank(pipe, options, state):
    """Send each batch's ids and the state after it, and wait for the other ranks. None is the end."""
    with make_batch_reader(**options | {"predicate": PREDICATES[options["predicate"]][0]}) as reader:
        if state:
            reader.load_state_dict(json.loads(state))
        for batch in reader:
            pipe.send((checked_ids(batch), json.dumps(reader.state_dict(), sort_keys=True)))
            pipe.recv()
    pipe.send(None)


def resident(pipe, url, storage_options, rows, pause):
    """Read until told to stop, and send what the process holds after each epoch.

    As a trainer validates, each epoch also opens a second reader, and leaves it early.
    """
    process, held = psutil.Process(), []
    options = {"batch_size": 100, "storage_options": storage_options, "version": 1}
    with make_batch_reader(url, num_epochs=None, **options) as reader:
        for epoch in range(_MOST_EPOCHS):
            ids = [number for _ in range(rows // 100) for number in checked_ids(next(reader))]
            check_epoch(ids, range(rows))
            with make_batch_reader(url, seed=epoch, max_rows=300, **options) as validation:
                checked_ids(next(validation))
            held.append(_held_by(process))
            if len(held) >= 3 and pipe.poll(pause):
                break
    pipe.send(held)


def _held_by(process):
    return {
        "MB resident": process.memory_info().rss >> 20,
        "MB in Arrow": pa.total_allocated_bytes() >> 20,
        "Python blocks": sys.getallocatedblocks(),
        "threads": process.num_threads(),
        "file handles": process.num_fds(),
    }
